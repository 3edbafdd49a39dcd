//! Reads the policy again for a running proxy. A reload is all or nothing.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use tokio::{signal::unix::Signal, sync::mpsc, task::spawn_blocking};

use super::{Failure, load, serve::Args};
use crate::{
    credential::Keeper,
    disk, environment,
    policy::{Credential, Kind, Source},
    proxy::{Proxy, control::ReloadRequest},
    sandbox::share::Share,
    source::{Draft, MAX_FILE_SIZE, Placed},
};

/// Contents are compared on a timer, which also works where a mount sends no events.
const WATCH_INTERVAL: Duration = Duration::from_millis(400);

pub struct Reloader {
    args: Args,
    keeper: Keeper,
    share: Share,
    proxy: Arc<Proxy>,
    /// Every credential that has been in force, so that none can be removed and brought back changed.
    known: Vec<Credential>,
    host_variables: Vec<String>,
    files: Vec<PathBuf>,
}

impl Reloader {
    pub fn new(args: Args, keeper: Keeper, share: Share, draft: Draft, proxy: Arc<Proxy>) -> Self {
        let known = draft.credentials.into_iter().map(|placed| placed.item).collect();
        let host_variables = draft.host_variables.into_iter().map(|placed| placed.item).collect();
        Self { args, keeper, share, proxy, known, host_variables, files: draft.files }
    }

    pub fn run(
        mut self,
        mut hangups: Signal,
        mut requests: mpsc::Receiver<ReloadRequest>,
    ) -> impl Future<Output = ()> {
        let mut read = if self.args.watch { fingerprint(&self.files) } else { 0 };
        async move {
            loop {
                let request = tokio::select! {
                    _ = hangups.recv() => None,
                    Some(request) = requests.recv() => Some(request),
                    now = changed(&self.files, read), if self.args.watch => {
                        read = now;
                        None
                    }
                };
                let outcome = self.reload().await.map_err(|failure| failure.message);
                let metrics = &self.proxy.reporter().metrics;
                match &outcome {
                    Ok(()) => {
                        metrics.reloads_succeeded.inc();
                        tracing::info!("reloaded the policy");
                    }
                    Err(message) => {
                        metrics.reloads_failed.inc();
                        tracing::error!("the old policy stays in force:\n{message}");
                    }
                }
                if let Some(request) = request {
                    let _ = request.send(outcome);
                }
            }
        }
    }

    async fn reload(&mut self) -> Result<(), Failure> {
        let selection = self.args.selection.clone();
        let mut draft = spawn_blocking(move || Draft::load(&selection, &environment::var)).await?;
        // After a failure the old files are watched as well: the draft may not have reached them.
        self.files.extend(
            draft
                .files
                .iter()
                .filter(|file| !self.files.contains(file))
                .cloned()
                .collect::<Vec<_>>(),
        );
        self.refuse_new_sources(&mut draft);
        let current = self.proxy.generation();
        let load::Loaded { generation, draft } =
            load::finish(draft, &self.args.selection, &self.keeper, Some(&current.vault)).await?;
        self.args.check_exposure(&generation.policy)?;
        self.share.write_variables(&generation.policy, generation.vault.placeholders())?;
        draft.problems.warnings().for_each(|warning| tracing::warn!("warning: {warning}"));
        self.known
            .retain(|old| !draft.credentials.iter().any(|new| new.item.service == old.service));
        self.known.extend(draft.credentials.into_iter().map(|placed| placed.item));
        self.proxy.replace(generation);
        Ok(())
    }

    /// Whoever can edit the policy must not thereby run a command, or read a file or a variable,
    /// as standin.
    fn refuse_new_sources(&self, draft: &mut Draft) {
        for Placed { item, place } in &draft.credentials {
            let is_harmless = match self.known.iter().find(|known| known.service == item.service) {
                Some(known) => known.has_source_of(item),
                None => match item.source {
                    Source::Default { .. } => item.kind == Kind::Fixed,
                    Source::AwsVariables => true,
                    _ => false,
                },
            };
            if !is_harmless {
                let message = format!(
                    "a reload cannot change where the secret of `{}` comes from: restart standin",
                    item.service
                );
                draft.problems.error(place, message);
            }
        }
        for Placed { item: name, place } in &draft.host_variables {
            if !self.host_variables.contains(name) && environment::var(name).is_some() {
                let message = format!("a reload cannot begin to read {name}: restart standin");
                draft.problems.error(place, message);
            }
        }
    }
}

/// Waits until the files differ from `read` and have stopped changing, since half a policy could
/// be one without its `deny`.
async fn changed(files: &[PathBuf], read: u64) -> u64 {
    let mut last = read;
    loop {
        tokio::time::sleep(WATCH_INTERVAL).await;
        let files = files.to_vec();
        let now = spawn_blocking(move || fingerprint(&files)).await.unwrap_or(read);
        if now != read && now == last {
            return now;
        }
        last = now;
    }
}

fn fingerprint(files: &[PathBuf]) -> u64 {
    let mut hasher = DefaultHasher::new();
    files.iter().for_each(|file| disk::read_text(file, MAX_FILE_SIZE).ok().hash(&mut hasher));
    hasher.finish()
}
