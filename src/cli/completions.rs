//! `standin completions`.

use std::process::ExitCode;

use clap::CommandFactory;

use super::{Cli, output};
use crate::app::Outcome;

#[derive(clap::Args)]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: Args) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "standin", &mut script);
    output::line(String::from_utf8_lossy(&script).trim_end()).map(|()| ExitCode::SUCCESS)
}
