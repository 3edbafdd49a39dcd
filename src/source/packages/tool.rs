//! What is known of a package manager, and how what it prints is read. Pure.

use std::{collections::BTreeMap, sync::LazyLock};

use regex::{Captures, Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use crate::environment::is_variable_name;

pub const DATA: &str = include_str!("tools.yaml");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tool {
    pub name: String,
    /// The first that is installed is asked.
    pub programs: Vec<String>,
    /// The arguments of each run.
    pub questions: Vec<Vec<String>>,
    #[serde(default)]
    pub asked_with: BTreeMap<String, String>,
    /// A pattern for the names of the variables that it reads.
    pub variables: String,
    /// Its settings, the strongest first. `$prefix` is the folder that it is installed in.
    pub files: Vec<String>,
    /// Whether it also takes passwords from `~/.netrc`.
    #[serde(default)]
    pub netrc: bool,
    /// Where the sandbox gets the `line` of each setting.
    pub file: Option<File>,
    settings: Vec<Setting>,
    /// Patterns for the parts of a login in its variables and files. A login in a URL needs none.
    #[serde(default)]
    pub logins: Vec<String>,
    pub token: Option<Token>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub name: String,
    /// Gets the file's path.
    pub variable: String,
}

/// Something to find among the tool's variables and answers. Each URL in the group `value` is a
/// registry, and the group `name` is what the tool calls it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Setting {
    find: String,
    /// The sandbox's variable that gets the first value.
    set: Option<String>,
    /// The one that gets every value, with spaces between.
    add: Option<String>,
    /// Whether a variable takes `name=value`.
    #[serde(default)]
    named: bool,
    line: Option<String>,
    /// Makes a URL of a value that is only a host.
    #[serde(default)]
    scheme: String,
    /// The setting does not count once this variable has a value.
    unless: Option<String>,
}

/// For a tool that does not send `Bearer`, and asks nothing until it has a token of its own.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Token {
    pub format: String,
    /// Gets the placeholder.
    pub variable: String,
    /// More variables, set along with it.
    pub with: BTreeMap<String, String>,
}

/// What a tool said, with no login in it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub registries: Vec<Registry>,
    pub variables: BTreeMap<String, String>,
    pub lines: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Registry {
    pub url: String,
    /// As it stands in a variable's name. It may be empty.
    pub name: String,
}

pub fn all() -> Vec<Tool> {
    serde_yaml::from_str(DATA).expect("the built-in list of tools is valid")
}

pub fn pattern(text: &str) -> Regex {
    let built = RegexBuilder::new(text).multi_line(true).crlf(true).build();
    built.expect("a built-in pattern is valid")
}

pub fn group<'t>(found: &Captures<'t>, name: &str) -> &'t str {
    found.name(name).map_or("", |group| group.as_str())
}

pub fn as_in_variable(name: &str) -> String {
    name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

/// `text` with no user, password or query in its URLs.
pub fn without_logins(text: &str) -> String {
    static URL: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"://(?:[^/ \n]*@)?([^ \n,|?"']*)(?:\?[^ \n,|"']*)?"#));
    URL.replace_all(text, "://$1").into_owned()
}

impl Tool {
    /// `said` is its variables, as `NAME=value` lines, and then what it printed.
    pub fn read(&self, said: &str) -> Answer {
        // pip prints a setting of several lines as Python would.
        let said = without_logins(&said.replace("\\n", " "));
        let mut answer = Answer::default();
        for setting in &self.settings {
            if setting.unless.as_ref().is_none_or(|name| !answer.variables.contains_key(name)) {
                let find = pattern(&setting.find);
                find.captures_iter(&said).for_each(|found| setting.apply(&found, &mut answer));
            }
        }
        answer
    }
}

impl Setting {
    fn apply(&self, found: &Captures<'_>, answer: &mut Answer) {
        let (name, value) = (group(found, "name"), group(found, "value").trim());
        if value.contains(char::is_control) {
            return;
        }
        let expand = |template: &String| {
            let mut expanded = String::new();
            found.expand(template, &mut expanded);
            expanded
        };
        let variable = self.set.iter().chain(&self.add).map(|it| as_in_variable(&expand(it)));
        for variable in variable.filter(|variable| is_variable_name(variable)) {
            let given = answer.variables.entry(variable).or_default();
            if self.set.is_some() && !given.is_empty() {
                return;
            }
            let label = if self.named && !name.is_empty() { format!("{name}=") } else { "".into() };
            *given = format!("{given} {label}{value}").trim().to_owned();
        }
        answer.lines.extend(self.line.as_ref().map(expand));
        for word in format!("{}{value}", self.scheme).split([' ', ',', '|']) {
            // cargo writes `sparse+https://`.
            let Some(start) = word.find("https://").or_else(|| word.find("http://")) else {
                continue;
            };
            let registry = Registry { url: word[start..].to_owned(), name: as_in_variable(name) };
            if !answer.registries.contains(&registry) {
                answer.registries.push(registry);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_has_each_registry_and_no_login() {
        let go = all().into_iter().find(|tool| tool.name == "go").unwrap();
        let answer = go.read(
            r#""GOPROXY": "https://me:S@CRET@a.example/go?key=SECRET|http://b.example:81,direct",
               "GOSUMDB": "sums.example+0123+abc""#,
        );
        let urls = Vec::from_iter(answer.registries.iter().map(|it| it.url.as_str()));
        assert_eq!(urls, ["https://a.example/go", "http://b.example:81", "https://sums.example"]);
        assert_eq!(answer.variables["GOPROXY"], "https://a.example/go|http://b.example:81,direct");
    }

    #[test]
    fn nonsense_names_no_registry() {
        for tool in all() {
            assert_eq!(tool.read("error: see https://help.example\n"), Answer::default());
        }
    }
}
