//! Finds the files that ssh's system-wide settings include.

use std::path::{Path, PathBuf};

use globset::Glob;

use super::{entries, read};

pub const SYSTEM_SETTINGS: &str = "/etc/ssh/ssh_config";

pub fn included_by(settings: &Path) -> Vec<PathBuf> {
    let mut files = vec![settings.to_owned()];
    let mut next = 0;
    while let Some(file) = files.get(next) {
        next += 1;
        let Some(text) = read(file) else { continue };
        for line in String::from_utf8_lossy(&text).lines() {
            let mut words = line.split([' ', '\t', '=', '"']).filter(|word| !word.is_empty());
            if words.next().is_some_and(|keyword| keyword.eq_ignore_ascii_case("include")) {
                for included in words.flat_map(|word| matching(&settings.with_file_name(word))) {
                    files.extend((!files.contains(&included)).then_some(included));
                }
            }
        }
    }
    files.split_off(1)
}

/// Only the file's own name may have wildcards.
fn matching(pattern: &Path) -> Vec<PathBuf> {
    let name = pattern.file_name().and_then(|name| Glob::new(name.to_str()?).ok());
    let Some((folder, name)) = pattern.parent().zip(name) else { return Vec::new() };
    let name = name.compile_matcher();
    let entries = entries(folder).into_iter().filter(|entry| name.is_match(entry.file_name()));
    entries.filter_map(|entry| entry.path().canonicalize().ok()).collect()
}
