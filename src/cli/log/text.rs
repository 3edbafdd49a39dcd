//! How the audit log reads in a terminal. All that the sandbox wrote is made printable here.

use std::iter;

use crate::{
    app::Failure,
    cli::output,
    report::{Line, Spent},
    terminal::Printable,
};

/// One long cell pushes along only its own row.
const MAX_PADDING: usize = 48;
pub const NOTHING: &str = "-";

pub fn table<const N: usize>(titles: [&str; N], rows: Vec<[String; N]>) -> Result<(), Failure> {
    let printable = |row: [String; N]| row.map(|cell| Printable(&cell).to_string());
    let rows: Vec<_> = iter::once(titles.map(str::to_owned)).chain(rows).map(printable).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        let widths = rows.iter().map(|row| row[column].chars().count());
        widths.filter(|width| *width <= MAX_PADDING).max().unwrap_or(0)
    });
    rows.iter().try_for_each(|row| {
        let padded = iter::zip(row, widths).map(|(cell, width)| format!("{cell:width$}  "));
        output::line(padded.collect::<String>().trim_end())
    })
}

/// An RFC 3339 time, to the second.
pub fn time(rfc3339: &str) -> String {
    rfc3339.split_once('.').map_or_else(|| rfc3339.to_owned(), |(whole, _)| format!("{whole}Z"))
}

pub fn time_of_day(rfc3339: &str) -> String {
    time(rfc3339.split_once('T').map_or(rfc3339, |(_, after)| after))
}

pub fn authority(host: Option<&str>, port: Option<u16>) -> String {
    match host.zip(port) {
        Some((host, port)) if host.contains(':') => format!("[{host}]:{port}"),
        Some((host, port)) => format!("{host}:{port}"),
        None => NOTHING.to_owned(),
    }
}

/// The outcome comes before the path, which may be long enough to push it out of sight.
pub fn request(when: &str, line: &Line<'_>) -> String {
    let status = line.status.map_or(NOTHING.to_owned(), |status| status.to_string());
    let why = match (&line.reason, &*line.services) {
        (Some(reason), _) => reason.to_string(),
        (None, []) => String::new(),
        (None, services) => format!("secret {}", services.join(",")),
    };
    let tool = line.tool.as_ref().map(|tool| format!(" tool {tool}")).unwrap_or_default();
    let refs = line.refs.as_ref().map(|refs| format!(" push {refs}")).unwrap_or_default();
    let model = line.model.as_ref().map(|model| format!(" model {model}")).unwrap_or_default();
    let spent = Spent::of_line(line).map(|spent| format!(": {spent}")).unwrap_or_default();
    let operations = line.operations.as_ref().map(|all| format!(" {all}")).unwrap_or_default();
    let tenant = line.tenant.as_ref().map(|name| format!("{name}  ")).unwrap_or_default();
    let text = format!(
        "{when}  {tenant}{:5} {status:3} {why:21} {} {}{}{tool}{refs}{operations}{model}{spent}",
        line.decision.as_str(),
        line.method.as_deref().unwrap_or(NOTHING),
        authority(line.host.as_deref(), line.port),
        line.path.as_deref().unwrap_or(""),
    );
    Printable(&text).to_string()
}
