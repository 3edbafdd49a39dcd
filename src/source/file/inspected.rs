//! Reads the keys that name what a request may do inside a protocol. An `allow`, `ask` or `inject`
//! entry has the same ones.

use std::sync::Arc;

use super::{graphql, llm, push, shape};
use crate::{
    policy::{CURLY_QUOTES, NameRules, Protocol, Wording},
    source::{Place, Problem, Problems},
};

pub struct Keys {
    pub mcp: Option<shape::Names>,
    pub graphql: Option<shape::graphql::Operations>,
    pub push: Option<shape::forge::Push>,
    pub llm: Option<shape::llm::Llm>,
}

/// Takes the keys out of either kind of entry, and gives their rules.
macro_rules! read {
    ($entry:ident, $place:expr, $found:expr) => {
        inspected::Keys {
            mcp: $entry.mcp,
            graphql: $entry.graphql,
            push: $entry.push,
            llm: $entry.llm,
        }
        .read($place, $found)
    };
}
pub(super) use read;

impl Keys {
    pub fn read(self, entry: &Place, found: &mut Problems) -> Vec<Arc<NameRules>> {
        let read = [
            self.mcp.map(|names| name_rules(Protocol::Mcp, names, entry)),
            self.graphql.map(|written| {
                let (names, terms) = graphql::read(written, entry, found);
                let mut rules = name_rules(Protocol::GraphQl, names, entry)?;
                Arc::make_mut(&mut rules).terms = terms;
                Ok(rules)
            }),
            self.push.map(|refs| push::read(refs, entry)),
        ];
        let of_llm = self.llm.into_iter().flat_map(llm::lists);
        let of_llm = of_llm.map(|(protocol, names)| name_rules(protocol, names, entry));
        read.into_iter().flatten().chain(of_llm).filter_map(|rules| found.keep(rules)).collect()
    }
}

fn name_rules(
    protocol: Protocol,
    names: shape::Names,
    entry: &Place,
) -> Result<Arc<NameRules>, Problem> {
    let Wording { key, noun, .. } = protocol.wording();
    let place = key.split('.').fold(entry.clone(), |place, key| place.key(key));
    // A model is of use with none of its provider's tools.
    if names.allow.is_empty() && names.ask.is_empty() && protocol != Protocol::ProviderTool {
        return Err(place.error(format!(
            "this would refuse every {noun}: add `allow: [\"*\"]`, or list the {noun}s to allow"
        )));
    }
    let lists = [&names.allow[..], &names.ask, &names.deny];
    let (quotes, fix) = CURLY_QUOTES;
    if let Some(name) = lists.into_iter().flatten().find(|name| name.starts_with(quotes)) {
        return Err(place.error(format!("{name}: {fix}")));
    }
    let rules = NameRules::new(protocol, lists);
    rules.map(Arc::new).map_err(|_| place.error("these are too many names: use `*` for some"))
}
