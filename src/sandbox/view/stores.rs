//! Where common tools keep their credentials.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use crate::sandbox::variables::Environment;

/// Beneath the home folder.
const USUAL: &[&str] = &[
    ".aws",
    ".azure",
    ".cache/huggingface/stored_tokens",
    ".cache/huggingface/token",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".config/gcloud",
    ".config/gh",
    ".config/git/credentials",
    ".config/github-copilot",
    ".config/glab-cli",
    ".config/op",
    ".docker",
    ".gemini/oauth_creds.json",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".local/share/crush/crush.json",
    ".local/share/keyrings",
    ".local/share/kwalletd",
    ".local/share/opencode/auth.json",
    ".netrc",
    ".npmrc",
    ".password-store",
    ".pgpass",
    ".pypirc",
    ".ssh",
    ".terraform.d/credentials.tfrc.json",
    ".vault-token",
    "Library/Keychains",
];

/// A variable that moves stores, and the path beneath the home folder that it stands for.
const MOVED_BY: &[(&str, &str)] = &[
    ("AWS_CONFIG_FILE", ".aws"),
    ("AWS_SHARED_CREDENTIALS_FILE", ".aws"),
    ("CARGO_HOME", ".cargo"),
    ("CLAUDE_CONFIG_DIR", ".claude"),
    ("CODEX_HOME", ".codex"),
    ("DOCKER_CONFIG", ".docker"),
    ("GH_CONFIG_DIR", ".config/gh"),
    ("GNUPGHOME", ".gnupg"),
    ("GOOGLE_APPLICATION_CREDENTIALS", ".config/gcloud"),
    ("HF_HOME", ".cache/huggingface"),
    ("KUBECONFIG", ".kube"),
    ("NETRC", ".netrc"),
    ("XDG_CACHE_HOME", ".cache"),
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_DATA_HOME", ".local/share"),
];

pub fn all(host: &Environment) -> Vec<PathBuf> {
    let set = |name: &str| host.get(OsStr::new(name)).filter(|value| !value.is_empty());
    let home = set("HOME").map(PathBuf::from).or_else(std::env::home_dir);

    let mut stores = Vec::new();
    stores.extend(home.iter().flat_map(|home| USUAL.iter().map(|store| home.join(store))));
    for (variable, usual) in MOVED_BY {
        for place in set(variable).into_iter().flat_map(std::env::split_paths) {
            let beneath =
                USUAL.iter().filter_map(|store| Path::new(store).strip_prefix(usual).ok());
            stores.extend(beneath.filter(|_| place != Path::new("")).map(|rest| place.join(rest)));
        }
    }

    // Claude Code's settings, which it needs, also hold its key after a Console login.
    let folders = home.into_iter().chain(set("CLAUDE_CONFIG_DIR").map(PathBuf::from));
    for settings in folders.map(|folder| folder.join(".claude.json")).filter(|file| holds_key(file))
    {
        stores.push(settings.with_extension("json.backup"));
        stores.push(settings.with_file_name(".claude/backups"));
        stores.push(settings);
    }
    stores
}

/// What a hidden file reads as. Programs that accept a missing file often reject an empty JSON one.
pub fn blank_for(path: &Path) -> &'static str {
    let is_json = path.extension().is_some_and(|extension| extension == "json");
    // Codex takes `{}` for a sign-in. Its folder can have any name, so the others are listed.
    let is_codex = path.ends_with("auth.json")
        && !["containers", "opencode"].iter().any(|it| path.ends_with(format!("{it}/auth.json")));
    if is_json && !is_codex { "{}\n" } else { "" }
}

fn holds_key(settings: &Path) -> bool {
    let has_key = |text: Vec<u8>| memchr::memmem::find(&text, b"\"primaryApiKey\"").is_some();
    settings.is_file() && std::fs::read(settings).map_or(true, has_key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moved_store_is_hidden_in_both_places() {
        let host = [("HOME", "/h"), ("XDG_CONFIG_HOME", "/c"), ("KUBECONFIG", "/k1::/k2")];
        let stores = all(&host.map(|(name, value)| (name.into(), value.into())).into());
        for expected in ["/h/.config/gh", "/c/gh", "/h/.kube", "/k1", "/k2"] {
            assert!(stores.contains(&expected.into()), "{expected}");
        }
        assert!(stores.iter().all(|store| store.is_absolute() && store != Path::new("/c")));
    }

    #[test]
    fn claude_codes_settings_are_hidden_only_when_they_hold_a_key() {
        let home = tempfile::tempdir().unwrap();
        let host = Environment::from([("HOME".into(), home.path().into())]);
        let settings = home.path().join(".claude.json");
        for (text, expected) in [(r#"{"theme":"dark"}"#, false), (r#"{"primaryApiKey":"x"}"#, true)]
        {
            std::fs::write(&settings, text).unwrap();
            assert_eq!(all(&host).contains(&settings), expected, "{text}");
        }
    }
}
