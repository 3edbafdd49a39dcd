//! `pending`, `approve` and `reject`.

use super::Scene;
use crate::harness::{Scratch, Setup};

#[tokio::test]
async fn each_answer_reaches_its_own_request_and_an_id_works_once() {
    let scene = Scene::start(Setup::policy("ask: [forge.example]")).await;
    let run = async |args: &[&str]| scene.standin.scratch().run(args).await;
    let (first, approved) = scene.held("forge.example", "/first").await;
    let (second, rejected) = scene.held("forge.example", "/second\u{9b}2J").await;
    let [first, second] = [&first, &second].map(|pending| pending["id"].as_str().unwrap());
    let listed = run(&["pending"]).await.success();
    assert!(listed.starts_with(first), "{listed}");
    assert!(listed.ends_with("POST forge.example:443/second\\u{9b}2J\n"), "{listed}");

    run(&["reject", second]).await.success();
    assert_eq!(rejected.await.unwrap(), 403);
    assert!(scene.origin.seen().is_empty());
    assert_eq!(run(&["approve", first]).await.success(), "approved POST forge.example:443/first\n");
    assert_eq!(approved.await.unwrap(), 200);
    assert!(run(&["approve", first]).await.failure(1).contains("`standin pending` lists"));

    let (third, approved) = scene.held("forge.example", "/third").await;
    run(&["approve", third["id"].as_str().unwrap(), "--host"]).await.success();
    assert_eq!(approved.await.unwrap(), 200);
    assert_eq!(scene.send("POST forge.example/fourth").await, 200);
}

#[tokio::test]
async fn with_no_proxy_nothing_waits_and_the_person_is_told_why() {
    let scratch = Scratch::new();
    let listed = scratch.run(&["pending", "--json"]).await;
    assert!(listed.stderr.contains("no proxy runs in"), "{listed:?}");
    assert_eq!(listed.success(), "");
    assert!(scratch.run(&["reject", "abc"]).await.failure(1).contains("--name or --state"));
}
