//! `standin run`: a proxy, and a command that has no other way out.

mod job;
mod logins;
mod messages;
mod packages;

use std::{io, process::ExitCode, sync::Arc, time::SystemTime};

use tokio::sync::mpsc;
use url::Url;

use super::{
    Failure, Outcome, agent,
    allowed::Allowances,
    control, load, logging,
    options::RunOptions,
    process,
    start::{self, Parts},
    summary,
};
use crate::{
    compat::clearance::Imitation,
    credential::{Seed, VaultSettings},
    environment,
    proxy::{Access, Listener, Proxy},
    report::Reporter,
    sandbox::{self, Ending, Entrances, Ports, share::Share, ssh::Ssh},
    source::Draft,
    state::{AUDIT_LOG, State, run::Run},
    tls::{Ca, Roots},
};

/// The status of standin's own failures, which few commands use for theirs.
pub const FAILED: u8 = 125;

pub fn run(mut args: RunOptions) -> Outcome {
    args.selection.kits.on_host = !args.has_image();
    args.selection.tunnels.extend(args.ports.tunnels());
    args.selection.state = args.folder.state().ok();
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
        reporter.spent.lock().inspect(|spent| tracing::info!("model calls: {spent}"));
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
    args: &RunOptions,
    begun: &mut Option<(Run, Arc<Reporter>)>,
) -> Result<Result<Ending, sandbox::Error>, Failure> {
    let metrics = Arc::default();
    let state = State::open(&args.folder.state()?)?;
    let seed = if args.selection.agent.is_some() { state.agents_seed()? } else { Seed::random() };
    let ssh = args.ssh.resolve()?;
    let mut draft = Draft::load(&args.selection, &environment::var);
    draft.rules.extend(ssh.iter().flat_map(Ssh::tunnels));
    let vault_settings =
        VaultSettings { logins: args.folder.logins(), ..start::vault_settings(seed, &metrics) };
    let loaded = load::finish(draft, &args.selection, &vault_settings).await?;
    loaded.draft.problems.warnings().for_each(|warning| tracing::warn!("warning: {warning}"));
    args.check(&loaded.generation.vault)?;
    summary::narrowed(&loaded.generation.policy).for_each(|line| tracing::info!("{line}"));
    agent::check_access(&args.selection, &loaded)?;
    let ca = args.proxy.own_ca()?.map_or_else(new_ca, Ok)?;
    let roots = Roots::load(&args.proxy.upstream_ca)?;

    let command = args.command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let allowed = args.selection.allow.iter().map(|host| format!("--allow {host}"));
    let run =
        Run::begin(&state, command, loaded.draft.names.iter().cloned().chain(allowed).collect())?;
    let reporter = args.proxy.reporter(&run.folder, metrics)?;
    let (run, reporter) = begun.insert((run, reporter));

    let confinement = args.confinement(&run.folder)?;
    let share_folder = tempfile::Builder::new().prefix("share").tempdir_in(&run.folder)?;
    let (address, seen_as) = confinement.whereabouts(share_folder.path())?;
    let login = confinement.token().map(|token| format!("standin:{token}@")).unwrap_or_default();
    let share = Share {
        folder: share_folder.path().to_owned(),
        seen_as: seen_as.to_owned(),
        proxy_url: Url::parse(&format!("http://{login}{address}"))?,
    };
    share.write_trust(&ca, &roots)?;

    let proxy = args.proxy.start(Parts {
        imitation: loaded.draft.clearance.clone().map(Imitation::new),
        generation: loaded.generation.clone(),
        reporter: reporter.clone(),
        ca,
        roots,
        access: Access::new(Vec::new(), confinement.token().map(Into::into)),
        state_folder: state.path().to_owned(),
        listeners: confinement.shares_loopback().then_some(address).into_iter().collect(),
    })?;
    let inner_port = (!confinement.shares_loopback()).then_some(address.port());
    let ports = Ports::new(inner_port, args.proxy.metrics.map(|metrics| metrics.port()));
    args.ports.open(&ports).await?;
    let allowances = Allowances::of_run(&proxy.tenant, &ports, args, &state, &run.folder).await?;
    // Nobody takes reloads: what the sandbox is given and denied was fixed at its start.
    control::serve(&proxy, &run.folder, mpsc::channel(1).0, allowances)?;

    let copies = tempfile::Builder::new().prefix("copies").tempdir_in(&run.folder)?;
    let (mut job, lent, review) =
        job::describe(args, &loaded, (&share, &confinement), &state, &proxy.tenant, copies.path())?;
    share.complete(&mut job, &confinement, &loaded.generation.policy, &loaded.generation.vault)?;
    args.selection.agent.iter().try_for_each(|profile| agent::seed::plant(profile, &job))?;
    logins::prepare(&loaded.generation.vault, &job.view, &ports)?;
    packages::give_settings(&loaded.draft.packages, &share, &mut job)?;
    ssh.map(|ssh| ssh.open(&share, &mut job)).transpose()?;
    if loaded.generation.policy.may_ask() {
        tracing::info!("some requests will wait for you: run `standin watch` in another terminal");
    }
    let serve = |entrances| {
        // Only now, so that the command keeps the limit that it would have had.
        process::raise_descriptor_limit();
        messages::divert(&run.folder)?;
        accept_on(entrances, &proxy, &ports)
    };
    let ending = confinement.run(job, &ports, serve).await;
    messages::restore();
    review.iter().flat_map(|review| review.finish()).for_each(|text| tracing::warn!("{text}"));
    for error in lent.iter().filter_map(|settings| settings.save_changes().err()) {
        tracing::warn!("{error}");
    }
    Ok(ending)
}

fn new_ca() -> Result<Ca, Failure> {
    let now = SystemTime::now();
    let pem = Ca::generate(now)?;
    Ok(Ca::from_pem(&pem, &pem, now)?)
}

fn accept_on(entrances: Entrances, proxy: &Arc<Proxy>, ports: &Ports) -> io::Result<()> {
    for socket in entrances.proxy {
        socket.set_nonblocking(true)?;
        let listener = match socket.local_addr()?.is_unix() {
            true => Listener::Unix(tokio::net::UnixListener::from_std(socket.into())?),
            false => Listener::Tcp(tokio::net::TcpListener::from_std(socket.into())?),
        };
        // If the listener dies, the sandbox's clients are refused.
        tokio::spawn(proxy.clone().serve(listener));
    }
    if let Some(line) = entrances.line {
        tokio::spawn(ports.clone().serve(line, proxy.clone()));
    }
    Ok(())
}
