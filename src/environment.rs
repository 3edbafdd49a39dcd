//! The one place where standin reads its own variables, apart from clap's options.

use std::{collections::BTreeMap, ffi::OsString, path::PathBuf};

pub type Environment = BTreeMap<OsString, OsString>;

/// Looks up a variable. Readers take one of these, so that tests need no real environment.
pub type Variables<'a> = &'a (dyn Fn(&str) -> Option<String> + Sync);

#[allow(clippy::disallowed_methods)]
pub fn var(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

/// Every variable, exactly as it is, for handing on to a command.
pub fn all() -> Environment {
    std::env::vars_os().collect()
}

/// An XDG base folder. The specification has a relative or empty value ignored.
pub fn base_folder(variable: &str, under_home: &str) -> Option<PathBuf> {
    let named = var(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    named.or_else(|| Some(std::env::home_dir()?.join(under_home)))
}

/// Whether a shell would take `name` as a variable's name.
pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// The items of a list in a variable, parted by commas or spaces.
pub fn words(listed: &str) -> impl Iterator<Item = &str> {
    listed.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty())
}
