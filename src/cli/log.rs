//! `standin log`.

pub mod choice;
pub mod text;

use std::{collections::BTreeMap, path::Path, process::ExitCode, time::Duration};

use self::choice::{Choice, Log, STDIN};
use super::output;
use crate::{
    app::{Failure, Outcome},
    report::{Decision, HostTotal, HostTotals, Line, ModelTotal},
};

/// How long a follower waits before it looks at a log again.
pub const INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// Show each request, instead of totals by host
    #[arg(long)]
    requests: bool,

    /// Show only what was refused
    #[arg(long)]
    denied: bool,

    /// Show each request, then wait for more
    #[arg(short, long)]
    follow: bool,

    /// Print an object a line
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    choice: Choice,
}

pub fn run(args: Args) -> Outcome {
    let log = args.choice.open()?;
    if args.follow && log.path != Path::new(STDIN) {
        args.follow(log)?;
    } else if args.follow || args.requests {
        log.read_all(|line| args.print_request(line))?;
    } else {
        args.print_totals(log)?;
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn shows(&self, line: &Line<'_>) -> bool {
        !self.denied || line.decision == Decision::Deny
    }

    fn print_request(&self, line: &Line<'_>) -> Result<(), Failure> {
        match (self.shows(line), self.json) {
            (false, _) => Ok(()),
            (true, true) => output::json(line),
            (true, false) => output::line(text::request(&text::time(&line.time), line)),
        }
    }

    fn follow(&self, mut log: Log) -> Result<(), Failure> {
        loop {
            let skipped = log.reader.skipped();
            while log.next(|line| self.print_request(line))?.transpose()?.is_some() {}
            log.report_skipped(log.reader.skipped() - skipped);
            std::thread::sleep(INTERVAL);
        }
    }

    fn print_totals(&self, log: Log) -> Result<(), Failure> {
        let (mut totals, path) = (HostTotals::default(), log.path.clone());
        log.read_all(|line| {
            if self.shows(line) {
                totals.add(line);
            }
            Ok(())
        })?;
        if totals.unlisted > 0 {
            let count = totals.unlisted;
            eprintln!("standin: too many hosts: {count} requests are shown only by --requests");
        }
        let models = std::mem::take(&mut totals.models);
        let rows = totals.into_rows();
        if self.json {
            return rows.iter().try_for_each(output::json);
        }
        if rows.is_empty() {
            let what = if self.denied { "refusals" } else { "requests" };
            eprintln!("standin: no {what} in {}", path.display());
        }
        print_tables(&rows)?;
        print_models(models)
    }
}

fn print_models(models: BTreeMap<Option<String>, ModelTotal>) -> Result<(), Failure> {
    if models.is_empty() {
        return Ok(());
    }
    let cells = |(model, ModelTotal { requests, spent }): (Option<String>, _)| {
        let (model, spent) = (model.unwrap_or(text::NOTHING.to_owned()), spent.unwrap_or_default());
        let [requests, input, cached, output] =
            [requests, spent.tokens_in, spent.tokens_cached, spent.tokens_out]
                .map(|n| n.to_string());
        [model, requests, input, cached, output, spent.cost()]
    };
    output::line("\nModel calls:")?;
    let titles = ["MODEL", "REQUESTS", "TOKENS IN", "CACHED", "TOKENS OUT", "ESTIMATED COST"];
    text::table(titles, models.into_iter().map(cells).collect())
}

fn print_tables(rows: &[HostTotal]) -> Result<(), Failure> {
    let mut gap = "";
    for (decision, title, [third, last]) in [
        (Decision::Deny, "Refused", ["REASON", "FIX"]),
        (Decision::Error, "Failed", ["REASON", "FIX"]),
        (Decision::Allow, "Allowed", ["SECRETS", "BYTES UP/DOWN"]),
    ] {
        let rows: Vec<_> = rows.iter().filter(|row| row.decision == decision).map(cells).collect();
        if !rows.is_empty() {
            output::line(format_args!("{}{title} requests:", std::mem::replace(&mut gap, "\n")))?;
            text::table(["HOST", "RULE", third, "LAST SEEN", "COUNT", last], rows)?;
        }
    }
    Ok(())
}

fn cells(row: &HostTotal) -> [String; 6] {
    let (third, last) = match row.decision {
        Decision::Allow => (
            row.services.iter().map(|service| service.to_string()).reduce(|a, b| a + "," + &b),
            Some(format!("{}/{}", row.bytes_up, row.bytes_down)),
        ),
        Decision::Deny | Decision::Error => (row.reason.clone(), row.fix.clone()),
    };
    let [rule, third, last] =
        [row.rule.clone(), third, last].map(|cell| cell.unwrap_or(text::NOTHING.to_owned()));
    let host = text::authority(row.host.as_deref(), row.port);
    [host, rule, third, text::time(&row.last_seen), row.count.to_string(), last]
}
