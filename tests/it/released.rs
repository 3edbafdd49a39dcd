//! What users stored with a release opens whole in this one. Each folder of `released/` has a
//! policy, the state folder that the release made from it with made-up keys, and what the release
//! printed. They are records: add a folder for a new release, and never edit one.

use std::{collections::BTreeSet, fs, path::Path};

use http::Response;
use serde_json::Value;

use crate::harness::{Corporate, Origin, Ran, SECRET, Scratch, Setup, Speaks, body};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/released/0.1.0");

async fn restore(scratch: &Scratch) {
    // Git keeps no modes, and the state was private.
    let copy = "umask 077; cp -R \"$0\"/. .";
    Ran::of(scratch.command("sh").args(["-c", copy, SAMPLES])).await.success();
}

fn sample(name: &str) -> String {
    fs::read_to_string(Path::new(SAMPLES).join(name)).unwrap()
}

/// Each line must keep its fields and their values, and may gain others.
#[track_caller]
fn assert_lines_hold(printed: &str, released: &str) {
    assert_eq!(printed.lines().count(), released.lines().count(), "{printed}");
    for (now, then) in printed.lines().zip(released.lines()) {
        let [now, then] = [now, then].map(|line| serde_json::from_str::<Value>(line).unwrap());
        for (field, value) in then.as_object().unwrap() {
            assert_eq!(now.get(field), Some(value), "{field} of {then}");
        }
    }
}

#[tokio::test]
async fn a_released_policy_gives_the_same_verdicts() {
    let scratch = Scratch::new();
    restore(&scratch).await;
    for (verdict, method, url) in [
        ("allow", "GET", "https://docs.example/"),
        ("allow", "GET", "https://team.example/"),
        ("allow", "GET", "https://a.b.cdn.example/"),
        ("deny", "GET", "https://ads.cdn.example/"),
        ("allow", "GET", "https://wiki.example/teams/acme/a/b"),
        ("deny", "GET", "https://wiki.example/teams/other"),
        ("deny", "PUT", "https://wiki.example/teams/acme/a"),
        ("allow", "POST", "https://search.example/"),
        ("allow", "GET", "https://api.forge.example/"),
        ("ask", "POST", "https://api.forge.example/"),
        ("allow", "GET", "https://maps.forge.example/v1/a"),
        ("deny", "GET", "https://maps.forge.example/v1/a/b"),
        ("allow", "GET", "http://old.forge.example/"),
        ("deny", "GET", "https://unlisted.example/"),
    ] {
        let ran = scratch.run(&["explain", "-p", "policy.yaml", method, url]).await;
        assert!(ran.stdout.starts_with(verdict), "{method} {url}: {ran:#?}");
    }
}

/// The sample's CA ends in December 2036, and this test with it.
#[tokio::test]
async fn a_released_state_folder_keeps_its_ca_placeholders_and_refresh_token() {
    let token = r#"{"access_token": "made-up-access-token", "expires_in": 3600}"#;
    let origin = Origin::replying(Speaks::Http1, move |_| Response::new(body(token))).await;
    let corporate = Corporate::before(&origin).await;
    let flags = ["-p", "policy.yaml", "--state", "state", "--upstream-proxy", &corporate.url()];
    // With no AWS CLI to run, that credential is left out.
    let setup = Setup::new().args(&flags).prelude("PATH=/nonexistent");
    restore(&setup.scratch).await;
    let standin = setup.start().await;

    let as_before = ". ./printed/placeholders; curl='curl -fsS --cacert printed/ca.pem'
        $curl https://api.forge.example -H \"Authorization: Bearer $FORGE_TOKEN\"
        $curl https://files.forge.example
        $curl https://maps.forge.example/v1/a?key=$FORGE_KEY
        $curl https://reports.example -H \"Authorization: Bearer $REPORTS_TOKEN\"";
    standin.sandbox(as_before).await.success();
    let [api, files, maps, refresh, reports] = &origin.seen()[..] else {
        panic!("{:#?}", origin.seen())
    };
    assert_eq!(api.header("authorization").unwrap(), format!("Bearer {SECRET}"));
    assert_eq!(files.header("x-key").unwrap(), format!("Key {SECRET}"));
    assert_eq!(maps.target(), format!("/v1/a?key={SECRET}"));
    let form = String::from_utf8_lossy(&refresh.body);
    assert!(form.contains("refresh_token=made-up-second-refresh-token"), "{form}");
    assert_eq!(reports.header("authorization"), Some("Bearer made-up-access-token"));

    let scratch = standin.stop().await.scratch;
    let (log, released) = (scratch.read("state/audit.jsonl"), sample("state/audit.jsonl"));
    let added = log.strip_prefix(&released).expect("the old lines are kept");
    let fields = |lines: &str| -> BTreeSet<String> {
        let line: Value = serde_json::from_str(lines.lines().next().unwrap()).unwrap();
        line.as_object().unwrap().keys().cloned().collect()
    };
    assert!(fields(added).is_superset(&fields(&released)), "{added}");
}

#[tokio::test]
async fn released_audit_lines_and_runs_read_as_they_did() {
    let scratch = Scratch::new();
    restore(&scratch).await;
    let print = async |line: &str| scratch.run(&Vec::from_iter(line.split(' '))).await.success();

    let written = sample("state/audit.jsonl.1") + &sample("state/audit.jsonl");
    assert_lines_hold(&print("log --json --requests --audit state/audit.jsonl").await, &written);
    let summary = print("log --json --audit state/audit.jsonl").await;
    assert_lines_hold(&summary, &sample("printed/log.jsonl"));
    assert!(print("suggest --audit state/audit.jsonl").await.contains("packages.example:443"));
    assert_lines_hold(&print("runs --json --state state").await, &sample("printed/runs.jsonl"));
}
