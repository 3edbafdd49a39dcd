//! What an entry's `graphql` says besides names. The doc comments of fields go into the schema.

use std::{collections::BTreeMap, sync::Arc};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Rule, Terms, is_ref_name, pattern::star_match, refs::is_listed};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct GraphQlTerms {
    /// The rules are dropped unless the policy is read-only.
    pub for_read_only: bool,
    /// Only queries pass. It is set as a read-only policy is compiled.
    pub queries_only: bool,
    pub repositories: Option<Repositories>,
    pub branches: Option<Branches>,
}

/// Keeps every operation to some repositories of a forge.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `only` and `named_by`")]
#[schemars(rename = "GraphQlRepositories")]
pub struct Repositories {
    /// The entry's, for which alone its ids count.
    #[serde(skip)]
    pub host: String,
    /// The repositories, such as acme/app.
    pub only: Vec<String>,
    /// The arguments that name a repository. `owner/name` joins two.
    pub named_by: Vec<String>,
    /// The arguments that hold an id, which must have been seen in one of the repositories.
    #[serde(default)]
    pub ids: Patterns,
    /// Those among `ids` that are no target, such as the id of a reviewer.
    #[serde(default)]
    pub other_ids: Patterns,
    /// The operations that need name no repository or id.
    #[serde(default)]
    pub unbound: Patterns,
    /// The fields that never lead out of a repository. Ids are learnt only along these.
    #[serde(default)]
    pub inside: Patterns,
    /// What may not be selected outside the repositories: FIELD, or FIELD.ARGUMENT.
    #[serde(default)]
    pub not_outside: Patterns,
    /// How a search names its repository.
    pub search: Option<Search>,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `operation`, `argument` and `prefix`")]
#[schemars(rename = "GraphQlSearch")]
pub struct Search {
    /// Such as query.search.
    pub operation: String,
    /// The argument that holds the search's words.
    pub argument: String,
    /// What stands before a repository's name among them, such as `repo:`.
    pub prefix: String,
    /// The words that would reach further, in lower case.
    #[serde(default)]
    pub widened_by: Patterns,
}

/// Keeps the operations that name a branch to some branches.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `only` and `named_by`")]
#[schemars(rename = "GraphQlBranches")]
pub struct Branches {
    /// The refs that may move, such as refs/heads/agent/**.
    pub only: Vec<String>,
    /// For each such operation, the argument that names its branch.
    pub named_by: BTreeMap<String, String>,
    /// The arguments by which those operations could name another branch. They are refused.
    #[serde(default)]
    pub without: Patterns,
}

/// Names, in which `*` is any run of characters.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct Patterns(Vec<String>);

impl Patterns {
    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| star_match(pattern.trim(), name))
    }
}

impl Repositories {
    pub fn has(&self, name: &str) -> bool {
        self.only.iter().any(|allowed| allowed.trim().eq_ignore_ascii_case(name))
    }
}

impl Branches {
    /// It takes a branch's name, or a ref's.
    pub fn has(&self, name: &str) -> bool {
        let full = format!("{}{name}", if name.starts_with("refs/") { "" } else { "refs/heads/" });
        is_ref_name(&full) && is_listed(&self.only, &full)
    }
}

impl Terms {
    pub fn graphql(&self) -> Option<&GraphQlTerms> {
        if let Self::GraphQl(terms) = self { Some(terms) } else { None }
    }
}

impl Rule {
    /// Gives its `graphql` what that takes from the entry and the policy.
    pub(super) fn settle_graphql(&mut self, read_only: bool) {
        let is_idle = |terms: &GraphQlTerms| terms.for_read_only && !read_only;
        self.name_rules.retain(|rules| !rules.terms.graphql().is_some_and(is_idle));
        for rules in self.name_rules.iter_mut().filter(|rules| rules.terms.graphql().is_some()) {
            let Terms::GraphQl(terms) = &mut Arc::make_mut(rules).terms else { continue };
            terms.queries_only = read_only;
            terms.repositories.iter_mut().for_each(|it| it.host = self.scope.host.to_string());
        }
    }

    /// Whether a request that it matches passes only if it is a GraphQL query.
    pub(super) fn passes_only_queries(&self) -> bool {
        self.name_rules.iter().any(|rules| rules.terms.graphql().is_some_and(|it| it.queries_only))
    }
}
