//! The distinct refusals, and the one whose host a key would allow.
//!
//! The sandbox decides their order. So the selection is a refusal, not a row, and never passes to
//! another by itself.

use std::{
    collections::VecDeque,
    path::{Path, PathBuf},
};

use crate::{
    app::allowed::allowance::Allowance, cli::log::text, report::Line, terminal::Printable,
};

/// More than a screen shows.
const KEPT: usize = 200;

#[derive(Default)]
pub struct Refusals {
    /// Newest first.
    pub rows: VecDeque<(Refused, u64)>,
    /// With none, the newest that can be allowed is selected.
    selected: Option<Refused>,
}

#[derive(Clone, PartialEq)]
pub struct Refused {
    pub text: String,
    pub log: PathBuf,
    pub allowance: Option<Allowance>,
}

impl Refusals {
    pub fn add(&mut self, line: &Line<'_>, log: &Path) {
        let text = format!(
            "{:21} {:32} {}",
            line.reason.as_deref().unwrap_or(text::NOTHING),
            text::authority(line.host.as_deref(), line.port),
            line.fix.as_deref().unwrap_or(""),
        );
        let text = Printable(&text).to_string();
        let position = self.rows.iter().position(|(it, _)| it.text == text && it.log == log);
        let (refused, count) = position
            .and_then(|position| self.rows.remove(position))
            .unwrap_or_else(|| (Refused { text, log: log.into(), allowance: allowance(line) }, 0));
        self.rows.push_front((refused, count + 1));
        self.rows.truncate(KEPT);
    }

    pub fn select_if_none(&mut self) {
        if self.selected.is_none() {
            self.step();
        }
    }

    pub fn position(&self) -> Option<usize> {
        self.rows.iter().position(|(refused, _)| Some(refused) == self.selected.as_ref())
    }

    /// Selects the next that can be allowed, and after the last the first.
    pub fn step(&mut self) {
        let after = self.rows.iter().skip(self.position().map_or(0, |position| position + 1));
        let mut next = after.chain(&self.rows).map(|(refused, _)| refused);
        self.selected = next.find(|refused| refused.allowance.is_some()).cloned();
    }

    /// Takes the refusal out, to be allowed. A second press of the key allows no other.
    pub fn take_selected(&mut self) -> Option<(PathBuf, Allowance)> {
        let (Refused { log, allowance, .. }, _) = self.rows.remove(self.position()?)?;
        if self.rows.iter().all(|(refused, _)| refused.allowance.is_none()) {
            self.selected = None;
        }
        Some((log, allowance?))
    }
}

fn allowance(line: &Line<'_>) -> Option<Allowance> {
    let (entry, passage) = line.allowing_fix()?.opening()?;
    Allowance::host(&entry, passage).ok()
}
