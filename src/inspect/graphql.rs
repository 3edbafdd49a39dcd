//! GraphQL over HTTP: names the top-level fields of each operation that will run.
//!
//! Only a request whose rules have `graphql` comes here. It goes upstream as it was sent.

mod branches;
mod call;
mod document;
mod envelope;
mod ids;
mod repositories;

use std::sync::Arc;

use bytes::Bytes;
use http::{Response, header};
use serde_json::json;

pub use self::ids::KnownIds;
use self::{
    call::Call,
    document::{Doubt, Steps},
    ids::{Learner, Place},
};
use super::{BodyStart, Finding, Request, Unread};
use crate::{
    http::pipeline::Stage,
    policy::{Effect, NameRules, Reason, Refusal, Rule},
    report::MAX_TEXT,
    stop::{REASON_HEADER, Stop},
};

const MAX_BODY: usize = 4 << 20;

/// What a request asks of the server.
pub struct Operations {
    /// Such as `mutation.addComment`, each once.
    names: Vec<String>,
    calls: Vec<Call>,
    known_ids: KnownIds,
}

pub fn read(
    request: &Request,
    body: &BodyStart,
    known_ids: &KnownIds,
) -> Result<Operations, Unread> {
    if request.is_websocket {
        return Err(Doubt("a WebSocket's messages are not read").into());
    }
    let body = body.whole(MAX_BODY)?.ok_or(Doubt("its body is over 4 MiB"))?;
    Ok(Operations::read(request, body, known_ids.clone())?)
}

impl Operations {
    fn read(request: &Request, body: &[u8], known_ids: KnownIds) -> Result<Self, Doubt> {
        let (steps, mut names, mut calls) = (Steps::default(), Vec::new(), Vec::new());
        for envelope in envelope::open(&request.head, body)? {
            let call = Call::read(&envelope, &steps)?;
            for field in call.top_fields(&steps)?.into_values().flatten() {
                let name = call.name_of(field);
                if !names.contains(&name) {
                    names.push(name);
                    // Or a person could approve, and the log leave out, a name that was cut off.
                    if names.join(", ").len() > MAX_TEXT {
                        return Err(Doubt("it has too many operations to show them all"));
                    }
                }
            }
            calls.push(call);
        }
        Ok(Self { names, calls, known_ids })
    }
}

impl Finding for Operations {
    fn names(&self) -> &[String] {
        &self.names
    }

    fn judge(&self, rules: &NameRules, entry: &Rule) -> Result<Effect, Refusal> {
        let terms = rules.terms.graphql().ok_or(Doubt("it has no rules"))?;
        let mut effect = Effect::Allow;
        for name in &self.names {
            if terms.queries_only && !name.starts_with("query.") {
                let why = format!("the operation {name:?} is refused in read-only mode");
                return Err(Reason::ReadOnly.because(why).by(&entry.name).fix("drop --read-only"));
            }
            effect = effect.max(rules.decide(name));
            if effect == Effect::Deny {
                return Err(super::refuse(rules, name, entry));
            }
        }
        if let Some(allowed) = &terms.branches {
            branches::check(&self.calls, allowed).map_err(|refusal| refusal.by(&entry.name))?;
        }
        if let Some(allowed) = &terms.repositories {
            let surveyed = repositories::survey(&self.calls, allowed, &self.known_ids);
            surveyed.map_err(|refusal| refusal.by(&entry.name))?;
        }
        Ok(effect)
    }

    fn reply_stage(&self, rules: Vec<Arc<NameRules>>) -> Option<Box<dyn Stage>> {
        let limits = rules.iter().filter_map(|rules| rules.terms.graphql()?.repositories.as_ref());
        let lessons: Vec<_> = limits
            .filter_map(|allowed| repositories::survey(&self.calls, allowed, &self.known_ids).ok())
            .filter(|lesson| !lesson.places.iter().all(Place::is_empty))
            .collect();
        (!lessons.is_empty()).then(|| Box::new(Learner::new(lessons)) as _)
    }

    /// GraphQL's clients look for `errors`.
    fn refusal(&self, stop: &Stop) -> Option<Response<Bytes>> {
        let Stop::Refused(refusal) = stop else { return None };
        if !matches!(refusal.reason, Reason::OperationNotAllowed) {
            return None;
        }
        let error = json!({ "message": stop.for_agent(), "extensions": { "code": stop.code() } });
        (Response::builder().status(stop.status()))
            .header(header::CONTENT_TYPE, "application/json")
            .header(REASON_HEADER, stop.code())
            .body(json!({ "errors": [error] }).to_string().into())
            .ok()
    }
}

impl From<Doubt> for Unread {
    fn from(doubt: Doubt) -> Self {
        Self::Refused(doubt.into())
    }
}

#[cfg(test)]
mod tests;
