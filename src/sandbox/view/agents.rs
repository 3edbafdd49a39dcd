//! Some agents do not take a key from its variable alone, but ask about it or save it. Each is shown
//! a copy of its file in which the placeholder is signed in already, and the real file never holds it.

use std::{
    ffi::{OsStr, OsString},
    io,
    path::{Path, PathBuf},
};

use serde_json::{Map, Value};

use super::{Writes, copies::Copier, read, stores};
use crate::{
    disk,
    sandbox::error::{Attempt, Error},
};

struct Agent {
    program: &'static str,
    /// The variable that moves its folder, and that folder's usual place beneath the home folder.
    folder: (&'static str, &'static str),
    /// A JSON object: its usual place beneath the home folder, and its name in a moved folder.
    file: (&'static str, &'static str),
    holds: Holds,
    /// For each variable that may hold a placeholder, the fields that sign in with it.
    sign_ins: &'static [(&'static str, &'static str)],
    /// Folders in its own, in which it would leave the placeholder or upset a daemon that runs
    /// outside. They start empty in each run.
    scratch: &'static [&'static str],
}

enum Holds {
    /// Nothing of the real file is shown, and the copy ends with the run.
    Login,
    /// All but the field `key` is shown, and what the agent changes is saved after the run.
    Settings { key: &'static str },
}

const AGENTS: &[Agent] = &[
    Agent {
        program: "claude",
        folder: ("CLAUDE_CONFIG_DIR", ".claude"),
        file: (".claude.json", ".claude.json"),
        holds: Holds::Settings { key: "primaryApiKey" },
        sign_ins: &[
            (
                "ANTHROPIC_API_KEY",
                r#"{"hasCompletedOnboarding": true,
                    "customApiKeyResponses": {"approved": ["$ENDING"], "rejected": []}}"#,
            ),
            ("CLAUDE_CODE_OAUTH_TOKEN", r#"{"hasCompletedOnboarding": true}"#),
        ],
        scratch: &["backups"],
    },
    Agent {
        program: "codex",
        folder: ("CODEX_HOME", ".codex"),
        file: (".codex/auth.json", "auth.json"),
        holds: Holds::Login,
        sign_ins: &[("OPENAI_API_KEY", r#"{"auth_mode": "apikey", "OPENAI_API_KEY": "$WHOLE"}"#)],
        scratch: &["app-server-control", "app-server-daemon", "shell_snapshots"],
    },
];

/// `$ENDING` stands for this many of a placeholder's last characters, and `$WHOLE` for all.
const ENDING: usize = 20;

type Object = Map<String, Value>;

/// An agent's settings, of which the command has a copy that it can change.
pub struct Lent {
    real: PathBuf,
    copy: PathBuf,
    at_start: Object,
    /// Text that marks a value as good for this run alone.
    placeholder_endings: Vec<String>,
}

impl Copier<'_> {
    /// Signs in each agent that is installed, or that a word of the `command` names.
    pub fn sign_agents_in(&mut self, command: &[OsString]) -> Result<Vec<Lent>, Error> {
        let mut lent = Vec::new();
        for agent in AGENTS {
            let is_named =
                command.iter().any(|word| word.to_string_lossy().contains(agent.program));
            if is_named || self.view.needed.iter().any(|bin| bin.join(agent.program).is_file()) {
                lent.extend(self.sign_in(agent)?);
            }
        }
        Ok(lent)
    }

    fn sign_in(&mut self, agent: &Agent) -> Result<Option<Lent>, Error> {
        let Some((folder, file)) = self.places_of(agent) else { return Ok(None) };
        let real = self.view.follow(&file).end;
        let fields = self.sign_in_fields(agent);
        let is_named = self.view.shown.contains(&real)
            || self.view.as_named.iter().chain(&self.view.read_only).any(|it| real.starts_with(it));
        if fields.is_empty() || is_named {
            return Ok(None);
        }

        let mut shown = Object::new();
        if let (Holds::Settings { key }, Some(text)) = (&agent.holds, read(&real)) {
            if !self.is_untouched(&real) && !stores::holds_key(&real) {
                return Ok(None);
            }
            // The agent has its own way to mend a broken file.
            let Ok(settings) = parse(&self.vault.with_placeholders(&text)) else { return Ok(None) };
            shown = settings;
            if shown.remove(*key).is_some() || self.vault.has_secret_in(&text) {
                self.view.hide(self.view.follow(&file));
            }
        }
        shown.extend(fields);
        let text = Value::from(shown.clone()).to_string();
        let copy = self.show(&file, text.as_bytes(), Writes::Private)?;
        for name in agent.scratch {
            let empty = tempfile::tempdir_in(self.folder).to("make a folder for the agent")?;
            self.view.replace(&folder.join(name), empty.keep(), Writes::Private);
        }

        let placeholder_endings = self.placeholders.iter().map(|it| ending(it).into()).collect();
        let lent = Lent { real, copy, at_start: shown, placeholder_endings };
        Ok(matches!(agent.holds, Holds::Settings { .. }).then_some(lent))
    }

    /// The agent's folder and its file.
    fn places_of(&self, agent: &Agent) -> Option<(PathBuf, PathBuf)> {
        match self.host.get(OsStr::new(agent.folder.0)).filter(|moved| !moved.is_empty()) {
            Some(moved) => Some((moved.into(), Path::new(moved).join(agent.file.1))),
            None => {
                stores::home(self.host).map(|it| (it.join(agent.folder.1), it.join(agent.file.0)))
            }
        }
    }

    fn sign_in_fields(&self, agent: &Agent) -> Object {
        let fields = |(variable, template): &(&str, &str)| {
            let value = self.given.get(OsStr::new(variable))?;
            let placeholder = *self.placeholders.iter().find(|text| value == **text)?;
            let filled = template.replace("$ENDING", ending(placeholder));
            parse(filled.replace("\"$WHOLE\"", &Value::from(placeholder).to_string()).as_bytes())
                .ok()
        };
        agent.sign_ins.iter().filter_map(fields).flatten().collect()
    }
}

impl Lent {
    /// Makes in the real file the changes that were made in the copy. Others may have changed the
    /// real file meanwhile, so only those fields are touched.
    pub fn save_changes(&self) -> Result<(), Error> {
        let save = || {
            let at_end = parse(&read(&self.copy).ok_or(io::ErrorKind::FileTooLarge)?)?;
            let before = match self.real.try_exists()? {
                true => parse(&read(&self.real).ok_or(io::ErrorKind::InvalidData)?)?,
                false => Object::new(),
            };
            let mut after = before.clone();
            self.carry_over(&self.at_start, &at_end, &mut after);
            match after == before {
                true => Ok(()),
                false => {
                    let text = serde_json::to_vec_pretty(&after)?;
                    disk::write_atomically(&self.real, &text, disk::PRIVATE)
                }
            }
        };
        save().to(format!("save what the agent changed in {:?}", self.real))
    }

    fn carry_over(&self, at_start: &Object, at_end: &Object, real: &mut Object) {
        real.retain(|name, _| at_end.contains_key(name) || !at_start.contains_key(name));
        for (name, value) in at_end.iter().filter(|(name, it)| at_start.get(*name) != Some(it)) {
            if self.has_placeholder(name) {
                continue;
            }
            if let Value::Object(at_end) = value {
                let object = |value: Option<&Value>| value.and_then(Value::as_object).cloned();
                let mut inner = object(real.get(name)).unwrap_or_default();
                self.carry_over(
                    &object(at_start.get(name)).unwrap_or_default(),
                    at_end,
                    &mut inner,
                );
                real.insert(name.clone(), inner.into());
            } else if !self.has_placeholder(&value.to_string()) {
                real.insert(name.clone(), value.clone());
            }
        }
    }

    fn has_placeholder(&self, text: &str) -> bool {
        self.placeholder_endings.iter().any(|ending| text.contains(ending))
    }
}

fn parse(text: &[u8]) -> io::Result<Object> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii();
    Ok(serde_json::from_slice(if text.is_empty() { b"{}" } else { text })?)
}

/// A placeholder ends in more than this many hexadecimal digits.
fn ending(placeholder: &str) -> &str {
    &placeholder[placeholder.len() - ENDING..]
}
