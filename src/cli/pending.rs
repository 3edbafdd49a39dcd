//! `standin pending`.

pub mod proxies;

use std::process::ExitCode;

use super::output;
use crate::app::{Outcome, options::Folder};

#[derive(clap::Args)]
pub struct Args {
    /// Print an object a line
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    folder: Folder,
}

pub fn run(args: Args) -> Outcome {
    let waiting = proxies::waiting(&args.folder.state()?);
    for pending in &waiting.found {
        match args.json {
            true => output::json(pending)?,
            false => output::line(format_args!("{}  {}  {pending}", pending.id, pending.time))?,
        }
    }
    match waiting.trouble {
        Some(trouble) => eprintln!("standin: {trouble}"),
        None if waiting.found.is_empty() && !args.json => eprintln!("standin: nothing is waiting"),
        None => {}
    }
    Ok(ExitCode::SUCCESS)
}
