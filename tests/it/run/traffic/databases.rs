//! psql and redis-cli, against real servers. `.ci/databases` gives the two hosts their addresses.

use super::direct::{allow_tunnels, logged};
use crate::run::machine::{Machine, Running, User, eventually};

const FLAGS: [&str; 4] = ["--show", "/run/tools", "--audit", "../audit.jsonl"];

fn serve(machine: &Machine, server: &str, probe: &str) -> Running {
    let server = Running::start(&mut machine.command(&["sh", "-c", server]));
    eventually("the server is up", || machine.bare(probe).status == Some(0));
    server
}

#[test]
#[ignore = "needs PostgreSQL: run .ci/databases"]
fn psql_reaches_a_tunnel_and_a_forwarded_port() {
    let mut machine = Machine::isolated(User::Ordinary);
    machine.bare("initdb --no-sync --auth trust -D ../data").success();
    machine.at_exit = Some("pg_ctl stop -m immediate -D ../data");
    let options = "-k \"\" -h 127.0.0.1,one.acme.test,two.acme.test";
    machine.bare(&format!("pg_ctl start -D ../data -l ../log -o '{options}'")).success();
    allow_tunnels(&machine, &["one.acme.test:5432"]);

    let script = "for host in one.acme.test two.acme.test localhost; do
        psql -h $host -Atc 'select inet_server_addr()' postgres
    done";
    let run = machine.confined(&[&FLAGS[..], &["--forward", "5432"]].concat(), script);
    assert!(run.stderr.contains("Connection refused"), "{run:#?}");
    assert!(run.stderr.contains("\"two.acme.test:5432\", tunnel: true"), "{run:#?}");
    assert_eq!(run.success(), "127.0.0.11\n127.0.0.1\n");
    let expected = [
        "host.standin.internal:5432 allow",
        "one.acme.test:5432 allow",
        "two.acme.test:5432 host_not_allowed",
    ];
    assert_eq!(logged(&machine), expected);
}

#[test]
#[ignore = "needs Redis: run .ci/databases"]
fn redis_cli_tells_two_hosts_on_one_port_apart() {
    let machine = Machine::isolated(User::Ordinary);
    let _servers = [("one", 11), ("two", 12)].map(|(name, last)| {
        let server =
            format!("exec redis-server --save '' --protected-mode no --bind 127.0.0.{last}");
        serve(&machine, &server, &format!("redis-cli -h {name}.acme.test set name {name}"))
    });
    allow_tunnels(&machine, &["*.acme.test:6379"]);
    let script = "for name in one two one; do redis-cli -h $name.acme.test get name; done";
    assert_eq!(machine.confined(&FLAGS, script).success(), "one\ntwo\none\n");
    let expected = ["one", "one", "two"].map(|name| format!("{name}.acme.test:6379 allow"));
    assert_eq!(logged(&machine), expected);
}
