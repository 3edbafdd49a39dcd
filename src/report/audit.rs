//! Writes the audit log from a thread of its own, so that no request waits for the disk.
//!
//! When lines cannot be written they queue, and are tried again. Once the queue is long the proxy
//! refuses new requests, so nothing is allowed unrecorded. Past twice that, lines are counted as lost.

mod file;
mod rotation;

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use parking_lot::{Condvar, Mutex};

use self::file::LogFile;
pub(super) use self::rotation::{archived_paths, rotated_paths};
use super::{Decision, Line};

const BATCH_TIME: Duration = Duration::from_millis(100);
const BATCH_BYTES: usize = 128 << 10;
const STUCK_AT: usize = 4 << 20;
const LOST_AT: usize = 2 * STUCK_AT;
/// Refusals go on while the log is stuck, and must leave room for the requests under way.
const ALLOWED_LOST_AT: usize = 3 * STUCK_AT;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

pub enum AuditTarget {
    /// A log of standin's own, which it keeps from growing without end.
    Rotated(PathBuf),
    Appended(PathBuf),
    Stdout,
}

#[derive(Clone)]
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
    /// Whether the writer is to look at the file's name, though it may have no line to write.
    is_check_due: bool,
    was_deleted: bool,
}

impl Audit {
    pub fn open(target: AuditTarget) -> io::Result<Self> {
        let file = LogFile::open(&target)?;
        let shared = Arc::<Shared>::default();
        let writer = Writer { shared: shared.clone(), file };
        std::thread::Builder::new().name("audit".to_owned()).spawn(|| writer.run())?;
        Ok(Self(shared))
    }

    /// Says whether the line was kept.
    pub(super) fn append(&self, line: &Line<'_>) -> bool {
        let mut queue = self.0.queue.lock();
        let before = queue.text.len();
        let room = if line.decision == Decision::Allow { ALLOWED_LOST_AT } else { LOST_AT };
        if queue.unwritten_bytes >= room || serde_json::to_writer(&mut queue.text, line).is_err() {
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

    /// If the file was renamed or deleted, lets go of it now rather than at the next line.
    pub fn reopen(&self) {
        self.0.queue.lock().is_check_due = true;
        self.0.has_work.notify_one();
    }

    pub fn is_stuck(&self) -> bool {
        self.0.queue.lock().unwritten_bytes >= STUCK_AT
    }

    /// Waits a little for the queue to drain, and gives the number of lines that were never written.
    pub fn close(&self) -> usize {
        let mut queue = self.0.queue.lock();
        (queue.is_closing, queue.is_check_due) = (true, true);
        self.0.has_work.notify_one();
        self.0.has_written.wait_while_for(
            &mut queue,
            |queue| queue.unwritten_lines > 0 || queue.is_check_due,
            CLOSE_TIMEOUT,
        );
        // Under `run`, what was said at the time did not reach the terminal.
        if queue.was_deleted {
            tracing::warn!("the audit log was deleted while in use, so it lacks earlier lines");
        }
        queue.unwritten_lines + queue.lost_lines
    }
}

struct Writer {
    shared: Arc<Shared>,
    file: LogFile,
}

impl Writer {
    fn run(mut self) {
        let mut batch = Vec::new();
        loop {
            let mut queue = self.shared.queue.lock();
            let is_idle = |queue: &mut Queue| queue.text.is_empty() && !queue.is_check_due;
            self.shared.has_work.wait_while(&mut queue, is_idle);
            let is_gathering = |queue: &mut Queue| {
                queue.text.len() < BATCH_BYTES && !queue.is_closing && !queue.is_check_due
            };
            self.shared.has_work.wait_while_for(&mut queue, is_gathering, BATCH_TIME);
            std::mem::swap(&mut queue.text, &mut batch);
            let (lines, is_check_due) = (queue.unwritten_lines, queue.is_check_due);
            drop(queue);

            if is_check_due && let Err(error) = self.file.follow_name() {
                tracing::error!("cannot write the audit log: {error}");
            }
            self.write(&batch);
            let mut queue = self.shared.queue.lock();
            queue.is_check_due &= !is_check_due;
            queue.was_deleted = self.file.was_deleted;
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
        if !text.is_empty() {
            self.file.rotate_if_full();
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
}
