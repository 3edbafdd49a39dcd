//! What is mounted in the container: the working folder less what is hidden, the share folder, and
//! this binary with the libraries that it needs.

use std::{
    collections::BTreeMap,
    fs, io, mem,
    os::fd::AsFd,
    path::{Path, PathBuf},
};

use super::binary::Binary;
use crate::{
    disk,
    sandbox::{
        Job,
        error::{Attempt, Error},
        places::{CHANNEL, RESOLV_CONF, SHARE},
        stubs::Stubs,
        view::{View, Writes, blank_for, make_place},
    },
};

pub struct Volumes {
    /// By their place in the container.
    mounts: BTreeMap<PathBuf, Volume>,
    stubs: Stubs,
}

impl Drop for Volumes {
    fn drop(&mut self) {
        mem::take(&mut self.stubs).remove();
    }
}

struct Volume {
    source: PathBuf,
    writable: bool,
}

impl Volumes {
    pub fn plan(job: &Job, scratch: &Path) -> Result<Self, Error> {
        let stubs = Stubs::make(&job.view);
        let mut volumes = Self { mounts: BTreeMap::new(), stubs };
        volumes.add_host_paths(&job.view, scratch)?;
        volumes.add_home(&job.view)?;
        let resolver = write_public(scratch.join("resolv.conf"), RESOLV_CONF);
        volumes.add("/etc/resolv.conf", resolver.to("write resolv.conf")?, false);
        // Podman would copy the host's list, and a name in it would never reach init's resolver.
        let hosts = write_public(scratch.join("hosts"), "127.0.0.1 localhost\n::1 localhost\n");
        volumes.add("/etc/hosts", hosts.to("write the list of hosts")?, false);
        volumes.add(SHARE, &job.share, false);
        Ok(volumes)
    }

    pub fn arguments(&self) -> Result<Vec<String>, Error> {
        let argument = |(target, volume): (&PathBuf, &Volume)| {
            let (target, source) = (plain(target)?, plain(&volume.source)?);
            let access = if volume.writable { "" } else { ",readonly" };
            Ok(format!("--mount=type=bind,source={source},target={target}{access}"))
        };
        self.mounts.iter().map(argument).collect()
    }

    fn add(&mut self, target: impl Into<PathBuf>, source: impl Into<PathBuf>, writable: bool) {
        self.mounts.insert(target.into(), Volume { source: source.into(), writable });
    }

    /// Whether the host's own file at this path would be seen through the mounts so far.
    fn exposes(&self, path: &Path) -> bool {
        let nearest = path.ancestors().find_map(|outer| self.mounts.get_key_value(outer));
        nearest.is_some_and(|(target, volume)| *target == volume.source)
    }

    fn add_host_paths(&mut self, view: &View, scratch: &Path) -> Result<(), Error> {
        for path in view.shown.iter().chain([&view.working]).chain(view.boundary.paths()) {
            if !path.is_symlink() {
                self.add(path, path, view.may_write(path));
            } else if let Some(target) = path.canonicalize().ok().filter(|it| view.is_plain(it)) {
                // An engine cannot mount a link, so what it leads to stands in its place.
                self.add(path, target, false);
            }
        }
        // The engine's filter may keep Landlock from the container, so sockets are always covered.
        let mut hidden = view.hidden.clone();
        hidden.retain(|path| !view.replaced.contains_key(path));
        #[cfg(target_os = "linux")]
        hidden.extend(crate::sandbox::linux::sockets::bound()?);
        for (number, path) in hidden.iter().enumerate() {
            if self.exposes(path) && exists(path).to(format!("examine {path:?}"))? {
                let blank = blank(path, scratch.join(number.to_string()), view);
                self.add(path, blank.to(format!("make a cover for {path:?}"))?, false);
            }
        }
        for (path, replacement) in &view.replaced {
            if self.exposes(path) && exists(path).to(format!("examine {path:?}"))? {
                self.add(path, &replacement.with, replacement.writes == Writes::Private);
            }
        }
        for path in view.pinned() {
            match self.exposes(path) && view.may_write(path) && !self.mounts.contains_key(path) {
                // A link that only leads to a credential store is not one that standin follows.
                true if path.is_symlink() && leads_to_policy(path, view) => {
                    return Err(Error::ReplaceableLink(path.to_owned()));
                }
                true if !path.is_symlink() => self.add(path, path, true),
                _ => {}
            }
        }
        for path in &view.read_only {
            if self.exposes(path) {
                self.add(path, path, false);
            }
            let inside = self.mounts.iter_mut().filter(|(target, _)| target.starts_with(path));
            inside.for_each(|(_, volume)| volume.writable = false);
        }
        Ok(())
    }

    /// An engine would make the mount points in it as root, and follow the links that it found.
    fn add_home(&mut self, view: &View) -> Result<(), Error> {
        let Some(home) = view.private_home() else { return Ok(()) };
        let folder = fs::File::open(&home.folder).to("open the private home")?;
        for (path, volume) in &self.mounts {
            let is_outermost = !path.ancestors().skip(1).any(|it| self.mounts.contains_key(it));
            if let Some(inside) = path.strip_prefix(&home.at).ok().filter(|_| is_outermost) {
                make_place(folder.as_fd(), inside, volume.source.is_dir())
                    .to(format!("make a place for {inside:?} in the private home"))?;
            }
        }
        self.add(&home.at, &home.folder, true);
        Ok(())
    }

    /// Mounts this binary, and the socket that leads to standin.
    pub fn add_init(&mut self, binary: &Binary, channel: &Path) {
        binary.files.iter().for_each(|(target, source)| self.add(target, source, false));
        self.add(CHANNEL, channel, false);
    }
}

/// A folder that cannot be examined is an error: the command could unlock it.
fn exists(path: &Path) -> io::Result<bool> {
    match path.try_exists() {
        Err(error) if error.kind() == io::ErrorKind::NotADirectory => Ok(false),
        known => known,
    }
}

fn leads_to_policy(link: &Path, view: &View) -> bool {
    let mut followed = view.read_only.iter().chain(&view.secret_files);
    link.canonicalize().map_or(true, |target| followed.any(|path| path.starts_with(&target)))
}

/// Makes at `cover` what `hidden` is to look like, with mount points for what is shown inside it.
fn blank(hidden: &Path, cover: PathBuf, view: &View) -> io::Result<PathBuf> {
    if !hidden.is_dir() {
        return write_public(cover, blank_for(hidden));
    }
    fs::create_dir(&cover)?;
    for shown in &view.shown {
        let Ok(inside) = shown.strip_prefix(hidden) else { continue };
        if shown.is_dir() {
            fs::create_dir_all(cover.join(inside))?;
        } else if let Some(parent) = inside.parent() {
            fs::create_dir_all(cover.join(parent))?;
            fs::write(cover.join(inside), "")?;
        }
    }
    Ok(cover)
}

fn write_public(path: PathBuf, text: &str) -> io::Result<PathBuf> {
    disk::write_atomically(&path, text.as_bytes(), disk::PUBLIC).map(|()| path)
}

/// A comma in a path would add an option to `--mount`. Quoting is no cure: Podman's Docker API
/// splits the path again.
fn plain(path: &Path) -> Result<&str, Error> {
    let is_plain = |text: &&str| !text.contains(|c: char| c == ',' || c == '"' || c.is_control());
    path.to_str().filter(is_plain).ok_or_else(|| Error::Unmountable(path.to_owned()))
}
