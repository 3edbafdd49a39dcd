//! A call to a forge under `--repo` or `--push`: finds its route, and reads from its body what
//! the route says to look for. A body is held only if there is something to look for.

mod fields;
mod ids;

use std::sync::Arc;

use http::Method;

use self::fields::Fields;
use super::{BodyStart, Finding, Request, Unread, push::judge_ref};
use crate::{
    http::pipeline::Stage,
    policy::{
        Effect, IdIn, NameRules, Reason, Refusal, Routes, Rule, Terms, is_header_alias, is_ref_name,
    },
};

pub struct Call {
    /// The ref that it moves, where refs are limited.
    moved: Option<String>,
    id_in: Option<IdIn>,
}

pub fn read(rules: &NameRules, request: &Request, body: &BodyStart) -> Result<Call, Unread> {
    let (routes, head) = (routes(rules)?, &request.head);
    if request.is_websocket {
        return Err(fields::uncertain("a WebSocket's messages are not read").into());
    }
    let has_key = routes.key_headers.as_ref().is_none_or(|names| {
        head.headers
            .keys()
            .any(|sent| names.iter().any(|name| is_header_alias(sent, name.as_str())))
    });
    let (conditions, named) = routes.find(&head.method, head.uri.path(), has_key)?;
    let fields = || Fields::of(head, body, conditions.takes_forms);
    for name in &conditions.commands {
        if let Some(command) = fields()?.all(name)?.iter().find_map(|text| command_in(text)) {
            let why = format!(
                "the forge would obey the line `/{command:.40}` in `{name}`, which could reach another branch or repository"
            );
            let refusal =
                Reason::RequestNotAllowed.because(format!("{why}: start the line otherwise"));
            return Err(refusal.into());
        }
    }
    for name in conditions.targets.iter().filter(|_| routes.repositories.is_some()) {
        fields()?.all(name)?.iter().try_for_each(|id| routes.check_id(id))?;
    }
    let mut moved = None;
    if let Some((start, name)) = conditions.moves.as_ref().filter(|_| routes.refs.is_some()) {
        let in_path = named.field.filter(|(field, _)| field == name).map(|(_, value)| value);
        let Some(value) = fields()?.one(name, in_path)? else {
            let why = format!("this call may move the default branch: name one in `{name}`");
            return Err(Reason::RefNotAllowed.because(why).into());
        };
        let full = Some(format!("{start}{value}")).filter(|full| is_ref_name(full));
        moved =
            Some(full.ok_or_else(|| fields::uncertain(&format!("`{name}` is not a ref's name")))?);
    }
    Ok(Call { moved, id_in: conditions.id_in.filter(|_| routes.repositories.is_some()) })
}

/// All that can be told of a call with no body, for `explain`.
pub fn check_path(
    rules: &NameRules,
    entry: &Rule,
    method: &Method,
    path: &str,
) -> Result<(), Refusal> {
    let Some(routes) = rules.terms.routes() else { return Ok(()) };
    let (conditions, named) = routes.find(method, path, true)?;
    let moves = conditions.moves.as_ref().zip(named.field);
    let moved = moves.and_then(|((start, name), (field, value))| {
        (field == *name).then(|| format!("{start}{value}"))
    });
    Call { moved, id_in: None }.judge(rules, entry).map(drop)
}

fn routes(rules: &NameRules) -> Result<&Routes, Refusal> {
    rules.terms.routes().ok_or_else(|| fields::uncertain("it has no routes"))
}

/// A line's first word, if that is a slash and a name. GitLab drops every carriage return first.
fn command_in(text: &str) -> Option<String> {
    let is_name =
        |word: &&str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || c == '_');
    (text.replace(['\r', '\0'], "").lines())
        .find_map(|line| line.split_whitespace().next()?.strip_prefix('/').filter(is_name))
        .map(str::to_owned)
}

impl Finding for Call {
    fn names(&self) -> &[String] {
        self.moved.as_slice()
    }

    fn judge(&self, rules: &NameRules, entry: &Rule) -> Result<Effect, Refusal> {
        match self.moved.as_ref().zip(routes(rules)?.refs.as_ref()) {
            Some((name, terms)) => judge_ref(name, rules, terms, entry),
            None => Ok(Effect::Allow),
        }
    }

    fn reply_stage(&self, rules: Vec<Arc<NameRules>>) -> Option<Box<dyn Stage>> {
        let Terms::Routes(routes) = &rules.first()?.terms else { return None };
        Some(Box::new(ids::Learner::new(routes.clone(), self.id_in?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_is_a_line_that_opens_with_a_slash_and_a_word() {
        for text in ["/merge", "Done.\n/MERGE\n", "a\r\n/me\rrge", " /move other/app"] {
            assert!(command_in(text).is_some(), "{text:?}");
        }
        for text in ["see /merge", "/usr/bin/env fails", "// a comment", "/", "`/merge`"] {
            assert_eq!(command_in(text), None, "{text:?}");
        }
    }
}
