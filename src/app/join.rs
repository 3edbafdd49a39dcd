//! `standin join`: the sandbox's end of a gateway. It holds the client's own token, and no secret.

mod carry;
mod gateway;
mod options;
mod token;

use std::{
    convert::Infallible,
    fs::{self, Permissions},
    net::{Ipv4Addr, SocketAddr},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use http::Response;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tempfile::TempDir;
use tokio::{
    net::TcpListener,
    time::{sleep, timeout},
};
use tokio_util::task::TaskTracker;
use url::Url;

use self::gateway::Gateway;
pub use self::options::JoinOptions;
use super::{
    Failure, Outcome,
    listen::{Address, Claimed},
    logging,
    options::DEFAULT_ADDRESS,
    process,
    run::FAILED,
};
use crate::{
    proxy::ACCEPT_BACKOFF,
    sandbox::{
        self, Ending,
        share::{Handout, Share},
        wrapped::{Caught, Wrapped},
    },
    terminal::Printable,
};

/// For what a command sent just before it ended.
const LAST_BYTES: Duration = Duration::from_secs(1);
/// Replicas differ for a while when the CA changes, and each could ask for a refresh.
const LEAST_REFRESH: Duration = Duration::from_secs(1);

pub fn run(options: JoinOptions) -> Outcome {
    logging::init(options.log_level, std::io::stderr);
    let ending = process::block_on(join(options))?.map_err(|failure| match failure.status {
        126 | 127 => failure,
        _ => failure.with_status(FAILED),
    })?;
    ending.share_interrupt();
    Ok(ExitCode::from(ending.status()))
}

async fn join(options: JoinOptions) -> Result<Ending, Failure> {
    let mut signals = Caught::new()?;
    let gateway = Gateway::new(&options)?;
    let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let usual = if options.command.is_empty() { DEFAULT_ADDRESS } else { any_port };
    let claimed = Claimed::new(&Address::Tcp(options.listen.unwrap_or(usual)), "--listen")?;
    let (share, _temporary) = share(&options, &claimed.address)?;

    let handout = tokio::select! {
        handout = gateway.first_handout(options.wait) => handout?,
        ending = signals.ending() => return Ok(ending),
    };
    let connections = TaskTracker::new();
    tokio::spawn(carry::all(claimed.open_tcp()?, gateway.clone(), connections.clone()));
    let variables = handout.write(&share)?;
    if let Some(address) = options.metrics {
        tokio::spawn(say_ready(Claimed::new(&Address::Tcp(address), "--metrics")?.open_tcp()?));
    }

    let start = |(program, arguments)| {
        Wrapped::start(program, arguments, variables, handout.proxied()).map_err(
            |error: sandbox::Error| Failure::new(error.to_string()).with_status(error.status()),
        )
    };
    let command = options.command.split_first().map(start).transpose()?;
    // Only now, since the command is to keep the limit that it was given.
    process::raise_descriptor_limit();
    if command.is_none() {
        let (tenant, folder) = (Printable(&handout.tenant), share.folder.display());
        tracing::info!("joined as the tenant {tenant}, and wrote the share folder {folder}");
        tracing::info!("listening on {}", share.proxy_url.authority());
    }
    tokio::spawn(keep_current(gateway, share, handout, options.refresh));

    let (ending, patience) = match command {
        Some(command) => (command.wait(&mut signals).await?, LAST_BYTES),
        None => {
            signals.stop().await;
            (Ending::Exited(0), options.drain)
        }
    };
    connections.close();
    tokio::select! {
        _ = timeout(patience, connections.wait()) => {}
        () = signals.stop() => {}
    }
    Ok(ending)
}

/// A command's folder is temporary, unless one is named.
fn share(options: &JoinOptions, address: &Address) -> Result<(Share, Option<TempDir>), Failure> {
    let is_sidecar = options.command.is_empty();
    let (wanted, temporary) = match &options.share {
        Some(folder) => (folder.clone(), None),
        None if is_sidecar => (options.usual_share()?, None),
        None => temporary_folder().map(|made| (made.path().to_owned(), Some(made)))?,
    };
    let folder = (fs::create_dir_all(&wanted).and_then(|()| wanted.canonicalize()))
        .map_err(|error| Failure::new(format!("cannot use {}: {error}", wanted.display())))?;
    let seen_as = options.share_as.clone().filter(|_| is_sidecar).unwrap_or(folder.clone());
    let proxy_url = Url::parse(&format!("http://{address}"))?;
    Ok((Share { folder, seen_as, proxy_url }, temporary))
}

/// A container whose root is read-only can still write `/dev/shm`.
fn temporary_folder() -> Result<TempDir, Failure> {
    let make = |parent: PathBuf| {
        let made = tempfile::Builder::new().prefix("standin-").tempdir_in(parent).ok()?;
        // The command may become another user.
        fs::set_permissions(made.path(), Permissions::from_mode(0o755)).ok().and(Some(made))
    };
    [std::env::temp_dir(), "/dev/shm".into()].into_iter().find_map(make).ok_or_else(|| {
        Failure::new("no temporary folder can be written: name a writable folder with --share")
    })
}

/// Follows the tenant's CA and placeholders, for the programs that start later.
async fn keep_current(gateway: Arc<Gateway>, share: Share, mut written: Handout, every: Duration) {
    loop {
        sleep(LEAST_REFRESH).await;
        let outdated = gateway.trusts_other_than(&written.fingerprint);
        let _ = timeout(every.saturating_sub(LEAST_REFRESH), outdated).await;
        if let Some(handout) = gateway.handout().await.filter(|handout| *handout != written) {
            match handout.write(&share) {
                Ok(_) => written = handout,
                Err(error) => tracing::warn!("{error}"),
            }
        }
    }
}

/// It listens only once the share folder is whole, so every answer is a yes.
async fn say_ready(listener: TcpListener) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_BACKOFF).await;
            continue;
        };
        let ok = service_fn(async |_| Ok::<_, Infallible>(Response::new("ok\n".to_owned())));
        let mut server = http1::Builder::new();
        server.timer(TokioTimer::new()).keep_alive(false);
        tokio::spawn(server.serve_connection(TokioIo::new(stream), ok));
    }
}
