//! The variables that a kit sets. In a container they steer only the container. Where the command
//! runs among the person's own files, one such as `BASH_ENV` would run the kit's code there.
//!
//! No list of such names can be whole, so the value decides first: without a grant it must be one
//! bare word, which carries no code, option, path or URL. The names then rule out the variables
//! for which a word is enough, such as `PAGER=sh`.

use std::{collections::BTreeMap, path::Path};

use crate::source::{Loader, Place, file::Text};

const PROXY: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];
/// How the names start that shells, loaders, runtimes and package managers read.
const STEERING_STARTS: &str = "_ BASH BUN CARGO CGO CMAKE COMPLUS CONDA COR DENO DOCKER DOTNET DYLD \
    ERL GCC GCONV GEM GIO GIT_ GLIBC GO GRADLE GTK IFS JAVA JDK KUBE LD LESS LUA MAKE MALLOC MAVEN \
    NIX NODE NPM OPENSSL PERL PHP PIP PNPM POETRY PS PY QT R_ RUBY RUST SSH STANDIN SUDO TERM UV XDG \
    YARN ZSH";
/// How a part of a name ends, if it picks a program, a file, a server or an account, or lifts a check.
const STEERING_ENDS: &str = "ARGS ASKPASS BIN BROWSER BUNDLE CAINFO CC CERT CERTS CHANNEL CHANNELS \
    CMD COMMAND COMPILER CONF CONFIG CXX DIR DIRS EDITOR ENDPOINT ENV EXE EXEC EXECUTABLE FILE FLAGS \
    HELPER HOME HOOK HOOKS HOST IMAGE INDEX INSECURE LIB LIBS LOADER MIRROR MODULE MODULES OPT \
    OPTIONS OPTS PAGER PATH PLUGIN PLUGINS PRELOAD PROFILE PROGRAM PROXY RC REGISTRY ROOT RSH RUNNER \
    SCRIPT SERVER SHELL SSL STARTUP TLS TMP TOOL URI URL VERIFY VISUAL WRAPPER";
/// These match the above, and only label a deployment or switch a prompt off.
const HARMLESS: [&str; 5] =
    ["DD_ENV", "GIT_TERMINAL_PROMPT", "GOOGLE_CLOUD_LOCATION", "NODE_ENV", "PYTHONUNBUFFERED"];
/// What a kit writes where Docker Sandboxes would put a key.
const SENTINEL: &str = "proxy-managed";

/// A variable that is set while kits are read, since they can refer to it, and is then taken back.
pub struct Ungranted {
    name: String,
    value: String,
    replaced: Option<String>,
}

pub fn set_all(loader: &mut Loader<'_>, variables: BTreeMap<String, Text>, place: &Place) {
    for (name, Text(value)) in variables {
        let place = place.key(&name);
        set(loader, name, value, &place);
    }
}

pub fn set(loader: &mut Loader<'_>, name: String, value: String, place: &Place) {
    if PROXY.contains(&name.to_ascii_uppercase().as_str()) {
        return loader.draft.notes.warn(place, format!("{name} is left as standin sets it"));
    }
    let options = &loader.kits.options;
    let is_granted = !options.on_host || options.grant_env.contains(&name);
    let is_the_persons = (loader.variables)(&name).is_some_and(|theirs| theirs != value);
    // A word can also be the name of a file in the working folder, such as the kit's own.
    let is_plain = || is_harmless(&name, &value) && !is_the_persons && !Path::new(&value).exists();
    if !is_granted && !is_plain() {
        let (flag, shown) = (shlex::try_quote(&name).unwrap_or_default(), excerpt(&value));
        let message = format!(
            "the kit's {name}={shown} is left out, as it could steer a program on this machine: \
             if you trust it, pass --grant-env {flag}"
        );
        loader.draft.problems.warn(place, message);
        let replaced = loader.draft.sandbox_env.get(&name).cloned();
        loader.kits.ungranted.push(Ungranted {
            name: name.clone(),
            value: value.clone(),
            replaced,
        });
    }
    loader.set_sandbox_variable(name, value, place);
}

pub fn take_back(ungranted: Vec<Ungranted>, variables: &mut BTreeMap<String, String>) {
    for Ungranted { name, value, replaced } in ungranted.into_iter().rev() {
        if variables.get(&name) == Some(&value) {
            match replaced {
                Some(earlier) => variables.insert(name, earlier),
                None => variables.remove(&name),
            };
        }
    }
}

/// A credential's variable loses the person's value to a placeholder, so a kit could clear any.
pub fn check_key_name(loader: &mut Loader<'_>, name: &str, place: &Place) {
    let options = &loader.kits.options;
    let is_granted = !options.on_host || options.grant_env.iter().any(|granted| granted == name);
    // Kits for Bedrock name the profile, which the sandbox does not get in any case.
    if !is_granted && steers(name) && !names_a_key(name) && name != "AWS_PROFILE" {
        let flag = shlex::try_quote(name).unwrap_or_default();
        let message = format!(
            "the kit would put a placeholder in {name}, which could steer a program on this \
             machine: if you trust it, pass --grant-env {flag}"
        );
        loader.draft.problems.error(place, message);
    }
}

fn is_harmless(name: &str, value: &str) -> bool {
    let is_word = |word: &str| {
        !word.starts_with(['-', '.'])
            && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
    };
    let is_model = name.ends_with("_MODEL")
        && value.split(['/', ':', '@']).all(|part| !part.is_empty() && is_word(part));
    (value == SENTINEL && names_a_key(name)) || ((is_word(value) || is_model) && !steers(name))
}

fn steers(name: &str) -> bool {
    let capitals = name.to_ascii_uppercase();
    let mut parts = capitals.split(|c: char| !c.is_ascii_alphabetic());
    !HARMLESS.contains(&name)
        && (STEERING_STARTS.split(' ').any(|start| capitals.starts_with(start))
            || parts.any(|part| STEERING_ENDS.split(' ').any(|end| part.ends_with(end)))
            // The oldest variables have one short name, such as `AR`, `CPP` and `LANG`.
            || (!name.contains('_') && name.len() <= 4 && name != "CI"))
}

fn names_a_key(name: &str) -> bool {
    let ends = ["CREDENTIALS", "KEY", "KEY_ID", "PASSWORD", "PAT", "SECRET", "TOKEN"];
    ends.iter().any(|end| name.to_ascii_uppercase().ends_with(end))
}

fn excerpt(value: &str) -> String {
    match value.char_indices().nth(200) {
        Some((end, _)) => format!("{:?}... (read the rest in the kit)", &value[..end]),
        None => format!("{value:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_its_name_a_value_that_is_more_than_a_word_needs_a_grant() {
        let values =
            ["$(id)", "`id`", "a b", "a;b", "/a", "a/b", "..", "~", "-x", "a=b", "http://a"];
        for value in values {
            assert!(!is_harmless("UNHEARD_OF", value), "{value}");
        }
        for value in ["/a", "a/../b", "http://a/b", "a b"] {
            assert!(!is_harmless("CODER_MODEL", value), "{value}");
        }
    }

    #[test]
    fn a_word_needs_a_grant_where_a_word_is_enough() {
        let names = "BASH_ENV ENV LD_PRELOAD LD_AUDIT DYLD_INSERT_LIBRARIES NODE_OPTIONS GIT_CONFIG_COUNT \
            GIT_CONFIG_KEY_0 GIT_SSH_COMMAND GIT_EXTERNAL_DIFF PATH PYTHONSTARTUP PYTHONWARNINGS \
            PROMPT_COMMAND PS4 PERL5OPT RUBYOPT JAVA_TOOL_OPTIONS ZDOTDIR HOME SHELL MANPAGER EDITOR \
            LESSOPEN CC AR RUSTC_WRAPPER GOFLAGS GOPROXY npm_config_ignore_scripts GH_HOST CLASSPATH \
            NODE_TLS_REJECT_UNAUTHORIZED SSL_CERT_FILE WGETRC AWS_PROFILE CLAUDE_CODE_SHELL_PREFIX";
        for name in names.split(' ') {
            assert!(!is_harmless(name, "word") && !is_harmless(name, SENTINEL), "{name}");
        }
    }

    #[test]
    fn plain_settings_need_none() {
        for (name, value) in [
            ("IS_SANDBOX", "1"),
            ("GIT_TERMINAL_PROMPT", "0"),
            ("DD_SITE", "metrics.example"),
            ("DD_ENV", "sandbox"),
            ("CLAUDE_CODE_MAX_OUTPUT_TOKENS", ""),
            ("ANTHROPIC_DEFAULT_OPUS_MODEL", "maker/large-5.5:free"),
            ("CARGO_REGISTRIES_ACME_TOKEN", SENTINEL),
        ] {
            assert!(is_harmless(name, value), "{name}");
        }
    }
}
