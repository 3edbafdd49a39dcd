//! Whether a proxy that has the port already is the one that `start` is asked for.

use aws_lc_rs::digest::{SHA256, digest};

use super::serve_args;
use crate::{app::Failure, environment};

/// The variables that change what a proxy allows, or which secrets it holds.
const POLICY_VARIABLES: [&str; 6] = [
    "STANDIN_ALLOW",
    "STANDIN_ALLOW_HOSTS",
    "STANDIN_ASK",
    "STANDIN_POLICY",
    "STANDIN_READ_ONLY",
    "STANDIN_SERVICES",
];

/// Whether they ask for no more than clearance is, so that any listener will do, as it does there.
pub fn are_plain(options: &[String]) -> Result<bool, Failure> {
    let is_set = |name: &&str| environment::var(name).is_some();
    Ok(fingerprint(options)? == fingerprint(&[])? && !POLICY_VARIABLES.iter().any(is_set))
}

/// The same however the options are spelt. It is a digest, since a proxy's URL can hold a password.
pub fn fingerprint(options: &[String]) -> Result<String, Failure> {
    let mut args = serve_args(options)?;
    // From another folder, the same words name another file.
    for policy in args.selection.policies.iter_mut().filter(|name| name.contains(['/', '.'])) {
        *policy = std::path::absolute(&policy)?.display().to_string();
    }
    args.selection.policies.sort();
    args.selection.policies.dedup();
    let meaning = format!("{args:?} {:?}", environment::var("STANDIN_ALLOW_HOSTS"));
    Ok(hex::encode(digest(&SHA256, meaning.as_bytes())))
}
