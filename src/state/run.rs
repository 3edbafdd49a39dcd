//! The folder of one `standin run`: its record, audit log and control socket.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use super::{Lock, State, StateError};
use crate::disk;

const RUNS: &str = "runs";
const RECORD: &str = "run.json";
/// Beyond this many, a new run deletes the oldest that have ended.
const MAX_KEPT: usize = 200;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    pub id: String,
    pub command: Vec<String>,
    pub policies: Vec<String>,
    /// When it began, in RFC 3339 and UTC.
    pub time: String,
    /// The exit status. There is none while it runs, or if standin was killed.
    pub status: Option<u8>,
}

/// A run under way. Its folder is locked, which is how others can tell.
pub struct Run {
    pub folder: PathBuf,
    record: Record,
    _lock: Lock,
}

impl Run {
    pub fn begin(
        state: &State,
        command: Vec<String>,
        policies: Vec<String>,
    ) -> Result<Self, StateError> {
        let old = folders(state.path());
        for folder in old.iter().rev().skip(MAX_KEPT - 1).filter(|folder| !is_live(folder)) {
            let _ = fs::remove_dir_all(folder);
        }
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let digits: String = time.chars().filter(char::is_ascii_digit).collect();
        let id =
            format!("{}-{}-{}-{}", &digits[..8], &digits[8..14], &digits[14..], std::process::id());
        let folder = state.path().join(RUNS).join(&id);
        disk::private_folder(&folder).map_err(|error| StateError::Io(folder.clone(), error))?;
        let run = Self {
            _lock: Lock::take(&folder)?,
            folder,
            record: Record { id, command, policies, time, status: None },
        };
        run.write().map(|()| run)
    }

    pub fn end(mut self, status: u8) -> Result<(), StateError> {
        self.record.status = Some(status);
        self.write()
    }

    fn write(&self) -> Result<(), StateError> {
        let path = self.folder.join(RECORD);
        // The folder keeps it private, and the start of a run should not wait for the disk.
        (serde_json::to_vec(&self.record).map_err(io::Error::from))
            .and_then(|json| disk::write_atomically(&path, &json, disk::PUBLIC))
            .map_err(|error| StateError::Io(path, error))
    }
}

/// The folders of the runs in a state folder, oldest first. Whatever else is there is not ours to delete.
pub fn folders(state: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(state.join(RUNS)).into_iter().flatten().flatten();
    let mut folders: Vec<_> = entries
        .filter(|entry| is_id(&entry.file_name().to_string_lossy()))
        .map(|entry| entry.path())
        .collect();
    folders.sort();
    folders
}

fn is_id(name: &str) -> bool {
    let lengths: Vec<_> = name.split('-').map(str::len).collect();
    matches!(lengths[..], [8, 6, 3, _])
        && name.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-')
}

pub fn record(folder: &Path) -> io::Result<Record> {
    Ok(serde_json::from_slice(&fs::read(folder.join(RECORD))?)?)
}

pub fn is_live(folder: &Path) -> bool {
    fs::File::open(folder).is_ok_and(|folder| folder.try_lock_shared().is_err())
}
