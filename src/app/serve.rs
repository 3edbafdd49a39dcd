//! `standin serve`.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use ipnet::IpNet;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    task::JoinSet,
};
use url::Url;

use super::{
    Failure, Outcome, control,
    listen::{self, Address, Claimed},
    logging,
    options::{self, Folder, ProxyOptions},
    prepare::Prepared,
    process,
    reloader::Reloader,
    start::{self, Parts},
    summary,
};
use crate::{
    environment,
    policy::{Credential, Policy},
    proxy::{Access, Role},
    report::Reporter,
    source::Selection,
};

pub const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 19998);
const SUMMARY_ITEMS: usize = 8;

#[derive(Debug, Clone, clap::Args)]
pub struct Args {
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
    #[arg(long, value_name = "DURATION", env = "STANDIN_DRAIN", default_value = "20s", value_parser = options::duration)]
    pub drain: Duration,

    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub proxy: ProxyOptions,
    #[command(flatten)]
    pub folder: Folder,
}

fn network(typed: &str) -> Result<IpNet, &'static str> {
    crate::policy::parse_network(typed).ok_or("write an address or a CIDR, such as 172.18.0.0/16")
}

fn proxy_url(typed: &str) -> Result<Url, &'static str> {
    let url =
        Url::parse(typed.trim()).ok().filter(|url| url.scheme() == "http" && url.path() == "/");
    url.ok_or("write an http:// URL with no path, such as http://standin:19998")
}

impl Args {
    pub fn addresses(&self, policy: &Policy) -> Vec<Address> {
        match &policy.spec().clearance {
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
    pub fn check_exposure(&self, policy: &Policy) -> Result<(), Failure> {
        let is_guarded = !self.allow_from.is_empty() || self.client_token_file.is_some();
        let has_secrets = policy.spec().credentials.iter().any(Credential::is_usable);
        let addresses = self.addresses(policy);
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

pub fn run(args: Args) -> Outcome {
    process::forbid_dumps()?;
    process::raise_descriptor_limit();
    logging::init(args.proxy.log_level, std::io::stderr);
    let mut reporter = None;
    let outcome = process::block_on(serve(args, &mut reporter))?;
    reporter.as_deref().map(start::close_audit).transpose()?;
    outcome
}

async fn serve(args: Args, kept_reporter: &mut Option<Arc<Reporter>>) -> Outcome {
    let metrics = Arc::default();
    let prepared = Prepared::new(&args, &metrics).await?;
    let claimed = args
        .addresses(&prepared.loaded.generation.policy)
        .iter()
        .map(|address| Claimed::new(address, "--listen"))
        .collect::<Result<Vec<_>, _>>()?;
    let addresses: Vec<_> = claimed.iter().map(|claimed| claimed.address.clone()).collect();
    let share = prepared.write_share(&args, &addresses)?;

    let Prepared { state, vault_settings, loaded, ca, roots, client_token, locks: _locks, .. } =
        prepared;
    let access = Access::new(args.allow_from.clone(), client_token);
    let reporter = kept_reporter.insert(args.proxy.reporter(state.path(), metrics)?).clone();
    let summary =
        summary::lines(&loaded.generation.policy, &loaded.generation.vault, SUMMARY_ITEMS);
    let listeners = addresses.iter().filter_map(Address::tcp).collect();
    let (generation, token_folder) = (loaded.generation, state.tokens());
    let proxy = args.proxy.start(Parts {
        generation,
        reporter,
        ca,
        roots,
        access,
        token_folder,
        listeners,
    })?;

    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop_signal =
        async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    let (reload_requests, requested) = mpsc::channel(1);
    control::serve(&proxy, state.path(), reload_requests)?;
    let script = share.folder.join("env.sh").display().to_string();
    let reloader = Reloader::new(args.clone(), vault_settings, share, loaded.draft, proxy.clone());
    tokio::spawn(reloader.run(signal(SignalKind::hangup())?, requested));

    let mut accepting = JoinSet::new();
    for claimed in claimed {
        accepting.spawn(proxy.clone().serve(claimed.open()?, Role::Proxy));
    }
    if args.proxy.audit.as_deref() != Some(Path::new("-")) {
        proxy.log_as_clearance(&addresses[0]);
    }
    summary.iter().for_each(|line| tracing::info!("{line}"));
    if args.selection.is_auto(&environment::var) {
        tracing::info!(
            "that is the policy `auto`: to allow more and keep it, pass -p auto --allow HOST"
        );
    }
    tracing::info!("in the sandbox, run: . {}", shlex::try_quote(&script).unwrap_or_default());
    addresses.iter().for_each(|address| tracing::info!("listening on {address}"));

    tokio::select! {
        () = stop_signal() => {}
        Some(Ok(Err(error))) = accepting.join_next() => {
            return Err(Failure::new(format!("a listener died: {error}")).with_status(1));
        }
    }
    tracing::info!(
        "stopping once the requests under way have ended; a second signal stops at once"
    );
    tokio::select! {
        _ = tokio::time::timeout(args.drain, proxy.drain()) => {}
        () = stop_signal() => {}
    }
    Ok(ExitCode::SUCCESS)
}
