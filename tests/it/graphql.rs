//! Rules on GraphQL operations.

pub mod github;
mod repositories;

use http::request::Builder;
use serde_json::{Value, json};

use crate::{
    harness::{Corporate, Origin, SECRET, Setup, Speaks, get, post},
    steer::answer,
};

const RULES: &str = "paths: [/graphql], graphql: { allow: ['query.*', mutation.add], ask: [mutation.merge], deny: [query.keys] }";

fn json_post(target: &str) -> Builder {
    post(target).header("content-type", "application/json")
}

fn call(query: &str) -> String {
    json!({ "query": query }).to_string()
}

fn in_url(query: &str) -> Builder {
    let query: String = url::form_urlencoded::byte_serialize(query.as_bytes()).collect();
    get(&format!("/graphql?query={query}"))
}

#[tokio::test]
async fn each_top_level_field_is_judged_and_audited_with_no_arguments() {
    let origin = Origin::start(Speaks::Http2).await;
    let standin = Setup::injecting(&origin, RULES).start().await;
    let mut client = standin.client(&origin).await;
    let request = || json_post("/graphql").header("authorization", standin.bearer());

    let allowed = format!(" {} ", call(r#"mutation { merge: add(text: "private") { id } }"#));
    assert_eq!(client.send_body(request(), allowed.clone()).await.text(), "ok");
    assert_eq!(origin.last().body, allowed);
    assert_eq!(origin.last().header("authorization"), Some(&*format!("Bearer {SECRET}")));
    assert_eq!(client.send(in_url("{ viewer { id } }")).await.text(), "ok");

    let got = client.send_body(request(), call("mutation { add: drop }")).await;
    assert_eq!(got.outcome(), (403, "operation_not_allowed"));
    assert_eq!(
        serde_json::from_slice::<Value>(&got.body).unwrap()["errors"][0]["message"],
        "standin: the operation \"mutation.drop\" is not allowed (operation_not_allowed)"
    );
    let batch =
        format!("[{},{}]", call("{ viewer }"), call("{ ...F } fragment F on Query { keys }"));
    assert_eq!(client.send_body(request(), batch).await.outcome(), (403, "operation_not_allowed"));
    assert_eq!(
        client.send(in_url("mutation { drop }")).await.outcome(),
        (403, "operation_not_allowed")
    );
    assert_eq!(origin.seen().len(), 2);

    let audit = standin.audit(5).await;
    assert_eq!(
        audit.iter().map(|line| &line["operations"]).collect::<Vec<_>>(),
        [
            "mutation.add",
            "query.viewer",
            "mutation.drop",
            "query.viewer, query.keys",
            "mutation.drop"
        ]
    );
    assert!(audit[2]["fix"].as_str().unwrap().contains("`graphql.allow`"));
    assert!(audit[0].get("tool").is_none() && !json!(audit).to_string().contains("private"));
}

#[tokio::test]
async fn a_person_is_shown_the_operations_that_wait() {
    let origin = Origin::start(Speaks::Http1).await;
    let standin = Setup::injecting(&origin, RULES).start().await;
    let mut client = standin.client(&origin).await;
    for (word, outcome) in [("reject", (403, "not_approved")), ("approve", (200, ""))] {
        let words = [word];
        let (got, pending) = tokio::join!(
            client.send_body(json_post("/graphql"), call("mutation { add merge }")),
            answer(&standin, &words)
        );
        assert_eq!(got.outcome(), outcome);
        assert_eq!(pending["operations"], "mutation.add, mutation.merge");
    }
    assert_eq!(origin.seen().len(), 1);
}

#[tokio::test]
async fn a_request_that_cannot_be_judged_is_refused() {
    let origin = Origin::start(Speaks::Http1).await;
    let standin = Setup::injecting(&origin, RULES).start().await;
    let query = call("{ viewer }");
    for (request, content) in [
        (json_post("/graphql"), format!("{}{query}", " ".repeat(4 << 20))),
        (json_post("/graphql"), call(&"{a".repeat(100_000))),
        (json_post("/graphql").header("content-encoding", "gzip"), query.clone()),
        (json_post("/graphql?query=mutation%7Bdrop%7D"), query.clone()),
        (post("/graphql"), query.clone()),
        (
            in_url("{ a }").header("connection", "upgrade").header("upgrade", "websocket"),
            String::new(),
        ),
    ] {
        let got = standin.client(&origin).await.send_body(request, content).await;
        assert_eq!(got.outcome(), (403, "ambiguous_request"));
    }
    assert_eq!(origin.connections(), 0);
}

#[tokio::test]
async fn under_read_only_queries_pass_and_nothing_else_does() {
    let origin = Origin::start(Speaks::Http1).await;
    for safe in [false, true] {
        let rules = format!("safe: {safe}, graphql: {{ allow: ['*'], ask: [mutation.add] }}");
        let standin = Setup::injecting(&origin, &rules).args(&["--read-only"]).start().await;
        let mut client = standin.client(&origin).await;
        let earlier = origin.seen().len();
        assert_eq!(client.send_body(json_post("/"), call("{ viewer }")).await.text(), "ok");
        for query in ["mutation { add }", "subscription { news }"] {
            let got = client.send_body(json_post("/"), call(query)).await;
            assert_eq!(got.outcome(), (403, "read_only"));
            assert_eq!(client.send(in_url(query)).await.outcome(), (403, "read_only"));
        }
        let delete = json_post("/things/1").method("DELETE");
        assert_eq!(client.send_body(delete, call("{ viewer }")).await.status, 403);
        assert_eq!(origin.seen().len(), earlier + 1);
    }
}

#[tokio::test]
async fn built_in_policies_read_graphql_only_under_read_only() {
    let origin = Origin::start(Speaks::Http1).await;
    let corporate = Corporate::before(&origin).await;
    for read_only in [false, true] {
        let setup = Setup::new().env("GH_TOKEN", SECRET).env("GITLAB_TOKEN", SECRET);
        let setup =
            setup.env("LINEAR_API_KEY", SECRET).env("STANDIN_READ_ONLY", &read_only.to_string());
        let args = ["-p", "github,gitlab,linear", "--upstream-proxy", &corporate.url()];
        let standin = setup.args(&args).start().await;
        for (host, path) in [
            ("api.github.com:443", "/graphql"),
            ("gitlab.com:443", "/api/graphql"),
            ("api.linear.app:443", "/graphql"),
        ] {
            for (path, content, if_read_only) in [
                (path, call("{ viewer { id } }"), ""),
                (path, call("mutation { add }"), "read_only"),
                (path, r#"{"id":"stored"}"#.to_owned(), "ambiguous_request"),
                ("/things", call("{ viewer { id } }"), "read_only"),
            ] {
                let mut client = standin.client_of(host, Speaks::Http1).await;
                let got = client.send_body(json_post(path), content).await;
                let refusal = Some(if_read_only).filter(|code| read_only && !code.is_empty());
                assert_eq!(got.outcome(), refusal.map_or((200, ""), |code| (403, code)), "{host}");
            }
        }
    }
}

#[tokio::test]
async fn a_name_that_could_match_nothing_is_a_mistake() {
    let policy = "allow: [{ host: a.example, graphql: { allow: ['*'], deny: [deleteRef] } }]";
    let message = Setup::policy(policy).refused().await;
    assert!(message.contains("no operation could match \"deleteRef\""), "{message}");
    let policy = "allow: [{ host: a.example, mcp: { allow: ['*'], deny: [“delete_*”] } }]";
    let message = Setup::policy(policy).refused().await;
    assert!(message.contains("curly quotes"), "{message}");
}
