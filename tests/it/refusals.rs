//! What no rule allows goes nowhere, and both the agent and the person are told why.

use serde_json::{Value, json};

use crate::harness::{Corporate, Origin, Setup, Speaks, get, pki, post};

#[tokio::test]
async fn an_unlisted_host_is_refused_inside_tls_with_no_dial() {
    let origin = Origin::start(Speaks::Http1).await;
    let corporate = Corporate::before(&origin).await;
    let standin = Setup::new()
        .args(&["--allow", "docs.example", "--upstream-proxy", &corporate.url()])
        .start()
        .await;
    let message = "standin: evil.example:443 is not an allowed host (host_not_allowed). \
        Ask the user to run `standin allow evil.example` outside the sandbox";
    for speaks in [Speaks::Http1, Speaks::Http2] {
        let got = standin
            .client_of("evil.example:443", speaks)
            .await
            .send_body(post("/x?token=abc"), "data")
            .await;
        assert_eq!(got.outcome(), (403, "host_not_allowed"));
        let error =
            json!({ "type": "permission_error", "code": "host_not_allowed", "message": message });
        let expected = json!({ "type": "error", "error": error, "message": message });
        assert_eq!(serde_json::from_slice::<Value>(&got.body).unwrap(), expected);
        assert_eq!(got.header("content-type"), Some("text/plain; charset=utf-8"));
        assert_eq!(
            (got.header("npm-notice"), got.header("x-should-retry")),
            (Some(message), Some("false"))
        );
    }
    assert_eq!(corporate.targets(), [""; 0]);

    let line = &standin.audit(2).await[0];
    let fields = ["decision", "reason", "fix", "method", "host", "port", "path", "status"]
        .map(|name| line[name].clone());
    assert_eq!(
        json!(fields),
        json!([
            "deny",
            "host_not_allowed",
            "--allow evil.example",
            "POST",
            "evil.example",
            443,
            "/x",
            403
        ])
    );
    assert_eq!(
        standin.log().matches("is not an allowed host\n  fix: --allow evil.example").count(),
        1
    );
}

#[tokio::test]
async fn s3_and_gh_clients_get_the_reason_in_a_form_that_they_show() {
    let standin = Setup::new().args(&["--allow", "docs.example"]).start().await;
    let mut client = standin.client_of("evil.example:443", Speaks::Http2).await;
    let message = "standin: evil.example:443 is not an allowed host (host_not_allowed). \
        Ask the user to run `standin allow evil.example` outside the sandbox";

    let s3 = get("/")
        .header("user-agent", "Boto3/1")
        .header("authorization", "AWS4-HMAC-SHA256 Credential=a/1/r/s3/aws4_request");
    let expected =
        format!("<Error><Code>host_not_allowed</Code><Message>{message}</Message></Error>\n");
    assert_eq!(client.send(s3).await.text(), expected);
    let gh = client.send(get("/").header("user-agent", "GitHub CLI 2")).await;
    assert_eq!(
        (gh.outcome(), gh.header("content-type")),
        ((403, "host_not_allowed"), Some("application/json"))
    );
}

#[tokio::test]
async fn other_ports_are_refused_at_connect_and_a_client_that_distrusts_us_is_still_logged() {
    let origin = Origin::start(Speaks::Http1).await;
    let standin = Setup::policy("allow: ['docs.example']").start().await;
    let mut raw = standin.raw().await;
    raw.send(format!("CONNECT {} HTTP/1.1\r\n\r\n", origin.authority())).await;
    let head = raw.head().await;
    assert!(
        head.starts_with("HTTP/1.1 403 standin: localhost:")
            && head.contains("x-standin-reason: host_not_allowed"),
        "{head}"
    );
    assert_eq!(origin.connections(), 0);
    drop(raw);
    standin.audit(1).await;

    for (count, (host, reason)) in
        [("evil.example", "host_not_allowed"), ("docs.example", "client_tls_failed")]
            .into_iter()
            .enumerate()
    {
        assert!(
            standin
                .connected(&format!("{host}:443"))
                .await
                .tls(&pki::ca_pem(), host, "h2")
                .await
                .is_err()
        );
        let line = &standin.audit(count + 2).await[count + 1];
        assert_eq!((&line["host"], &line["reason"]), (&json!(host), &json!(reason)));
    }
}

#[tokio::test]
async fn every_name_for_the_authority_must_agree_on_every_request() {
    let origin = Origin::start(Speaks::Http2).await;
    let corporate = Corporate::before(&origin).await;
    let standin = Setup::new()
        .args(&["--allow", "a.example,b.example", "--upstream-proxy", &corporate.url()])
        .start()
        .await;
    let mut http1 = standin.client_of("a.example:443", Speaks::Http1).await;
    let mut http2 = standin.client_of("a.example:443", Speaks::Http2).await;
    assert_eq!(http1.send(get("/").header("host", "A.example.")).await.status, 200);
    assert_eq!(http2.send(get("https://a.example/")).await.status, 200);

    let mismatch = (403, "authority_mismatch");
    let upgrade = get("/").header("connection", "upgrade").header("upgrade", "websocket");
    for request in [
        get("/").header("host", "b.example"),
        get("/").header("host", "a.example:80"),
        get("https://b.example/").header("host", "a.example"),
        get("http://a.example:443/"),
        upgrade.header("host", "b.example"),
    ] {
        assert_eq!(http1.send(request).await.outcome(), mismatch);
    }
    assert_eq!(http2.send(get("https://b.example/")).await.outcome(), mismatch);
    let other_name = standin
        .connected("a.example:443")
        .await
        .tls(&standin.shared("ca.pem"), "b.example", "http/1.1")
        .await;
    assert_eq!(
        other_name.unwrap().http(Speaks::Http1, "a.example").await.send(get("/")).await.outcome(),
        mismatch
    );
    assert_eq!(origin.seen().len(), 2);
}

#[tokio::test]
async fn rules_on_methods_and_paths_are_judged_for_each_request() {
    let origin = Origin::start(Speaks::Http1).await;
    let host = origin.authority();
    let policy = format!(
        "allow: [{{ host: '{host}', methods: [GET], paths: ['/docs/**'] }}]
deny: [{{ host: localhost, paths: ['/docs/secret'], id: hidden }}]"
    );
    let standin = Setup::policy(&policy).start().await;
    let mut client = standin.client(&origin).await;
    for (request, expected) in [
        (post("/docs/a"), (403, "request_not_allowed")),
        (get("/docs/Secret"), (403, "denied_by_rule")),
        (get("/docs/a/../secret"), (403, "ambiguous_request")),
        (get("/docs/a").header("x-http-method-override", "DELETE"), (403, "ambiguous_request")),
        (get("/docs/a").method("TRACE"), (403, "request_not_allowed")),
        (get("/docs/@scope%2fname"), (200, "")),
    ] {
        assert_eq!(client.send(request).await.outcome(), expected);
    }
    assert_eq!(
        origin.seen().iter().map(|seen| seen.target()).collect::<Vec<_>>(),
        ["/docs/@scope%2fname"]
    );
    let audit = standin.audit(6).await;
    assert_eq!(
        audit[0]["fix"],
        format!(r#"add under allow: {{ host: "{host}", methods: [POST], paths: ["/docs/a"] }}"#)
    );
    assert_eq!(audit[1]["rule"], "hidden");
}

#[tokio::test]
async fn loopback_needs_allow_private_and_our_own_listeners_are_never_reached() {
    let origin = Origin::start(Speaks::Http1).await;
    let standin = Setup::new().args(&["--allow", &origin.authority()]).start().await;
    assert_eq!(
        standin.client(&origin).await.send(get("/")).await.outcome(),
        (403, "private_address")
    );
    assert_eq!(origin.connections(), 0);

    let standin = Setup::policy("allow: ['127.0.0.1:*']").start().await;
    for own in [standin.metrics_address, standin.address] {
        let got = standin
            .client_of("x", Speaks::Plain)
            .await
            .send(get(&format!("http://{own}/metrics")))
            .await;
        assert_eq!(got.outcome(), (403, "private_address"));
    }
}

#[tokio::test]
async fn a_malformed_request_gets_a_400_and_harms_no_other_connection() {
    let origin = Origin::start(Speaks::Http1).await;
    let standin = Setup::allowing(&origin).start().await;
    let (mut bystander, host) = (standin.client(&origin).await, origin.authority());
    let outside = [
        "\0\x01garbage\r\n\r\n".to_owned(),
        "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n".to_owned(),
        "GET ftp://localhost/ HTTP/1.1\r\nHost: localhost\r\n\r\n".to_owned(),
        format!("GET http://user@{host}/ HTTP/1.1\r\nHost: {host}\r\n\r\n"),
        format!("GET http://{host}/ HTTP/1.1\r\n\r\n"),
    ];
    let targets = [
        "localhost",
        "localhost:",
        "localhost:0",
        "localhost:99999",
        "127.1:443",
        "u@a.example:443",
        "/",
    ];
    for request in outside
        .into_iter()
        .chain(targets.map(|target| format!("CONNECT {target} HTTP/1.1\r\n\r\n")))
    {
        let mut raw = standin.raw().await;
        raw.send(&request).await;
        assert!(raw.head().await.starts_with("HTTP/1.1 400"), "{request}");
    }
    for rest in [
        String::new(),
        format!("Host: {host}\r\nHost: {host}\r\n"),
        "Host: a b\r\n".to_owned(),
        format!("Host: u@{host}\r\n"),
        format!("Host: {host}\r\nContent-Length: 1\r\nContent-Length: 2\r\n"),
        format!("Host: {host}\r\nBad Name: x\r\n"),
    ] {
        let mut raw = standin.inside(&host, "http/1.1").await;
        raw.send(format!("POST / HTTP/1.1\r\n{rest}\r\n")).await;
        assert!(raw.head().await.starts_with("HTTP/1.1 400"), "{rest}");
    }
    assert_eq!(origin.connections(), 0);
    assert_eq!(bystander.send(get("/")).await.status, 200);
    let audit = standin.audit(19).await;
    assert_eq!(audit.iter().filter(|line| line["reason"] == "bad_request").count(), 18);
}

#[tokio::test]
async fn our_failures_are_told_apart_from_the_origins() {
    let impostor = Origin::replying(Speaks::Http1, |_| {
        http::Response::builder()
            .status(502)
            .header("x-standin-reason", "forged")
            .body(crate::harness::body(""))
            .unwrap()
    })
    .await;
    let mute = Origin::raw(Speaks::Http1, async |_| {}).await;
    // Bound and not listening, so that no other test can take the port.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let standin = Setup::policy("allow: ['localhost:*']").start().await;
    for (port, expected) in [
        (impostor.port, ""),
        (mute.port, "upstream_failed"),
        (closed.local_addr().unwrap().port(), "connect_failed"),
    ] {
        let got = standin
            .client_of(&format!("localhost:{port}"), Speaks::Http1)
            .await
            .send(post("/"))
            .await;
        assert_eq!(got.outcome(), (502, expected));
    }
    assert_eq!(
        standin.metric(r#"standin_upstream_errors_total{kind="connect_failed"}"#).await,
        1.0
    );
}

#[tokio::test]
async fn an_unverified_upstream_gets_no_byte_of_the_request() {
    let origin = Origin::start(Speaks::Http2).await;
    let setup = Setup::injecting(&origin, "always: true").env("SSL_CERT_FILE", "other.pem");
    let stranger = rcgen::generate_simple_self_signed(["other.example".to_owned()]).unwrap();
    setup.scratch.write("other.pem", stranger.cert.pem());
    let standin = setup.start().await;
    assert_eq!(standin.client(&origin).await.send(get("/")).await.outcome(), (502, "tls_failed"));
    assert!(origin.seen().is_empty() && standin.log().contains("--upstream-ca"));

    let standin = standin.stop().await.args(&["--upstream-ca", "origins.pem"]).start().await;
    assert_eq!(standin.client(&origin).await.send(get("/")).await.status, 200);
}

#[tokio::test]
async fn a_method_named_in_a_body_does_not_get_past_a_rule_on_methods() {
    let origin = Origin::start(Speaks::Http2).await;
    let host = origin.authority();
    let policy = format!("allow: ['{host}']\ndeny: [{{ host: '{host}', methods: [DELETE] }}]");
    let standin = Setup::policy(&policy).start().await;
    let form =
        || get("/").method("POST").header("content-type", "application/x-www-form-urlencoded");
    let padding = "x".repeat(3 << 20);
    let send =
        async |content: String| standin.client(&origin).await.send_body(form(), content).await;
    assert_eq!(send("a=1&_method=DELETE".into()).await.outcome(), (403, "ambiguous_request"));
    assert_eq!(origin.connections(), 0);
    assert_eq!(
        send(format!("a={padding}&_method=DELETE")).await.outcome(),
        (403, "ambiguous_request")
    );
    assert!(origin.seen().is_empty());
    assert_eq!(send(format!("a={padding}")).await.status, 200);
    assert_eq!(origin.last().body.len(), padding.len() + 2);

    standin.reload(&format!("allow: ['{host}']")).await.success();
    assert_eq!(send("_method=DELETE".into()).await.status, 200);
}
