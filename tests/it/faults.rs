//! The proxy under hostile clients and a failing machine. Every load is bounded, and on loopback.

mod audit;
mod push;
mod soak;

use std::{fs, io::Read, time::Duration};

use futures_util::future::join_all;
use http::Request;
use rustix::process::Signal;
use serde_json::json;

use crate::{
    harness::{Origin, Ran, Setup, Speaks, Standin, body, eventually, get},
    minting::{echoing_api, oauth, token_sent},
};

/// Only root may list the descriptors of a process that cannot be dumped, but since Linux 6.2
/// anyone may read their number as the folder's size.
fn descriptors(standin: &Standin) -> usize {
    let folder = format!("/proc/{}/fd", standin.pid());
    let count = fs::read_dir(&folder)
        .map_or_else(|_| fs::metadata(&folder).unwrap().len() as usize, Iterator::count);
    assert!(count > 0, "counting descriptors needs root, or Linux 6.2");
    count
}

async fn descriptors_return_to(standin: &Standin, baseline: usize) {
    eventually("descriptors to be closed", async || {
        (descriptors(standin) <= baseline).then_some(())
    })
    .await;
}

#[tokio::test]
async fn running_out_of_descriptors_pauses_the_proxy_and_does_not_end_it() {
    let origin = Origin::start(Speaks::Http1).await;
    let standin = Setup::allowing(&origin).prelude("ulimit -n 48").start().await;
    let mut established = standin.client(&origin).await;
    established.send(get("/")).await;
    let crowd = join_all((0..100).map(|_| standin.raw())).await;
    eventually("the warning", async || {
        standin.log().contains("cannot accept connections for now").then_some(())
    })
    .await;
    assert_eq!(established.send(get("/")).await.status, 200);
    drop(crowd);
    eventually("the crowd to go", async || {
        (standin.metric("standin_connections_active").await == 1.0).then_some(())
    })
    .await;
    assert_eq!(standin.client(&origin).await.send(get("/")).await.status, 200);
}

#[tokio::test]
async fn ten_thousand_aborted_connections_leave_nothing_behind() {
    let origin = Origin::start(Speaks::Http1).await;
    let standin = Setup::allowing(&origin).start().await;
    let baseline = descriptors(&standin);
    let connect = format!("CONNECT {} HTTP/1.1\r\n\r\n", origin.authority());
    let stages = [
        String::new(),
        "CONNE".to_owned(),
        connect.clone(),
        format!("{connect}\x16\x03\x01\x02"),
        format!("{connect}GET / HT"),
    ];
    for stage in stages.iter().cycle().take(10_000) {
        let mut raw = standin.raw().await;
        raw.send(stage).await;
        if stage.starts_with(&connect) {
            raw.head().await;
        }
        raw.0.set_zero_linger().unwrap();
    }
    descriptors_return_to(&standin, baseline).await;
    assert_eq!(standin.client(&origin).await.send(get("/")).await.status, 200);
}

#[tokio::test]
async fn a_flood_of_stream_resets_costs_other_clients_nothing() {
    let origin = Origin::start(Speaks::Http2).await;
    let standin = Setup::allowing(&origin).start().await;
    let mut bystander = standin.client(&origin).await;
    bystander.send(get("/")).await;
    let before = standin.peak_kib();
    for _ in 0..10 {
        let (mut sender, connection) =
            h2::client::handshake(standin.inside(&origin.authority(), "h2").await.0).await.unwrap();
        tokio::spawn(connection);
        for _ in 0..2000 {
            let request =
                Request::post(format!("https://{}/", origin.authority())).body(()).unwrap();
            let Ok((_, mut stream)) = sender.send_request(request, false) else { break };
            tokio::task::yield_now().await;
            stream.send_reset(h2::Reason::CANCEL);
        }
        assert_eq!(bystander.send(get("/")).await.status, 200);
    }
    assert!(standin.peak_kib() - before < 32 << 10);
}

#[tokio::test]
#[ignore = "slow in a debug build: .ci/faults runs it"]
async fn gigabytes_pass_unchanged_both_ways_in_flat_memory() {
    crate::streaming::pass_both_ways(2304, Speaks::Http1, Speaks::Http2).await;
}

async fn refuse_distinct_hosts(count: usize) {
    let standin = Setup::policy("allow: [docs.example]").start().await;
    let refuse = async |hosts: std::ops::Range<usize>| {
        let worker = async |first| {
            for n in hosts.clone().skip(first).step_by(4) {
                let mut client =
                    standin.client_of(&format!("host-{n}.example:443"), Speaks::Http1).await;
                assert_eq!(client.send(get("/")).await.outcome(), (403, "host_not_allowed"));
            }
        };
        join_all((0..4).map(worker)).await;
        (standin.resident_kib(), standin.admin("/metrics").await.text().lines().count())
    };
    let began = std::time::Instant::now();
    let (memory, series) = refuse(0..1100).await;
    let (memory_after, series_after) = refuse(1100..count).await;
    println!("{count} hosts: {memory} KiB with the leaf cache full, {memory_after} KiB at the end");
    assert!(memory_after < memory + (8 << 10) && series_after == series);
    assert!(
        standin.log().matches("refused (").count() as u64
            <= 100 * (began.elapsed().as_secs() / 60 + 1)
    );
    assert_eq!(standin.audit(count).await.len(), count);
}

#[tokio::test]
async fn distinct_refused_hosts_grow_no_cache_log_or_label() {
    refuse_distinct_hosts(1500).await;
}

#[tokio::test]
#[ignore = "slow in a debug build: .ci/faults runs it"]
async fn a_hundred_thousand_distinct_refused_hosts_grow_no_cache_log_or_label() {
    refuse_distinct_hosts(100_000).await;
}

/// Sends requests with long lines until they are refused, and says how many it sent.
async fn fill_audit_queue(standin: &Standin, origin: &Origin) -> usize {
    let (mut client, path) = (standin.client(origin).await, format!("/{}", "p".repeat(1000)));
    for sent in 1..10_000 {
        let got = client.send(get(&path)).await;
        if got.status != 200 {
            assert_eq!(
                (got.outcome(), origin.seen().len()),
                ((503, "audit_unavailable"), sent - 1)
            );
            assert_eq!(standin.admin("/readyz").await.status, 503);
            return sent;
        }
    }
    panic!("requests went on unrecorded");
}

#[tokio::test]
async fn on_a_full_disk_requests_stop_and_the_loss_is_counted_aloud() {
    let origin = Origin::start(Speaks::Http2).await;
    let mut standin = Setup::allowing(&origin).args(&["--audit", "/dev/full"]).start().await;
    let sent = fill_audit_queue(&standin, &origin).await;
    standin.signal(Signal::TERM);
    assert_eq!(standin.ended().await, Some(1));
    let log = standin.log();
    assert!(
        log.contains("cannot write the audit log: No space left")
            && log.contains(&format!("{sent} lines of the audit log could not be written"))
    );
}

#[tokio::test]
async fn behind_a_blocked_pipe_requests_stop_and_no_line_is_lost() {
    let origin = Origin::start(Speaks::Http2).await;
    let setup = Setup::allowing(&origin).args(&["--audit", "pipe"]);
    Ran::of(setup.scratch.command("mkfifo").arg("pipe")).await.success();
    let path = setup.scratch.path("pipe");
    let opened = tokio::task::spawn_blocking(|| fs::File::open(path).unwrap());
    let standin = setup.start().await;
    let mut pipe = opened.await.unwrap();
    let sent = fill_audit_queue(&standin, &origin).await;

    let read = tokio::task::spawn_blocking(move || {
        let mut text = String::new();
        pipe.read_to_string(&mut text).map(|_| text).unwrap()
    });
    eventually("readiness", async || (standin.admin("/readyz").await.status == 200).then_some(()))
        .await;
    assert_eq!(standin.client(&origin).await.send(get("/")).await.status, 200);
    standin.stop().await;
    assert_eq!(read.await.unwrap().lines().count(), sent + 1);
}

#[tokio::test]
async fn the_audit_log_is_rotated_and_a_torn_line_swallows_no_other() {
    let origin = Origin::start(Speaks::Http1).await;
    let standin = Setup::allowing(&origin).start().await;
    let [current, first, last, beyond] =
        ["", ".1", ".4", ".5"].map(|age| standin.state(&format!("audit.jsonl{age}")));
    fs::write(standin.state("audit.jsonl.3"), "older\n").unwrap();
    fs::write(&last, "oldest\n").unwrap();
    fs::File::options().write(true).open(&current).unwrap().set_len(64 << 20).unwrap();
    standin.client(&origin).await.send(get("/")).await;
    let setup = standin.stop().await;
    assert_eq!(
        (fs::metadata(first).unwrap().len(), &*fs::read_to_string(last).unwrap()),
        (64 << 20, "older\n")
    );
    assert!(!beyond.exists() && fs::read_to_string(&current).unwrap().lines().count() == 1);

    fs::write(&current, "{\"time\":").unwrap();
    let standin = setup.start().await;
    standin.client(&origin).await.send(get("/")).await;
    let _setup = standin.stop().await;
    assert!(fs::read_to_string(&current).unwrap().starts_with("{\"time\":\n{\"time\":\"20"));
}

#[tokio::test]
async fn a_first_start_killed_at_any_file_leaves_a_folder_that_opens() {
    let origin = Origin::start(Speaks::Http1).await;
    for files in (0..6).cycle().take(18) {
        let setup = Setup::injecting(&origin, "");
        let state = setup.scratch.path(".local/state/standin/default");
        let mut first = setup
            .command("serve")
            .args(["--listen", "127.0.0.1:0"])
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap();
        while !fs::read_dir(&state).is_ok_and(|entries| entries.count() >= files) {
            assert!(first.try_wait().unwrap().is_none());
            std::thread::yield_now();
        }
        first.kill().await.unwrap();
        let standin = setup.start().await;
        assert_eq!(
            standin
                .client(&origin)
                .await
                .send(get("/").header("authorization", standin.bearer()))
                .await
                .status,
            200
        );
    }
}

#[tokio::test]
async fn a_kill_while_a_token_is_written_leaves_a_whole_token() {
    let (api, answered) = (echoing_api().await, std::sync::Arc::new(tokio::sync::Notify::new()));
    let (token, tell) = (format!("refresh-{}", "t".repeat(30_000)), answered.clone());
    let rotated = json!({ "access_token": "access", "refresh_token": token }).to_string();
    let issuer = Origin::replying(Speaks::Http1, move |_| {
        tell.notify_waiters();
        http::Response::new(body(rotated.clone()))
    })
    .await;
    let mut setup = oauth(&api, &issuer, "refresh_token");
    for delay in (0..15).map(|step| Duration::from_millis(step * step / 8)) {
        let mut standin = setup.start().await;
        let mut client = standin.client(&api).await;
        let asked = answered.notified();
        let kill = async {
            crate::harness::soon("a refresh", asked).await;
            tokio::time::sleep(delay).await;
            standin.signal(Signal::KILL);
        };
        let _ = tokio::join!(
            client.begin(get("/").header("authorization", standin.bearer()), body("")),
            kill
        );
        standin.ended().await;
        setup = standin.setup;
    }
    assert_eq!(token_sent(&setup.start().await, &api).await, "access");
    for seen in issuer.seen() {
        let sent = url::form_urlencoded::parse(&seen.body)
            .find(|(name, _)| name == "refresh_token")
            .unwrap()
            .1;
        assert!(sent == token || sent == crate::harness::SECRET);
    }
}
