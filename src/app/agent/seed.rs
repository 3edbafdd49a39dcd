//! Puts a profile's settings in the agent's own files, and keeps whatever else it saved there.

use std::{ffi::OsStr, sync::LazyLock};

use regex::{Captures, Regex};
use serde_json::{Map, Value};

use crate::{
    app::Failure,
    environment::Environment,
    sandbox::Job,
    source::agent::{Agent, Format, SeedFile},
    terminal::Printable,
};

type Object = Map<String, Value>;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(
        "the profile uses ${{{0}}}, which the sandbox is not given: add `if: {0}` to its entry"
    )]
    Unset(String),
    #[error("the profile's settings do not fit TOML ({0}): correct them")]
    Toml(#[from] toml::ser::Error),
    #[error("it is left as it is, since it cannot be read: have the agent mend or delete it")]
    Damaged,
}

pub fn plant(agent: &Agent, job: &Job) -> Result<(), Failure> {
    let Some(home) = job.view.private_home() else { return Ok(()) };
    let mut variables = job.variables.inherited.clone();
    variables.retain(|name, _| name == "HOME");
    variables.insert("PWD".into(), std::env::current_dir()?.into());
    variables.extend(job.variables.given.clone());
    for seed in agent.seeds() {
        let about = |error| Printable(&format!("~/{}: {error}", seed.path.display())).to_string();
        match updated(seed, home.read(&seed.path).as_deref(), &variables) {
            Ok(Some(text)) => home.seed(&seed.path, text.as_bytes())?,
            Ok(None) => {}
            // The agent has its own way to mend a broken file.
            Err(error @ Error::Damaged) => tracing::warn!("{}", about(error)),
            Err(error) => return Err(Failure::new(about(error))),
        }
    }
    Ok(())
}

/// What the file must hold in place of `old`, if that will not do.
fn updated(
    seed: &SeedFile,
    old: Option<&[u8]>,
    variables: &Environment,
) -> Result<Option<String>, Error> {
    if seed.needs.as_ref().is_some_and(|name| !variables.contains_key(OsStr::new(name))) {
        return Ok(None);
    }
    let Some((format, settings)) = &seed.settings else {
        return Ok(old.is_none().then(String::new));
    };
    let text = String::from_utf8_lossy(old.unwrap_or_default());
    let text = text.trim_start_matches('\u{feff}');
    let before: Option<Object> = match format {
        _ if text.trim().is_empty() => Some(Object::new()),
        Format::Json => serde_json::from_str(text).ok(),
        Format::Toml => toml::from_str(text).ok(),
    };
    let before = before.ok_or(Error::Damaged)?;
    let mut after = before.clone();
    merge(settings, &mut after, variables)?;
    Ok(match format {
        _ if old.is_some() && after == before => None,
        Format::Json => Some(format!("{:#}\n", Value::from(after))),
        Format::Toml => Some(toml::to_string(&after)?),
    })
}

fn merge(settings: &Object, into: &mut Object, variables: &Environment) -> Result<(), Error> {
    for (name, setting) in settings {
        let value = into.entry(fill(name, variables)?).or_insert(Value::Null);
        *value = merged(setting, value.take(), variables)?;
    }
    Ok(())
}

/// Maps are joined, and any other value is replaced.
fn merged(setting: &Value, old: Value, variables: &Environment) -> Result<Value, Error> {
    Ok(match setting {
        Value::Object(settings) => {
            let mut joined = if let Value::Object(old) = old { old } else { Object::new() };
            merge(settings, &mut joined, variables)?;
            joined.into()
        }
        Value::Array(items) => {
            items.iter().map(|it| merged(it, Value::Null, variables)).collect::<Result<_, _>>()?
        }
        Value::String(text) => fill(text, variables)?.into(),
        other => other.clone(),
    })
}

/// As in bash, `${NAME}` is a variable's value and `${NAME: -20}` its last 20 characters.
fn fill(text: &str, variables: &Environment) -> Result<String, Error> {
    static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\$\{([A-Za-z0-9_]+)(?:: -([0-9]+))?\}").expect("the pattern is valid")
    });
    let mut unset = None;
    let filled = VARIABLE.replace_all(text, |found: &Captures| {
        let Some(value) = variables.get(OsStr::new(&found[1])) else {
            unset = Some(Error::Unset(found[1].to_owned()));
            return String::new();
        };
        let value = value.to_string_lossy();
        let kept = found.get(2).and_then(|count| count.as_str().parse().ok());
        let skipped = value.chars().count().saturating_sub(kept.unwrap_or(usize::MAX));
        value.chars().skip(skipped).collect()
    });
    unset.map_or(Ok(filled.into_owned()), Err)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn update(format: Format, settings: Value, old: &str) -> Result<Option<String>, Error> {
        let settings = Some((format, settings.as_object().unwrap().clone()));
        let seed = SeedFile { path: "file".into(), needs: None, settings };
        let variables = [("PWD", "/a \"b\"\n${KEY}"), ("KEY", "placeholder")];
        updated(&seed, Some(old.as_bytes()), &variables.map(|(k, v)| (k.into(), v.into())).into())
    }

    #[test]
    fn settings_join_what_the_agent_saved_and_a_folders_name_stays_text() {
        let settings = json!({"projects": {"${PWD}": {"trusted": true}}, "keys": ["${KEY: -6}"]});
        let old =
            "\u{feff}{\"theme\": \"dark\",\r\n\"keys\": [\"old\"], \"projects\": {\"/c\": 1}}";
        let expected = json!({
            "theme": "dark",
            "keys": ["holder"],
            "projects": {"/c": 1, "/a \"b\"\n${KEY}": {"trusted": true}},
        });
        let new = update(Format::Json, settings.clone(), old).unwrap().unwrap();
        assert_eq!(serde_json::from_str::<Value>(&new).unwrap(), expected);
        assert_eq!(update(Format::Json, settings.clone(), &new).unwrap(), None);

        let old = "theme = 'dark'\r\n[projects]\r\n'/c' = 1\r\n";
        let new = update(Format::Toml, settings, old).unwrap().unwrap();
        assert_eq!(toml::from_str::<Value>(&new).unwrap(), expected);
    }

    #[test]
    fn a_file_that_cannot_be_read_is_never_replaced() {
        for format in [Format::Json, Format::Toml] {
            assert!(matches!(update(format, json!({"a": 1}), "[1"), Err(Error::Damaged)));
        }
        assert!(matches!(update(Format::Json, json!({"a": "${NO}"}), ""), Err(Error::Unset(_))));
    }
}
