//! Tunnels, WebSockets, and the corporate proxy.

mod dialling;

use base64::prelude::*;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::harness::{Corporate, Origin, Raw, SECRET, Setup, Speaks, Standin, get, pki};

/// Says `hello`, reads to the end, and only then says what it read.
async fn greeter() -> Origin {
    Origin::raw(Speaks::Plain, async |stream| {
        let mut raw = Raw(stream);
        raw.send("hello").await;
        let heard = raw.rest().await;
        let _ = raw.0.write_all(heard.as_bytes()).await;
    })
    .await
}

/// Switches only for the real key, then echoes.
pub async fn websocket_origin() -> Origin {
    Origin::raw(Speaks::Http2, async |stream| {
        let mut raw = Raw(stream);
        let head = raw.head().await;
        if !(head.contains(SECRET) && head.contains("Upgrade: websocket") && head.contains("Connection: Upgrade")) {
            return raw.send("HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n").await;
        }
        raw.send("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: x\r\n\r\nfirst").await;
        let (mut reader, mut writer) = tokio::io::split(raw.0);
        let _ = tokio::io::copy(&mut reader, &mut writer).await;
    })
    .await
}

pub async fn upgrade(
    standin: &Standin,
    host: &str,
    headers: &str,
) -> (Raw<tokio_rustls::client::TlsStream<tokio::net::TcpStream>>, String) {
    let mut raw = standin.inside(host, "http/1.1").await;
    raw.send(format!("GET /live HTTP/1.1\r\nHost: {host}\r\nConnection: keep-alive, Upgrade\r\nUpgrade: WebSocket\r\n{headers}\r\n")).await;
    let head = raw.head().await;
    (raw, head)
}

#[tokio::test]
async fn a_tunnel_carries_any_protocol_keeps_early_bytes_and_passes_each_end_apart() {
    let origin = greeter().await;
    let host = origin.authority();
    let standin = Setup::policy(&format!("allow: [{{ host: '{host}', tunnel: true, id: db }}]"))
        .start()
        .await;
    let mut raw = standin.raw().await;
    raw.send(format!("CONNECT {host} HTTP/1.1\r\n\r\nearly ")).await;
    assert!(raw.head().await.starts_with("HTTP/1.1 200"));
    assert_eq!(raw.exactly(5).await, "hello");
    raw.send("late").await;
    raw.0.shutdown().await.unwrap();
    assert_eq!(raw.rest().await, "early late");
    let line = &standin.audit(1).await[0];
    let fields = ["decision", "rule", "method", "path", "bytes_up", "bytes_down"]
        .map(|name| line[name].clone());
    assert_eq!(json!(fields), json!(["allow", "db", "CONNECT", null, 10, 15]));
}

#[tokio::test]
async fn a_tunnel_on_443_is_unopened_and_must_name_its_own_host() {
    let origin = Origin::start(Speaks::Http1).await;
    let corporate = Corporate::before(&origin).await;
    let setup = Setup::policy("allow: [{ host: pinned.example, tunnel: true }]")
        .args(&["--upstream-proxy", &corporate.url()]);
    let standin = setup.start().await;
    let handshake = async |name| {
        standin.connected("pinned.example:443").await.tls(&pki::ca_pem(), name, "http/1.1").await
    };
    for name in ["fronted.example", "127.0.0.1"] {
        assert!(handshake(name).await.is_err(), "{name}");
    }
    let mut plain = standin.connected("pinned.example:443").await;
    plain.send("GET / HTTP/1.1\r\nHost: fronted.example\r\n\r\n").await;
    assert_eq!(plain.rest().await, "");
    assert!(standin.audit(3).await.iter().all(|line| line["reason"] == "authority_mismatch"));

    let mut client =
        handshake("pinned.example").await.unwrap().http(Speaks::Http1, "pinned.example").await;
    assert_eq!(client.send(get("/")).await.text(), "ok");
    assert!(
        standin.shared("bundle.pem").contains(pki::ca_pem().trim()),
        "the sandbox can verify tunnelled hosts"
    );
}

#[tokio::test]
async fn a_websocket_gets_the_secret_in_its_handshake_and_then_passes_untouched() {
    let origin = websocket_origin().await;
    let (standin, host) = (Setup::injecting(&origin, "").start().await, origin.authority());
    let (mut raw, head) =
        upgrade(&standin, &host, &format!("Authorization: {}\r\n", standin.bearer())).await;
    assert!(
        head.starts_with("HTTP/1.1 101")
            && head.contains("Upgrade: websocket")
            && head.contains("Sec-WebSocket-Accept: x"),
        "{head}"
    );
    assert_eq!(raw.exactly(5).await, "first");
    raw.send(standin.placeholder()).await;
    assert_eq!(raw.exactly(standin.placeholder().len()).await, standin.placeholder());

    assert!(upgrade(&standin, &host, "").await.1.starts_with("HTTP/1.1 401"));
    assert!(
        upgrade(&standin, &host, "Authorization: Bearer theirs\r\n")
            .await
            .1
            .starts_with("HTTP/1.1 403")
    );
}

#[tokio::test]
async fn all_traffic_uses_the_corporate_proxy_whose_password_goes_nowhere_else() {
    let policy = "
        allow: [web.example, { host: 'db.example:5432', tunnel: true }, 10.0.0.1]
        credentials: [{ service: api, env: API_KEY, inject: [{ host: 'live.example:8443', always: true }] }]";
    let through = async |origin: &Origin| {
        let corporate = Corporate::before(origin).await;
        let url = corporate.url().replace("//", "//staff:p%40ss-word@");
        (Setup::policy(policy).env("STANDIN_UPSTREAM_PROXY", &url).start().await, corporate)
    };
    let check = |standin: &Standin, corporate: &Corporate, target: &str| {
        let authorization = BASE64_STANDARD.encode("staff:p@ss-word");
        let expected = match target.strip_suffix(":80") {
            Some(host) => format!(
                "GET http://{host}/ HTTP/1.1\r\nhost: {host}\r\nproxy-authorization: Basic {authorization}\r\n\r\n"
            ),
            None => format!(
                "CONNECT {target} HTTP/1.1\r\nHost: {target}\r\nProxy-Authorization: Basic {authorization}\r\n\r\n"
            ),
        };
        assert_eq!(corporate.heads(), [expected]);
        assert!(!standin.shared("env").contains("ss-word") && !standin.log().contains("ss-word"));
    };
    for (speaks, url, target) in [
        (Speaks::Http1, "/", "web.example:443"),
        (Speaks::Plain, "http://web.example/", "web.example:80"),
    ] {
        let origin = Origin::start(speaks).await;
        let (standin, corporate) = through(&origin).await;
        assert_eq!(standin.client_of(target, speaks).await.send(get(url)).await.text(), "ok");
        assert_eq!(origin.last().header("proxy-authorization"), None);
        assert_eq!(
            standin.client_of("10.0.0.1:443", Speaks::Http1).await.send(get("/")).await.outcome(),
            (403, "private_address")
        );
        check(&standin, &corporate, target);
    }
    let origin = greeter().await;
    let (standin, corporate) = through(&origin).await;
    assert_eq!(standin.connected("db.example:5432").await.exactly(5).await, "hello");
    check(&standin, &corporate, "db.example:5432");

    let origin = websocket_origin().await;
    let (standin, corporate) = through(&origin).await;
    assert!(upgrade(&standin, "live.example:8443", "").await.1.starts_with("HTTP/1.1 101"));
    check(&standin, &corporate, "live.example:8443");
}
