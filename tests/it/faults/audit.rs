//! The audit log outlasts a flood, and being deleted or renamed.

use std::{fs, path::Path};

use crate::harness::{Origin, Ran, Setup, Speaks, Standin, eventually, get};

async fn logged(log: &Path, path: &str) {
    let has_line = async || fs::read_to_string(log).ok().filter(|text| text.contains(path));
    eventually(path, has_line).await;
}

async fn said(standin: &Standin, words: &str) {
    eventually(words, async || standin.log().contains(words).then_some(())).await;
}

#[tokio::test]
async fn an_allowed_requests_line_outlasts_refusals_that_rotate_every_file_away() {
    let origin = Origin::start(Speaks::Http1).await;
    let standin = Setup::allowing(&origin).start().await;
    let log = standin.state("audit.jsonl");
    standin.client(&origin).await.send(get("/done")).await;
    logged(&log, "/done").await;
    for round in 0..6 {
        fs::File::options().write(true).open(&log).unwrap().set_len(64 << 20).unwrap();
        let path = format!("/refused-{round}");
        standin.client_of("other.example:443", Speaks::Http1).await.send(get(&path)).await;
        let is_rotated = async || log.metadata().ok().filter(|file| file.len() < 64 << 20);
        eventually("a rotation", is_rotated).await;
        logged(&log, &path).await;
    }
    let is_sifted = async || (!standin.state("audit.jsonl.expired").exists()).then_some(());
    eventually("the sifting", is_sifted).await;
    let setup = standin.stop().await;
    let shown =
        Ran::of(setup.scratch.command(env!("CARGO_BIN_EXE_standin")).args(["log", "--requests"]))
            .await
            .stdout;
    let paths = regex::Regex::new(r"/(done|refused-\d)").unwrap();
    let paths: Vec<_> = paths.find_iter(&shown).map(|path| path.as_str()).collect();
    assert_eq!(paths.join(""), "/done/refused-1/refused-2/refused-3/refused-4/refused-5");
}

#[tokio::test]
async fn a_deleted_audit_log_is_noticed_and_opened_anew() {
    let origin = Origin::start(Speaks::Http1).await;
    let standin = Setup::allowing(&origin).start().await;
    let (log, mut client) = (standin.state("audit.jsonl"), standin.client(&origin).await);
    fs::remove_file(&log).unwrap();
    client.send(get("/first")).await;
    logged(&log, "/first").await;
    said(&standin, "audit.jsonl was deleted").await;
    fs::remove_dir_all(standin.state("")).unwrap();
    client.send(get("/second")).await;
    logged(&log, "/second").await;
}

#[tokio::test]
async fn a_renamed_audit_log_is_opened_anew_but_never_through_a_link() {
    let origin = Origin::start(Speaks::Http1).await;
    let standin = Setup::allowing(&origin).args(&["--audit", "log"]).start().await;
    let [log, renamed, other] = ["log", "log.1", "other"].map(|name| standin.scratch().path(name));
    let mut client = standin.client(&origin).await;
    fs::write(&other, "").unwrap();
    fs::rename(&log, &renamed).unwrap();
    std::os::unix::fs::symlink(&other, &log).unwrap();
    client.send(get("/first")).await;
    logged(&renamed, "/first").await;

    fs::remove_file(&renamed).unwrap();
    client.send(get("/held")).await;
    said(&standin, "was deleted, and cannot be opened anew").await;
    fs::remove_file(&log).unwrap();
    logged(&log, "/held").await;
    assert_eq!(fs::read_to_string(other).unwrap(), "");

    fs::rename(&log, &renamed).unwrap();
    client.send(get("/last")).await;
    logged(&log, "/last").await;
    said(&standin, "log was renamed").await;
}
