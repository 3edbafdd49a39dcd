//! Readers. Whatever rules are written in, they all add to one [`Draft`].
//!
//! Reading goes on past a mistake, so that a person sees every problem at once. A draft with an
//! error never becomes a policy.

pub mod agent;
pub mod budget;
pub mod builtin;
mod conflict;
mod document;
pub mod file;
pub mod forge;
mod kit;
pub mod lint;
pub mod outside;
pub mod packages;
pub mod tenant;

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    sync::Arc,
};

use ipnet::IpNet;

use self::document::Document;
pub use self::{
    document::{
        MAX_FILE_SIZE, Place, Placed,
        problem::{Problem, Problems},
    },
    file::{
        FileAccess,
        client::{Claim, read_token, service_account},
        service_name,
    },
};
use crate::{
    compat::clearance::{self, variables::Reading},
    disk,
    environment::{Variables, words},
    policy::{Budget, Credential, Effect, HostPattern, PolicySpec, Ports, Rule, SecretSource},
    usage::Prices,
};

const MAX_INCLUDE_DEPTH: usize = 8;
pub const AUTO: &str = "auto";
pub const ALLOW_HOSTS: &str = "STANDIN_ALLOW_HOSTS";

/// The options that say what the policy is.
#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Policy")]
pub struct Selection {
    /// A built-in policy, or the path of a policy file or kit that you trust [default: auto]
    #[arg(
        short,
        long = "policy",
        value_name = "NAME|PATH",
        env = "STANDIN_POLICY",
        value_delimiter = ','
    )]
    pub policies: Vec<String>,

    /// Allow a host, such as docs.example, '*.cdn.example' or db.example:8443. STANDIN_ALLOW_HOSTS adds more
    #[arg(long, value_name = "HOST", env = "STANDIN_ALLOW", value_delimiter = ',')]
    pub allow: Vec<String>,

    /// Hosts that other options need as `tunnel: true` entries.
    #[arg(skip)]
    pub tunnels: Vec<String>,

    /// Keep only the credentials of these services
    #[arg(long, value_name = "A,B", env = "STANDIN_SERVICES", value_delimiter = ',')]
    pub services: Vec<String>,

    /// Refuse all but GET, HEAD and OPTIONS, and every tunnel, except on `safe` entries and for GraphQL queries
    #[arg(long, env = "STANDIN_READ_ONLY", value_parser = clap::builder::BoolishValueParser::new())]
    pub read_only: bool,

    /// Hold a request to an unlisted host for approval, instead of refusing it
    #[arg(long, env = "STANDIN_ASK", value_parser = clap::builder::BoolishValueParser::new())]
    pub ask: bool,

    /// Refuse model calls once they have used this much, such as 5usd, 200000tokens or 20usd/day
    #[arg(long, value_name = "AMOUNT", env = "STANDIN_BUDGET", value_delimiter = ',')]
    pub budget: Vec<Budget>,

    #[command(flatten)]
    pub narrowing: forge::Options,

    #[command(flatten)]
    pub kits: kit::Options,

    /// The state folder, where `packages` keeps what the tools told it.
    #[arg(skip)]
    pub state: Option<PathBuf>,

    /// A tenant's own file, under `standin gateway`.
    #[arg(skip)]
    pub tenant: Option<PathBuf>,

    /// The profile, under `standin agent`.
    #[arg(skip)]
    pub agent: Option<Arc<agent::Agent>>,
}

impl Selection {
    /// Whether no option or variable of standin's names a policy or a host.
    pub fn is_unsaid(&self, variables: Variables<'_>) -> bool {
        [&self.policies, &self.kits.paths, &self.allow].iter().all(|named| named.is_empty())
            && self.tenant.is_none()
            && variables(ALLOW_HOSTS).is_none()
    }

    /// Whether the policy is `auto` by default.
    pub fn is_auto(&self, variables: Variables<'_>) -> bool {
        self.is_unsaid(variables) && !clearance::variables::is_set(variables)
    }
}

/// A built-in policy that was asked for. It is of no use unless one of its secrets is found.
#[derive(Debug)]
pub struct Need {
    pub policy: String,
    pub services: Vec<Arc<str>>,
}

#[derive(Debug, Default)]
pub struct Draft {
    pub rules: Vec<Placed<Rule>>,
    pub credentials: Vec<Placed<Credential>>,
    pub allow_private: Vec<IpNet>,
    pub sandbox_env: BTreeMap<String, String>,
    pub prices: Prices,
    pub budgets: Vec<Placed<Budget>>,
    pub file_access: FileAccess,
    /// Who a gateway serves under this policy.
    pub clients: Vec<Placed<Claim>>,
    pub clearance: Option<clearance::Settings>,
    pub packages: packages::Packages,
    pub agent: Option<agent::Agent>,
    /// The policies as they were named, or the default that was picked.
    pub names: Vec<String>,
    /// Every file that was read.
    pub files: Vec<PathBuf>,
    pub needs: Vec<Need>,
    /// The credentials that --repo and --push limit.
    pub forges: Vec<forge::Forge>,
    /// Optional credentials that were left out, with the unset variable that their host needs.
    pub left_out: Vec<(Credential, String)>,
    /// The variables of every credential that was read, kept or not.
    pub secret_variables: Vec<String>,
    /// Their sources, likewise.
    pub sources: Vec<SecretSource>,
    /// The variables that hosts are filled in from.
    pub host_variables: Vec<Placed<String>>,
    /// The top of each kit that was read.
    pub kits: Vec<Place>,
    pub problems: Problems,
    /// What is worth knowing, though nothing is wrong.
    pub notes: Problems,
}

impl Draft {
    pub fn load(selection: &Selection, variables: Variables<'_>) -> Self {
        let mut loader = Loader::new(variables);
        loader.kits = kit::Kits::new(&selection.kits);
        loader.narrowing = selection.narrowing.clone();
        loader.draft.names = selection.policies.clone();
        if selection.is_unsaid(variables) {
            let default = if selection.is_auto(variables) { AUTO } else { clearance::NAME };
            loader.draft.names.push(default.to_owned());
        }
        for name in loader.draft.names.clone() {
            loader.add(&name, Some(Path::new("")), &Place::option("--policy"));
        }
        for path in &selection.kits.paths {
            let added = loader.add_path(&loader.resolve(Path::new(""), path.trim()), true);
            loader.keep(added.map_err(|message| Place::option("--kit").error(message)));
            loader.draft.names.push(path.clone());
        }
        forge::bring_in(&mut loader);
        loader.allow_hosts(selection.allow.iter().map(String::as_str), "--allow");
        let earlier = loader.draft.rules.len();
        loader.allow_hosts(selection.tunnels.iter().map(String::as_str), "the command line");
        loader.draft.rules[earlier..].iter_mut().for_each(|rule| rule.item.tunnel = true);
        if let Some(listed) = variables(ALLOW_HOSTS) {
            if words(&listed).next().is_none() {
                let place = Place::option(ALLOW_HOSTS);
                loader.draft.problems.error(&place, "it is empty: list some hosts, or unset it");
            }
            loader.allow_hosts(words(&listed), ALLOW_HOSTS);
        }
        selection.tenant.iter().for_each(|file| loader.add_tenant(file));
        let has_packages = loader.seen.contains_key(packages::NAME);
        let mut draft = loader.finish(&selection.services);
        forge::check(&mut draft, &selection.narrowing);
        if has_packages {
            packages::add(&mut draft, selection);
        }
        selection.agent.iter().for_each(|agent| agent.apply(&mut draft));
        budget::add(&mut draft, selection);
        draft
    }

    /// Reads one policy or kit from memory. It can include only built-in policies.
    #[cfg(feature = "internals")]
    pub fn from_text(name: &str, text: &str, variables: Variables<'_>) -> Self {
        let mut loader = Loader::new(variables);
        loader.read(Document::new(name, text), None, false);
        loader.finish(&[])
    }

    /// What the draft says. Check its problems before acting on this.
    pub fn spec(&self, selection: &Selection) -> PolicySpec {
        PolicySpec {
            rules: self.rules.iter().map(|rule| rule.item.clone()).collect(),
            credentials: self.credentials.iter().map(|placed| placed.item.clone()).collect(),
            allow_private: self.allow_private.clone(),
            sandbox_env: self.sandbox_env.clone(),
            prices: self.prices.clone(),
            budgets: self.budgets.iter().map(|placed| placed.item.clone()).collect(),
            contains_tools: selection.agent.is_some(),
            read_only: selection.read_only,
            ask_unlisted: selection.ask,
            background: selection.agent.iter().flat_map(|it| it.background.clone()).collect(),
            hints: self
                .clearance
                .as_ref()
                .map_or_else(<_>::default, |_| clearance::variables::HINTS),
        }
    }
}

struct Loader<'a> {
    draft: Draft,
    variables: Variables<'a>,
    /// The services that each policy read so far brings, its includes counted.
    seen: HashMap<String, Vec<Arc<str>>>,
    depth: usize,
    kits: kit::Kits,
    narrowing: forge::Options,
    /// While a tenant's file is read, the folder of tenants.
    tenants: Option<PathBuf>,
}

impl<'a> Loader<'a> {
    fn new(variables: Variables<'a>) -> Self {
        Self {
            draft: Draft::default(),
            variables,
            seen: HashMap::new(),
            depth: 0,
            kits: kit::Kits::default(),
            narrowing: forge::Options::default(),
            tenants: None,
        }
    }

    /// Reads the policy with this name or path once, however often it is named, and gives its
    /// services. `folder` is where a path starts from; a built-in policy has none.
    fn add(&mut self, name: &str, folder: Option<&Path>, named_at: &Place) -> Vec<Arc<str>> {
        let name = name.trim();
        let lower = name.to_ascii_lowercase();
        let added = match folder {
            _ if self.depth > MAX_INCLUDE_DEPTH => {
                Err(format!("includes nest more than {MAX_INCLUDE_DEPTH} deep: flatten them"))
            }
            Some(folder) if is_path(name) => self.add_path(&self.resolve(folder, name), false),
            _ => self.add_builtin(&lower).inspect(|services| {
                if folder.is_some() && !services.is_empty() {
                    self.draft.needs.push(Need { policy: lower, services: services.clone() });
                }
            }),
        };
        added.unwrap_or_else(|message| {
            self.draft.problems.error(named_at, message);
            Vec::new()
        })
    }

    fn add_builtin(&mut self, name: &str) -> Result<Vec<Arc<str>>, String> {
        if name == packages::NAME {
            // Only noted here, since it gives way to every other policy.
            return self.once(name.to_owned(), |_| Ok(Vec::new()));
        }
        if name == clearance::NAME {
            return self.once(name.to_owned(), |loader| {
                let (Reading { rules, allow_private, files, problems }, settings) =
                    clearance::variables::read(loader.variables);
                let draft = &mut loader.draft;
                draft.rules.extend(rules);
                draft.allow_private.extend(allow_private);
                draft.files.extend(files);
                draft.problems.take_over(problems);
                draft.clearance = Some(settings);
                Ok(Vec::new())
            });
        }
        let text = builtin::find(name)?;
        let document = Document::new(&format!("built-in policy {name}"), text);
        self.once(name.to_owned(), |loader| Ok(loader.read(document, None, false)))
    }

    fn add_path(&mut self, path: &Path, must_be_kit: bool) -> Result<Vec<Arc<str>>, String> {
        self.check_reach(path)?;
        let is_kit = must_be_kit || kit::is_kit_path(path);
        let path = &if path.is_dir() { kit::file_in(path)? } else { path.to_owned() };
        let unreadable = |error| format!("cannot read {}: {error}", path.display());
        let absolute = std::path::absolute(path).map_err(unreadable)?;
        let identity = path.canonicalize().unwrap_or_else(|_| absolute.clone());
        // By each of its names, since `run` must guard them all.
        if !self.draft.files.contains(&absolute) {
            self.draft.files.push(absolute);
        }
        self.once(identity.display().to_string(), |loader| {
            let text = disk::read_text(path, MAX_FILE_SIZE).map_err(unreadable)?;
            let document = Document::new(&path.display().to_string(), &text);
            Ok(loader.read(document, path.parent(), is_kit))
        })
    }

    fn once(
        &mut self,
        identity: String,
        read: impl FnOnce(&mut Self) -> Result<Vec<Arc<str>>, String>,
    ) -> Result<Vec<Arc<str>>, String> {
        if let Some(services) = self.seen.get(&identity) {
            return Ok(services.clone());
        }
        self.seen.insert(identity.clone(), Vec::new());
        let services = read(self)?;
        self.seen.insert(identity, services.clone());
        Ok(services)
    }

    fn read(&mut self, document: Document, folder: Option<&Path>, is_kit: bool) -> Vec<Arc<str>> {
        self.depth += 1;
        let read =
            document.parse().and_then(|(value, place)| match is_kit || kit::is_kit(&value) {
                true => kit::read(self, value, &place).map(|()| Vec::new()),
                false => file::read(self, value, &place, folder),
            });
        self.depth -= 1;
        self.keep(read).unwrap_or_default()
    }

    /// Notes a problem, so that reading can go on.
    fn keep<T>(&mut self, result: Result<T, Problem>) -> Option<T> {
        self.draft.problems.keep(result)
    }

    fn resolve(&self, folder: &Path, typed: &str) -> PathBuf {
        match (typed.strip_prefix("~/"), (self.variables)("HOME")) {
            (Some(rest), Some(home)) => Path::new(&home).join(rest),
            _ => folder.join(typed),
        }
    }

    fn allow_hosts<'h>(&mut self, hosts: impl Iterator<Item = &'h str>, option: &str) {
        let place = Place::option(option);
        for host in hosts {
            let pattern = HostPattern::parse(host, &Ports::of(&[443, 80]));
            if let Some(host) =
                self.keep(pattern.map_err(|e| place.error(format!("{host:?}: {e}"))))
            {
                let item = Rule::new(Effect::Allow, host.into());
                self.draft.rules.push(Placed { item, place: place.clone() });
            }
        }
    }

    fn finish(mut self, services: &[String]) -> Draft {
        kit::finish(&mut self);
        let draft = &mut self.draft;
        let placed = draft.credentials.iter().map(|placed| &placed.item);
        let all = placed.chain(draft.left_out.iter().map(|(credential, _)| credential));
        let sources = all.clone().flat_map(|it| [Some(&it.source), it.client_secret()]);
        draft.sources = sources.flatten().cloned().collect();
        draft.secret_variables.extend(all.flat_map(secret_variables));
        for Placed { item: name, place } in &draft.host_variables {
            if draft.secret_variables.contains(name) {
                draft
                    .problems
                    .error(place, format!("{name} holds a secret, so it cannot name a host"));
            }
        }
        if !services.is_empty() {
            keep_services(draft, services);
        }
        conflict::find(draft);
        self.draft
    }
}

/// Whether a policy's name stands for a file or folder, and not for a built-in one.
pub fn is_path(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    name.contains('/') || lower.ends_with(".yaml") || lower.ends_with(".yml")
}

fn secret_variables(credential: &Credential) -> Vec<String> {
    let client = credential.client_secret().map(SecretSource::variables).unwrap_or_default();
    [credential.source.variables(), credential.env.clone(), client].concat()
}

fn keep_services(draft: &mut Draft, wanted: &[String]) {
    let wanted: Vec<_> = wanted.iter().map(|name| name.trim().to_ascii_lowercase()).collect();
    let is_wanted = |service: &str| wanted.iter().any(|name| name == service);
    let left_out = draft.left_out.iter().map(|(credential, _)| credential);
    let all = draft.credentials.iter().map(|placed| &placed.item).chain(left_out);
    let known: Vec<&str> = all.map(|credential| &*credential.service).collect();
    for name in wanted.iter().filter(|name| !known.contains(&name.as_str())) {
        let message = format!("the policy has no service {name:?}; it has: {}", known.join(", "));
        draft.problems.error(&Place::option("--services"), message);
    }
    draft.credentials.retain(|placed| is_wanted(&placed.item.service));
    draft.left_out.retain(|(credential, _)| is_wanted(&credential.service));
    draft.needs.retain_mut(|need| {
        need.services.retain(|service| is_wanted(service));
        !need.services.is_empty()
    });
}
