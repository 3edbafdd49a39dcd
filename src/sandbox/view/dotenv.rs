//! Finds the files from which a project loads its variables.

use std::{
    collections::{BTreeSet, VecDeque},
    path::{Path, PathBuf},
};

use super::entries;

const NAMES: &[&str] = &[".dev.vars", ".env", ".envrc", ".flaskenv", ".npmrc", ".secrets"];
/// Local settings that have a place for variables, beneath any of the project's folders.
const SETTINGS: &[&str] = &[
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".mcp.json",
    ".mise.local.toml",
    "mise.local.toml",
];
/// These are large, and hold nothing of the person's own.
pub const SKIPPED: &[&str] =
    &[".cache", ".git", ".venv", "__pycache__", "node_modules", "target", "vendor", "venv"];
/// Keeps the start quick in a huge folder. The nearest are searched first.
const MAX_FOLDERS: usize = 2000;

/// Those in and beneath the working folder and its repository, and those in the folders above,
/// where loaders look too, as far as they are `in_sight`.
pub fn all(working: &Path, in_sight: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
    let top =
        working.ancestors().find(|folder| folder.join(".git").exists()).filter(|top| in_sight(top));
    let mut files = Vec::new();
    let mut searched = BTreeSet::new();
    let mut waiting: VecDeque<_> = [working].into_iter().chain(top).map(Path::to_owned).collect();
    while let Some(folder) = waiting.pop_front().filter(|_| searched.len() < MAX_FOLDERS) {
        if searched.insert(folder.clone()) {
            waiting.extend(search(&folder, &mut files));
        }
    }
    for folder in
        working.ancestors().filter(|folder| !searched.contains(*folder) && in_sight(folder))
    {
        search(folder, &mut files);
    }
    files
}

/// Adds the folder's dotenv files, and gives the folders in it that are worth a search.
fn search(folder: &Path, files: &mut Vec<PathBuf>) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for entry in entries(folder) {
        let (name, path) = (entry.file_name().to_string_lossy().to_lowercase(), entry.path());
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            folders.extend((!SKIPPED.contains(&name.as_str())).then_some(path));
        } else if is_dotenv(&name) || SETTINGS.iter().any(|ending| path.ends_with(ending)) {
            files.push(path);
        }
    }
    folders
}

/// Variants and editors' backups count: `.env.local`, `.env~`, `prod.env`.
fn is_dotenv(name: &str) -> bool {
    NAMES.iter().any(|known| name.starts_with(known))
        || name.split('.').skip(1).any(|part| part == "env")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dotenv_files_are_found_above_beside_and_beneath_the_working_folder() {
        let folder = tempfile::tempdir().unwrap();
        let wanted = [
            ".env",
            "repo/.envrc",
            "repo/api/.env.local",
            "repo/web/.claude/settings.local.json",
            "repo/web/.env~",
            "repo/web/deploy/prod.env",
        ];
        let others =
            ["other/.env", "repo/.git/HEAD", "repo/web/env.js", "repo/node_modules/a/.env"];
        for name in wanted.iter().chain(&others) {
            let path = folder.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, "").unwrap();
        }
        let found = all(&folder.path().join("repo/web"), |_| true);
        let found: BTreeSet<_> =
            found.iter().filter_map(|path| path.strip_prefix(&folder).ok()).collect();
        assert_eq!(found, wanted.map(Path::new).into());
    }
}
