//! Rules on what a request does inside a protocol, by the names that an inspector gives it.

use std::sync::Arc;

use globset::{Glob, GlobSet};

use super::{GraphQlTerms, Reason, RefTerms, Routes};

/// In rising order of precedence.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Allow,
    Ask,
    Deny,
}

/// What an inspector can read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Mcp,
    GraphQl,
    Push,
    /// A call to a forge, under `--repo` or `--push`.
    Route,
    /// The models that a call to a provider names.
    Model,
    /// The tools that the provider would run for it.
    ProviderTool,
}

/// What a protocol's rules say besides names.
#[derive(Debug, Clone, PartialEq)]
pub enum Terms {
    None,
    GraphQl(Box<GraphQlTerms>),
    Push(RefTerms),
    Routes(Arc<Routes>),
}

impl Terms {
    pub fn routes(&self) -> Option<&Routes> {
        if let Self::Routes(routes) = self { Some(routes) } else { None }
    }
}

/// How a protocol's rules are spoken of.
pub struct Wording {
    /// The key of an entry that holds them.
    pub key: &'static str,
    /// What one name stands for, in a refusal and in `explain`.
    pub noun: &'static str,
    pub judged: &'static str,
    pub reason: Reason,
}

impl Protocol {
    pub fn wording(self) -> Wording {
        match self {
            Self::Mcp => Wording {
                key: "mcp",
                noun: "tool",
                judged: "MCP tool call",
                reason: Reason::ToolNotAllowed,
            },
            Self::GraphQl => Wording {
                key: "graphql",
                noun: "operation",
                judged: "GraphQL operation",
                reason: Reason::OperationNotAllowed,
            },
            Self::Push => Wording {
                key: "push",
                noun: "ref",
                judged: "ref of a git push",
                reason: Reason::RefNotAllowed,
            },
            Self::Route => Wording {
                key: "forge",
                noun: "ref",
                judged: "call by --repo and --push",
                reason: Reason::RefNotAllowed,
            },
            Self::Model => Wording {
                key: "llm.models",
                noun: "model",
                judged: "model",
                reason: Reason::ModelNotAllowed,
            },
            Self::ProviderTool => Wording {
                key: "llm.tools",
                noun: "tool",
                judged: "tool of the provider's",
                reason: Reason::ProviderToolNotAllowed,
            },
        }
    }
}

#[derive(Debug, Clone)]
pub struct NameRules {
    pub protocol: Protocol,
    pub terms: Terms,
    /// They come with `--repo` or `--push`, so no fix can ask the person to edit them.
    pub is_from_flag: bool,
    /// `allow`, `ask` and `deny`, as they were written.
    written: [Vec<String>; 3],
    /// What `allow` or `ask` names.
    listed: GlobSet,
    /// These two are in lower case.
    ask: GlobSet,
    deny: GlobSet,
}

impl NameRules {
    /// In a pattern, `*` is any run of characters, and nothing else is special.
    pub fn new(
        protocol: Protocol,
        [allow, ask, deny]: [&[String]; 3],
    ) -> Result<Self, globset::Error> {
        let folded = |patterns: &[String]| set(patterns.iter().map(|it| it.to_lowercase()));
        let listed = set(allow.iter().chain(ask).cloned())?;
        let written = [allow, ask, deny].map(<[String]>::to_vec);
        Ok(Self {
            protocol,
            terms: Terms::None,
            is_from_flag: false,
            written,
            listed,
            ask: folded(ask)?,
            deny: folded(deny)?,
        })
    }

    pub fn may_ask(&self) -> bool {
        !self.ask.is_empty()
    }

    /// As for hosts: `deny` beats `ask` beats `allow`, and no match refuses. The two that restrict
    /// ignore case and outer spaces, as a lenient server might.
    pub fn decide(&self, name: &str) -> Effect {
        let folded = name.trim().to_lowercase();
        if self.deny.is_match(&folded) || !self.listed.is_match(name) {
            Effect::Deny
        } else if self.ask.is_match(&folded) {
            Effect::Ask
        } else {
            Effect::Allow
        }
    }
}

impl PartialEq for NameRules {
    fn eq(&self, other: &Self) -> bool {
        (self.protocol, &self.written, &self.terms)
            == (other.protocol, &other.written, &other.terms)
    }
}

fn set(patterns: impl Iterator<Item = String>) -> Result<GlobSet, globset::Error> {
    let glob = |pattern: String| {
        let mut characters: Vec<_> = pattern.trim().chars().collect();
        characters.dedup_by(|a, b| [*a, *b] == ['*'; 2]);
        let escaped =
            characters.into_iter().map(|c| if c == '*' { "*".into() } else { format!("\\{c}") });
        // As an alternative, it is not given the shortcuts that take a name for a file's path.
        Glob::new(&format!("{{{}}}", escaped.collect::<String>()))
    };
    GlobSet::new(patterns.map(glob).collect::<Result<Vec<_>, _>>()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deny_beats_ask_beats_allow_and_no_match_refuses() {
        let allow = ["*_vm".into(), "list_*".into(), " a[b]{c,d}? ".into()];
        let (ask, deny) = (["create_*".into()], ["delete_*".into(), "**.x".into()]);
        let rules = NameRules::new(Protocol::Mcp, [&allow, &ask, &deny]).unwrap();
        for (tool, expected) in [
            ("list_disks", Effect::Allow),
            ("list_a/é", Effect::Allow),
            ("a[b]{c,d}?", Effect::Allow),
            ("abc!", Effect::Deny),
            ("list_a/.x", Effect::Deny),
            ("create_vm", Effect::Ask),
            ("Create_vm", Effect::Ask),
            ("delete_vm", Effect::Deny),
            (" DELETE_vm", Effect::Deny),
            ("LIST_disks", Effect::Deny),
            ("reboot", Effect::Deny),
        ] {
            assert_eq!(rules.decide(tool), expected, "{tool}");
        }
    }
}
