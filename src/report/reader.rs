//! Reads an audit log back, a line at a time, and follows it as it grows and is rotated.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, BufReader, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use super::{
    Line,
    audit::{archived_paths, rotated_paths},
    line::read_line,
};
use crate::disk::identity;

#[derive(Default)]
pub struct Reader {
    /// Where to look for more once `files` are read. A stream has no such place.
    path: Option<PathBuf>,
    /// Oldest first. They are open, so a rotation cannot take them away.
    files: VecDeque<BufReader<File>>,
    /// The line so far, whose end may not be written yet.
    text: Vec<u8>,
    skipped: u64,
}

impl Reader {
    /// Starts at the oldest of the log's files. The log need not exist yet.
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut reader = Self { path: Some(path.to_owned()), ..Self::default() };
        reader.look_for_more().map(|_| reader)
    }

    /// Gives only what is written from now on.
    pub fn open_at_end(path: &Path) -> io::Result<Self> {
        let mut reader = Self::open(path)?;
        let mut newest = reader.files.pop_back();
        newest.as_mut().map(|file| file.seek(SeekFrom::End(0))).transpose()?;
        reader.files = newest.into_iter().collect();
        Ok(reader)
    }

    pub fn stream(file: File) -> Self {
        Self { files: [BufReader::new(file)].into(), ..Self::default() }
    }

    /// Hands the next line to `take`. `None` means that there is no more for now.
    pub fn next<T>(&mut self, take: impl FnOnce(&Line<'_>) -> T) -> io::Result<Option<T>> {
        while self.fill()? {
            if let Ok(line) = serde_json::from_slice(&self.text) {
                let taken = take(&line);
                self.text.clear();
                return Ok(Some(taken));
            }
            self.skipped += u64::from(!self.text.trim_ascii().is_empty());
            self.text.clear();
        }
        Ok(None)
    }

    /// How many lines were torn, or were not audit lines.
    pub fn skipped(&self) -> u64 {
        self.skipped
    }

    /// Whether the last line read has no end so far.
    pub fn ends_torn(&self) -> bool {
        !self.text.is_empty()
    }

    /// Says whether `text` now holds all that there will be of a line.
    fn fill(&mut self) -> io::Result<bool> {
        loop {
            if let Some(file) = self.files.front_mut()
                && read_line(file, &mut self.text)?
            {
                return Ok(true);
            }
            if self.files.len() > 1 {
                self.files.pop_front();
                return Ok(true);
            }
            if !self.look_for_more()? {
                return Ok(false);
            }
        }
    }

    /// Notices that the log was cut short, as by logrotate's `copytruncate`, or has newer files.
    fn look_for_more(&mut self) -> io::Result<bool> {
        let Some(path) = &self.path else { return Ok(false) };
        let mut current = None;
        if let Some(file) = self.files.back_mut() {
            let metadata = file.get_ref().metadata()?;
            if !metadata.is_file() {
                return Ok(false);
            }
            if metadata.len() < file.stream_position()? {
                self.text.clear();
                return file.rewind().map(|()| true);
            }
            current = Some(metadata);
        }
        // From the newest, so that a rotation meanwhile shows a file twice rather than never.
        let (mut newer, mut seen) = (Vec::new(), Vec::new());
        // An archive has only lines that a reader who is further on has had.
        let archived = if current.is_none() { archived_paths(path) } else { Vec::new() };
        for (age, path) in archived.iter().chain(&rotated_paths(path)).rev().enumerate() {
            let file = match File::open(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                opened => opened?,
            };
            let metadata = file.metadata()?;
            let found = identity(&metadata);
            // The current file is not among these if it was deleted. Then their times tell.
            if let Some(current) = &current
                && (found == identity(current)
                    || age > 0 && metadata.modified()? < current.modified()?)
            {
                break;
            }
            if !seen.contains(&found) {
                seen.push(found);
                newer.push(BufReader::new(file));
            }
        }
        self.files.extend(newer.into_iter().rev());
        Ok(!seen.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, io::Write};

    use super::*;

    fn line(number: u64) -> String {
        format!(
            r#"{{"time":"t","decision":"allow","services":[],"bytes_up":0,"bytes_down":0,"ms":{number}}}"#
        ) + "\n"
    }

    fn append(path: &Path, text: &str) {
        let mut file = File::options().create(true).append(true).open(path).unwrap();
        file.write_all(text.as_bytes()).unwrap();
    }

    fn rotate(path: &Path) {
        for pair in rotated_paths(path).windows(2).filter(|pair| pair[1].exists()) {
            fs::rename(&pair[1], &pair[0]).unwrap();
        }
    }

    fn rest(reader: &mut Reader) -> Vec<u64> {
        std::iter::from_fn(|| reader.next(|line| line.ms).unwrap()).collect()
    }

    #[test]
    fn each_line_comes_once_and_in_order_across_rotation_and_truncation() {
        let folder = tempfile::tempdir().unwrap();
        let path = &folder.path().join("audit.jsonl");
        let mut reader = Reader::open(path).unwrap();
        assert!(rest(&mut reader).is_empty());
        append(path, &line(1));
        assert_eq!(rest(&mut reader), [1]);
        for number in 2..=3 {
            append(path, &line(number));
            rotate(path);
        }
        let mut late = Reader::open_at_end(path).unwrap();
        append(path, &line(4000));
        assert_eq!(rest(&mut reader), [2, 3, 4000]);
        assert_eq!(rest(&mut late), [4000]);
        assert_eq!(rest(&mut Reader::open(path).unwrap()), [1, 2, 3, 4000]);
        fs::write(path, line(5)).unwrap();
        assert_eq!((rest(&mut reader), reader.skipped()), (vec![5], 0));
    }

    #[test]
    fn a_follower_gets_no_old_line_again_when_the_log_is_deleted() {
        let folder = tempfile::tempdir().unwrap();
        let path = &folder.path().join("audit.jsonl");
        append(&path.with_added_extension("allowed"), &line(1));
        append(path, &line(2));
        File::open(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        rotate(path);
        append(path, &line(3));
        let mut reader = Reader::open(path).unwrap();
        assert_eq!(rest(&mut reader), [1, 2, 3]);
        fs::remove_file(path).unwrap();
        assert!(rest(&mut reader).is_empty());
        append(path, &line(4));
        assert_eq!(rest(&mut reader), [4]);
    }

    #[test]
    fn half_a_line_waits_for_its_end_and_other_lines_are_counted() {
        let folder = tempfile::tempdir().unwrap();
        let path = &folder.path().join("audit.jsonl");
        let (endless, last) = ("x".repeat(5 * crate::report::line::MAX_LINE), line(2));
        append(path, &format!("{endless}\n\n{{}}\n{}{}", line(1), &last[..20]));
        let mut reader = Reader::open(path).unwrap();
        assert_eq!((rest(&mut reader), reader.skipped(), reader.ends_torn()), (vec![1], 2, true));
        append(path, &last[20..]);
        assert_eq!((rest(&mut reader), reader.skipped(), reader.ends_torn()), (vec![2], 2, false));
    }
}
