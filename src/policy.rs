//! Hosts, rules and the verdict. Pure: no socket, file, environment, resolver or clock.
//!
//! Every source of rules compiles to one [`Policy`]. [`Policy::decide`] is the only way to get a
//! [`Permit`], and nothing can be resolved, dialled or given a secret without one.

mod action;
mod address;
mod background;
mod budget;
mod credential;
mod graphql;
mod host;
mod index;
mod llm;
mod login;
mod names;
mod overrides;
mod path;
mod pattern;
mod permit;
mod refs;
mod refusal;
mod routes;
mod rule;
mod verdict;

use std::collections::BTreeMap;

use ipnet::IpNet;

pub use self::{
    action::{Action, Request},
    address::{Vetted, is_public, parse_network},
    budget::{Amount, Budget, Period},
    credential::{
        AWS_VARIABLES, Aws, Credential, Foreign, GithubApp, Inject, Kind, OAuth, OAuthGrant,
        SecretSource,
    },
    graphql::{Branches, GraphQlTerms, Repositories, Search},
    host::{Authority, Host},
    llm::{Api, Llm, snake_case},
    login::{Login, LoginFile},
    names::{Effect, NameRules, Protocol, Terms, Wording},
    overrides::{BodySearch, is_header_alias},
    path::{PathPattern, RequestPath},
    pattern::{CURLY_QUOTES, HostPattern, Ports},
    permit::{Destination, Grant, Permit, Question},
    refs::{RefTerms, is_ref_name, is_ref_pattern},
    refusal::{Fix, Passage, Reason, Refusal},
    routes::{Conditions, IdIn, Passes, Route, Routes, Template, repository_name},
    rule::{Methods, Rate, Rule, Scope},
    verdict::{Admission, Verdict},
};
use crate::usage::Prices;

/// The name by which a sandbox reaches the loopback of standin's own machine.
pub const HOST_LOOPBACK: &str = "host.standin.internal";

/// Everything that a policy says, before it is indexed.
#[derive(Debug, Default, Clone)]
pub struct PolicySpec {
    pub rules: Vec<Rule>,
    pub credentials: Vec<Credential>,
    pub allow_private: Vec<IpNet>,
    pub sandbox_env: BTreeMap<String, String>,
    /// Refuse what could change something, except on `safe` entries.
    pub read_only: bool,
    /// Ask about a host that no rule names, instead of refusing it.
    pub ask_unlisted: bool,
    /// What is refused without a question or a notice, unless a rule allows it.
    pub background: Vec<Scope>,
    pub hints: FixHints,
    pub prices: Prices,
    /// All of them apply.
    pub budgets: Vec<Budget>,
    /// A provider's tools may not reach other hosts, unless `tools` rules say that they may.
    pub contains_tools: bool,
}

/// What fixes add where some rules came from another program's settings.
#[derive(Debug, Default, Clone, Copy)]
pub struct FixHints {
    pub beside_allow: &'static str,
    pub for_private: &'static str,
}

#[derive(Debug)]
pub struct Policy {
    spec: PolicySpec,
    /// How many of `terms.rules` were written as rules. The rest stand for `inject` entries.
    written: usize,
    index: index::Index,
}

impl Policy {
    pub fn new(mut spec: PolicySpec) -> Self {
        let written = spec.rules.len();
        let injects = spec.credentials.iter().flat_map(|credential| &credential.inject);
        spec.rules.extend(injects.filter_map(Inject::implied_rule));
        spec.rules.iter_mut().for_each(|rule| rule.settle_graphql(spec.read_only));
        for llm in spec.rules.iter_mut().filter_map(|rule| rule.llm.as_mut()) {
            (llm.contains_tools, llm.is_budgeted) = (spec.contains_tools, !spec.budgets.is_empty());
        }
        let index = index::Index::new(&spec.rules, &spec.credentials);
        Self { spec, written, index }
    }

    pub fn spec(&self) -> &PolicySpec {
        &self.spec
    }

    pub fn rules(&self) -> &[Rule] {
        &self.spec.rules
    }

    /// Whether some request may wait for a person.
    pub fn may_ask(&self) -> bool {
        let asks = |rule: &Rule| {
            rule.effect == Effect::Ask || rule.name_rules.iter().any(|names| names.may_ask())
        };
        self.spec.ask_unlisted || self.rules().iter().any(asks)
    }

    pub fn written_rules(&self) -> &[Rule] {
        &self.spec.rules[..self.written]
    }
}
