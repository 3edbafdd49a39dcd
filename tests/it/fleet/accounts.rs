//! Service accounts, proved to the gateway by a real API server.

use std::time::SystemTime;

use base64::prelude::*;
use jsonwebtoken::EncodingKey;
use rustix::process::Signal;
use serde_json::Value;

use super::cluster::Cluster;
use crate::{
    harness::{SECRET, eventually},
    joining::site::{Site, Started, assert_echoes, assert_refused},
};

/// With the pods `one` and `two` of the tenant's account, whose tokens are in files of those names.
async fn start(flags: &[&str]) -> (Cluster, Site, Started) {
    let cluster = Cluster::start().await;
    let mut site = Site::new("{ service_account: agents/coder }").await;
    cluster.account("agents", "coder").await;
    for pod in ["one", "two"] {
        cluster.pod("agents", "coder", pod).await;
        site.scratch.write(pod, cluster.token("agents", "coder", Some(pod)).await);
    }
    let of_cluster = cluster.gateway_flags().await;
    let flags = Vec::from_iter(of_cluster.iter().map(String::as_str).chain(flags.iter().copied()));
    let gateway = site.gateway(&flags).await;
    (cluster, site, gateway)
}

fn claims(token: &str) -> Value {
    serde_json::from_slice(
        &BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap(),
    )
    .unwrap()
}

/// The API server gives no token of under ten minutes, so this signs one with its key.
fn lasting(cluster: &Cluster, token: &str, seconds: i64) -> String {
    let mut claims = claims(token);
    claims["exp"] = (SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 + seconds).into();
    let key = EncodingKey::from_rsa_pem(cluster.scratch.read("accounts.pem").as_bytes()).unwrap();
    jsonwebtoken::encode(&jsonwebtoken::decode_header(token).unwrap(), &claims, &key).unwrap()
}

async fn reviews(cluster: &Cluster) -> usize {
    let metrics = cluster.kubectl(&["get", "--raw", "/metrics"]).await.success();
    let is_of_reviews =
        |line: &&str| line.starts_with("apiserver_request_total") && line.contains("tokenreviews");
    metrics
        .lines()
        .filter(is_of_reviews)
        .map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap())
        .sum()
}

#[tokio::test]
#[ignore = "needs kube-apiserver and Java: run .ci/fleet"]
async fn a_pod_is_served_until_it_is_deleted_and_other_tokens_are_refused() {
    let (cluster, site, _gateway) = start(&["--review-every=1s", "--audit=audit"]).await;
    assert_eq!(site.joined("one", &site.call("")).await.success(), "ok");
    assert_eq!(site.origin.last().header("authorization"), Some(&*format!("Bearer {SECRET}")));
    let client = r#""client":"agents/coder/one""#;
    eventually("the pod's name", async || {
        site.scratch.read("audit").contains(client).then_some(())
    })
    .await;

    site.scratch.write("Fetch.java", include_str!("../clients/programs/Fetch.java"));
    let java =
        format!("java -Dhttp.nonProxyHosts= Fetch.java https://{}/java", site.origin.authority());
    site.joined("one", &java).await.success();
    let seen = site.origin.last();
    assert_eq!(
        (seen.target(), seen.header("authorization")),
        ("/java", Some(&*format!("Bearer {SECRET}")))
    );

    cluster.account("agents", "other").await;
    let for_the_api =
        cluster.kubectl(&["-n", "agents", "create", "token", "coder"]).await.success();
    for (token, why) in [
        (
            cluster.token("agents", "other", None).await,
            "no tenant has the service account agents/other",
        ),
        (for_the_api.trim().to_owned(), "not for the audience `standin`"),
        (lasting(&cluster, &site.scratch.read("one"), -1), "has expired"),
    ] {
        assert_refused(&site.direct(Some(&token)).await.0, 407, why);
    }

    let (one, two) = (site.sidecar("one").await, site.sidecar("two").await);
    let (mut deleted, mut spared) = (site.tunnel(&one).await, site.tunnel(&two).await);
    cluster.kubectl(&["-n", "agents", "delete", "pod", "one"]).await.success();
    assert_eq!(deleted.rest().await, "");
    assert_refused(&site.ask_tunnel(&one).await.0, 407, "the API server refuses it");
    assert_echoes(&mut spared).await;
}

#[tokio::test]
#[ignore = "needs kube-apiserver: run .ci/fleet"]
async fn a_token_that_expires_loses_its_connections_unless_it_was_renewed() {
    let (cluster, site, _gateway) = start(&[]).await;
    let [first, second] = ["one", "two"].map(|pod| site.scratch.read(pod));
    site.scratch.write("one", lasting(&cluster, &first, 8));
    site.scratch.write("two", lasting(&cluster, &second, 11));
    let (renewed, lapsing) = (site.sidecar("one").await, site.sidecar("two").await);
    let (mut kept, mut lost) = (site.tunnel(&renewed).await, site.tunnel(&lapsing).await);

    site.scratch.write("one", &first);
    // Another pod's token opens new connections, but does not renew this pod's.
    site.scratch.write("two", &first);
    assert_eq!(lost.rest().await, "");
    assert_echoes(&mut kept).await;
    site.tunnel(&renewed).await;
}

#[tokio::test]
#[ignore = "needs kube-apiserver: run .ci/fleet"]
async fn while_the_api_server_hangs_only_known_pods_go_on_and_not_for_long() {
    let (cluster, site, mut gateway) = start(&["--review-every=1s", "--review-grace=20s"]).await;
    let (known, newer) =
        (site.sidecar("one").await, cluster.token("agents", "coder", Some("one")).await);
    let mut open = site.tunnel(&known).await;
    let stranger = site.scratch.read("two");

    cluster.signal(Signal::STOP);
    site.said(&mut gateway, "reviews no tokens").await;
    assert_refused(&site.direct(Some(&stranger)).await.0, 503, "client_unverified");
    site.scratch.write("one", newer);
    site.tunnel(&known).await;
    assert_echoes(&mut open).await;
    assert_eq!(open.rest().await, "");

    cluster.signal(Signal::CONT);
    site.tunnel(&known).await;
    assert_eq!(site.joined("two", &site.call("")).await.success(), "ok");
}

#[tokio::test]
#[ignore = "needs kube-apiserver: run .ci/fleet"]
async fn neither_forged_tokens_nor_a_busy_pod_flood_the_api_server() {
    let (cluster, site, _gateway) = start(&["--review-every=10m"]).await;
    let real = site.scratch.read("one");
    for _ in 0..50 {
        assert!(site.direct(Some(&real)).await.0.starts_with("HTTP/1.1 200"));
    }
    assert_eq!(reviews(&cluster).await, 1);

    let (signed, _) = real.rsplit_once('.').unwrap();
    let began = std::time::Instant::now();
    for n in 0..300 {
        let forged = format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(format!("{n:0256}")));
        assert_refused(&site.direct(Some(&forged)).await.0, 407, "is not good");
    }
    let paced = 20 + 2 * began.elapsed().as_secs() as usize;
    assert!(site.direct(Some(&site.scratch.read("two"))).await.0.starts_with("HTTP/1.1 200"));
    let asked = reviews(&cluster).await;
    assert!(asked <= paced + 2, "{asked} reviews");
}
