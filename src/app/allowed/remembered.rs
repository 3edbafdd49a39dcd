//! What `standin allow` keeps in the state folder: a list for each project, one for all projects,
//! and in each run's folder the project that it belongs to. No sandbox sees that folder.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::allowance::Allowance;
use crate::{app::Failure, disk, environment, sandbox::view::Project};

const LISTS: &str = "allowed";
/// No project's key is like this.
const EVERYWHERE: &str = "everywhere";
const OWNER: &str = "project.json";
const MAX_FILE: u64 = 1 << 20;

/// A project, as others can tell it from a run's folder, even while that run is suspended.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Owner {
    pub key: String,
    pub root: String,
    /// The run is under `agent`.
    pub remembers: bool,
}

impl Owner {
    pub fn of_working_folder(remembers: bool) -> Result<Self, Failure> {
        let working = std::env::current_dir()
            .map_err(|error| Failure::new(format!("cannot use the working folder: {error}")))?;
        let project = Project::of(&working, &environment::all());
        Ok(Self { key: project.key(), root: project.root().display().to_string(), remembers })
    }

    pub fn of_run(folder: &Path) -> Option<Self> {
        serde_json::from_slice(&disk::read(&folder.join(OWNER), MAX_FILE).ok()?).ok()
    }

    pub(super) fn mark(&self, run_folder: &Path) -> io::Result<()> {
        disk::write_atomically(&run_folder.join(OWNER), &serde_json::to_vec(self)?, disk::PUBLIC)
    }
}

pub struct List(PathBuf);

impl List {
    /// With no project, the list that holds everywhere.
    pub fn of(state: &Path, project: Option<&Owner>) -> Self {
        let name = project.map_or(EVERYWHERE, |project| &project.key);
        Self(state.join(LISTS).join(format!("{name}.json")))
    }

    pub fn all(state: &Path) -> impl Iterator<Item = Self> {
        let files = fs::read_dir(state.join(LISTS)).into_iter().flatten().flatten();
        let paths = files.map(|file| file.path());
        paths.filter(|path| path.extension().is_some_and(|ending| ending == "json")).map(Self)
    }

    pub fn read(&self) -> Result<Vec<Allowance>, Failure> {
        let list = match disk::read_text(&self.0, MAX_FILE) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            text => text.and_then(|text| Ok(serde_json::from_str(&text)?)),
        };
        list.map_err(|error| {
            let path = self.0.display();
            Failure::new(format!(
                "cannot read {path}: {error}. Mend it, or delete it to start anew"
            ))
        })
    }

    pub fn add(&self, allowances: &[Allowance]) -> Result<(), Failure> {
        self.edit(|list| {
            for allowance in allowances {
                list.retain(|known| !known.has_subject_of(allowance));
                list.push(allowance.clone());
            }
        })
    }

    /// Gives those that it held.
    pub fn remove(&self, unwanted: &[Allowance]) -> Result<Vec<Allowance>, Failure> {
        let is_unwanted = |known: &Allowance| unwanted.iter().any(|it| it.has_subject_of(known));
        let held: Vec<_> = self.read()?.into_iter().filter(is_unwanted).collect();
        if !held.is_empty() {
            self.edit(|list| list.retain(|known| !is_unwanted(known)))?;
        }
        Ok(held)
    }

    fn edit(&self, change: impl FnOnce(&mut Vec<Allowance>)) -> Result<(), Failure> {
        let failed = |error| Failure::new(format!("cannot write {}: {error}", self.0.display()));
        let folder = self.0.parent().expect("a list is in a folder");
        let lock =
            disk::private_folder(folder).and_then(|()| File::open(folder)).map_err(failed)?;
        lock.lock().map_err(failed)?;
        let mut list = self.read()?;
        change(&mut list);
        let text = serde_json::to_string_pretty(&list)? + "\n";
        if text.len() as u64 > MAX_FILE {
            return Err(failed(io::Error::other("it is full: put the hosts in a policy file")));
        }
        disk::write_atomically(&self.0, text.as_bytes(), disk::PRIVATE).map_err(failed)
    }
}
