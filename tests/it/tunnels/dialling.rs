//! Reaching an origin past a corporate proxy or an unusual certificate, and the fix when that fails.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair};
use rustls::{ServerConfig, crypto::aws_lc_rs::default_provider, pki_types::PrivatePkcs8KeyDer};
use tokio_rustls::TlsAcceptor;

use crate::harness::{Corporate, Origin, Raw, Setup, Speaks, get};

#[tokio::test]
async fn a_host_in_no_proxy_is_dialled_directly() {
    let origin = Origin::start(Speaks::Http1).await;
    let corporate = Corporate::before(&origin).await;
    let standin = Setup::allowing(&origin)
        .args(&["--allow", "far.example", "--upstream-proxy", &corporate.url()])
        .env("NO_PROXY", "other.example, LocalHost")
        .start()
        .await;
    for host in [&*origin.authority(), "far.example:443"] {
        assert_eq!(standin.client_of(host, Speaks::Http1).await.send(get("/")).await.text(), "ok");
    }
    assert_eq!(corporate.targets(), ["far.example:443"]);
}

#[tokio::test]
async fn the_corporate_proxys_own_error_never_reaches_the_sandbox() {
    for start in ["407 Who", "503 No\r\nX-Squid-Error: ERR_DNS_FAIL 0"] {
        let corporate = Origin::raw(Speaks::Plain, move |stream| async move {
            let mut raw = Raw(stream);
            let quoted = raw.head().await;
            raw.send(format!("HTTP/1.1 {start}\r\n\r\n{quoted}")).await;
        })
        .await;
        let url = format!("http://staff:word@127.0.0.1:{}", corporate.port);
        let setup = Setup::policy("allow: [web.example]").args(&["--upstream-proxy", &url]);
        let standin = setup.start().await;
        let mut client = standin.client_of("web.example", Speaks::Plain).await;
        let got = client.send(get("http://web.example/")).await;
        assert_eq!(got.outcome(), (502, "upstream_proxy_failed"));
        assert!(!got.text().contains("Basic"));
    }
}

#[tokio::test]
async fn a_failed_dial_names_upstream_proxy_only_if_https_proxy_is_set() {
    // Bound and not listening, so that it refuses and nothing else can take the port.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let host = closed.local_addr().unwrap().to_string();
    for value in ["http://proxy.example:3128", ""] {
        let setup = Setup::policy(&format!("allow: ['{host}']")).env("HTTPS_PROXY", value);
        let standin = setup.start().await;
        standin.client_of(&host, Speaks::Http1).await.send(get("/")).await;
        let line = &standin.audit(1).await[0];
        assert_eq!(line["fix"].to_string().contains("--upstream-proxy"), !value.is_empty());
    }
}

/// The fix for a request to `origin`, or its reply.
async fn outcome(setup: Setup, origin: &Origin) -> String {
    let standin = setup.start().await;
    let got = standin.client(origin).await.send(get("/")).await;
    standin.audit(1).await[0]["fix"].as_str().unwrap_or(got.text()).to_owned()
}

#[tokio::test]
async fn a_self_signed_certificate_works_as_upstream_ca_for_its_own_name_and_time() {
    let make = |common: &str, names: &[&str], until| {
        let names: Vec<_> = names.iter().map(|name| name.to_string()).collect();
        let (key, mut params) =
            (KeyPair::generate().unwrap(), CertificateParams::new(names).unwrap());
        params.distinguished_name.push(DnType::CommonName, common);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = rcgen::date_time_ymd(until, 1, 1);
        (params.self_signed(&key).unwrap(), key)
    };
    for (common, names, until, is_passed, expected) in [
        ("x", &["localhost"][..], 3000, true, "ok"),
        ("localhost", &[], 3000, true, "ok"),
        ("localhost", &["other.example"], 3000, true, "use a name"),
        ("other.example", &[], 3000, true, "use a name"),
        ("localhost", &[], 2001, true, "check this machine's clock"),
        ("localhost", &["localhost"], 3000, false, "if a private CA"),
    ] {
        let (certificate, key) = make(common, names, until);
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], key);
        let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
        let origin = Origin::raw(Speaks::Plain, move |stream| {
            let handshake = acceptor.accept(stream);
            async move {
                let Ok(mut raw) = handshake.await.map(Raw) else { return };
                raw.head().await;
                raw.send("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok").await;
            }
        })
        .await;
        let setup = Setup::allowing(&origin).args(&["--upstream-ca", "own.pem"]);
        let passed = if is_passed { certificate } else { make(common, names, until).0 };
        setup.scratch.write("own.pem", passed.pem());
        let outcome = outcome(setup, &origin).await;
        assert!(outcome.starts_with(expected), "{common} {names:?}: {outcome}");
    }
}

#[tokio::test]
async fn an_origin_with_no_cipher_in_common_gets_a_fix_that_says_to_tunnel() {
    let handshake_failure = &b"\x15\x03\x03\0\x02\x02\x28"[..];
    for (answer, expected) in [
        (handshake_failure, "`tunnel: true`"),
        (b"", "`tunnel: true`"),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", "http://"),
    ] {
        let origin = Origin::raw(Speaks::Plain, move |stream| async move {
            let mut raw = Raw(stream);
            raw.send(answer).await;
            tokio::io::AsyncWriteExt::shutdown(&mut raw.0).await.unwrap();
            raw.rest().await;
        })
        .await;
        let fix = outcome(Setup::allowing(&origin), &origin).await;
        assert!(fix.contains(expected), "{fix}");
    }
}
