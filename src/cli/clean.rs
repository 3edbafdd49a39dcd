//! `standin clean`.

use std::{fs, path::Path, process::ExitCode, time::Duration};

use super::output;
use crate::{
    app::{
        Failure, Outcome,
        options::{self, Folder},
    },
    state::run,
    terminal::Printable,
};

/// A folder with no record is a run that is starting, unless it is older than this.
const START_TIME: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// Delete the runs that ended longer ago than this
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = options::duration)]
    older_than: Duration,

    /// Delete every run that has ended
    #[arg(long, conflicts_with = "older_than")]
    all: bool,

    /// Print an object a line
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    folder: Folder,
}

pub fn run(args: Args) -> Outcome {
    let age = if args.all { Duration::ZERO } else { args.older_than };
    let mut deleted = 0;
    for folder in run::folders(&args.folder.state()?).iter().filter(|run| ended_before(run, age)) {
        fs::remove_dir_all(folder).map_err(|error| {
            Failure::new(format!("cannot delete {}: {error}", folder.display())).with_status(1)
        })?;
        deleted += 1;
        let id = folder.file_name().unwrap_or_default().to_string_lossy();
        match args.json {
            true => output::json(&serde_json::json!({ "id": id }))?,
            false => output::line(format_args!("deleted {}", Printable(&id)))?,
        }
    }
    if deleted == 0 && !args.json {
        let hint = if args.all { "" } else { ": --older-than or --all takes newer runs" };
        eprintln!("standin: nothing to delete{hint}");
    }
    Ok(ExitCode::SUCCESS)
}

fn ended_before(folder: &Path, age: Duration) -> bool {
    let age = if run::record(folder).is_ok() { age } else { age.max(START_TIME) };
    // A run's last act is to replace its record, which changes the folder.
    let changed = folder.metadata().ok().filter(fs::Metadata::is_dir).map(|it| it.modified());
    matches!(changed, Some(Ok(changed)) if changed.elapsed().unwrap_or_default() >= age)
        && !run::is_live(folder)
}
