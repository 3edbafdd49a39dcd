//! An audit log's totals, in memory that does not grow with the log.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    fmt::Write,
    sync::Arc,
};

use serde::Serialize;

use super::{Decision, Line, Spent};

/// For each decision, so that a flood of refused hosts hides no allowed one.
const MAX_ROWS: usize = 10_000;

#[derive(Debug, Default, Clone, Copy, Serialize)]
pub struct Counts {
    pub allowed: u64,
    pub refused: u64,
    pub failed: u64,
}

impl Counts {
    pub fn add(&mut self, decision: Decision) {
        *self.of(decision) += 1;
    }

    pub fn of(&mut self, decision: Decision) -> &mut u64 {
        match decision {
            Decision::Allow => &mut self.allowed,
            Decision::Deny => &mut self.refused,
            Decision::Error => &mut self.failed,
        }
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} allowed, {} refused, {} failed", self.allowed, self.refused, self.failed)
    }
}

/// The requests to one host that fared alike, as `standin log --json` prints them.
#[derive(Debug, Serialize)]
pub struct HostTotal {
    pub decision: Decision,
    pub host: Option<String>,
    pub port: Option<u16>,
    pub reason: Option<String>,
    pub rule: Option<String>,
    /// That of the first request.
    pub fix: Option<String>,
    pub services: BTreeSet<Arc<str>>,
    pub count: u64,
    pub bytes_up: u64,
    pub bytes_down: u64,
    pub first_seen: String,
    pub last_seen: String,
    #[serde(flatten)]
    pub spent: Option<Spent>,
}

#[derive(Default)]
pub struct ModelTotal {
    pub requests: u64,
    pub spent: Option<Spent>,
}

#[derive(Default)]
pub struct HostTotals {
    rows: foldhash::HashMap<String, HostTotal>,
    row_counts: Counts,
    /// Kept to spare each line an allocation.
    key: String,
    /// The calls of a model with no name, or for which there was no room, are under `None`.
    pub models: BTreeMap<Option<String>, ModelTotal>,
    /// The requests for which there was no room.
    pub unlisted: u64,
}

impl HostTotals {
    pub fn add(&mut self, line: &Line<'_>) {
        let Line { decision, host, port, reason, rule, .. } = line;
        if let spent @ Some(_) = Spent::of_line(line) {
            let model = line.model.as_deref().map(str::to_owned);
            let has_room = self.models.len() < MAX_ROWS || self.models.contains_key(&model);
            let total = self.models.entry(model.filter(|_| has_room)).or_default();
            total.requests += 1;
            Spent::add(&mut total.spent, spent);
        }
        self.key.clear();
        let _ = write!(self.key, "{} {}", decision.as_str(), port.unwrap_or(0));
        for text in [host, reason, rule] {
            self.key.extend(["\n", text.as_deref().unwrap_or("")]);
        }
        if let Some(row) = self.rows.get_mut(&self.key) {
            row.add(line);
        } else if *self.row_counts.of(*decision) < MAX_ROWS as u64 {
            self.row_counts.add(*decision);
            self.rows.entry(self.key.clone()).or_insert(HostTotal::before(line)).add(line);
        } else {
            self.unlisted += 1;
        }
    }

    /// The most recent first.
    pub fn into_rows(self) -> Vec<HostTotal> {
        let mut rows: Vec<_> = self.rows.into_iter().collect();
        rows.sort_by(|(key_a, a), (key_b, b)| b.last_seen.cmp(&a.last_seen).then(key_a.cmp(key_b)));
        rows.into_iter().map(|(_, row)| row).collect()
    }
}

impl HostTotal {
    fn before(line: &Line<'_>) -> Self {
        let [host, reason, rule, fix] = [&line.host, &line.reason, &line.rule, &line.fix]
            .map(|text| text.as_deref().map(str::to_owned));
        Self {
            decision: line.decision,
            host,
            port: line.port,
            reason,
            rule,
            fix,
            services: BTreeSet::new(),
            count: 0,
            bytes_up: 0,
            bytes_down: 0,
            first_seen: line.time.to_string(),
            last_seen: line.time.to_string(),
            spent: None,
        }
    }

    fn add(&mut self, line: &Line<'_>) {
        self.count += 1;
        self.bytes_up = self.bytes_up.saturating_add(line.bytes_up);
        self.bytes_down = self.bytes_down.saturating_add(line.bytes_down);
        Spent::add(&mut self.spent, Spent::of_line(line));
        self.services.extend(line.services.iter().cloned());
        // Lines are in the order in which requests ended, and `time` is when they began.
        if *line.time > *self.last_seen {
            line.time.as_ref().clone_into(&mut self.last_seen);
        } else if *line.time < *self.first_seen {
            line.time.as_ref().clone_into(&mut self.first_seen);
        }
    }
}
