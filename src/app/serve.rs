//! `standin serve`.

use std::{path::Path, process::ExitCode, sync::Arc};

use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    task::JoinSet,
};

use super::{
    Failure, Outcome,
    allowed::Allowances,
    control,
    listen::{Address, Claimed},
    logging,
    options::ServeOptions,
    prepare::Prepared,
    process,
    reloader::Reloader,
    start::{self, Parts},
    summary,
};
use crate::{
    compat::clearance::Imitation,
    environment,
    proxy::{Access, Workers},
    report::Reporter,
};

const SUMMARY_ITEMS: usize = 8;

pub fn run(args: ServeOptions) -> Outcome {
    process::forbid_dumps()?;
    process::raise_descriptor_limit();
    logging::init(args.proxy.log_level, std::io::stderr);
    let mut reporter = None;
    let outcome = process::block_on(serve(args, &mut reporter))?;
    reporter.as_deref().map(start::close_audit).transpose()?;
    outcome
}

async fn serve(args: ServeOptions, kept_reporter: &mut Option<Arc<Reporter>>) -> Outcome {
    let metrics = Arc::default();
    let prepared = Prepared::new(&args, &metrics).await?;
    let claimed = args
        .addresses(&prepared.loaded.draft)
        .iter()
        .map(|address| Claimed::new(address, "--listen"))
        .collect::<Result<Vec<_>, _>>()?;
    let addresses: Vec<_> = claimed.iter().map(|claimed| claimed.address.clone()).collect();
    let share = prepared.write_share(&args, &addresses)?;

    let Prepared { state, vault_settings, loaded, ca, roots, client_token, locks: _locks, .. } =
        prepared;
    let access = Access::new(args.allow_from.clone(), client_token);
    let reporter = kept_reporter.insert(args.proxy.reporter(state.path(), metrics)?).clone();
    let summary =
        summary::lines(&loaded.generation.policy, &loaded.generation.vault, SUMMARY_ITEMS);
    let listeners = addresses.iter().filter_map(Address::tcp).collect();
    let (generation, state_folder) = (loaded.generation, state.path().to_owned());
    let imitation = loaded.draft.clearance.clone().map(Imitation::new);
    let proxy = args.proxy.start(Parts {
        imitation: imitation.clone(),
        generation,
        reporter,
        ca,
        roots,
        access,
        state_folder,
        listeners,
    })?;

    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop_signal =
        async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    let (reload_requests, requested) = mpsc::channel(1);
    let allowances = Allowances::new(&proxy.tenant, &args.folder, &state);
    control::serve(&proxy, state.path(), reload_requests, allowances)?;
    let script = share.folder.join("env.sh").display().to_string();
    let reloader = Reloader::new(args.clone(), vault_settings, share, loaded.draft, proxy.clone());
    tokio::spawn(reloader.run(signal(SignalKind::hangup())?, requested));

    let workers = args.threads.filter(|count| count.get() > 1).map(Workers::start).transpose()?;
    let (workers, mut accepting) = (workers.map(Arc::new), JoinSet::new());
    for claimed in claimed {
        accepting.spawn(proxy.clone().serve_on(claimed.open()?, workers.clone()));
    }
    if let Some(imitation) =
        imitation.filter(|_| args.proxy.audit.as_deref() != Some(Path::new("-")))
    {
        imitation.begin_log(&addresses[0]);
    }
    summary.iter().for_each(|line| tracing::info!("{line}"));
    if args.selection.is_auto(&environment::var) {
        tracing::info!(
            "that is the policy `auto`: to allow more and keep it, pass -p auto --allow HOST"
        );
    }
    tracing::info!("in the sandbox, run: . {}", shlex::try_quote(&script).unwrap_or_default());
    addresses.iter().for_each(|address| tracing::info!("listening on {address}"));

    tokio::select! {
        () = stop_signal() => {}
        Some(Ok(Err(error))) = accepting.join_next() => {
            return Err(Failure::new(format!("a listener died: {error}")).with_status(1));
        }
    }
    tracing::info!(
        "stopping once the requests under way have ended; a second signal stops at once"
    );
    tokio::select! {
        _ = tokio::time::timeout(args.drain, proxy.drain()) => {}
        () = stop_signal() => {}
    }
    Ok(ExitCode::SUCCESS)
}
