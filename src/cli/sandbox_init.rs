//! `standin sandbox-init`, which `run` starts as a sandbox's first process.

use std::{io::ErrorKind, path::PathBuf, process::ExitCode};

use crate::{app::Outcome, sandbox};

#[derive(clap::Args)]
pub struct Args {
    /// The socket on which `run` waits [default: standard input]
    channel: Option<PathBuf>,

    /// Be the sidecar that carries another container's channel over standard input and output
    #[arg(long, conflicts_with = "channel")]
    sidecar: bool,
}

pub fn run(args: Args) -> Outcome {
    match if args.sidecar { sandbox::sidecar() } else { sandbox::init(args.channel.as_deref()) } {
        // `run` has gone, and there is nobody left to tell.
        Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::UnexpectedEof) => {}
        ended => ended?,
    }
    Ok(ExitCode::SUCCESS)
}
