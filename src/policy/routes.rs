//! What a forge's token may do under `--repo` and `--push`, as a list of the forge's routes.
//!
//! The first route that fits a request decides, and a request that fits none is refused.

mod template;

use std::{collections::HashSet, fmt, sync::Arc};

use http::{HeaderName, Method};
use parking_lot::Mutex;

use self::template::Named;
pub use self::template::{Template, repository_name};
use super::{Methods, Reason, RefTerms, Refusal, RequestPath};

/// Each allowed repository has one, so this is only a bound on a forge that misbehaves.
const MAX_IDS: usize = 1024;

#[derive(Debug, PartialEq)]
pub struct Routes {
    pub routes: Vec<Route>,
    /// As [`repository_name`] spells them. `None` is every repository.
    pub repositories: Option<Vec<String>>,
    /// `None` is every ref.
    pub refs: Option<RefTerms>,
    /// A request with none of these gets no secret. `None` if that cannot be told from its headers.
    pub key_headers: Option<Vec<HeaderName>>,
    pub ids: SeenIds,
}

#[derive(Debug, PartialEq)]
pub struct Route {
    pub methods: Methods,
    pub path: Template,
    pub conditions: Arc<Conditions>,
}

#[derive(Debug, PartialEq)]
pub struct Conditions {
    pub passes: Passes,
    /// The ref that it moves: the start of its name, and the field that holds the rest.
    pub moves: Option<(String, String)>,
    /// Fields that name a repository by its id.
    pub targets: Vec<String>,
    /// Fields in which the forge obeys a line such as `/merge`.
    pub commands: Vec<String>,
    /// The forge takes fields from a query or a form, as well as from JSON.
    pub takes_forms: bool,
    pub id_in: Option<IdIn>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Passes {
    #[default]
    Always,
    /// A request that has a key goes on to later routes.
    WithoutKey,
    /// It can reach any repository.
    WithoutRepo,
    /// It can move any ref.
    WithoutPush,
    Never,
}

/// Where a reply gives the id of the repository that its request named.
#[derive(Debug, Clone, Copy, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum IdIn {
    Body,
    Link,
}

/// The ids that the forge has given for the allowed repositories.
#[derive(Debug, Default)]
pub struct SeenIds(Mutex<HashSet<String>>);

impl Routes {
    /// Judges what a request's method and path show. Its body must yet meet the conditions.
    pub fn find(
        &self,
        method: &Method,
        path: &str,
        has_key: bool,
    ) -> Result<(&Conditions, Named), Refusal> {
        let path = RequestPath::new(path);
        let segments = segments(&path);
        let request = || format!("{method} {}", path.as_str());
        let found = (self.routes.iter())
            .filter(|route| route.methods.contains(method.as_str()))
            .filter(|route| !has_key || route.conditions.passes != Passes::WithoutKey)
            .find_map(|route| Some((&*route.conditions, route.path.read(&segments)?)));
        let Some((conditions, named)) = found.filter(|(it, _)| it.passes != Passes::Never) else {
            let why =
                format!("{} is not among the calls that --repo and --push let through", request());
            return Err(Reason::RequestNotAllowed.because(why).fix(OUTSIDE));
        };
        if conditions.passes == Passes::WithoutKey {
            return Ok((conditions, named));
        }
        if let Some(allowed) = &self.repositories {
            if conditions.passes == Passes::WithoutRepo {
                return Err(self.elsewhere(&request()).fix(OUTSIDE));
            }
            if let Some(name) = named.repository.as_ref().filter(|name| !allowed.contains(name)) {
                let fix = format!("start again with --repo={name} as well");
                return Err(self.elsewhere(&format!("the repository {name}")).fix(fix));
            }
        }
        named.id.iter().try_for_each(|id| self.check_id(id))?;
        if conditions.passes == Passes::WithoutPush && self.refs.is_some() {
            let why = format!("{} could move a ref that --push does not name", request());
            return Err(Reason::RefNotAllowed.because(why).fix(OUTSIDE));
        }
        Ok((conditions, named))
    }

    pub fn check_id(&self, id: &str) -> Result<(), Refusal> {
        if self.repositories.is_none() || self.ids.0.lock().contains(id) {
            return Ok(());
        }
        Err(self.elsewhere(&format!("the id {id:?}")).fix("name the repository by its path"))
    }

    /// The id by which a path names a repository.
    pub fn id_in(&self, path: &str) -> Option<String> {
        let path = RequestPath::new(path);
        let segments = segments(&path);
        self.routes.iter().find_map(|route| route.path.read(&segments)?.id)
    }

    fn elsewhere(&self, what: &str) -> Refusal {
        Reason::RequestNotAllowed
            .because(format!("the token is for {}, and not for {what}", self.allowed()))
    }

    fn allowed(&self) -> String {
        match self.repositories.as_deref() {
            None => "any repository".to_owned(),
            Some([]) => "no repository".to_owned(),
            Some(names) => names.join(", "),
        }
    }
}

impl fmt::Display for Routes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let refs = self.refs.as_ref().map(|refs| format!("only {}", refs.listed.join(", ")));
        write!(
            f,
            "is for {}, and can move {}",
            self.allowed(),
            refs.as_deref().unwrap_or("any ref")
        )
    }
}

const OUTSIDE: &str = "do this outside the sandbox, or start it without that option";

fn segments(path: &RequestPath) -> Vec<&str> {
    match path.as_str() {
        "/" => Vec::new(),
        path => path.split('/').skip(1).collect(),
    }
}

impl SeenIds {
    pub fn add(&self, id: String) {
        let mut ids = self.0.lock();
        if ids.len() < MAX_IDS {
            ids.insert(id);
        }
    }
}

/// What has been seen is no part of what a policy says.
impl PartialEq for SeenIds {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}
