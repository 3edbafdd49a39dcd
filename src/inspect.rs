//! What reads inside a request or its reply, with a module for each protocol.
//!
//! An inspector only names what a request does. Whether those names may pass is decided here, in
//! the same way for all. A request whose rules name no protocol is not looked at.

pub mod graphql;
mod json;
pub mod llm;
pub mod mcp;
pub mod push;
pub mod route;

use std::sync::Arc;

use bytes::Bytes;
use http::{Response, request::Parts};

use self::graphql::KnownIds;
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
pub struct Findings {
    found: Vec<(Protocol, Arc<dyn Finding>)>,
    /// The rules on models and on tools, and the budget, all rest on this one reading.
    call: Option<Arc<llm::Call>>,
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
        known_ids: &KnownIds,
    ) -> Result<Option<&'p Rule>, Unread> {
        if let Some(rule) = llm::containing(rules) {
            self.model_call(request, body)?.check_contained(rule)?;
        }
        let mut asking = None;
        for &rule in rules {
            for names in &rule.name_rules {
                if self.of(names, request, body, known_ids)?.judge(names, rule)? != Effect::Allow {
                    asking = Some(rule);
                }
            }
        }
        Ok(asking)
    }

    pub fn iter(&self) -> impl Iterator<Item = &dyn Finding> {
        self.found.iter().map(|(_, finding)| &**finding)
    }

    /// For the audit log, and the person who is asked. `noun` is that of a protocol's wording.
    pub fn named(&self, noun: &str) -> Option<String> {
        let found = self.found.iter().filter(|(protocol, _)| protocol.wording().noun == noun);
        let names: Vec<_> = found.flat_map(|(_, it)| it.names()).map(String::as_str).collect();
        (!names.is_empty()).then(|| names.join(", "))
    }

    pub fn reply_stages(&self, rules: &[&Rule]) -> Pipeline {
        let stages = self.found.iter().filter_map(|(protocol, finding)| {
            let all = rules.iter().flat_map(|rule| &rule.name_rules);
            finding.reply_stage(all.filter(|names| names.protocol == *protocol).cloned().collect())
        });
        stages.collect()
    }

    pub fn model_call(
        &mut self,
        request: &Request,
        body: &BodyStart,
    ) -> Result<&llm::Call, Unread> {
        let call = self.call.take().map_or_else(|| llm::read(request, body).map(Arc::new), Ok)?;
        Ok(self.call.insert(call))
    }

    /// The model call, if it had to be read.
    pub fn call(&self) -> Option<&llm::Call> {
        self.call.as_deref()
    }

    fn of(
        &mut self,
        rules: &NameRules,
        request: &Request,
        body: &BodyStart,
        known_ids: &KnownIds,
    ) -> Result<&dyn Finding, Unread> {
        if let Some(at) = self.found.iter().position(|(known, _)| *known == rules.protocol) {
            return Ok(&*self.found[at].1);
        }
        let finding: Arc<dyn Finding> = match rules.protocol {
            Protocol::GraphQl => Arc::new(graphql::read(request, body, known_ids)?),
            Protocol::Mcp => Arc::new(mcp::read(request, body)?),
            Protocol::Model => self.model_call(request, body)?.model_names()?,
            Protocol::ProviderTool => self.model_call(request, body)?.tool_names(),
            Protocol::Push => Arc::new(push::read(request, body)?),
            Protocol::Route => Arc::new(route::read(rules, request, body)?),
        };
        Ok(&*self.found.push_mut((rules.protocol, finding)).1)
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
