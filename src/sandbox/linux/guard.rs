//! Puts back the covers that Linux drops during a run. The maker of the namespaces does this: it
//! keeps the power to mount, and is not among the processes that the command can see or signal.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    os::fd::{AsFd, AsRawFd, RawFd},
    path::PathBuf,
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    process::{Pid, PidfdFlags, pidfd_open},
};

use super::{
    mounts::Covers,
    watch::{Event, Watch},
};
use crate::sandbox::{Error, View, error::Attempt};

pub struct Guard {
    covers: Covers,
    watch: Watch,
}

impl Guard {
    pub fn new(covers: Covers, view: &View) -> Result<Self, Error> {
        let paths = covers.paths().map(|path| (path.to_owned(), view.hidden.contains(path)));
        let paths: BTreeMap<_, _> = paths.collect();
        let watch = Watch::open(paths.clone())?;
        // For what was replaced before the watch began.
        for path in paths.keys() {
            covers.restore(path).to(format!("mount {path:?}"))?;
        }
        Ok(Self { covers, watch })
    }

    pub fn descriptors(&self) -> [RawFd; 2] {
        [self.covers.as_fd().as_raw_fd(), self.watch.as_fd().as_raw_fd()]
    }

    /// Returns when `init` has ended, or with the reason why the run must stop.
    pub fn keep_until_end_of(&mut self, init: Pid) -> Result<(), Error> {
        let step = "watch the covered files";
        let init = pidfd_open(init, PidfdFlags::empty()).to(step)?;
        loop {
            let mut ready = [self.watch.as_fd(), init.as_fd()]
                .map(|descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN));
            rustix::io::retry_on_intr(|| poll(&mut ready, None)).to(step)?;
            let has_ended = !ready[1].revents().is_empty();
            if let Some(path) = self.mend().to(step)? {
                return Err(Error::Uncovered(path));
            }
            if has_ended {
                return Ok(());
            }
        }
    }

    /// Gives a path that could not be covered again, or that was opened before it had been.
    fn mend(&mut self) -> io::Result<Option<PathBuf>> {
        let mut just_mended = BTreeSet::new();
        loop {
            let (mut bare, mut opened) = (BTreeSet::new(), None);
            for event in self.watch.events()? {
                match event {
                    Event::Replaced(path) => _ = bare.insert(path),
                    Event::Opened(path) if bare.contains(&path) || just_mended.contains(&path) => {
                        opened = Some(path);
                    }
                    Event::Opened(_) => {}
                }
            }
            if bare.is_empty() {
                return Ok(opened);
            }
            let mut stopping = opened;
            for path in &bare {
                if self.covers.restore(path).is_err() {
                    stopping = Some(path.clone());
                }
            }
            if stopping.is_some() {
                return Ok(stopping);
            }
            // A new folder can be filled before it is watched.
            self.watch.find_folders()?;
            bare.iter().try_for_each(|path| self.covers.restore(path))?;
            just_mended = bare;
        }
    }
}
