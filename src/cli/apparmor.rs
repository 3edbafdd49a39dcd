//! `standin apparmor`.

use std::{io::Write, process::ExitCode};

use super::output;
use crate::{
    app::{Failure, Outcome},
    sandbox::linux::apparmor::Profile,
};

#[derive(clap::Args)]
pub struct Args {
    /// Load it and keep it in /etc/apparmor.d, instead of printing it. This takes sudo
    #[arg(long)]
    install: bool,
}

pub fn run(args: Args) -> Outcome {
    let profile = Profile::for_binary(&std::env::current_exe()?);
    let text = if args.install {
        let path = profile.install().map_err(|error| Failure::new(error.to_string()))?;
        format!("Loaded {}. Remove that file to undo it from the next boot.\n", path.display())
    } else {
        profile.text
    };
    std::io::stdout().write_all(text.as_bytes()).map_err(output::failure)?;
    Ok(ExitCode::SUCCESS)
}
