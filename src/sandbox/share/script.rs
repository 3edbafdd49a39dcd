//! `env.sh`, which adds to what the shell that reads it has set, where a variable holds a list.

use std::io;

use super::Variables;
use crate::sandbox::variables::{JAVA_STORE_OPTIONS, Joining, git_settings};

const FUNCTIONS: &str = include_str!("functions.sh");

/// `bundle` is the path of the certificates, and `proxied` the hosts that must not go direct.
pub fn write(variables: &Variables, bundle: &str, proxied: &[String]) -> io::Result<String> {
    let quote = |text: &str| shlex::try_quote(text).map(String::from).map_err(io::Error::other);
    let their_files = crate::sandbox::variables::TRUST_VARIABLES
        .map(|name| format!("\"${{{name}-}}\""))
        .join(" ");
    let mut lines = vec![
        FUNCTIONS.to_owned(),
        format!("standin_bundle=$(standin_files {} {their_files})", quote(bundle)?),
        format!("standin_direct=$(standin_hosts {})", quote(&proxied.join(" "))?),
    ];
    for (name, value) in variables {
        let (ours, theirs) = (quote(value)?, format!("\"${{{name}-}}\""));
        let joined = match Joining::of(name) {
            Some(Joining::Git) => continue,
            Some(Joining::Certificates) if value == bundle => "\"$standin_bundle\"".to_owned(),
            Some(Joining::Hosts) => format!("\"$(standin_list {ours} \"$standin_direct\")\""),
            Some(Joining::Options) => {
                format!("\"$(standin_options {theirs} {ours} '{JAVA_STORE_OPTIONS}')\"")
            }
            Some(Joining::Wget) => {
                format!("\"$(standin_files {ours} \"${{WGETRC-${{HOME-}}/.wgetrc}}\")\"")
            }
            Some(Joining::Certificates) | None => ours,
        };
        lines.push(format!("export {name}={joined}"));
    }
    for (key, value) in git_settings(|name| variables.get(name).cloned()) {
        lines.push(format!("standin_git {} {}", quote(&key)?, quote(&value)?));
    }
    lines.push("unset standin_bundle standin_direct".to_owned());
    lines.push(
        "unset -f standin_files standin_hosts standin_list standin_options standin_git\n"
            .to_owned(),
    );
    Ok(lines.join("\n"))
}
