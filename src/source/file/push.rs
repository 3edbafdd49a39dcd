//! Reads an entry's `push`.

use std::sync::Arc;

use super::shape::forge::Push;
use crate::{
    policy::{NameRules, Protocol, RefTerms, Terms, is_ref_pattern},
    source::{Place, Problem},
};

pub fn read(push: Push, entry: &Place) -> Result<Arc<NameRules>, Problem> {
    let place = entry.key("push");
    let allow = patterns("allow", &push.allow, &place)?;
    let (ask, deny) = (patterns("ask", &push.ask, &place)?, patterns("deny", &push.deny, &place)?);
    let listed = [&allow[..], &ask[..]].concat();
    if listed.is_empty() {
        return Err(place.error(
            "this would refuse every ref: add `allow: [\"refs/**\"]`, or list the refs to allow",
        ));
    }
    let options = push.options.iter().map(|option| option.trim().to_owned()).collect();
    let terms = RefTerms { listed, may_delete: push.delete, options };
    rules(Protocol::Push, [&allow, &ask, &deny], Terms::Push(terms), &place)
}

pub fn rules(
    protocol: Protocol,
    lists: [&[String]; 3],
    terms: Terms,
    place: &Place,
) -> Result<Arc<NameRules>, Problem> {
    let mut rules = NameRules::new(protocol, lists)
        .map_err(|_| place.error("these are too many refs: use `*` for some"))?;
    rules.terms = terms;
    Ok(rules.into())
}

/// A `deny` of plain `main` would refuse nothing.
fn patterns(key: &str, typed: &[String], push: &Place) -> Result<Vec<String>, Problem> {
    let read = |(typed, place): (&String, Place)| match typed.trim() {
        pattern if is_ref_pattern(pattern) => Ok(pattern.to_owned()),
        short
            if !short.to_lowercase().starts_with("refs/")
                && is_ref_pattern(&format!("refs/{short}")) =>
        {
            Err(place.error(format!(
                "write a ref in full: \"refs/heads/{short}\" or \"refs/tags/{short}\""
            )))
        }
        other => Err(place.error(format!(
            "no ref can match {other:?}: write one such as \"refs/heads/agent/**\""
        ))),
    };
    push.items(key, typed).map(read).collect()
}
