//! `standin gateway`.

mod control;
mod folder;
mod host;
mod keys;
mod load;
mod roster;
mod shares;
mod watched;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
    time::{Duration, SystemTime},
};

use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    task::JoinSet,
};
use zeroize::Zeroizing;

use self::{host::Host, roster::Roster, shares::Shares};
use super::{
    Failure, Outcome,
    listen::{Address, Claimed},
    logging,
    options::{GatewayOptions, ServeOptions},
    process, start,
};
use crate::{
    credential::Seed,
    disk, environment,
    gateway::{Door, Gateway, Tenants},
    proxy::{Access, Workers, health},
    report::Reporter,
    source::{ALLOW_HOSTS, Draft, Problem, Selection},
    state::{Lock, State},
    tenant::counters::Counters,
    tls::{Leaves, Roots},
};

const MAX_SEED_FILE: u64 = 1 << 10;

pub fn run(args: GatewayOptions) -> Outcome {
    process::forbid_dumps()?;
    process::raise_descriptor_limit();
    logging::init(args.serve.proxy.log_level, std::io::stderr);
    let mut records = Records::default();
    let outcome = process::block_on(serve(args, &mut records))?;
    records.counters.iter().for_each(|counters| counters.close());
    records.reporter.as_deref().map(start::close_audit).transpose()?;
    outcome
}

/// They are closed last, when every request has ended.
#[derive(Default)]
struct Records {
    reporter: Option<Arc<Reporter>>,
    counters: Option<Arc<Counters>>,
}

async fn serve(args: GatewayOptions, records: &mut Records) -> Outcome {
    args.check()?;
    let selection = common_policy(&args)?;
    let ServeOptions { proxy: options, folder, .. } = &args.serve;
    let tenants_folder = existing(&args.tenants, "--tenants")?;
    let keys = args.keys.as_deref().map(|keys| existing(keys, "--keys")).transpose()?;
    let state = State::open(&folder.state()?)?;
    let lock = Lock::take(state.path())?;
    let seed = args.seed_file.as_deref().map_or_else(|| Ok(state.seed(&lock)?), read_seed)?;
    let leaves = Leaves::new(options.own_ca()?.map_or_else(|| state.ca(&lock), Ok)?)?;
    let roots = Roots::load(&options.upstream_ca)?;
    let own_ca = options.ca_cert.as_deref().zip(options.ca_key.as_deref());
    let door = Door::new(&args.door, &leaves, &roots, own_ca).map_err(Failure::new)?;

    let wanted = args.serve.addresses(&Draft::default());
    let claimed = wanted.iter().map(|address| Claimed::new(address, "--listen"));
    let claimed = claimed.collect::<Result<Vec<_>, _>>()?;
    let addresses: Vec<_> = claimed.iter().map(|claimed| claimed.address.clone()).collect();
    let metrics = options.claim_metrics()?;
    let all = claimed.iter().chain(&metrics).filter_map(|claimed| claimed.address.tcp());
    let (listeners, tls) = (all.collect(), roots.client_config());
    let shares = Shares::open(&args, &addresses, roots)?;
    check_apart(&args, state.path(), shares.as_ref().map(Shares::folder))?;

    records.counters = args.counters.start(state.path()).await?.map(Arc::new);
    let reporter = records.reporter.insert(options.reporter(state.path(), Arc::default())?).clone();
    let access = Access::new(args.serve.allow_from.clone(), None);
    let gateway = Gateway::new(Tenants::new(reporter), door, access);
    let host = Host {
        gateway: gateway.clone(),
        selection,
        keys,
        state: state.path().join("tenants"),
        seed,
        leaves,
        tls,
        upstream_proxy: options.corporate_proxy()?,
        suggestion: options.unused_proxy(),
        listeners,
        bounds: args.bounds(),
        expires: options.ttl.map(|ttl| SystemTime::now() + ttl),
        shares,
        counters: records.counters.clone(),
    };

    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let hangups = signal(SignalKind::hangup())?;
    // Until every tenant is loaded nothing listens, so no client is turned away by mistake.
    let roster = tokio::select! {
        roster = Roster::load(host, tenants_folder) => roster?,
        _ = terminate.recv() => return Ok(ExitCode::SUCCESS),
        _ = interrupt.recv() => return Ok(ExitCode::SUCCESS),
    };
    let (reload_requests, requested) = mpsc::channel(1);
    control::serve(
        state.path(),
        reload_requests,
        addresses.iter().map(Address::to_string).collect(),
    )?;
    tokio::spawn(roster.follow(hangups, requested));

    let (workers, mut accepting) = (Arc::new(Workers::start(args.threads())?), JoinSet::new());
    for claimed in claimed {
        accepting.spawn(gateway.clone().serve(claimed.open()?, workers.clone()));
    }
    if let Some(claimed) = metrics {
        tracing::info!("metrics on http://{}/metrics", claimed.address);
        tokio::spawn(health::serve(gateway.clone(), claimed.open_tcp()?));
    }
    tracing::info!("tenants: {}, threads: {}", gateway.tenants.count(), args.threads());
    addresses.iter().for_each(|address| tracing::info!("listening on {address}"));

    let delay = tokio::select! {
        _ = terminate.recv() => args.drain_delay,
        // It comes from a person at a terminal, who has no balancer to wait for.
        _ = interrupt.recv() => Duration::ZERO,
        Some(Ok(Err(error))) = accepting.join_next() => {
            return Err(Failure::new(format!("a listener died: {error}")).with_status(1));
        }
    };
    tracing::info!("stopping once the clients have left; a second signal stops at once");
    tokio::select! {
        _ = tokio::time::timeout(delay + args.serve.drain, gateway.drain(delay)) => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    Ok(ExitCode::SUCCESS)
}

/// A mistake in one of these options would otherwise show only as every tenant's.
fn common_policy(args: &GatewayOptions) -> Result<Selection, Failure> {
    let mut selection = args.serve.selection.clone();
    let listed = environment::var(ALLOW_HOSTS).unwrap_or_default();
    selection.allow.extend(environment::words(&listed).map(str::to_owned));
    let problems = Draft::load(&selection, &|_| None).problems;
    let is_of_option =
        |it: &&Problem| ["--policy", "--kit", "--allow"].contains(&it.place.document());
    let mistake = problems.errors().find(is_of_option).map(ToString::to_string);
    mistake.map_or(Ok(selection), |mistake| Err(Failure::new(mistake)))
}

/// Links are not resolved, since swapping one is how a folder is replaced at once.
fn existing(folder: &Path, flag: &str) -> Result<PathBuf, Failure> {
    let found = folder.read_dir().and_then(|_| std::path::absolute(folder));
    found.map_err(|error| Failure::new(format!("cannot read {flag} {}: {error}", folder.display())))
}

fn read_seed(path: &Path) -> Result<Seed, Failure> {
    let text = disk::read_text(path, MAX_SEED_FILE).map(Zeroizing::new);
    let text =
        text.map_err(|error| Failure::new(format!("cannot read {}: {error}", path.display())))?;
    Seed::from_hex(&text).ok_or_else(|| {
        let fix = "make one with `openssl rand -hex 32`";
        Failure::new(format!("--seed-file {} must hold 64 hex digits: {fix}", path.display()))
    })
}

/// A tenant can name what is under --keys or --tenants, and a sandbox sees what is under --share.
fn check_apart(args: &GatewayOptions, state: &Path, share: Option<&Path>) -> Result<(), Failure> {
    let (keys, tenants) = (("--keys", args.keys.as_deref()), ("--tenants", Some(&*args.tenants)));
    let own = [
        ("--state", Some(state)),
        ("--ca-key", args.serve.proxy.ca_key.as_deref()),
        ("--seed-file", args.seed_file.as_deref()),
    ];
    let real = |path: Option<&Path>| path?.canonicalize().ok();
    for (outer, private) in [
        (keys, [&own[..], &[tenants]].concat()),
        (tenants, [&own[..], &[keys]].concat()),
        (("--share", share), [&own[..], &[keys, tenants]].concat()),
    ] {
        let (outer, Some(folder)) = (outer.0, real(outer.1)) else { continue };
        let is_inside = |path| real(path).is_some_and(|path| path.starts_with(&folder));
        if let Some((inner, _)) = private.into_iter().find(|(_, path)| is_inside(*path)) {
            return Err(Failure::new(format!(
                "a tenant could read {inner}: put it outside {outer}"
            )));
        }
    }
    Ok(())
}
