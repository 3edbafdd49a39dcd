//! What the RFCs ask of a proxy, seen on the wire.

mod as_sent;

use http::Response;
use tokio::{io::AsyncWriteExt, sync::mpsc};

use crate::harness::{Got, Origin, Raw, Setup, Speaks, body, data, fed_body, get, post, soon};

/// An HTTP/1.1 origin that passes on each head as it came, and answers with `reply`.
async fn wiretap(reply: &'static str) -> (Origin, mpsc::UnboundedReceiver<String>) {
    let (heads, received) = mpsc::unbounded_channel();
    let origin = Origin::raw(Speaks::Http1, move |stream| {
        let heads = heads.clone();
        async move {
            let mut raw = Raw(stream);
            let _ = heads.send(raw.head().await);
            raw.send(reply).await;
            raw.rest().await;
        }
    });
    (origin.await, received)
}

const EMPTY: &str = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";

#[tokio::test]
async fn hop_by_hop_headers_stop_here_both_ways() {
    let reply = "HTTP/1.1 200 OK\r\nConnection: x-hop\r\nX-Hop: 1\r\nKeep-Alive: timeout=5\r\nUpgrade: h2c\r\n\
        Proxy-Authenticate: Basic\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\nContent-Length: 0\r\n\r\n";
    let (origin, mut heads) = wiretap(reply).await;
    let (standin, host) = (Setup::allowing(&origin).start().await, origin.authority());
    let mut raw = standin.inside(&host, "http/1.1").await;
    raw.send(format!(
        "GET https://{host}/a?b HTTP/1.1\r\nHost: {host}\r\nConnection: X-Hop, Upgrade, HTTP2-Settings\r\nX-Hop: 1\r\n\
         Keep-Alive: 5\r\nProxy-Connection: keep-alive\r\nProxy-Authorization: Basic eDp5\r\nTE: gzip, trailers\r\n\
         Upgrade: h2c\r\nHTTP2-Settings: AA\r\nX-End: 2\r\n\r\n"
    ))
    .await;
    let expected = format!("GET /a?b HTTP/1.1\r\nHost: {host}\r\nX-End: 2\r\nTE: trailers\r\n\r\n");
    assert_eq!(heads.recv().await.unwrap(), expected);
    let head = raw.head().await;
    let mut names: Vec<_> = head.lines().filter_map(|line| Some(line.split_once(':')?.0)).collect();
    names.sort_unstable();
    assert_eq!(names, ["Content-Length", "Set-Cookie", "Set-Cookie", "date"]);
}

#[tokio::test]
async fn plain_http_goes_by_its_url_and_the_host_header_is_rebuilt() {
    let origin = Origin::start(Speaks::Plain).await;
    let (standin, host) = (Setup::allowing(&origin).start().await, origin.authority());
    let got = standin
        .client_of("evil.example", Speaks::Plain)
        .await
        .send(get(&format!("http://{host}?q")))
        .await;
    let seen = origin.last();
    assert_eq!(
        (got.status, seen.header("host"), seen.uri.to_string()),
        (200, Some(&*host), "/?q".to_owned())
    );

    // Node sends CONNECT for an http:// URL too, and gRPC may speak HTTP/2 with no TLS.
    for speaks in [Speaks::Http1, Speaks::Http2] {
        let mut client = standin.connected(&host).await.http(speaks, &host).await;
        assert_eq!(client.send(get(&format!("http://{host}/"))).await.text(), "ok");
    }
}

#[tokio::test]
async fn http2_cookies_are_joined_for_http1_and_host_is_dropped_for_http2() {
    for (speaks, cookies, has_host) in
        [(Speaks::Http1, vec!["a=1; b=2"], true), (Speaks::Http2, vec!["a=1", "b=2"], false)]
    {
        let origin = Origin::start(speaks).await;
        let standin = Setup::allowing(&origin).start().await;
        let request = get("/")
            .header("cookie", "a=1")
            .header("cookie", "b=2")
            .header("host", origin.authority());
        standin.client_of(&origin.authority(), Speaks::Http2).await.send(request).await;
        let seen = origin.last();
        assert_eq!(seen.headers.get_all("cookie").iter().collect::<Vec<_>>(), cookies);
        assert_eq!(seen.header("host").is_some(), has_host);
    }
}

#[tokio::test]
async fn one_framing_goes_upstream_and_other_codings_are_refused() {
    let origin = Origin::start(Speaks::Http1).await;
    let (standin, host) = (Setup::allowing(&origin).start().await, origin.authority());
    let chunks = "\r\n\r\n2\r\nhi\r\n0\r\n\r\n";
    for (start, framing, length, coding) in [
        ("POST", "Content-Length: 2\r\n\r\nhi".to_owned(), Some("2"), None),
        ("POST", format!("Transfer-Encoding: chunked{chunks}"), None, Some("chunked")),
        ("GET", format!("Transfer-Encoding: chunked{chunks}"), None, Some("chunked")),
        (
            "POST",
            format!("Content-Length: 1\r\nTransfer-Encoding: chunked{chunks}"),
            None,
            Some("chunked"),
        ),
    ] {
        let mut raw = standin.inside(&host, "http/1.1").await;
        raw.send(format!("{start} / HTTP/1.1\r\nHost: {host}\r\n{framing}")).await;
        assert!(raw.head().await.starts_with("HTTP/1.1 200"), "{framing}");
        let seen = origin.last();
        assert_eq!(
            (seen.header("content-length"), seen.header("transfer-encoding"), &seen.body[..]),
            (length, coding, &b"hi"[..])
        );
    }
    let mut raw = standin.inside(&host, "http/1.1").await;
    raw.send(format!(
        "POST / HTTP/1.1\r\nHost: {host}\r\nTransfer-Encoding: gzip, chunked{chunks}"
    ))
    .await;
    assert!(raw.head().await.contains("x-standin-reason: ambiguous_request"));
    assert_eq!(origin.seen().len(), 4);
}

#[tokio::test]
async fn continue_is_sent_only_once_the_request_is_allowed() {
    let origin = Origin::start(Speaks::Http2).await;
    let host = origin.authority();
    let standin =
        Setup::policy(&format!("allow: [{{ host: '{host}', paths: [/yes] }}]")).start().await;
    let head = |path| {
        format!(
            "PUT {path} HTTP/1.1\r\nHost: {host}\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n"
        )
    };
    let mut raw = standin.inside(&host, "http/1.1").await;
    raw.send(head("/no")).await;
    assert!(raw.head().await.starts_with("HTTP/1.1 403"));

    let mut raw = standin.inside(&host, "http/1.1").await;
    raw.send(head("/yes")).await;
    assert!(raw.head().await.starts_with("HTTP/1.1 100"));
    raw.send("hi").await;
    assert!(raw.head().await.starts_with("HTTP/1.1 200"));
}

#[tokio::test]
async fn an_early_answer_reaches_the_client_in_the_middle_of_its_upload() {
    for speaks in [Speaks::Http1, Speaks::Http2] {
        let origin = Origin::streaming(speaks, async |_| {
            Response::builder().status(413).body(body("too big")).unwrap()
        })
        .await;
        let standin = Setup::allowing(&origin).start().await;
        let (feed, upload) = fed_body();
        feed.send(data("a start")).await.unwrap();
        let got =
            Got::read(standin.client(&origin).await.begin(post("/"), upload).await.unwrap()).await;
        assert_eq!((got.status, got.text()), (413, "too big"));
    }
}

#[tokio::test]
async fn a_client_that_sends_its_whole_upload_first_still_reads_the_refusal() {
    let standin = Setup::policy("allow: [docs.example]").start().await;
    let mut raw = standin.inside("evil.example:443", "http/1.1").await;
    raw.send("POST / HTTP/1.1\r\nHost: evil.example\r\nContent-Length: 8000000\r\n\r\n").await;
    raw.send(vec![b'x'; 8_000_000]).await;
    assert!(raw.head().await.starts_with("HTTP/1.1 403"));
}

#[tokio::test]
async fn an_interim_reply_is_skipped_and_a_stray_101_is_a_failure() {
    let interim = "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n";
    let stray = "HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n";
    for (reply, expected) in [(interim, (204, "")), (stray, (502, "upstream_failed"))] {
        let (origin, _heads) = wiretap(reply).await;
        let standin = Setup::allowing(&origin).start().await;
        assert_eq!(standin.client(&origin).await.send(get("/")).await.outcome(), expected);
    }
}

#[tokio::test]
async fn max_forwards_is_honoured_on_options() {
    let (origin, mut heads) = wiretap(EMPTY).await;
    let standin = Setup::allowing(&origin).start().await;
    let mut client = standin.client(&origin).await;
    assert_eq!(
        client.send(get("/").method("OPTIONS").header("max-forwards", "0")).await.status,
        200
    );
    assert_eq!(origin.connections(), 0);
    client.send(get("*").method("OPTIONS").header("max-forwards", "3")).await;
    let head = heads.recv().await.unwrap();
    assert!(
        head.starts_with("OPTIONS * HTTP/1.1") && head.contains("max-forwards: 2\r\n"),
        "{head}"
    );
}

#[tokio::test]
async fn connect_works_from_http_1_0_and_keeps_bytes_that_came_with_its_head() {
    let origin = Origin::start(Speaks::Plain).await;
    let (standin, host) = (Setup::allowing(&origin).start().await, origin.authority());
    let mut raw = standin.raw().await;
    raw.send(format!("CONNECT {host} HTTP/1.0\r\n\r\nGET /early HTTP/1.0\r\n\r\n")).await;
    assert!(raw.head().await.contains(" 200 "));
    assert!(raw.rest().await.ends_with("\r\n\r\nok"));
    assert_eq!((origin.last().target(), origin.last().header("host")), ("/early", Some(&*host)));
}

#[tokio::test]
async fn a_large_token_passes_and_a_head_past_the_limit_is_refused() {
    let origin = Origin::start(Speaks::Http2).await;
    let standin = Setup::allowing(&origin).start().await;
    for speaks in [Speaks::Http1, Speaks::Http2] {
        let mut client = standin.client_of(&origin.authority(), speaks).await;
        assert_eq!(client.send(get("/").header("x-token", "t".repeat(60_000))).await.status, 200);
        assert_eq!(origin.last().header("x-token").unwrap().len(), 60_000);
    }
    assert_eq!(
        standin
            .client(&origin)
            .await
            .send(get("/").header("x-token", "t".repeat(140_000)))
            .await
            .status,
        431
    );
}

#[tokio::test]
async fn head_keeps_its_length_in_every_pairing() {
    for (speaks, upstream) in crate::streaming::PAIRINGS {
        let described = || {
            Response::builder()
                .header("content-length", "5000000")
                .header("content-encoding", "gzip")
        };
        let origin = Origin::replying(upstream, move |_| described().body(body("")).unwrap()).await;
        let standin = Setup::injecting(&origin, "").start().await;
        let got = standin
            .client_of(&origin.authority(), speaks)
            .await
            .send(get("/").method("HEAD"))
            .await;
        assert_eq!((got.header("content-length"), got.text()), (Some("5000000"), ""));
    }
}

#[tokio::test]
async fn we_end_tls_with_close_notify_and_offer_no_extended_connect() {
    let origin = Origin::start(Speaks::Http2).await;
    let (standin, host) = (Setup::allowing(&origin).start().await, origin.authority());
    let mut raw = standin.inside(&host, "http/1.1").await;
    raw.send(format!("GET / HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n")).await;
    tokio::io::copy(&mut raw.0, &mut tokio::io::sink()).await.expect("the end is clean");

    let (mut sender, connection) =
        h2::client::handshake(standin.inside(&host, "h2").await.0).await.unwrap();
    tokio::spawn(connection);
    let request = get(&format!("https://{host}/")).body(()).unwrap();
    sender.send_request(request, true).unwrap().0.await.unwrap();
    assert!(!sender.is_extended_connect_protocol_enabled());
}

#[tokio::test]
async fn only_a_request_that_is_safe_to_repeat_is_sent_again_on_a_dying_connection() {
    for (request, expected, sent) in [(get("/"), 200, 3), (post("/"), 502, 2)] {
        let (seen, mut heads) = mpsc::unbounded_channel();
        // Each connection answers one request, and closes on reading the next.
        let origin = Origin::raw(Speaks::Http1, move |stream| {
            let seen = seen.clone();
            async move {
                let mut raw = Raw(stream);
                let _ = seen.send(raw.head().await);
                raw.send("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").await;
                let _ = seen.send(raw.head().await);
                let _ = raw.0.shutdown().await;
            }
        })
        .await;
        let standin = Setup::allowing(&origin).start().await;
        let mut client = standin.client(&origin).await;
        client.send(get("/first")).await;
        assert_eq!(client.send(request).await.status, expected);
        assert_eq!(soon("heads", heads.recv_many(&mut Vec::new(), 9)).await, sent);
    }
}
