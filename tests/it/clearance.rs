//! clearance's variables: its verdicts, replies, log and limits.

#[cfg(target_os = "linux")]
mod programs;

use crate::harness::{
    Corporate, Origin, Ran, SECRET, Setup, Speaks, Standin, eventually, get, pki,
};

fn allowing(hosts: &str) -> Setup {
    Setup::new().env("CLEARANCE_ALLOW_HOSTS", hosts)
}

fn reaching(origin: &Origin) -> Setup {
    let ports = origin.port.to_string();
    allowing("127.0.0.1")
        .env("CLEARANCE_ALLOW_PORTS", &ports)
        .env("CLEARANCE_ALLOW_PRIVATE_IPS", "1")
}

/// The status line and body of the reply to a request that is refused.
async fn refusal(standin: &Standin, start: &str) -> String {
    let mut raw = standin.raw().await;
    raw.send(format!("{start} HTTP/1.1\r\nHost: ignored.test\r\n\r\n")).await;
    let head = raw.head().await;
    assert!(
        head.contains("connection: close") && head.contains("text/plain; charset=utf-8"),
        "{head}"
    );
    format!("{}: {}", &head.lines().next().unwrap()["HTTP/1.1 ".len()..], raw.rest().await)
}

fn log(standin: &Standin) -> Vec<String> {
    standin.scratch().read("stdout").lines().map(str::to_owned).collect()
}

#[tokio::test]
async fn refusals_have_clearances_statuses_bodies_and_lines() {
    let setup = allowing("a.test, *.B.test localhost\n127.1 ::1 https://c.test");
    let standin = setup.env("CLEARANCE_ALLOW_PORTS", "0x1bb 8443").start().await;
    assert!(
        standin
            .log()
            .contains("skipped \"https://c.test\": this is a URL, not a host: write `c.test`")
    );
    let banner = format!("clearance listening on http://{}", standin.address);
    let mut lines = vec![
        banner,
        "allowed hosts: a.test, *.b.test, localhost, 127.0.0.1, ::1".to_owned(),
        "allowed ports: 443,8443".to_owned(),
    ];
    for (start, logged, body) in [
        ("CONNECT C.Test.:443", "host=C.Test. port=443", "host not allowed: c.test"),
        ("CONNECT b.test:443", "host=b.test port=443", "host not allowed: b.test"),
        ("CONNECT c.test:22", "host=c.test port=22", "port not allowed: 22"),
        ("GET http://a.test/", "host=a.test port=80", "port not allowed: 80"),
        ("CONNECT u@a.test:443", "host=u@a.test port=443", "empty or invalid host"),
        ("CONNECT 0x7f.1:443", "host=0x7f.1 port=443", "private IP blocked: 127.0.0.1"),
        ("CONNECT [::1]:443", "host=::1 port=443", "private IP blocked: ::1"),
        ("CONNECT localhost:8443", "host=localhost port=8443", "no public address for localhost"),
    ] {
        assert_eq!(refusal(&standin, start).await, format!("403 Forbidden: {body}\n"));
        lines.push(format!(
            "DENY method={} {logged} reason={body}",
            start.split(' ').next().unwrap()
        ));
    }
    for (start, body) in [
        ("CONNECT a.test", "Bad CONNECT target"),
        ("CONNECT a.test:0", "Bad CONNECT target"),
        ("GET /health", "HTTP proxy requests must use absolute URLs"),
        ("GET https://a.test/", "Use CONNECT for HTTPS"),
    ] {
        assert_eq!(refusal(&standin, start).await, format!("400 Bad Request: {body}\n"));
    }
    assert_eq!(log(&standin), lines);
}

#[tokio::test]
async fn tunnels_and_plain_requests_pass_and_are_logged() {
    let origin = Origin::start(Speaks::Plain).await;
    let (standin, port) = (reaching(&origin).start().await, origin.port);
    let tunnel = standin.connected(&format!("127.1:{port}")).await;
    assert_eq!(tunnel.http(Speaks::Plain, "any.test").await.send(get("/")).await.text(), "ok");
    let mut client = standin.client_of("ignored.test", Speaks::Plain).await;
    assert_eq!(client.send(get(&format!("http://2130706433:{port}/a"))).await.text(), "ok");
    assert_eq!(origin.last().header("host").unwrap(), format!("127.0.0.1:{port}"));
    let allowed =
        |method| format!("ALLOW method={method} host=127.0.0.1 port={port} address=127.0.0.1");
    assert_eq!(log(&standin)[3..], [allowed("CONNECT"), allowed("GET")]);
}

#[tokio::test]
async fn a_failed_dial_is_a_502_with_the_sockets_error() {
    // Bound, so that no one else has the port, and not listening.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    let setup = allowing("127.0.0.1").env("CLEARANCE_ALLOW_PORTS", &address.port().to_string());
    let standin = setup.env("CLEARANCE_ALLOW_PRIVATE_IPS", "1").start().await;
    let expected = format!("502 Bad Gateway: connect ECONNREFUSED {address}\n");
    assert_eq!(refusal(&standin, &format!("CONNECT {address}")).await, expected);
    assert_eq!(log(&standin).len(), 3);
}

#[tokio::test]
async fn a_secrets_host_is_opened_and_the_others_need_no_ca_but_their_own_name() {
    let origin = Origin::start(Speaks::Http1).await;
    let corporate = Corporate::before(&origin).await;
    let setup = allowing("*.a.test api.anthropic.com").env("ANTHROPIC_API_KEY", SECRET);
    let options = ["-p", "clearance", "-p", "anthropic", "--upstream-proxy", &corporate.url()];
    let standin = setup.args(&options).start().await;

    let mut client = standin.client_of("api.anthropic.com:443", Speaks::Http1).await;
    client.send(get("/").header("x-api-key", standin.variable("ANTHROPIC_API_KEY").unwrap())).await;
    assert_eq!(origin.last().header("x-api-key"), Some(SECRET));
    assert_eq!(
        client.send(get("/").header("x-api-key", "other")).await.outcome(),
        (403, "foreign_credential")
    );

    let tls = async |name| {
        standin.connected("x.y.a.test:443").await.tls(&pki::ca_pem(), name, "http/1.1").await
    };
    let mut client = tls("x.y.a.test").await.unwrap().http(Speaks::Http1, "x.y.a.test").await;
    assert_eq!(client.send(get("/")).await.text(), "ok");
    assert!(tls("fronted.test").await.is_err());
    let lines = log(&standin);
    let verdicts: Vec<_> =
        lines[3..].iter().map(|line| line.split(" host=").next().unwrap()).collect();
    let tunnel = "ALLOW method=CONNECT";
    assert_eq!(
        verdicts,
        ["ALLOW method=GET", "DENY method=GET", tunnel, tunnel, "DENY method=CONNECT"]
    );
}

#[tokio::test]
async fn what_is_idle_is_closed() {
    let origin = Origin::raw(Speaks::Plain, |stream| async move {
        let _held = stream;
        std::future::pending().await
    });
    let origin = origin.await;
    let standin = reaching(&origin).env("CLEARANCE_IDLE_TIMEOUT_MS", "50").start().await;
    let target = format!("127.0.0.1:{}", origin.port);
    assert_eq!(standin.connected(&target).await.rest().await, "");
    let reply = refusal(&standin, &format!("GET http://{target}/")).await;
    assert_eq!(reply, "502 Bad Gateway: upstream timeout\n");
}

#[tokio::test]
async fn a_connection_over_the_cap_is_closed_with_no_reply() {
    let origin = Origin::start(Speaks::Plain).await;
    let standin = reaching(&origin).env("CLEARANCE_MAX_SOCKETS", " 1 ").start().await;
    let first = standin.connected(&format!("127.0.0.1:{}", origin.port)).await;
    let mut second = standin.raw().await;
    second.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n").await;
    assert_eq!(second.rest().await, "");
    drop(first);
    let is_free =
        async || (standin.metric("standin_connections_active").await == 0.0).then_some(());
    eventually("the first to end", is_free).await;
    assert!(refusal(&standin, "GET /").await.starts_with("400"));
}

#[tokio::test]
async fn hosts_files_are_read_as_saved_and_the_variables_count_only_when_meant() {
    let setup = Setup::new().env("CLEARANCE_ALLOW_HOSTS_FILES", " one ::two");
    setup.scratch.write("one", "\u{feff}Bücher.Test  # books\r\n\r\n");
    setup.scratch.write("two", "");
    let explain = async |more: &[&str]| {
        Ran::of(setup.command("explain").args(more).args(["GET", "https://bücher.test/"])).await
    };
    assert!(explain(&[]).await.success().contains("rule: xn--bcher-kva.test (one:1)"));
    assert_eq!(explain(&["--allow", "a.test"]).await.status, Some(1));
    let refused = Ran::of(setup.command("explain").args(["GET", "a.test"])).await.stdout;
    assert!(refused.contains("fix: --allow a.test -p clearance"), "{refused}");
}

#[tokio::test]
async fn a_list_that_clearance_starts_with_starts_and_each_idle_entry_is_named() {
    let standin = allowing("\u{feff}.Kiln.test a..test").start().await;
    let said = standin.log();
    assert!(said.contains("\".Kiln.test\": write `*.Kiln.test` for its subdomains"), "{said}");
    assert!(said.contains("has an empty label: write a host's name"), "{said}");
    assert_eq!(log(&standin)[1], "allowed hosts: .kiln.test, a..test");
    for host in ["kiln.test", "api.kiln.test"] {
        let expected = format!("403 Forbidden: host not allowed: {host}\n");
        assert_eq!(refusal(&standin, &format!("CONNECT {host}:443")).await, expected);
    }

    let setup = Setup::new().env("CLEARANCE_ALLOW_HOSTS_FILES", "hosts");
    let latin_1 = b"# caf\xe9\na.test,b.test\nb\xfccher.test\n\xef\xbb\xbf*.c.test\n[::1].\n";
    std::fs::write(setup.scratch.path("hosts"), latin_1).unwrap();
    let standin = setup.start().await;
    assert_eq!(log(&standin)[1], "allowed hosts: a.test,b.test, *.c.test, ::1");
    let said = standin.log();
    assert!(said.contains("hosts:2: skipped") && said.contains("save it as UTF-8"), "{said}");
}

#[tokio::test]
async fn bad_settings_stop_the_start() {
    for (name, value, expected) in [
        ("ALLOW_HOSTS", "**.a.test", "Set CLEARANCE_ALLOW_HOSTS or CLEARANCE_ALLOW_HOSTS_FILES"),
        ("ALLOW_HOSTS", "https://a.test", "\"https://a.test\" is no host: this is a URL"),
        ("ALLOW_HOSTS_FILES", "gone", "Failed to read CLEARANCE_ALLOW_HOSTS_FILES path \"gone\""),
        ("ALLOW_PORTS", "80-90", "invalid TCP port in CLEARANCE_ALLOW_PORTS: 80-90"),
        ("ALLOW_PORTS", " ", "must include at least one valid TCP port"),
        ("LISTEN_HOST", "", "CLEARANCE_LISTEN_HOST is empty"),
        ("PORT", "0", "CLEARANCE_PORT must be between 1 and 65535"),
        ("DNS_TTL_MS", "1.5", "CLEARANCE_DNS_TTL_MS must be an integer"),
        ("IDLE_TIMEOUT_MS", "0", "must be between 1 and"),
        ("MAX_SOCKETS", "many", "must be an integer"),
    ] {
        let message = allowing("a.test").env(&format!("CLEARANCE_{name}"), value).refused().await;
        assert!(message.contains(expected), "{message}");
    }
    let exposed =
        allowing("a.test").env("CLEARANCE_LISTEN_HOST", "0.0.0.0").env("GH_TOKEN", SECRET);
    let exposed = exposed.args(&["-p", "clearance", "-p", "github"]);
    assert!(Ran::of(&mut exposed.command("prepare")).await.failure(2).contains("--allow-from"));
}
