//! Direct dials and forwarded ports under `--image`.

use super::direct::{HOST, allow_tunnels, greeter, logged};
use crate::{
    containers::engine::{BUSYBOX, Engine, Kind},
    run::machine::User,
};

#[test]
#[ignore = "needs Podman and Docker: run .ci/containers"]
fn a_container_dials_a_tunnel_and_a_forwarded_port() {
    let [tunnelled, forwarded] = ["one\n", "two\n"].map(greeter);
    for (kind, client) in [(Kind::Docker, "docker"), (Kind::Podman(User::Ordinary), "podman")] {
        let Engine { machine, .. } = &Engine::start(kind);
        allow_tunnels(machine, &[&format!("{HOST}:{tunnelled}")]);
        let flags = format!(
            "--image {BUSYBOX} --engine {client} --forward {forwarded} --audit ../audit.jsonl"
        );
        let script = format!(
            "nc {HOST} {tunnelled}; nc 127.0.0.1 {forwarded}; nc db.invalid 22 || echo refused"
        );
        let run = machine.confined(&flags.split(' ').collect::<Vec<_>>(), &script);
        assert_eq!(run.stdout, "one\ntwo\nrefused\n", "{run:#?}");
        let mut expected =
            [tunnelled, forwarded].map(|port| format!("{HOST}:{port} allow")).to_vec();
        expected.push("db.invalid:22 host_not_allowed".into());
        expected.sort();
        assert_eq!(logged(machine), expected);
    }
}
