//! Reads the policy again for a running proxy. A reload is all or nothing.

mod reach;

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use tokio::{signal::unix::Signal, sync::mpsc, task::spawn_blocking};

use self::reach::Reach;
use super::{Failure, control::ReloadRequest, load, options::ServeOptions, prepare};
use crate::{
    credential::VaultSettings,
    disk, environment,
    policy::Policy,
    proxy::Proxy,
    sandbox::share::Share,
    source::{Draft, MAX_FILE_SIZE},
};

/// Contents are compared on a timer, which also works where a mount sends no events.
const WATCH_INTERVAL: Duration = Duration::from_millis(400);

pub struct Reloader {
    args: ServeOptions,
    vault_settings: VaultSettings,
    share: Share,
    proxy: Arc<Proxy>,
    reach: Reach,
    files: Vec<PathBuf>,
}

impl Reloader {
    pub fn new(
        args: ServeOptions,
        vault_settings: VaultSettings,
        share: Share,
        draft: Draft,
        proxy: Arc<Proxy>,
    ) -> Self {
        let files = draft.files.iter().chain(&args.client_token_file).cloned().collect();
        Self { args, vault_settings, share, proxy, reach: Reach::of(&draft), files }
    }

    pub fn run(
        mut self,
        mut hangups: Signal,
        mut requests: mpsc::Receiver<ReloadRequest>,
    ) -> impl Future<Output = ()> {
        let mut read = if self.args.watch { fingerprint(&self.files) } else { 0 };
        async move {
            loop {
                let (request, is_asked_for) = tokio::select! {
                    _ = hangups.recv() => {
                        self.proxy.tenant.reporter.audit.reopen();
                        (None, true)
                    }
                    Some(request) = requests.recv() => (Some(request), true),
                    now = changed(&self.files, read), if self.args.watch => {
                        read = now;
                        (None, false)
                    }
                };
                let outcome = self.reload(is_asked_for).await.map_err(|failure| failure.message);
                let metrics = &self.proxy.tenant.reporter.metrics;
                match &outcome {
                    Ok(notices) => {
                        notices.iter().for_each(|notice| tracing::warn!("{notice}"));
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

    /// Gives what the person should know of the new policy.
    async fn reload(&mut self, is_asked_for: bool) -> Result<Vec<String>, Failure> {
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
        let mut notices = self.reach.check(&mut draft, is_asked_for);
        draft.problems.check()?;
        let (current, selection) = (self.proxy.tenant.generation(), &self.args.selection);
        let (spec, vault) =
            load::open_secrets(&mut draft, selection, &self.vault_settings, Some(&current.vault))
                .await;
        draft.problems.check()?;
        let (policy, token) = (Policy::new(spec), prepare::client_token(&self.args)?);
        self.args.check_exposure(&policy, &draft)?;

        // Nothing from here on may fail the reload: a full disk must not keep a host allowed.
        prepare::set_password(&mut self.share.proxy_url, token.as_ref());
        if let Err(error) = self.share.write_variables(&policy, vault.placeholders()) {
            notices.push(format!("the sandbox's variables are as they were: {error}"));
        }
        draft.problems.warnings().for_each(|warning| tracing::warn!("warning: {warning}"));
        self.reach.accept(&draft);
        self.proxy.access.replace_token(token);
        // Not `current`: a host may have been allowed while the secrets were read.
        self.proxy.tenant.replace(self.proxy.tenant.generation().followed_by(policy, vault));
        Ok(notices)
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
    files.iter().for_each(|file| disk::read(file, MAX_FILE_SIZE).ok().hash(&mut hasher));
    hasher.finish()
}
