//! The options of `join`.

use std::{ffi::OsString, net::SocketAddr, path::PathBuf, time::Duration};

use tracing::level_filters::LevelFilter;

use crate::{
    app::{
        Failure, listen,
        options::{Folder, duration},
    },
    policy::Host,
    upstream::PeerUrl,
};

#[derive(Debug, clap::Args)]
pub struct JoinOptions {
    /// The gateway, such as https://10.96.0.10:19998
    #[arg(long, value_name = "URL", env = "STANDIN_GATEWAY", value_parser = PeerUrl::parse)]
    pub gateway: PeerUrl,

    /// The token that proves this client. The file is followed as it changes
    #[arg(long, value_name = "FILE", env = "STANDIN_TOKEN_FILE")]
    pub token_file: PathBuf,

    /// Trust only these certificates for the gateway's listener [default: the system's]
    #[arg(long, value_name = "FILE", env = "STANDIN_GATEWAY_CA")]
    pub gateway_ca: Option<PathBuf>,

    /// The name in the listener's certificate, where the URL has an address
    #[arg(long, value_name = "NAME", env = "STANDIN_GATEWAY_NAME", value_parser = Host::parse)]
    pub gateway_name: Option<Host>,

    /// At the start, how long to wait for the gateway
    #[arg(long, value_name = "DURATION", env = "STANDIN_WAIT", default_value = "2m", value_parser = duration)]
    pub wait: Duration,

    /// How often to fetch the CA and placeholders again
    #[arg(long, value_name = "DURATION", env = "STANDIN_REFRESH", default_value = "30s", value_parser = duration)]
    pub refresh: Duration,

    /// Be the proxy at this loopback address [default: 127.0.0.1:19998, or for a command any port]
    #[arg(long, value_name = "ADDR", env = "STANDIN_LISTEN", value_parser = loopback)]
    pub listen: Option<SocketAddr>,

    /// The folder with all that the sandbox needs [default: $XDG_CACHE_HOME/standin/default, or for a command a temporary one]
    #[arg(long, value_name = "DIR", env = "STANDIN_SHARE")]
    pub share: Option<PathBuf>,

    /// Where a sidecar's sandbox sees the share folder
    #[arg(long, value_name = "PATH", env = "STANDIN_SHARE_AS")]
    pub share_as: Option<PathBuf>,

    /// Answer health checks here, once the share folder is whole. The gateway has the metrics
    #[arg(long, value_name = "ADDR", env = "STANDIN_METRICS", value_parser = listen::tcp_address)]
    pub metrics: Option<SocketAddr>,

    /// After SIGTERM, how long a sidecar goes on while connections are open
    #[arg(long, value_name = "DURATION", env = "STANDIN_DRAIN", default_value = "20s", value_parser = duration)]
    pub drain: Duration,

    /// How much to say: off, error, warn, info or debug
    #[arg(long, value_name = "LEVEL", env = "STANDIN_LOG", default_value = "info")]
    pub log_level: LevelFilter,

    /// The command to run. With none, this is a sidecar
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

impl JoinOptions {
    /// Where `serve` would put it.
    pub fn usual_share(&self) -> Result<PathBuf, Failure> {
        let folder = Folder { name: "default".to_owned(), state: None };
        folder.under("XDG_CACHE_HOME", ".cache", "--share")
    }
}

fn loopback(typed: &str) -> Result<SocketAddr, &'static str> {
    Some(listen::tcp_address(typed)?).filter(|address| address.ip().is_loopback()).ok_or(
        "whoever reaches it acts as this client: use 127.0.0.1, and share the sandbox's network",
    )
}
