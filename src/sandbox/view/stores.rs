//! Where common tools keep their credentials.

use std::{
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
};

use crate::environment::Environment;

/// Beneath the home folder.
const USUAL: &[&str] = &[
    ".aws",
    ".azure",
    ".cache/huggingface/stored_tokens",
    ".cache/huggingface/token",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".claude/.credentials.json",
    ".codex/.credentials.json",
    ".codex/auth.json",
    ".codex/secrets",
    ".config/anthropic/credentials",
    ".config/composer/auth.json",
    ".config/containers/auth.json",
    ".config/doctl",
    ".config/gcloud",
    ".config/gh",
    ".config/git/credentials",
    ".config/github-copilot",
    ".config/glab-cli",
    ".config/helm/registry/config.json",
    ".config/hub",
    ".config/op",
    ".config/pypoetry/auth.toml",
    ".config/rclone",
    ".config/sops",
    ".copilot/config.json",
    ".docker",
    ".gem/credentials",
    ".gemini/.env",
    ".gemini/a2a-oauth-tokens.json",
    ".gemini/gemini-credentials.json",
    ".gemini/mcp-oauth-tokens.json",
    ".gemini/oauth_creds.json",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".local/share/crush/crush.json",
    ".local/share/gem/credentials",
    ".local/share/keyrings",
    ".local/share/kwalletd",
    ".local/share/opencode/auth.json",
    ".local/share/opencode/mcp-auth.json",
    ".local/share/uv/credentials",
    ".netrc",
    ".password-store",
    ".pgpass",
    ".ssh",
    ".terraform.d/credentials.tfrc.json",
    ".vault-token",
    "Library/Keychains",
];

/// Those that mix tokens with settings that a tool needs. The command sees only the settings.
pub const MIXED: &[&str] = &[".npmrc", ".pypirc"];

/// Likewise, but these seldom hold a token, and are left alone unless they do.
pub const SOMETIMES_MIXED: &[&str] = &[
    ".config/pip/pip.conf",
    ".config/pnpm/auth.ini",
    ".config/pnpm/rc",
    ".gradle/gradle.properties",
    ".m2/settings.xml",
    ".pip/pip.conf",
    ".yarnrc",
    ".yarnrc.yml",
];

/// A variable that moves stores, and the path beneath the home folder that it stands for.
const MOVED_BY: &[(&str, &str)] = &[
    ("ANTHROPIC_CONFIG_DIR", ".config/anthropic"),
    ("AWS_CONFIG_FILE", ".aws"),
    ("AWS_SHARED_CREDENTIALS_FILE", ".aws"),
    ("AZURE_CONFIG_DIR", ".azure"),
    ("CARGO_HOME", ".cargo"),
    ("CLAUDE_CONFIG_DIR", ".claude"),
    ("CLOUDSDK_CONFIG", ".config/gcloud"),
    ("CODEX_HOME", ".codex"),
    ("COMPOSER_HOME", ".config/composer"),
    ("COPILOT_HOME", ".copilot"),
    ("DOCKER_CONFIG", ".docker"),
    ("GEMINI_CLI_HOME", ""),
    ("GH_CONFIG_DIR", ".config/gh"),
    ("GLAB_CONFIG_DIR", ".config/glab-cli"),
    ("GNUPGHOME", ".gnupg"),
    ("GOOGLE_APPLICATION_CREDENTIALS", ".config/gcloud"),
    ("GOPATH", "go"),
    ("GRADLE_USER_HOME", ".gradle"),
    ("HF_HOME", ".cache/huggingface"),
    ("HF_TOKEN_PATH", ".cache/huggingface/token"),
    ("KUBECONFIG", ".kube"),
    ("MISE_DATA_DIR", ".local/share/mise"),
    ("NETRC", ".netrc"),
    ("NPM_CONFIG_USERCONFIG", ".npmrc"),
    ("npm_config_userconfig", ".npmrc"),
    ("NVM_DIR", ".nvm"),
    ("PASSWORD_STORE_DIR", ".password-store"),
    ("PGPASSFILE", ".pgpass"),
    ("PIP_CONFIG_FILE", ".pip/pip.conf"),
    ("PYENV_ROOT", ".pyenv"),
    ("RCLONE_CONFIG", ".config/rclone"),
    ("REGISTRY_AUTH_FILE", ".config/containers/auth.json"),
    ("RUSTUP_HOME", ".rustup"),
    ("SOPS_AGE_KEY_FILE", ".config/sops"),
    ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python"),
    ("UV_TOOL_DIR", ".local/share/uv/tools"),
    ("XDG_CACHE_HOME", ".cache"),
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_STATE_HOME", ".local/state"),
];

pub fn home(host: &Environment) -> Option<PathBuf> {
    set(host, "HOME").map(PathBuf::from).or_else(std::env::home_dir)
}

/// Each of these paths beneath the home folder, and wherever a variable has moved it.
pub fn beneath_home(paths: &[&str], host: &Environment) -> Vec<PathBuf> {
    let mut all = Vec::new();
    all.extend(home(host).iter().flat_map(|home| paths.iter().map(|path| home.join(path))));
    for (variable, usual) in MOVED_BY {
        for place in set(host, variable).into_iter().flat_map(std::env::split_paths) {
            let beneath = paths.iter().filter_map(|path| Path::new(path).strip_prefix(usual).ok());
            all.extend(beneath.filter(|_| place != Path::new("")).map(|rest| place.join(rest)));
        }
    }
    all
}

fn set<'a>(host: &'a Environment, name: &str) -> Option<&'a OsString> {
    host.get(OsStr::new(name)).filter(|value| !value.is_empty())
}

/// The stores that are hidden.
pub fn all(host: &Environment) -> Vec<PathBuf> {
    let mut stores = beneath_home(USUAL, host);
    // Claude Code's settings, which it needs, also hold its key after a Console login.
    let folders = home(host).into_iter().chain(set(host, "CLAUDE_CONFIG_DIR").map(PathBuf::from));
    for settings in folders.map(|folder| folder.join(".claude.json")).filter(|file| holds_key(file))
    {
        stores.push(settings.with_extension("json.backup"));
        stores.extend(beneath_home(&[".claude/backups"], host));
        stores.push(settings);
    }
    stores
}

/// What a hidden file reads as. Programs that accept a missing file often reject an empty JSON one.
pub fn blank_for(path: &Path) -> &'static str {
    // Git dies of an empty one. This names the git folder itself, as if there were none.
    if path.ends_with("commondir") {
        return "./\n";
    }
    let is_json = path.extension().is_some_and(|extension| extension == "json");
    // Codex takes `{}` for a sign-in. Its folder can have any name, so the others are listed.
    let is_codex = path.ends_with("auth.json")
        && !["containers", "opencode"].iter().any(|it| path.ends_with(format!("{it}/auth.json")));
    if is_json && !is_codex { "{}\n" } else { "" }
}

pub fn holds_key(settings: &Path) -> bool {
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
