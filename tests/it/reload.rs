//! Reading the policy again while connections are open.

use rustix::process::Signal;

use crate::{
    harness::{Origin, SECRET, Setup, Speaks, body, data, eventually, get},
    streaming::{Puppet, next_data},
    tunnels::{upgrade, websocket_origin},
};

#[tokio::test]
async fn each_way_to_reload_reaches_a_connection_that_is_already_open() {
    let origin = Origin::start(Speaks::Http2).await;
    let allow = format!("allow: ['{}']", origin.authority());
    let deny = format!("{allow}\ndeny: [localhost]");
    for way in ["command", "signal", "watch"] {
        let setup = Setup::policy("include: [./team/rules.yaml]").args(if way == "watch" {
            &["--watch"]
        } else {
            &[]
        });
        setup.scratch.write("team/rules.yaml", &allow);
        let standin = setup.start().await;
        let mut client = standin.client(&origin).await;
        for (rules, expected) in [(&deny, 403), (&allow, 200)] {
            standin.scratch().write("team/rules.yaml", rules);
            match way {
                "command" => drop(standin.scratch().run(&["reload"]).await.success()),
                "signal" => standin.signal(Signal::HUP),
                _ => {}
            }
            eventually(way, async || {
                (client.send(get("/")).await.status == expected).then_some(())
            })
            .await;
        }
        assert_eq!(standin.metric(r#"standin_policy_reloads_total{result="success"}"#).await, 2.0);
    }
}

#[tokio::test]
async fn a_bad_file_or_a_new_source_keeps_the_old_policy_and_runs_nothing() {
    let origin = Origin::start(Speaks::Http1).await;
    let standin = Setup::injecting(&origin, "").env("OTHER", "other-key").start().await;
    let from = |service| {
        format!(
            "credentials: [{{ service: {service}, env: API_KEY, from: {{ command: [touch, ran] }}, inject: [a.example] }}]"
        )
    };
    let changed = "a reload cannot change where the secret of";
    for (yaml, expected) in [
        ("allow: [\n".to_owned(), "policy.yaml:2"),
        (from("api"), changed),
        (from("new"), changed),
        ("allow: ['${OTHER}.example']".to_owned(), "a reload cannot begin to read OTHER"),
    ] {
        let message = standin.reload(&yaml).await.failure(2);
        assert!(
            message.contains(expected) && message.contains("the old policy stays in force"),
            "{message}"
        );
        standin
            .client(&origin)
            .await
            .send(get("/").header("authorization", standin.bearer()))
            .await;
        assert_eq!(origin.last().header("authorization").unwrap(), format!("Bearer {SECRET}"));
    }
    assert!(!standin.scratch().path("ran").exists());
    assert_eq!(standin.metric(r#"standin_policy_reloads_total{result="failure"}"#).await, 4.0);

    let setup = standin.stop().await;
    assert!(setup.scratch.run(&["reload"]).await.failure(1).contains("no proxy answers"));
}

#[tokio::test]
async fn a_request_under_way_finishes_and_a_revoked_secret_is_not_sent_again() {
    let puppet = Puppet::start(Speaks::Http2, &[]).await;
    let standin = Setup::injecting(&puppet.origin, "always: true").start().await;
    let mut client = standin.client_of(&puppet.origin.authority(), Speaks::Http2).await;
    let mut stream = client.begin(get("/"), body("")).await.unwrap().into_body();
    let (_, feed) = puppet.next().await;

    standin.reload(&format!("allow: ['{}']", puppet.origin.authority())).await.success();
    feed.send(data(format!("still masked: {SECRET}."))).await.unwrap();
    assert_eq!(
        next_data(&mut stream).await,
        format!("still masked: {}.", "*".repeat(SECRET.len()))
    );
    client.begin(get("/"), body("")).await.unwrap();
    assert!(!puppet.next().await.0.headers().contains_key("authorization"));
    assert_eq!(standin.variable("API_KEY"), None);
}

#[tokio::test]
async fn tunnels_and_websockets_are_closed_only_when_no_longer_allowed() {
    let (database, live) = (Origin::start(Speaks::Plain).await, websocket_origin().await);
    let tunnel = format!("allow: [{{ host: '{}', tunnel: true }}]\n", database.authority());
    let credential = format!(
        "credentials: [{{ service: api, env: API_KEY, inject: [{{ host: '{}', always: true }}] }}]\n",
        live.authority()
    );
    let standin = Setup::policy(&format!("{tunnel}{credential}")).start().await;
    let mut tunnelled = standin.connected(&database.authority()).await;
    let (mut socket, _) = upgrade(&standin, &live.authority(), "").await;

    standin.reload(&credential).await.success();
    assert_eq!(tunnelled.rest().await, "");
    socket.send("alive").await;
    assert_eq!(socket.exactly(10).await, "firstalive");
    standin.reload(&format!("allow: ['{}']", live.authority())).await.success();
    assert_eq!(socket.rest().await, "");
    let reasons: Vec<_> =
        standin.audit(2).await.iter().map(|line| line["reason"].clone()).collect();
    assert_eq!(reasons, ["host_not_allowed", "secret_unavailable"]);
}
