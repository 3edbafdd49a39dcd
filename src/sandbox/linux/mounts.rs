//! Builds the sandbox's view of the file system, in its own mount namespace.
#![allow(unsafe_code)]

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::CString,
    fs, io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::symlink},
    },
    path::{Path, PathBuf},
};

use rustix::{
    fs::{AtFlags, CWD, FileType, StatxAttributes, StatxFlags},
    mount::{self, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags},
};

use super::{
    SHARE,
    layout::{self, Layer},
};
use crate::sandbox::{
    error::{Attempt, Error},
    places::RESOLV_CONF,
    view::{View, Writes, blank_for, make_place},
};

/// Where the makings of the mounts are kept, until the sandbox's own /dev covers them for good.
const WORKSHOP: &str = "/dev";

/// The user may be root, who can change these without any capability.
const KERNEL_SETTINGS: [&str; 5] =
    ["/proc/bus", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger", "/sys"];

pub fn build(view: &View, share: &Path) -> Result<Covers, Error> {
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    mount::mount_change("/", private).to("detach the mounts from the host's")?;

    // Take hold of all that is to stay in sight before anything is covered.
    let share = copy_of(share).to("open the share folder")?;
    let mut layers = Vec::new();
    for (path, layer) in layout::layers(view) {
        let original = match &layer {
            Layer::Kept => Some(&path),
            Layer::Replaced(replacement) => Some(&replacement.with),
            Layer::Added(with) => Some(with),
            _ => None,
        };
        let original = original.map(|original| copy_of(original)).transpose();
        layers.push((original.to(format!("open {path:?}"))?, path, layer));
    }
    let home = view
        .private_home()
        .map(|home| io::Result::Ok((&home.at, [copy_of(&home.folder)?, copy_of(&home.folder)?])));
    let home = home.transpose().to("open the private home")?;
    if !view.may_write(Path::new("/")) {
        make_read_only(Path::new("/"), libc::AT_RECURSIVE).to("make the host's files read-only")?;
    }
    let workshop = Workshop::open(view)?;

    let mut read_only = vec![PathBuf::from(SHARE)];
    for (original, path, layer) in &layers {
        let laid = match (layer, original) {
            (_, Some(original)) => attach_anew(original, path),
            (Layer::Link(target), _) => make_parents(path).and_then(|()| symlink(target, path)),
            (Layer::Private, _) => fs::create_dir_all(path).and_then(|()| empty_folder(path)),
            (_, None) if path.is_dir() => empty_folder(path),
            (_, None) => workshop.cover(path, blank_for(path)),
        };
        laid.to(format!("mount {path:?}"))?;
        if *layer == Layer::Kept && !view.may_write(path) {
            make_read_only(path, libc::AT_RECURSIVE).to(format!("make {path:?} read-only"))?;
        }
        let refuses_writes = match layer {
            Layer::Replaced(replacement) => replacement.writes == Writes::Refused,
            _ => *layer == Layer::Hidden,
        };
        read_only.extend(refuses_writes.then(|| path.clone()));
    }
    attach_anew(&share, Path::new(SHARE)).to("mount the share folder")?;
    furnish_dev().to("furnish /dev")?;
    replace_resolver(&workshop).to("replace the resolver's settings")?;

    // What is kept inside a hidden folder stays writable.
    for path in read_only {
        make_read_only(&path, 0).to(format!("make {path:?} read-only"))?;
    }
    let mut covers = Covers { workshop, spares: BTreeMap::new() };
    for path in view.read_only.iter().filter(|path| path.exists()) {
        protect(path).to(format!("make {path:?} read-only"))?;
        covers.spares.insert(path.clone(), None);
    }
    for (_, path, layer) in &layers {
        if matches!(layer, Layer::Hidden | Layer::Replaced(_)) {
            let spare = covers.workshop.keep_spare(path).to(format!("mount {path:?}"))?;
            covers.spares.insert(path.clone(), Some(spare));
        }
    }
    if let Some((at, home)) = home {
        let paths = layers.iter().map(|(_, path, _)| path.as_path());
        move_into_home(at, home, paths, &covers.workshop)?;
    }
    // The folder that init started in lies beneath the new mounts.
    std::env::set_current_dir(&view.working).to("enter the working folder")?;
    Ok(covers)
}

/// Puts the private home at `at`, and carries over what has been laid there. Until now that was
/// an empty folder, in which no other sandbox could swap a folder for a link between two steps.
fn move_into_home<'a>(
    at: &Path,
    [twin, home]: [OwnedFd; 2],
    layers: impl Iterator<Item = &'a Path>,
    workshop: &Workshop,
) -> Result<(), Error> {
    let mut carried: Vec<(&Path, OwnedFd)> = Vec::new();
    for inside in layers.filter_map(|path| path.strip_prefix(at).ok()).skip(1) {
        if !carried.iter().any(|(outer, _)| inside.starts_with(outer)) {
            carried.push((inside, copy_of(&at.join(inside)).to(format!("open {inside:?}"))?));
        }
    }
    let attach_in = |home: &OwnedFd, inside: &Path, copy: &OwnedFd| {
        let place = make_place(home.as_fd(), inside, is_folder(copy)?)?;
        let flags =
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        io::Result::Ok(mount::move_mount(copy, "", place, "", flags)?)
    };
    let step =
        |inside| format!("mount {inside:?} in the private home (move aside what it has there)");

    // The folders on the way are pinned in a twin, which the home then covers.
    let on_the_way = carried.iter().flat_map(|(inside, _)| inside.ancestors().skip(1));
    let on_the_way: BTreeSet<_> = on_the_way.filter(|folder| folder.parent().is_some()).collect();
    attach(&twin, at).to("mount the private home")?;
    for folder in on_the_way.into_iter().rev() {
        let pin = copy_in(workshop.0.as_fd(), Path::new("folder"));
        pin.and_then(|pin| attach_in(&twin, folder, &pin)).to(step(folder))?;
    }
    attach(&home, at).to("mount the private home")?;
    carried.iter().try_for_each(|(inside, copy)| attach_in(&home, inside, copy).to(step(inside)))
}

/// Call this from the process namespace that /proc is to show.
pub fn mount_proc() -> Result<(), Error> {
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    mount::mount("proc", "/proc", "proc", flags, None).to("mount /proc")?;
    let mut settings = KERNEL_SETTINGS.map(Path::new).into_iter().filter(|path| path.exists());
    settings.try_for_each(|path| protect(path).to(format!("make {path:?} read-only")))
}

/// The mounts that stand on the host's files, and the means to make each again. It leads past them
/// all, so no process of the sandbox may keep it.
pub struct Covers {
    workshop: Workshop,
    /// The name of each one's twin in the workshop. A path that is only read-only has none.
    spares: BTreeMap<PathBuf, Option<PathBuf>>,
}

impl Covers {
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.spares.keys().map(PathBuf::as_path)
    }

    /// Covers what is now at `path`, unless it is covered or nothing is there.
    pub fn restore(&self, path: &Path) -> io::Result<()> {
        let found = rustix::fs::statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty());
        if !found.is_ok_and(|it| !it.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)) {
            return Ok(());
        }
        let restored = match self.spares.get(path).and_then(Option::as_ref) {
            Some(spare) => copy_in(self.as_fd(), spare).and_then(|it| attach(&it, path)),
            None => protect(path),
        };
        // It may have gone again since.
        restored.or_else(|error| match error.kind() {
            io::ErrorKind::NotFound => Ok(()),
            _ => Err(error),
        })
    }
}

impl AsFd for Covers {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.workshop.0.as_fd()
    }
}

struct Workshop(OwnedFd);

impl Workshop {
    /// Also pins the paths that must keep their names. The kernel refuses to rename or remove what
    /// is a mount point anywhere in the namespace, so that is done in a copy of the tree that nobody
    /// can reach. In the real tree, every rename across one of them would fail too.
    fn open(view: &View) -> Result<Self, Error> {
        let pinned = view.pinned();
        let tree = copy_of(Path::new("/")).to("copy the mounts")?;
        let [root, folder, file] =
            ["root", "folder", "file"].map(|name| Path::new(WORKSHOP).join(name));
        empty_folder(Path::new(WORKSHOP))
            .and_then(|()| attach_anew(&tree, &root))
            .and_then(|()| fs::create_dir(&folder))
            .and_then(|()| fs::write(&file, ""))
            .to("mount a temporary file system")?;
        // The deepest first, since a pin covers what is beneath it.
        for path in pinned.into_iter().rev() {
            let twin = root.join(path.strip_prefix("/").unwrap_or(path));
            let pin = if twin.is_symlink() { &file } else { &folder };
            copy_of(pin).and_then(|pin| attach(&pin, &twin)).to(format!("pin {path:?}"))?;
        }
        Ok(Self(fs::File::open(WORKSHOP).to("open a temporary file system")?.into()))
    }

    /// Mounts a new file with this text over `path`.
    fn cover(&self, path: &Path, text: &str) -> io::Result<()> {
        let (_, file) = tempfile::NamedTempFile::new_in(self.path())?.keep()?;
        fs::write(&file, text)?;
        attach(&copy_of(&file)?, path)
    }

    /// Mounts here a twin of what is mounted at `path`, and gives its name.
    fn keep_spare(&self, path: &Path) -> io::Result<PathBuf> {
        let folder = tempfile::tempdir_in(self.path())?.keep();
        attach_anew(&copy_of(path)?, &folder.join("spare"))?;
        Ok(Path::new(folder.file_name().unwrap_or_default()).join("spare"))
    }

    fn path(&self) -> String {
        format!("/proc/self/fd/{}", self.0.as_raw_fd())
    }
}

fn furnish_dev() -> io::Result<()> {
    for folder in ["/dev/pts", "/dev/shm"] {
        fs::create_dir_all(folder)?;
    }
    // Terminals of its own: the user's others could be read for keystrokes.
    let flags = MountFlags::NOSUID | MountFlags::NOEXEC;
    mount::mount("devpts", "/dev/pts", "devpts", flags, c"ptmxmode=0666")?;
    for (target, link) in [
        ("pts/ptmx", "/dev/ptmx"),
        ("/proc/self/fd", "/dev/fd"),
        ("/proc/self/fd/0", "/dev/stdin"),
        ("/proc/self/fd/1", "/dev/stdout"),
        ("/proc/self/fd/2", "/dev/stderr"),
    ] {
        symlink(target, link)?;
    }
    Ok(())
}

/// Sends every look-up to init's resolver, past the host's daemons and its list of hosts.
fn replace_resolver(workshop: &Workshop) -> io::Result<()> {
    let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let hosts = format!("127.0.0.1 localhost {name}\n::1 localhost\n");
    let switch = fs::read_to_string("/etc/nsswitch.conf").unwrap_or_default();
    let others = switch.lines().filter(|line| !line.trim_start().starts_with("hosts:"));
    let switch = others.chain(["hosts: files dns\n"]).collect::<Vec<_>>().join("\n");

    for (path, text) in
        [("/etc/resolv.conf", RESOLV_CONF), ("/etc/hosts", &hosts), ("/etc/nsswitch.conf", &switch)]
    {
        // Without the file, the C library's defaults are the same.
        if fs::symlink_metadata(path).is_ok() {
            workshop.cover(Path::new(path), text)?;
        }
    }
    Ok(())
}

fn empty_folder(path: &Path) -> io::Result<()> {
    // In a sticky folder, the kernel would refuse `> /dev/null` to all but its owner.
    let mode = if path.ends_with("tmp") { c"mode=1777" } else { c"mode=755" };
    Ok(mount::mount("tmpfs", path, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, mode)?)
}

/// A detached copy of `path` and the mounts beneath it. A link is copied, not followed.
fn copy_of(path: &Path) -> io::Result<OwnedFd> {
    copy_in(CWD, path)
}

fn copy_in(folder: BorrowedFd, path: &Path) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
    Ok(mount::open_tree(folder, path, flags | OpenTreeFlags::AT_RECURSIVE)?)
}

/// Mounts on `path` itself, even if it is a symbolic link.
fn attach(copy: &OwnedFd, path: &Path) -> io::Result<()> {
    Ok(mount::move_mount(copy, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

/// Makes the mount point first, if there is none.
fn attach_anew(copy: &OwnedFd, path: &Path) -> io::Result<()> {
    if is_folder(copy)? {
        fs::create_dir_all(path)?;
    } else if !path.exists() {
        make_parents(path)?;
        fs::File::create_new(path)?;
    }
    attach(copy, path)
}

fn is_folder(copy: &OwnedFd) -> io::Result<bool> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(copy)?.st_mode).is_dir())
}

fn make_parents(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// Leaves `path` in sight, read-only.
fn protect(path: &Path) -> io::Result<()> {
    attach(&copy_of(path)?, path)?;
    make_read_only(path, libc::AT_RECURSIVE)
}

/// A remount would have to repeat the mount's locked flags, and cannot reach the mounts beneath.
fn make_read_only(path: &Path, flags: libc::c_int) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    let change = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    let size = size_of_val(&change);
    // SAFETY: the call reads the string and `size` bytes of `change`, and both outlive it.
    match unsafe {
        libc::syscall(libc::SYS_mount_setattr, libc::AT_FDCWD, path.as_ptr(), flags, &change, size)
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
