//! The control socket, in the private state folder: one JSON command and one JSON reply a connection.

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    net::Shutdown,
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    sync::{mpsc, oneshot},
};

use super::allowed::{
    Allowances,
    allowance::{Allowance, Allowed},
};
use crate::{
    disk,
    proxy::Proxy,
    state::CONTROL_SOCKET,
    tenant::approval::{Answer, Pending},
};

const MAX_COMMAND: u64 = 1 << 20;
/// A reload may wait for a secret's command.
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Pending,
    Answer { id: String, answer: Answer },
    Reload,
    Listening,
    Allow(Vec<Allowed>),
    Disallow { unwanted: Vec<Allowance>, keep_own: bool },
    ListAllowed,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Pending(Vec<Pending>),
    /// `None` if no request with that id was waiting.
    Answered(Option<Box<Pending>>),
    Reloaded(Result<(), String>),
    /// A reload that succeeded, with what the person should know of it.
    ReloadedWith(Vec<String>),
    /// A gateway's, with what became of each tenant that did not load.
    ReloadedInPart(String),
    Listening(Vec<String>),
    /// An outcome for each that was to be allowed.
    Added(Vec<Result<(), String>>),
    /// Those in force, or those just removed.
    Allowed(Vec<Allowed>),
}

/// Asks whoever owns the policy's files to read them again, and to say how it went.
pub type ReloadRequest = oneshot::Sender<Result<Vec<String>, String>>;

/// The caller must be the only proxy that uses `folder`.
pub fn serve(
    proxy: &Arc<Proxy>,
    folder: &Path,
    reloads: mpsc::Sender<ReloadRequest>,
    allowances: Allowances,
) -> io::Result<()> {
    let (proxy, allowances) = (proxy.clone(), Arc::new(allowances));
    listen(folder, move |command| obey(command, proxy.clone(), reloads.clone(), allowances.clone()))
}

pub fn listen<F: Future<Output = Reply> + Send + 'static>(
    folder: &Path,
    obey: impl Fn(Command) -> F + Clone + Send + 'static,
) -> io::Result<()> {
    let listener = disk::with_short_path(folder, CONTROL_SOCKET, |path| {
        let _ = fs::remove_file(&path);
        let listener = UnixListener::bind(&path)?;
        fs::set_permissions(path, Permissions::from_mode(disk::PRIVATE)).map(|()| listener)
    })?;
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(converse(stream, obey.clone()))),
                Err(_) => tokio::time::sleep(crate::proxy::ACCEPT_BACKOFF).await,
            }
        }
    });
    Ok(())
}

async fn converse<F: Future<Output = Reply>>(
    mut stream: UnixStream,
    obey: impl FnOnce(Command) -> F,
) -> io::Result<()> {
    let mut command = Vec::new();
    (&mut stream).take(MAX_COMMAND).read_to_end(&mut command).await?;
    let reply = obey(serde_json::from_slice(&command)?).await;
    stream.write_all(&serde_json::to_vec(&reply)?).await
}

pub async fn reload(reloads: &mpsc::Sender<ReloadRequest>) -> Reply {
    let (request, outcome) = oneshot::channel();
    let _ = reloads.send(request).await;
    match outcome.await {
        Ok(Ok(notices)) if !notices.is_empty() => Reply::ReloadedWith(notices),
        Ok(outcome) => Reply::Reloaded(outcome.map(drop)),
        Err(_) => Reply::Reloaded(Err("this proxy does not reload its policy".to_owned())),
    }
}

async fn obey(
    command: Command,
    proxy: Arc<Proxy>,
    reloads: mpsc::Sender<ReloadRequest>,
    allowances: Arc<Allowances>,
) -> Reply {
    match command {
        Command::Pending => Reply::Pending(proxy.tenant.approvals.pending()),
        Command::Answer { id, answer } => {
            Reply::Answered(proxy.tenant.approvals.answer(&id, answer).map(Box::new))
        }
        Command::Reload => reload(&reloads).await,
        Command::Listening => Reply::Listening(proxy.listening.lock().clone()),
        Command::Allow(wanted) => Reply::Added(allowances.add(&wanted).await),
        Command::Disallow { unwanted, keep_own } => {
            Reply::Allowed(allowances.remove(&unwanted, keep_own).await)
        }
        Command::ListAllowed => Reply::Allowed(allowances.list().await),
    }
}

/// Whether a proxy uses `folder`, even a suspended one.
pub fn is_listening(folder: &Path) -> bool {
    disk::with_short_path(folder, CONTROL_SOCKET, std::os::unix::net::UnixStream::connect).is_ok()
}

/// Sends a command to the proxy that uses `folder`. It blocks.
pub fn call(folder: &Path, command: &Command) -> io::Result<Reply> {
    let mut stream =
        disk::with_short_path(folder, CONTROL_SOCKET, std::os::unix::net::UnixStream::connect)?;
    stream.set_read_timeout(Some(REPLY_TIMEOUT))?;
    stream.write_all(&serde_json::to_vec(command)?)?;
    stream.shutdown(Shutdown::Write)?;
    Ok(serde_json::from_reader(io::BufReader::new(stream))?)
}
