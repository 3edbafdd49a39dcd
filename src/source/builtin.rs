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
    "bedrock-api-key",
    "cerebras",
    "deepseek",
    "google",
    "groq",
    "huggingface",
    "ionet",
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
