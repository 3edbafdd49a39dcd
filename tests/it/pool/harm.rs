//! Under load, harm stays with the request that met it.

use std::{future::poll_fn, time::Duration};

use http::Version;
use http_body_util::BodyExt;
use tokio::io::AsyncWriteExt;
use tokio_util::{either::Either, sync::CancellationToken};

use super::*;
use crate::harness::{Raw, eventually};

#[tokio::test]
async fn a_connection_that_falls_silent_is_left_and_its_get_is_sent_again() {
    let (silence, count) = (CancellationToken::new(), Arc::<AtomicUsize>::default());
    let silenced = silence.clone();
    let origin = Origin::raw(Speaks::Http2, move |stream| {
        let is_first = count.fetch_add(1, SeqCst) == 0;
        let silenced = if is_first { silenced.clone() } else { CancellationToken::new() };
        async move {
            let mut connection = h2::server::handshake(stream).await.unwrap();
            while let Some(Some(Ok((request, respond)))) =
                silenced.run_until_cancelled(connection.accept()).await
            {
                tokio::spawn(echo(request, respond));
            }
            std::future::pending().await
        }
    })
    .await;
    let standin = Setup::allowing(&origin).start().await;
    let (mut getter, mut poster) = (standin.client(&origin).await, standin.client(&origin).await);
    assert_eq!(getter.send(get("/")).await.status, 200);
    silence.cancel();
    let (got, posted) = tokio::join!(getter.send(get("/")), poster.send_body(post("/"), "once"));
    assert_eq!((got.status, posted.outcome()), (200, (502, "upstream_failed")));
    assert!(posted.text().contains("fell silent"), "{}", posted.text());
    assert_eq!(poster.send_body(post("/"), "again").await.text(), "again");
    assert_eq!(origin.connections(), 2);
}

/// Answers `served` requests on each connection, and turns the rest away as nginx does.
async fn rationed(served: u32) -> Origin {
    Origin::raw(Speaks::Http2, move |stream| async move {
        use tokio::io::AsyncReadExt;
        let (mut raw, mut header, mut left) = (Raw(stream), [0; 9], served);
        raw.exactly(24).await;
        raw.send(b"\0\0\0\x04\0\0\0\0\0\0\0\0\x04\x01\0\0\0\0").await;
        let mut last = [0; 4];
        while left > 0 && raw.0.read_exact(&mut header).await.is_ok() {
            raw.exactly(u16::from_be_bytes([header[1], header[2]]).into()).await;
            if header[3] == 1 {
                last.copy_from_slice(&header[5..]);
                raw.send([&b"\0\0\x01\x01\x05"[..], &last, b"\x88"].concat()).await;
                left -= 1;
            }
        }
        raw.send([&b"\0\0\x08\x07\0\0\0\0\0"[..], &last, &[0; 4]].concat()).await;
        raw.rest().await;
    })
    .await
}

#[tokio::test]
async fn a_request_is_sent_again_after_any_number_of_goaways_while_the_origin_serves_some() {
    for (served, requests, status) in [(5, 100, 200), (0, 3, 502)] {
        let origin = rationed(served).await;
        let standin = Setup::allowing(&origin).start().await;
        let client = standin.client_of(&origin.authority(), Speaks::Http2).await;
        let replies = join_all((0..requests).map(async |_| client.share().send(post("/")).await));
        for got in replies.await {
            assert_eq!(got.status, status, "{}", got.text());
        }
    }
}

#[tokio::test]
async fn an_origin_that_requires_http1_gets_it_from_then_on() {
    let resets = Arc::<AtomicUsize>::default();
    let counted = resets.clone();
    let origin = Origin::raw(Speaks::Http2, move |stream| {
        let counted = counted.clone();
        async move {
            if matches!(&stream, Either::Right(tls) if tls.get_ref().1.alpn_protocol() == Some(b"h2"))
            {
                let mut connection = h2::server::handshake(stream).await.unwrap();
                while let Some(Ok((_, mut respond))) = connection.accept().await {
                    counted.fetch_add(1, SeqCst);
                    respond.send_reset(Reason::HTTP_1_1_REQUIRED);
                }
                return;
            }
            let mut raw = Raw(stream);
            raw.head().await;
            let sent = raw.exactly(5).await;
            raw.send(format!("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{sent}")).await;
        }
    })
    .await;
    let standin = Setup::allowing(&origin).start().await;
    let mut client = standin.client_of(&origin.authority(), Speaks::Http2).await;
    for _ in 0..2 {
        assert_eq!(client.send_body(post("/"), "hello").await.text(), "hello");
    }
    assert_eq!(resets.load(SeqCst), 1);
}

#[tokio::test]
async fn a_head_within_the_limit_passes_and_one_past_it_cuts_no_other_stream() {
    // In frames of 16 KiB, whatever size we allow, and with no compression.
    let origin = Origin::raw(Speaks::Http2, async |stream| {
        use tokio::io::AsyncReadExt;
        let (mut raw, mut header) = (Raw(stream), [0; 9]);
        raw.exactly(24).await;
        raw.send(b"\0\0\0\x04\0\0\0\0\0\0\0\0\x04\x01\0\0\0\0").await;
        for kib in [0, 127, 129, 900] {
            header[3] = 0;
            while header[3] != 1 {
                raw.0.read_exact(&mut header).await.unwrap();
                raw.exactly(u16::from_be_bytes([header[1], header[2]]).into()).await;
            }
            let field = [&b"\0\x01x\x7f\xfc\x06"[..], &[b'v'; 1019]].concat();
            let block = [vec![0x88], field.repeat(kib)].concat();
            let count = block.len().div_ceil(16_384);
            for (nth, piece) in block.chunks(16_384).enumerate() {
                let [high, low] = (piece.len() as u16).to_be_bytes();
                let (kind, flags) = (if nth == 0 { 1 } else { 9 }, 4 * u8::from(nth + 1 == count));
                raw.send([&[0, high, low, kind, flags], &header[5..], piece].concat()).await;
            }
        }
        raw.send(b"\0\0\x03\0\x01\0\0\0\x01end").await;
        raw.rest().await;
    })
    .await;
    let (standin, host) = (Setup::allowing(&origin).start().await, origin.authority());
    let other = standin.client(&origin).await.begin(get("/"), body("")).await.unwrap();
    for (status, fields) in [("200", 127), ("502", 0), ("502", 0)] {
        let mut raw = standin.inside(&host, "http/1.1").await;
        raw.send(format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n")).await;
        let head = raw.head().await;
        assert_eq!((&head[9..12], head.matches("\r\nx: ").count()), (status, fields));
    }
    assert_eq!(Got::read(other).await.text(), "end");
}

#[tokio::test]
async fn an_http1_clients_large_upload_goes_by_http1_and_nothing_else_does() {
    let origin = Origin::start(Speaks::Http2).await;
    let standin = Setup::allowing(&origin).start().await;
    for (speaks, size, version) in [
        (Speaks::Http1, 1 << 20, Version::HTTP_11),
        (Speaks::Http2, 1 << 20, Version::HTTP_2),
        (Speaks::Http1, 1 << 10, Version::HTTP_2),
        (Speaks::Http1, 1 << 20, Version::HTTP_11),
    ] {
        let mut client = standin.client_of(&origin.authority(), speaks).await;
        client.send_body(post("/"), vec![b'x'; size]).await;
        assert_eq!((origin.last().version, origin.last().body.len()), (version, size));
    }
    assert_eq!(origin.connections(), 2);
}

#[tokio::test]
async fn a_burst_to_a_host_that_never_answers_ends_together() {
    let origin = Origin::raw(Speaks::Plain, async |stream| drop(Raw(stream).rest().await)).await;
    let standin = Setup::allowing(&origin).start().await;
    let client = standin.client_of(&origin.authority(), Speaks::Http2).await;
    join_all((0..5).map(async |_| client.share().send(get("/")).await)).await;
    for line in standin.audit(5).await {
        assert_eq!(line["reason"], "connect_timeout");
        assert!(line["ms"].as_f64().unwrap() < 30_000.0, "{line}");
    }
}

#[tokio::test]
async fn an_http1_client_that_resets_during_a_blocked_upload_is_noticed() {
    for effect in ["allow", "ask"] {
        let (told, mut uploads) = tokio::sync::mpsc::unbounded_channel();
        let origin = Origin::streaming(Speaks::Http1, move |request| {
            told.send(request.into_body()).unwrap();
            poll_fn(|_| std::task::Poll::Pending)
        })
        .await;
        let host = origin.authority();
        let standin = Setup::policy(&format!("{effect}: ['{host}']")).start().await;
        let mut raw = standin.inside(&host, "http/1.1").await;
        raw.send(format!("PUT / HTTP/1.1\r\nHost: {host}\r\nTransfer-Encoding: chunked\r\n\r\n"))
            .await;
        let chunk = format!("10000\r\n{}\r\n", "x".repeat(0x10000));
        let stalls = Duration::from_secs(1);
        while tokio::time::timeout(stalls, raw.0.write_all(chunk.as_bytes())).await.is_ok() {}
        raw.0.get_ref().0.set_zero_linger().unwrap();
        drop(raw);
        assert_eq!(standin.audit(1).await[0]["reason"], "abandoned");
        if effect == "allow" {
            let upload = eventually("the upload", async || uploads.try_recv().ok()).await;
            assert!(soon("its end", upload.collect()).await.is_err());
        }
    }
}

#[tokio::test]
async fn a_body_in_tiny_pieces_is_held_at_its_own_size() {
    let origin = Origin::start(Speaks::Http1).await;
    let host = origin.authority();
    let policy = format!("allow: [{{ host: '{host}', mcp: {{ allow: ['*'] }} }}]");
    let standin = Setup::policy(&policy).start().await;
    let mut raw = standin.inside(&host, "http/1.1").await;
    let mut peaks = Vec::new();
    for padding in [1, 300_000] {
        let message =
            format!(r#"{{"jsonrpc":"2.0",{}"id":1,"method":"ping"}}"#, " ".repeat(padding));
        let chunks: String = message.chars().map(|byte| format!("1\r\n{byte}\r\n")).collect();
        let head =
            format!("Host: {host}\r\nContent-Type: application/json\r\nTransfer-Encoding: chunked");
        raw.send(format!("POST / HTTP/1.1\r\n{head}\r\n\r\n{chunks}0\r\n\r\n")).await;
        assert!(raw.head().await.starts_with("HTTP/1.1 200"));
        assert_eq!((&*raw.exactly(2).await, origin.last().body), ("ok", message.into()));
        peaks.push(standin.peak_kib());
    }
    assert!(peaks[1].saturating_sub(peaks[0]) < 6 << 10, "{peaks:?}");
}
