//! `standin approve`.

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

    /// Also approve all that would ask on its host and port, until the proxy ends
    #[arg(long)]
    host: bool,

    #[command(flatten)]
    folder: Folder,
}

pub fn run(args: Args) -> Outcome {
    let answer = if args.host { Answer::ApproveHost } else { Answer::Approve };
    output::line(proxies::answer(&args.folder.state()?, &args.id, answer)?)?;
    Ok(ExitCode::SUCCESS)
}
