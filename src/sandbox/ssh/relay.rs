//! Carries what the filter allows to the person's agent, and its replies back.

use std::{
    collections::HashSet,
    io::{self, Read, Write},
    path::Path,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    sync::Semaphore,
};

use super::{
    filter::{Allowed, Filter, LIST_KEYS, Refused, Rules},
    wire::{Key, Reader},
};

const FAILURE: u8 = 5;
/// As in OpenSSH.
const MAX_MESSAGE: u32 = 256 << 10;
const MAX_CONNECTIONS: usize = 64;
/// Long enough for a person to unlock a password manager.
const PATIENCE: Duration = Duration::from_secs(30);

/// The public keys that the agent holds.
pub fn keys(agent: &Path) -> io::Result<Vec<Key>> {
    let mut stream = std::os::unix::net::UnixStream::connect(agent)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(&[0, 0, 0, 1, LIST_KEYS])?;
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut reply = buffer(u32::from_be_bytes(length))?;
    stream.read_exact(&mut reply)?;
    // After the reply's type and a count, each key has a comment.
    let mut list = Reader(reply.get(5..).unwrap_or_default());
    Ok(std::iter::from_fn(|| list.strings().map(|[key, _]| Key(key.to_vec()))).collect())
}

pub async fn serve(listener: UnixListener, agent: Arc<Path>, rules: Arc<Rules>) {
    let (room, told) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), Arc::default());
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((client, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (agent, rules, told) = (agent.clone(), rules.clone(), Arc::clone(&told));
        tokio::spawn(async move {
            let _ = converse(client, &agent, &rules, &told).await;
            drop(place);
        });
    }
}

/// `told` keeps the sandbox from filling the log.
async fn converse(
    mut client: UnixStream,
    agent: &Path,
    rules: &Rules,
    told: &Mutex<HashSet<Refused>>,
) -> io::Result<()> {
    // One connection for each, since the agent too keeps track of the session.
    let (mut agent, mut filter) = (UnixStream::connect(agent).await?, Filter::new(rules));
    loop {
        let request = receive(&mut client).await?;
        let reply = match filter.judge(&request) {
            Ok(allowed) => ask(&mut agent, allowed).await?,
            Err(refused) => {
                if told.lock().insert(refused) {
                    tracing::warn!("the SSH agent socket refused {refused}");
                }
                vec![FAILURE]
            }
        };
        send(&mut client, &reply).await?;
    }
}

async fn ask(agent: &mut UnixStream, request: Allowed<'_>) -> io::Result<Vec<u8>> {
    send(agent, request.message()).await?;
    receive(agent).await
}

async fn send(stream: &mut UnixStream, message: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(message.len() as u32).to_be_bytes(), message].concat()).await
}

async fn receive(stream: &mut UnixStream) -> io::Result<Vec<u8>> {
    let mut message = buffer(stream.read_u32().await?)?;
    stream.read_exact(&mut message).await.map(|_| message)
}

fn buffer(length: u32) -> io::Result<Vec<u8>> {
    let fits = length <= MAX_MESSAGE;
    fits.then(|| vec![0; length as usize]).ok_or_else(|| io::Error::other("a message is too long"))
}
