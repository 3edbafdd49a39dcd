//! `deploy/kubernetes.yaml`: judged by a real API server, and run by Podman.

use serde_json::{Value, json};

use super::{
    compose::CALL,
    dockerfile::{REPOSITORY, build},
    engine::{import, offer_outside, with_podman},
};
use crate::{
    harness::pki,
    run::{
        machine::{KEY, Machine, Running, User, eventually, ran},
        upstream::Upstream,
    },
};

#[test]
#[ignore = "needs kube-apiserver: run .ci/containers"]
fn an_api_server_accepts_the_pod_with_its_native_sidecar() {
    let machine = Machine::isolated(User::Ordinary);
    machine.write("tokens", "made-up,admin,admin,system:masters\n");
    let key = rcgen::KeyPair::generate().unwrap();
    machine.write("accounts.pem", &key.serialize_pem());
    machine.write("accounts.pub", &key.public_key_pem());
    machine.write("pod.yaml", &manifest());
    machine.write("broken.yaml", &manifest().replace("restartPolicy: Always", ""));
    let start = |script| Running::start(&mut machine.command(&["sh", "-c", script]));
    let _etcd = start("exec etcd --unsafe-no-fsync 2>etcd.log");
    let _server = start(
        "exec kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certificates \
         --bind-address 127.0.0.1 --advertise-address 10.255.0.1 --endpoint-reconciler-type none \
         --token-auth-file tokens --disable-admission-plugins ServiceAccount \
         --service-account-issuer test --service-account-key-file accounts.pub \
         --service-account-signing-key-file accounts.pem 2>server.log",
    );
    let kubectl = |arguments: &str| {
        let server = "--server https://127.0.0.1:6443 --token made-up --tls-server-name kubernetes";
        let trust = "--certificate-authority certificates/apiserver.crt";
        machine.bare(&format!("kubectl {server} {trust} {arguments}"))
    };
    eventually("the API server is ready", || kubectl("get namespace default").status == Some(0));

    // Only a native sidecar may have probes.
    assert!(kubectl("apply -f broken.yaml").failure(1).contains("livenessProbe"));
    let stored = kubectl("apply --validate=strict -f pod.yaml -o json").success();
    let pod = &serde_json::from_str::<Value>(&stored).unwrap()["spec"];
    assert_eq!(pod["initContainers"][1]["restartPolicy"], "Always");
    assert_eq!(pod["automountServiceAccountToken"], false);
    let share = json!([{"name": "share", "mountPath": "/run/standin", "readOnly": true}]);
    assert_eq!(pod["containers"][0]["volumeMounts"], share);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Podman: run .ci/containers"]
async fn in_the_pod_only_standin_gets_out_and_it_can_be_probed_and_scraped() {
    let upstream = Upstream::start().await;
    let (outside, _offer) = offer_outside(upstream.port()).await;
    let datagrams = std::net::UdpSocket::bind(outside).unwrap();
    let machine = with_podman(User::Root);
    build(&machine);
    import(&machine, "docker.io/library/standin-firewall", &["/usr/sbin/nft"]);
    import(&machine, "docker.io/library/my-agent", &["/usr/bin/curl", "/usr/sbin/nft"]);

    let mut pod: Value = serde_yaml::from_str(&manifest()).unwrap();
    let spec = &mut pod["spec"];
    // Podman has no native sidecars, so here it is an ordinary container, which the agent waits for.
    let mut standin = spec["initContainers"].as_array_mut().unwrap().pop().unwrap();
    let probes = ["startupProbe", "readinessProbe", "livenessProbe"];
    let probes = probes.map(|probe| standin.as_object_mut().unwrap().remove(probe).unwrap());
    standin["env"].as_array_mut().unwrap().extend([
        json!({"name": "STANDIN_UPSTREAM_PROXY", "value": format!("http://{outside}")}),
        json!({"name": "STANDIN_UPSTREAM_CA", "value": "/var/lib/standin/keys/roots"}),
    ]);
    let entry_point = spec["containers"][0]["command"].clone();
    spec["containers"][0]["command"] = json!(["sleep"]);
    spec["containers"][0]["args"] = json!(["600"]);
    spec["containers"].as_array_mut().unwrap().push(standin);
    // Its volumes differ too, so these are laid out as the kubelet would.
    machine.write("keys/anthropic", KEY);
    machine.write("keys/roots", &pki::ca_pem());
    machine.bare("mkdir -m 777 state share").success();
    for volume in spec["volumes"].as_array_mut().unwrap() {
        let name = volume["name"].as_str().unwrap();
        *volume = json!({"name": name, "hostPath": {"path": machine.path(name)}});
    }
    machine.write("pod.yaml", &pod.to_string());
    machine.bare("podman kube play pod.yaml").success();

    let address = "podman inspect -f '{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}' agent-standin";
    let address = machine.bare(address).success();
    let get = |port: &Value, path: &str| {
        machine.bare(&format!("curl -sf http://{}:{port}{path}", address.trim()))
    };
    for probe in probes.iter().map(|probe| &probe["httpGet"]) {
        let path = probe["path"].as_str().unwrap();
        eventually(path, || get(&probe["port"], path).status == Some(0));
    }

    let as_user = |user: &str, script: &str| {
        let mut words = vec!["podman", "exec", "--user", user, "agent-agent"];
        words.extend(entry_point.as_array().unwrap().iter().map(|word| word.as_str().unwrap()));
        ran(&mut machine.command(&[&words[..], &["sh", "-c", script]].concat()))
    };
    assert_eq!(as_user("1000", CALL).success(), "welcome");
    let scraped: Value =
        pod["metadata"]["annotations"]["prometheus.io/port"].as_str().unwrap().parse().unwrap();
    assert!(
        get(&scraped, "/metrics")
            .success()
            .contains("standin_injections_total{service=\"anthropic\"} 1")
    );

    for address in [format!("{} {}", outside.ip(), outside.port()), "127.0.0.1 9090".into()] {
        let dial = format!("nc -w 3 {address} -e true");
        assert_ne!(as_user("1000", &dial).status, Some(0), "{address}");
        as_user("65532", &dial).success();
    }
    for (user, name) in [("1000", "agent"), ("65532", "standin")] {
        as_user(user, &format!("timeout 1 nslookup {name}.example {outside}"));
    }
    let mut query = [0; 512];
    datagrams.set_nonblocking(true).unwrap();
    datagrams.recv(&mut query).unwrap();
    assert!(
        String::from_utf8_lossy(&query).contains("standin"),
        "the first query is not the agent's"
    );

    assert!(as_user("1000", "/usr/sbin/nft flush ruleset").stderr.contains("not permitted"));
    let search = "env | cat - /run/standin/* /var/lib/standin/keys/* | grep -c made-up";
    assert_eq!(as_user("1000", search).stdout, "0\n");
}

fn manifest() -> String {
    std::fs::read_to_string(format!("{REPOSITORY}/deploy/kubernetes.yaml")).unwrap()
}
