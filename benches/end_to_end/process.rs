//! Servers under measurement: each on one core, with a cleared environment.

use std::{
    fs::{self, File},
    net::TcpStream,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command},
    thread::{JoinHandle, sleep},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::Error;

/// The first two cores that we may use. This process moves to the first.
pub fn two_cores() -> Result<[usize; 2], Error> {
    let status = fs::read_to_string("/proc/self/status")?;
    let list = field(&status, "Cpus_allowed_list:").ok_or("no list of cores")?;
    let mut cores = list.split(',').filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse::<usize>().ok()?..=last.parse().ok()?)
    });
    let cores: Vec<_> = cores.by_ref().flatten().take(2).collect();
    let cores: [usize; 2] = cores.try_into().map_err(|_| "the benchmark needs two cores")?;
    Command::new("taskset")
        .args(["-cp", &cores[0].to_string(), &std::process::id().to_string()])
        .output()?;
    Ok(cores)
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.split_once(name)?.1.split_whitespace().next()
}

/// Runs `work` on a thread that gets the core only when no other wants it.
pub fn in_the_background(
    work: impl Future<Output = Result<(), Error>> + Send + 'static,
) -> JoinHandle<Result<(), Error>> {
    std::thread::spawn(|| {
        let thread = fs::read_link("/proc/thread-self")?;
        Command::new("chrt").args(["--idle", "--pid", "0"]).args(thread.file_name()).output()?;
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
    })
}

/// With the file that has its output.
pub struct Server(Child, PathBuf);

impl Server {
    pub fn start(
        command: &[String],
        env: &[(String, String)],
        port: u16,
        core: usize,
        work: &Path,
    ) -> Result<Self, Error> {
        let log_path = work.join(format!("{port}.out"));
        let log = File::create(&log_path)?;
        let mut pinned = Command::new("taskset");
        pinned.args(["-c", &core.to_string()]).args(command).current_dir(work).process_group(0);
        pinned
            .env_clear()
            .envs(std::env::vars().filter(|(name, _)| name == "PATH"))
            .env("HOME", work)
            .envs(env.to_vec());
        let mut server = Self(pinned.stdout(log.try_clone()?).stderr(log).spawn()?, log_path);
        for _ in 0..1200 {
            if TcpStream::connect(("127.0.0.1", port)).is_ok() {
                sleep(Duration::from_millis(300));
                return Ok(server);
            }
            if server.0.try_wait()?.is_some() {
                break;
            }
            sleep(Duration::from_millis(25));
        }
        Err(format!("{} did not start:\n{}", command[0], server.log()).into())
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.1).unwrap_or_default()
    }

    /// Of all its threads, and of the helpers that it started.
    pub fn cpu_microseconds(&self) -> f64 {
        fn nanoseconds(pid: &str) -> f64 {
            let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
            let each = threads.map(|thread| {
                let read = |name| fs::read_to_string(thread.path().join(name)).unwrap_or_default();
                let own =
                    field(&read("schedstat"), "").and_then(|time| time.parse().ok()).unwrap_or(0.0);
                own + read("children").split_whitespace().map(nanoseconds).sum::<f64>()
            });
            each.sum()
        }
        nanoseconds(&self.0.id().to_string()) / 1e3
    }

    pub fn resident_kib(&self) -> f64 {
        let status =
            fs::read_to_string(format!("/proc/{}/status", self.0.id())).unwrap_or_default();
        field(&status, "VmRSS:").and_then(|kib| kib.parse().ok()).unwrap_or(f64::NAN)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // A build that `deploy/optimise` is profiling writes its counts only as it exits.
        for signal in [Signal::TERM; 40].into_iter().chain([Signal::KILL]) {
            if let Ok(None) = self.0.try_wait() {
                let _ = kill_process_group(Pid::from_child(&self.0), signal);
                sleep(Duration::from_millis(50));
            }
        }
        let _ = self.0.wait();
    }
}
