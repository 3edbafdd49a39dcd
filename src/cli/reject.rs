//! `standin reject`.

use std::process::ExitCode;

use super::{output, pending::proxies};
use crate::{
    app::{Outcome, options::Folder},
    tenant::approval::Answer,
};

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
