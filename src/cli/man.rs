//! `standin man`.

use std::{path::PathBuf, process::ExitCode};

use clap::CommandFactory;

use super::{Cli, output};
use crate::app::{Failure, Outcome};

#[derive(clap::Args)]
pub struct Args {
    /// Write it into this folder, with a page for each command
    #[arg(long, value_name = "DIR")]
    into: Option<PathBuf>,
}

pub fn run(args: Args) -> Outcome {
    match args.into {
        Some(folder) => (std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder)))
        .map_err(|error| {
            Failure::new(format!("cannot write into {}: {error}", folder.display()))
        })?,
        None => clap_mangen::Man::new(Cli::command())
            .render(&mut std::io::stdout())
            .map_err(output::failure)?,
    }
    Ok(ExitCode::SUCCESS)
}
