//! Has tenants come, change and go as their files do, each by itself.

use std::{
    collections::BTreeMap,
    io,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    signal::unix::Signal,
    sync::{mpsc, watch},
    task::spawn_blocking,
};

use super::{
    folder::{self, Listing},
    host::{Host, Setback},
    keys::Keys,
    watched::{Aspect, Watched},
};
use crate::{
    app::{Failure, control::ReloadRequest},
    tls::Ca,
};

/// The folder is looked at on a timer, which also works where a mount sends no events. The pause
/// grows with the time that a look takes, so that looking costs a hundredth of a core.
const PAUSE: (Duration, Duration) = (Duration::from_millis(400), Duration::from_secs(5));
const PAUSE_FOR_EACH_LOOK: u32 = 100;
const RETRY_AFTER: Duration = Duration::from_secs(3);

pub struct Roster {
    host: Arc<Host>,
    folder: PathBuf,
    entries: BTreeMap<Arc<str>, Entry>,
    /// Tells when the share folders need another CA.
    ca: watch::Receiver<Arc<Ca>>,
    pause: Duration,
    is_unreadable: bool,
}

#[derive(Default)]
struct Entry {
    /// What it was last loaded from, or tried from.
    file: Option<Result<PathBuf, String>>,
    watched: Watched,
    error: Option<String>,
    retry_at: Option<Instant>,
    /// An editor may remove a file just before it writes it, so one miss does not count.
    was_missed: bool,
}

enum Change {
    Load(Result<PathBuf, String>),
    Remove,
}

impl Roster {
    /// A tenant that does not load is told of, and does not stop the start.
    pub async fn load(host: Host, folder: PathBuf) -> Result<Self, Failure> {
        let (ca, host, entries) = (host.leaves.ca(), Arc::new(host), BTreeMap::new());
        let mut roster = Self { host, folder, entries, ca, pause: PAUSE.0, is_unreadable: false };
        let listing =
            folder::list(&roster.folder).map_err(|it| Failure::new(roster.unreadable(&it)))?;
        for (name, file) in listing {
            roster.load_one(&name, file).await;
        }
        roster.host.gateway.door.open();
        Ok(roster)
    }

    pub async fn follow(
        mut self,
        mut hangups: Signal,
        mut requests: mpsc::Receiver<ReloadRequest>,
    ) {
        loop {
            tokio::select! {
                () = tokio::time::sleep(self.pause) => self.refresh(false).await,
                _ = hangups.recv() => {
                    self.host.gateway.tenants.reporter.audit.reopen();
                    self.refresh(true).await;
                }
                Some(request) = requests.recv() => {
                    self.refresh(true).await;
                    let _ = request.send(self.errors());
                }
                Ok(()) = self.ca.changed() => {
                    for name in self.entries.keys() {
                        self.host.write_share(name).await;
                    }
                }
            }
        }
    }

    /// When a person asks, the files are taken to be complete, and none is waited for.
    async fn refresh(&mut self, is_asked_for: bool) {
        let (folder, mut entries) = (self.folder.clone(), std::mem::take(&mut self.entries));
        let look = move || {
            let began = Instant::now();
            let changes = folder::list(&folder).map(|it| changes(&mut entries, it, is_asked_for));
            (entries, changes, began.elapsed())
        };
        let Ok((entries, changes, took)) = spawn_blocking(look).await else { return };
        (self.entries, self.pause) =
            (entries, (took * PAUSE_FOR_EACH_LOOK).clamp(PAUSE.0, PAUSE.1));
        if self.entries.values().any(|entry| entry.was_missed || !entry.watched.is_still()) {
            self.pause = PAUSE.0;
        }
        let was_unreadable = std::mem::replace(&mut self.is_unreadable, changes.is_err());
        if let (Err(error), false) = (&changes, was_unreadable) {
            tracing::error!("{}. The tenants stay as they are", self.unreadable(error));
        }
        for (name, change) in changes.unwrap_or_default() {
            match change {
                Change::Remove => {
                    self.entries.remove(&name);
                    self.host.dismiss(&name);
                }
                Change::Load(file) => {
                    let is_new = self.host.gateway.tenants.get(&name).is_none();
                    if self.load_one(&name, file).await {
                        tracing::info!(
                            "tenant {name}: {}",
                            if is_new { "added" } else { "reloaded" }
                        );
                    }
                }
            }
        }
    }

    async fn load_one(&mut self, name: &Arc<str>, file: Result<PathBuf, String>) -> bool {
        let tenants = &self.host.gateway.tenants;
        let (serving, keys) =
            (tenants.get(name), Arc::new(Keys::new(self.host.keys.as_deref(), name)));
        let outcome = match file.clone() {
            Ok(file) => self.host.load(name, file, &keys).await,
            Err(message) => Err(Setback { message, may_pass: false }),
        };
        let entry = self.entries.entry(name.clone()).or_default();
        let was_retry = entry.retry_at.take().is_some();
        (entry.file, entry.watched) = (Some(file), std::mem::take(&mut *keys.watched.lock()));
        let metrics = &serving.as_ref().map_or(&tenants.reporter, |it| &it.tenant.reporter).metrics;
        let Err(Setback { message, may_pass }) = outcome else {
            serving.iter().for_each(|_| metrics.reloads_succeeded.inc());
            entry.error = None;
            return true;
        };
        entry.retry_at = may_pass.then(|| Instant::now() + RETRY_AFTER);
        if !(was_retry && entry.error.as_ref() == Some(&message)) {
            metrics.reloads_failed.inc();
            tracing::error!("{}", setback(name, serving.is_some(), &message));
        }
        entry.error = Some(message);
        false
    }

    fn errors(&self) -> Result<Vec<String>, String> {
        let failed =
            self.entries.iter().filter_map(|(name, entry)| Some((name, entry.error.as_ref()?)));
        let is_served = |name| self.host.gateway.tenants.get(name).is_some();
        let mut lines =
            Vec::from_iter(failed.map(|(name, error)| setback(name, is_served(name), error)));
        lines.extend(self.is_unreadable.then(|| format!("cannot read {}", self.folder.display())));
        if lines.is_empty() { Ok(Vec::new()) } else { Err(lines.join("\n")) }
    }

    fn unreadable(&self, error: &io::Error) -> String {
        format!("cannot read --tenants {}: {error}", self.folder.display())
    }
}

fn setback(tenant: &str, is_served: bool, error: &str) -> String {
    let effect = if is_served { "its last policy stays in force" } else { "it is not served" };
    format!("tenant {tenant}: {effect}:\n{error}")
}

/// Removals come first, so that a client can pass from one tenant to another in one step.
fn changes(
    entries: &mut BTreeMap<Arc<str>, Entry>,
    listing: Listing,
    is_asked_for: bool,
) -> Vec<(Arc<str>, Change)> {
    let mut changes = Vec::new();
    for (name, entry) in entries.iter_mut() {
        let is_missed = !listing.contains_key(name);
        if (std::mem::replace(&mut entry.was_missed, is_missed) || is_asked_for) && is_missed {
            changes.push((name.clone(), Change::Remove));
        }
    }
    for (name, file) in listing {
        let entry = entries.entry(name.clone()).or_default();
        let is_other_file = entry.file.as_ref() != Some(&file);
        if let (Ok(file), true) = (&file, is_other_file) {
            entry.watched.note(file, Aspect::Presence);
        }
        let has_changed = entry.watched.has_changed() || (is_asked_for && entry.watched.differs());
        let is_due = entry.retry_at.is_some_and(|at| is_asked_for || at <= Instant::now());
        if has_changed || ((is_other_file || is_due) && (is_asked_for || entry.watched.is_still()))
        {
            changes.push((name, Change::Load(file)));
        }
    }
    changes
}
