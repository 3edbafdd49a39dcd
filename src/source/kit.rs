//! Reads Docker Sandboxes kits, in schema versions 1, 2 and 3.
//!
//! A kit is a stranger's file. It can allow hosts, but it names no file or command to read a secret
//! from. `grant` decides where each secret may go, and `variables` which variables it may set.

mod arguments;
mod credential;
mod grant;
mod network;
mod oauth;
mod options;
mod v1;
mod v2;
mod v3;
mod variables;

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_yaml::{Mapping, Value};

pub use self::options::Options;
use super::{Loader, MAX_FILE_SIZE, Place, Placed, Problem, file::Text};
use crate::disk;

const SYNTAX_LINE: &str = "# syntax=docker/sandbox-kit:3";
/// Keys that say nothing about egress.
const INERT: &str = "agent agentContext agentInstructions author build commands conflicts \
    description displayName dockerfile iconUrl integrates kitDir licenses locked memory \
    persistence ports provides publishedPorts requires sandbox security settings setup sourceURL \
    sourceUrl tmpfs version volumes";
const KINDS: [&str; 5] = ["mixin", "agent", "sandbox", "workload", "set"];

/// What the kits of one policy have between them.
#[derive(Default)]
pub(super) struct Kits {
    options: Options,
    names: Vec<Placed<String>>,
    /// The kits that others build on.
    parents: Vec<Placed<String>>,
    /// Each argument that is declared, as `NAME` and as `KIT.NAME`.
    arguments: BTreeSet<String>,
    services: BTreeSet<Arc<str>>,
    pairings: Option<grant::Pairings>,
    ungranted: Vec<variables::Ungranted>,
}

impl Kits {
    pub fn new(options: &Options) -> Self {
        Self { options: options.clone(), ..Self::default() }
    }
}

pub(super) fn is_kit(document: &Value) -> bool {
    ["schemaVersion", "kind", "capabilities"].iter().any(|key| document.get(key).is_some())
}

/// Such a path is a kit whatever it holds, or a stranger could pass off a policy file as one.
pub(super) fn is_kit_path(path: &Path) -> bool {
    path.is_dir() || path.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case("spec"))
}

/// The kit's file in its folder. There must be no choice, or adding a file would replace the kit.
pub(super) fn file_in(folder: &Path) -> Result<PathBuf, String> {
    let own_name = folder.canonicalize().ok().as_deref().map(name_of).unwrap_or_default();
    let is_kit_file = |path: &PathBuf| {
        let has_usual_name = path.file_stem().is_some_and(|s| s == "spec" || s == &*own_name);
        let declares_itself =
            || disk::read_text(path, MAX_FILE_SIZE).is_ok_and(|text| text.starts_with(SYNTAX_LINE));
        matches!(path.extension().and_then(OsStr::to_str), Some("yaml" | "yml"))
            && path.is_file()
            && (has_usual_name || declares_itself())
    };
    let entries = std::fs::read_dir(folder)
        .map_err(|error| format!("cannot read {}: {error}", folder.display()))?;
    let mut found = entries.flatten().map(|entry| entry.path()).filter(is_kit_file);
    match (found.next(), found.next()) {
        (Some(path), None) => Ok(path),
        (Some(one), Some(other)) => Err(format!(
            "both {} and {} could be the kit: name one file",
            one.display(),
            other.display()
        )),
        (None, _) => Err(format!(
            "{} holds no spec.yaml or {own_name}.yaml: name the file",
            folder.display()
        )),
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Adds the kit to the draft.
pub(super) fn read(loader: &mut Loader<'_>, value: Value, root: &Place) -> Result<(), Problem> {
    let mut kit: Mapping = root.read(value)?;
    let version = match take::<Option<Text>>(&mut kit, "schemaVersion", root)? {
        Some(Text(version)) => version.trim().to_owned(),
        None => {
            return Err(root.error(
                "this is not a kit: a kit needs `schemaVersion`: \"1\", \"2\" or \"3\". A policy \
                 file can read your files and run commands, so give one to -p only if you trust it",
            ));
        }
    };
    let read_version = match version.as_str() {
        "1" => v1::read,
        "2" => v2::read,
        "3" => v3::read,
        _ => {
            let message = format!("standin reads kits of version 1, 2 and 3, not {version:?}");
            return Err(root.key("schemaVersion").error(message));
        }
    };
    let kind: Option<String> = take(&mut kit, "kind", root)?;
    if kind.is_some_and(|kind| !KINDS.iter().any(|known| known.eq_ignore_ascii_case(kind.trim()))) {
        return Err(root
            .key("kind")
            .error(format!("a kit's kind is one of: {}", KINDS.join(", "))));
    }
    let name = match take::<Option<Text>>(&mut kit, "name", root)? {
        Some(Text(name)) => name.trim().to_ascii_lowercase(),
        None => name_by_path(Path::new(root.document())),
    };
    kit.retain(|key, _| !INERT.split(' ').any(|inert| key.as_str() == Some(inert)));
    loader.kits.names.push(Placed { item: name.clone(), place: root.clone() });
    loader.draft.kits.push(root.clone());
    let declared = take(&mut kit, "args", root)?;
    match arguments::resolve(loader, &name, declared, root) {
        Some(arguments) => read_version(loader, kit.into(), &arguments, root),
        None => Ok(()),
    }
}

fn take<T: serde::de::DeserializeOwned>(
    map: &mut Mapping,
    key: &str,
    place: &Place,
) -> Result<T, Problem> {
    place.key(key).read(map.shift_remove(key).unwrap_or_default())
}

fn name_by_path(path: &Path) -> String {
    match path.file_stem().and_then(OsStr::to_str) {
        Some("spec") | None => path.parent().map(name_of).unwrap_or_default(),
        Some(stem) => stem.to_owned(),
    }
    .to_ascii_lowercase()
}

/// Notes that a kit is not whole without the one that `reference` names, as `claude` or
/// `registry.example/kits/claude:1.2` does.
fn needs_parent(loader: &mut Loader<'_>, reference: &str, place: Place) {
    let tagged = reference.trim().trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    let item = tagged.split([':', '@']).next().unwrap_or_default().to_ascii_lowercase();
    loader.kits.parents.push(Placed { item, place });
}

/// Checks what can be known only once every kit is read.
pub(super) fn finish(loader: &mut Loader<'_>) {
    let Loader { kits, draft, seen, .. } = loader;
    variables::take_back(std::mem::take(&mut kits.ungranted), &mut draft.sandbox_env);
    // A kit that stopped at an error may not have got as far as its arguments or services.
    let is_whole = draft.problems.check().is_ok();
    for Placed { item: parent, place } in &kits.parents {
        let is_parent = |kit: &Placed<String>| kit.item == *parent && !kit.place.is_beside(place);
        if !kits.names.iter().any(is_parent) && !seen.contains_key(parent) {
            let instead = match super::builtin::find(parent) {
                Ok(_) => format!(", or standin's own policy with `-p {parent}`"),
                Err(_) => String::new(),
            };
            let fix = format!("add its folder with `--kit FOLDER`{instead}");
            draft.problems.error(place, format!("this kit builds on the kit `{parent}`: {fix}"));
        }
    }
    let mut unknown = |option, what, name: &str, known: Vec<&str>| {
        if is_whole && !known.contains(&name) {
            let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
            let message = format!("no kit has the {what} {name:?}; the kits have: {known}");
            draft.problems.error(&Place::option(option), message);
        }
    };
    for (name, _) in &kits.options.kit_arg {
        unknown("--kit-arg", "argument", name, kits.arguments.iter().map(|a| &**a).collect());
    }
    for grant in &kits.options.grant {
        unknown("--grant", "service", &grant.service, kits.services.iter().map(|s| &**s).collect());
    }
}

#[cfg(test)]
mod tests;
