//! A gateway with no TLS. Each of its first tenants has a key of its own for one origin.

use std::fs::File;

use serde_json::Value;
use tokio::{net::TcpStream, process::Child};

use crate::harness::{
    Client, Got, Origin, Ran, Raw, SECRET, Scratch, Speaks, eventually, get, pki,
};

pub const INJECTING: &str = "credentials: [{ service: api, env: API_KEY, inject: [HOST] }]";

pub struct Site {
    pub scratch: Scratch,
    child: Option<Child>,
    host: String,
    ports: [u16; 2],
}

pub fn key(tenant: &str) -> String {
    format!("made-up-key-of-{tenant}-0123456789")
}

impl Site {
    /// The gateway's own `API_KEY` is [`SECRET`].
    pub async fn start(origin: &Origin, tenants: &[&str], flags: &str) -> Self {
        let scratch = Scratch::new();
        let mut site = Self { scratch, child: None, host: origin.authority(), ports: [0; 2] };
        site.scratch.write("origins.pem", pki::ca_pem());
        site.scratch.write("tenants/README", "");
        site.scratch.write("keys/README", "");
        for name in tenants {
            site.scratch.write(&format!("keys/{name}/API_KEY"), key(name));
            site.tenant(name, &format!("allow: [HOST]\n{INJECTING}"));
        }
        let line = "gateway --tenants tenants --keys keys --share share --listen 0 --metrics 0";
        let mut command = site.scratch.standin(&Vec::from_iter(line.split(' ')));
        command.args(flags.split_whitespace());
        command.env("SSL_CERT_FILE", "origins.pem").env("API_KEY", SECRET);
        let log = File::create(site.scratch.path("log")).unwrap();
        site.child = Some(command.stderr(log).spawn().unwrap());
        for (at, start) in
            ["listening on 127.0.0.1:", "metrics on http://127.0.0.1:"].iter().enumerate()
        {
            site.ports[at] = site.said(start).await.trim_end_matches("/metrics").parse().unwrap();
        }
        site
    }

    /// `HOST` in the policy is the origin.
    pub fn tenant(&self, name: &str, policy: &str) {
        self.scratch.write(&format!("{name}.token"), format!("token-of-{name}"));
        let head =
            format!("clients: [{{ token_file: ../{name}.token }}]\nallow_private: [127.0.0.1]");
        let policy = policy.replace("HOST", &format!("'{}'", self.host));
        self.scratch.write(&format!("tenants/{name}.yaml"), format!("{head}\n{policy}\n"));
    }

    /// Waits for the gateway to say `what`, and gives the rest of that line.
    pub async fn said(&self, what: &str) -> String {
        let rest = |log: String| Some(log.split_once(what)?.1.split_once('\n')?.0.to_owned());
        eventually(what, async || rest(self.scratch.read("log"))).await
    }

    pub async fn reload(&self) -> Ran {
        self.scratch.run(&["reload"]).await
    }

    pub async fn dial(&self) -> Raw<TcpStream> {
        Raw(TcpStream::connect(("127.0.0.1", self.ports[0])).await.unwrap())
    }

    /// Sends CONNECT with the tenant's token, and gives the reply's head too.
    pub async fn connect(&self, tenant: &str) -> (String, Raw<TcpStream>) {
        let (mut raw, host) = (self.dial().await, &self.host);
        let proof = format!("Proxy-Authorization: Bearer token-of-{tenant}");
        raw.send(format!("CONNECT {host} HTTP/1.1\r\n{proof}\r\n\r\n")).await;
        (raw.head().await, raw)
    }

    pub async fn client(&self, tenant: &str) -> Client {
        let (head, raw) = self.connect(tenant).await;
        assert!(head.starts_with("HTTP/1.1 200"), "{head}");
        let ca = self.scratch.read(&format!("share/{tenant}/ca.pem"));
        raw.tls(&ca, "localhost", "http/1.1").await.unwrap().http(Speaks::Http1, &self.host).await
    }

    pub fn bearer(&self, tenant: &str) -> String {
        let variables = self.scratch.read(&format!("share/{tenant}/env"));
        format!("Bearer {}", variables.lines().find_map(|it| it.strip_prefix("API_KEY=")).unwrap())
    }

    pub async fn call(&self, tenant: &str) -> Got {
        self.client(tenant).await.send(get("/").header("authorization", self.bearer(tenant))).await
    }

    pub fn audit(&self) -> Vec<Value> {
        let text = self.scratch.read(".local/state/standin/default/audit.jsonl");
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    pub async fn metric(&self, series: &str) -> u64 {
        let stream = TcpStream::connect(("127.0.0.1", self.ports[1])).await.unwrap();
        let page = Raw(stream).http(Speaks::Plain, "metrics").await.send(get("/metrics")).await;
        let value = page.text().lines().find_map(|line| line.strip_prefix(series));
        value.unwrap_or_else(|| panic!("no {series} in {}", page.text())).trim().parse().unwrap()
    }
}
