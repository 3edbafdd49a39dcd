//! What works directly works through standin, and what cannot says why.

use super::*;

#[tokio::test]
async fn header_names_keep_their_case_both_ways() {
    let (origin, mut heads) =
        wiretap("HTTP/1.1 200 OK\r\nX-Request-ID: 1\r\ncontent-LENGTH: 0\r\n\r\n").await;
    let (standin, host) = (Setup::injecting(&origin, "").start().await, origin.authority());
    let mut raw = standin.inside(&host, "http/1.1").await;
    let bearer = standin.bearer();
    raw.send(format!(
        "GET / HTTP/1.1\r\nHost: {host}\r\nSOAPAction: a\r\nAuthorization: {bearer}\r\n\r\n"
    ))
    .await;
    let (request, reply) = (heads.recv().await.unwrap(), raw.head().await);
    for name in ["\nHost: ", "\nSOAPAction: a", "\nAuthorization: Bearer sk-"] {
        assert!(request.contains(name), "{request}");
    }
    assert!(
        reply.contains("\nX-Request-ID: 1") && reply.contains("\ncontent-LENGTH: 0"),
        "{reply}"
    );
}

#[tokio::test]
async fn raw_characters_in_a_target_reach_the_origin_encoded_and_a_body_is_untouched() {
    let origin = Origin::start(Speaks::Http2).await;
    let (standin, host) = (Setup::allowing(&origin).start().await, origin.authority());
    let lookalike = "GET /<a> HTTP/1.1";
    for options in ["--http1.1", "--http1.1 -H Transfer-Encoding:chunked", "--http2"] {
        let before = origin.seen().len();
        let urls = format!("'https://{host}/q?q=stars:>100' 'https://{host}/<`>?\"a\"'");
        let script = format!("curl -sSg --noproxy '' {options} -d '{lookalike}' {urls} {urls}");
        assert_eq!(standin.sandbox(&script).await.success(), "okokokok");
        let seen = origin.seen().split_off(before);
        let targets: Vec<_> = seen.iter().map(|seen| seen.target()).collect();
        assert_eq!(targets, ["/q?q=stars:%3E100", "/%3C%60%3E?%22a%22"].repeat(2));
        assert!(seen.iter().all(|seen| seen.body == lookalike));
        assert!(seen.iter().all(|seen| seen.header("x-standin-target").is_none()));
    }
}

#[tokio::test]
async fn what_is_still_malformed_gets_a_reason_and_a_fix() {
    let origin = Origin::start(Speaks::Http1).await;
    let (standin, host) = (Setup::allowing(&origin).start().await, origin.authority());
    for (start, status) in [
        ("GET /a b HTTP/1.1".to_owned(), "400"),
        ("GET / HTTP/1.1\r\nNo colon".to_owned(), "400"),
        (format!("GET /{} HTTP/1.1", "a".repeat(70_000)), "414"),
        (format!("GET / HTTP/1.1{}", "\r\nA: b".repeat(200)), "431"),
    ] {
        let mut raw = standin.inside(&host, "http/1.1").await;
        raw.send(format!("HEAD / HTTP/1.1\r\nHost: {host}\r\n\r\n")).await;
        assert!(raw.head().await.starts_with("HTTP/1.1 200"));
        raw.send(format!("{start}\r\nHost: {host}\r\n\r\n")).await;
        let reply = raw.rest().await;
        assert!(reply.starts_with(&format!("HTTP/1.1 {status} standin: ")), "{reply}");
        assert!(reply.contains("x-standin-reason: bad_request") && reply.ends_with("}\n"));
    }
    let script = format!("curl -sS --noproxy '' --http2 --request-target '/a b' https://{host}");
    assert!(standin.sandbox(&script).await.success().contains("(bad_request)"));
    let lines = standin.audit(9).await;
    let has_fix =
        |line: &&serde_json::Value| line["reason"] == "bad_request" && line["fix"].is_string();
    assert_eq!(lines.iter().filter(has_fix).count(), 5);
}

#[tokio::test]
async fn curl_reads_an_early_reply_to_its_post_over_http2() {
    let origin = Origin::streaming(Speaks::Http2, async |_| {
        Response::builder().status(401).body(body("who are you")).unwrap()
    })
    .await;
    let standin = Setup::allowing(&origin).start().await;
    standin.scratch().write("large", "x".repeat(3_000_000));
    for (host, expected) in
        [("unlisted.test".to_owned(), "host_not_allowed"), (origin.authority(), "who are you")]
    {
        for data in ["0123456789", "@large"].repeat(5) {
            let script = format!("curl -sS --noproxy '' --http2 -d {data} https://{host}/");
            assert!(standin.sandbox(&script).await.success().contains(expected));
        }
    }
}

#[tokio::test]
async fn a_missing_close_notify_matters_only_when_the_reply_is_provably_cut() {
    for (reply, then, is_whole) in [
        ("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok", &b""[..], true),
        ("HTTP/1.1 200 OK\r\n\r\nok", b"", true),
        ("HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nok", b"", false),
        ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n", b"", false),
        ("HTTP/1.1 200 OK\r\n\r\nok", b"\x17\x03\x03\0\x40half a record", false),
    ] {
        let origin = Origin::raw(Speaks::Http1, move |stream| async move {
            let mut raw = Raw(stream);
            raw.head().await;
            raw.send(reply).await;
            let tokio_util::either::Either::Right(tls) = raw.0 else { panic!("it has TLS") };
            tls.into_inner().0.write_all(then).await.unwrap();
        })
        .await;
        let standin = Setup::allowing(&origin).start().await;
        for speaks in [Speaks::Http1, Speaks::Http2] {
            let mut client = standin.client_of(&origin.authority(), speaks).await;
            let content = client.begin(get("/"), body("")).await.unwrap().into_body();
            let read = http_body_util::BodyExt::collect(content).await.ok();
            assert_eq!(read.map(|all| all.to_bytes()), is_whole.then(|| "ok".into()), "{reply}");
        }
    }
}
