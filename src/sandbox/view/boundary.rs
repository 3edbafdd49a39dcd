//! The write boundary and the private home: where the command can write, and what it sees of the
//! person's home folder.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{PrivateHome, Project, Trail, View, stores};
use crate::{
    environment::Environment,
    sandbox::{Error, error::BoundaryError},
    source::FileAccess,
};

/// The name under which a plain `run` keeps its home.
const PLAIN_RUN: &str = "run";

#[derive(Debug, Default, clap::Args)]
pub struct FileOptions {
    /// Let the command write this path, and make all else read-only. `.` is the working folder
    #[arg(long, value_name = "PATH", conflicts_with = "unconfined")]
    pub write: Vec<PathBuf>,

    /// Give the command a home folder of its own, which is kept for this project
    #[arg(long, conflicts_with = "unconfined")]
    pub private_home: bool,

    /// Whose private home it is. It is a plain file name.
    #[arg(skip)]
    pub agent: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Boundary {
    /// Whether a path that neither set names is read-only.
    pub is_closed: bool,
    pub writable: BTreeSet<PathBuf>,
    /// In sight, even in a private home, and read-only. Some are the links on the way to others.
    pub readable: BTreeSet<PathBuf>,
    pub home: Option<PrivateHome>,
    /// Writable files and folders of standin's, by where they are seen. The host has none there.
    pub added: BTreeMap<PathBuf, PathBuf>,
    /// The folders that git's settings and hooks are read from, which must keep their names.
    pub pinned: BTreeSet<PathBuf>,
}

impl Boundary {
    pub fn is_set(&self) -> bool {
        self.is_closed || self.home.is_some()
    }

    /// The host's paths that it names.
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.writable.iter().chain(&self.readable)
    }

    fn names(&self, path: &Path) -> bool {
        self.writable.contains(path) || self.readable.contains(path)
    }
}

impl View {
    /// Adds the boundary that the flags and the policy ask for. Private homes are kept in `state`.
    pub fn bound(
        &mut self,
        (options, policy): (&FileOptions, &FileAccess),
        state: &Path,
        host: &Environment,
    ) -> Result<(), Error> {
        let is_private = options.private_home || policy.private_home;
        self.boundary.is_closed = !options.write.is_empty() || policy.write.is_some();
        if !is_private && !self.boundary.is_closed {
            return Ok(());
        }
        let home = stores::home(host).map(|home| self.follow(&home).end);
        let in_home = |path: &PathBuf| match path.strip_prefix("~").ok().zip(home.as_ref()) {
            Some((rest, home)) => home.join(rest),
            None => path.clone(),
        };
        let unless_closed = (!self.boundary.is_closed).then(|| self.working.clone());
        let named = options.write.iter().chain(policy.write.iter().flatten()).map(in_home);
        let write: Vec<_> = named.chain(unless_closed).map(|path| self.follow(&path)).collect();
        self.boundary.writable.extend(write.iter().map(|trail| trail.end.clone()));
        for trail in &write {
            self.check_writable(trail, &write)?;
        }

        let project = Project::of(&self.working, host);
        let is_writable = self.may_write(&self.working);
        self.add_readable(project.top.clone());
        match project.git.clone().filter(|git| self.hidden_by(git).is_none()) {
            Some(git) if is_writable => _ = self.boundary.writable.insert(git),
            Some(git) => self.add_readable(git),
            None if project.top.join(".git").exists() => tracing::warn!(
                "this project's git folder is elsewhere, and does not name the project in its \
                 turn. If it is yours, add --write with its path"
            ),
            None => {}
        }

        if is_private {
            let at = home.filter(|home| home.is_dir() && home.parent().is_some());
            let at = at.ok_or(BoundaryError::NoHome)?;
            if let Some(path) =
                self.boundary.paths().chain(&self.shown).find(|it| at.starts_with(it))
            {
                return Err(BoundaryError::WholeHome(path.clone()).into());
            }
            let owner = options.agent.as_deref().unwrap_or(PLAIN_RUN);
            self.boundary.home = Some(PrivateHome::open(at, state, &project, owner)?);
        }
        for link in write.into_iter().flat_map(|trail| trail.links) {
            self.add_readable(link);
        }
        policy.read.iter().try_for_each(|path| self.add_read_path(path))
    }

    pub fn private_home(&self) -> Option<&PrivateHome> {
        self.boundary.home.as_ref()
    }

    /// Whether the command can change what the host has at this path, unless a cover is on it.
    pub(in crate::sandbox) fn may_write(&self, path: &Path) -> bool {
        let nearest = path.ancestors().find(|outer| self.boundary.names(outer));
        nearest.map_or(!self.boundary.is_closed, |outer| self.boundary.writable.contains(outer))
            && self.concealed_by(path).is_none()
    }

    /// Whether all that is at this path and beneath it is in sight, with no cover on it.
    pub(in crate::sandbox) fn is_plain(&self, path: &Path) -> bool {
        let mut covered = self.hidden.iter().chain(self.replaced.keys());
        self.is_in_container(path)
            && !covered.any(|it| it.starts_with(path) || path.starts_with(it))
    }

    /// The home folder, if a private one keeps this path out of sight.
    pub(super) fn concealed_by<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let home = &self.private_home()?.at;
        let decides =
            |path: &&Path| path == home || self.boundary.names(path) || self.shown.contains(*path);
        path.ancestors().find(decides).filter(|path| path == home)
    }

    /// Whether the path is in a folder that is named as writable, and so may be a sandbox's work.
    pub(super) fn is_sandboxes(&self, path: &Path) -> bool {
        self.boundary.writable.iter().chain([&self.working]).any(|outer| path.starts_with(outer))
    }

    /// Shows a path that the private home would conceal, and the links on the way to it. Gives
    /// where it leads, unless nothing is there or a sandbox could have chosen that.
    pub(super) fn reveal(&mut self, path: &Path) -> Option<PathBuf> {
        let Trail { links, end } = self.follow(path);
        let home = self.private_home()?.at.clone();
        let is_hidden = self.hidden_by(&end).is_some_and(|cover| cover != home);
        let is_planted = links.iter().any(|link| self.is_sandboxes(link));
        if is_hidden || is_planted || home.starts_with(&end) || !end.exists() {
            return None;
        }
        for path in links.into_iter().chain([end.clone()]) {
            if self.hidden_by(&path) == Some(&home) {
                self.boundary.readable.insert(path);
            }
        }
        Some(end)
    }

    fn check_writable(&self, trail: &Trail, all: &[Trail]) -> Result<(), BoundaryError> {
        let direct = all.iter().filter(|other| other.links.is_empty()).map(|other| &other.end);
        let stays_inside = direct.clone().any(|outer| trail.end.starts_with(outer));
        match trail.links.iter().find(|link| self.is_sandboxes(link)) {
            Some(link) if !stays_inside => Err(BoundaryError::PlantedLink(link.clone())),
            _ if !trail.end.exists() => Err(BoundaryError::Missing(trail.end.clone())),
            _ if self.hidden_by(&trail.end).is_some() => {
                Err(BoundaryError::Hidden(trail.end.clone()))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn add_readable(&mut self, path: PathBuf) {
        if !self.boundary.writable.iter().any(|outer| path.starts_with(outer)) {
            self.boundary.readable.insert(path);
        }
    }

    /// People link single skills and commands into such a folder, so its own links are followed.
    fn add_read_path(&mut self, path: &Path) -> Result<(), Error> {
        let end = self.follow(path).end;
        if self.private_home().is_some_and(|home| home.at.starts_with(&end)) {
            return Err(BoundaryError::WholeHome(end).into());
        }
        for link in self.reveal(path).iter().flat_map(|folder| super::toolchains::links_in(folder))
        {
            self.reveal(&link);
        }
        Ok(())
    }
}
