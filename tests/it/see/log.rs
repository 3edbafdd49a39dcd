//! `log`.

use std::{
    fs::File,
    process::Stdio,
    time::{Duration, SystemTime},
};

use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::{RUN, STATE, Scene, audit_line, objects};
use crate::harness::{Ran, Scratch, Setup, soon};

#[tokio::test]
async fn real_traffic_is_totalled_by_host_or_listed_and_then_followed() {
    let scene = Scene::start(Setup::policy("allow: [{ host: docs.example, id: docs }]")).await;
    for request in ["GET docs.example/a", "GET docs.example/b?q=1", "PUT ads.example/c"] {
        scene.send(request).await;
    }
    let written = scene.standin.audit(3).await;

    let totals = objects(&scene.output(&["log", "--json"]).await);
    let mut totals: Vec<_> = (totals.iter())
        .map(|row| json!([row["host"], row["decision"], row["rule"], row["count"]]))
        .collect();
    totals.sort_by_key(|row| row.to_string());
    let expected = json!([["ads.example", "deny", null, 1], ["docs.example", "allow", "docs", 2]]);
    assert_eq!(json!(totals), expected);
    assert_eq!(objects(&scene.output(&["log", "--requests", "--json"]).await), written);

    let mut command = scene.standin.scratch().standin(&["log", "--follow", "--denied"]);
    let mut follower = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    let mut next = async || soon("a line", lines.next_line()).await.unwrap().unwrap();
    assert!(next().await.ends_with("PUT ads.example:443/c"));
    scene.send("GET docs.example/d").await;
    scene.send("GET ads.example/e").await;
    assert!(next().await.ends_with("GET ads.example:443/e"));
}

#[tokio::test]
async fn rotated_files_count_bad_lines_are_reported_and_escapes_stay_text() {
    let scratch = Scratch::new();
    let allowed = audit_line("allow", "docs.example", "/\x1b]0;title\x07");
    let refused = audit_line("deny", "ads\x1b[2J.example", "/");
    scratch.write("log.1", [allowed.as_bytes(), b"\xff\xfe\n{\"other\":1}\n"].concat());
    scratch.write("log", format!("{refused}{allowed}{}", &allowed[..40]));

    let ran = scratch.run(&["log", "--audit", "log"]).await;
    assert_eq!(ran.stderr, "standin: log: torn or foreign lines skipped: 3\n");
    insta::assert_snapshot!(ran.success(), @r"
    Refused requests:
    HOST                      RULE  REASON            LAST SEEN             COUNT  FIX
    ads\u{1b}[2J.example:443  -     host_not_allowed  2026-01-02T03:04:05Z  1      --allow ads\u{1b}[2J.example

    Allowed requests:
    HOST              RULE  SECRETS  LAST SEEN             COUNT  BYTES UP/DOWN
    docs.example:443  -     -        2026-01-02T03:04:05Z  2      2/4
    ");
    let mut piped = scratch.standin(&["log", "--requests", "--audit", "-"]);
    piped.stdin(File::open(scratch.path("log")).unwrap());
    insta::assert_snapshot!(Ran::of(&mut piped).await.success(), @r"
    2026-01-02T03:04:05Z  deny  403 host_not_allowed      GET ads\u{1b}[2J.example:443/
    2026-01-02T03:04:05Z  allow 200                       GET docs.example:443/\u{1b}]0;title\u{7}
    ");
}

#[tokio::test]
async fn the_log_is_the_one_named_or_else_the_one_written_last() {
    let scratch = Scratch::new();
    let failure = async |args: &[&str]| scratch.run(args).await.failure(2);
    assert!(failure(&["log"]).await.contains("pass the proxy's --name, --state or --audit"));
    assert!(failure(&["log", "--audit", "absent"]).await.contains("cannot read the audit log"));

    let [one, two, three] = [1, 2, 3].map(|n| format!("{RUN}{n}"));
    let [first, second] = [&one, &two].map(|id| format!("runs/{id}/"));
    for (folder, host, age) in [("", "serve", 30), (&first, "one", 10), (&second, "two", 20)] {
        let path = format!("{STATE}/{folder}audit.jsonl");
        let file = File::open(scratch.write(&path, audit_line("allow", host, "/"))).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(age)).unwrap();
    }
    let host = async |args: &[&str]| objects(&scratch.run(args).await.success())[0]["host"].clone();
    assert_eq!(host(&["log", "--json"][..]).await, "one");
    assert_eq!(host(&["log", "--json", "--run", &two]).await, "two");
    scratch.write(&format!("{STATE}/runs/{three}/run.json"), "{}");
    assert!(scratch.run(&["log"]).await.stderr.contains("the last run kept no log here"));
    assert!(failure(&["log", "--run", &three]).await.contains("pass the same --audit"));
    assert!(failure(&["log", "--run", ".."]).await.contains("`standin runs` lists"));
}

#[tokio::test]
async fn a_flood_of_refused_hosts_is_bounded_and_hides_no_allowed_one() {
    let scratch = Scratch::new();
    let flood = (0..10_007).map(|n| audit_line("deny", &format!("{n}.example"), "/"));
    scratch.write("log", flood.collect::<String>() + &audit_line("allow", "docs.example", "/"));
    let ran = scratch.run(&["log", "--audit", "log"]).await;
    assert!(ran.stderr.contains("7 requests are shown only by --requests"), "{}", ran.stderr);
    assert!(ran.success().contains("docs.example"));

    let drafted = scratch.run(&["suggest", "--hosts", "--audit", "log"]).await.success();
    assert!(drafted.ends_with("others (9807 refused): too many hosts were refused\n"), "{drafted}");
}
