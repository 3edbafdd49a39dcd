//! `standin secret`.

use std::{
    io::{self, IsTerminal, Read},
    process::ExitCode,
};

use secrecy::ExposeSecret;
use zeroize::Zeroizing;

use super::output;
use crate::{
    app::{Failure, Outcome, options::Folder, process},
    credential::{self, MAX_SECRET, keychain, login},
    source,
    terminal::Printable,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Store a service's secret, from a hidden prompt or standard input
    Set {
        /// The service's name in the policy, such as anthropic
        service: String,
        // Taken only to refuse it, since clap's own error would print it.
        #[arg(hide = true, allow_hyphen_values = true)]
        misplaced: Vec<String>,
    },
    /// List the services that have a secret or a sign-in
    Ls {
        /// Print an object a line
        #[arg(long)]
        json: bool,

        #[command(flatten)]
        folder: Folder,
    },
    /// Delete a service's secret
    Rm { service: String },
}

pub fn run(args: Args) -> Outcome {
    process::forbid_dumps()?;
    match args.command {
        Command::Set { misplaced, .. } if !misplaced.is_empty() => {
            return Err(Failure::new(
                "other processes can see arguments: give the secret at the prompt, or on standard input",
            ));
        }
        Command::Set { service, .. } => {
            set(&source::service_name(&service).map_err(Failure::new)?)?
        }
        Command::Ls { json, folder } => list(json, &folder)?,
        Command::Rm { service } => {
            let service = source::service_name(&service).map_err(Failure::new)?;
            if !keychain::remove(&service).map_err(failed)? {
                return Err(Failure::new(format!(
                    "{service} has no secret: `standin secret ls` lists those that do"
                ))
                .with_status(1));
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn list(json: bool, folder: &Folder) -> Result<(), Failure> {
    let logins =
        folder.logins().map(|logins| login::services(&logins)).transpose()?.unwrap_or_default();
    let mut secrets = match keychain::accounts() {
        Err(keychain::KeychainError::Absent) if !logins.is_empty() => Vec::new(),
        accounts => accounts.map_err(failed)?,
    };
    secrets.sort();
    for service in secrets {
        match json {
            true => output::json(&serde_json::json!({ "service": service }))?,
            false => output::line(Printable(&service))?,
        }
    }
    for service in logins {
        match json {
            true => output::json(&serde_json::json!({ "service": service, "login": true }))?,
            false => output::line(format_args!("{} (sign-in)", Printable(&service)))?,
        }
    }
    Ok(())
}

fn set(service: &str) -> Result<(), Failure> {
    // Before the prompt, so that nobody types a secret for nothing.
    keychain::accounts().map_err(failed)?;
    let mut text = Zeroizing::new(String::with_capacity(MAX_SECRET + 1));
    if io::stdin().is_terminal() {
        *text = rpassword::prompt_password(format!("Secret for {service}: "))?;
    } else if io::stdin().take(MAX_SECRET as u64 + 1).read_to_string(&mut text)? > MAX_SECRET {
        return Err(Failure::new(format!("a secret has at most {} KiB", MAX_SECRET / 1024)));
    }
    let is_private_key = text.trim_start().starts_with("-----BEGIN ");
    let secret = if is_private_key { Ok(text.trim().into()) } else { credential::checked(&text) };
    let secret = secret.map_err(|why| Failure::new(format!("what was given {why}")))?;
    keychain::set(service, secret.expose_secret()).map_err(failed)?;
    output::line(format_args!("stored the secret of {service}"))
}

fn failed(error: keychain::KeychainError) -> Failure {
    Failure::from(error).with_status(1)
}
