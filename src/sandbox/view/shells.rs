//! Finds where a key that the person once typed or exported may still be: the shells' history and
//! start-up files, and the files that those name.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex::Regex;

use super::{entries, read, stores};
use crate::environment::Environment;

/// Beneath the home folder, whose own dot files are all searched. A folder stands for its files.
const USUAL: &[&str] = &[
    ".bash_sessions",
    ".bashrc.d",
    ".claude/history.jsonl",
    ".claude/settings.json",
    ".claude/shell-snapshots",
    ".codex/.env",
    ".codex/config.toml",
    ".codex/history.jsonl",
    ".codex/shell_snapshots",
    ".config/bash",
    ".config/elvish",
    ".config/environment.d",
    ".config/fish",
    ".config/fish/conf.d",
    ".config/fish/functions",
    ".config/nushell",
    ".config/powershell",
    ".config/xonsh",
    ".config/zsh",
    ".local/share/fish",
    ".local/share/powershell/PSReadLine",
    ".local/share/xonsh/history_json",
    ".local/state/bash",
    ".local/state/zsh",
    ".oh-my-zsh/custom",
    ".zsh",
    ".zsh_sessions",
    ".zshrc.d",
];
/// Variables that name a shell's file or folder. They are often set in a start-up file alone.
const NAMED_BY: [&str; 4] = ["BASH_ENV", "ENV", "HISTFILE", "ZDOTDIR"];
/// What a script may assume of variables that are not set.
const DEFAULTS: [(&str, &str); 5] = [
    ("XDG_CACHE_HOME", ".cache"),
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_STATE_HOME", ".local/state"),
    ("ZDOTDIR", ""),
];

pub struct ShellFile {
    pub path: PathBuf,
    pub is_history: bool,
}

pub fn all(host: &Environment) -> Vec<ShellFile> {
    let Some(home) = stores::home(host) else { return Vec::new() };
    let variables = DEFAULTS.map(|(name, usual)| (name.into(), home.join(usual).into()));
    let mut search = Search { variables: variables.into(), found: BTreeMap::new() };
    search.variables.insert("HOME".into(), home.clone().into());
    search.variables.extend(host.clone().into_iter().filter(|(_, value)| !value.is_empty()));

    for name in NAMED_BY {
        if let Some(path) = host.get(OsStr::new(name)) {
            search.add(path.as_ref(), name == "HISTFILE");
        }
    }
    search.add(&home, false);
    stores::beneath_home(USUAL, host).iter().for_each(|path| search.add(path, false));
    search.found.into_iter().map(|(path, is_history)| ShellFile { path, is_history }).collect()
}

struct Search {
    /// The host's, and then those that the scripts so far have set.
    variables: Environment,
    /// Whether each is a history.
    found: BTreeMap<PathBuf, bool>,
}

impl Search {
    fn add(&mut self, path: &Path, is_history: bool) {
        let is_home = Path::new(&self.variables[OsStr::new("HOME")]) == path;
        if path.is_absolute() && !path.is_dir() {
            self.add_file(path, is_history);
        } else if path.is_absolute() {
            let is_wanted = |name: &OsStr| !is_home || name.as_encoded_bytes().starts_with(b".");
            for entry in entries(path).iter().filter(|entry| is_wanted(&entry.file_name())) {
                self.add_file(&entry.path(), false);
            }
        }
    }

    fn add_file(&mut self, path: &Path, is_history: bool) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_history = is_history || name.contains("hist");
        // By its real path, so that scripts which name each other end the search.
        let Some(path) = path.canonicalize().ok().filter(|path| path.is_file()) else { return };
        let is_new = !self.found.contains_key(&path);
        *self.found.entry(path.clone()).or_default() |= is_history;
        if is_new && !is_history {
            self.follow_script(&path);
        }
    }

    /// Adds what a script loads, and where it keeps its history. Nothing is run, so this is a guess.
    fn follow_script(&mut self, script: &Path) {
        const MAX_SCRIPT: u64 = 128 << 10;
        static MENTION: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?m)(?:^|[ \t;&{])(?:(?:source|\.)[ \t]+|([A-Za-z_]+)=)([^ \t\r\n;&|]+)")
                .expect("the pattern is valid")
        });
        let is_small = script.metadata().is_ok_and(|file| file.len() <= MAX_SCRIPT);
        let Some(text) = is_small.then(|| read(script)).flatten() else { return };
        for mention in MENTION.captures_iter(&String::from_utf8_lossy(&text)) {
            let Some(path) = self.expand(&mention[2]) else { continue };
            let name = mention.get(1).map(|name| name.as_str());
            if let Some(name) = name.filter(|name| *name != "HOME") {
                self.variables.insert(name.into(), path.clone().into());
            }
            if name.is_none_or(|name| NAMED_BY.contains(&name)) {
                self.add(&path, name == Some("HISTFILE"));
            }
        }
    }

    /// A word that is an absolute path, or begins with `~` or a variable that holds one.
    fn expand(&self, word: &str) -> Option<PathBuf> {
        let word = word.replace(['"', '\''], "");
        let (name, rest) = match word.split_at_checked(1)? {
            ("/", _) => return Some(word.into()),
            ("~", rest) => ("HOME", rest),
            ("$", rest) => match rest.strip_prefix('{') {
                Some(braced) => braced.split_once('}')?,
                None => rest.split_once('/').unwrap_or((rest, "")),
            },
            _ => return None,
        };
        let value = self.variables.get(OsStr::new(name.split([':', '-']).next()?))?;
        Some(Path::new(value).join(rest.trim_start_matches('/')))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_start_up_files_name_is_found_too() {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().canonicalize().unwrap();
        for (name, text) in [
            (".zshenv", "export ZDOTDIR=\"${XDG_CONFIG_HOME:-$HOME/.config}/z\"\r\n"),
            (
                ".config/z/.zshrc",
                "HISTFILE=$ZDOTDIR/../typed\n[ -f ~/a ] && . ~/keys/a; source ~/no",
            ),
            (".config/typed", "source ~/notes"),
            ("keys/a", "source $HOME/.zshenv"),
            ("notes", ""),
        ] {
            std::fs::create_dir_all(home.join(name).parent().unwrap()).unwrap();
            std::fs::write(home.join(name), text).unwrap();
        }
        let found = all(&[("HOME".into(), home.clone().into())].into());
        let found: Vec<_> = found.into_iter().map(|file| (file.path, file.is_history)).collect();
        let expected = [
            (".config/typed", true),
            (".config/z/.zshrc", false),
            (".zshenv", false),
            ("keys/a", false),
        ];
        assert_eq!(found, expected.map(|(name, is_history)| (home.join(name), is_history)));
    }
}
