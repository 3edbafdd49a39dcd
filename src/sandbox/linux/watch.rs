//! Notices when the host puts a new file in the place of a covered one, as editors, shells and key
//! rotation do. Linux then drops the mount that covered it.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    io,
    mem::MaybeUninit,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags},
    io::Errno,
};

use crate::sandbox::error::{Attempt, Error};

/// As many events as the kernel queues by default. A flood must not keep them from being handled.
const BATCH: usize = 16384;

pub struct Watch {
    inotify: OwnedFd,
    /// Whether each path's own contents must stay unread.
    paths: BTreeMap<PathBuf, bool>,
    folders: BTreeMap<i32, PathBuf>,
}

pub enum Event {
    /// Something new is at this watched path, or at a folder on the way to it.
    Replaced(PathBuf),
    /// Some process, inside the sandbox or out, opened the host's own file at this secret path.
    Opened(PathBuf),
}

impl Watch {
    pub fn open(paths: BTreeMap<PathBuf, bool>) -> Result<Self, Error> {
        let step = "watch the covered files (raise the limits in `sysctl fs.inotify`)";
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).to(step)?;
        let mut watch = Self { inotify, paths, folders: BTreeMap::new() };
        watch.find_folders().to(step)?;
        Ok(watch)
    }

    /// Watches the folders that now lead to the paths.
    pub fn find_folders(&mut self) -> io::Result<()> {
        let mut wanted = BTreeMap::new();
        for (path, is_secret) in &self.paths {
            for (height, folder) in path.ancestors().enumerate().skip(1) {
                let flags =
                    wanted.entry(folder).or_insert(WatchFlags::CREATE | WatchFlags::MOVED_TO);
                if height == 1 && *is_secret && !path.is_dir() {
                    *flags |= WatchFlags::OPEN;
                }
            }
        }
        for (folder, flags) in wanted {
            match inotify::add_watch(&self.inotify, folder, flags) {
                Ok(number) => _ = self.folders.insert(number, folder.to_owned()),
                // A folder that the user cannot list is not one in which they save files.
                Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// What has happened since the last call, in order. It does not wait.
    pub fn events(&self) -> io::Result<Vec<Event>> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut events = Vec::new();
        // Whoever makes a file opens it as they do.
        let mut just_made = BTreeSet::new();
        for count in 0.. {
            if count > BATCH && reader.is_buffer_empty() {
                break;
            }
            let event = match reader.next() {
                Err(Errno::AGAIN) => break,
                event => event?,
            };
            let kind = event.events();
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
            let path = match self.folders.get(&event.wd()).zip(name) {
                Some((folder, name)) => folder.join(name),
                None if kind.contains(ReadFlags::QUEUE_OVERFLOW) => PathBuf::from("/"),
                None => continue,
            };
            if !kind.contains(ReadFlags::OPEN) {
                events.extend(self.beneath(&path).map(Event::Replaced));
                just_made.extend(kind.contains(ReadFlags::CREATE).then_some(path));
            } else if !just_made.remove(&path) && self.paths.get(&path) == Some(&true) {
                events.push(Event::Opened(path));
            }
        }
        Ok(events)
    }

    fn beneath(&self, folder: &Path) -> impl Iterator<Item = PathBuf> {
        self.paths.keys().filter(move |path| path.starts_with(folder)).cloned()
    }

    /// Completes when one of the paths has been replaced.
    pub async fn first_replaced(self) -> io::Result<PathBuf> {
        let wait = move || loop {
            rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&self, PollFlags::IN)], None))?;
            if let Some(Event::Replaced(path)) = self.events()?.pop() {
                return Ok(path);
            }
        };
        // Not one of the runtime's threads, which it would wait for at its end.
        let (sender, receiver) = tokio::sync::oneshot::channel();
        std::thread::Builder::new().spawn(move || sender.send(wait()))?;
        receiver.await.map_err(io::Error::other)?
    }
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}
