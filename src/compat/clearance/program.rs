//! Acts as the program `clearance`.

use std::{
    io::{self, Write},
    net::TcpListener,
    process::ExitCode,
};

use clap::Parser;

use super::{
    settings::{DEFAULT_PORT, Settings},
    variables::NAME,
};
use crate::{
    app::{Failure, Outcome, options::ServeOptions, serve},
    environment::{self, Variables},
    source::Draft,
    terminal::Printable,
};

/// `serve`'s options.
#[derive(Parser)]
#[command(name = "standin serve", no_binary_name = true)]
struct Options {
    #[command(flatten)]
    serve: ServeOptions,
}

/// clearance takes no arguments, and ignores any.
pub fn proxy() -> Outcome {
    let mut args = serve_args(&[])?;
    args.selection.policies.push(NAME.to_owned());
    if let Some(Settings { listen, .. }) = preflight(&args, &environment::var)?.clearance {
        let is_taken = |error: io::Error| error.kind() == io::ErrorKind::AddrInUse;
        if args.listen.is_empty() && TcpListener::bind(listen).is_err_and(is_taken) {
            return Err(Failure::new(format!(
                "listen EADDRINUSE: address already in use {listen}"
            )));
        }
        // Several can run at once, so each needs folders of its own.
        if listen.port() != DEFAULT_PORT && environment::var("STANDIN_NAME").is_none() {
            args.folder.name = format!("{NAME}-{}", listen.port());
        }
    }
    serve::run(args)
}

/// `serve`'s options from these words and the environment. SIGTERM ends clearance at once.
pub fn serve_args(words: &[String]) -> Result<ServeOptions, Failure> {
    let mut args = Options::try_parse_from(words)?.serve;
    let drains = words.iter().any(|word| word.starts_with("--drain"));
    if !drains && environment::var("STANDIN_DRAIN").is_none() {
        args.drain = Default::default();
    }
    Ok(args)
}

/// Reads the policy, and fails with clearance's own words for a mistake in its variables.
pub fn preflight(args: &ServeOptions, variables: Variables<'_>) -> Result<Draft, Failure> {
    let draft = Draft::load(&args.selection, variables);
    let first = draft.problems.errors().next().cloned();
    match first {
        None => Ok(draft),
        Some(first) if first.place.document().starts_with("CLEARANCE_") => {
            // The entries that were skipped are often why none is left.
            draft.problems.warnings().for_each(|warning| say(format!("warning: {warning}")));
            Err(Failure::new(Printable(&first.message).to_string()))
        }
        Some(_) => Ok(draft.problems.check().map(|()| draft)?),
    }
}

/// Scripts match clearance's messages, so they go without standin's name in front.
pub fn unprefixed(outcome: Outcome) -> Outcome {
    outcome.or_else(|Failure { message, status }| {
        say(message.trim_end());
        Ok(ExitCode::from(status))
    })
}

pub fn say(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{line}");
}
