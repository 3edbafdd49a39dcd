//! Clients that dial a name and port with no proxy setting, and forwarded and mapped ports.

use std::{
    fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    thread,
};

use crate::{
    harness::{Origin, Speaks},
    run::machine::{Machine, Running, User, as_both_users, free_port},
};

pub const HOST: &str = "host.standin.internal";
/// Prints, for each `host:port`, the server's greeting or the name of the error.
const DIAL: &str = "import socket, sys
for target in sys.argv[1:]:
    try:
        print(socket.create_connection(target.split(':')).makefile().read() or 'closed')
    except OSError as error:
        print(type(error).__name__)
";

/// A server that speaks first.
pub fn greeter(greeting: &'static str) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|mut client| _ = client.write(greeting.as_bytes()));
    });
    port
}

pub fn allow_tunnels(machine: &Machine, targets: &[&str]) {
    let entries = targets.iter().map(|target| format!("{{ host: '{target}', tunnel: true }}"));
    let entries = entries.collect::<Vec<_>>().join(", ");
    machine
        .write("rules/policy.yaml", &format!("allow_private: [127.0.0.0/8]\nallow: [{entries}]"));
    machine.write("dial.py", DIAL);
}

/// The host, port and reason of each line of the audit log.
pub fn logged(machine: &Machine) -> Vec<String> {
    let log = fs::read_to_string(machine.path("../audit.jsonl")).unwrap();
    let lines = log.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let mut lines: Vec<_> = lines
        .map(|line| {
            let outcome = line["reason"].as_str().or(line["decision"].as_str()).unwrap();
            format!("{}:{} {outcome}", line["host"].as_str().unwrap(), line["port"])
        })
        .collect();
    lines.sort();
    lines
}

#[test]
fn a_tunnel_is_reached_by_name_and_port_and_other_dials_are_refused_and_logged() {
    let port = greeter("hello");
    let (allowed, other) = (format!("{HOST}:{port}"), format!("db.invalid:{port}"));
    as_both_users(|machine| {
        allow_tunnels(&machine, &[&allowed]);
        let script = format!("python3 dial.py {allowed} {other} {HOST}:22");
        let run = machine.confined(&["--audit", "../audit.jsonl"], &script);
        assert!(run.stderr.contains(&format!("\"{other}\", tunnel: true")), "{run:#?}");
        assert_eq!(run.success(), "hello\nConnectionRefusedError\nConnectionRefusedError\n");
        let expected = [
            format!("{other} host_not_allowed"),
            format!("{HOST}:22 host_not_allowed"),
            format!("{allowed} allow"),
        ];
        assert_eq!(logged(&machine), expected);
    });
}

#[test]
fn a_tunnel_that_is_allowed_meanwhile_is_reached_at_once() {
    let (machine, target) = (Machine::new(User::Ordinary), format!("{HOST}:{}", greeter("hello")));
    machine.write("dial.py", DIAL);
    let script = format!("python3 dial.py {target}; read _; python3 dial.py {target}");
    let mut run = Running::start(&mut machine.standin_run(&[], &["sh", "-c", &script]));
    assert_eq!(run.line(), "ConnectionRefusedError");
    machine.bare(&format!("standin allow --tunnel {target}")).success();
    run.proceed();
    assert_eq!(run.line(), "hello");
}

#[test]
fn a_server_in_the_sandbox_can_have_the_same_port_before_or_after_a_dial() {
    let port = greeter("outer");
    let machine = Machine::new(User::Ordinary);
    allow_tunnels(&machine, &[&format!("{HOST}:{port}")]);
    let script = format!(
        "python3 -c 'import os, socket
dial = lambda: os.system(\"python3 dial.py {HOST}:{port} db.invalid:{port}\")
dial()
own = socket.create_server((\"\", {port}))
dial()'"
    );
    assert_eq!(
        machine.confined(&[], &script).success(),
        "outer\nConnectionRefusedError\n".repeat(2)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_port_that_is_allowed_for_http_passes_http_and_nothing_else() {
    let origin = Origin::start(Speaks::Plain).await;
    let (machine, target) = (Machine::new(User::Ordinary), format!("{HOST}:{}", origin.port));
    let script = format!(
        "curl -sS --noproxy '*' {target}
        printf 'SSH-2.0-client\\r\\n' | curl -s --noproxy '*' telnet://{target}; true"
    );
    let run = machine.confined(&["--allow", &target, "--audit", "../audit.jsonl"], &script);
    assert!(run.stderr.contains("tunnel: true"), "{run:#?}");
    assert_eq!(run.success(), "ok");
    assert_eq!(
        logged(&machine),
        ["allow", "request_not_allowed"].map(|is| format!("{target} {is}"))
    );
    assert_eq!(origin.seen().len(), 1);
}

#[test]
fn a_program_whose_calls_cannot_be_read_still_reaches_the_web() {
    let script = "python3 -c 'import ctypes, http.client
ctypes.CDLL(None).prctl(4, 0)  # PR_SET_DUMPABLE
client = http.client.HTTPConnection(\"other.invalid\")
client.request(\"GET\", \"/\")
print(client.getresponse().status)'";
    assert_eq!(Machine::new(User::Ordinary).confined(&[], script).success(), "403\n");
}

#[test]
fn a_forwarded_port_is_judged_and_logged_as_a_tunnel_to_the_host() {
    let [port, other] = ["one", "two"].map(|greeting| greeter(greeting).to_string());
    as_both_users(|machine| {
        machine.write("dial.py", DIAL);
        let script = format!("python3 dial.py localhost:{port} 127.0.0.1:{port} localhost:{other}");
        let flags = ["--forward", &port, "--audit", "../audit.jsonl"];
        assert_eq!(
            machine.confined(&flags, &script).success(),
            "one\none\nConnectionRefusedError\n"
        );
        assert_eq!(logged(&machine), vec![format!("{HOST}:{port} allow"); 2]);

        machine.write("rules/policy.yaml", &format!("deny: ['{HOST}:{port}']"));
        let denied = machine.confined(&flags, &script);
        assert!(
            !denied.stdout.contains("one") && denied.stderr.contains("denied_by"),
            "{denied:#?}"
        );
    });
}

#[test]
fn a_published_port_can_be_another_on_the_host() {
    let server = "import socket
server = socket.create_server(('127.0.0.1', 3000))
print('ready', flush=True)
server.accept()[0].sendall(b'inner')
server.accept()";
    let (machine, port) = (Machine::new(User::Ordinary), free_port());
    let flags = ["--publish", &format!("{port}:3000")];
    let mut run = Running::start(&mut machine.standin_run(&flags, &["python3", "-c", server]));
    assert_eq!(run.line(), "ready");
    let mut greeting = String::new();
    TcpStream::connect(("127.0.0.1", port)).unwrap().read_to_string(&mut greeting).unwrap();
    assert_eq!(greeting, "inner");
    machine.confined(&flags, "echo ran").assert_refused("--publish OTHER:3000");
}

#[test]
fn a_bad_port_is_refused_with_its_fix() {
    let (machine, port) = (Machine::new(User::Ordinary), free_port());
    for (flags, message) in [
        ("--forward 0".to_owned(), "from 1 to 65535"),
        ("--forward 65536".to_owned(), "from 1 to 65535"),
        ("--publish 0.0.0.0:80:80".to_owned(), "HOST_PORT:SANDBOX_PORT"),
        ("--publish 8080:".to_owned(), "HOST_PORT:SANDBOX_PORT"),
        ("--forward 19998".to_owned(), "standin's own"),
        (format!("--publish {port}:19998"), "standin's own"),
        (format!("--forward {port} --metrics 127.0.0.1:{port}"), "standin's own"),
        (format!("--forward {port} --publish {port}"), "both forwarded and published"),
    ] {
        let run = machine.confined(&flags.split(' ').collect::<Vec<_>>(), "echo ran");
        assert!(run.stdout.is_empty() && run.stderr.contains(message), "{flags}: {run:#?}");
    }
}
