//! The command line: a file for each command, and a few that they share.

mod listen;
mod load;
mod logging;
mod options;
mod output;
mod prepare;
mod process;
mod reload;
mod reloader;
mod secret;
mod serve;
mod start;
mod summary;

use std::{io::Write, process::ExitCode};

use clap::{Parser, Subcommand};

const BAD_USAGE: u8 = 2;

/// Keeps API keys out of agent sandboxes.
///
/// The sandbox gets placeholders. standin opens its HTTP(S) traffic, swaps each placeholder for the
/// real secret on the way to the one host it belongs to, and refuses everything else.
#[derive(Parser)]
#[command(name = "standin", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the proxy in the foreground, as a sidecar
    Serve(serve::Args),
    /// Write the state and share folders that `serve` will use, and exit
    Prepare(serve::Args),
    /// Keep secrets in the OS keychain
    Secret(secret::Args),
    /// Have a running proxy read its policy again
    Reload(reload::Args),
}

/// Why a command ended early. Any error converts to one, with the status for bad usage.
#[derive(Debug)]
struct Failure {
    message: String,
    status: u8,
}

type Outcome = Result<ExitCode, Failure>;

impl Failure {
    fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), status: BAD_USAGE }
    }

    fn with_status(self, status: u8) -> Self {
        Self { status, ..self }
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::new(error.to_string())
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Serve(args) => serve::run(args),
        Command::Prepare(args) => prepare::run(args),
        Command::Secret(args) => secret::run(args),
        Command::Reload(args) => reload::run(args),
    };
    outcome.unwrap_or_else(|Failure { message, status }| {
        for line in message.lines() {
            let _ = writeln!(std::io::stderr(), "standin: {line}");
        }
        ExitCode::from(status)
    })
}
