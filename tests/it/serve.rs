//! Starting, restarting and stopping, the two folders, and what the proxy reports.

use std::{fs, os::unix::fs::PermissionsExt};

use base64::prelude::*;
use http_body_util::BodyExt;
use rustix::process::Signal;
use serde_json::json;
use tokio::net::{TcpStream, UnixStream};

use crate::{
    harness::{
        Corporate, Origin, Ran, Raw, SECRET, Setup, Speaks, body, data, eventually, get, post,
    },
    streaming::Puppet,
};

#[tokio::test]
async fn one_variable_and_no_file_is_enough() {
    let origin = Origin::start(Speaks::Http2).await;
    let corporate = Corporate::before(&origin).await;
    let standin = Setup::new()
        .env("OPENAI_API_KEY", SECRET)
        .env("STANDIN_UPSTREAM_PROXY", &corporate.url())
        .start()
        .await;
    assert!(standin.log().contains("secret openai (from OPENAI_API_KEY) goes to api.openai.com\nstandin: refuses everything else"));
    assert_eq!(standin.variable("ANTHROPIC_API_KEY"), None);
    let script = r#"curl -sS https://api.openai.com/v1/models -H "Authorization: Bearer $OPENAI_API_KEY"
        curl -sS https://api.anthropic.com/"#;
    let output = standin.sandbox(script).await.success();
    assert!(output.starts_with("ok{") && output.contains("host_not_allowed"), "{output}");
    assert_eq!(origin.last().header("authorization").unwrap(), format!("Bearer {SECRET}"));
    assert_eq!(corporate.targets(), ["api.openai.com:443"]);
}

#[tokio::test]
async fn hosts_come_from_flags_and_the_variable_together() {
    let standin = Setup::new()
        .args(&["--allow", "a.example"])
        .env("STANDIN_ALLOW_HOSTS", "B.example, *.c.example\nd.example:22,")
        .start()
        .await;
    assert!(
        standin.log().contains("allows *.c.example, a.example, b.example, d.example:22\n"),
        "{}",
        standin.log()
    );
}

#[tokio::test]
async fn a_start_that_cannot_work_says_why_and_exits_2() {
    let needs_key = "credentials: [{ service: acme, env: ACME_KEY, inject: [api.example] }]";
    let with_key = |key| Setup::policy(needs_key).env("ACME_KEY", key);
    let allowing = || Setup::new().args(&["--allow", "a.example"]);
    for (setup, expected) in [
        (Setup::new(), "no key was found: export one of ANTHROPIC_API_KEY"),
        (Setup::new().args(&["-p", "openai"]), "export OPENAI_API_KEY or OPENAI_API_KEY_FILE"),
        (Setup::new().env("OPENAI_API_KEY", ""), "OPENAI_API_KEY is empty"),
        (Setup::new().args(&["-p", "gone.yaml"]), "cannot read gone.yaml"),
        (Setup::new().args(&["--allow", "https://a.example/x"]), "write `a.example`"),
        (Setup::policy("allow:\n  - a.example\nalow: []"), "policy.yaml:3: unknown field `alow`"),
        (Setup::policy(needs_key), "policy.yaml:1: service `acme` has no secret: export ACME_KEY"),
        (with_key("two\nlines"), "ACME_KEY has a line break"),
        (with_key("standin_0123456789abcdef0123456789abcdef"), "ACME_KEY holds a placeholder"),
        (
            with_key("key").args(&["--listen", "0.0.0.0:0"]),
            "add --allow-from CIDR or --client-token-file FILE",
        ),
        (allowing().args(&["--share", "x", "--state", "x/y"]), "put --state outside --share"),
        (allowing().args(&["--upstream-ca", "/dev/null"]), "it must hold certificates in PEM"),
        (
            allowing().args(&["--upstream-proxy", "socks5://u:hunter2@x"]),
            "--upstream-proxy takes a URL",
        ),
    ] {
        let message = setup.refused().await;
        assert!(
            message.contains(expected)
                && !message.contains("listening")
                && !message.contains("hunter2"),
            "{message}"
        );
    }
}

#[tokio::test]
async fn a_restart_keeps_the_ca_and_the_placeholders_which_say_nothing_of_the_secret() {
    let origin = Origin::start(Speaks::Http1).await;
    let setup = Setup::injecting(&origin, "");
    Ran::of(&mut setup.command("prepare")).await.success();
    let prepared =
        ["ca.pem", "env"].map(|name| setup.scratch.read(&format!(".cache/standin/default/{name}")));
    assert!(prepared[1].contains("https_proxy=http://127.0.0.1:19998\n"));

    let standin = setup.start().await;
    let placeholder = standin.placeholder();
    assert!(standin.shared("ca.pem") == prepared[0] && prepared[1].contains(&placeholder));
    assert!(standin.setup.refused().await.contains("another standin holds"));
    let mode = |name| fs::metadata(standin.state(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!(
        ["", "ca-key.pem", "seed", "audit.jsonl", "control.sock"].map(mode),
        [0o700, 0o600, 0o600, 0o600, 0o600]
    );

    let standin = standin.stop().await.env("API_KEY", "another-secret").start().await;
    assert_eq!(
        (standin.shared("ca.pem"), standin.placeholder()),
        (prepared[0].clone(), placeholder.clone())
    );
    assert_ne!(Setup::injecting(&origin, "").start().await.placeholder(), placeholder);

    fs::write(standin.state("format"), "2\n").unwrap();
    assert!(
        standin
            .stop()
            .await
            .refused()
            .await
            .contains("has format \"2\", and this standin reads format 1")
    );
}

#[tokio::test]
async fn the_share_folder_is_written_as_the_sandbox_sees_it_and_its_values_stay_text() {
    let setup = Setup::policy(
        "allow: [a.example]\nsandbox_env: { NOTE: \"it's $(touch pwned) `id`\", COUNT: 1 }",
    );
    let standin = setup
        .args(&["--share-as", "/mnt/my share", "--proxy-url", "http://standin:3128"])
        .start()
        .await;
    let printed = standin
        .sandbox(r#"echo "$NOTE|$COUNT|$https_proxy|$SSL_CERT_FILE|$no_proxy""#)
        .await
        .success();
    assert_eq!(
        printed,
        "it's $(touch pwned) `id`|1|http://standin:3128|/mnt/my share/bundle.pem|localhost,127.0.0.1,::1\n"
    );
    assert_eq!(standin.shared("wgetrc"), "ca_certificate=/mnt/my share/bundle.pem\n");
}

#[tokio::test]
async fn an_own_ca_is_used_and_checked() {
    let mut params = rcgen::CertificateParams::default();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let [key, other_key] = [(); 2].map(|()| rcgen::KeyPair::generate().unwrap());
    let ca = params.self_signed(&key).unwrap().pem();
    let leaf = rcgen::CertificateParams::default().self_signed(&key).unwrap().pem();
    let setup = |certificate: &str, key: &rcgen::KeyPair| {
        let setup =
            Setup::new().args(&["--allow", "a.example", "--ca-cert", "c.pem", "--ca-key", "k.pem"]);
        setup.scratch.write("c.pem", format!("\u{feff}{}", certificate.replace('\n', "\r\n")));
        setup.scratch.write("k.pem", key.serialize_pem());
        setup
    };
    assert!(
        setup(&ca, &other_key)
            .refused()
            .await
            .contains("the key does not belong to the certificate")
    );
    assert!(setup(&leaf, &key).refused().await.contains("not a CA's"));
    let standin = setup(&ca, &key).start().await;
    assert_eq!(standin.shared("ca.pem"), ca);
    for refused in ["b.example:443", "192.0.2.7:443", "[2001:db8::1]:443"] {
        assert_eq!(
            standin.client_of(refused, Speaks::Http1).await.send(get("/")).await.outcome(),
            (403, "host_not_allowed")
        );
    }
}

#[tokio::test]
async fn a_client_token_is_demanded_on_every_listener_and_goes_no_further() {
    let origin = Origin::start(Speaks::Plain).await;
    let setup = Setup::allowing(&origin).args(&[
        "--client-token-file",
        "token",
        "--listen",
        "unix:proxy.sock",
    ]);
    setup.scratch.write("token", "p@ss/word\r\n");
    let (standin, url) = (setup.start().await, format!("http://{}/", origin.authority()));
    let socket = UnixStream::connect(standin.scratch().path("proxy.sock")).await.unwrap();
    let mut client = Raw(socket).http(Speaks::Plain, "x").await;
    let with = |password: &str| {
        get(&url).header(
            "proxy-authorization",
            format!("Basic {}", BASE64_STANDARD.encode(format!("any:{password}"))),
        )
    };
    for request in [get(&url), with("wrong"), get(&origin.authority()).method("CONNECT")] {
        let got = client.send(request).await;
        assert_eq!(
            (got.outcome(), got.header("proxy-authenticate")),
            ((407, "client_token_required"), Some("Basic realm=\"standin\""))
        );
    }
    assert_eq!(client.send(with("p@ss/word")).await.text(), "ok");
    assert_eq!(standin.sandbox(&format!("curl -sS {url}")).await.success(), "ok");
    assert!(origin.seen().iter().all(|seen| seen.header("proxy-authorization").is_none()));
}

#[tokio::test]
async fn a_request_leaves_one_audit_line_and_its_counts_but_no_query_header_or_body() {
    let origin = Origin::start(Speaks::Http2).await;
    let standin = Setup::injecting(&origin, "id: model").start().await;
    let request = post("/v1/chat?private=query")
        .header("authorization", standin.bearer())
        .header("x-note", "private");
    standin.client(&origin).await.send_body(request, "private").await;
    standin.client_of("evil.example:443", Speaks::Http1).await.send(get("/")).await;

    let mut line = standin.audit(2).await.remove(0);
    assert!(
        humantime::parse_rfc3339(line["time"].take().as_str().unwrap()).is_ok()
            && line["ms"].take().is_u64()
    );
    let expected = json!({
        "time": null, "decision": "allow", "reason": null, "rule": "model", "fix": null, "method": "POST", "host": "localhost",
        "port": origin.port, "path": "/v1/chat", "status": 200, "services": ["api"], "bytes_up": 7, "bytes_down": 2, "ms": null,
    });
    assert_eq!(line, expected);
    for (series, expected) in [
        (r#"standin_requests_total{decision="allow",reason="",rule="model"}"#, 1.0),
        (r#"standin_requests_total{decision="deny",reason="host_not_allowed",rule=""}"#, 1.0),
        (r#"standin_injections_total{service="api"}"#, 1.0),
        (r#"standin_bytes_total{direction="up"}"#, 7.0),
        ("standin_request_duration_seconds_count", 2.0),
    ] {
        assert_eq!(standin.metric(series).await, expected, "{series}");
    }
    assert!(!standin.admin("/metrics").await.text().contains("evil"));
    assert_eq!(
        [standin.admin("/healthz").await.status, standin.admin("/readyz").await.status],
        [200, 200]
    );
}

#[tokio::test]
async fn sigterm_lets_a_stream_finish_and_completes_the_audit_log() {
    for speaks in [Speaks::Http1, Speaks::Http2] {
        let puppet = Puppet::start(Speaks::Http2, &[]).await;
        let mut standin = Setup::allowing(&puppet.origin).args(&["--audit", "-"]).start().await;
        let (_idle, _silent) = (standin.client(&puppet.origin).await, standin.raw().await);
        let mut client = standin.client_of(&puppet.origin.authority(), speaks).await;
        let reply = client.begin(get("/stream"), body("")).await.unwrap();
        standin.signal(Signal::TERM);
        eventually("the port to close", async || TcpStream::connect(standin.address).await.err())
            .await;
        assert_eq!(standin.admin("/readyz").await.status, 503);

        puppet.next().await.1.send(data("the end")).await.unwrap();
        assert_eq!(reply.into_body().collect().await.unwrap().to_bytes(), "the end");
        assert_eq!(standin.ended().await, Some(0));
        assert!(standin.scratch().read("stdout").contains(
            r#""path":"/stream","status":200,"services":[],"bytes_up":0,"bytes_down":7"#
        ));
    }
}

#[tokio::test]
async fn a_stream_that_outlasts_the_drain_is_cut_and_still_logged() {
    let puppet = Puppet::start(Speaks::Http1, &[]).await;
    let mut standin = Setup::allowing(&puppet.origin).args(&["--drain", "10ms"]).start().await;
    let reply = standin.client(&puppet.origin).await.begin(get("/stream"), body("")).await.unwrap();
    standin.signal(Signal::TERM);
    assert_eq!(standin.ended().await, Some(0));
    assert!(reply.into_body().collect().await.is_err());
    assert_eq!(standin.audit(1).await[0]["path"], "/stream");
}
