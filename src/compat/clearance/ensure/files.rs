//! clearance's pid and log files, and the proof that a pid is our proxy's.
//!
//! A pid file outlives its process, and the number is then given to another. So the proxy also
//! holds a lock on a file of ours, which has its pid too. The lock ends exactly when the proxy does.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    process::{Child, Command},
    time::Duration,
};

use rustix::process::Pid;

use crate::{app::Failure, disk, environment, report::keep_short};

const PID: &str = "clearance.pid";
const LOG: &str = "clearance.log";
const LOG_CHECK_INTERVAL: Duration = Duration::from_millis(250);
const MAX_SHOWN_LOG: u64 = 8 << 10;

pub struct Files {
    pub pid: PathBuf,
    pub log: PathBuf,
    proof: PathBuf,
    /// Has the pid of the proxy that was last started, and the fingerprint of its options.
    options: PathBuf,
    /// Locked, so that commands given at once take turns.
    _folder: File,
}

fn folder() -> Result<PathBuf, Failure> {
    let cache = environment::base_folder("XDG_CACHE_HOME", ".cache");
    Ok(cache.ok_or_else(|| Failure::new("there is no home folder: set HOME"))?.join("clearance"))
}

/// The pid that clearance's file names, whatever process that is.
pub fn named_pid() -> Option<Pid> {
    read_pid(&folder().ok()?.join(PID))
}

fn read_pid(path: &Path) -> Option<Pid> {
    let number = disk::read_text(path, 64).ok()?.trim().parse().ok();
    Pid::from_raw(number.filter(|number| *number > 0)?)
}

fn cannot_use(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::new(format!("cannot use {}: {error}", path.display()))
}

fn append(path: &Path) -> Result<File, Failure> {
    File::options().create(true).append(true).open(path).map_err(cannot_use(path))
}

/// For the proxy, whose standard output and error are the log.
pub fn keep_log_short() -> Result<(), Failure> {
    let path = folder()?.join(LOG);
    let log = append(&path)?;
    std::thread::Builder::new().name("log".to_owned()).spawn(move || {
        loop {
            std::thread::sleep(LOG_CHECK_INTERVAL);
            let _writers_wait = (io::stdout().lock(), io::stderr().lock());
            keep_short(&log, &path);
        }
    })?;
    Ok(())
}

impl Files {
    pub fn open() -> Result<Self, Failure> {
        let path = folder()?;
        let opened = fs::create_dir_all(&path).and_then(|()| File::open(&path));
        let locked = opened.and_then(|folder| folder.lock().map(|()| folder));
        Ok(Self {
            _folder: locked.map_err(cannot_use(&path))?,
            pid: path.join(PID),
            log: path.join(LOG),
            options: path.join("standin.options"),
            proof: path.join("standin.lock"),
        })
    }

    /// The pid of the proxy that `spawn` started, while it lives.
    pub fn ours(&self) -> Result<Option<Pid>, Failure> {
        let Ok(proof) = File::open(&self.proof) else { return Ok(None) };
        match proof.try_lock() {
            Ok(()) => Ok(None),
            Err(TryLockError::WouldBlock) => Ok(read_pid(&self.proof)),
            Err(TryLockError::Error(error)) => Err(cannot_use(&self.proof)(error)),
        }
    }

    pub fn note_options(&self, pid: u32, fingerprint: &str) -> Result<(), Failure> {
        let text = format!("{pid} {fingerprint}");
        disk::write_atomically(&self.options, text.as_bytes(), disk::PRIVATE)
            .map_err(cannot_use(&self.options))
    }

    pub fn has_options(&self, pid: Pid, fingerprint: &str) -> bool {
        disk::read_text(&self.options, 256).is_ok_and(|text| text == format!("{pid} {fingerprint}"))
    }

    /// Starts the proxy with its output in the log, and gives the log's length before that.
    pub fn spawn(&self, mut command: Command) -> Result<(Child, u64), Failure> {
        let (log, mut proof) = (append(&self.log)?, append(&self.proof)?);
        proof.try_lock().map_err(|_| {
            Failure::new("a proxy is running but not listening: run `standin ensure restart`")
        })?;
        proof.set_len(0)?;
        keep_short(&log, &self.log);
        let length = log.metadata()?.len();
        // The lock goes with the open file, which the proxy keeps as its standard input.
        let child =
            command.stdin(proof.try_clone()?).stdout(log.try_clone()?).stderr(log).spawn()?;
        let pid = format!("{}\n", child.id());
        proof.write_all(pid.as_bytes()).map_err(cannot_use(&self.proof))?;
        disk::write_atomically(&self.pid, pid.as_bytes(), disk::PUBLIC)
            .map_err(cannot_use(&self.pid))?;
        Ok((child, length))
    }

    pub fn logged_since(&self, length: u64) -> String {
        let mut said = Vec::new();
        let _ = File::open(&self.log).and_then(|mut log| {
            log.seek(SeekFrom::Start(length))?;
            log.take(MAX_SHOWN_LOG).read_to_end(&mut said)
        });
        String::from_utf8_lossy(&said).into_owned()
    }

    pub fn forget(&self) -> Result<(), Failure> {
        match fs::remove_file(&self.pid) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(cannot_use(&self.pid)(error))
            }
            _ => Ok(()),
        }
    }
}
