//! The latest lines of the logs that `watch` follows.

use std::{
    collections::{HashSet, VecDeque},
    path::{Path, PathBuf},
};

use super::refusals::Refusals;
use crate::{
    app::Failure,
    cli::log::{
        choice::{self, Log, STDIN},
        text,
    },
    report::{Counts, Decision, Line, Reader, Spent},
    state::run,
};

/// More than a screen shows.
const KEPT: usize = 200;
/// Keys are read between batches, however long the log or fast its writer.
const BATCH: usize = 20_000;

#[derive(Default)]
pub struct Traffic {
    /// The folder in which new logs are looked for, unless the person named one.
    state: Option<PathBuf>,
    known: HashSet<PathBuf>,
    logs: Vec<Log>,
    pub recent: Recent,
    pub skipped: u64,
}

/// The lists are printable, and newest first.
#[derive(Default)]
pub struct Recent {
    pub counts: Counts,
    pub spent: Option<Spent>,
    pub requests: VecDeque<(Decision, String)>,
    pub refusals: Refusals,
}

impl Traffic {
    /// Unless a log is named: all of the one written last, and what comes to any other from now on.
    pub fn open(named: Option<PathBuf>, state: &Path) -> Result<Self, Failure> {
        // A sidecar that logs to standard output has no file to show, but may have waiting requests.
        if let Some(path) = named.filter(|path| path != Path::new(STDIN)) {
            return Ok(Self { logs: vec![Log::named(path)?], ..Self::default() });
        }
        let mut traffic = Self { state: Some(state.to_owned()), ..Self::default() };
        if let Some(path) = choice::written_last(state) {
            traffic.known.insert(path.clone());
            traffic.logs.push(Log::named(path)?);
        }
        for path in choice::all_logs(state).filter(|path| traffic.known.insert(path.clone())) {
            if may_grow(&path, state) {
                traffic.logs.push(Log::open(path, Reader::open_at_end)?);
            }
        }
        Ok(traffic)
    }

    /// Says whether there may be more to read at once.
    pub fn read_some(&mut self) -> Result<bool, Failure> {
        for path in self.state.iter().flat_map(|state| choice::all_logs(state)) {
            if self.known.insert(path.clone()) {
                self.logs.push(Log::open(path, Reader::open)?);
            }
        }
        let mut has_more = false;
        for mut log in std::mem::take(&mut self.logs) {
            // Asked first, so that a run's last lines are read after its end.
            let may_grow = self.state.as_ref().is_none_or(|state| may_grow(&log.path, state));
            let (mut lines, skipped, path) = (0, log.reader.skipped(), log.path.clone());
            while lines < BATCH && log.next(|line| self.recent.add(line, &path))?.is_some() {
                lines += 1;
            }
            self.skipped += log.reader.skipped() - skipped;
            has_more |= lines == BATCH;
            self.logs.extend((may_grow || lines == BATCH).then_some(log));
        }
        if !has_more {
            self.recent.refusals.select_if_none();
        }
        Ok(has_more)
    }
}

/// `serve` may start again at any time, but a run that has ended writes no more.
fn may_grow(log: &Path, state: &Path) -> bool {
    log.parent().is_some_and(|folder| folder == state || run::is_live(folder))
}

impl Recent {
    fn add(&mut self, line: &Line<'_>, log: &Path) {
        self.counts.add(line.decision);
        Spent::add(&mut self.spent, Spent::of_line(line));
        let request = text::request(&text::time_of_day(&line.time), line);
        self.requests.push_front((line.decision, request));
        self.requests.truncate(KEPT);
        if line.decision == Decision::Deny {
            self.refusals.add(line, log);
        }
    }
}
