//! Reads `llm.models`, `llm.tools` and `budget`.

use super::shape::{self, Names};
use crate::{
    policy::{Budget, Protocol, snake_case},
    source::{Draft, Place, Placed},
};

/// The lists that an `llm` key has, each with what it is about.
pub fn lists(llm: shape::llm::Llm) -> impl Iterator<Item = (Protocol, Names)> {
    let all = |patterns: Vec<String>| patterns.iter().flat_map(|it| spellings(it)).collect();
    let tools =
        (llm.tools).map(|it| Names { allow: all(it.allow), ask: all(it.ask), deny: all(it.deny) });
    let lists = [(Protocol::Model, llm.models), (Protocol::ProviderTool, tools)];
    lists.into_iter().filter_map(|(protocol, names)| Some((protocol, names?)))
}

/// The patterns that a written one stands for, so that `web_fetch` means each of its versions,
/// `urlContext` both of its spellings, and `mcp` every way to name a server.
fn spellings(pattern: &str) -> [String; 3] {
    let name = snake_case(pattern.trim());
    let versions = if name == "mcp" { "mcp_*".to_owned() } else { format!("{name}_2*") };
    [pattern.to_owned(), name, versions]
}

pub fn add_budget(draft: &mut Draft, written: shape::llm::Budget, place: Place) {
    let origin = format!("`budget` in {}", place.document());
    match Budget::new(written.usd, written.tokens, written.per, &origin) {
        Ok(item) => draft.budgets.push(Placed { item, place }),
        Err(message) => draft.problems.error(&place, message),
    }
}
