//! `standin logout`.

use std::process::ExitCode;

use super::output;
use crate::{
    app::{Failure, Outcome, options::Folder, process},
    credential::login,
    source,
};

#[derive(clap::Args)]
pub struct Args {
    /// The service's name in the policy, as `standin secret ls` lists it
    service: String,

    #[command(flatten)]
    folder: Folder,
}

pub fn run(Args { service, folder }: Args) -> Outcome {
    let service = source::service_name(&service).map_err(Failure::new)?;
    let was_signed_in = match folder.logins() {
        Some(logins) => process::block_on(login::forget(&logins, &service))??,
        None => false,
    };
    if !was_signed_in {
        let message = format!("{service} has no sign-in: `standin secret ls` lists those that do");
        return Err(Failure::new(message).with_status(1));
    }
    output::line(format_args!("forgot the sign-in of {service}"))?;
    Ok(ExitCode::SUCCESS)
}
