//! Options that several commands take.

mod counters;
mod gateway;
mod run;
mod serve;

use std::{path::PathBuf, time::Duration};

use tracing::level_filters::LevelFilter;

pub use self::{
    gateway::GatewayOptions,
    run::RunOptions,
    serve::{DEFAULT_ADDRESS, ServeOptions},
};
use super::{Failure, listen};
use crate::environment;

/// Picks a proxy's state folder.
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Folders")]
pub struct Folder {
    /// Picks the default state and share folders, so that several proxies can run
    #[arg(long, default_value = "default", env = "STANDIN_NAME", value_parser = name)]
    pub name: String,

    /// The private folder: CA key, placeholder seed, logs [default: $XDG_STATE_HOME/standin/NAME]
    #[arg(long, value_name = "DIR", env = "STANDIN_STATE")]
    pub state: Option<PathBuf>,
}

impl Folder {
    pub fn state(&self) -> Result<PathBuf, Failure> {
        self.state
            .clone()
            .map_or_else(|| self.under("XDG_STATE_HOME", ".local/state", "--state"), Ok)
    }

    /// Where sign-ins are kept. They serve every name, unless --state sets this proxy apart.
    pub fn logins(&self) -> Option<PathBuf> {
        let shared = Self { name: "default".to_owned(), ..self.clone() };
        Some(shared.state().ok()?.join("logins"))
    }

    pub fn under(&self, variable: &str, in_home: &str, flag: &str) -> Result<PathBuf, Failure> {
        let base = environment::base_folder(variable, in_home);
        let base = base.ok_or_else(|| {
            Failure::new(format!("there is no home folder: set HOME, or pass {flag}"))
        })?;
        Ok(base.join("standin").join(&self.name))
    }
}

fn name(typed: &str) -> Result<String, &'static str> {
    let is_plain = typed.starts_with(char::is_alphanumeric)
        && typed.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    is_plain.then(|| typed.to_owned()).ok_or("a name has only letters, digits, `-`, `_` and `.`")
}

/// What `serve` and `run` both take.
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Proxy")]
pub struct ProxyOptions {
    /// Serve /metrics, /healthz and /readyz here
    #[arg(long, value_name = "ADDR", env = "STANDIN_METRICS", value_parser = listen::tcp_address)]
    pub metrics: Option<std::net::SocketAddr>,

    /// Append the audit log to this file, or `-` for standard output [default: in the state folder, rotated]
    #[arg(long, value_name = "FILE", env = "STANDIN_AUDIT")]
    pub audit: Option<PathBuf>,

    /// Trust these roots for upstreams, beside the system's
    #[arg(long, value_name = "FILE", env = "STANDIN_UPSTREAM_CA")]
    pub upstream_ca: Vec<PathBuf>,

    /// Send traffic through this corporate proxy, except to the hosts in NO_PROXY
    #[arg(long, value_name = "URL", env = "STANDIN_UPSTREAM_PROXY", hide_env_values = true)]
    pub upstream_proxy: Option<String>,

    /// Your own CA's certificate, in place of a generated one
    #[arg(long, value_name = "FILE", env = "STANDIN_CA_CERT", requires = "ca_key")]
    pub ca_cert: Option<PathBuf>,

    /// Your own CA's private key
    #[arg(long, value_name = "FILE", env = "STANDIN_CA_KEY", requires = "ca_cert")]
    pub ca_key: Option<PathBuf>,

    /// Refuse everything after this long, such as 90m
    #[arg(long, value_name = "DURATION", env = "STANDIN_TTL", value_parser = duration)]
    pub ttl: Option<Duration>,

    /// How much to say: off, error, warn, info or debug
    #[arg(long, value_name = "LEVEL", env = "STANDIN_LOG", default_value = "info")]
    pub log_level: LevelFilter,
}

pub fn duration(typed: &str) -> Result<Duration, &'static str> {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
    let duration =
        humantime::parse_duration(typed.trim()).ok().filter(|duration| *duration < CENTURY);
    duration.ok_or("write a time with its unit, such as 30s, 90m, 8h or 7d")
}
