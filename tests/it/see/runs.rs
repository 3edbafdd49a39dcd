//! `runs` and `clean`.

use std::{
    fs::File,
    time::{Duration, SystemTime},
};

use serde_json::json;

use super::{RUN, STATE, audit_line, objects};
use crate::harness::Scratch;

/// Lays out a run's folder, and gives it open.
fn past_run(scratch: &Scratch, id: &str, status: Option<u8>, days_ago: u64) -> File {
    let folder = format!("{STATE}/runs/{RUN}{id}");
    let record = json!({
        "id": id, "command": ["sh", "-c", "echo \x1b[2J"], "policies": ["openai", "npm"],
        "time": "2026-01-02T03:04:05.678Z", "status": status,
    });
    let log = ["allow", "allow", "deny"].map(|decision| audit_line(decision, "a.example", "/"));
    scratch.write(&format!("{folder}/audit.jsonl"), log.concat());
    let record = scratch.write(&format!("{folder}/run.json"), record.to_string());
    let folder = File::open(record.parent().unwrap()).unwrap();
    folder.set_modified(SystemTime::now() - Duration::from_secs(days_ago * 86_400)).unwrap();
    folder
}

#[tokio::test]
async fn runs_are_listed_newest_first_and_clean_spares_the_recent_and_the_running() {
    let scratch = Scratch::new();
    let running = past_run(&scratch, "1", None, 30);
    running.lock().unwrap();
    past_run(&scratch, "2", None, 8);
    past_run(&scratch, "3", Some(124), 6);
    past_run(&scratch, "4", Some(0), 0);
    insta::assert_snapshot!(scratch.run(&["runs"]).await.success(), @r"
    ID  STARTED               STATUS   ALLOWED  REFUSED  FAILED  POLICIES    COMMAND
    4   2026-01-02T03:04:05Z  0        2        1        0       openai,npm  sh -c 'echo \u{1b}[2J'
    3   2026-01-02T03:04:05Z  124      2        1        0       openai,npm  sh -c 'echo \u{1b}[2J'
    2   2026-01-02T03:04:05Z  killed   2        1        0       openai,npm  sh -c 'echo \u{1b}[2J'
    1   2026-01-02T03:04:05Z  running  2        1        0       openai,npm  sh -c 'echo \u{1b}[2J'
    ");

    let foreign = scratch.write(&format!("{STATE}/runs/2026-01-02/model"), "not standin's");
    File::open(foreign.parent().unwrap()).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    let ids = async |args: &[&str]| -> Vec<String> {
        let listed = scratch.run(&[args, &["--json"]].concat()).await.success();
        objects(&listed).iter().map(|run| run["id"].as_str().unwrap().replace(RUN, "")).collect()
    };
    assert_eq!(ids(&["runs", "--limit", "2"]).await, ["4", "3"]);
    assert_eq!(ids(&["clean"]).await, ["2"]);
    assert_eq!(ids(&["clean", "--older-than", "1h"]).await, ["3"]);
    assert_eq!(ids(&["clean", "--all"]).await, ["4"]);
    assert_eq!(ids(&["runs"]).await, ["1"]);
    assert!(foreign.exists());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_real_run_is_listed_answered_and_drafted_from() {
    use crate::harness::{Ran, eventually};

    let scratch = Scratch::new();
    scratch.write("policy.yaml", "ask: [forge.example]");
    let project =
        scratch.write("project/agent", "curl https://ads.example https://forge.example; exit 7");
    let mut run = scratch.standin(&["run", "-p", "../policy.yaml", "--", "sh", "agent"]);
    let listed = async |args| objects(&scratch.run(args).await.success()).pop();
    let person = async {
        let pending =
            eventually("a request to wait", async || listed(&["pending", "--json"]).await);
        let pending = pending.await;
        assert_eq!(listed(&["runs", "--json"]).await.unwrap()["running"], true);
        scratch.run(&["reject", pending["id"].as_str().unwrap()]).await.success();
    };
    let (ran, ()) = tokio::join!(Ran::of(run.current_dir(project.parent().unwrap())), person);
    ran.failure(7);

    let run = listed(&["runs", "--json"]).await.unwrap();
    let facts = json!([run["command"], run["status"], run["running"], run["refused"]]);
    assert_eq!(facts, json!([["sh", "agent"], 7, false, 2]));
    let draft = scratch.run(&["suggest", "--run", run["id"].as_str().unwrap()]).await.success();
    assert!(draft.contains(r#"- host: "ads.example:443""#), "{draft}");
    assert!(draft.contains("# Left out: forge.example:443"), "{draft}");
}
