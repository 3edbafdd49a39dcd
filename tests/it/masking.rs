//! A secret that an origin echoes never reaches the sandbox, nor any output or file.

use std::{fs, path::Path};

use async_compression::{
    Level,
    tokio::{bufread, write},
};
use base64::prelude::*;
use http::Response;
use http_body_util::BodyExt;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncReadExt, AsyncWriteExt};

use crate::{
    harness::{Got, Origin, Raw, SECRET, Setup, Speaks, body, data, get, post, soon},
    streaming::{PAIRINGS, Puppet, trailers},
};

const CODINGS: [&str; 4] = ["gzip", "deflate", "br", "zstd"];

fn stars() -> String {
    "*".repeat(SECRET.len())
}

pub async fn encode(coding: &str, plain: impl AsyncBufRead + Unpin) -> Vec<u8> {
    let mut encoder: Box<dyn AsyncRead + Unpin> = match coding {
        "gzip" => Box::new(bufread::GzipEncoder::new(plain)),
        "deflate" => Box::new(bufread::ZlibEncoder::new(plain)),
        "br" => Box::new(bufread::BrotliEncoder::with_quality(plain, Level::Precise(3))),
        _ => Box::new(bufread::ZstdEncoder::new(plain)),
    };
    let mut coded = Vec::new();
    encoder.read_to_end(&mut coded).await.unwrap();
    coded
}

pub fn decoder<'a>(
    coding: &str,
    coded: impl AsyncBufRead + Unpin + 'a,
) -> Box<dyn AsyncRead + Unpin + 'a> {
    match coding {
        "gzip" => Box::new(bufread::GzipDecoder::new(coded)),
        "deflate" => Box::new(bufread::ZlibDecoder::new(coded)),
        "br" => Box::new(bufread::BrotliDecoder::new(coded)),
        _ => Box::new(bufread::ZstdDecoder::new(coded)),
    }
}

/// Sends each request's body back, labelled with the coding that its path names.
async fn mirror() -> Origin {
    Origin::replying(Speaks::Http2, |seen| {
        let reply =
            Response::builder().header("content-encoding", seen.uri.path()[1..].replace('+', ", "));
        reply.header("x-amz-checksum-crc32", "as stored").body(body(seen.body.clone())).unwrap()
    })
    .await
}

#[tokio::test]
async fn an_echo_is_overwritten_in_headers_and_body_raw_or_as_sent() {
    let origin = Origin::replying(Speaks::Http1, |seen| {
        let sent = format!("{} {}", seen.header("authorization").unwrap_or("-"), seen.target());
        Response::builder().status(302).header("location", &sent).body(body(sent)).unwrap()
    })
    .await;
    let standin =
        Setup::injecting(&origin, "query: key").env("API_KEY", "a/b+c=secret").start().await;
    let (mut client, placeholder) = (standin.client(&origin).await, standin.placeholder());
    let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("git:{placeholder}")));
    for (request, expected) in [
        (get("/").header("authorization", standin.bearer()), "Bearer ************ /"),
        (get("/").header("authorization", basic), "Basic ************************ /"),
        (get(&format!("/?key={placeholder}")), "- /?key=******************"),
    ] {
        let got = client.send(request).await;
        assert_eq!((got.text(), got.header("location")), (expected, Some(expected)));
        assert_eq!(got.header("content-length").unwrap(), expected.len().to_string());
    }
    assert_eq!(standin.metric(r#"standin_masked_total{service="api"}"#).await, 6.0);
}

#[tokio::test]
async fn a_header_whose_name_holds_a_secret_is_dropped() {
    let naming = |_: &_| {
        let reply = Response::builder().header(format!("x-{SECRET}-seen"), "1");
        reply.header("x-other", "1").body(body("")).unwrap()
    };
    let origin = Origin::replying(Speaks::Http1, naming).await;
    let standin = Setup::injecting(&origin, "").start().await;
    let got = standin.client(&origin).await.send(get("/")).await;
    assert_eq!((got.header(&format!("x-{SECRET}-seen")), got.header("x-other")), (None, Some("1")));
}

#[tokio::test]
async fn an_echo_cut_at_every_byte_is_overwritten_and_so_are_trailers() {
    for (client, upstream) in PAIRINGS {
        let puppet = Puppet::start(upstream, &[("trailer", "x-debug")]).await;
        let standin = Setup::injecting(&puppet.origin, "").start().await;
        let mut client = standin.client_of(&puppet.origin.authority(), client).await;
        let reply = client.begin(get("/").header("te", "trailers"), body("")).await.unwrap();
        let (_, feed) = puppet.next().await;
        for byte in format!("a {SECRET} b sk-can").bytes() {
            feed.send(data(vec![byte])).await.unwrap();
        }
        feed.send(trailers("x-debug", SECRET)).await.unwrap();
        let got = Got::read(reply).await;
        assert_eq!(
            (got.text(), &got.trailers["x-debug"]),
            (&*format!("a {} b sk-can", stars()), &stars().parse::<http::HeaderValue>().unwrap())
        );
    }
}

#[tokio::test]
async fn a_compressed_echo_is_overwritten_and_a_clean_object_arrives_as_stored() {
    let origin = mirror().await;
    let standin = Setup::injecting(&origin, "").start().await;
    let mut client = standin.client(&origin).await;
    for coding in CODINGS {
        let clean = encode(coding, &b"nothing to hide"[..]).await;
        let got = client.send_body(post(&format!("/{coding}")), clean.clone()).await;
        assert_eq!(
            (&got.body[..], got.header("x-amz-checksum-crc32")),
            (&clean[..], Some("as stored"))
        );

        let echo = encode(coding, format!("{SECRET} and {SECRET}").as_bytes()).await;
        let got = client.send_body(post(&format!("/{coding}")), echo).await;
        let mut text = String::new();
        decoder(coding, &got.body[..]).read_to_string(&mut text).await.unwrap();
        assert_eq!(text, format!("{0} and {0}", stars()), "{coding}");
        assert_eq!(
            (got.header("content-encoding"), got.header("x-amz-checksum-crc32")),
            (Some(coding), None)
        );
    }
}

#[tokio::test]
async fn what_cannot_be_scanned_is_not_asked_for_and_not_passed() {
    let origin = mirror().await;
    let standin = Setup::injecting(&origin, "").start().await;
    let mut client = standin.client(&origin).await;
    for coding in ["compress", "gzip+br", "gzip"] {
        let request = post(&format!("/{coding}")).header("accept-encoding", "dcb, GZIP;q=0.5, *");
        assert_eq!(
            client.send_body(request, SECRET).await.outcome(),
            (502, "unscannable_reply"),
            "{coding}"
        );
        assert_eq!(origin.last().header("accept-encoding"), Some("GZIP;q=0.5"));
    }
    client
        .send(
            post("/identity")
                .header("content-type", "application/grpc")
                .header("grpc-accept-encoding", "gzip"),
        )
        .await;
    assert_eq!(origin.last().header("grpc-accept-encoding"), Some("identity"));

    let compressed =
        |_: &_| Response::builder().header("grpc-encoding", "gzip").body(body("?")).unwrap();
    let origin = Origin::replying(Speaks::Http2, compressed).await;
    let standin = Setup::injecting(&origin, "").start().await;
    let got = standin.client(&origin).await.send(post("/")).await;
    assert_eq!(got.outcome(), (502, "unscannable_reply"));
}

#[tokio::test]
async fn a_compressed_event_stream_is_not_delayed() {
    macro_rules! check {
        ($coding:literal, $encoder:ident) => {
            let puppet = Puppet::start(Speaks::Http2, &[("content-encoding", $coding)]).await;
            let standin = Setup::injecting(&puppet.origin, "").start().await;
            let reply =
                standin.client(&puppet.origin).await.begin(get("/"), body("")).await.unwrap();
            let pieces = futures_util::TryStreamExt::map_err(
                reply.into_body().into_data_stream(),
                std::io::Error::other,
            );
            let mut events = decoder($coding, tokio_util::io::StreamReader::new(pieces));
            let ((_, feed), mut encoder) = (puppet.next().await, write::$encoder::new(Vec::new()));
            for event in ["data: 1\n\n".to_owned(), format!("data: {SECRET}\n\n")] {
                encoder.write_all(event.as_bytes()).await.unwrap();
                encoder.flush().await.unwrap();
                feed.send(data(std::mem::take(encoder.get_mut()))).await.unwrap();
                let mut received = vec![0; event.len()];
                soon($coding, events.read_exact(&mut received)).await.unwrap();
                assert_eq!(received, event.replace(SECRET, &stars()).as_bytes());
            }
        };
    }
    check!("gzip", GzipEncoder);
    check!("deflate", ZlibEncoder);
    check!("br", BrotliEncoder);
    check!("zstd", ZstdEncoder);
}

/// A gzip body with a length, in two parts of which the first is `start` and can be decoded alone.
async fn in_two_parts(start: &str, end: &str) -> (Vec<u8>, Vec<u8>, &'static str) {
    let mut encoder = write::GzipEncoder::new(Vec::new());
    encoder.write_all(start.as_bytes()).await.unwrap();
    encoder.flush().await.unwrap();
    let first = std::mem::take(encoder.get_mut());
    encoder.write_all(end.as_bytes()).await.unwrap();
    encoder.shutdown().await.unwrap();
    let second = encoder.into_inner();
    let length = (first.len() + second.len()).to_string().leak();
    (first, second, length)
}

#[tokio::test]
async fn a_slow_compressed_reply_flows_as_it_arrives_and_a_stored_one_keeps_its_bytes() {
    const START: &str = "the first part\n";
    let (stored, made) = (("x-amz-checksum-crc32", "as stored"), ("etag", "W/1"));
    for ((client, upstream), (label, end)) in PAIRINGS.into_iter().flat_map(|pairing| {
        [(stored, "clean"), (stored, SECRET), (made, "clean"), (made, SECRET)]
            .map(|case| (pairing, case))
    }) {
        let (first, second, length) = in_two_parts(START, end).await;
        let headers = vec![("content-encoding", "gzip"), ("content-length", length), label];
        let puppet = Puppet::start(upstream, headers.leak()).await;
        let standin = Setup::injecting(&puppet.origin, "").start().await;
        let mut client = standin.client_of(&puppet.origin.authority(), client).await;
        let reply = soon("the head", client.begin(get("/"), body(""))).await.unwrap();
        assert_eq!(reply.headers().contains_key("content-length"), label == stored);

        let ((_, feed), mut content) = (puppet.next().await, reply.into_body());
        let (mut coded, mut plain) = (Vec::new(), write::GzipDecoder::new(Vec::new()));
        let mut read_on = async |until: Option<&str>| {
            while let Some(frame) = soon("data", content.frame()).await {
                let Ok(frame) = frame else { return false };
                let piece = frame.into_data().unwrap();
                coded.extend_from_slice(&piece);
                plain.write_all(&piece).await.unwrap();
                plain.flush().await.unwrap();
                if until.is_some_and(|until| plain.get_ref() == until.as_bytes()) {
                    break;
                }
            }
            true
        };
        feed.send(data(first.clone())).await.unwrap();
        assert!(read_on(Some(START)).await);
        feed.send(data(second.clone())).await.unwrap();
        drop(feed);
        let is_whole = read_on(None).await;
        match (label == stored, end) {
            (true, SECRET) => assert_eq!((coded, is_whole), (first, false)),
            (true, _) => assert_eq!((coded, is_whole), ([first, second].concat(), true)),
            (false, _) => {
                let expected = format!("{START}{}", end.replace(SECRET, &stars()));
                assert_eq!((plain.into_inner(), is_whole), (expected.into_bytes(), true));
            }
        }
    }
}

#[tokio::test]
async fn an_echo_in_a_gzip_header_or_a_second_member_is_overwritten() {
    let origin = mirror().await;
    let standin = Setup::injecting(&origin, "").start().await;
    let mut client = standin.client(&origin).await;
    let clean = encode("gzip", &b"clean "[..]).await;
    let with_comment = |comment: &str| {
        [&clean[..3], &[0x10], &clean[4..10], comment.as_bytes(), &[0], &clean[10..]].concat()
    };
    let got = client.send_body(post("/gzip"), with_comment(SECRET)).await;
    assert_eq!(got.body, with_comment(&stars()));

    let members = [&clean[..], &encode("gzip", SECRET.as_bytes()).await].concat();
    let (got, mut text) = (client.send_body(post("/gzip"), members).await, String::new());
    decoder("gzip", &got.body[..]).read_to_string(&mut text).await.unwrap();
    assert_eq!(text, format!("clean {}", stars()));
}

#[tokio::test]
async fn a_reply_that_expands_enormously_is_masked_in_bounded_memory() {
    const LENGTH: u64 = 128 << 20;
    let origin = mirror().await;
    let standin = Setup::injecting(&origin, "").start().await;
    let bomb = encode(
        "zstd",
        tokio::io::BufReader::new(tokio::io::repeat(0).take(LENGTH).chain(SECRET.as_bytes())),
    )
    .await;
    let before = standin.peak_kib();
    let got = standin.client(&origin).await.send_body(post("/zstd"), bomb).await;
    assert!(standin.peak_kib() - before < 40 << 10);
    let (mut plain, mut tail) = (decoder("zstd", &got.body[..]), String::new());
    tokio::io::copy(&mut (&mut plain).take(LENGTH), &mut tokio::io::sink()).await.unwrap();
    plain.read_to_string(&mut tail).await.unwrap();
    assert_eq!(tail, stars());
}

fn contents(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| contents(&entry.unwrap().path())).collect(),
        Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned(),
    }
}

#[tokio::test]
async fn a_canary_taken_down_every_path_is_in_no_output_or_file() {
    // Origins that quote the whole request back: properly, in the status line, and as garbage.
    let quoting = |start: &'static str, end: &'static str| {
        Origin::raw(Speaks::Http1, move |stream| async move {
            let mut raw = Raw(stream);
            let head = raw.head().await.replace("\r\n", " ");
            raw.send(format!("{start}{head} {SECRET}{end}")).await;
            let _ = raw.0.shutdown().await;
        })
    };
    let origins = [
        quoting("HTTP/1.1 400 Bad\r\nConnection: close\r\n\r\n", "").await,
        quoting("HTTP/1.1 401 ", "\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").await,
        quoting("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Encoding: ", "\r\n\r\nx").await,
        quoting("", "").await,
    ];
    let (hosts, token_url) =
        ("host: 'localhost:*'", format!("https://{}/", origins[0].authority()));
    let policy = format!(
        "credentials:
          - {{ service: a, env: API_KEY, inject: [{{ {hosts}, query: key }}] }}
          - {{ service: b, env: B, from: {{ command: [sh, -c, 'echo $API_KEY; echo $API_KEY >&2'], refresh: 1ms }}, inject: [{{ {hosts} }}] }}
          - {{ service: c, env: C, from: {{ env: API_KEY }}, inject: [{{ {hosts} }}],
              oauth: {{ token_url: '{token_url}', client_id: c, grant: client_credentials }} }}
          - {{ service: d, aws: {{ services: [s3] }}, inject: [{{ {hosts} }}] }}"
    );
    let setup = Setup::policy(&policy).env("STANDIN_LOG", "trace").env("RUST_LOG", "trace");
    let standin = setup
        .env("AWS_ACCESS_KEY_ID", "AKIAMADEUP")
        .env("AWS_SECRET_ACCESS_KEY", SECRET)
        .start()
        .await;
    let [b, c, aws] = ["B", "C", "AWS_ACCESS_KEY_ID"].map(|name| standin.variable(name).unwrap());
    let signature = format!(
        "AWS4-HMAC-SHA256 Credential={aws}/20200101/r/s3/aws4_request, SignedHeaders=host, Signature=0"
    );
    let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("u:{b}")));

    let mut everything = String::new();
    for (origin, key) in origins.iter().flat_map(|origin| {
        [&standin.bearer(), &basic, &c, &signature, "foreign"].map(|key| (origin, key.to_owned()))
    }) {
        let (host, placeholder) = (origin.authority(), standin.placeholder());
        let mut raw = standin.inside(&host, "http/1.1").await;
        raw.send(format!("GET /?key={placeholder} HTTP/1.1\r\nHost: {host}\r\nAuthorization: {key}\r\nConnection: close\r\n\r\n")).await;
        everything += &raw.rest().await;
    }
    standin.reload("credentials: [").await.failure(2);
    everything += standin.admin("/metrics").await.text();
    let setup = standin.stop().await;
    setup.scratch.write("policy.yaml", &policy);
    let checked = crate::harness::Ran::of(&mut setup.command("check")).await;
    everything += &format!("{checked:?}{}", contents(setup.scratch.home()));

    for sign in [
        &stars(),
        "upstream_failed",
        "unscannable_reply",
        "secret_unavailable",
        "foreign_credential",
        "standin: {\"time\"",
    ] {
        assert!(everything.contains(sign), "the path to {sign} was taken");
    }
    for form in
        [SECRET.to_owned(), SECRET[10..].to_owned(), BASE64_STANDARD.encode(format!("u:{SECRET}"))]
    {
        assert!(!everything.contains(&form), "{everything}");
    }
}

/// The kernel gives the files of a process that cannot be dumped to root.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn another_process_of_the_same_user_cannot_read_the_proxys_memory() {
    let as_user = if rustix::process::getuid().is_root() {
        "setpriv --reuid 65534 --regid 65534 --clear-groups"
    } else {
        ""
    };
    let script = r#"sleep 60 & ordinary=$!
        mkfifo log; ./standin serve --listen 127.0.0.1:0 -p openai 2> log & proxy=$!
        exec 3< log; grep -m1 -q listening <&3
        for pid in $ordinary $proxy; do head -c1 /proc/$pid/environ >/dev/null 2>&1 && echo readable || echo closed; kill $pid; done"#;
    let scratch = crate::harness::Scratch::new();
    fs::copy(crate::harness::binary(), scratch.path("standin")).unwrap();
    scratch.write("script", script);
    let mut command = scratch.command("sh");
    command
        .args(["-c", &format!("chmod 1777 . && chmod a+r script && {as_user} sh script")])
        .env("OPENAI_API_KEY", SECRET);
    assert_eq!(crate::harness::Ran::of(&mut command).await.success(), "readable\nclosed\n");
}
