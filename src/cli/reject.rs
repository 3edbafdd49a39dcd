//! `standin reject`.

use std::process::ExitCode;

use super::{Outcome, options::Folder, output, pending::proxies};
use crate::proxy::approval::Answer;

#[derive(clap::Args)]
pub struct Args {
    /// The request's id, from `standin pending`
    id: String,

    #[command(flatten)]
    folder: Folder,
}

pub fn run(args: Args) -> Outcome {
    output::line(proxies::answer(&args.folder.state()?, &args.id, Answer::Reject)?)?;
    Ok(ExitCode::SUCCESS)
}
