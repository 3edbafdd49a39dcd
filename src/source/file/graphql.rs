//! Reads an entry's `graphql`.

use super::shape::{Names, graphql::Operations};
use crate::{
    policy::{GraphQlTerms, Terms},
    source::{Place, Problems},
};

pub fn read(written: Operations, entry: &Place, found: &mut Problems) -> (Names, Terms) {
    let Operations { allow, ask, deny, for_read_only, repositories, branches } = written;
    let place = entry.key("graphql");
    for (key, patterns) in [("allow", &allow), ("ask", &ask), ("deny", &deny)] {
        // In `deny`, such a mistake would refuse nothing.
        for (pattern, place) in place.items(key, patterns).filter(|(it, _)| !can_match(it.trim())) {
            let fix = "write `query.`, `mutation.` or `subscription.` and one top-level field, such as mutation.addComment";
            found.error(&place, format!("no operation could match {pattern:?}: {fix}"));
        }
    }
    let terms = GraphQlTerms { for_read_only, repositories, branches, queries_only: false };
    (Names { allow, ask, deny }, Terms::GraphQl(terms.into()))
}

fn can_match(pattern: &str) -> bool {
    let is_name = |text: &str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_*".contains(c))
    };
    let (kind, field) = match pattern.split_once('.') {
        Some(both) => both,
        None if pattern.contains('*') => (pattern, "*"),
        None => return false,
    };
    let is_kind = |known: &&str| match kind.split_once('*') {
        Some((start, _)) => known.starts_with(start),
        None => *known == kind,
    };
    is_name(kind) && is_name(field) && ["query", "mutation", "subscription"].iter().any(is_kind)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_pattern_names_a_kind_and_one_field() {
        for good in ["*", "query.*", "query*", "*.node", "*Ref", "mutation.add*", "query.__type"] {
            assert!(super::can_match(good), "{good}");
        }
        for bad in
            ["", "mutation", "deleteRef", "delete*", "Mutation.a", "query.a.b", "query.", "query a"]
        {
            assert!(!super::can_match(bad), "{bad}");
        }
    }
}
