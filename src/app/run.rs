//! `standin run`: a proxy, and a command that has no other way out.

mod job;
mod messages;

use std::{
    ffi::OsString,
    io,
    net::TcpListener,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
    time::SystemTime,
};

use tokio::sync::mpsc;
use url::Url;

use super::{
    Failure, Outcome, control, load, logging,
    options::{Folder, ProxyOptions},
    process,
    start::{self, Parts},
};
#[cfg(target_os = "linux")]
use crate::sandbox::linux::{Container, Engine};
use crate::{
    credential::{Seed, Vault},
    proxy::{Access, Listener, Proxy, Role},
    report::Reporter,
    sandbox::{self, Confinement, Ending, Entrances, share::Share},
    source::Selection,
    state::{AUDIT_LOG, State, run::Run},
    tls::{Ca, Roots},
};

/// The status of standin's own failures, which few commands use for theirs.
pub const FAILED: u8 = 125;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,

    /// Pass this variable, although it looks like a secret
    #[arg(long, value_name = "NAME")]
    env: Vec<String>,

    /// Hide this file or folder too
    #[arg(long, value_name = "PATH")]
    hide: Vec<PathBuf>,

    /// Show a path that is usually hidden, such as ~/.aws or a folder in /tmp
    #[arg(long, value_name = "PATH")]
    show: Vec<PathBuf>,

    /// HopFeatures the sandbox's server on this port of the host's loopback
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    publish: Vec<u16>,

    /// Set the placeholders and proxy variables, and enforce nothing
    #[arg(long, conflicts_with_all = ["hide", "show", "publish"])]
    unconfined: bool,

    /// Run the command in a container of this image
    #[cfg(target_os = "linux")]
    #[arg(long, conflicts_with = "unconfined")]
    image: Option<OsString>,

    /// The container engine [default: the first of podman and docker that is installed]
    #[cfg(target_os = "linux")]
    #[arg(long, requires = "image")]
    engine: Option<Engine>,

    /// One more argument for the engine's `run`, such as --engine-arg=--memory=4g
    #[cfg(target_os = "linux")]
    #[arg(long, value_name = "ARG", requires = "image", allow_hyphen_values = true)]
    engine_arg: Vec<OsString>,

    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    proxy: ProxyOptions,
    #[command(flatten)]
    folder: Folder,
}

pub fn run(mut args: Args) -> Outcome {
    args.selection.kits.on_host = !args.has_image();
    logging::init(args.proxy.log_level, messages::writer);
    let mut begun = None;
    let ended = process::forbid_dumps().and_then(|()| process::block_on(launch(&args, &mut begun)));
    let ended = match ended.map_err(Failure::from).flatten() {
        Ok(Ok(ending)) => Ok(ending),
        Ok(Err(error)) => Err(Failure::new(error.to_string()).with_status(error.status())),
        Err(failure) => Err(failure.with_status(FAILED)),
    };

    messages::restore();
    if let Some((run, reporter)) = begun {
        let status = ended.as_ref().map_or_else(|failure| failure.status, |ending| ending.status());
        let log = args.proxy.audit.clone().unwrap_or_else(|| run.folder.join(AUDIT_LOG));
        let closed = [start::close_audit(&reporter), run.end(status).map_err(Failure::from)];
        messages::sum_up(&reporter.notices, &log, &args.selection);
        // They are only told: the command's status matters more to the caller.
        for failure in closed.into_iter().filter_map(Result::err) {
            tracing::error!("{}", failure.message);
        }
    }
    let ending = ended?;
    if ending == Ending::Expired {
        tracing::warn!("the time that --ttl allows is over, so the command was ended");
    }
    ending.share_interrupt();
    Ok(ExitCode::from(ending.status()))
}

/// The outer error is a failure to set up, and the inner the sandbox's.
async fn launch(
    args: &Args,
    begun: &mut Option<(Run, Arc<Reporter>)>,
) -> Result<Result<Ending, sandbox::Error>, Failure> {
    let metrics = Arc::default();
    let loaded =
        load::load(&args.selection, &start::vault_settings(Seed::random(), &metrics)).await?;
    loaded.draft.problems.warnings().for_each(|warning| tracing::warn!("warning: {warning}"));
    args.check(&loaded.generation.vault)?;
    let ca = args.proxy.own_ca()?.map_or_else(new_ca, Ok)?;
    let roots = Roots::load(&args.proxy.upstream_ca)?;

    let state = State::open(&args.folder.state()?)?;
    let command = args.command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let allowed = args.selection.allow.iter().map(|host| format!("--allow {host}"));
    let run =
        Run::begin(&state, command, loaded.draft.names.iter().cloned().chain(allowed).collect())?;
    let reporter = args.proxy.reporter(&run.folder, metrics)?;
    let (run, reporter) = begun.insert((run, reporter));

    let confinement = args.confinement(&run.folder)?;
    let share_folder = tempfile::Builder::new().prefix("share").tempdir_in(&run.folder)?;
    let (address, seen_as) = confinement.whereabouts(share_folder.path())?;
    let share = Share {
        folder: share_folder.path().to_owned(),
        seen_as: seen_as.to_owned(),
        proxy_url: Url::parse(&format!("http://{address}"))?,
    };
    share.write_trust(&ca, &roots)?;

    let proxy = args.proxy.start(Parts {
        generation: loaded.generation.clone(),
        reporter: reporter.clone(),
        ca,
        roots,
        access: Access::default(),
        token_folder: state.tokens(),
        listeners: confinement.shares_loopback().then_some(address).into_iter().collect(),
    })?;
    // Nobody takes reloads: what the sandbox is given and denied was fixed at its start.
    control::serve(&proxy, &run.folder, mpsc::channel(1).0)?;

    let copies = tempfile::Builder::new().prefix("copies").tempdir_in(&run.folder)?;
    let (mut job, lent) = job::describe(args, &loaded, &share, &state, &proxy, copies.path())?;
    share.complete(&mut job, &confinement, &loaded.generation.policy, &loaded.generation.vault)?;
    if loaded.generation.policy.may_ask() {
        tracing::info!("some requests will wait for you: run `standin watch` in another terminal");
    }
    let serve = |entrances| {
        // Only now, so that the command keeps the limit that it would have had.
        process::raise_descriptor_limit();
        messages::divert(&run.folder)?;
        accept_on(entrances, &proxy)
    };
    let ending = confinement.run(job, serve).await;
    messages::restore();
    for error in lent.iter().filter_map(|settings| settings.save_changes().err()) {
        tracing::warn!("{error}");
    }
    Ok(ending)
}

impl Args {
    fn has_image(&self) -> bool {
        #[cfg(target_os = "linux")]
        return self.image.is_some();
        #[cfg(not(target_os = "linux"))]
        false
    }

    fn check(&self, vault: &Vault) -> Result<(), Failure> {
        if self.proxy.audit.as_deref() == Some(Path::new("-")) {
            return Err(Failure::new("standard output is the command's: give --audit a file"));
        }
        if self.command.iter().any(|word| vault.has_secret_in(word.as_bytes())) {
            return Err(Failure::new(
                "a real secret is in the command's arguments. Have the sandbox's shell expand the \
                 variable, not yours: standin run -- sh -c '... $NAME ...'",
            ));
        }
        Ok(())
    }

    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    fn confinement(&self, scratch: &Path) -> Result<Confinement, sandbox::Error> {
        #[cfg(target_os = "linux")]
        if let Some(image) = &self.image {
            return Ok(Confinement::Container(Container {
                engine: self.engine.map_or_else(Engine::find, Ok)?,
                image: image.clone(),
                engine_arguments: self.engine_arg.clone(),
                scratch: scratch.to_owned(),
            }));
        }
        if self.unconfined {
            tracing::warn!("unconfined: the command can go around the proxy, and read your files");
            return Confinement::unconfined();
        }
        Confinement::native()
    }
}

fn new_ca() -> Result<Ca, Failure> {
    let now = SystemTime::now();
    let pem = Ca::generate(now)?;
    Ok(Ca::from_pem(&pem, &pem, now)?)
}

fn accept_on(entrances: Entrances, proxy: &Arc<Proxy>) -> io::Result<()> {
    let accept = |listener: TcpListener, role| {
        listener.set_nonblocking(true)?;
        let listener = Listener::Tcp(tokio::net::TcpListener::from_std(listener)?);
        // If a listener dies, the sandbox is left with no way out at all.
        tokio::spawn(proxy.clone().serve(listener, role));
        io::Result::Ok(())
    };
    accept(entrances.proxy, Role::Proxy)?;
    entrances.transparent.into_iter().try_for_each(|listener| {
        let port = listener.local_addr()?.port();
        accept(listener, Role::Transparent { port })
    })
}
