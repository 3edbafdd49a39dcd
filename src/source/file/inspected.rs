//! Reads the keys that name what a request may do inside a protocol. An `allow`, `ask` or `inject`
//! entry has the same ones.

use std::sync::Arc;

use super::{push, shape};
use crate::{
    policy::{NameRules, Protocol},
    source::{Place, Problem, Problems},
};

pub struct Keys {
    pub mcp: Option<shape::Names>,
    pub push: Option<shape::forge::Push>,
}

/// Takes the keys out of either kind of entry, and gives their rules.
macro_rules! read {
    ($entry:ident, $place:expr, $found:expr) => {
        inspected::Keys { mcp: $entry.mcp, push: $entry.push }.read($place, $found)
    };
}
pub(super) use read;

impl Keys {
    pub fn read(self, entry: &Place, found: &mut Problems) -> Vec<Arc<NameRules>> {
        let read = [
            self.mcp.map(|names| name_rules(Protocol::Mcp, names, entry)),
            self.push.map(|refs| push::read(refs, entry)),
        ];
        read.into_iter().flatten().filter_map(|rules| found.keep(rules)).collect()
    }
}

fn name_rules(
    protocol: Protocol,
    names: shape::Names,
    entry: &Place,
) -> Result<Arc<NameRules>, Problem> {
    let (place, noun) = (entry.key(protocol.wording().key), protocol.wording().noun);
    if names.allow.is_empty() && names.ask.is_empty() {
        return Err(place.error(format!(
            "this would refuse every {noun}: add `allow: [\"*\"]`, or list the {noun}s to allow"
        )));
    }
    let rules = NameRules::new(protocol, [&names.allow, &names.ask, &names.deny]);
    rules.map(Arc::new).map_err(|_| place.error("these are too many names: use `*` for some"))
}
