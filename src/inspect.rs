//! What reads inside a request or its reply, with a module for each protocol.
//!
//! An inspector only names what a request does. Whether those names may pass is decided here, in
//! the same way for all. A request whose rules name no protocol is not looked at.

pub mod mcp;
pub mod push;
mod route;

use std::sync::Arc;

use bytes::Bytes;
use http::{Response, request::Parts};

use crate::{
    http::pipeline::{Pipeline, Stage},
    policy::{Effect, NameRules, Protocol, Refusal, Rule, Wording},
    stop::Stop,
};

/// A request, as the client sent it.
#[derive(Clone)]
pub struct Request {
    pub head: Parts,
    pub tls: bool,
    pub is_websocket: bool,
}

/// As much of a request's body as has been read. All of it is still sent.
#[derive(Clone, Default)]
pub struct BodyStart {
    pub bytes: Bytes,
    pub is_whole: bool,
    /// What the client has said that the whole will be.
    pub declared: Option<u64>,
}

/// Why an inspector has no finding.
pub enum Unread {
    Refused(Refusal),
    /// Ask again when the body has ended, or has more bytes than this.
    NeedsBody(usize),
}

/// What an inspector found in a request.
pub trait Finding: Send + Sync {
    /// What the request does, such as the tools that it calls. Each is judged by the rules.
    fn names(&self) -> &[String];

    /// What one entry's rules make of it. To refuse, it gives an error.
    fn judge(&self, rules: &NameRules, entry: &Rule) -> Result<Effect, Refusal> {
        self.names().iter().try_fold(Effect::Allow, |so_far, name| match rules.decide(name) {
            Effect::Deny => Err(refuse(rules, name, entry)),
            effect => Ok(effect.max(so_far)),
        })
    }

    /// A refusal in the protocol's own words, where the usual reply would not reach its reader.
    fn refusal(&self, _: &Stop) -> Option<Response<Bytes>> {
        None
    }

    /// The ids by which the client can cancel this request while it waits for a person.
    fn ids(&self) -> &[String] {
        &[]
    }

    /// The ids of the requests that this one cancels.
    fn cancels(&self) -> &[String] {
        &[]
    }

    /// What the reply must pass through.
    fn reply_stage(&self, _: Vec<Arc<NameRules>>) -> Option<Box<dyn Stage>> {
        None
    }
}

/// The findings on one request, so that it is read once however often it is judged.
#[derive(Clone, Default)]
pub struct Findings(Vec<(Protocol, Arc<dyn Finding>)>);

fn read(
    rules: &NameRules,
    request: &Request,
    body: &BodyStart,
) -> Result<Arc<dyn Finding>, Unread> {
    Ok(match rules.protocol {
        Protocol::Mcp => Arc::new(mcp::read(request, body)?),
        Protocol::Push => Arc::new(push::read(request, body)?),
        Protocol::Route => Arc::new(route::read(rules, request, body)?),
    })
}

fn refuse(rules: &NameRules, name: &str, rule: &Rule) -> Refusal {
    let (Wording { key, noun, reason, .. }, entry) = (rules.protocol.wording(), rule.scope.brief());
    let fix = match rules.is_from_flag {
        true => "do this outside the sandbox, or start it without --repo and --push".to_owned(),
        false => format!(
            "put {name:?} under `{key}.allow` of the entry `{entry}`, and not under its `deny`"
        ),
    };
    reason.because(format!("the {noun} {name:?} is not allowed")).by(&rule.name).fix(fix)
}

impl Findings {
    /// Every entry's rules apply to every name. It gives an entry that asks, if one does.
    pub fn judge<'p>(
        &mut self,
        rules: &[&'p Rule],
        request: &Request,
        body: &BodyStart,
    ) -> Result<Option<&'p Rule>, Unread> {
        let mut asking = None;
        for &rule in rules {
            for names in &rule.name_rules {
                if self.of(names, request, body)?.judge(names, rule)? != Effect::Allow {
                    asking = Some(rule);
                }
            }
        }
        Ok(asking)
    }

    pub fn iter(&self) -> impl Iterator<Item = &dyn Finding> {
        self.0.iter().map(|(_, finding)| &**finding)
    }

    /// For the audit log, and the person who is asked. `noun` is that of a protocol's wording.
    pub fn named(&self, noun: &str) -> Option<String> {
        let found = self.0.iter().filter(|(protocol, _)| protocol.wording().noun == noun);
        let names: Vec<_> = found.flat_map(|(_, it)| it.names()).map(String::as_str).collect();
        (!names.is_empty()).then(|| names.join(", "))
    }

    pub fn reply_stages(&self, rules: &[&Rule]) -> Pipeline {
        let stages = self.0.iter().filter_map(|(protocol, finding)| {
            let all = rules.iter().flat_map(|rule| &rule.name_rules);
            finding.reply_stage(all.filter(|names| names.protocol == *protocol).cloned().collect())
        });
        stages.collect()
    }

    fn of(
        &mut self,
        rules: &NameRules,
        request: &Request,
        body: &BodyStart,
    ) -> Result<&dyn Finding, Unread> {
        let known = self.0.iter().position(|(known, _)| *known == rules.protocol);
        if known.is_none() {
            self.0.push((rules.protocol, read(rules, request, body)?));
        }
        Ok(&*self.0[known.unwrap_or(self.0.len() - 1)].1)
    }
}

impl BodyStart {
    /// The whole body, unless it is over `limit`.
    pub fn whole(&self, limit: usize) -> Result<Option<&[u8]>, Unread> {
        if self.declared.unwrap_or(self.bytes.len() as u64) > limit as u64 {
            Ok(None)
        } else if self.is_whole {
            Ok(Some(&self.bytes))
        } else {
            Err(Unread::NeedsBody(limit))
        }
    }
}

impl From<Refusal> for Unread {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}
