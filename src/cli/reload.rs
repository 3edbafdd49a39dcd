//! `standin reload`.

use std::{io::Write, process::ExitCode};

use super::output;
use crate::app::{
    Failure, Outcome,
    control::{self, Command, Reply},
    options::Folder,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    folder: Folder,
}

pub fn run(args: Args) -> Outcome {
    let state = args.folder.state()?;
    let problem = match control::call(&state, &Command::Reload) {
        Ok(Reply::Reloaded(Ok(()))) => return output::line("reloaded").map(|()| ExitCode::SUCCESS),
        Ok(Reply::ReloadedWith(notices)) => {
            for notice in notices {
                let _ = writeln!(std::io::stderr(), "standin: {notice}");
            }
            return output::line("reloaded").map(|()| ExitCode::SUCCESS);
        }
        Ok(Reply::Reloaded(Err(message))) => {
            return Err(Failure::new(format!("{message}\nthe old policy stays in force")));
        }
        Ok(Reply::ReloadedInPart(setbacks)) => return Err(Failure::new(setbacks)),
        Ok(_) => "it gave an unexpected reply".to_owned(),
        Err(error) => error.to_string(),
    };
    let message = format!(
        "no proxy answers in {} ({problem}): start one, or pass its --name or --state",
        state.display()
    );
    Err(Failure::new(message).with_status(1))
}
