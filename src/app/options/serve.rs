//! The options of `serve`, which `prepare`, `check` and `ensure` take too.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    num::NonZeroUsize,
    path::PathBuf,
    time::Duration,
};

use ipnet::IpNet;
use url::Url;

use super::{Folder, ProxyOptions};
use crate::{
    app::{
        Failure,
        listen::{self, Address},
    },
    policy::{Credential, Policy},
    source::{Draft, Selection},
};

pub const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 19998);

#[derive(Debug, Clone, clap::Args)]
pub struct ServeOptions {
    /// Listen here, or on unix:PATH [default: 127.0.0.1:19998, or under `clearance` its address]
    #[arg(long, value_name = "ADDR", env = "STANDIN_LISTEN", value_delimiter = ',', value_parser = listen::address)]
    pub listen: Vec<Address>,

    /// Beyond loopback, serve only clients in these networks
    #[arg(long, value_name = "CIDR", env = "STANDIN_ALLOW_FROM", value_delimiter = ',', value_parser = network)]
    pub allow_from: Vec<IpNet>,

    /// Serve only clients that send this file's text as the proxy password
    #[arg(long, value_name = "FILE", env = "STANDIN_CLIENT_TOKEN_FILE")]
    pub client_token_file: Option<PathBuf>,

    /// The folder with all that the sandbox needs [default: $XDG_CACHE_HOME/standin/NAME]
    #[arg(long, value_name = "DIR", env = "STANDIN_SHARE")]
    pub share: Option<PathBuf>,

    /// Where the sandbox sees the share folder
    #[arg(long, value_name = "PATH", env = "STANDIN_SHARE_AS")]
    pub share_as: Option<PathBuf>,

    /// Where the sandbox sees the proxy, such as http://standin:19998
    #[arg(long, value_name = "URL", env = "STANDIN_PROXY_URL", value_parser = proxy_url)]
    pub proxy_url: Option<Url>,

    /// Read the policy again whenever one of its files changes
    #[arg(long, env = "STANDIN_WATCH", value_parser = clap::builder::BoolishValueParser::new())]
    pub watch: bool,

    /// After SIGTERM, how long requests under way get to finish
    #[arg(long, value_name = "DURATION", env = "STANDIN_DRAIN", default_value = "20s", value_parser = super::duration)]
    pub drain: Duration,

    /// How many threads serve requests [default: 1, or under `gateway` one for each core]
    #[arg(long, value_name = "N", env = "STANDIN_THREADS", value_parser = threads)]
    pub threads: Option<NonZeroUsize>,

    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub proxy: ProxyOptions,
    #[command(flatten)]
    pub folder: Folder,
}

fn threads(typed: &str) -> Result<NonZeroUsize, &'static str> {
    let count = typed.trim().parse::<NonZeroUsize>().ok().filter(|count| count.get() <= 256);
    count.ok_or("write a number from 1 to 256")
}

fn network(typed: &str) -> Result<IpNet, &'static str> {
    crate::policy::parse_network(typed).ok_or("write an address or a CIDR, such as 172.18.0.0/16")
}

fn proxy_url(typed: &str) -> Result<Url, &'static str> {
    let url =
        Url::parse(typed.trim()).ok().filter(|url| url.scheme() == "http" && url.path() == "/");
    url.ok_or("write an http:// URL with no path, such as http://standin:19998")
}

impl ServeOptions {
    pub fn addresses(&self, draft: &Draft) -> Vec<Address> {
        match &draft.clearance {
            _ if !self.listen.is_empty() => self.listen.clone(),
            Some(clearance) => vec![Address::Tcp(clearance.listen)],
            None => vec![Address::Tcp(DEFAULT_ADDRESS)],
        }
    }

    pub fn share_folder(&self) -> Result<PathBuf, Failure> {
        let default = || self.folder.under("XDG_CACHE_HOME", ".cache", "--share");
        self.share.clone().map_or_else(default, Ok)
    }

    /// Whoever reaches the proxy can use an `always` secret, or any whose placeholder they have seen.
    pub fn check_exposure(&self, policy: &Policy, draft: &Draft) -> Result<(), Failure> {
        let is_guarded = !self.allow_from.is_empty() || self.client_token_file.is_some();
        let has_secrets = policy.spec().credentials.iter().any(Credential::is_usable);
        let addresses = self.addresses(draft);
        let mut exposed = addresses
            .iter()
            .filter_map(Address::tcp)
            .filter(|a| !a.ip().to_canonical().is_loopback());
        match exposed.next() {
            Some(address) if has_secrets && !is_guarded => Err(Failure::new(format!(
                "anyone who reaches {address} could use the secrets: add --allow-from CIDR or --client-token-file FILE"
            ))),
            _ => Ok(()),
        }
    }
}
