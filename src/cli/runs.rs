//! `standin runs`.

use std::{path::Path, process::ExitCode};

use serde::Serialize;

use super::{
    log::{choice::Log, text},
    output,
};
use crate::{
    app::{Failure, Outcome, options::Folder},
    report::Counts,
    state::{AUDIT_LOG, run},
};

#[derive(clap::Args)]
pub struct Args {
    /// List this many, newest first
    #[arg(long, value_name = "N", default_value_t = 20)]
    limit: usize,

    /// Print an object a line
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    folder: Folder,
}

#[derive(Serialize)]
struct Listed {
    #[serde(flatten)]
    record: run::Record,
    running: bool,
    /// There are none for a run whose `--audit` sent its log elsewhere.
    #[serde(flatten)]
    counts: Option<Counts>,
}

pub fn run(args: Args) -> Outcome {
    let state = args.folder.state()?;
    let mut runs = Vec::new();
    for folder in run::folders(&state).iter().rev().take(args.limit) {
        match run::record(folder) {
            Ok(record) => {
                runs.push(Listed { record, running: run::is_live(folder), counts: counts(folder)? })
            }
            Err(error) => eprintln!("standin: skipped {}: {error}", folder.display()),
        }
    }
    if args.json {
        runs.iter().try_for_each(output::json)?;
    } else if runs.is_empty() {
        eprintln!("standin: no runs in {}", state.display());
    } else {
        let titles =
            ["ID", "STARTED", "STATUS", "ALLOWED", "REFUSED", "FAILED", "POLICIES", "COMMAND"];
        text::table(titles, runs.into_iter().map(cells).collect())?;
    }
    Ok(ExitCode::SUCCESS)
}

fn counts(folder: &Path) -> Result<Option<Counts>, Failure> {
    let (path, mut counts) = (folder.join(AUDIT_LOG), Counts::default());
    if !path.exists() {
        return Ok(None);
    }
    Log::named(path)?.read_all(|line| {
        counts.add(line.decision);
        Ok(())
    })?;
    Ok(Some(counts))
}

fn cells(Listed { record, running, counts }: Listed) -> [String; 8] {
    let status = match record.status {
        Some(status) => status.to_string(),
        None if running => "running".to_owned(),
        None => "killed".to_owned(),
    };
    let [allowed, refused, failed] = match counts {
        Some(Counts { allowed, refused, failed }) => {
            [allowed, refused, failed].map(|n| n.to_string())
        }
        None => [text::NOTHING; 3].map(str::to_owned),
    };
    let command = shlex::try_join(record.command.iter().map(String::as_str)).unwrap_or_default();
    let (started, policies) = (text::time(&record.time), record.policies.join(","));
    [record.id, started, status, allowed, refused, failed, policies, command]
}
