//! A tenant's own folder of secrets, which stands in for the variables, files and keychain that a
//! policy could read under `serve`. Nothing outside it can be named.

use std::path::{Component, Path, PathBuf};

use parking_lot::Mutex;

use super::watched::{Aspect, Watched};
use crate::{
    credential::MAX_SECRET,
    disk,
    policy::{Credential, SecretSource},
    source::ALLOW_HOSTS,
};

pub struct Keys {
    /// `KEYS/NAME`, unless there is no --keys.
    folder: Option<PathBuf>,
    pub watched: Mutex<Watched>,
}

impl Keys {
    pub fn new(all: Option<&Path>, tenant: &str) -> Self {
        Self { folder: all.map(|all| all.join(tenant)), watched: Mutex::default() }
    }

    /// For a host with `${NAME}` in it, and for AWS's keys.
    pub fn variable(&self, name: &str) -> Option<String> {
        let path = self.folder.as_ref().filter(|_| name != ALLOW_HOSTS)?.join(name);
        self.watched.lock().note(&path, Aspect::Contents);
        let text = path.is_file().then(|| disk::read_text(&path, MAX_SECRET as u64).ok())??;
        Some(text.trim().to_owned())
    }

    /// The source as it is read here, if the credential may have it.
    pub fn confine(&self, credential: &Credential) -> Result<SecretSource, String> {
        let source = match &credential.source {
            SecretSource::Default { .. } | SecretSource::Env(_) => {
                let mut files = self.files(credential);
                match files.find(|file| self.is_there(file)).or(self.files(credential).next()) {
                    Some(file) => SecretSource::File(file),
                    // With no folder, no variable is ever found.
                    None => SecretSource::Env(credential.service.to_string()),
                }
            }
            SecretSource::File(file) if self.holds(file) => {
                let file = without_dots(file);
                self.is_there(&file);
                SecretSource::File(file)
            }
            SecretSource::AwsVariables => SecretSource::AwsVariables,
            SecretSource::File(_) | SecretSource::Command { .. } | SecretSource::Keyring { .. } => {
                let why = "a tenant's secrets come only from its own folder under --keys";
                return Err(format!(
                    "{why}: remove `from`, and {}",
                    self.how_to_provide(credential)
                ));
            }
        };
        Ok(source)
    }

    pub fn how_to_provide(&self, credential: &Credential) -> String {
        let files = Vec::from_iter(self.files(credential).map(|file| file.display().to_string()));
        match (&credential.source, &files[..]) {
            (_, []) => "start the gateway with --keys DIR".to_owned(),
            (SecretSource::AwsVariables, [id, key, ..]) => format!("write {id} and {key}"),
            (_, [file, ..]) => format!("put the secret in {file}"),
        }
    }

    /// Where the secret is looked for. One that has no variable goes by its service's name.
    fn files(&self, credential: &Credential) -> impl Iterator<Item = PathBuf> {
        let names = [credential.source.variables(), credential.env.clone()];
        let names = names.into_iter().find(|names| !names.is_empty());
        let names = names.unwrap_or_else(|| vec![credential.service.to_string()]);
        names.into_iter().filter_map(|name| Some(self.folder.as_ref()?.join(name)))
    }

    /// Links are not followed, since a Secret's files are links and only operators can make one.
    fn holds(&self, file: &Path) -> bool {
        self.folder
            .as_ref()
            .is_some_and(|folder| without_dots(file).starts_with(without_dots(folder)))
    }

    fn is_there(&self, file: &Path) -> bool {
        self.watched.lock().note(file, Aspect::Presence);
        file.is_file()
    }
}

fn without_dots(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut plain, part| {
        match part {
            Component::ParentDir => drop(plain.pop()),
            part => plain.push(part),
        }
        plain
    })
}
