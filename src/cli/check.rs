//! `standin check`: all that would stop `serve` or surprise its user, found without writing anything.

use std::{os::unix::net::UnixStream, path::Path, process::ExitCode, sync::Arc};

use serde_json::json;

use super::output;
use crate::{
    app::{
        Failure, Outcome,
        control::{self, Command, Reply},
        listen::{Address, Claimed},
        load,
        options::ServeOptions,
        prepare, process, start, summary,
    },
    credential::{Seed, Vault},
    environment,
    policy::Policy,
    proxy::Listener,
    source::{Draft, lint},
    state::{State, StateError, run::is_live},
    terminal::Printable,
    tls::Roots,
    upstream::UpstreamProxy,
};

const SUMMARY_ITEMS: usize = 200;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Print an object a line
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    serve: ServeOptions,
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

async fn examine(args: &ServeOptions) -> Vec<(Kind, String)> {
    let mut draft = Draft::load(&args.selection, &environment::var);
    // What a policy with a mistake seems to allow is not what its writer meant.
    let is_whole = draft.problems.errors().count() == 0;
    let vault_settings = start::vault_settings(Seed::random(), &Arc::default());
    let (spec, vault) =
        load::open_secrets(&mut draft, &args.selection, &vault_settings, None).await;
    for (placed, opened) in draft.credentials.iter_mut().zip(&spec.credentials) {
        if opened.optional {
            placed.item.inject.clone_from(&opened.inject);
        }
    }
    lint::find(&mut draft);
    let policy = Policy::new(spec);

    let mut findings = Vec::new();
    if is_whole {
        let lines = summary::lines(&policy, &vault, SUMMARY_ITEMS);
        let lines = lines.into_iter().chain(summary::details(&policy, &draft));
        findings.extend(lines.map(|line| (Kind::Policy, line)));
    }
    findings.extend(draft.notes.lines().map(|(_, line)| (Kind::Note, line)));
    findings.extend(vault.warning().map(|line| (Kind::Warning, Printable(line).to_string())));
    let kind = |is_error| if is_error { Kind::Error } else { Kind::Warning };
    findings.extend(draft.problems.lines().map(|(is_error, line)| (kind(is_error), line)));
    findings.extend(args.proxy.unused_proxy().map(|note| (Kind::Note, note.to_owned())));
    let running = running_on(args);
    if running.is_some() {
        let note = "a proxy is running with this state folder: `standin reload` gives it this policy, and a second needs its own --name";
        findings.push((Kind::Note, note.to_owned()));
    }
    let failures = options(args, &policy, &draft, &vault, running.as_deref())
        .into_iter()
        .filter_map(Result::err);
    findings.extend(failures.map(|failure| (Kind::Error, Printable(&failure.message).to_string())));
    findings
}

/// The addresses of the proxy that has these options' state folder, if one has.
fn running_on(args: &ServeOptions) -> Option<Vec<String>> {
    match control::call(&args.folder.state().ok()?, &Command::Listening) {
        Ok(Reply::Listening(addresses)) => Some(addresses),
        _ => None,
    }
}

/// Tries each of `serve`'s other options.
fn options(
    args: &ServeOptions,
    policy: &Policy,
    draft: &Draft,
    vault: &Vault,
    running: Option<&[String]>,
) -> Vec<Result<(), Failure>> {
    let proxy = &args.proxy;
    let upstream_proxy = proxy.upstream_proxy.as_deref().map(str::parse::<UpstreamProxy>);
    let mut tried = vec![
        args.check_exposure(policy, draft),
        prepare::client_token(args).map(drop),
        proxy.own_ca().map(drop),
        Roots::load(&proxy.upstream_ca).map(drop).map_err(Failure::from),
        upstream_proxy.transpose().map(drop).map_err(Failure::from),
        folders(args, vault, running.is_some()),
        proxy.audit.as_deref().map_or(Ok(()), can_log),
    ];
    let listens = args.addresses(draft).into_iter().map(|address| (address, "--listen"));
    let metrics = proxy.metrics.map(|address| (Address::Tcp(address), "--metrics"));
    // All are held at once, to find an address that is given twice.
    let is_others = |(address, _): &(Address, _)| {
        !running.is_some_and(|own| own.contains(&address.to_string()))
    };
    let held: Vec<_> = listens
        .chain(metrics)
        .filter(is_others)
        .map(|(address, flag)| hold(&address, flag))
        .collect();
    tried.extend(held.into_iter().map(|listener| listener.map(drop)));
    tried
}

fn can_log(path: &Path) -> Result<(), Failure> {
    let absolute = std::path::absolute(path)?;
    let is_usable = match absolute.parent() {
        _ if path == Path::new("-") => true,
        Some(folder) if !path.exists() => folder.is_dir() && is_writable(folder),
        _ => !path.is_dir() && is_writable(path),
    };
    let fix = "give --audit a file in a folder that exists and that you can write";
    let failure = || Failure::new(format!("cannot open the audit log {}: {fix}", path.display()));
    is_usable.then_some(()).ok_or_else(failure)
}

fn is_writable(path: &Path) -> bool {
    rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok()
}

fn hold(address: &Address, flag: &'static str) -> Result<Option<Listener>, Failure> {
    let Address::Unix(path) = address else { return Claimed::new(address, flag)?.open().map(Some) };
    // Binding would make a file.
    let why = if UnixStream::connect(path).is_ok() {
        "it is in use: stop what uses it"
    } else if !std::path::absolute(path)?.parent().is_some_and(Path::is_dir) {
        "its folder does not exist: make it"
    } else {
        return Ok(None);
    };
    Err(Failure::new(format!("cannot listen on {address}: {why}, or pick another with {flag}")))
}

fn folders(args: &ServeOptions, vault: &Vault, is_running: bool) -> Result<(), Failure> {
    let real = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path));
    let (state, share) = (real(&args.folder.state()?)?, real(&args.share_folder()?)?);
    prepare::check_apart(args, &state, vault, &share)?;
    for folder in [&state, &share] {
        let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(folder);
        if !nearest.is_dir() || !is_writable(nearest) {
            let fix = "pick other folders with --state and --share";
            return Err(Failure::new(format!("cannot write in {}: {fix}", nearest.display())));
        } else if is_live(folder) && !is_running {
            return Err(StateError::Held(folder.clone()).into());
        }
    }
    Ok(State::check_format(&state)?)
}
