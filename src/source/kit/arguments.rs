//! A kit's `args`, and the `${{ kit.args.NAME }}` references to them.
//!
//! Values go into strings that are already parsed, so none can add a key or an entry.

use std::{cell::Cell, collections::BTreeMap};

use regex::bytes::RegexBuilder;
use serde::{Deserialize, de::IgnoredAny};
use serde_yaml::Value;

use crate::source::{Loader, MAX_FILE_SIZE, Place, Problem, file::Text};

/// With the size of each pattern, this bounds the time spent compiling them.
const MAX_ARGUMENTS: usize = 100;
const MAX_COMPILED_PATTERN: usize = 256 << 10;
const MAX_PATTERN: usize = 1024;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a map with `default` or `required`")]
pub struct Declared {
    default: Option<Text>,
    required: bool,
    #[serde(rename = "enum")]
    choices: Option<Vec<Text>>,
    pattern: Option<String>,
    description: Option<String>,
    /// The sandbox's variable that gets the value.
    env: Option<String>,
    #[serde(rename = "buildArg")]
    _build_argument: IgnoredAny,
}

pub struct Arguments {
    values: BTreeMap<String, Option<String>>,
    /// How many more bytes references may add.
    room: Cell<usize>,
}

/// Gives each argument its value, or notes all that is wrong with them.
pub fn resolve(
    loader: &mut Loader<'_>,
    kit: &str,
    declared: Option<BTreeMap<String, Declared>>,
    root: &Place,
) -> Option<Arguments> {
    let (declared, place) = (declared.unwrap_or_default(), root.key("args"));
    let (count, mut values) = (declared.len(), BTreeMap::new());
    if count > MAX_ARGUMENTS {
        return loader
            .keep(Err(place.error(format!("a kit has at most {MAX_ARGUMENTS} arguments"))));
    }
    for (name, argument) in declared {
        let (names, place) = ([format!("{kit}.{name}"), name.clone()], place.key(&name));
        let given = &loader.kits.options.kit_arg;
        let given = names.iter().find_map(|name| given.iter().rfind(|(given, _)| given == name));
        let value = argument.value(&name, given.map(|(_, value)| value));
        loader.kits.arguments.extend(names);
        let Some(value) = loader.keep(value.map_err(|why| place.error(why))) else { continue };
        if let Some((variable, value)) = argument.env.zip(value.clone()) {
            super::variables::set(loader, variable, value, &place.key("env"));
        }
        values.insert(name, value);
    }
    (values.len() == count).then(|| Arguments { values, room: Cell::new(MAX_FILE_SIZE as usize) })
}

impl Declared {
    fn value(&self, name: &str, given: Option<&String>) -> Result<Option<String>, String> {
        if self.required && self.default.is_some() {
            return Err("an argument has `default` or `required`, not both: remove one".to_owned());
        }
        let Some(value) = given.or(self.default.as_ref().map(|text| &text.0)) else {
            let about = self.description.as_ref().map(|about| format!(" ({})", about.trim()));
            let message = missing(name) + &about.unwrap_or_default();
            return if self.required { Err(message) } else { Ok(None) };
        };
        let wanted = match (&self.choices, &self.pattern) {
            (Some(_), Some(_)) => {
                return Err("an argument has `enum` or `pattern`, not both: remove one".to_owned());
            }
            (Some(choices), None) if !choices.iter().any(|choice| choice.0 == *value) => {
                let choices: Vec<_> = choices.iter().map(|choice| choice.0.as_str()).collect();
                format!("be one of: {}", choices.join(", "))
            }
            (None, Some(pattern)) if !matches_whole(pattern, value)? => format!("match {pattern}"),
            _ => return Ok(Some(value.clone())),
        };
        Err(format!("the argument `{name}` is {value:?}, and it must {wanted}"))
    }
}

fn missing(name: &str) -> String {
    let quoted = shlex::try_quote(name).unwrap_or_default();
    format!("this kit needs the argument `{name}`: pass --kit-arg {quoted}=VALUE")
}

fn matches_whole(pattern: &str, value: &str) -> Result<bool, String> {
    if pattern.len().max(value.len()) > MAX_PATTERN {
        return Err(format!("a pattern and its value each have at most {MAX_PATTERN} characters"));
    }
    // As in RE2, `\w` and `\d` are ASCII.
    let regex = RegexBuilder::new(&format!("^(?:{pattern})$"))
        .unicode(!pattern.is_ascii())
        .size_limit(MAX_COMPILED_PATTERN)
        .build();
    let regex = regex.map_err(|_| "its `pattern` is not a regular expression, or is too large")?;
    Ok(regex.is_match(value.as_bytes()))
}

impl Arguments {
    /// Fills in every reference, once. `${{ kit.env.NAME }}` is one of the sandbox's variables.
    pub fn expand(
        &self,
        value: Value,
        sandbox: &BTreeMap<String, String>,
        place: &Place,
    ) -> Result<Value, Problem> {
        match value {
            Value::String(text) => match self.fill(&text, sandbox).map_err(|e| place.error(e))? {
                filled
                    if filled != text
                        && let Ok(truth) = filled.parse() =>
                {
                    Ok(Value::Bool(truth))
                }
                filled => Ok(Value::String(filled)),
            },
            Value::Sequence(items) => (items.into_iter().enumerate())
                .map(|(position, item)| self.expand(item, sandbox, &place.item(position)))
                .collect::<Result<_, _>>()
                .map(Value::Sequence),
            Value::Mapping(entries) => (entries.into_iter())
                .map(|(key, value)| {
                    let place = place.key(key.as_str().unwrap_or_default());
                    Ok((self.expand(key, sandbox, &place)?, self.expand(value, sandbox, &place)?))
                })
                .collect::<Result<_, _>>()
                .map(Value::Mapping),
            other => Ok(other),
        }
    }

    fn fill(&self, text: &str, sandbox: &BTreeMap<String, String>) -> Result<String, String> {
        let (mut filled, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once("${{") {
            let Some((reference, after)) = after.split_once("}}") else { break };
            let value = match reference.trim().splitn(3, '.').collect::<Vec<_>>()[..] {
                ["kit", "args", name] => (self.values.get(name))
                    .ok_or_else(|| format!("the argument `{name}` is not declared under `args`"))?
                    .as_deref()
                    .ok_or_else(|| missing(name))?,
                ["kit", "env", name] => sandbox.get(name).ok_or_else(|| {
                    format!(
                        "the sandbox has no {name}: set it under `sandbox_env` in an earlier policy"
                    )
                })?,
                _ => &rest[before.len()..rest.len() - after.len()],
            };
            let room = self.room.get().checked_sub(value.len());
            self.room.set(room.ok_or("the kit grows too large once its arguments are filled in")?);
            filled.extend([before, value]);
            rest = after;
        }
        Ok(filled + rest)
    }
}
