//! The folder in which every proxy with one state folder records what each period has spent.
//!
//! A call has a file of its own, written before it is sent and locked while it lasts. Whoever next
//! finds the file unlocked adds it to `spent.json`. So a call that ended and one whose proxy was
//! killed take the same path, and settling waits for nobody.

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use super::ledger::{Claim, Standing};
use crate::{
    disk,
    policy::{Amount, Period},
};

const SPENT: &str = "spent.json";
const CALL: &str = "call-";
const MAX_FILE: u64 = 64 << 10;
/// A call's record is padded to this, so that settling needs no more room on the disk.
const RECORD: usize = 320;

pub struct Folder(pub PathBuf);

/// The folder, brought up to date and closed to others until this is dropped.
pub struct Book<'f> {
    folder: &'f Path,
    spent: BTreeMap<Period, Window>,
    held: Amount,
    _lock: File,
}

#[derive(Default, Serialize, Deserialize)]
struct Window {
    /// In seconds since 1970.
    start: u64,
    spent: Amount,
}

#[derive(Serialize, Deserialize)]
struct Record {
    time: SystemTime,
    /// Counts while the file is locked.
    most: Amount,
    /// Counts once it is not.
    charge: Amount,
}

pub struct HoldFile(File);

impl Folder {
    pub fn open(&self, now: SystemTime) -> io::Result<Book<'_>> {
        disk::private_folder(&self.0)?;
        let lock = File::open(&self.0)?;
        lock.lock()?;
        let spent = match disk::read_text(&self.0.join(SPENT), MAX_FILE) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => BTreeMap::new(),
            text => serde_json::from_str(&text?)?,
        };
        let mut book = Book { folder: &self.0, spent, held: Amount::default(), _lock: lock };
        for period in Period::ALL {
            let (window, start) = (book.spent.entry(period).or_default(), period.window(now).start);
            // A clock that is set back gives nothing back.
            if window.start < start {
                *window = Window { start, spent: Amount::default() };
            }
        }
        book.collect_calls().map(|()| book)
    }
}

impl Book<'_> {
    pub fn standing(&self, period: Period) -> Standing {
        Standing { spent: self.spent[&period].spent, held: self.held }
    }

    pub fn hold(self, claim: Claim, time: SystemTime) -> io::Result<HoldFile> {
        let file = tempfile::Builder::new().prefix(CALL).tempfile_in(self.folder)?;
        file.as_file().lock()?;
        Record { time, most: claim.most, charge: claim.if_lost }.write(file.as_file())?;
        Ok(HoldFile(file.keep()?.0))
    }

    fn collect_calls(&mut self) -> io::Result<()> {
        let mut ended = Vec::new();
        for entry in fs::read_dir(self.folder)? {
            let entry = entry?;
            if !entry.file_name().to_string_lossy().starts_with(CALL) {
                continue;
            }
            let is_under_way = match File::open(entry.path())?.try_lock_shared() {
                Ok(()) => false,
                Err(TryLockError::WouldBlock) => true,
                Err(TryLockError::Error(error)) => return Err(error),
            };
            let text = disk::read(&entry.path(), MAX_FILE)?;
            // An empty one's proxy died before it sent the call.
            if !text.is_empty() {
                self.count(&serde_json::from_slice(&text)?, is_under_way);
            }
            ended.extend((!is_under_way).then(|| entry.path()));
        }
        if !ended.is_empty() {
            // The folder keeps it private, and a call should not wait for the disk.
            let text = serde_json::to_vec(&self.spent)?;
            disk::write_atomically(&self.folder.join(SPENT), &text, disk::PUBLIC)?;
        }
        ended.iter().try_for_each(fs::remove_file)
    }

    fn count(&mut self, call: &Record, is_under_way: bool) {
        if is_under_way {
            return self.held = self.held.plus(call.most);
        }
        for (period, window) in &mut self.spent {
            if period.window(call.time).start >= window.start {
                window.spent = window.spent.plus(call.charge);
            }
        }
    }
}

impl HoldFile {
    pub fn settle(self, charge: Amount, time: SystemTime) -> io::Result<()> {
        Record { time, most: charge, charge }.write(&self.0)?;
        // Closing is not enough while a child that is being started has the descriptor.
        self.0.unlock()
    }
}

impl Record {
    fn write(&self, file: &File) -> io::Result<()> {
        file.write_all_at(format!("{:RECORD$}", serde_json::to_string(self)?).as_bytes(), 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tokens(tokens: u64) -> Amount {
        Amount { tokens, nano_usd: 0 }
    }

    #[test]
    fn a_call_counts_in_the_periods_in_which_it_ended_and_a_lost_one_as_its_estimate() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = Folder(scratch.path().join("budget"));
        let at = |time| humantime::parse_rfc3339(time).unwrap();
        let (tuesday, wednesday) = (at("2026-12-29T23:59:00Z"), at("2026-12-30T00:01:00Z"));
        let claim = Claim { most: tokens(1000), if_lost: tokens(100) };
        let hold = || folder.open(tuesday).unwrap().hold(claim, tuesday).unwrap();
        let standing = |now, period| {
            let Standing { spent, held } = folder.open(now).unwrap().standing(period);
            (spent.tokens, held.tokens)
        };

        let (first, lost, late) = (hold(), hold(), hold());
        assert_eq!(standing(tuesday, Period::Day), (0, 3000));
        first.settle(tokens(7), tuesday).unwrap();
        lost.0.unlock().unwrap();
        assert_eq!(standing(tuesday, Period::Day), (107, 1000));
        late.settle(tokens(20), wednesday).unwrap();
        assert_eq!(standing(wednesday, Period::Day), (20, 0));
        assert_eq!(standing(wednesday, Period::Week), (127, 0));
        assert_eq!(standing(tuesday, Period::Day), (20, 0));
        assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 1);
    }
}
