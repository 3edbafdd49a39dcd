//! Gateway replicas that share their files, a real Valkey, and a provider that can be held up.

use std::{
    fs::File,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::Response;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{net::TcpStream, process::Child, sync::watch};

use crate::{
    harness::{
        Got, Origin, Ran, Raw, Scratch, Speaks, data, eventually, fed_body, pki, post, soon,
    },
    run::machine::free_port,
};

/// What the provider says that each call used.
pub const TOKENS_A_CALL: u64 = 300;
const REPLY: [&str; 2] = [
    r#"{"type":"message","model":"made-up","content":[],"#,
    r#""usage":{"input_tokens":100,"output_tokens":200}}"#,
];
const CERTIFICATES: &str = "
    new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
    $new -keyout ca.key -out ca.pem -subj /CN=site -addext keyUsage=keyCertSign
    $new -keyout localhost.key -out localhost.pem -subj /CN=localhost -CA ca.pem -CAkey ca.key \
        -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE
    openssl rand -hex 32 >seed";

pub struct Site {
    /// Has `ca.pem`, which signs `localhost.pem` and all that the replicas open.
    pub scratch: Scratch,
    pub provider: Origin,
    pub store_port: u16,
    /// The target of each request that reached the provider.
    pub arrived: Arc<Mutex<Vec<String>>>,
    /// Until this is true, the reply to a target with `held` in it stops half way.
    pub release: watch::Sender<bool>,
    speaks: Speaks,
    started: AtomicUsize,
}

/// A program that the test started, and that ends with it.
pub struct Process {
    child: Child,
    log: std::path::PathBuf,
}

pub struct Replica {
    pub process: Process,
    pub port: u16,
    pub metrics_port: u16,
}

impl Site {
    #[allow(clippy::disallowed_methods)]
    pub async fn new(speaks: Speaks) -> Self {
        std::env::var("SUITE_PATH").expect("run this through .ci/fleet, in a network of its own");
        let scratch = Scratch::new();
        Ran::of(scratch.command("sh").args(["-ec", CERTIFICATES])).await.success();
        scratch.write("origins.pem", pki::ca_pem());
        let (arrived, release) = (Arc::<Mutex<Vec<String>>>::default(), watch::Sender::new(false));
        let (record, released) = (arrived.clone(), release.subscribe());
        let provider = Origin::streaming(speaks, move |request| {
            let (record, mut released) = (record.clone(), released.clone());
            async move {
                let target = request.uri().path_and_query().unwrap().to_string();
                let _ = request.into_body().collect().await;
                record.lock().push(target.clone());
                let (feed, content) = fed_body();
                tokio::spawn(async move {
                    let _ = feed.send(data(REPLY[0])).await;
                    let _ = released.wait_for(|is| *is || !target.contains("held")).await.is_ok();
                    let _ = feed.send(data(REPLY[1])).await;
                });
                Response::builder()
                    .header("content-type", "application/json")
                    .body(content)
                    .unwrap()
            }
        });
        let (provider, started) = (provider.await, AtomicUsize::default());
        Self { scratch, provider, store_port: free_port(), arrived, release, speaks, started }
    }

    /// `HOST` in the policy is the provider. The tenant's token is in `tenants/NAME.token`.
    pub fn tenant(&self, name: &str, policy: &str) {
        self.scratch.write(&format!("tenants/{name}.token"), token(name));
        let policy = policy.replace("HOST", &format!("'{}'", self.provider.authority()));
        let head = format!("clients: [{{ token_file: {name}.token }}]\nallow_private: [127.0.0.1]");
        self.scratch.write(&format!("tenants/{name}.yaml"), format!("{head}\n{policy}\n"));
    }

    /// Starts a program, and waits until it has printed `ready`.
    pub async fn start(&self, program: &str, line: &str, ready: &str) -> Process {
        let log = self.scratch.path(&format!("{}.log", self.started.fetch_add(1, SeqCst)));
        let (file, mut command) = (File::create(&log).unwrap(), self.scratch.command(program));
        command.args(line.split_whitespace()).env("SSL_CERT_FILE", "origins.pem");
        let child = command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
        let mut process = Process { child, log };
        process.says(ready, 1).await;
        process
    }

    /// It keeps what it has, even when it is killed.
    pub async fn store(&self, more: &str) -> Process {
        let line =
            format!("--port {} --appendonly yes --appendfsync always {more}", self.store_port);
        self.start("valkey-server", &line, "Ready to accept").await
    }

    pub async fn ask_store(&self, line: &str) -> String {
        let mut command = self.scratch.command("valkey-cli");
        command.args(["-p", &self.store_port.to_string()]).args(line.split_whitespace());
        Ran::of(&mut command).await.success().trim().to_owned()
    }

    /// `name` is its state folder.
    pub async fn replica(&self, name: &str) -> Replica {
        let counters = format!("--counters redis://127.0.0.1:{}", self.store_port);
        self.replica_at([free_port(), free_port()], name, &counters).await
    }

    pub async fn replica_at(&self, ports: [u16; 2], name: &str, more: &str) -> Replica {
        let [port, metrics_port] = ports;
        let line = format!(
            "gateway --tenants tenants --state {name} --no-share --seed-file seed --threads 2
             --ca-cert ca.pem --ca-key ca.key --listen {port} --metrics {metrics_port} {more}"
        );
        let process = self.start(crate::harness::binary(), &line, "listening on").await;
        Replica { process, port, metrics_port }
    }

    /// A model call, with no TLS.
    pub async fn call(&self, replica: &Replica, tenant: &str, target: &str) -> Got {
        Got::read(self.begin(replica, tenant, target).await).await
    }

    pub async fn begin(
        &self,
        replica: &Replica,
        tenant: &str,
        target: &str,
    ) -> Response<hyper::body::Incoming> {
        let (host, login) = (self.provider.authority(), format!("any:{}", token(tenant)));
        let request = post(&format!("http://{host}{target}"))
            .header("proxy-authorization", format!("Basic {}", BASE64_STANDARD.encode(login)))
            .header("content-type", "application/json");
        let asked = r#"{"model":"made-up","max_tokens":5000,"messages":[]}"#;
        let stream = TcpStream::connect(("127.0.0.1", replica.port)).await.unwrap();
        let mut client = Raw(stream).http(self.speaks, &host).await;
        client.begin(request, crate::harness::body(asked)).await.unwrap()
    }

    pub fn arrivals(&self, part: &str) -> usize {
        self.arrived.lock().iter().filter(|target| target.contains(part)).count()
    }
}

pub fn token(tenant: &str) -> String {
    format!("made-up-token-of-{tenant}-0123456789abcdef")
}

pub fn whole_reply() -> String {
    REPLY.concat()
}

impl Process {
    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    /// Waits until it has printed this so many times.
    pub async fn says(&mut self, text: &str, times: usize) {
        eventually(text, async || {
            assert!(self.child.try_wait().unwrap().is_none(), "it ended: {}", self.log());
            (self.log().matches(text).count() >= times).then_some(())
        })
        .await;
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.child.id().unwrap() as i32).unwrap(), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub async fn ended(&mut self) -> Option<i32> {
        soon("a program's end", self.child.wait()).await.unwrap().code()
    }

    pub async fn kill(&mut self) {
        self.child.kill().await.unwrap();
    }
}
