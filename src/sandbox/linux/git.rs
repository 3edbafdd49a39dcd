//! Keeps git from taking a cover for a change to the file beneath it.
//!
//! For the length of the run, a tracked file has git's `skip-worktree` mark and an untracked one is
//! in `info/exclude`. Git then neither shows, commits nor stashes it, and refuses a checkout that
//! would have to write it. Runs in one repository share the marks, and the last to end removes them.
//!
//! Init does this from inside the sealed sandbox, since a repository's settings can have git run
//! any program, and the command can write them.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::{self, Seek, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::Duration,
};

use rustix::fs::{Access, MemfdFlags, access, memfd_create};

use crate::sandbox::{
    View,
    error::{Attempt, Error},
};

/// In the git folder: the names that runs have marked, as opposed to the person.
const RECORD: &str = "standin-covered";
/// How often, and how far apart, to try for an index that another git has locked.
const TRIES: (u32, Duration) = (20, Duration::from_millis(100));

/// The marks in one repository. Dropping this removes them, unless another run needs them.
pub struct Marks {
    git: Git,
    folder: PathBuf,
    exclude: PathBuf,
    /// A shared lock on `folder`.
    lock: File,
}

struct Git {
    top: PathBuf,
    variables: Vec<(OsString, OsString)>,
}

pub fn mark(view: &View, variables: &[(OsString, OsString)]) -> Result<Vec<Marks>, Error> {
    fn top_of(path: &Path) -> Option<&Path> {
        path.ancestors().find(|folder| folder.join(".git").exists())
    }
    let mut by_top: BTreeMap<&Path, Vec<&Path>> = BTreeMap::new();
    let paths = view.hidden.iter().chain(view.replaced.keys()).chain(&view.read_only);
    let is_gits_own = |path: &Path| path.iter().any(|part| part == ".git");
    for path in paths.filter(|path| path.exists() && !is_gits_own(path)) {
        if let Some(top) = path.parent().and_then(top_of) {
            by_top.entry(top).or_default().push(path);
        }
    }
    // A run that had no chance to clear up may have left marks that this one does not need.
    if let Some(top) = top_of(&view.working).filter(|top| top.join(".git").join(RECORD).exists()) {
        by_top.entry(top).or_default();
    }

    let mut all = Vec::new();
    for (top, paths) in by_top {
        let git = Git { top: top.to_owned(), variables: variables.to_vec() };
        // Where there is no git, or it cannot use the repository, no commit can be made.
        let Ok(marks) = Marks::open(git) else { continue };
        marks.add(view, &paths).to(format!("keep git from committing {paths:?}"))?;
        all.push(marks);
    }
    Ok(all)
}

impl Marks {
    fn open(git: Git) -> io::Result<Self> {
        let places =
            git.run(["rev-parse", "--absolute-git-dir", "--git-path", "info/exclude"], b"")?;
        let mut places = places.split(|byte| *byte == b'\n').map(|it| git.top.join(name(it)));
        let (folder, exclude) = places.next().zip(places.next()).ok_or(io::ErrorKind::NotFound)?;
        access(&folder, Access::WRITE_OK)?;
        let lock = File::open(&folder)?;
        lock.lock_shared()?;
        Ok(Self { git, folder, exclude, lock })
    }

    fn add(&self, view: &View, paths: &[&Path]) -> io::Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        let list = ["ls-files", "-zvsmo", "--exclude-standard", "--"].map(OsStr::new);
        let listing =
            self.git.run(list.into_iter().chain(paths.iter().map(|it| it.as_ref())), b"")?;
        let rows: Vec<_> = listing.split(|byte| *byte == 0).filter_map(Row::parse).collect();
        let modified: BTreeSet<_> =
            rows.iter().filter(|it| it.tag == b'C').map(|it| it.name).collect();

        let (mut skipped, mut forgotten, mut excluded) = (Vec::new(), Vec::new(), Vec::new());
        for row in &rows {
            let path = self.git.top.join(name(row.name));
            let is_covered = view.hidden_by(&path).is_some() || view.replaced.contains_key(&path);
            match row.tag {
                b'?' if is_covered => excluded.extend(self.exclusion(row.name)),
                b'H' | b'h' if is_covered => skipped.extend([row.name, b"\0"].concat()),
                // It is only read-only. Git would try to replace it at a checkout, fail, and carry
                // on. With its entry written anew, git has no record that it is clean, and stops.
                b'H' if view.read_only.contains(&path) && !modified.contains(row.name) => {
                    forgotten.extend([row.entry, b"\0"].concat());
                    skipped.extend([row.name, b"\0"].concat());
                }
                _ => {}
            }
        }
        if skipped.is_empty() && excluded.is_empty() {
            return Ok(());
        }
        append(&self.folder.join(RECORD), &skipped)?;
        append(&self.exclude, &excluded)?;
        self.git.update_index(&["--index-info"], &forgotten)?;
        self.git.update_index(&["--skip-worktree", "--stdin"], &skipped)
    }

    /// A comment that says whose the next line is. Worktrees share the file.
    fn heading(&self) -> String {
        format!("\n# standin covers this during a run in {:?}\n", self.git.top)
    }

    fn exclusion(&self, name: &[u8]) -> Vec<u8> {
        let escaped = name.iter().flat_map(|&byte| match byte {
            b'\n' | b'\r' => vec![b'?'],
            b'\\' | b'*' | b'?' | b'[' | b' ' => vec![b'\\', byte],
            _ => vec![byte],
        });
        self.heading().bytes().chain(*b"/").chain(escaped).chain(*b"\n").collect()
    }

    fn remove(&self) -> io::Result<()> {
        let record = self.folder.join(RECORD);
        self.lock.try_lock()?;
        let marked = fs::read(&record)?;

        let exclusions = format!("{}(?-u:.)*\n", regex::escape(&self.heading()));
        let exclusions = regex::bytes::Regex::new(&exclusions).map_err(io::Error::other)?;
        if let Some(text) = fs::read(&self.exclude).ok().filter(|text| exclusions.is_match(text)) {
            fs::write(&self.exclude, exclusions.replace_all(&text, b""))?;
        }
        // Git refuses the whole list if one of the files is no longer tracked.
        let tracked = self.git.run(["ls-files", "-z"], b"")?;
        let marked: BTreeSet<_> = marked.split_inclusive(|byte| *byte == 0).collect();
        let names = tracked.split_inclusive(|byte| *byte == 0).filter(|it| marked.contains(it));
        let names = names.collect::<Vec<_>>().concat();
        self.git.update_index(&["--no-skip-worktree", "--stdin"], &names)?;
        fs::remove_file(record)
    }
}

impl Drop for Marks {
    fn drop(&mut self) {
        // If this fails the record stays, and a later run removes the marks.
        let _ = self.remove();
    }
}

/// A row of `ls-files`: `? NAME`, or a tag and an entry, which is `MODE OBJECT STAGE\tNAME`.
struct Row<'a> {
    tag: u8,
    entry: &'a [u8],
    name: &'a [u8],
}

impl<'a> Row<'a> {
    fn parse(row: &'a [u8]) -> Option<Self> {
        let (tag, entry) = (*row.first()?, row.get(2..)?);
        let name =
            if tag == b'?' { entry } else { entry.splitn(2, |byte| *byte == b'\t').nth(1)? };
        Some(Self { tag, entry, name })
    }
}

impl Git {
    fn update_index(&self, options: &[&str], input: &[u8]) -> io::Result<()> {
        if input.is_empty() {
            return Ok(());
        }
        let update = || self.run(["update-index", "-z"].iter().chain(options), input).map(drop);
        for _ in 1..TRIES.0 {
            if update().is_ok() {
                return Ok(());
            }
            thread::sleep(TRIES.1);
        }
        update()
    }

    fn run(
        &self,
        arguments: impl IntoIterator<Item: AsRef<OsStr>>,
        input: &[u8],
    ) -> io::Result<Vec<u8>> {
        let mut file = File::from(memfd_create("input", MemfdFlags::CLOEXEC)?);
        file.write_all(input)?;
        file.rewind()?;
        let output = Command::new("git")
            .args([
                "--literal-pathspecs",
                "-c",
                "core.fsmonitor=",
                "-c",
                "core.hooksPath=/dev/null",
            ])
            .args(arguments)
            .envs(self.variables.iter().cloned())
            .current_dir(&self.top)
            .stdin(file)
            .output()?;
        match output.status.success() {
            true => Ok(output.stdout),
            false => {
                Err(io::Error::other(String::from_utf8_lossy(&output.stderr).replace('\n', " ")))
            }
        }
    }
}

fn name(bytes: &[u8]) -> &OsStr {
    OsStr::from_bytes(bytes)
}

fn append(path: &Path, text: &[u8]) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    File::options().create(true).append(true).open(path)?.write_all(text)
}
