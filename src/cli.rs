//! The command line: a file for each command, and a few that they share.

mod agent;
mod allow;
#[cfg(target_os = "linux")]
mod apparmor;
mod approve;
mod check;
mod clean;
mod completions;
mod explain;
mod health;
mod log;
mod logout;
mod man;
mod output;
mod pending;
mod policies;
mod reject;
mod reload;
mod runs;
mod sandbox_init;
mod secret;
mod suggest;
mod watch;

use std::{io::Write, process::ExitCode};

use clap::{Parser, Subcommand};

use crate::{
    app::{
        Failure, gateway,
        join::{self, JoinOptions},
        options::{GatewayOptions, RunOptions, ServeOptions},
        prepare, run, serve,
    },
    compat::clearance::{self, ensure},
};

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
    /// Run a coding agent, with nothing there to steal
    Agent(agent::Args),
    /// Run a command with a proxy as its only way out
    Run(RunOptions),
    /// Run the proxy in the foreground, as a sidecar
    Serve(ServeOptions),
    /// Run one proxy for many sandboxes, each under its tenant's policy
    Gateway(Box<GatewayOptions>),
    /// In a sandbox, carry a command's traffic to a gateway, or be a sidecar that does
    Join(JoinOptions),
    /// Write the state and share folders that `serve` will use, and exit
    Prepare(ServeOptions),
    /// Keep secrets in the OS keychain
    Secret(secret::Args),
    /// Forget a sign-in that was made in a sandbox
    Logout(logout::Args),
    /// Say what a policy allows, and how to fix each problem with it
    Check(check::Args),
    /// Give the verdict on one request, and its rule
    Explain(explain::Args),
    /// List the built-in policies, or print one
    Policies(policies::Args),
    /// Keep a background proxy, as clearance-ensure does
    Ensure(ensure::Args),
    /// Show what was allowed and refused
    Log(log::Args),
    /// List recent runs
    Runs(runs::Args),
    /// Delete old runs
    Clean(clean::Args),
    /// Print a policy that would have allowed what was refused
    Suggest(suggest::Args),
    /// Watch traffic live, and answer waiting requests
    Watch(watch::Args),
    /// Allow a host in a running sandbox, and remember it for `agent`
    Allow(allow::Args),
    /// List the requests that wait for a person
    Pending(pending::Args),
    /// Let a waiting request go on
    Approve(approve::Args),
    /// Refuse a waiting request
    Reject(reject::Args),
    /// Have a running proxy read its policy again
    Reload(reload::Args),
    /// Print or install the AppArmor profile that Ubuntu asks of a sandbox
    #[cfg(target_os = "linux")]
    Apparmor(apparmor::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Print the man page
    Man(man::Args),
    /// Exit with 0 if a proxy is ready, for an image's health check
    #[command(hide = true)]
    Health(health::Args),
    #[command(hide = true, name = crate::sandbox::INIT_COMMAND)]
    SandboxInit(sandbox_init::Args),
}

/// Runs the command that the process's arguments name. Call it before starting any thread.
pub fn main() -> ExitCode {
    crate::sandbox::wipe_starting_environment();
    let outcome = clearance::run_if_invoked_as_it().unwrap_or_else(|| match parse().command {
        Command::Agent(args) => agent::run(args),
        Command::Run(args) => run::run(args),
        Command::Serve(args) => serve::run(args),
        Command::Gateway(args) => gateway::run(*args),
        Command::Join(args) => join::run(args),
        Command::Prepare(args) => prepare::run(args),
        Command::Secret(args) => secret::run(args),
        Command::Logout(args) => logout::run(args),
        Command::Check(args) => check::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Policies(args) => policies::run(args),
        Command::Ensure(args) => ensure::run(args),
        Command::Log(args) => log::run(args),
        Command::Runs(args) => runs::run(args),
        Command::Clean(args) => clean::run(args),
        Command::Suggest(args) => suggest::run(args),
        Command::Watch(args) => watch::run(args),
        Command::Allow(args) => allow::run(args),
        Command::Pending(args) => pending::run(args),
        Command::Approve(args) => approve::run(args),
        Command::Reject(args) => reject::run(args),
        Command::Reload(args) => reload::run(args),
        #[cfg(target_os = "linux")]
        Command::Apparmor(args) => apparmor::run(args),
        Command::Completions(args) => completions::run(args),
        Command::Man(args) => man::run(args),
        Command::Health(args) => health::run(args),
        Command::SandboxInit(args) => sandbox_init::run(args),
    });
    outcome.unwrap_or_else(|Failure { message, status }| {
        for line in message.lines() {
            let _ = writeln!(std::io::stderr(), "standin: {line}");
        }
        ExitCode::from(status)
    })
}

/// Under `run`, `agent` and `join`, the usual status for bad usage would pass for the command's own.
fn parse() -> Cli {
    Cli::try_parse().unwrap_or_else(|error| {
        if error.use_stderr()
            && std::env::args_os()
                .nth(1)
                .is_some_and(|name| ["run", "agent", "join"].iter().any(|it| name == *it))
        {
            let _ = error.print();
            std::process::exit(run::FAILED.into());
        }
        error.exit()
    })
}
