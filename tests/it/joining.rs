//! How a client proves its tenant to the gateway, and `standin join`. `fleet::accounts` has the
//! service accounts, which need an API server.

pub mod site;

use std::time::SystemTime;

use rustix::process::Signal;
use standin::internals::Ca;
use tokio::io::AsyncWriteExt;

use self::site::{BY_FILE, Site, assert_echoes, assert_refused, dial};
use crate::harness::{Ran, SECRET, Scratch, Speaks, eventually, get};

const TOKEN: &str = "client.token";

#[tokio::test]
async fn a_joined_command_uses_the_key_without_holding_it() {
    let mut site = Site::new(BY_FILE).await;
    let _gateway = site.gateway(&[]).await;
    assert_eq!(site.joined(TOKEN, &site.call("")).await.success(), "ok");
    assert_eq!(site.origin.last().header("authorization"), Some(&*format!("Bearer {SECRET}")));

    let look = ["--", "sh", "-c", r#"env; cat "${WGETRC%/*}"/*"#];
    let mut command = site.join(TOKEN, &look);
    command
        .env("OWN_TOKEN", "kept")
        .env("JAVA_TOOL_OPTIONS", "-Xmx1g")
        .env("NO_PROXY", "near.test");
    let seen = Ran::of(&mut command).await.success();
    assert!(!seen.contains(SECRET) && !seen.contains("made-up-token"));
    for kept in
        ["OWN_TOKEN=kept", "JAVA_TOOL_OPTIONS=-Xmx1g -Dhttps.proxyHost=127.0.0.1", ",near.test"]
    {
        assert!(seen.contains(kept), "{kept}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn large_bodies_and_half_closed_tunnels_pass_whole() {
    let mut site = Site::new(BY_FILE).await;
    let _gateway = site.gateway(&[]).await;
    let sidecar = site.sidecar(TOKEN).await;
    site.scratch.write("sent", Vec::from_iter((0..6_000_000u32).map(|n| (n % 251) as u8)));
    for version in ["--http1.1", "--http2"] {
        let call = site.call(&format!("{version} --data-binary @sent | cmp - sent"));
        site.beside(&sidecar, &call).await.success();
    }
    let mut tunnel = site.tunnel(&sidecar).await;
    tunnel.send("last").await;
    tunnel.0.shutdown().await.unwrap();
    assert_eq!(tunnel.rest().await, "last bye");
}

#[tokio::test]
async fn a_client_that_proves_no_tenant_is_told_why() {
    let mut site = Site::new(&format!("{BY_FILE}, {{ token_file: ../both.token }}")).await;
    site.scratch.write("both.token", "made-up-twice");
    site.scratch.write("copy.token", "made-up-twice");
    site.tenant("b", "{ token_file: ../copy.token }");
    let mut gateway = site.gateway(&[]).await;
    assert!(site.said(&mut gateway, "is also claimed by the tenant").await.contains("neither"));

    assert!(site.direct(Some("made-up-token")).await.0.starts_with("HTTP/1.1 200"));
    for (token, why) in [
        (None, "none was sent"),
        (Some("made-up-toke"), "no tenant has this token"),
        (Some("made-up-twice"), "more than one tenant"),
        (Some(&*"x".repeat(9000)), "over 8 KiB"),
    ] {
        let (head, _) = site.direct(token).await;
        assert_refused(&head, 407, why);
        assert!(head.contains("proxy-authenticate: Basic"), "{head}");
    }
    let mut plain = dial(site.port).await;
    plain.send("CONNECT a.test:443 HTTP/1.1\r\n\r\n").await;
    assert_refused(&plain.head().await, 400, "only TLS");

    site.scratch.write("wrong.token", "made-up-other");
    site.scratch.write("two.token", "one\ntwo\n");
    for (file, why) in [
        ("wrong.token", "no tenant has this token"),
        ("two.token", "one token"),
        ("absent", "cannot read"),
    ] {
        let said = site.joined(file, "touch ran").await.failure(125);
        assert!(said.contains(why) && !site.scratch.path("ran").exists(), "{said}");
    }
}

#[tokio::test]
async fn a_token_that_is_removed_loses_its_open_connections() {
    let mut site = Site::new(&format!("{BY_FILE}, {{ token_file: ../other.token }}")).await;
    site.scratch.write("other.token", "made-up-other");
    let _gateway = site.gateway(&[]).await;
    let (sidecar, other) = (site.sidecar(TOKEN).await, site.sidecar("other.token").await);
    let (mut joined, mut spared) = (site.tunnel(&sidecar).await, site.tunnel(&other).await);
    let (_, mut direct) = site.direct(Some("made-up-token")).await;

    site.scratch.write("a.token", "made-up-next");
    assert_eq!((direct.rest().await, joined.rest().await), ("".into(), "".into()));
    assert_refused(&site.ask_tunnel(&sidecar).await.0, 407, "no tenant has this token");
    assert_echoes(&mut spared).await;

    site.tenant("a", BY_FILE);
    assert_eq!(spared.rest().await, "");
}

#[tokio::test]
async fn a_token_that_changes_at_both_ends_loses_nothing() {
    let mut site = Site::new(BY_FILE).await;
    let _gateway = site.gateway(&[]).await;
    let sidecar = site.sidecar(TOKEN).await;
    let mut open = site.tunnel(&sidecar).await;
    site.scratch.write("stale.token", "made-up-token");
    let stale = site.sidecar("stale.token").await;
    let mut witness = site.tunnel(&stale).await;

    site.scratch.write(TOKEN, "made-up-next");
    site.scratch.write("a.token", "made-up-next");
    site.tunnel(&sidecar).await;
    assert_eq!(witness.rest().await, "");
    assert_echoes(&mut open).await;
}

#[tokio::test]
async fn a_sidecar_waits_for_the_gateway_and_outlasts_a_replica() {
    let mut site = Site::new(BY_FILE).await;
    site.gateway(&[]).await.child.kill().await.unwrap();
    let impatient = Ran::of(&mut site.join(TOKEN, &["--wait", "0s", "--", "true"])).await;
    assert!(impatient.failure(125).contains("--wait"));

    let mut waiting = site.begin_sidecar(TOKEN);
    site.said(&mut waiting, "waiting for").await;
    assert!(!site.scratch.path("client.token.share/env.sh").exists());
    let mut gateway = site.gateway(&[]).await;
    let mut sidecar = site.ready(TOKEN, waiting).await;
    assert_eq!(site.beside(&sidecar, &site.call("")).await.success(), "ok");

    gateway.child.kill().await.unwrap();
    let mut early = dial(sidecar.port).await;
    early.send(format!("CONNECT {} HTTP/1.1\r\n\r\n", site.origin.authority())).await;
    let _gateway = site.gateway(&[]).await;
    assert!(early.head().await.starts_with("HTTP/1.1 200"));
    assert_eq!(site.beside(&sidecar, &site.call("")).await.success(), "ok");

    drop(early);
    sidecar.process.signal(Signal::TERM);
    assert_eq!(sidecar.process.status().await, Some(0));
}

#[tokio::test]
async fn a_joined_command_gets_signals_and_gives_its_status() {
    let mut site = Site::new(BY_FILE).await;
    let mut gateway = site.gateway(&[]).await;
    for (script, status) in [("exit 7", 7), ("kill -KILL $$", 137)] {
        site.joined(TOKEN, script).await.failure(status);
    }
    assert!(
        Ran::of(&mut site.join(TOKEN, &["--", "absent"])).await.failure(127).contains("absent")
    );

    let script = "trap 'exit 9' TERM; echo trapped. >&2; while :; do sleep 0.1; done";
    let mut running = site.start("running", &mut site.join(TOKEN, &["--", "sh", "-c", script]));
    site.said(&mut running, "trapped").await;
    running.signal(Signal::TERM);
    assert_eq!(running.status().await, Some(9));

    gateway.child.kill().await.unwrap();
    let mut waiting = site.start("waiting", &mut site.join(TOKEN, &["--", "true"]));
    site.said(&mut waiting, "waiting for").await;
    waiting.signal(Signal::TERM);
    assert_eq!(waiting.status().await, Some(143));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn as_a_containers_first_process_join_reaps_orphans() {
    let mut site = Site::new(BY_FILE).await;
    let _gateway = site.gateway(&[]).await;
    let script = "orphan=$(sleep 0.1 >/dev/null & echo $!)
        while kill -0 $orphan 2>/dev/null; do sleep 0.1; done; echo $PPID";
    let mut command = site.scratch.command("unshare");
    command.args(["--map-current-user", "--pid", "--kill-child", crate::harness::binary()]);
    command.args(site.join_words(TOKEN)).args(["--", "sh", "-c", script]);
    assert_eq!(Ran::of(&mut command).await.success(), "1\n");
}

#[tokio::test]
async fn the_listeners_certificate_is_renewed_on_disk() {
    let mut site = Site::new(BY_FILE).await;
    let mut gateway = site.gateway(&[]).await;
    let sidecar = site.sidecar(TOKEN).await;
    let mut open = site.tunnel(&sidecar).await;

    site.scratch.write("tls.crt", "half written");
    site.said(&mut gateway, "stays in use").await;
    site.tunnel(&sidecar).await;

    let renewed = site.renew_listener();
    site.said(&mut gateway, "took the changed --tls-cert").await;
    assert!(site.joined(TOKEN, "true").await.failure(125).contains("--gateway-ca"));
    site.scratch.write("gateway.pem", renewed);
    site.tunnel(&sidecar).await;
    assert_echoes(&mut open).await;
}

#[tokio::test]
async fn the_ca_is_rotated_with_no_failed_request() {
    let mut site = Site::new(BY_FILE).await;
    let [old, new] = [(); 2].map(|()| Ca::generate(SystemTime::now()).unwrap().to_string());
    site.scratch.write("ca.pem", &old);
    site.scratch.write("also.pem", "");
    let _gateway =
        site.gateway(&["--ca-cert=ca.pem", "--ca-key=ca.pem", "--ca-also=also.pem"]).await;
    let sidecar = site.sidecar(TOKEN).await;
    let authority = site.origin.authority();
    let trusting = async |roots: &str| {
        let mut raw = dial(sidecar.port).await;
        raw.send(format!("CONNECT {authority} HTTP/1.1\r\n\r\n")).await;
        raw.head().await;
        Some(raw.tls(roots, "localhost", "h2").await.ok()?.http(Speaks::Http2, &authority).await)
    };
    let call = async || assert_eq!(site.beside(&sidecar, &site.call("")).await.success(), "ok");
    let hands_out = async |count: usize| {
        call().await;
        (site.shared(&sidecar, "ca.pem").matches("BEGIN").count() == count).then_some(())
    };
    let mut open = trusting(&old).await.unwrap();

    site.scratch.write("also.pem", [&*old, &*new].concat());
    eventually("both CAs", async || hands_out(2).await).await;
    let both = site.shared(&sidecar, "bundle.pem");
    assert!(!both.contains("PRIVATE") && trusting(&new).await.is_none());

    site.scratch.write("ca.pem", &new);
    eventually("the new CA to sign", async || {
        assert!(trusting(&both).await.is_some());
        trusting(&new).await
    })
    .await;

    site.scratch.write("also.pem", "");
    eventually("the new CA alone", async || hands_out(1).await).await;
    assert!(trusting(&old).await.is_none());
    assert_eq!(open.send(get("/")).await.status, 200);
}

#[tokio::test]
async fn a_mistaken_client_is_named_with_its_fix() {
    let scratch = Scratch::new();
    for (entry, why) in [
        ("{ service_account: coder }", "namespace/name"),
        ("{ service_account: 'system:serviceaccount:a:b' }", "namespace/name"),
        ("{ service_account: a/b, token_file: c }", "one key"),
        ("{}", "one key"),
        ("{ token_file: ' ' }", "path of a file"),
        ("{ token: made-up }", "token_file"),
        ("agents/coder", "service_account"),
    ] {
        scratch.write("a.yaml", format!("allow: [a.test]\nclients:\n  - {entry}\n"));
        let ran = scratch.run(&["check", "-p", "a.yaml"]).await;
        let said = format!("{}{}", ran.stdout, ran.stderr);
        assert!(ran.status != Some(0) && said.contains("a.yaml:3") && said.contains(why), "{said}");
    }
}
