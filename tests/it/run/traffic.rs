//! What does get out of the sandbox and into it, and what is said afterwards.

mod containers;
mod databases;
mod direct;

use std::{io::Read, net::TcpStream};

use super::{
    machine::{KEY, Machine, Running, User, as_both_users, free_port},
    upstream::Upstream,
};
use crate::harness::{Origin, Speaks};

const CURL: &str = r#"curl -sS -H "authorization: Bearer $ACME_API_KEY""#;

#[tokio::test(flavor = "multi_thread")]
async fn the_placeholder_is_swapped_with_or_without_the_proxy_variables() {
    let upstream = Upstream::start().await;
    as_both_users(|machine| {
        let flags = upstream.flags(&machine);
        for options in ["", "--noproxy '*'"] {
            let get = |url| machine.confined(&flags, &format!("{CURL} {options} {url}")).success();
            assert_eq!(get("https://api.acme.example"), "welcome");
            assert!(get("https://other.example").contains("host_not_allowed"));
            assert!(get("http://other.example").contains("host_not_allowed"));
        }
        let unconfined = [&flags[..], &["--unconfined"]].concat();
        let reply = machine.confined(&unconfined, &format!("{CURL} https://api.acme.example"));
        assert_eq!(reply.success(), "welcome");
    });
    assert!(upstream.corporate.targets().iter().all(|target| target == "api.acme.example:443"));
}

#[test]
fn each_run_has_its_own_placeholders_and_ca_and_leaves_neither_behind() {
    as_both_users(|machine| {
        let script = "echo $ACME_API_KEY; tail -n 2 /run/standin/ca.pem | head -n 1";
        let [first, second] = [(); 2].map(|()| machine.confined(&[], script).success());
        assert!(first.contains("standin") && !first.contains(KEY));
        assert!(first.lines().zip(second.lines()).all(|(first, second)| first != second));

        machine.write("traces", &format!("{first}{KEY}\nPRIVATE KEY\n"));
        assert_eq!(machine.bare("grep -rlFf traces ..").success(), "../project/traces\n");
        assert_ne!(machine.confined(&[], "touch /run/standin/ca.pem").status, Some(0));
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_on_the_host_is_reached_only_when_allowed_with_its_port() {
    let origin = Origin::start(Speaks::Plain).await;
    let address = format!("host.standin.internal:{}", origin.port);
    as_both_users(|machine| {
        let get = |allowed| machine.confined(&["--allow", allowed], &format!("curl -s {address}"));
        assert_eq!(get(&address).success(), "ok");
        assert!(get("other.example").success().contains("host_not_allowed"));
        assert_ne!(get("host.standin.internal").stdout, "ok");
    });
    assert_eq!(origin.seen().len(), 2);
}

#[test]
fn a_published_port_reaches_the_sandboxs_server() {
    as_both_users(|machine| {
        let port = free_port().to_string();
        let server = format!(
            "import socket
server = socket.create_server(('127.0.0.1', {port}))
print('ready', flush=True)
while True:
    visitor, _ = server.accept()
    visitor.sendall(b'x' * 1000000)
    visitor.close()"
        );
        let mut run = Running::start(
            &mut machine.standin_run(&["--publish", &port], &["python3", "-c", &server]),
        );
        assert_eq!(run.line(), "ready");
        for _ in 0..2 {
            let mut visitor = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
            assert_eq!(visitor.read_to_end(&mut Vec::new()).unwrap(), 1_000_000);
        }
        assert!(TcpStream::connect(format!("127.0.0.2:{port}")).is_err(), "only on 127.0.0.1");
        machine.confined(&["--publish", &port], "echo ran").assert_refused("cannot publish port");
    });
}

#[test]
fn refusals_are_summed_up_at_exit_with_the_flags_that_would_allow_them() {
    let script =
        "curl -s https://a.example https://b.example https://b.example >/dev/null; echo end >&2";
    let run = Machine::new(User::Ordinary).confined(&[], script);
    insta::assert_snapshot!(run.stderr.split_once("end\n").unwrap().1, @r"
    standin: 2 times refused (host_not_allowed): b.example:443 is not an allowed host
      fix: --allow b.example
    standin: refused (host_not_allowed): a.example:443 is not an allowed host
      fix: --allow a.example
    ");
}

#[test]
fn the_summary_says_how_to_keep_the_default_policy() {
    let machine = Machine::new(User::Ordinary);
    let run =
        machine.bare(&format!("ANTHROPIC_API_KEY={KEY} standin run -- curl -s https://a.example"));
    assert!(run.stderr.contains("--allow a.example") && run.stderr.contains("-p auto"), "{run:#?}");
}
