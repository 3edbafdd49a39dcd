//! Two gateways behind HAProxy, under load from curl: directly, and through `join`.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use futures_util::future::join_all;
use rustix::process::Signal;

use super::site::{Process, Replica, Site, token, whole_reply};
use crate::{
    harness::{Ran, Speaks, binary, eventually},
    run::machine::free_port,
};

const NAMES: [&str; 2] = ["a", "b"];
const CLIENTS: usize = 4;
const STREAMS: usize = 8;

struct Fleet {
    site: Site,
    port: u16,
    join_port: u16,
    is_done: AtomicBool,
    _others: [Process; 3],
}

impl Fleet {
    async fn start() -> (Self, [Replica; 2]) {
        let (site, port, join_port) = (Site::new(Speaks::Http2).await, free_port(), free_port());
        site.tenant("one", "allow: [{ host: HOST, rate: 1000000/day }]");
        let store = site.store("").await;
        let start = async |name| replica(&site, [free_port(), free_port()], name).await;
        let replicas = [start(NAMES[0]).await, start(NAMES[1]).await];

        // The manual's own configuration, at this test's addresses.
        let manual = include_str!("../../../docs/replicas.md");
        let mut config =
            manual.split("```haproxy").nth(1).unwrap().split("```").next().unwrap().to_owned();
        for (host, Replica { port, metrics_port, .. }) in
            ["192.0.2.1", "192.0.2.2"].iter().zip(&replicas)
        {
            let ours = format!("127.0.0.1:{port} check port {metrics_port}");
            config = config.replace(&format!("{host}:19998 check port 9090"), &ours);
        }
        assert!(!config.contains("192.0.2."));
        site.scratch
            .write("haproxy.cfg", config.replace("bind :19998", &format!("bind 127.0.0.1:{port}")));
        let balancer = site.start("haproxy", "-db -f haproxy.cfg", "").await;
        let join = format!(
            "join --gateway https://localhost:{port} --gateway-ca ca.pem
             --token-file tenants/one.token --listen {join_port} --share share"
        );
        let join = site.start(binary(), &join, "listening on").await;
        let _others = [store, balancer, join];
        (Self { site, port, join_port, is_done: AtomicBool::default(), _others }, replicas)
    }

    /// Clients differ in their route and in their version of HTTP. None repeats a request.
    async fn curl(&self, client: usize, target: &str) -> Ran {
        let proxy = match client % 2 {
            0 => format!("http://127.0.0.1:{}", self.join_port),
            _ => format!("https://any:{}@localhost:{}", token("one"), self.port),
        };
        let mut curl = self.site.scratch.command("curl");
        curl.args(["-sS", "--cacert", "ca.pem", "--proxy-cacert", "ca.pem", "--proxy", &proxy]);
        curl.args([["--http1.1", "--http2"][client / 2 % 2], "-d", "x", "-w", "\n"]);
        Ran::of(curl.arg(format!("https://{}{target}", self.site.provider.authority()))).await
    }

    /// Until the test is done, each client sends ten requests to a connection. Gives those that
    /// were answered whole, and those that were not.
    async fn load(&self) -> (usize, Vec<String>) {
        let client = async |client| {
            let (mut round, mut whole, mut lost) = (0, 0, Vec::new());
            while !self.is_done.load(SeqCst) {
                let ran = self.curl(client, &format!("/quick/{client}/{round}/[1-10]")).await;
                let good = ran.stdout.lines().filter(|line| *line == whole_reply()).count();
                lost.extend((good..10).map(|_| format!("client {client}: {}", ran.stderr)));
                (round, whole) = (round + 1, whole + good);
            }
            (whole, lost)
        };
        let (whole, lost): (Vec<_>, Vec<_>) =
            join_all((0..CLIENTS).map(client)).await.into_iter().unzip();
        (whole.iter().sum(), lost.concat())
    }

    async fn streams(&self, batch: &str) -> Vec<Ran> {
        join_all((0..STREAMS).map(async |at| self.curl(at, &format!("/held/{batch}/{at}")).await))
            .await
    }

    async fn wait_for(&self, part: &str, count: usize) {
        eventually(part, async || (self.site.arrivals(part) >= count).then_some(())).await;
    }

    async fn serve_more(&self) {
        self.wait_for("quick", self.site.arrivals("quick") + 200).await;
    }

    fn audited(&self, name: &str, part: &str) -> usize {
        self.site.scratch.read(&format!("{name}/audit.jsonl")).matches(part).count()
    }

    async fn counted(&self) -> usize {
        let key = self.site.ask_store("KEYS standin:one:rate:*").await;
        self.site.ask_store(&format!("LLEN {key}")).await.parse().unwrap()
    }
}

async fn replica(site: &Site, ports: [u16; 2], name: &str) -> Replica {
    let more = format!(
        "--counters redis://127.0.0.1:{} --tls-cert localhost.pem --tls-key localhost.key --drain 5m",
        site.store_port
    );
    site.replica_at(ports, name, &more).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs HAProxy and Valkey: run .ci/fleet"]
async fn a_rolling_restart_loses_no_request_and_lets_streams_end() {
    let (fleet, mut replicas) = Fleet::start().await;
    let roll = async {
        for (old, name) in replicas.iter_mut().zip(NAMES) {
            fleet.site.release.send_replace(false);
            let restart = async {
                fleet.wait_for(&format!("held/{name}"), STREAMS).await;
                old.process.signal(Signal::TERM);
                let is_closed =
                    async || tokio::net::TcpStream::connect(("127.0.0.1", old.port)).await.err();
                eventually("the listener to close", is_closed).await;
                fleet.serve_more().await;
                assert!(old.process.is_running(), "it did not wait for its streams");
                fleet.site.release.send_replace(true);
                assert_eq!(old.process.ended().await, Some(0));
            };
            let (streams, ()) = tokio::join!(fleet.streams(name), restart);
            streams.into_iter().for_each(|ran| assert_eq!(ran.success().trim(), whole_reply()));

            *old = replica(&fleet.site, [old.port, old.metrics_port], name).await;
            let before = fleet.audited(name, "quick");
            let serves = async || (fleet.audited(name, "quick") > before).then_some(());
            eventually("the new replica to serve", serves).await;
        }
        fleet.is_done.store(true, SeqCst);
    };
    let ((whole, lost), ()) = tokio::join!(fleet.load(), roll);

    assert_eq!(lost, [""; 0]);
    let arrived = fleet.site.arrived.lock().clone();
    assert_eq!(arrived.len(), whole + 2 * STREAMS);
    assert_eq!(BTreeSet::from_iter(&arrived).len(), arrived.len(), "a request came twice");
    assert_eq!(fleet.counted().await, arrived.len());
    println!("{whole} requests and {} streams, none lost", 2 * STREAMS);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs HAProxy and Valkey: run .ci/fleet"]
async fn a_killed_replica_loses_only_what_it_was_carrying() {
    let (fleet, [mut killed, _survivor]) = Fleet::start().await;
    let kill = async {
        fleet.serve_more().await;
        killed.process.kill().await;
        fleet.serve_more().await;
        fleet.site.release.send_replace(true);
        fleet.is_done.store(true, SeqCst);
    };
    let under_load = async {
        fleet.wait_for("held", STREAMS).await;
        tokio::join!(fleet.load(), kill).0
    };
    let (streams, (whole, lost)) = tokio::join!(fleet.streams("all"), under_load);

    // A stream that was cut never looks complete, and the other replica's all are.
    let (ended, cut): (Vec<_>, Vec<_>) = streams.into_iter().partition(|ran| ran.status == Some(0));
    assert!(!cut.is_empty() && ended.iter().all(|ran| ran.stdout.trim() == whole_reply()));
    let is_audited = async || (fleet.audited("b", "held") == ended.len()).then_some(());
    eventually("the survivor's streams in its log", is_audited).await;
    assert_eq!(fleet.audited("a", "held"), 0);
    assert!(lost.len() <= CLIENTS, "more than one request for each client: {lost:#?}");
    let arrived = fleet.site.arrivals("");
    assert!(fleet.counted().await >= arrived);
    println!(
        "{} of {} requests and {} of {STREAMS} streams lost",
        lost.len(),
        whole + lost.len(),
        cut.len()
    );
}
