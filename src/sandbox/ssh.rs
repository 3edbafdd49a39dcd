//! `--ssh` and `--sign`: the sandbox uses the person's SSH keys through a socket of standin's.
//!
//! The keys stay in the person's own agent. [`filter`] decides what that agent is asked.

mod filter;
mod host;
mod relay;
mod settings;
mod signing;
mod verify;
mod wire;

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use self::{filter::Rules, host::Destination, signing::Signing};
use super::{Job, share::Share};
use crate::{
    disk, environment,
    policy::{Authority, Effect, HostPattern, Ports, Rule},
    source::{Place, Placed, outside::Outside},
};

/// In the share folder.
const FOLDER: &str = "ssh";
const SOCKET: &str = "agent";

#[derive(Debug, Clone, Default, clap::Args)]
#[group(id = "ssh_options")]
pub struct Options {
    /// Allow SSH to this host, with keys that stay in your ssh-agent and sign for it alone
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',', value_parser = host::parse)]
    pub ssh: Vec<host::Named>,

    /// Sign git commits and tags, with a key that stays in your ssh-agent
    #[arg(long)]
    pub sign: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("`{0}` is not installed outside the project, and --ssh and --sign need it: install it")]
    NotInstalled(&'static str),
    #[error("`ssh -G {0}` cannot read your settings, as {1}: run it yourself to see why")]
    Settings(String, io::Error),
    #[error(
        "{0} has no key in your known_hosts: run `{1}` once outside the sandbox, and check the fingerprint that it shows"
    )]
    UnknownHost(Authority, String),
    #[error("no ssh-agent is running: run `eval \"$(ssh-agent)\"` and `ssh-add`")]
    NoAgent,
    #[error("the ssh-agent at {path} does not answer ({1}): run `eval \"$(ssh-agent)\"` and `ssh-add`", path = .0.display())]
    DeadAgent(PathBuf, io::Error),
    #[error("your ssh-agent holds no key: run `ssh-add`")]
    NoKey,
    #[error(
        "your ssh-agent does not hold git's user.signingKey, {0:?}: add its private key with `ssh-add`"
    )]
    SigningKeyAbsent(String),
    #[error(
        "your ssh-agent holds several keys, and git names none for signing: run `git config --global gpg.format ssh` and `git config --global user.signingKey ~/.ssh/KEY.pub`"
    )]
    WhichSigningKey,
}

/// What the options come to on this machine.
pub struct Ssh {
    agent: PathBuf,
    destinations: Vec<Destination>,
    signing: Option<Signing>,
}

impl Options {
    /// Gives nothing, and asks nothing, unless one of the options is given.
    pub fn resolve(&self) -> Result<Option<Ssh>, Error> {
        if self.ssh.is_empty() && !self.sign {
            return Ok(None);
        }
        let outside = Outside::of_working_folder();
        let destinations = self.ssh.iter().map(|named| Destination::find(named, &outside));
        let destinations = destinations.collect::<Result<Vec<_>, _>>()?;
        let usual = environment::var("SSH_AUTH_SOCK").filter(|path| !path.is_empty());
        let agent = destinations.iter().find_map(|it| it.agent.clone());
        let agent = agent.or(usual.map(PathBuf::from)).ok_or(Error::NoAgent)?;
        let keys = relay::keys(&agent).map_err(|error| Error::DeadAgent(agent.clone(), error))?;
        if keys.is_empty() {
            return Err(Error::NoKey);
        }
        let signing = self.sign.then(|| Signing::find(&keys, &outside)).transpose()?;
        Ok(Some(Ssh { agent, destinations, signing }))
    }
}

impl Ssh {
    /// The entries by which the sandbox reaches the hosts.
    pub fn tunnels(&self) -> impl Iterator<Item = Placed<Rule>> {
        self.destinations.iter().filter_map(|destination| {
            let host = HostPattern::parse(&destination.target.to_string(), &Ports::any()).ok()?;
            let item = Rule { tunnel: true, ..Rule::new(Effect::Allow, host.into()) };
            Some(Placed { item, place: Place::option("--ssh") })
        })
    }

    /// Serves the socket, and points the job's ssh and git at it.
    pub fn open(self, share: &Share, job: &mut Job) -> io::Result<()> {
        let folder = share.folder.join(FOLDER);
        std::fs::create_dir(&folder)?;
        settings::give(&self, share, job)?;
        let listener = disk::with_short_path(&folder, SOCKET, tokio::net::UnixListener::bind)?;
        let rules = Rules {
            host_keys: self.destinations.into_iter().flat_map(|it| it.keys).collect(),
            signing_key: self.signing.map(|signing| signing.key),
        };
        tokio::spawn(relay::serve(listener, self.agent.into(), Arc::new(rules)));
        Ok(())
    }
}

fn installed(program: &'static str, outside: &Outside) -> Result<std::process::Command, Error> {
    Ok(outside.command(&outside.find(program).ok_or(Error::NotInstalled(program))?))
}

/// A path from the person's settings, which may start with `~/`.
fn from_home(path: &str, outside: &Outside) -> PathBuf {
    match path.strip_prefix("~/").zip(outside.variable("HOME")) {
        Some((rest, home)) => Path::new(&home).join(rest),
        None => path.into(),
    }
}
