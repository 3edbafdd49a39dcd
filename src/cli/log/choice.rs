//! Which audit log a command reads.

use std::{
    fs::File,
    io::{self, IsTerminal},
    os::fd::AsFd,
    path::{Path, PathBuf},
};

use crate::{
    app::{Failure, options::Folder},
    report::{Line, Reader},
    state::{AUDIT_LOG, run},
    terminal::Printable,
};

pub const STDIN: &str = "-";
const KEPT_NO_LOG: &str = "kept no log here: to read its own, pass the same --audit";

#[derive(clap::Args)]
#[command(next_help_heading = "Which log [default: the one written last]")]
pub struct Choice {
    /// The log of this run, from `standin runs`
    #[arg(long, value_name = "ID")]
    run: Option<String>,

    /// This file, or `-` for standard input
    #[arg(long, value_name = "FILE", env = "STANDIN_AUDIT")]
    audit: Option<PathBuf>,

    #[command(flatten)]
    pub folder: Folder,
}

impl Choice {
    /// The log that the person named, if any.
    pub fn named(&self) -> Result<Option<PathBuf>, Failure> {
        let Some(id) = &self.run else { return Ok(self.audit.clone()) };
        let folders = run::folders(&self.folder.state()?);
        let folder = folders.iter().find(|folder| folder.file_name() == Some(id.trim().as_ref()));
        let folder = folder.ok_or_else(|| {
            Failure::new(format!("there is no run {id:?}: `standin runs` lists those there are"))
        })?;
        let log = Some(folder.join(AUDIT_LOG)).filter(|log| log.exists());
        log.map(Some).ok_or_else(|| Failure::new(format!("run {id} {KEPT_NO_LOG}")))
    }

    pub fn open(&self) -> Result<Log, Failure> {
        if let Some(path) = self.named()? {
            return Log::named(path);
        }
        let state = self.folder.state()?;
        if run::folders(&state).last().is_some_and(|run| !run.join(AUDIT_LOG).exists()) {
            eprintln!("standin: the last run {KEPT_NO_LOG}");
        }
        Log::named(written_last(&state).ok_or_else(|| {
            let state = state.display();
            Failure::new(format!(
                "there is no audit log in {state}: pass the proxy's --name, --state or --audit"
            ))
        })?)
    }
}

/// The logs that exist in a state folder: that of `serve`, and each run's.
pub fn all_logs(state: &Path) -> impl Iterator<Item = PathBuf> {
    let folders = std::iter::once(state.to_owned()).chain(run::folders(state));
    folders.map(|folder| folder.join(AUDIT_LOG)).filter(|path| path.exists())
}

pub fn written_last(state: &Path) -> Option<PathBuf> {
    all_logs(state).max_by_key(|path| path.metadata().and_then(|file| file.modified()).ok())
}

/// A [`Reader`] whose errors name its file.
pub struct Log {
    pub path: PathBuf,
    pub reader: Reader,
}

impl Log {
    /// The file must exist, or a slip in its name would look like a quiet log.
    pub fn named(path: PathBuf) -> Result<Self, Failure> {
        if path != Path::new(STDIN) {
            return Self::open(path, |path| path.metadata().and_then(|_| Reader::open(path)));
        }
        if io::stdin().is_terminal() {
            return Err(Failure::new("--audit - reads standard input: pipe the log in"));
        }
        let stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        Ok(Self { path, reader: Reader::stream(stdin) })
    }

    pub fn open(path: PathBuf, open: fn(&Path) -> io::Result<Reader>) -> Result<Self, Failure> {
        let reader = open(&path).map_err(|error| unreadable(&path, error))?;
        Ok(Self { path, reader })
    }

    pub fn next<T>(&mut self, take: impl FnOnce(&Line<'_>) -> T) -> Result<Option<T>, Failure> {
        self.reader.next(take).map_err(|error| unreadable(&self.path, error))
    }

    /// Reads to the end, and tells the person of lines that could not be read.
    pub fn read_all(
        mut self,
        mut take: impl FnMut(&Line<'_>) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        while self.next(&mut take)?.transpose()?.is_some() {}
        self.report_skipped(self.reader.skipped() + u64::from(self.reader.ends_torn()));
        Ok(())
    }

    pub fn report_skipped(&self, count: u64) {
        if count > 0 {
            let path = Printable(&self.path.to_string_lossy()).to_string();
            eprintln!("standin: {path}: torn or foreign lines skipped: {count}");
        }
    }
}

fn unreadable(path: &Path, error: io::Error) -> Failure {
    Failure::new(format!("cannot read the audit log {}: {error}", path.display()))
}
