//! `standin check`: all that would stop `serve` or surprise its user, found without writing anything.

use std::{os::unix::net::UnixStream, path::Path, process::ExitCode, sync::Arc};

use serde_json::json;

use super::{
    Failure, Outcome,
    listen::{Address, Claimed},
    load, output, prepare, process, serve, start, summary,
};
use crate::{
    credential::Seed,
    environment,
    policy::Policy,
    proxy::UpstreamProxy,
    source::{Draft, lint},
    state::{StateError, run::is_live},
    terminal::Printable,
    tls::Roots,
};

const SUMMARY_ITEMS: usize = 200;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Print an object a line
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    serve: serve::Args,
}

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Policy,
    /// Worth knowing, and no reason to fail.
    Note,
    /// `serve` would start in spite of it.
    Warning,
    Error,
}

pub fn run(Args { json, serve: args }: Args) -> Outcome {
    process::forbid_dumps()?;
    let findings = process::block_on(examine(&args))?;
    for (kind, text) in &findings {
        match kind {
            _ if json => output::json(&json!({ "kind": kind, "message": text }))?,
            Kind::Policy => output::line(text)?,
            Kind::Note => output::line(format!("note: {text}"))?,
            Kind::Warning => output::line(format!("warning: {text}"))?,
            Kind::Error => output::line(format!("error: {text}"))?,
        }
    }
    let count =
        findings.iter().filter(|(kind, _)| matches!(kind, Kind::Warning | Kind::Error)).count();
    match count {
        _ if json => {}
        0 => output::line("no problems")?,
        1 => output::line("1 problem")?,
        _ => output::line(format!("{count} problems"))?,
    }
    Ok(ExitCode::from(u8::from(count > 0)))
}

async fn examine(args: &serve::Args) -> Vec<(Kind, String)> {
    let mut draft = Draft::load(&args.selection, &environment::var);
    // What a policy with a mistake seems to allow is not what its writer meant.
    let is_whole = draft.problems.errors().count() == 0;
    let keeper = start::keeper(Seed::random(), &Arc::default());
    let (terms, vault) = load::open_secrets(&mut draft, &args.selection, &keeper, None).await;
    for (placed, opened) in draft.credentials.iter_mut().zip(&terms.credentials) {
        if opened.optional {
            placed.item.inject.clone_from(&opened.inject);
        }
    }
    lint::find(&mut draft);
    let policy = Policy::new(terms);

    let mut findings = Vec::new();
    if is_whole {
        let lines = summary::lines(&policy, &vault, SUMMARY_ITEMS);
        let lines = lines.into_iter().chain(summary::details(&policy, &draft));
        findings.extend(lines.map(|line| (Kind::Policy, line)));
    }
    findings.extend(draft.notes.lines().map(|(_, line)| (Kind::Note, line)));
    let kind = |is_error| if is_error { Kind::Error } else { Kind::Warning };
    findings.extend(draft.problems.lines().map(|(is_error, line)| (kind(is_error), line)));
    let failures = options(args, &policy).into_iter().filter_map(Result::err);
    findings.extend(failures.map(|failure| (Kind::Error, Printable(&failure.message).to_string())));
    findings
}

/// Tries each of `serve`'s other options.
fn options(args: &serve::Args, policy: &Policy) -> Vec<Result<(), Failure>> {
    let proxy = &args.proxy;
    let upstream_proxy = proxy.upstream_proxy.as_deref().map(str::parse::<UpstreamProxy>);
    let mut tried = vec![
        args.check_exposure(policy),
        prepare::client_token(args).map(drop),
        proxy.own_ca().map(drop),
        Roots::load(&proxy.upstream_ca).map(drop).map_err(Failure::from),
        upstream_proxy.transpose().map(drop).map_err(Failure::from),
        folders(args),
    ];
    tried.extend(args.addresses(policy).iter().map(|address| can_listen(address, "--listen")));
    tried.extend(proxy.metrics.map(|address| can_listen(&Address::Tcp(address), "--metrics")));
    tried
}

fn can_listen(address: &Address, flag: &'static str) -> Result<(), Failure> {
    let Address::Unix(path) = address else { return Claimed::new(address, flag).map(drop) };
    // Binding would make a file.
    let why = if UnixStream::connect(path).is_ok() {
        "it is in use: stop what uses it"
    } else if !std::path::absolute(path)?.parent().is_some_and(Path::is_dir) {
        "its folder does not exist: make it"
    } else {
        return Ok(());
    };
    Err(Failure::new(format!("cannot listen on {address}: {why}, or pick another with {flag}")))
}

fn folders(args: &serve::Args) -> Result<(), Failure> {
    let real = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path));
    let (state, share) = (real(&args.folder.state()?)?, real(&args.share_folder()?)?);
    prepare::check_apart(&state, &share)?;
    for folder in [state, share] {
        let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(&folder);
        if !nearest.is_dir() || rustix::fs::access(nearest, rustix::fs::Access::WRITE_OK).is_err() {
            let fix = "pick other folders with --state and --share";
            return Err(Failure::new(format!("cannot write in {}: {fix}", nearest.display())));
        } else if is_live(&folder) {
            return Err(StateError::Held(folder).into());
        }
    }
    Ok(())
}
