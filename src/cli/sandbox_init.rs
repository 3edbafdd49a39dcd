//! `standin sandbox-init`, which `run` starts as a sandbox's first process.

use std::{io::ErrorKind, path::PathBuf, process::ExitCode};

use crate::{app::Outcome, sandbox::linux};

#[derive(clap::Args)]
pub struct Args {
    /// The socket on which `run` waits [default: standard input]
    channel: Option<PathBuf>,
}

pub fn run(args: Args) -> Outcome {
    match linux::init(args.channel.as_deref()) {
        // `run` has gone, and there is nobody left to tell.
        Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::UnexpectedEof) => {}
        ended => ended?,
    }
    Ok(ExitCode::SUCCESS)
}
