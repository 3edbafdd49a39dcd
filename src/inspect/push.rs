//! A git push over HTTP: judges each ref from the commands at its start.
//!
//! The pack that follows them streams on unread. A push is refused whole, since one with a command
//! taken out would no longer be atomic.

pub mod commands;
mod report;

use std::{borrow::Cow, io::Read};

use bytes::Bytes;
use flate2::bufread::GzDecoder;
use http::{Response, header};

use self::commands::{Commands, Flaw, Update};
use super::{BodyStart, Finding, Request, Unread};
use crate::{
    http::header::list,
    policy::{Effect, NameRules, Reason, RefTerms, Refusal, RequestPath, Rule, Terms},
    report::MAX_TEXT,
    stop::{REASON_HEADER, Stop},
};

const SERVICE: &str = "git-receive-pack";
/// Of all that comes before the pack. It has room for some 30,000 refs.
const MAX_COMMANDS: usize = 4 << 20;

#[derive(Default)]
pub struct Push {
    commands: Commands,
    /// Each ref, with a word before one that is deleted.
    shown: Vec<String>,
}

pub fn read(request: &Request, body: &BodyStart) -> Result<Push, Unread> {
    if !may_be_push(request) {
        return Ok(Push::default());
    } else if request.is_websocket {
        return Err(uncertain("a WebSocket's messages are not read").into());
    } else if body.bytes.is_empty() {
        let is_empty = body.is_whole || body.declared == Some(0);
        return is_empty.then(Push::default).ok_or(Unread::NeedsBody(0));
    }
    let (start, is_whole) = decoded(request, body)?;
    let has_more = start.len() > MAX_COMMANDS;
    let commands =
        match Commands::parse(&start[..start.len().min(MAX_COMMANDS)], is_whole && !has_more) {
            Ok(commands) => commands,
            Err(Flaw::Malformed(why)) => return Err(uncertain(why).into()),
            Err(Flaw::Unfinished) if has_more || body.bytes.len() > MAX_COMMANDS => {
                let refusal = uncertain("its commands take over 4 MiB");
                return Err(refusal.fix("push fewer refs at a time").into());
            }
            Err(Flaw::Unfinished) if body.is_whole => {
                return Err(uncertain("its commands break off").into());
            }
            // Steps that grow keep a body in tiny pieces from being read over and over.
            Err(Flaw::Unfinished) => {
                let read = body.bytes.len();
                return Err(Unread::NeedsBody(read + start.len().max(read) / 1024 * 128));
            }
        };
    let show = |Update { name, deletes }: &Update| match deletes {
        true => format!("delete {name}"),
        false => name.clone(),
    };
    Ok(Push { shown: commands.updates.iter().map(show).collect(), commands })
}

/// It errs towards yes, whatever the method: a body that is taken for a push must be one.
fn may_be_push(Request { head, .. }: &Request) -> bool {
    let path = RequestPath::new(head.uri.path());
    let query = RequestPath::new(head.uri.query().unwrap_or_default());
    // A page about it, such as `git-receive-pack.txt`, can still be written through an API.
    let is_service = |segment: &str| {
        let rest = segment.strip_prefix(SERVICE);
        rest.is_some_and(|rest| rest.is_empty() || head.method == "POST")
    };
    path.doubt_beside(&head.headers).is_some()
        || path.readings().any(|path| path.split('/').any(is_service))
        || query.readings().any(|query| query.contains(SERVICE))
        || list(&head.headers, header::CONTENT_TYPE)
            .any(|kind| kind.to_ascii_lowercase().contains(SERVICE))
}

/// The start of the body as the server will read it, and whether that is all.
fn decoded<'b>(request: &Request, body: &'b BodyStart) -> Result<(Cow<'b, [u8]>, bool), Refusal> {
    match Vec::from_iter(list(&request.head.headers, header::CONTENT_ENCODING))[..] {
        [] | ["identity"] => Ok((Cow::Borrowed(&body.bytes[..]), body.is_whole)),
        ["gzip" | "x-gzip"] => {
            let (mut start, mut decoder) = (Vec::new(), GzDecoder::new(&body.bytes[..]));
            // An error may only mean that the rest has yet to come. What was read before it stays.
            let read = decoder.by_ref().take(MAX_COMMANDS as u64 + 1).read_to_end(&mut start);
            Ok((start.into(), body.is_whole && read.is_ok() && decoder.get_ref().is_empty()))
        }
        _ => Err(uncertain("its body is encoded, and not by gzip")),
    }
}

fn uncertain(why: &str) -> Refusal {
    Reason::AmbiguousRequest.because(format!("this push cannot be judged for certain: {why}"))
}

/// Whether a ref may be moved, by a push or by any other route.
pub fn judge_ref(
    name: &str,
    rules: &NameRules,
    terms: &RefTerms,
    entry: &Rule,
) -> Result<Effect, Refusal> {
    let why = match (terms.lists(name), rules.decide(name)) {
        (true, effect @ (Effect::Allow | Effect::Ask)) => return Ok(effect),
        (true, Effect::Deny) => format!("the ref {name} is not allowed"),
        (false, _) => format!("the ref {name} is not allowed, only {}", terms.listed.join(", ")),
    };
    let fix = if rules.is_from_flag {
        let pattern = name.strip_prefix("refs/heads/").filter(|it| !it.starts_with('-'));
        let quoted = shlex::try_quote(pattern.unwrap_or(name)).unwrap_or_default();
        format!("start again with --push {quoted} as well")
    } else {
        let entry = entry.scope.brief();
        format!("put {name:?} under `push.allow` of the entry `{entry}`, and not under its `deny`")
    };
    Err(Reason::RefNotAllowed.because(why).by(&entry.name).fix(fix))
}

impl Finding for Push {
    fn names(&self) -> &[String] {
        &self.shown
    }

    fn judge(&self, rules: &NameRules, entry: &Rule) -> Result<Effect, Refusal> {
        let Terms::Push(terms) = &rules.terms else { return Err(uncertain("it has no rules")) };
        let refuse = |why: String, key: &str| {
            let fix = match rules.is_from_flag {
                true => "do this outside the sandbox".to_owned(),
                false => format!("{key} of the entry `{}`", entry.scope.brief()),
            };
            Err(Reason::RefNotAllowed.because(why).by(&entry.name).fix(fix))
        };
        if self.commands.is_signed {
            return Err(uncertain("it is signed").by(&entry.name).fix("push with --no-signed"));
        }
        let mut effect = Effect::Allow;
        for Update { name, deletes } in &self.commands.updates {
            effect = effect.max(judge_ref(name, rules, terms, entry)?);
            if *deletes && !terms.may_delete {
                return refuse(
                    format!("deleting {name} is not allowed"),
                    "set `delete: true` under `push`",
                );
            }
        }
        if let Some(option) = self.commands.options.iter().find(|it| !terms.takes_option(it)) {
            let why = format!("the push option `{option:.100}` is not allowed");
            return refuse(why, "list it under `push.options`");
        }
        // Or a person could approve a ref that was cut off.
        if effect == Effect::Ask && self.shown.join(", ").len() > MAX_TEXT {
            let refusal = uncertain("it has too many refs to show to the person who is asked");
            return Err(refusal.by(&entry.name).fix("push fewer refs at a time"));
        }
        Ok(effect)
    }

    fn refusal(&self, stop: &Stop) -> Option<Response<Bytes>> {
        let Stop::Refused(refusal) = stop else { return None };
        let is_about_push =
            matches!(refusal.reason, Reason::RefNotAllowed | Reason::AmbiguousRequest);
        let fix = refusal.fix.as_ref().filter(|_| is_about_push).map(|fix| format!("; fix: {fix}"));
        let report =
            report::rejection(&self.commands, &(stop.for_agent() + &fix.unwrap_or_default()))?;
        (Response::builder().header(header::CONTENT_TYPE, "application/x-git-receive-pack-result"))
            .header(REASON_HEADER, stop.code())
            .body(report.into())
            .ok()
    }
}
