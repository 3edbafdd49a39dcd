//! Files that the command needs, but not as they are. It sees a copy of each, made at the start.

use std::{
    ffi::OsStr,
    fs,
    io::Write,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use zeroize::Zeroizing;

use super::{MAX_FILE, View, Writes, dotenv, read, settings, shells, ssh, stores};
use crate::{
    credential::Vault,
    environment::Environment,
    sandbox::error::{Attempt, Error},
};

pub struct Copier<'a> {
    pub view: &'a mut View,
    /// Where the copies go.
    pub folder: &'a Path,
    pub vault: &'a Vault,
    pub placeholders: Vec<&'a str>,
    pub host: &'a Environment,
    /// The variables that standin gives the command.
    pub given: &'a Environment,
}

impl Copier<'_> {
    /// Puts the placeholder in those of the project's dotenv files that hold a secret, and names them.
    pub fn cover_project(&mut self) -> Result<Vec<PathBuf>, Error> {
        let in_sight = |folder: &Path| self.view.concealed_by(folder).is_none();
        self.cover(dotenv::all(&self.view.working, in_sight), Writes::Refused)
    }

    /// Likewise for the shells' files and their neighbours in the home folder.
    pub fn cover_home(&mut self) -> Result<Vec<PathBuf>, Error> {
        if self.view.private_home().is_some() {
            return Ok(Vec::new());
        }
        let files = shells::all(self.host).into_iter();
        let (histories, others): (Vec<_>, _) = files.partition(|file| file.is_history);
        let [histories, others] =
            [histories, others].map(|files| files.into_iter().map(|file| file.path).collect());
        // A shell complains if it cannot add to its history.
        Ok([self.cover(histories, Writes::Private)?, self.cover(others, Writes::Refused)?].concat())
    }

    /// Covers files in which a tool keeps a token, and hides any whose token has no placeholder.
    pub fn cover_settings(&mut self, files: &[PathBuf]) -> Result<(), Error> {
        self.cover(files.to_vec(), Writes::Refused)?;
        for file in files {
            if self.is_untouched(file) && !self.view.shown.contains(file) {
                self.view.hide(self.view.follow(file));
            }
        }
        Ok(())
    }

    /// Leaves only the settings in the stores that mix them with tokens.
    pub fn strip_tokens(&mut self) -> Result<(), Error> {
        for (stores, always) in [(stores::MIXED, true), (stores::SOMETIMES_MIXED, false)] {
            for store in stores::beneath_home(stores, self.host) {
                let trail = self.view.follow(&store);
                if self.is_untouched(&store) && !self.view.shown.contains(&trail.end) {
                    self.strip(&store, always)?;
                }
            }
        }
        Ok(())
    }

    fn strip(&mut self, store: &Path, always: bool) -> Result<(), Error> {
        if always {
            self.view.hide(self.view.follow(store));
        }
        let Some(original) = read(store) else { return Ok(()) };
        let text = Zeroizing::new(self.vault.with_placeholders(&original));
        let is_harmless = |value: &str| {
            let variable = value.strip_prefix("${").and_then(|name| name.strip_suffix('}'));
            variable.is_some_and(|name| self.given.contains_key(OsStr::new(name)))
                || self.placeholders.contains(&value)
        };
        let stripped = settings::without_tokens(&String::from_utf8_lossy(&text), is_harmless);
        match always || stripped.had_tokens || text != original {
            true => self.conceal(store, stripped.text.as_bytes(), Writes::Refused),
            false => Ok(()),
        }
    }

    /// In a user namespace root's files seem to be nobody's, and ssh refuses to include such a file.
    pub fn own_ssh_settings(&mut self) -> Result<(), Error> {
        let user = rustix::process::geteuid().as_raw();
        for path in ssh::included_by(Path::new(ssh::SYSTEM_SETTINGS)) {
            let is_foreign = path.metadata().is_ok_and(|file| file.uid() != user);
            if let Some(text) = read(&path).filter(|_| is_foreign && self.is_untouched(&path)) {
                self.show(&path, &text, Writes::Refused)?;
            }
        }
        Ok(())
    }

    fn cover(&mut self, files: Vec<PathBuf>, writes: Writes) -> Result<Vec<PathBuf>, Error> {
        let mut covered = Vec::new();
        for file in files {
            if !self.is_untouched(&file) {
                continue;
            }
            if writes == Writes::Private && file.metadata().is_ok_and(|it| it.len() > MAX_FILE) {
                self.view.hide(self.view.follow(&file));
            } else if let Some(text) = read(&file).filter(|text| self.vault.has_secret_in(text)) {
                self.conceal(&file, &self.vault.with_placeholders(&text), writes)?;
                covered.push(file);
            }
        }
        Ok(covered)
    }

    /// Only such a file may be copied: an earlier run could have left a link to a hidden one.
    pub(super) fn is_untouched(&self, path: &Path) -> bool {
        let path = self.view.follow(path).end;
        let is_covered =
            self.view.hidden_by(&path).is_some() || self.view.replaced.contains_key(&path);
        !is_covered && !path.starts_with("/proc")
    }

    /// Shows `text` at `path`, whose own text the command must never see.
    fn conceal(&mut self, path: &Path, text: &[u8], writes: Writes) -> Result<(), Error> {
        self.view.hide(self.view.follow(path));
        self.show(path, text, writes).map(drop)
    }

    /// Shows `text` at `path`, and gives the file that holds it.
    pub(super) fn show(
        &mut self,
        path: &Path,
        text: &[u8],
        writes: Writes,
    ) -> Result<PathBuf, Error> {
        let copy = self.write_copy(path, text)?;
        self.view.replace(path, copy.clone(), writes);
        Ok(copy)
    }

    pub(super) fn write_copy(&self, path: &Path, text: &[u8]) -> Result<PathBuf, Error> {
        let write = || {
            let (mut file, copy) = tempfile::NamedTempFile::new_in(self.folder)?.keep()?;
            file.write_all(text)?;
            // A script stays one that can be run.
            if let Ok(original) = fs::metadata(path) {
                file.set_permissions(fs::Permissions::from_mode(original.mode() & 0o755))?;
            }
            std::io::Result::Ok(copy)
        };
        write().to(format!("write the command's copy of {path:?}"))
    }
}
