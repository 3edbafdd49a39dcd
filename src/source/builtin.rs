//! The policies under `policies/`, compiled in.

macro_rules! policies {
    ($($name:literal,)*) => {
        &[$(($name, include_str!(concat!("../../policies/", $name, ".yaml"))),)*]
    };
}

/// Each policy's name and text. The first line of the text says what it is for.
pub const ALL: &[(&str, &str)] = policies![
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

/// The text of a built-in policy, or a message that says what to write instead.
pub fn find(name: &str) -> Result<&'static str, String> {
    if let Some((_, text)) = ALL.iter().find(|(known, _)| *known == name) {
        return Ok(text);
    }
    if name == crate::compat::clearance::NAME {
        return Err("`clearance` is no file: it stands for the CLEARANCE_* variables".to_owned());
    }
    let near =
        ALL.iter().map(|(known, _)| known).find(|known| strsim::osa_distance(known, name) <= 2);
    let hint = match near {
        Some(near) => format!("did you mean `{near}`?"),
        None => "`standin policies` lists them.".to_owned(),
    };
    Err(format!(
        "there is no built-in policy {name:?}: {hint} For a file or folder, write ./{name}"
    ))
}

/// A policy's text with what it includes written out. A copy that kept the includes would need
/// every one of their keys, since a file that names a built-in policy needs its secret.
///
/// To keep comments this works on lines: `include` is a block list, `credentials` comes last, and
/// an included policy has nothing else.
pub fn standalone(name: &str) -> Result<String, String> {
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
