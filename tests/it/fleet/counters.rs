//! `--counters`: two gateways and a real Valkey.

use futures_util::future::join_all;
use rustix::process::Signal;

use super::site::{Replica, Site, TOKENS_A_CALL, whole_reply};
use crate::{
    harness::{Got, Scratch, Speaks, eventually},
    run::machine::free_port,
};

const MODEL: &str = "/v1/messages";
const HELD: &str = "/v1/messages?held";
const COUNTING: &str = "rates and budgets are counted in";
const REFUSING: &str = "are refused until it works";

fn under_budget(budget: &str) -> String {
    format!(
        "budget: {budget}\nprices: {{ made-up: {{ input: 1000, output: 1000 }} }}\n\
         allow: [{{ host: HOST, llm: {{ api: anthropic }} }}]"
    )
}

/// Sends them all at once, to each replica in turn, and gives how many passed.
async fn burst(site: &Site, replicas: &[Replica], tenant: &str, count: usize, code: &str) -> usize {
    let calls = replicas.iter().cycle().take(count).map(|it| site.call(it, tenant, MODEL));
    let (passed, refused): (Vec<_>, Vec<_>) =
        join_all(calls).await.into_iter().partition(|got| got.status == 200);
    refused.iter().for_each(|got| assert_eq!(got.outcome().1, code, "{}", got.text()));
    passed.len()
}

/// Waits until no replica holds anything for the tenant, and gives the tokens that it has spent.
async fn settled(site: &Site, tenant: &str) -> u64 {
    eventually("the holds to go", async || {
        (site.ask_store(&format!("EXISTS standin:{tenant}:holds")).await == "0").then_some(())
    })
    .await;
    site.ask_store(&format!("HGET standin:{tenant}:spent tokens")).await.parse().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Valkey: run .ci/fleet"]
async fn a_rate_holds_across_replicas_restarts_and_edits() {
    let site = Site::new(Speaks::Plain).await;
    let _store = site.store("").await;
    let limited = |rate| {
        format!(
            "allow: [{{ host: HOST, rate: 25/day }}, {{ host: HOST, methods: [POST], rate: {rate} }}]"
        )
    };
    site.tenant("one", &limited("20/h"));
    site.tenant("two", "allow: [{ host: HOST, rate: 3/min }, { host: HOST, rate: 4/h }]");
    site.tenant("quick", "allow: [{ host: HOST, rate: 1/s }]");
    let mut replicas = [site.replica("a").await, site.replica("b").await];

    assert_eq!(burst(&site, &replicas, "one", 60, "rate_limited").await, 20);
    assert_eq!(burst(&site, &replicas, "two", 10, "rate_limited").await, 3);
    assert_eq!(site.arrivals(MODEL), 23);
    let refused = site.call(&replicas[0], "one", MODEL).await;
    assert!(refused.text().contains("the limit of 20 per 1h"), "{}", refused.text());
    assert!((3000..=3600).contains(&refused.header("retry-after").unwrap().parse().unwrap()));

    // The forty that were refused took nothing from the wider limit.
    site.tenant("one", &limited("100/h"));
    for (replica, name) in replicas.iter_mut().zip(["a", "b"]) {
        replica.process.kill().await;
        *replica = site.replica(name).await;
    }
    assert_eq!(burst(&site, &replicas, "one", 20, "rate_limited").await, 5);

    for replica in &replicas {
        let passes =
            async || (site.call(replica, "quick", MODEL).await.status == 200).then_some(());
        eventually("the second to be over", passes).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Valkey: run .ci/fleet"]
async fn a_budget_holds_across_replicas_to_within_one_call() {
    let site = Site::new(Speaks::Plain).await;
    let _store = site.store("").await;
    site.tenant("tokens", &under_budget("{ tokens: 1000 }"));
    // A call costs 0.30, and could cost over 5, so two are under way at a time.
    site.tenant("usd", &under_budget("{ usd: 6.1, per: month }"));
    let replicas = [site.replica("a").await, site.replica("b").await];

    for (tenant, calls) in [("tokens", 4), ("usd", 21)] {
        assert_eq!(burst(&site, &replicas, tenant, 30, "budget_exceeded").await, calls);
        assert_eq!(settled(&site, tenant).await, calls as u64 * TOKENS_A_CALL);
    }
    let late = site.call(&site.replica("c").await, "tokens", MODEL).await;
    assert!(late.text().contains("with 1200 tokens used"), "{}", late.text());
    let month = site.ask_store("KEYS standin:usd:spent:month:*").await;
    let left: u32 = site.ask_store(&format!("TTL {month}")).await.parse().unwrap();
    assert!(left <= 31 * 86_400);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Valkey: run .ci/fleet"]
async fn without_its_store_a_gateway_refuses_only_what_is_counted_and_recovers() {
    let site = Site::new(Speaks::Plain).await;
    site.tenant("rate", "allow: [HOST, { host: HOST, paths: [/v1/**], rate: 1000/h }]");
    site.tenant("budget", &under_budget("{ tokens: 1000000 }"));
    let mut replica = site.replica("a").await;
    let mut store = None;

    for (round, fault) in ["absent", "hanging", "killed", "full"].into_iter().enumerate() {
        match (fault, &mut store) {
            ("hanging", Some(store)) => super::site::Process::signal(store, Signal::STOP),
            ("killed", Some(store)) => store.kill().await,
            ("full", _) => drop(site.ask_store("CONFIG SET maxmemory 1").await),
            _ => {}
        }
        if fault == "full" {
            replica.process.says("OOM", 1).await;
        }
        let before = site.arrivals(MODEL);
        let calls = ["rate", "budget"].repeat(10);
        for got in join_all(calls.iter().map(|tenant| site.call(&replica, tenant, MODEL))).await {
            assert_eq!(got.outcome(), (503, "counters_unavailable"), "{fault}");
            assert!(got.text().contains("under a rate or a budget"));
            assert_eq!(got.header("x-should-retry"), None);
        }
        assert_eq!(site.arrivals(MODEL), before);
        assert_eq!(site.call(&replica, "rate", "/free").await.status, 200, "{fault}");
        replica.process.says(REFUSING, round + 1).await;

        match (fault, &store) {
            ("hanging", Some(store)) => store.signal(Signal::CONT),
            ("full", _) => drop(site.ask_store("CONFIG SET maxmemory 0").await),
            _ => store = Some(site.store("").await),
        }
        replica.process.says(COUNTING, round + 1).await;
        for tenant in ["rate", "budget"] {
            assert_eq!(site.call(&replica, tenant, MODEL).await.status, 200, "{fault}");
        }
        assert_eq!(settled(&site, "budget").await, (round as u64 + 1) * TOKENS_A_CALL, "{fault}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Valkey: run .ci/fleet"]
async fn spend_that_the_store_missed_is_counted_once_even_after_a_crash() {
    let site = Site::new(Speaks::Plain).await;
    let mut store = site.store("").await;
    site.tenant("one", &under_budget("{ tokens: 1000000, per: month }"));
    let mut replica = site.replica("a").await;
    let files = || std::fs::read_dir(site.scratch.path("a/unrecorded")).unwrap().flatten();
    let saved =
        || files().filter(|it| it.path().extension().is_some_and(|it| it == "json")).count();

    // A store that hangs runs the first report late, and is then sent it again.
    for (round, is_crash) in [(1, false), (2, true)] {
        site.release.send_replace(false);
        let stream = site.begin(&replica, "one", HELD).await;
        store.signal(Signal::STOP);
        site.release.send_replace(true);
        assert_eq!(Got::read(stream).await.text(), whole_reply());
        eventually("the spend to be saved", async || (saved() == 1).then_some(())).await;
        if is_crash {
            replica.process.kill().await;
            store.kill().await;
            replica = site.replica("a").await;
            store = site.store("").await;
        } else {
            store.signal(Signal::CONT);
        }
        eventually("the spend to be sent", async || (saved() == 0).then_some(())).await;
        assert_eq!(settled(&site, "one").await, round * TOKENS_A_CALL);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Valkey: run .ci/fleet"]
async fn a_hold_lasts_while_its_replica_lives_and_lapses_when_it_is_killed() {
    let site = Site::new(Speaks::Plain).await;
    let _store = site.store("").await;
    let tenants = ["orphaned", "living"];
    // One call could use all of it, and the estimate for a lost one does not.
    tenants.iter().for_each(|name| site.tenant(name, &under_budget("{ tokens: 6000 }")));
    let [mut a, b, c] = [site.replica("a").await, site.replica("b").await, site.replica("c").await];
    let living = site.begin(&b, "living", HELD).await;
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    let _orphaned = site.begin(&a, "orphaned", HELD).await;
    a.process.kill().await;

    let waiting = site.call(&c, "living", "/v1/messages?waiting");
    let others = async {
        assert_eq!(site.call(&c, "orphaned", MODEL).await.status, 200);
        assert_eq!(site.arrivals("waiting"), 0, "the older hold was not renewed");
        site.release.send_replace(true);
        Got::read(living).await
    };
    let (waited, living) = tokio::join!(waiting, others);
    assert_eq!((waited.status, living.status), (200, 200));

    // The lost call is charged an estimate, so the sum is no multiple of what a call uses.
    let passed =
        1 + burst(&site, std::slice::from_ref(&c), "orphaned", 20, "budget_exceeded").await;
    let refused = site.call(&c, "orphaned", MODEL).await;
    let used = refused.text().split_once("with ").unwrap().1.split_once(' ').unwrap().0;
    assert!(used.parse::<u64>().unwrap() > passed as u64 * TOKENS_A_CALL, "{}", refused.text());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Valkey: run .ci/fleet"]
async fn a_gateway_that_is_stopped_records_the_calls_that_it_cuts() {
    let site = Site::new(Speaks::Plain).await;
    let _store = site.store("").await;
    site.tenant("one", &under_budget("{ tokens: 1000000 }"));
    let more =
        format!("--counters redis://127.0.0.1:{} --drain-delay 0s --drain 1s", site.store_port);
    let mut replica = site.replica_at([free_port(), free_port()], "a", &more).await;
    let _stream = site.begin(&replica, "one", HELD).await;
    replica.process.signal(Signal::TERM);
    assert_eq!(replica.process.ended().await, Some(0));
    assert!(settled(&site, "one").await > 0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Valkey: run .ci/fleet"]
async fn the_store_is_verified_over_tls_and_its_password_is_never_logged() {
    let (site, port) = (Site::new(Speaks::Plain).await, free_port());
    let tls = "--tls-cert-file localhost.pem --tls-key-file localhost.key --tls-auth-clients no";
    let _store = site.store(&format!("--tls-port {port} {tls} --requirepass made-up/right")).await;
    site.tenant("one", "allow: [{ host: HOST, rate: 100/h }]");
    site.scratch.write("password", "made-up/wrong");
    let start = async |name, more: &str| {
        let more = format!("--log-level debug --counters {more}");
        site.replica_at([free_port(), free_port()], name, &more).await
    };
    let by_file = format!("rediss://localhost:{port}/3 --counters-password-file password");
    let mut trusting = start("a", &format!("{by_file} --counters-ca ca.pem")).await;
    assert_eq!(site.call(&trusting, "one", MODEL).await.status, 503);
    assert!(
        trusting.process.log().to_lowercase().contains("password"),
        "{}",
        trusting.process.log()
    );

    site.scratch.write("password", "\u{feff}made-up/right\r\n");
    trusting.process.says(COUNTING, 1).await;
    assert_eq!(site.call(&trusting, "one", MODEL).await.status, 200);

    let doubting = start("b", &by_file).await;
    assert_eq!(site.call(&doubting, "one", MODEL).await.status, 503);
    assert!(doubting.process.log().contains("certificate"), "{}", doubting.process.log());

    let careless =
        start("c", &format!("redis://:made-up%2Fright@localhost:{}", site.store_port)).await;
    assert_eq!(site.call(&careless, "one", MODEL).await.status, 200);
    assert!(careless.process.log().contains("use --counters-password-file"));
    for replica in [trusting, doubting, careless] {
        assert!(!replica.process.log().contains("made-up"), "{}", replica.process.log());
    }
}

#[tokio::test]
async fn a_mistake_in_the_stores_options_stops_the_start_and_shows_no_password() {
    let scratch = Scratch::new();
    scratch.write("tenants/.keep", "");
    scratch.write("empty", "\r\n");
    for (options, expected) in [
        ("localhost:1", "write redis://HOST:PORT"),
        ("redis://user:1/hunter2@localhost", "write redis://HOST:PORT"),
        ("rediss://:hunter2@localhost:1#insecure", "write redis://HOST:PORT"),
        ("redis://localhost:1 --counters-password-file empty", "it is empty"),
        ("redis://localhost:1 --counters-password-file absent", "absent: No such file"),
        ("redis://localhost:1 --counters-ca empty", "start --counters with rediss://"),
        ("rediss://localhost:1 --counters-ca empty", "must hold certificates in PEM"),
    ] {
        let line = format!("gateway --tenants tenants --listen 0 --counters {options}");
        let message = scratch.run(&Vec::from_iter(line.split(' '))).await.failure(2);
        assert!(message.contains(expected) && !message.contains("hunter2"), "{options}: {message}");
    }
}
