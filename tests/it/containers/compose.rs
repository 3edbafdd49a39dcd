//! `deploy/compose.yaml`, as it is, with an override that sends standin to a mock.

use std::net::SocketAddr;

use super::{
    dockerfile::{REPOSITORY, build},
    engine::{Engine, Kind, PROXY_PASSWORD, import, offer_outside, set_proxies, with_podman},
};
use crate::{
    harness::pki,
    run::{
        machine::{KEY, Machine, Running, User, eventually, ran},
        upstream::Upstream,
    },
};

/// A model call, from an agent's container.
pub const CALL: &str = r#"curl -s -H "x-api-key: $ANTHROPIC_API_KEY" https://api.anthropic.com"#;

/// Gives the user the agent's image, and the variables that the file's example sets.
fn prepare(machine: &mut Machine, outside: SocketAddr, agent_user: &str) {
    import(machine, "localhost/agent", &["/usr/bin/curl"]);
    let home = machine.path("..").canonicalize().unwrap().display().to_string();
    machine.write("../roots.pem", &pki::ca_pem());
    let to_the_mock = format!(
        "services:
  standin:
    environment: {{ STANDIN_UPSTREAM_PROXY: 'http://{outside}', STANDIN_UPSTREAM_CA: /roots.pem }}
    volumes: ['{home}/roots.pem:/roots.pem']
"
    );
    machine.write("../override.yaml", &to_the_mock);
    // An ordinary user may have no way to the checkout.
    let file = std::fs::read_to_string(format!("{REPOSITORY}/deploy/compose.yaml")).unwrap();
    machine.write("../compose.yaml", &file);
    machine.variables.extend([
        ("COMPOSE_FILE", format!("{home}/compose.yaml:{home}/override.yaml")),
        ("ANTHROPIC_API_KEY", KEY.into()),
        ("AGENT_IMAGE", "localhost/agent".into()),
        ("AGENT_USER", agent_user.into()),
        ("WORKSPACE", format!("{home}/project")),
    ]);
}

fn agent(machine: &Machine, script: &str) -> std::process::Command {
    machine.command(&["docker-compose", "run", "--rm", "-T", "agent", "sh", "-c", script])
}

/// `is_healthy` is a script that succeeds once standin is.
fn assert_confined_across_a_restart(machine: &Machine, outside: SocketAddr, is_healthy: &str) {
    let dial = |address: &str| format!("nc -w 3 {address} {} -e true", outside.port());
    let (direct, by_gateway) = (dial(&outside.ip().to_string()), dial("172.31.254.1"));
    let script = format!(
        "{CALL}; echo
         {direct} || {by_gateway} || echo no way out
         env | cat - /proc/1/environ /run/standin/* /run/secrets/* | grep -c -e made-up -e {PROXY_PASSWORD}
         until test -e restarted; do sleep 0.1; done
         {CALL}; echo"
    );
    let mut agent = Running::start(&mut agent(machine, &script));
    eventually("standin is healthy", || machine.bare(is_healthy).status == Some(0));
    assert_eq!([agent.line(), agent.line(), agent.line()], ["welcome", "no way out", "0"]);
    let unconfined = format!("$ENGINE run --rm --network standin_outside localhost/agent {direct}");
    machine.bare(&unconfined).success();

    machine.bare("docker-compose restart standin").success();
    eventually("standin is healthy again", || machine.bare(is_healthy).status == Some(0));
    machine.write("restarted", "");
    assert_eq!(agent.line(), "welcome");
    agent.child.wait().unwrap();
}

fn assert_writes_as_the_workspaces_owner(machine: &Machine, owner: &str) {
    ran(&mut agent(machine, "touch made ~/settings")).success();
    machine.bare("test -O made").success();
    let as_another = ran(agent(machine, "touch other").env("AGENT_USER", "7:7")).failure(1);
    assert!(as_another.contains(&format!("export AGENT_USER={owner}\n")), "{as_another}");
}

fn assert_uses_the_current_key(machine: &Machine) {
    let mut call = agent(machine, &format!("{CALL} -w %{{http_code}}"));
    assert_eq!(ran(call.env("ANTHROPIC_API_KEY", "made-up-other-key")).success(), "401");
    assert_eq!(ran(call.env("ANTHROPIC_API_KEY", KEY)).success(), "welcome200");
    let stored = machine.bare("docker inspect standin-standin-1").success();
    assert!(!stored.contains(KEY), "{stored}");
}

fn assert_only_starting_needs_the_variables(machine: &Machine) {
    for name in ["AGENT_IMAGE", "WORKSPACE", "ANTHROPIC_API_KEY"] {
        let said = ran(agent(machine, "true").env_remove(name)).failure(1);
        assert!(said.contains(name), "{said}");
    }
    // That did the running proxy no harm, and it can be used by one who has no key.
    let keyless = format!(
        "unset ANTHROPIC_API_KEY; docker-compose run --rm -T --no-deps agent sh -c '{CALL}'"
    );
    assert_eq!(machine.bare(&keyless).success(), "welcome");

    let down = "unset AGENT_IMAGE AGENT_USER WORKSPACE ANTHROPIC_API_KEY
                docker-compose ps && docker-compose logs && docker-compose down --volumes";
    machine.bare(down).success();
    assert_eq!(machine.bare("docker ps -aq; docker volume ls -q").success(), "");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Podman and Compose: run .ci/containers"]
async fn the_agent_reaches_only_the_proxy_and_survives_its_restart() {
    let upstream = Upstream::start().await;
    let (outside, _offer) = offer_outside(upstream.port()).await;
    let Engine { machine, .. } = &mut Engine::start(Kind::PodmanAsDocker);
    build(machine);
    prepare(machine, outside, "");
    // Podman leaves the timing of health checks to systemd.
    assert_confined_across_a_restart(machine, outside, "podman healthcheck run standin-standin-1");
    machine.bare("docker-compose down --volumes").success();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Podman, Docker and Compose: run .ci/containers"]
async fn on_docker_an_ordinary_user_works_changes_the_key_and_clears_up() {
    let upstream = Upstream::start().await;
    let (outside, _offer) = offer_outside(upstream.port()).await;
    let builder = with_podman(User::Root);
    build(&builder);
    builder.bare("podman save --output image.tar standin").success();

    for (kind, owner) in [(Kind::Docker, "65534:65534"), (Kind::RootlessDocker, "0:0")] {
        let Engine { machine, .. } = &mut Engine::start(kind);
        let image = std::fs::File::open(builder.path("image.tar")).unwrap();
        ran(machine.command(&["docker", "load"]).stdin(image)).success();
        prepare(machine, outside, owner);
        set_proxies(machine);

        let is_healthy = "docker exec standin-standin-1 standin health";
        assert_confined_across_a_restart(machine, outside, is_healthy);
        assert_writes_as_the_workspaces_owner(machine, owner);
        assert_uses_the_current_key(machine);
        assert_only_starting_needs_the_variables(machine);
    }
}
