//! What is particular to `run --image` with a sidecar. `image` runs its own tests that way too.

use std::{fs, net::TcpListener};

use rustix::process::Signal;
use serde_json::Value;

use super::engine::{BUSYBOX, Engine, Kind, SIDECAR, import_standin};
use crate::run::machine::{KEY, Machine, Running, eventually, ran};

const FLAGS: [&str; 6] = ["--image", BUSYBOX, "--engine", "docker", "--sidecar", SIDECAR];

fn docker() -> Engine {
    let engine = Engine::start(Kind::Docker);
    import_standin(&engine.machine, SIDECAR);
    engine
}

fn assert_nothing_is_left(machine: &Machine) {
    let list = "docker ps -aq; docker volume ls -q; docker network ls -qf type=custom";
    eventually("nothing is left", || machine.bare(list).success().is_empty());
}

#[test]
#[ignore = "needs Docker: run .ci/containers"]
fn an_engine_on_another_kernel_gets_a_sidecar_and_no_socket_binary_or_secret() {
    let Engine { machine, .. } = &Engine::start(Kind::Docker);
    let real = machine.bare("command -v docker").success();
    let other_kernel = format!(
        "#!/bin/sh\n[ $1 != info ] || exec printf '[]\\n6.1.0-linuxkit\\n/var/lib/docker\\n'\nexec {} \"$@\"\n",
        real.trim()
    );
    machine.write("../desktop/text", &other_kernel);
    machine.bare("cd ../desktop && cp text docker && chmod +x docker").success();
    let on_desktop = |script: &str| {
        let run = format!("standin run -p rules/policy.yaml {}", FLAGS[..4].join(" "));
        machine.command(&[
            "sh",
            "-c",
            &format!("PATH=~/desktop:$PATH exec {run} -- sh -c '{script}'"),
        ])
    };
    import_standin(machine, "standin");

    let search = "cat /proc/[0-9]*/environ /run/standin/env | grep -c made-up";
    let mut run = Running::start(&mut on_desktop(&format!("{search}; sleep 600")));
    assert_eq!(run.line(), "0");
    let stored = machine.bare("docker inspect $(docker ps -q)").success();
    assert!(!stored.contains(KEY), "{stored}");
    let containers: Vec<Value> = serde_json::from_str(&stored).unwrap();
    assert_eq!(containers.len(), 2);
    for container in &containers {
        assert_eq!(container["HostConfig"]["NetworkMode"], "none");
        if container["Name"].as_str().unwrap().ends_with("-sidecar") {
            assert_eq!(container["HostConfig"]["LogConfig"]["Type"], "none");
        }
        let mounts = container["Mounts"].as_array().unwrap();
        for mount in mounts.iter().filter(|mount| mount["Type"] == "bind") {
            let found = fs::metadata(mount["Source"].as_str().unwrap()).unwrap();
            assert!(found.is_dir() || (found.is_file() && found.len() < 4096), "{mount}");
        }
    }
    run.signal(Signal::KILL);
    assert_nothing_is_left(machine);
}

#[test]
#[ignore = "needs Docker: run .ci/containers"]
fn streams_pass_whole_and_in_order_and_a_stalled_one_holds_up_no_other() {
    let Engine { machine, .. } = &docker();
    let run = format!("standin run -p rules/policy.yaml --log-level warn {}", FLAGS.join(" "));
    let copy = format!("head -c 20000000 /dev/urandom > big; {run} -- cat < big | cmp - big");
    machine.bare(&copy).success();
    let both = format!("{run} -- sh -c 'echo 1; echo 2 >&2; echo 3 >/dev/stdout' 2>&1");
    assert_eq!(machine.bare(&both).success(), "1\n2\n3\n");
    assert_eq!(machine.bare(&format!("{run} -- yes | head -n 1")).success(), "y\n");

    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    std::thread::spawn(move || {
        server.incoming().try_for_each(|client| std::io::Write::write_all(&mut client?, b"one\n"))
    });
    let dials =
        format!("yes & for n in $(seq 100); do nc 127.0.0.1 {port} >> got & done; sleep 600");
    let forward = format!("--forward={port}");
    let flags = [&FLAGS[..], &[&forward]].concat();
    let unread = Running::start(&mut machine.standin_run(&flags, &["sh", "-c", &dials]));
    eventually("all were answered", || {
        fs::read_to_string(machine.path("got")).is_ok_and(|got| got == "one\n".repeat(100))
    });
    drop(unread);
    assert_nothing_is_left(machine);
}

#[test]
#[ignore = "needs Docker: run .ci/containers"]
fn a_wrong_or_lost_sidecar_ends_the_run_and_leaves_nothing() {
    let Engine { machine, .. } = &docker();
    let wrong = [&FLAGS[..5], &[BUSYBOX]].concat();
    ran(&mut machine.standin_run(&wrong, &["echo", "ran"]))
        .assert_refused("name it with --sidecar");
    assert_nothing_is_left(machine);

    let script = ["sh", "-c", "echo ready; sleep 600"];
    let mut run = Running::start(&mut machine.standin_run(&FLAGS, &script));
    assert_eq!(run.line(), "ready");
    machine.bare("docker kill $(docker ps -qf name=sidecar)").success();
    assert_eq!(run.child.wait().unwrap().code(), Some(125));
    assert_nothing_is_left(machine);
}
