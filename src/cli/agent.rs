//! `standin agent`.

use std::process::ExitCode;

use super::output;
use crate::app::{Outcome, agent, options::RunOptions, run};

#[derive(clap::Args)]
#[command(
    mut_arg("command", |arguments| arguments
        .required(false)
        .trailing_var_arg(false)
        .last(true)
        .requires("profile")
        .value_name("ARGS")
        .help("More arguments for the agent")),
    mut_arg("policies", |policies| policies.help("Add a built-in policy, or a policy file or kit that you trust, to the profile")),
    mut_arg("unconfined", |flag| flag.hide(true)),
)]
pub struct Args {
    /// A built-in profile, or a policy file that has an `agent` block. With none, they are listed
    #[arg(value_name = "NAME")]
    profile: Option<String>,

    #[command(flatten)]
    choices: agent::AgentOptions,
    #[command(flatten)]
    run: RunOptions,
}

pub fn run(args: Args) -> Outcome {
    let Some(name) = args.profile else { return list() };
    match agent::options(&name, &args.choices, args.run) {
        Ok(options) => run::run(options),
        Err(failure) if failure.status == agent::NOT_INSTALLED => Err(failure),
        Err(failure) => Err(failure.with_status(run::FAILED)),
    }
}

fn list() -> Outcome {
    for profile in agent::built_in() {
        let (agent, description) = profile?;
        let presence = if agent::is_installed(&agent) { "installed" } else { "not installed" };
        output::line(format!("{:10}{presence:15}{description}", agent.name))?;
    }
    Ok(ExitCode::SUCCESS)
}
