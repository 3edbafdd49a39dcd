//! `standin allow`.

pub mod audience;

use std::{path::PathBuf, process::ExitCode};

use self::audience::{Audience, Told};
use super::{log::text, output};
use crate::{
    app::{Failure, Outcome, allowed::allowance::Allowance, options::Folder},
    environment,
    policy::Passage,
    sandbox::{Publication, parse_port},
};

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("what").required(true).multiple(true)))]
pub struct Args {
    /// A host, such as docs.example, '*.cdn.example' or api.example:8443
    #[arg(value_name = "HOST", value_delimiter = ',', group = "what")]
    hosts: Vec<String>,

    /// Allow only GET and HEAD
    #[arg(long, requires = "hosts")]
    read_only: bool,

    /// Pass connections unopened, for a protocol that is not HTTP
    #[arg(long, requires = "hosts", conflicts_with = "read_only")]
    tunnel: bool,

    /// Make this port of the host's loopback the sandbox's too
    #[arg(long, value_name = "PORT", value_parser = parse_port, group = "what")]
    forward: Vec<u16>,

    /// Offer the sandbox's server on this port of the host's loopback
    #[arg(long, value_name = "PORT|HOST:SANDBOX", group = "what")]
    publish: Vec<Publication>,

    /// For `standin agent` in every project, and not only this one
    #[arg(long)]
    everywhere: bool,

    /// Take back what this command allowed, at once
    #[arg(long)]
    remove: bool,

    /// List what this command has allowed for this project
    #[arg(long, group = "what", conflicts_with_all = ["hosts", "forward", "publish", "remove"])]
    list: bool,

    #[command(flatten)]
    folder: Folder,
}

pub fn run(args: Args) -> Outcome {
    if is_in_sandbox() {
        let message = "this is the sandbox, which cannot allow anything for itself: ask the user \
                       to run this command in a terminal outside it";
        return Err(Failure::new(message).with_status(1));
    }
    let (allowances, audience) = (args.allowances()?, Audience::find(&args.folder)?);
    let told = match (args.list, args.remove) {
        (true, _) => list(&audience)?,
        (_, true) => audience.remove(&allowances, args.everywhere)?,
        _ => audience.allow(&allowances, args.everywhere)?,
    };
    if !args.remove && args.hosts.iter().any(|host| host.trim().starts_with("localhost:")) {
        eprintln!(
            "standin: under `run` and `agent`, localhost is the sandbox's own: for a server of yours, use --forward PORT"
        );
    }
    told.done.iter().try_for_each(output::line)?;
    told.notes.iter().for_each(|note| eprintln!("standin: {note}"));
    match told.failed.is_empty() {
        true => Ok(ExitCode::SUCCESS),
        false => Err(Failure::new(told.failed.join("\n")).with_status(1)),
    }
}

impl Args {
    fn allowances(&self) -> Result<Vec<Allowance>, Failure> {
        let passage = match (self.read_only, self.tunnel) {
            (true, _) => Passage::ReadOnly,
            (_, true) => Passage::Tunnel,
            _ => Passage::Http,
        };
        let hosts = self.hosts.iter().map(|host| Allowance::host(host, passage));
        let mut all = hosts.collect::<Result<Vec<_>, _>>().map_err(Failure::new)?;
        all.extend(self.forward.iter().copied().map(Allowance::Forward));
        let published = self.publish.iter();
        all.extend(
            published.map(|&Publication { host, sandbox }| Allowance::Publish { host, sandbox }),
        );
        Ok(all)
    }
}

fn list(audience: &Audience) -> Result<Told, Failure> {
    let mut told = Told::default();
    let rows = audience.list(&mut told)?;
    if rows.is_empty() {
        told.notes.push("nothing has been allowed here beyond the policy".to_owned());
    } else {
        let rows = rows.into_iter().map(|(allowance, place)| [allowance.to_string(), place]);
        text::table(["ALLOWED", "WHERE"], rows.collect())?;
    }
    Ok(told)
}

/// Only for the sake of a clear message. What stops a sandbox is that it has no state folder.
fn is_in_sandbox() -> bool {
    #[cfg(target_os = "linux")]
    if std::fs::read("/proc/1/cmdline").is_ok_and(|words| {
        words.split(|byte| *byte == 0).any(|it| it == crate::sandbox::INIT_COMMAND.as_bytes())
    }) {
        return true;
    }
    let bundle = environment::var("SSL_CERT_FILE").map(PathBuf::from);
    bundle.is_some_and(|bundle| {
        ["env.sh", "ca.pem"].iter().all(|it| bundle.with_file_name(it).exists())
    })
}
