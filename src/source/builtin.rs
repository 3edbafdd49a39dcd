//! The policies under `policies/`, compiled in.

macro_rules! policies {
    ($folder:literal: $($name:literal,)*) => {
        &[$(($name, include_str!(concat!("../../", $folder, "/", $name, ".yaml"))),)*]
    };
}

/// Each policy's name and text. The first line of the text says what it is for.
pub const ALL: &[(&str, &str)] = policies!["policies":
    "anthropic",
    "auto",
    "azure-openai",
    "bedrock",
    "bedrock-api-key",
    "cerebras",
    "claude",
    "codex",
    "crush",
    "deepseek",
    "gemini",
    "github",
    "gitlab",
    "google",
    "groq",
    "huggingface",
    "ionet",
    "krutrim",
    "linear",
    "minimax",
    "mistral",
    "openai",
    "openrouter",
    "synthetic",
    "vercel",
    "xai",
    "zai",
];

/// The agents' profiles, likewise.
pub const PROFILES: &[(&str, &str)] =
    policies!["policies/agents": "claude", "codex", "crush", "gemini", "opencode",];

/// As a policy, a profile has this before its name, since some policies are named after agents too.
pub const PROFILE: &str = "agent:";

#[derive(Debug, thiserror::Error)]
#[error(
    "there is no profile {0:?}: {hint} For a file of your own, write its path, such as ./coder.yaml",
    hint = hint(PROFILES, .0, "agent"),
)]
pub struct NoProfile(String);

/// The name that a built-in profile has as a policy.
pub fn profile(name: &str) -> Result<String, NoProfile> {
    let name = name.to_ascii_lowercase();
    match text_in(PROFILES, &name) {
        Some(_) => Ok(format!("{PROFILE}{name}")),
        None => Err(NoProfile(name)),
    }
}

/// Stands for the one policy that is worked out on each machine.
const PACKAGES: (&str, &str) = (
    super::packages::NAME,
    "# The registries that your npm, pip, uv, Go and cargo use.\ninclude:\n  - packages\n",
);

/// What `standin policies` lists, by name.
pub fn listed() -> Vec<(&'static str, &'static str)> {
    let mut listed = [ALL, &[PACKAGES]].concat();
    listed.sort_unstable();
    listed
}

pub fn description(text: &str) -> &str {
    text.lines().next().unwrap_or_default().trim_start_matches("# ")
}

/// The text of a built-in policy, or a message that says what to write instead.
pub fn find(name: &str) -> Result<&'static str, String> {
    if let Some(name) = name.strip_prefix(PROFILE) {
        return text_in(PROFILES, name).ok_or_else(|| NoProfile(name.to_owned()).to_string());
    }
    if let Some(text) = text_in(&listed(), name) {
        return Ok(text);
    }
    if name == crate::compat::clearance::NAME {
        return Err("`clearance` is no file: it stands for the CLEARANCE_* variables".to_owned());
    }
    let hint = hint(&listed(), name, "policies");
    Err(format!(
        "there is no built-in policy {name:?}: {hint} For a file or folder, write ./{name}"
    ))
}

fn text_in(list: &[(&str, &'static str)], name: &str) -> Option<&'static str> {
    list.iter().find(|(known, _)| *known == name).map(|(_, text)| *text)
}

fn hint(list: &[(&str, &str)], name: &str, listed_by: &str) -> String {
    match list.iter().find(|(known, _)| strsim::osa_distance(known, name) <= 2) {
        Some((near, _)) => format!("did you mean `{near}`?"),
        None => format!("`standin {listed_by}` lists them."),
    }
}

/// A policy's text with what it includes written out. A copy that kept the includes would need
/// every one of their keys, since a file that names a built-in policy needs its secret.
///
/// To keep comments this works on lines: `include` is a block list, `credentials` comes last, and
/// an included policy has nothing else.
pub fn standalone(name: &str) -> Result<String, String> {
    // `standin agent` is content with any one key of a profile, and `packages` needs none.
    if name.starts_with(PROFILE) || name == PACKAGES.0 {
        return find(name).map(str::to_owned);
    }
    let (head, credentials) = parts(name)?;
    Ok(format!("{head}credentials:\n{credentials}"))
}

fn parts(name: &str) -> Result<(String, String), String> {
    let text = find(name)?;
    let (head, own) = text.split_once("credentials:\n").unwrap_or((text, ""));
    let (before, mut after) = head.split_once("include:\n").unwrap_or((head, ""));
    let mut credentials = String::new();
    while let Some((name, rest)) = after.strip_prefix("  - ").and_then(|item| item.split_once('\n'))
    {
        let (comments, included) = parts(name)?;
        credentials.extend(comments.lines().flat_map(|line| ["  ", line, "\n"]));
        credentials.extend([&included, "\n"]);
        after = rest;
    }
    Ok(([before, after].concat(), credentials + own))
}
