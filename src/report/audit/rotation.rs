//! Bounds the log in the state folder, in a way that lets no flood of refusals erase what was done.
//!
//! The newest lines of every kind are in the log and its numbered files. The oldest of those is
//! sifted before it is deleted: lines of requests that went out move to an archive for their kind,
//! where only newer lines of that same kind can push them out.

use std::{
    fs::{self, File},
    io::{self, BufReader, BufWriter, Write},
    path::{Path, PathBuf},
    thread::{self, JoinHandle},
};

use crate::{
    disk::{appending, end_torn_line},
    report::{Decision, Line, line::read_line},
};

pub const ROTATE_AT: u64 = 64 << 20;
const ROTATED_FILES: usize = 4;
/// The extension of the file that waits to be sifted.
const EXPIRED: &str = "expired";

/// Each is the extension of its archive.
const KINDS: [&str; 2] = [ALLOWED, INTERRUPTED];
const ALLOWED: &str = "allowed";
/// Requests that may have reached their host before they failed or were cut off. They are cheap to
/// cause, so they do not share an archive with allowed ones.
const INTERRUPTED: &str = "interrupted";

fn kind(line: &Line<'_>) -> Option<&'static str> {
    let was_under_way = !line.services.is_empty()
        || line.status.is_some_and(|status| status < 400) && line.bytes_up > 0
        || matches!(
            line.reason.as_deref(),
            Some("abandoned" | "upstream_failed" | "unscannable_reply")
        );
    match line.decision {
        Decision::Allow => Some(ALLOWED),
        Decision::Deny | Decision::Error => was_under_way.then_some(INTERRUPTED),
    }
}

/// The files of a rotated log, from the oldest to `path` itself. Some may not exist.
pub fn rotated_paths(path: &Path) -> Vec<PathBuf> {
    let old = (1..=ROTATED_FILES).rev().map(|age| path.with_added_extension(age.to_string()));
    old.chain([path.to_owned()]).collect()
}

/// The files with lines from before those of [`rotated_paths`], oldest first within each kind.
pub fn archived_paths(path: &Path) -> Vec<PathBuf> {
    let archives = KINDS.into_iter().flat_map(|kind| archive_paths(path, kind));
    archives.chain([path.with_added_extension(EXPIRED)]).collect()
}

fn archive_paths(path: &Path, kind: &str) -> [PathBuf; 2] {
    let newer = path.with_added_extension(kind);
    [newer.with_added_extension("1"), newer]
}

#[derive(Default)]
pub struct Rotation {
    /// Sifting has a thread of its own, or a busy proxy's queue would fill meanwhile.
    sifting: Option<JoinHandle<io::Result<()>>>,
}

impl Rotation {
    /// Moves each file one place on, and gives the new one at `path`.
    pub fn rotate(&mut self, path: &Path) -> io::Result<File> {
        // Whatever a failure or an earlier process left unsifted is sifted now, or stops the rotation.
        let _ = self.sifting.take().map(JoinHandle::join);
        sift(path)?;
        // Opened first: if that failed after the renames, each batch would push one more file out.
        let next = path.with_added_extension("next");
        let file = appending().open(&next)?;
        let places = [vec![path.with_added_extension(EXPIRED)], rotated_paths(path)].concat();
        for pair in places.windows(2).filter(|pair| pair[1].exists()) {
            fs::rename(&pair[1], &pair[0])?;
        }
        fs::rename(next, path)?;
        let path = path.to_owned();
        self.sifting = thread::Builder::new().name("sift".into()).spawn(move || sift(&path)).ok();
        Ok(file)
    }
}

/// Archives what is worth keeping of the expired file, and only then deletes it.
fn sift(path: &Path) -> io::Result<()> {
    let expired = path.with_added_extension(EXPIRED);
    let mut lines = match File::open(&expired) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        opened => BufReader::new(opened?),
    };
    let mut sifted = Vec::new();
    for kind in KINDS {
        let part = path.with_added_extension(kind).with_added_extension("part");
        let file = appending().open(&part)?;
        file.set_len(0)?;
        sifted.push((kind, part, BufWriter::new(file)));
    }
    let mut text = Vec::new();
    while read_line(&mut lines, &mut text)? {
        let found = serde_json::from_slice(&text).ok().as_ref().and_then(kind);
        if let Some((.., file)) = sifted.iter_mut().find(|(kind, ..)| found == Some(kind)) {
            file.write_all(&text)?;
        }
        text.clear();
    }
    sifted.iter_mut().try_for_each(|(.., file)| file.flush())?;
    sifted.iter().try_for_each(|(kind, part, _)| archive(part, archive_paths(path, kind)))?;
    fs::remove_file(expired)
}

/// Moves the lines of `part` to the end of an archive.
fn archive(part: &Path, [older, newer]: [PathBuf; 2]) -> io::Result<()> {
    let (adding, held) = (part.metadata()?.len(), newer.metadata().map_or(0, |file| file.len()));
    if adding == 0 {
        return fs::remove_file(part);
    } else if held == 0 {
        return fs::rename(part, newer);
    } else if held + adding > ROTATE_AT {
        return fs::rename(&newer, older).and_then(|()| fs::rename(part, newer));
    }
    let mut file = appending().open(&newer)?;
    end_torn_line(&file, &newer)?;
    io::copy(&mut File::open(part)?, &mut file).inspect_err(|_| drop(file.set_len(held)))?;
    fs::remove_file(part)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Reader;

    fn line(number: u64, decision: &str, reason: &str) -> String {
        format!(
            r#"{{"time":"t","decision":"{decision}","reason":"{reason}","services":[],"bytes_up":0,"bytes_down":0,"ms":{number}}}"#
        ) + "\n"
    }

    fn fill_and_rotate(path: &Path, text: &str) {
        fs::write(path, text).unwrap();
        let mut rotation = Rotation::default();
        rotation.rotate(path).unwrap();
        rotation.sifting.unwrap().join().unwrap().unwrap();
    }

    fn numbers(path: &Path) -> Vec<u64> {
        let mut reader = Reader::open(path).unwrap();
        std::iter::from_fn(|| reader.next(|line| line.ms).unwrap()).collect()
    }

    #[test]
    fn requests_that_went_out_outlast_any_number_of_other_lines() {
        let folder = tempfile::tempdir().unwrap();
        let path = &folder.path().join("audit");
        let refusal = line(0, "deny", "host_not_allowed");
        fill_and_rotate(path, &(line(1, "allow", "") + &line(3, "error", "abandoned")));
        fill_and_rotate(path, &(refusal.clone() + "torn\n" + &line(2, "allow", "")));
        for _ in 0..20 {
            fill_and_rotate(path, &(refusal.clone() + &line(0, "error", "bad_request")));
        }
        assert_eq!(numbers(path), [1, 2, 3, 0, 0, 0, 0, 0, 0, 0, 0]);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 7);
    }

    #[test]
    fn a_full_archive_turns_over_and_leaves_the_other_kind_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = &folder.path().join("audit");
        let ([_, allowed], [older, newer]) = KINDS.map(|kind| archive_paths(path, kind)).into();
        fs::write(allowed, line(1, "allow", "")).unwrap();
        fs::write(&older, line(2, "error", "abandoned")).unwrap();
        File::create(&newer).unwrap().set_len(ROTATE_AT).unwrap();
        // As a process leaves it that ends while sifting.
        fs::write(path.with_extension(EXPIRED), line(3, "error", "abandoned")).unwrap();
        fs::write(newer.with_added_extension("part"), "{").unwrap();
        fill_and_rotate(path, "");
        assert_eq!(older.metadata().unwrap().len(), ROTATE_AT);
        assert_eq!(numbers(path), [1, 3]);
    }

    #[test]
    fn a_rotation_that_cannot_open_a_file_loses_no_old_one() {
        for blocked in ["next", "allowed.part"] {
            let folder = tempfile::tempdir().unwrap();
            let path = &folder.path().join("audit");
            fs::write(path.with_extension(EXPIRED), line(1, "allow", "")).unwrap();
            fs::write(path.with_extension("4"), line(2, "deny", "")).unwrap();
            fs::write(path, line(3, "deny", "")).unwrap();
            fs::create_dir(path.with_extension(blocked)).unwrap();
            assert!(Rotation::default().rotate(path).is_err());
            assert_eq!(numbers(path), [1, 2, 3]);
        }
    }
}
