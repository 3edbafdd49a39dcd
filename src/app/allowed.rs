//! The proxy's side of `standin allow`: what a person has opened since the policy was read.

pub mod allowance;
mod notify;
pub mod remembered;

use std::{path::Path, sync::Arc};

use tokio::sync::Mutex;

use self::{
    allowance::{Allowance, Allowed},
    remembered::{List, Owner},
};
use super::{
    Failure,
    options::{Folder, RunOptions},
};
use crate::{
    sandbox::{Ports, Publication},
    state::State,
    tenant::Tenant,
};

pub const DEFAULT_NAME: &str = "default";

pub struct Allowances {
    tenant: Arc<Tenant>,
    /// Under `serve`, the sandbox's network is not ours.
    ports: Option<Ports>,
    list: Mutex<Vec<Allowed>>,
}

impl Allowances {
    pub fn new(tenant: &Arc<Tenant>, folder: &Folder, state: &State) -> Self {
        let path = state.path().to_string_lossy();
        let options = match &folder.state {
            Some(_) => format!(" --state {}", shlex::try_quote(&path).unwrap_or_default()),
            None if folder.name != DEFAULT_NAME => format!(" --name {}", folder.name),
            None => String::new(),
        };
        tenant.reporter.alerts.options.get_or_init(|| options);
        Self { tenant: tenant.clone(), ports: None, list: Mutex::default() }
    }

    /// Makes the run known as its project's. Under `agent`, it starts with what is remembered.
    pub async fn of_run(
        tenant: &Arc<Tenant>,
        ports: &Ports,
        args: &RunOptions,
        state: &State,
        run_folder: &Path,
    ) -> Result<Self, Failure> {
        let allowances =
            Self { ports: Some(ports.clone()), ..Self::new(tenant, &args.folder, state) };
        let owner = Owner::of_working_folder(args.selection.agent.is_some())?;
        owner.mark(run_folder)?;
        if owner.remembers {
            allowances.recall(state.path(), &owner).await?;
        }
        if args.notify.unwrap_or(owner.remembers)
            && let Some(notifier) = notify::notifier()?
        {
            tenant.reporter.alerts.notifier.get_or_init(|| notifier);
        }
        Ok(allowances)
    }

    async fn recall(&self, state: &Path, owner: &Owner) -> Result<(), Failure> {
        let mut remembered = Vec::new();
        for project in [None, Some(owner)] {
            let (list, everywhere) = (List::of(state, project).read()?, project.is_none());
            remembered.extend(list.into_iter().map(|allowance| Allowed { allowance, everywhere }));
        }
        for (allowed, outcome) in remembered.iter().zip(self.add(&remembered).await) {
            if let Err(why) = outcome {
                tracing::warn!("{} is remembered, but left out: {why}", allowed.allowance);
            }
        }
        Ok(())
    }

    pub async fn list(&self) -> Vec<Allowed> {
        self.list.lock().await.clone()
    }

    /// Says of each whether it is now in force, or else why not.
    pub async fn add(&self, wanted: &[Allowed]) -> Vec<Result<(), String>> {
        let (mut list, mut outcomes) = (self.list.lock().await, Vec::new());
        for allowed @ Allowed { allowance, everywhere } in wanted {
            let outcome = self.open(allowance).await;
            if outcome.is_ok() {
                list.retain(|known| {
                    known.everywhere != *everywhere || !known.allowance.has_subject_of(allowance)
                });
                list.push(allowed.clone());
            }
            outcomes.push(outcome);
        }
        if outcomes.iter().any(Result::is_ok) {
            self.enforce(&list);
        }
        outcomes
    }

    /// Gives what it took out. With `keep_own`, only what was allowed everywhere goes.
    pub async fn remove(&self, unwanted: &[Allowance], keep_own: bool) -> Vec<Allowed> {
        let mut list = self.list.lock().await;
        let goes = |known: &mut Allowed| {
            (known.everywhere || !keep_own)
                && unwanted.iter().any(|it| it.has_subject_of(&known.allowance))
        };
        let removed: Vec<_> = list.extract_if(.., goes).collect();
        for Allowed { allowance, .. } in &removed {
            if !list.iter().any(|kept| kept.allowance.has_subject_of(allowance)) {
                self.close(allowance);
            }
        }
        if !removed.is_empty() {
            self.enforce(&list);
        }
        removed
    }

    async fn open(&self, allowance: &Allowance) -> Result<(), String> {
        if let Some(rule) = allowance.rule()? {
            self.tenant.generation().check_addition(&rule).map_err(|why| why.to_string())?;
        }
        let ports = self
            .ports
            .as_ref()
            .ok_or("`serve` does not run the sandbox, so open the port with whatever does");
        let opened = match *allowance {
            Allowance::Host { .. } => Ok(()),
            Allowance::Forward(port) => ports?.forward(port).await,
            Allowance::Publish { host, sandbox } => ports?.publish(Publication { host, sandbox }),
        };
        opened.map_err(|error| error.to_string())
    }

    fn close(&self, allowance: &Allowance) {
        match (allowance, &self.ports) {
            (Allowance::Forward(port), Some(ports)) => _ = ports.unforward(*port),
            (Allowance::Publish { host, .. }, Some(ports)) => _ = ports.unpublish(*host),
            _ => {}
        }
    }

    fn enforce(&self, list: &[Allowed]) {
        let rules = list.iter().filter_map(|allowed| allowed.allowance.rule().ok().flatten());
        self.tenant.amend(rules.collect());
    }
}
