//! `standin suggest`.

use std::process::ExitCode;

use super::{log::choice::Choice, output};
use crate::{
    app::Outcome,
    report::{Breadth, Suggestion},
};

#[derive(clap::Args)]
pub struct Args {
    /// Propose whole hosts, instead of the very methods and paths that were refused
    #[arg(long)]
    hosts: bool,

    #[command(flatten)]
    choice: Choice,
}

pub fn run(args: Args) -> Outcome {
    let mut suggestion =
        Suggestion::new(if args.hosts { Breadth::Hosts } else { Breadth::Requests });
    args.choice.open()?.read_all(|line| {
        suggestion.add(line);
        Ok(())
    })?;
    output::line(suggestion)?;
    Ok(ExitCode::SUCCESS)
}
