//! `standin runs`.

use std::{path::Path, process::ExitCode};

use serde::Serialize;

use super::{
    log::{choice::Log, text},
    output,
};
use crate::{
    app::{Failure, Outcome, options::Folder},
    report::{Counts, Spent},
    state::{AUDIT_LOG, run},
};

const TITLES: [&str; 10] = [
    "ID", "STARTED", "STATUS", "ALLOWED", "REFUSED", "FAILED", "TOKENS", "EST.COST", "POLICIES",
    "COMMAND",
];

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
    #[serde(flatten)]
    spent: Option<Spent>,
}

pub fn run(args: Args) -> Outcome {
    let state = args.folder.state()?;
    let mut runs = Vec::new();
    for folder in run::folders(&state).iter().rev().take(args.limit) {
        match run::record(folder) {
            Ok(record) => {
                let (running, (counts, spent)) = (run::is_live(folder), totals(folder)?);
                runs.push(Listed { record, running, counts, spent })
            }
            Err(error) => eprintln!("standin: skipped {}: {error}", folder.display()),
        }
    }
    if args.json {
        runs.iter().try_for_each(output::json)?;
    } else if runs.is_empty() {
        eprintln!("standin: no runs in {}", state.display());
    } else if runs.iter().any(|run| run.spent.is_some()) {
        text::table(TITLES, runs.into_iter().map(cells).collect())?;
    } else {
        text::table(unspent(TITLES), runs.into_iter().map(cells).map(unspent).collect())?;
    }
    Ok(ExitCode::SUCCESS)
}

fn totals(folder: &Path) -> Result<(Option<Counts>, Option<Spent>), Failure> {
    let (path, mut counts, mut spent) = (folder.join(AUDIT_LOG), Counts::default(), None);
    if !path.exists() {
        return Ok((None, None));
    }
    Log::named(path)?.read_all(|line| {
        counts.add(line.decision);
        Spent::add(&mut spent, Spent::of_line(line));
        Ok(())
    })?;
    Ok((Some(counts), spent))
}

/// A row without the columns of model calls.
fn unspent<T>(row: [T; 10]) -> [T; 8] {
    let [id, started, status, allowed, refused, failed, _, _, policies, command] = row;
    [id, started, status, allowed, refused, failed, policies, command]
}

fn cells(Listed { record, running, counts, spent }: Listed) -> [String; 10] {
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
    let [tokens, cost] = match spent {
        Some(spent) => [spent.tokens_in.saturating_add(spent.tokens_out).to_string(), spent.cost()],
        None => [text::NOTHING; 2].map(str::to_owned),
    };
    let command = shlex::try_join(record.command.iter().map(String::as_str)).unwrap_or_default();
    let (started, policies) = (text::time(&record.time), record.policies.join(","));
    [record.id, started, status, allowed, refused, failed, tokens, cost, policies, command]
}
