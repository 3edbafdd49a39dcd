//! Runs a program that prints a secret.

use std::{process::Stdio, time::Duration};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{io::AsyncReadExt, process::Command, time::timeout};
use zeroize::Zeroizing;

use super::{MAX_SECRET, Unavailable};

/// Long enough for a person to unlock a password manager.
pub const TIMEOUT: Duration = Duration::from_secs(30);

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
    let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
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
    let problem = match finished.await {
        Ok(Ok(status)) if status.success() => return Ok(text),
        Ok(Ok(status)) => {
            return Err(failed(format!("failed ({status}): run it yourself to see why")));
        }
        Ok(Err(error)) => format!("printed something that is not a secret: {error}"),
        Err(_) => format!("gave no answer in {} s", TIMEOUT.as_secs()),
    };
    // The child has not been reaped, so the group is still the one made for it.
    if let Some(group) = group {
        let _ = kill_process_group(group, Signal::KILL);
    }
    Err(failed(problem))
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
