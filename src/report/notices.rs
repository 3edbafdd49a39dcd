//! Tells the person about refusals and failures, without letting the sandbox flood their terminal.

use std::{
    fmt,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::Decision;
use crate::{
    policy::{Authority, Reason},
    terminal::Printable,
};

const WINDOW: Duration = Duration::from_secs(60);
/// Distinct notices told in one window, and kept for the summary.
const MAX_DISTINCT: usize = 100;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Notice {
    pub decision: Decision,
    pub reason: &'static str,
    pub target: Option<Authority>,
    pub message: String,
    pub fix: Option<String>,
    /// The `standin allow` that would do as well as the fix.
    pub command: Option<String>,
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.decision == Decision::Deny { "refused" } else { "failed" };
        write!(f, "{verb} ({}): {}", self.reason, Printable(&self.message))?;
        self.fix.iter().try_for_each(|fix| write!(f, "\n  fix: {}", Printable(fix)))
    }
}

#[derive(Default)]
pub struct Notices(Mutex<State>);

#[derive(Default)]
struct State {
    window_began: Option<Instant>,
    told: Vec<Notice>,
    tally: Vec<(Notice, u64)>,
    beyond_tally: u64,
}

impl Notices {
    pub(super) fn tell(&self, notice: Notice, tenant: Option<&str>) {
        let state = &mut *self.0.lock();
        if state.window_began.is_none_or(|began| began.elapsed() > WINDOW) {
            state.window_began = Some(Instant::now());
            state.told.clear();
        }
        if state.told.len() < MAX_DISTINCT && !state.told.contains(&notice) {
            let whose = tenant.map(|name| format!("tenant {name}: ")).unwrap_or_default();
            tracing::warn!("{whose}{notice}");
            state.told.push(notice.clone());
            if state.told.len() == MAX_DISTINCT {
                tracing::warn!(
                    "{whose}for the rest of this minute, refusals go only to the audit log"
                );
            }
        }
        match state.tally.iter().position(|(known, _)| *known == notice) {
            Some(position) => state.tally[position].1 += 1,
            None if state.tally.len() < MAX_DISTINCT => state.tally.push((notice, 1)),
            None => state.beyond_tally += 1,
        }
    }

    /// Leaves the hosts that have been allowed since out of the summary.
    pub fn forget_unlisted(&self, is_listed: impl Fn(&Authority) -> bool) {
        self.0.lock().tally.retain(|(Notice { reason, target, .. }, _)| {
            *reason != Reason::HostNotAllowed.code() || !target.as_ref().is_some_and(&is_listed)
        });
    }

    /// The first distinct notices with how often each came, and how many others there were.
    pub fn tally(&self) -> (Vec<(Notice, u64)>, u64) {
        let state = self.0.lock();
        (state.tally.clone(), state.beyond_tally)
    }
}
