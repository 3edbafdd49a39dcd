//! Reading the policy again while connections are open.

use http_body_util::BodyExt;
use rustix::process::Signal;

use crate::{
    harness::{
        Got, Origin, Ran, SECRET, Setup, Speaks, body, data, eventually, fed_body, get, post, soon,
    },
    streaming::{PAIRINGS, Puppet, next_data},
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

#[tokio::test]
async fn a_websocket_is_closed_by_a_new_rule_that_would_have_refused_it() {
    let live = websocket_origin().await;
    let host = live.authority();
    for (entry, reason) in [
        (format!("allow: [{{ host: '{host}', mcp: {{ allow: ['*'] }} }}]"), "ambiguous_request"),
        (format!("ask: ['{host}']"), "not_approved"),
    ] {
        let standin = Setup::injecting(&live, "always: true").start().await;
        let (mut socket, _) = upgrade(&standin, &host, "").await;
        assert_eq!(socket.exactly(5).await, "first");
        standin
            .reload(&format!("{}\n{entry}", standin.scratch().read("policy.yaml")))
            .await
            .success();
        assert_eq!(socket.rest().await, "");
        assert_eq!(standin.audit(1).await[0]["reason"], reason);
    }
}

#[tokio::test]
async fn an_upload_goes_on_only_while_each_reload_allows_it() {
    for (client, upstream) in PAIRINGS {
        let puppet = Puppet::start(upstream, &[]).await;
        let host = puppet.origin.authority();
        let standin = Setup::allowing(&puppet.origin).start().await;
        let (upload, content) = fed_body();
        upload.send(data("one")).await.unwrap();
        let mut client = standin.client_of(&host, client).await;
        let _reply = client.begin(post("/"), content).await.unwrap();
        let (request, _feed) = puppet.next().await;
        let mut received = request.into_body();
        assert_eq!(next_data(&mut received).await, "one");

        standin.reload(&format!("allow: [{{ host: '{host}', rate: 1/h }}]")).await.success();
        upload.send(data("two")).await.unwrap();
        assert_eq!(next_data(&mut received).await, "two");

        standin.reload("allow: []").await.success();
        assert!(soon("the upload's end", received.frame()).await.unwrap().is_err());
    }
}

#[tokio::test]
async fn an_upload_that_a_reload_ends_before_its_reply_is_told_why() {
    for upstream in [Speaks::Http1, Speaks::Http2] {
        let origin = Origin::start(upstream).await;
        let standin = Setup::allowing(&origin).start().await;
        let (upload, content) = fed_body();
        upload.send(data("one")).await.unwrap();
        let mut client = standin.client(&origin).await;
        let person = async {
            eventually("the dial", async || (origin.connections() > 0).then_some(())).await;
            standin.reload("allow: []").await.success();
        };
        let (reply, ()) = tokio::join!(client.begin(post("/"), content), person);
        assert_eq!(Got::read(reply.unwrap()).await.outcome(), (403, "host_not_allowed"));
        assert!(origin.seen().is_empty());
    }
}

#[tokio::test]
async fn a_watched_file_alone_opens_no_source_and_sends_no_secret_further() {
    let policy = |inject: &str, more: &str| {
        format!("credentials: [{{ service: api, env: API_KEY, inject: [{inject}] }}{more}]")
    };
    let other = ", { service: other, env: OTHER, inject: [a.example] }";
    let setup = Setup::policy(&policy("a.example", "")).env("OTHER", "another-made-up-key");
    let standin = setup.args(&["--watch"]).start().await;
    let reloads = async |result: &str, count: usize| {
        let series = format!(r#"standin_policy_reloads_total{{result="{result}"}}"#);
        eventually(result, async || (standin.metric(&series).await >= count as f64).then_some(()))
            .await
    };
    let held = [
        (policy("a.example", other), "`other` is to be read from OTHER"),
        (policy("'a.example:8443'", ""), "`api` is to go to a.example:8443"),
        (policy("{ host: a.example, header: User-Agent }", ""), "in user-agent"),
        (policy("{ host: a.example, insecure_http: true }", ""), "over plain HTTP"),
        (policy("a.example, b.example", other), "`api` is to go to b.example"),
    ];
    for (earlier, (yaml, expected)) in held.iter().enumerate() {
        standin.scratch().write("policy.yaml", yaml);
        reloads("failure", earlier + 1).await;
        eventually(expected, async || standin.log().contains(expected).then_some(())).await;
        assert_eq!(standin.variable("OTHER"), None);
    }
    assert!(standin.log().contains("run `standin reload`"));

    let ran = standin.scratch().run(&["reload"]).await;
    assert!([0, 4].iter().all(|at| ran.stderr.contains(held[*at].1)), "{ran:?}");
    assert!(ran.success() == "reloaded\n" && standin.variable("OTHER").is_some());
    standin.scratch().write("policy.yaml", policy("{ host: b.example, paths: [/v1] }", ""));
    reloads("success", 2).await;
}

#[tokio::test]
async fn a_host_is_removed_although_nothing_can_be_written() {
    let origin = Origin::start(Speaks::Http1).await;
    let standin = Setup::allowing(&origin).start().await;
    let mut client = standin.client(&origin).await;
    std::fs::remove_dir_all(standin.scratch().path(".cache")).unwrap();
    let ran = standin.reload("allow: []").await;
    assert!(ran.stderr.contains("the sandbox's variables are as they were"), "{ran:?}");
    assert_eq!((ran.status, client.send(get("/")).await.status), (Some(0), 403));
}

#[tokio::test]
async fn a_new_client_token_replaces_the_old_and_closes_what_that_opened() {
    let origin = Origin::start(Speaks::Plain).await;
    let setup = Setup::allowing(&origin).args(&["--client-token-file", "token"]);
    setup.scratch.write("token", "old-token");
    let (standin, url) = (setup.start().await, format!("http://{}/", origin.authority()));
    let ask = |token| {
        format!("GET {url} HTTP/1.1\r\nHost: x\r\nProxy-Authorization: Bearer {token}\r\n\r\n")
    };
    let mut early = standin.raw().await;
    standin.scratch().run(&["reload"]).await.success();
    early.send(ask("old-token")).await;
    assert!(early.head().await.starts_with("HTTP/1.1 200") && early.exactly(2).await == "ok");

    standin.scratch().write("token", "new-token\n");
    standin.scratch().run(&["reload"]).await.success();
    assert_eq!(early.rest().await, "");
    let mut late = standin.raw().await;
    late.send(ask("old-token")).await;
    assert!(late.head().await.starts_with("HTTP/1.1 407"));
    assert_eq!(standin.sandbox(&format!("curl -sS {url}")).await.success(), "ok");
}

#[tokio::test]
async fn check_does_not_count_the_running_proxy_against_its_own_policy() {
    let standin = Setup::policy("allow: [a.example]").start().await;
    let (listen, metrics) = (standin.address.to_string(), standin.metrics_address.to_string());
    let check = async |more: &[&str]| {
        let mut command = standin.setup.command("check");
        Ran::of(command.args(["--listen", &listen, "--metrics", &metrics]).args(more)).await
    };
    assert!(check(&[]).await.success().contains("note: a proxy is running"));
    assert!(check(&["--name", "second"]).await.stdout.contains("cannot listen on"));
}
