//! Writes the audit log from a thread of its own, so that no request waits for the disk.
//!
//! When lines cannot be written they queue, and are tried again. Once the queue is long the proxy
//! refuses new requests, so nothing is allowed unrecorded. Past twice that, lines are counted as lost.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Write},
    os::{
        fd::AsFd,
        unix::fs::{FileExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::{Condvar, Mutex};

use super::Line;
use crate::disk;

const BATCH_TIME: Duration = Duration::from_millis(100);
const BATCH_BYTES: usize = 128 << 10;
const STUCK_AT: usize = 4 << 20;
const LOST_AT: usize = 2 * STUCK_AT;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
const ROTATE_AT: u64 = 64 << 20;
const ROTATED_FILES: usize = 4;

pub enum AuditTarget {
    /// A log of standin's own, which it keeps from growing without end.
    Rotated(PathBuf),
    Appended(PathBuf),
    Stdout,
}

/// The files of a rotated log, from the oldest to `path` itself. Some may not exist.
pub fn rotated_paths(path: &Path) -> Vec<PathBuf> {
    let old = (1..=ROTATED_FILES).rev().map(|age| path.with_added_extension(age.to_string()));
    old.chain([path.to_owned()]).collect()
}

pub struct Audit(Arc<Shared>);

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    has_work: Condvar,
    has_written: Condvar,
}

#[derive(Default)]
struct Queue {
    text: Vec<u8>,
    /// Bytes and lines that are queued or being written.
    unwritten_bytes: usize,
    unwritten_lines: usize,
    lost_lines: usize,
    is_closing: bool,
}

impl Audit {
    pub fn open(target: AuditTarget) -> io::Result<Self> {
        let file = match &target {
            AuditTarget::Rotated(path) | AuditTarget::Appended(path) => open_log(path)?,
            AuditTarget::Stdout => io::stdout().as_fd().try_clone_to_owned()?.into(),
        };
        let shared = Arc::<Shared>::default();
        let writer = Writer { shared: shared.clone(), file, target };
        std::thread::Builder::new().name("audit".to_owned()).spawn(|| writer.run())?;
        Ok(Self(shared))
    }

    /// Says whether the line was kept.
    pub(super) fn append(&self, line: &Line<'_>) -> bool {
        let mut queue = self.0.queue.lock();
        let before = queue.text.len();
        if queue.unwritten_bytes >= LOST_AT || serde_json::to_writer(&mut queue.text, line).is_err()
        {
            queue.lost_lines += 1;
            return false;
        }
        queue.text.push(b'\n');
        queue.unwritten_bytes += queue.text.len() - before;
        queue.unwritten_lines += 1;
        if before == 0 || (before..queue.text.len()).contains(&BATCH_BYTES) {
            self.0.has_work.notify_one();
        }
        true
    }

    pub fn is_stuck(&self) -> bool {
        self.0.queue.lock().unwritten_bytes >= STUCK_AT
    }

    /// Waits a little for the queue to drain, and gives the number of lines that were never written.
    pub fn close(&self) -> usize {
        let mut queue = self.0.queue.lock();
        queue.is_closing = true;
        self.0.has_work.notify_one();
        self.0.has_written.wait_while_for(
            &mut queue,
            |queue| queue.unwritten_lines > 0,
            CLOSE_TIMEOUT,
        );
        queue.unwritten_lines + queue.lost_lines
    }
}

fn open_log(path: &Path) -> io::Result<File> {
    let mut file = OpenOptions::new().append(true).create(true).mode(disk::PRIVATE).open(path)?;
    // A crash can leave half a line, which must not swallow the next.
    if let Some(last) = file.metadata()?.len().checked_sub(1) {
        let mut byte = [0];
        File::open(path)?.read_exact_at(&mut byte, last)?;
        if byte != *b"\n" {
            file.write_all(b"\n")?;
        }
    }
    Ok(file)
}

struct Writer {
    shared: Arc<Shared>,
    file: File,
    target: AuditTarget,
}

impl Writer {
    fn run(mut self) {
        let mut batch = Vec::new();
        loop {
            let mut queue = self.shared.queue.lock();
            self.shared.has_work.wait_while(&mut queue, |queue| queue.text.is_empty());
            let is_gathering =
                |queue: &mut Queue| queue.text.len() < BATCH_BYTES && !queue.is_closing;
            self.shared.has_work.wait_while_for(&mut queue, is_gathering, BATCH_TIME);
            std::mem::swap(&mut queue.text, &mut batch);
            let lines = queue.unwritten_lines;
            drop(queue);

            self.write(&batch);
            let mut queue = self.shared.queue.lock();
            queue.unwritten_bytes -= batch.len();
            queue.unwritten_lines -= lines;
            drop(queue);
            self.shared.has_written.notify_all();
            batch.clear();
            batch.shrink_to(2 * BATCH_BYTES);
        }
    }

    /// Returns only when all of `text` is written.
    fn write(&mut self, mut text: &[u8]) {
        let mut is_failing = false;
        if let Err(error) = self.rotate() {
            tracing::error!("cannot rotate the audit log: {error}");
        }
        while !text.is_empty() {
            match self.file.write(text) {
                Ok(written) => text = &text[written..],
                Err(error) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        tracing::error!(
                            "cannot write the audit log: {error}. Requests will be refused unless that is mended"
                        );
                    }
                    std::thread::sleep(BATCH_TIME);
                }
            }
        }
    }

    fn rotate(&mut self) -> io::Result<()> {
        if let AuditTarget::Rotated(path) = &self.target
            && self.file.metadata()?.len() >= ROTATE_AT
        {
            // Opened first: if that failed after the renames, each batch would push one more file out.
            let next = path.with_added_extension("next");
            let file = open_log(&next)?;
            for pair in rotated_paths(path).windows(2).filter(|pair| pair[1].exists()) {
                fs::rename(&pair[1], &pair[0])?;
            }
            fs::rename(next, path)?;
            self.file = file;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rotation_that_cannot_open_its_new_file_moves_no_old_one() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("audit");
        let file = open_log(&path).unwrap();
        file.set_len(ROTATE_AT).unwrap();
        let (target, next) = (AuditTarget::Rotated(path.clone()), path.with_extension("next"));
        let mut writer = Writer { shared: Arc::default(), file, target };
        let sizes = || -> Vec<_> {
            rotated_paths(&path).iter().map(|path| Some(path.metadata().ok()?.len())).collect()
        };

        fs::create_dir(&next).unwrap();
        writer.write(b"a\n");
        assert_eq!(sizes(), [None, None, None, None, Some(ROTATE_AT + 2)]);
        fs::remove_dir(&next).unwrap();
        writer.write(b"b\n");
        assert_eq!(sizes(), [None, None, None, Some(ROTATE_AT + 2), Some(2)]);
    }
}
