//! Bounds a log of plain messages, which the sandbox can cause without end.

use std::{
    fs::{self, File},
    path::Path,
};

const MAX_SIZE: u64 = 8 << 20;

/// Once `log`, which is open for appending, is full, moves its text to `PATH.1`. It stays the same
/// file, so that its writers and `tail -f` go on. No one may write it meanwhile.
pub fn keep_short(log: &File, path: &Path) {
    if log.metadata().is_ok_and(|log| log.len() >= MAX_SIZE) {
        // It is emptied even if the copy fails, as on a full disk: the audit log is the record.
        let _ = fs::copy(path, path.with_added_extension("1"));
        let _ = log.set_len(0);
    }
}
