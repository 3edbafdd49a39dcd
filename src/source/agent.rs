//! An agent's profile: what a policy file's `agent` block says. Only `standin agent` acts on it.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use serde_json::{Map, Value};

use super::{Draft, Placed};
use crate::policy::{Rule, Scope};

#[derive(Debug, Clone, Default)]
pub struct Agent {
    /// A plain file name, under which its private home is kept.
    pub name: String,
    /// Never empty.
    pub command: Vec<String>,
    pub install: Option<String>,
    pub sign_in: Option<String>,
    pub seeds: Vec<SeedFile>,
    /// What it requests unasked, and can do without.
    pub background: Vec<Scope>,
    /// The services of its profile. Any one of them gives it a model.
    pub services: Vec<Arc<str>>,
    /// What `--own-login` would change.
    pub own_login: Option<OwnLogin>,
    pub uses_own_login: bool,
}

/// The agent signs in by itself, and keeps the token in its private home.
#[derive(Debug, Clone)]
pub struct OwnLogin {
    pub terms: String,
    pub how: Option<String>,
    pub instead_of: Vec<String>,
    pub rules: Vec<Placed<Rule>>,
    pub seeds: Vec<SeedFile>,
    pub sandbox_env: BTreeMap<String, String>,
}

/// A file that the private home must have at each start.
#[derive(Debug, Clone)]
pub struct SeedFile {
    /// From the home folder, and never out of it.
    pub path: PathBuf,
    /// It applies only if the sandbox is given this variable.
    pub needs: Option<String>,
    /// With none, the file only has to exist.
    pub settings: Option<(Format, Map<String, Value>)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Json,
    Toml,
}

impl Agent {
    pub fn own_login_in_use(&self) -> Option<&OwnLogin> {
        self.own_login.as_ref().filter(|_| self.uses_own_login)
    }

    pub fn seeds(&self) -> impl Iterator<Item = &SeedFile> {
        self.seeds.iter().chain(self.own_login_in_use().into_iter().flat_map(|own| &own.seeds))
    }

    pub(super) fn apply(&self, draft: &mut Draft) {
        // The command says what to do about a missing key, since a sign-in may do instead.
        draft.needs.retain(|need| !need.services.iter().all(|it| self.services.contains(it)));
        if let Some(own) = self.own_login_in_use() {
            let is_replaced = |service: &str| own.instead_of.iter().any(|name| name == service);
            draft.credentials.retain(|placed| !is_replaced(&placed.item.service));
            draft.rules.extend(own.rules.iter().cloned());
            draft.sandbox_env.extend(own.sandbox_env.clone());
        }
    }
}
