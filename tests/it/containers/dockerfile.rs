//! `deploy/Dockerfile`. No image can be assumed, so this machine stands in for the Rust image, and
//! the binary under test for what `cargo build` would make. Every other step is the real one.

use super::engine::with_podman;
use crate::run::machine::{KEY, Machine, User, eventually};

pub const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// Builds the image `standin`.
pub fn build(machine: &Machine) {
    let cargo = "#!/bin/sh -e\nls Cargo.lock policies src\ntest ! -e .git\n\
                 mkdir -p target/release\ncp /built/standin target/release\n";
    machine.write("../../rust/opt/cargo", cargo);
    let built = machine.path("../../bin").canonicalize().unwrap();
    let script = format!(
        "set -e; cd ../../rust; chmod +x opt/cargo; ln -s usr/bin usr/lib usr/lib64 .
         base=$(sed -n 's/^FROM \\(.*\\) AS build$/\\1/p' {REPOSITORY}/deploy/Dockerfile)
         tar -c . | podman import --change ENV=PATH=/opt:/usr/bin - $base
         podman build --format docker --pull-never --network none --tag docker.io/library/standin \
             -v /usr:/usr:ro -v /etc/ssl:/etc/ssl:ro -v {}:/built:ro \
             --file {REPOSITORY}/deploy/Dockerfile {REPOSITORY}",
        built.display()
    );
    machine.bare(&script).success();
}

#[test]
#[ignore = "needs Podman: run .ci/containers"]
fn the_image_serves_as_an_ordinary_user_and_checks_its_health_without_a_shell() {
    let machine = with_podman(User::Root);
    build(&machine);
    let run = "podman run --network none --read-only -v state:/var/lib/standin/state \
               -v share:/var/lib/standin/share";
    machine.bare(&format!("{run} -d --name proxy -e ANTHROPIC_API_KEY={KEY} standin")).success();
    eventually("it is healthy", || machine.bare("podman healthcheck run proxy").status == Some(0));
    assert_eq!(machine.bare("podman top proxy huser | tail -n 1").success().trim(), "65532");
    let programs = machine.bare("podman export proxy | tar -t | grep 'bin/.'").success();
    assert_eq!(programs, "usr/local/bin/standin\n");

    let with_no_proxy = machine.bare(&format!("{run} --rm standin health"));
    assert_eq!(with_no_proxy.status, Some(1), "{with_no_proxy:#?}");

    let nested = "standin run --allow a.example --audit /tmp/audit -- standin --version";
    machine.bare(&format!("{run} --rm {nested}")).assert_refused("This is a container");
}
