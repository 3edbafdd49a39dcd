//! What standin says under `run`: nothing while the command has the terminal, and a summary after.

use std::{
    cmp::Reverse,
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;

use crate::{
    environment,
    policy::Reason,
    report::{Notices, keep_short},
    source::Selection,
};

const FILE: &str = "messages.log";
const SUMMARY_ITEMS: usize = 10;

static DIVERTED: Mutex<Option<(Arc<File>, PathBuf)>> = Mutex::new(None);

pub fn writer() -> Box<dyn Write> {
    match &*DIVERTED.lock() {
        Some((file, path)) => {
            keep_short(file, path);
            Box::new(file.clone())
        }
        None => Box::new(io::stderr()),
    }
}

/// Sends messages to a file in the run's folder.
pub fn divert(folder: &Path) -> io::Result<()> {
    let path = folder.join(FILE);
    let file = File::options().create(true).append(true).open(&path)?;
    *DIVERTED.lock() = Some((Arc::new(file), path));
    Ok(())
}

pub fn restore() {
    *DIVERTED.lock() = None;
}

/// Lists the commonest refusals and failures, each with its fix.
pub fn sum_up(notices: &Notices, audit_log: &Path, selection: &Selection) {
    let (mut notices, untold) = notices.tally();
    notices.sort_by_key(|(_, count)| Reverse(*count));
    let rest = notices.split_off(notices.len().min(SUMMARY_ITEMS));
    for (notice, count) in &mut notices {
        // `agent` remembers, so the command serves for the next session too.
        if selection.agent.is_some() && notice.command.is_some() {
            notice.fix = notice.command.take();
        }
        match count {
            1 => tracing::warn!("{notice}"),
            _ => tracing::warn!("{count} times {notice}"),
        }
    }
    let suggests_allow =
        notices.iter().any(|(notice, _)| notice.reason == Reason::HostNotAllowed.code());
    if suggests_allow && selection.is_auto(&environment::var) {
        tracing::warn!("--allow replaces the default policy, so add `-p auto` beside it");
    }
    let more = untold + rest.iter().map(|(_, count)| count).sum::<u64>();
    if more > 0 {
        tracing::warn!("and {more} more, which are in {}", audit_log.display());
    }
}
