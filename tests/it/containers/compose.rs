//! `deploy/compose.yaml`, as it is, with an override that sends standin to a mock.

use super::{
    dockerfile::{REPOSITORY, build},
    engine::{import, offer_outside, serve_docker_api, with_podman},
};
use crate::{
    harness::pki,
    run::{
        machine::{KEY, Running, User, eventually},
        upstream::Upstream,
    },
};

/// A model call, from an agent's container.
pub const CALL: &str = r#"curl -s -H "x-api-key: $ANTHROPIC_API_KEY" https://api.anthropic.com"#;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Podman and Compose: run .ci/containers"]
async fn the_agent_reaches_only_the_proxy_and_survives_its_restart() {
    let upstream = Upstream::start().await;
    let (outside, _offer) = offer_outside(upstream.port()).await;
    let mut machine = with_podman(User::Root);
    build(&machine);
    import(&machine, "localhost/agent", &["/usr/bin/curl"]);
    let _api = serve_docker_api(&machine);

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
    machine.variables.extend([
        ("COMPOSE_FILE", format!("{REPOSITORY}/deploy/compose.yaml:{home}/override.yaml")),
        ("ANTHROPIC_API_KEY", KEY.into()),
        ("AGENT_IMAGE", "localhost/agent".into()),
        ("WORKSPACE", format!("{home}/project")),
    ]);

    let dial = |address: &str| format!("nc -w 3 {address} {} -e true", outside.port());
    let (direct, by_gateway) = (dial(&outside.ip().to_string()), dial("172.31.254.1"));
    let script = format!(
        "{CALL}; echo
         {direct} || {by_gateway} || echo no way out
         env | cat - /run/standin/* /run/secrets/* | grep -c made-up
         until test -e restarted; do sleep 0.1; done
         {CALL}; echo"
    );
    let compose_run = ["docker-compose", "run", "--rm", "-T", "agent", "sh", "-c", &script];
    let mut agent = Running::start(&mut machine.command(&compose_run));
    // Podman leaves the timing of health checks to systemd.
    let check = "podman healthcheck run standin-standin-1";
    eventually("standin is healthy", || machine.bare(check).status == Some(0));
    assert_eq!([agent.line(), agent.line(), agent.line()], ["welcome", "no way out", "0"]);
    machine.bare(&format!("podman run --rm --network standin_outside agent {direct}")).success();

    machine.bare("docker-compose restart standin").success();
    eventually("standin is healthy again", || machine.bare(check).status == Some(0));
    machine.write("restarted", "");
    assert_eq!(agent.line(), "welcome");
    agent.child.wait().unwrap();
    machine.bare("docker-compose down --volumes").success();
}
