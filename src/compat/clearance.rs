//! The whole imitation of clearance. `source` calls its reader, `app` gives the proxy its persona,
//! and `cli` calls its two commands, which sit above `app` as `cli`'s own do.

pub mod ensure;
mod imitation;
mod network;
mod program;
mod settings;
pub mod variables;

pub use self::{imitation::Imitation, settings::Settings, variables::NAME};
use crate::app::Outcome;

/// Runs as `clearance` or `clearance-ensure`, if started through a link of that name.
pub fn run_if_invoked_as_it() -> Option<Outcome> {
    let mut words = std::env::args_os();
    let called = std::path::PathBuf::from(words.next()?);
    let words: Vec<_> = words.map(|word| word.to_string_lossy().into_owned()).collect();
    match called.file_name()?.to_str()? {
        NAME => Some(program::unprefixed(program::proxy())),
        "clearance-ensure" => Some(program::unprefixed(ensure::run_as_link(&words))),
        _ => None,
    }
}
