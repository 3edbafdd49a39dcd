//! Talks to every live proxy of a state folder: that of `serve`, and each run's.

use std::{
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use crate::{
    app::{
        Failure,
        control::{self, Command, Reply},
    },
    state::{CONTROL_SOCKET, run},
    tenant::approval::{Answer, Pending},
};

/// A suspended run takes a connection and never replies. It must not hold up the others.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Gathered {
    pub found: Vec<Pending>,
    /// Why the list may be incomplete.
    pub trouble: Option<String>,
}

/// Oldest first.
pub fn waiting(state: &Path) -> Gathered {
    let mut waiting = call_all(state, || Command::Pending);
    waiting.found.sort_by(|a, b| a.time.cmp(&b.time));
    waiting
}

/// Answers one request, and says what was done.
pub fn answer(state: &Path, id: &str, answer: Answer) -> Result<String, Failure> {
    let command = || Command::Answer { id: id.trim().to_owned(), answer };
    let Gathered { found, trouble } = call_all(state, command);
    let pending = found.first().ok_or_else(|| {
        let why = trouble.as_deref().unwrap_or("`standin pending` lists those that are");
        Failure::new(format!("no request {id:?} is waiting: {why}")).with_status(1)
    })?;
    Ok(match answer {
        Answer::Approve => format!("approved {pending}"),
        Answer::ApproveHost => format!("approved, with its host until the proxy ends: {pending}"),
        Answer::Reject => format!("rejected {pending}"),
    })
}

fn call_all(state: &Path, command: impl Fn() -> Command) -> Gathered {
    // A run has its socket only once it holds its lock, so looking cannot take the lock from it.
    let mut folders = run::folders(state);
    folders.retain(|folder| folder.join(CONTROL_SOCKET).exists() && run::is_live(folder));
    folders.push(state.to_owned());

    let (mut gathered, mut absent) = (Gathered::default(), 0);
    for (folder, reply) in folders.iter().zip(call_each(&folders, command, PATIENCE)) {
        match reply {
            Ok(Reply::Pending(list)) => gathered.found.extend(list),
            Ok(Reply::Answered(answered)) => gathered.found.extend(answered.map(|it| *it)),
            Ok(_) => {}
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) =>
            {
                absent += 1;
            }
            Err(error) => {
                let folder = folder.display();
                gathered.trouble = Some(format!("the proxy in {folder} does not answer: {error}"));
            }
        }
    }
    if absent == folders.len() {
        let state = state.display();
        gathered.trouble =
            Some(format!("no proxy runs in {state}: start one, or pass its --name or --state"));
    }
    gathered
}

/// Calls them all at once, and gives their replies in order.
pub fn call_each(
    folders: &[PathBuf],
    command: impl Fn() -> Command,
    patience: Duration,
) -> Vec<io::Result<Reply>> {
    let call = |folder: &PathBuf| {
        let (sender, reply) = mpsc::channel();
        let (folder, command) = (folder.clone(), command());
        thread::spawn(move || drop(sender.send(control::call(&folder, &command))));
        reply
    };
    let (replies, deadline) =
        (folders.iter().map(call).collect::<Vec<_>>(), Instant::now() + patience);
    let left = || deadline.saturating_duration_since(Instant::now());
    (replies.iter().map(|reply| reply.recv_timeout(left())))
        .map(|reply| reply.unwrap_or(Err(ErrorKind::TimedOut.into())))
        .collect()
}
