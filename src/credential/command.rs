//! Runs a program that prints a secret. One that has not ended by itself ends with standin.

use std::{process::Stdio, time::Duration};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::AsyncReadExt,
    process::{Child, Command},
    time::timeout,
};
use zeroize::Zeroizing;

use super::{MAX_SECRET, Unavailable};

/// Long enough for a person to unlock a password manager.
pub const TIMEOUT: Duration = Duration::from_secs(30);

/// Waits for the end of its input, which comes when standin is gone, and then kills its own group.
const WATCH: &str = "trap '' HUP INT TERM TTIN TTOU; read -r _; kill -s KILL 0";

pub async fn output(argv: &[String]) -> Result<Zeroizing<String>, Unavailable> {
    let (program, arguments) = argv.split_first().ok_or_else(|| Unavailable::new("no command"))?;
    let failed = |what: String| Unavailable::new(format!("`{program}` {what}"));
    // Standard error is dropped, since a failing tool may print the secret there.
    let mut child = (Command::new(program).args(arguments).process_group(0))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| failed(format!("cannot be run: {error}")))?;
    // Dropped before the child is reaped, so the group is still the one made for it.
    let group = Group::led_by(&child);
    let mut text = Zeroizing::new(String::with_capacity(MAX_SECRET + 1));
    let finished = timeout(TIMEOUT, async {
        if let Some(stdout) = child.stdout.take() {
            stdout.take(MAX_SECRET as u64 + 1).read_to_string(&mut text).await?;
        }
        if text.len() > MAX_SECRET {
            return Err(std::io::Error::other(format!("it is over {} KiB", MAX_SECRET / 1024)));
        }
        child.wait().await
    });
    let status = (finished.await)
        .map_err(|_| failed(format!("gave no answer in {} s", TIMEOUT.as_secs())))?
        .map_err(|error| failed(format!("printed something that is not a secret: {error}")))?;
    group.release().await;
    match status.success() {
        true => Ok(text),
        false => Err(failed(format!("failed ({status}): run it yourself to see why"))),
    }
}

/// A command and its children, which are killed when this is dropped.
///
/// No signal to standin or from its terminal reaches them, and standin may die with no chance to
/// drop anything. So a shell waits among them, on a pipe that only standin holds.
struct Group {
    id: Option<Pid>,
    /// An image may have no shell, but there all processes end with the container.
    watcher: Option<Child>,
}

impl Group {
    fn led_by(leader: &Child) -> Self {
        let id = leader.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let watcher = id.and_then(|id| {
            (Command::new("/bin/sh").args(["-c", WATCH]).env_clear())
                .process_group(id.as_raw_pid())
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .ok()
        });
        Self { id, watcher }
    }

    /// Spares what a finished command left running, such as a password manager's agent.
    async fn release(mut self) {
        self.id = None;
        if let Some(watcher) = &mut self.watcher {
            let _ = watcher.kill().await;
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            let _ = kill_process_group(id, Signal::KILL);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn failure(script: &str) -> String {
        let argv = ["sh", "-c", script].map(str::to_owned);
        output(&argv).await.err().unwrap().to_string()
    }

    #[tokio::test(start_paused = true)]
    async fn a_command_that_hangs_is_ended() {
        assert_eq!(failure("sleep 600").await, "`sh` gave no answer in 30 s");
    }

    #[tokio::test]
    async fn what_a_failing_command_prints_is_not_repeated() {
        let message = failure("echo canary; echo canary >&2; exit 3").await;
        assert_eq!(message, "`sh` failed (exit status: 3): run it yourself to see why");
        assert!(failure("yes canary").await.ends_with("it is over 64 KiB"));
    }
}
