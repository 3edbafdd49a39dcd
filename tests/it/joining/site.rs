//! A gateway with TLS and its sandboxes, in one scratch folder. The tenant `a` has a key for an
//! origin, and a tunnel to a server that echoes.

use std::fs::File;

use http::Response;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::AsyncWriteExt,
    net::TcpStream,
    process::{Child, Command},
};

use crate::harness::{Origin, Ran, Raw, SECRET, Scratch, Speaks, body, eventually, pki, soon};

pub const BY_FILE: &str = "{ token_file: ../a.token }";

pub struct Site {
    pub scratch: Scratch,
    pub origin: Origin,
    echo: Origin,
    /// The gateway's, which stays the same when it is started again.
    pub port: u16,
}

/// A process, with the name of the file that has its standard error.
pub struct Started {
    pub child: Child,
    log: String,
}

pub struct Sidecar {
    pub process: Started,
    pub port: u16,
    share: String,
}

impl Site {
    /// The origin answers with the request's body, or else with `ok`.
    pub async fn new(clients: &str) -> Self {
        let origin = Origin::replying(Speaks::Http2, |seen| match seen.body.is_empty() {
            true => Response::new(body("ok")),
            false => Response::new(body(seen.body.clone())),
        });
        let echo = Origin::raw(Speaks::Plain, async |stream| {
            let (mut from, mut to) = tokio::io::split(stream);
            let _ = tokio::io::copy(&mut from, &mut to).await;
            let _ = to.write_all(b" bye").await;
        });
        let site =
            Self { scratch: Scratch::new(), origin: origin.await, echo: echo.await, port: 0 };
        site.scratch.write("origins.pem", pki::ca_pem());
        site.scratch.write("a.token", "made-up-token\n");
        site.scratch.write("client.token", "\u{feff}made-up-token \r\n");
        site.scratch.write("gateway.pem", site.renew_listener());
        site.tenant("a", clients);
        site
    }

    pub fn tenant(&self, name: &str, clients: &str) {
        let (origin, echo) = (self.origin.authority(), self.echo.authority());
        self.scratch.write(&format!("keys/{name}/API_KEY"), SECRET);
        let policy = format!(
            "clients: [{clients}]\nallow_private: [127.0.0.0/8]\nallow: [{{ host: '{echo}', tunnel: true }}]\n\
             credentials: [{{ service: api, env: API_KEY, inject: ['{origin}'] }}]"
        );
        self.scratch.write(&format!("tenants/{name}.yaml"), policy);
    }

    /// Gives the new certificate, which signs itself.
    pub fn renew_listener(&self) -> String {
        let made = rcgen::generate_simple_self_signed(["gateway.test".to_owned()]).unwrap();
        self.scratch.write("tls.key", made.signing_key.serialize_pem());
        self.scratch.write("tls.crt", made.cert.pem());
        made.cert.pem()
    }

    pub fn start(&self, name: &str, command: &mut Command) -> Started {
        let log = format!("{name}.log");
        let child = command.stderr(File::create(self.scratch.path(&log)).unwrap()).spawn();
        Started { child: child.unwrap(), log }
    }

    /// Waits for the process to say `what`, and gives the rest of that line.
    pub async fn said(&self, process: &mut Started, what: &str) -> String {
        eventually(what, async || {
            let has_ended = process.child.try_wait().unwrap().is_some();
            let log = self.scratch.read(&process.log);
            let rest = log.split_once(what).and_then(|(_, rest)| rest.split_once('\n'));
            assert!(rest.is_some() || !has_ended, "it ended: {log}");
            Some(rest?.0.to_owned())
        })
        .await
    }

    pub async fn gateway(&mut self, flags: &[&str]) -> Started {
        let usual = format!(
            "gateway --tenants tenants --keys keys --tls-cert tls.crt --tls-key tls.key --threads 2 \
             --drain-delay 0s --listen 127.0.0.1:{}",
            self.port
        );
        let mut command = self.scratch.standin(&Vec::from_iter(usual.split_whitespace()));
        let mut gateway =
            self.start("gateway", command.args(flags).env("SSL_CERT_FILE", "origins.pem"));
        self.port = self.said(&mut gateway, "listening on 127.0.0.1:").await.parse().unwrap();
        gateway
    }

    /// What follows `standin`.
    pub fn join_words(&self, token_file: &str) -> Vec<String> {
        let line = format!(
            "join --gateway https://127.0.0.1:{} --gateway-ca gateway.pem --gateway-name gateway.test \
             --token-file {token_file}",
            self.port
        );
        line.split_whitespace().map(Into::into).collect()
    }

    pub fn join(&self, token_file: &str, more: &[&str]) -> Command {
        let mut command = self.scratch.standin(&[]);
        // In place of the system's roots, which take long to read in a debug build.
        command.args(self.join_words(token_file)).args(more).env("SSL_CERT_FILE", "gateway.pem");
        command
    }

    pub async fn joined(&self, token_file: &str, script: &str) -> Ran {
        Ran::of(&mut self.join(token_file, &["--", "sh", "-ec", script])).await
    }

    pub fn begin_sidecar(&self, token_file: &str) -> Started {
        let share = format!("{token_file}.share");
        self.start(
            token_file,
            &mut self.join(token_file, &["--listen", "0", "--share", &share, "--refresh", "1s"]),
        )
    }

    pub async fn ready(&self, token_file: &str, mut process: Started) -> Sidecar {
        let port = self.said(&mut process, "listening on 127.0.0.1:").await.parse().unwrap();
        Sidecar { process, port, share: format!("{token_file}.share") }
    }

    pub async fn sidecar(&self, token_file: &str) -> Sidecar {
        self.ready(token_file, self.begin_sidecar(token_file)).await
    }

    pub fn shared(&self, sidecar: &Sidecar, name: &str) -> String {
        self.scratch.read(&format!("{}/{name}", sidecar.share))
    }

    /// Runs a script with only what the sidecar's share folder gives it.
    pub async fn beside(&self, sidecar: &Sidecar, script: &str) -> Ran {
        let script = format!(". {}/env.sh\n{script}", sidecar.share);
        Ran::of(self.scratch.command("sh").args(["-ec", &script])).await
    }

    /// A script that calls the origin with the key.
    pub fn call(&self, flags: &str) -> String {
        let origin = self.origin.authority();
        format!(
            r#"curl -sS --noproxy '' -H "Authorization: Bearer $API_KEY" https://{origin}/ {flags}"#
        )
    }

    /// Asks the gateway itself for a tunnel, and gives the reply's head too.
    pub async fn direct(
        &self,
        token: Option<&str>,
    ) -> (String, Raw<tokio_rustls::client::TlsStream<TcpStream>>) {
        let trusted = self.scratch.read("gateway.pem");
        let mut raw =
            dial(self.port).await.tls(&trusted, "gateway.test", "http/1.1").await.unwrap();
        let proof = token.map(|token| format!("Proxy-Authorization: Bearer {token}\r\n"));
        let echo = self.echo.authority();
        raw.send(format!("CONNECT {echo} HTTP/1.1\r\n{}\r\n", proof.unwrap_or_default())).await;
        (raw.head().await, raw)
    }

    pub async fn ask_tunnel(&self, sidecar: &Sidecar) -> (String, Raw<TcpStream>) {
        let mut raw = dial(sidecar.port).await;
        raw.send(format!("CONNECT {} HTTP/1.1\r\n\r\n", self.echo.authority())).await;
        (raw.head().await, raw)
    }

    pub async fn tunnel(&self, sidecar: &Sidecar) -> Raw<TcpStream> {
        let (head, mut raw) = self.ask_tunnel(sidecar).await;
        assert!(head.starts_with("HTTP/1.1 200"), "{head}");
        assert_echoes(&mut raw).await;
        raw
    }
}

impl Started {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.child.id().unwrap() as i32).unwrap(), signal).unwrap();
    }

    pub async fn status(&mut self) -> Option<i32> {
        soon("a process's end", self.child.wait()).await.unwrap().code()
    }
}

pub async fn dial(port: u16) -> Raw<TcpStream> {
    Raw(TcpStream::connect(("127.0.0.1", port)).await.unwrap())
}

pub async fn assert_echoes(tunnel: &mut Raw<TcpStream>) {
    tunnel.send("ping").await;
    assert_eq!(tunnel.exactly(4).await, "ping");
}

#[track_caller]
pub fn assert_refused(head: &str, status: u16, why: &str) {
    assert!(head.starts_with(&format!("HTTP/1.1 {status}")) && head.contains(why), "{head}");
}
