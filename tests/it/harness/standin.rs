//! `standin serve`, running.

use std::{
    fs::{self, File},
    net::SocketAddr,
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::{
    net::TcpStream,
    process::{Child, Command},
};
use tokio_rustls::client::TlsStream;

use super::{Client, Got, Origin, Ran, Raw, SECRET, Scratch, Speaks, eventually, get, pki, soon};

const SHARE: &str = ".cache/standin/default";
const STATE: &str = ".local/state/standin/default";

/// How to start a proxy. It trusts the mock origins, and has [`SECRET`] in `API_KEY`.
pub struct Setup {
    pub scratch: Scratch,
    args: Vec<String>,
    env: Vec<(String, String)>,
    /// A shell line to run first in the proxy's process, such as a `ulimit`.
    prelude: String,
}

impl Setup {
    pub fn new() -> Self {
        let scratch = Scratch::new();
        scratch.write("origins.pem", pki::ca_pem());
        // In place of the system's roots, which take long to read in a debug build.
        let env =
            vec![("SSL_CERT_FILE".into(), "origins.pem".into()), ("API_KEY".into(), SECRET.into())];
        Self { scratch, args: Vec::new(), env, prelude: String::new() }
    }

    /// With this as `policy.yaml`, and leave to reach loopback.
    pub fn policy(yaml: &str) -> Self {
        let setup = Self::new();
        setup.scratch.write("policy.yaml", yaml);
        setup.scratch.write("loopback.yaml", "allow_private: [127.0.0.0/8]");
        setup.args(&["-p", "policy.yaml", "-p", "loopback.yaml"])
    }

    /// With the service `api`, whose secret goes to `origin`. `more` adds keys to its inject entry.
    pub fn injecting(origin: &Origin, more: &str) -> Self {
        let host = origin.authority();
        Self::policy(&format!(
            "credentials: [{{ service: api, env: API_KEY, inject: [{{ host: '{host}', {more} }}] }}]"
        ))
    }

    pub fn allowing(origin: &Origin) -> Self {
        Self::policy(&format!("allow: ['{}']", origin.authority()))
    }

    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(|arg| arg.to_string()));
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub fn prelude(self, line: &str) -> Self {
        Self { prelude: line.to_owned(), ..self }
    }

    /// `standin SUBCOMMAND` with these arguments and variables.
    pub fn command(&self, subcommand: &str) -> Command {
        let mut command = self.scratch.command("sh");
        command.args([
            "-c",
            &format!("{}\nexec \"$0\" \"$@\"", self.prelude),
            crate::harness::binary(),
            subcommand,
        ]);
        command.args(&self.args).envs(self.env.clone());
        command
    }

    /// The message of a start that must fail with status 2.
    pub async fn refused(&self) -> String {
        Ran::of(self.command("serve").args(["--listen", "127.0.0.1:0"])).await.failure(2)
    }

    pub async fn start(self) -> Standin {
        let output = |name| File::create(self.scratch.path(name)).unwrap();
        let mut command = self.command("serve");
        command.args(["--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0"]);
        let mut child = command.stdout(output("stdout")).stderr(output("stderr")).spawn().unwrap();
        let address_after = |text: &str, start: &str, end: char| {
            text.split_once(start)?.1.split_once(end)?.0.parse().ok()
        };
        let (address, metrics_address) = eventually("the proxy to listen", async || {
            let log = self.scratch.read("stderr");
            assert!(
                child.try_wait().unwrap().is_none(),
                "standin ended: {}",
                self.scratch.read("stderr")
            );
            let listening = address_after(&log, "listening on 127.0.0.1:", '\n')?;
            let on_loopback = |port: u16| SocketAddr::from(([127, 0, 0, 1], port));
            Some((
                on_loopback(listening),
                on_loopback(address_after(&log, "metrics on http://127.0.0.1:", '/')?),
            ))
        })
        .await;
        Standin { child, address, metrics_address, setup: self }
    }
}

pub struct Standin {
    child: Child,
    pub address: SocketAddr,
    pub metrics_address: SocketAddr,
    pub setup: Setup,
}

impl Standin {
    pub fn scratch(&self) -> &Scratch {
        &self.setup.scratch
    }

    pub fn shared(&self, name: &str) -> String {
        self.scratch().read(&format!("{SHARE}/{name}"))
    }

    pub fn state(&self, name: &str) -> std::path::PathBuf {
        self.scratch().path(STATE).join(name)
    }

    /// The value that the sandbox gets for a variable.
    pub fn variable(&self, name: &str) -> Option<String> {
        self.shared("env")
            .lines()
            .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
    }

    pub fn placeholder(&self) -> String {
        self.variable("API_KEY").expect("the sandbox has API_KEY")
    }

    pub fn bearer(&self) -> String {
        format!("Bearer {}", self.placeholder())
    }

    /// Runs a shell script as a sandbox would: after `. env.sh`, and with nothing else.
    pub async fn sandbox(&self, script: &str) -> Ran {
        Ran::of(self.scratch().command("sh").args(["-ec", &format!(". {SHARE}/env.sh\n{script}")]))
            .await
    }

    pub async fn raw(&self) -> Raw<TcpStream> {
        let stream = TcpStream::connect(self.address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Raw(stream)
    }

    /// The connection after a CONNECT that succeeded.
    pub async fn connected(&self, authority: &str) -> Raw<TcpStream> {
        let mut raw = self.raw().await;
        raw.send(format!("CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n\r\n")).await;
        let head = raw.head().await;
        assert!(head.starts_with("HTTP/1.1 200"), "{head}");
        raw
    }

    /// Inside CONNECT and TLS, trusting only the proxy's CA.
    pub async fn inside(&self, authority: &str, protocol: &str) -> Raw<TlsStream<TcpStream>> {
        let name = authority.rsplit_once(':').unwrap().0.trim_matches(['[', ']']);
        self.connected(authority).await.tls(&self.shared("ca.pem"), name, protocol).await.unwrap()
    }

    pub async fn client_of(&self, authority: &str, speaks: Speaks) -> Client {
        match speaks {
            Speaks::Plain => self.raw().await.http(speaks, authority).await,
            Speaks::Http1 => self.inside(authority, "http/1.1").await.http(speaks, authority).await,
            Speaks::Http2 => self.inside(authority, "h2").await.http(speaks, authority).await,
        }
    }

    pub async fn client(&self, origin: &Origin) -> Client {
        self.client_of(&origin.authority(), Speaks::Http1).await
    }

    /// Waits until the audit log has at least `count` lines.
    pub async fn audit(&self, count: usize) -> Vec<Value> {
        eventually("audit lines", async || {
            let text = fs::read_to_string(self.state("audit.jsonl")).ok()?;
            let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            Some(whole.map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<_>>())
                .filter(|all| all.len() >= count)
        })
        .await
    }

    pub async fn admin(&self, path: &str) -> Got {
        let stream = TcpStream::connect(self.metrics_address).await.unwrap();
        Raw(stream).http(Speaks::Plain, "metrics").await.send(get(path)).await
    }

    /// The value of the series that is written exactly so, or 0.
    pub async fn metric(&self, series: &str) -> f64 {
        let page = self.admin("/metrics").await;
        page.text()
            .lines()
            .find_map(|line| line.strip_prefix(series)?.trim().parse().ok())
            .unwrap_or(0.0)
    }

    /// Standard error so far.
    pub fn log(&self) -> String {
        self.scratch().read("stderr")
    }

    pub fn pid(&self) -> u32 {
        self.child.id().unwrap()
    }

    /// The most memory that it has held, or on macOS what it holds now.
    pub fn peak_kib(&self) -> usize {
        self.memory_kib("VmHWM:")
    }

    pub fn resident_kib(&self) -> usize {
        self.memory_kib("VmRSS:")
    }

    fn memory_kib(&self, field: &str) -> usize {
        let pid = self.pid().to_string();
        let text = if cfg!(target_os = "linux") {
            fs::read_to_string(format!("/proc/{pid}/status"))
                .unwrap()
                .split_once(field)
                .unwrap()
                .1
                .to_owned()
        } else {
            let output =
                std::process::Command::new("ps").args(["-o", "rss=", "-p", &pid]).output().unwrap();
            String::from_utf8(output.stdout).unwrap()
        };
        text.split_whitespace().next().unwrap().parse().unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid() as i32).unwrap(), signal).unwrap();
    }

    /// Replaces `policy.yaml`, and runs `standin reload`.
    pub async fn reload(&self, yaml: &str) -> Ran {
        self.scratch().write("policy.yaml", yaml);
        self.scratch().run(&["reload"]).await
    }

    /// Waits for the process to end, and gives its status.
    pub async fn ended(&mut self) -> Option<i32> {
        soon("the proxy's end", self.child.wait()).await.unwrap().code()
    }

    /// Stops it with SIGTERM, and gives what is needed to start it again.
    pub async fn stop(mut self) -> Setup {
        self.signal(Signal::TERM);
        assert_eq!(self.ended().await, Some(0), "{}", self.log());
        self.setup
    }
}
