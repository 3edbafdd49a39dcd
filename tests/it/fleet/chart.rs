//! `deploy/chart` and `deploy/agent-job.yaml`, on a real API server whose controllers make the pods.

use std::{fs::File, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use super::cluster::Cluster;
use crate::harness::{Origin, Ran, SECRET, Scratch, Speaks, binary, eventually, pki};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy");
const GATEWAYS: &str = "app.kubernetes.io/component=gateway";
const QUOTA: &str = "--hard=requests.cpu=4,requests.memory=8Gi,limits.cpu=16,limits.memory=16Gi";
/// The Prometheus Operator's kind, with none of its schema.
const SERVICE_MONITORS: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: servicemonitors.monitoring.coreos.com }
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: { kind: ServiceMonitor, plural: servicemonitors }
  versions:
    - name: v1
      served: true
      storage: true
      schema: { openAPIV3Schema: { type: object, x-kubernetes-preserve-unknown-fields: true } }
";

/// A cluster with the namespaces `standin` and `agents`, each `restricted` and under a quota.
struct Strict {
    _controllers: Child,
    cluster: Cluster,
}

impl Strict {
    async fn start() -> Self {
        let cluster = Cluster::start().await;
        let log = File::create(cluster.scratch.path("controllers.log")).unwrap();
        let line = "--kubeconfig .kube/config --leader-elect=false --secure-port 0 \
                    --root-ca-file certificates/apiserver.crt";
        let mut controllers = cluster.command("kube-controller-manager");
        let _controllers = controllers.args(line.split_whitespace()).stderr(log).spawn().unwrap();
        let strict = Self { _controllers, cluster };
        for namespace in ["standin", "agents"] {
            let level = "pod-security.kubernetes.io/enforce=restricted";
            strict.kubectl(&format!("create namespace {namespace}")).await.success();
            strict.kubectl(&format!("label namespace {namespace} {level}")).await.success();
            strict.kubectl(&format!("-n {namespace} create quota all {QUOTA}")).await.success();
            eventually("the quota to be in force", async || {
                let quota = strict.get(&format!("-n {namespace} quota all")).await;
                quota["status"]["used"].is_object().then_some(())
            })
            .await;
        }
        strict
    }

    async fn kubectl(&self, line: &str) -> Ran {
        let words = line.split(' ').map(|word| word.replace("DEPLOY", DEPLOY));
        Ran::of(self.cluster.command("kubectl").args(words)).await
    }

    async fn get(&self, line: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get -o json {line}")).await.success()).unwrap()
    }

    async fn helm(&self, line: &str) -> String {
        let words = line.split(' ').map(|word| word.replace("DEPLOY", DEPLOY));
        Ran::of(self.cluster.command("helm").args(["-n", "standin"]).args(words)).await.success()
    }

    async fn install(&self, values: &Value) -> String {
        self.cluster.scratch.write("values.json", values.to_string());
        self.helm("upgrade --install standin DEPLOY/chart --values values.json").await
    }

    /// Waits until the controllers have made so many, which admission lets only good ones be.
    async fn pods(&self, namespace: &str, label: &str, count: usize) -> Vec<Value> {
        eventually("the pods to be admitted", async || {
            tokio::time::sleep(std::time::Duration::from_millis(300)).await;
            let events = self.kubectl(&format!("-n {namespace} get events")).await.success();
            assert!(!events.contains("violates") && !events.contains("must specify"), "{events}");
            let found = self.get(&format!("-n {namespace} pods -l {label}")).await;
            found["items"].as_array().filter(|pods| pods.len() == count).cloned()
        })
        .await
    }

    /// What the kubelet would run for a container, with its files laid out under `root`.
    async fn command(&self, pod: &Value, container: &Value, root: &str) -> Command {
        let (scratch, namespace) = (&self.cluster.scratch, text(&pod["metadata"]["namespace"]));
        for mount in list(&container["volumeMounts"]) {
            let volume = list(&pod["spec"]["volumes"]).find(|it| it["name"] == mount["name"]);
            let folder = format!("{root}{}", text(&mount["mountPath"]));
            std::fs::create_dir_all(scratch.path(&folder)).unwrap();
            for (name, contents) in self.files(pod, volume.unwrap()).await {
                scratch.write(&format!("{folder}/..data/{name}"), contents);
                let link = scratch.path(&folder).join(&name);
                std::os::unix::fs::symlink(Path::new("..data").join(name), link).unwrap();
            }
        }
        let under_root = format!("={}/", scratch.path(root).display());
        let mut args =
            Vec::from_iter(list(&container["args"]).map(|it| text(it).replace("=/", &under_root)));
        for variable in container["env"].as_array().into_iter().flatten() {
            let from = &variable["valueFrom"]["configMapKeyRef"];
            let map = self.get(&format!("-n {namespace} configmap {}", text(&from["name"]))).await;
            let (name, value) =
                (format!("$({})", text(&variable["name"])), &map["data"][text(&from["key"])]);
            args.iter_mut().for_each(|arg| *arg = arg.replace(&name, text(value)));
        }
        let mut command = scratch.command(binary());
        let image = include_str!("../../../deploy/Dockerfile").split_whitespace();
        for setting in image.filter(|word| word.starts_with("STANDIN_")) {
            let setting = setting.replace("=/", &under_root);
            command.envs(setting.split_once('='));
        }
        command.args(args).stderr(File::create(scratch.path(&format!("{root}.log"))).unwrap());
        command.stdout(File::create(scratch.path(&format!("{root}.out"))).unwrap());
        command
    }

    async fn files(&self, pod: &Value, volume: &Value) -> Vec<(String, Vec<u8>)> {
        let [namespace, name] = ["namespace", "name"].map(|key| text(&pod["metadata"][key]));
        let data = async |kind, name: &Value| {
            let found = self.get(&format!("-n {namespace} {kind} {}", text(name))).await;
            found["data"].as_object().cloned().unwrap_or_default().into_iter()
        };
        if let Some(name) = volume.pointer("/configMap/name") {
            data("configmap", name).await.map(|(name, it)| (name, text(&it).into())).collect()
        } else if let Some(name) = volume.pointer("/secret/secretName") {
            let decoded = |it: Value| BASE64_STANDARD.decode(text(&it)).unwrap();
            data("secret", name).await.map(|(name, it)| (name, decoded(it))).collect()
        } else if let Some(token) = volume.pointer("/projected/sources/0/serviceAccountToken") {
            let account = text(&pod["spec"]["serviceAccountName"]);
            let audience = token["audience"].as_str().map(|it| format!(" --audience={it}"));
            let line = format!(
                "-n {namespace} create token {account} --bound-object-kind=Pod --bound-object-name={name}{}",
                audience.unwrap_or_default()
            );
            vec![(text(&token["path"]).into(), self.kubectl(&line).await.success().into())]
        } else {
            Vec::new()
        }
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("not text: {value}"))
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap().iter()
}

/// The manual's first example.
fn example() -> Value {
    let manual = include_str!("../../../docs/kubernetes.md");
    serde_yaml::from_str(manual.split("```yaml").nth(1).unwrap().split("```").next().unwrap())
        .unwrap()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs an API server and Helm: run .ci/fleet"]
async fn every_pod_is_restricted_and_under_quota_and_an_upgrade_keeps_what_sandboxes_hold() {
    let strict = Strict::start().await;
    let sidecar = strict.kubectl("-n agents apply -f DEPLOY/kubernetes.yaml").await;
    assert!(sidecar.failure(1).contains("violates PodSecurity"));
    strict.cluster.scratch.write("monitors.yaml", SERVICE_MONITORS);
    strict.kubectl("apply -f monitors.yaml").await.success();
    strict.kubectl("wait --for condition=Established -f monitors.yaml").await.success();
    strict.kubectl("create service clusterip taken --tcp=1 --clusterip=10.96.0.11").await.success();

    let mut values = example();
    values["serviceMonitor"] = json!({"enabled": true});
    values["autoscaling"] = json!({"enabled": true});
    values["counters"] = json!({"url": "rediss://store", "passwordSecret": "a", "caSecret": "b"});
    strict.install(&values).await;
    strict.pods("standin", GATEWAYS, 2).await;
    strict.get("-n standin pdb,hpa,servicemonitor,networkpolicy standin-gateway").await;
    strict.kubectl("-n agents apply --validate=strict -f DEPLOY/agent-job.yaml").await.success();
    strict.pods("agents", "job-name=coder", 1).await;
    strict.cluster.scratch.write("tests.yaml", strict.helm("get hooks standin").await);
    assert_eq!(strict.kubectl("create -f tests.yaml").await.success().lines().count(), 2);

    let only = &strict.get("-n agents networkpolicy standin-gateway-only").await["spec"];
    assert_eq!((&only["podSelector"], &only["ingress"]), (&json!({}), &Value::Null));
    assert_eq!(only["policyTypes"], json!(["Ingress", "Egress"]));
    let [egress] = &only["egress"].as_array().unwrap()[..] else { panic!("{only}") };
    assert_eq!(egress["ports"], json!([{"protocol": "TCP", "port": 19998}]));
    let may =
        "auth can-i --as system:serviceaccount:standin:standin-gateway -n standin get secrets";
    assert_eq!(strict.kubectl(may).await.stdout, "no\n");

    let held = async || {
        let names =
            "secret/standin-gateway-ca secret/standin-gateway-seed secret/standin-gateway-tls";
        let secrets = strict.get(&format!("-n standin {names}")).await;
        let told = strict.get("-n agents configmap standin-gateway").await;
        Vec::from_iter(list(&secrets["items"]).chain([&told]).map(|it| it["data"].clone()))
    };
    let template = async || {
        strict.get("-n standin deployment standin-gateway").await["spec"]["template"].clone()
    };
    let (first, pods) = (held().await, template().await);
    assert_eq!(first[3]["url"], "https://10.96.0.12:19998");
    strict.kubectl("delete service taken").await.success();
    values["tenants"]["coder"]["policy"]["allow"] = json!(["docs.example"]);
    strict.install(&values).await;
    assert_eq!((&held().await, template().await), (&first, pods));
    strict.helm("uninstall standin").await;
    values["service"] = json!({"clusterIP": "10.96.0.12"});
    strict.install(&values).await;
    assert_eq!(held().await, first);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs an API server and Helm: run .ci/fleet"]
async fn the_pods_command_lines_and_files_start_a_gateway_that_the_job_can_use() {
    let (strict, origin) = (Strict::start().await, Origin::start(Speaks::Http1).await);
    let (scratch, host) = (&strict.cluster.scratch, origin.authority());
    let keys =
        format!("--from-literal=ANTHROPIC_API_KEY={SECRET}-other --from-literal=API_KEY={SECRET}");
    strict.kubectl(&format!("-n standin create secret generic coder-keys {keys}")).await.success();
    let mut values = example();
    let policy = &mut values["tenants"]["coder"]["policy"];
    policy["credentials"] = json!([{"service": "api", "env": "API_KEY", "inject": [host]}]);
    policy["allow_private"] = json!(["127.0.0.1"]);
    let as_saved =
        "\u{feff}clients:\r\n  - service_account: agents/reader\r\nallow: [docs.example]\r\n";
    values["tenants"]["reader"] = json!({"policy": as_saved});
    values["upstreamCA"] = pki::ca_pem().into();
    values["counters"] = json!({"url": ""});
    assert!(strict.install(&values).await.contains("WARNING: a tenant has a rate or a budget"));
    strict.kubectl("-n agents apply -f DEPLOY/agent-job.yaml").await.success();

    // With no node, the Service's address goes on this network's loopback.
    let service = strict.get("-n standin service standin-gateway").await;
    let address = ["address", "replace", text(&service["spec"]["clusterIP"]), "dev", "lo"];
    Ran::of(scratch.command("ip").args(address)).await.success();
    let pod = strict.pods("standin", GATEWAYS, 2).await.remove(0);
    let mut gateway = strict.command(&pod, &pod["spec"]["containers"][0], "gateway").await;
    let _gateway = (gateway.env("STANDIN_KUBE_API", "https://127.0.0.1:6443"))
        .env("STANDIN_KUBE_CA", "certificates/apiserver.crt")
        .env(
            "STANDIN_KUBE_TOKEN_FILE",
            "gateway/var/run/secrets/kubernetes.io/serviceaccount/token",
        )
        .spawn()
        .unwrap();
    let pod = strict.pods("agents", "job-name=coder", 1).await.remove(0);
    let mut join = strict.command(&pod, &pod["spec"]["initContainers"][0], "join").await;
    let _join = join.env("STANDIN_LISTEN", "19999").env("STANDIN_METRICS", "9091").spawn().unwrap();

    let logs = || scratch.read("gateway.log") + &scratch.read("join.log");
    let is_ready = async |port| scratch.run(&["health", "--metrics", port]).await.status == Some(0);
    eventually("both to be ready", async || {
        assert!(!logs().contains("error"), "{}", logs());
        (is_ready("9090").await && is_ready("9091").await).then_some(())
    })
    .await;
    assert!(logs().contains("tenants: 2"), "{}", logs());
    std::fs::create_dir(scratch.path("join/run")).unwrap();
    let [share, seen] =
        ["join/var/lib/standin/share", "join/run/standin"].map(|it| scratch.path(it));
    std::os::unix::fs::symlink(share, seen).unwrap();
    let call = format!(
        ". join/run/standin/env.sh; curl -sS --noproxy '' -H \"authorization: Bearer $API_KEY\" https://{host}; env"
    );
    let shown = Ran::of(scratch.command("sh").args(["-ec", &call])).await.success();
    assert!(
        shown.starts_with("ok") && shown.contains("ANTHROPIC_API_KEY=") && !shown.contains(SECRET)
    );
    assert_eq!(origin.last().header("authorization"), Some(&*format!("Bearer {SECRET}")));
    let client = format!("agents/coder/{}", text(&pod["metadata"]["name"]));
    let is_audited = async || scratch.read("gateway.out").contains(&client).then_some(());
    eventually("the pod's name in the audit log", is_audited).await;
}

#[tokio::test]
#[ignore = "needs Helm: run .ci/fleet"]
async fn a_mistake_in_the_values_is_named_with_its_fix() {
    let (scratch, chart) = (Scratch::new(), format!("{DEPLOY}/chart"));
    scratch.write("values.json", example().to_string());
    let helm = async |verb: &str, set: &str| {
        let mut helm = scratch.command("helm");
        helm.args(verb.split(' ')).args([&chart, "-n", "standin", "-f", "values.json"]);
        Ran::of(helm.args(["--set", "service.clusterIP=fd00:10:96::20", "--set", set])).await
    };
    helm("lint --strict", "replicas=3").await.success();
    let rendered = helm("template standin", "replicas=3").await.success();
    let image = format!("standin:v{}", env!("CARGO_PKG_VERSION"));
    assert!(
        rendered.contains(&image)
            && include_str!("../../../deploy/agent-job.yaml").contains(&image)
    );
    assert!(
        rendered.contains("https://[fd00:10:96::20]:19998") && rendered.contains("=[::]:19998")
    );

    for (set, expected) in [
        ("replica=3", "'replica' not allowed"),
        ("tenants.Other.policy=a", "Other"),
        ("tenants.other.keysSecret=a", "policy"),
        ("tenants.other.policy=a: b: c", "tenants.other.policy is not a policy file"),
        ("tenants.other.policy.allow[0]=a.example", "needs a list of clients"),
        ("agents.namespaces[0]=others", "add it to agents.namespaces"),
        ("agents.namespaces[0]=standin", "run agents in another namespace"),
        ("service.clusterIP=", "set service.clusterIP"),
        ("counters.url=store:6379", "must be like redis://"),
        ("counters.url=redis://:hunter2@store", "counters.passwordSecret"),
        ("tls.existingSecret=mine", "tls.existingSecret and tls.ca go together"),
    ] {
        let message = helm("template standin", set).await.failure(1);
        assert!(message.contains(expected) && !message.contains("hunter2"), "{set}: {message}");
    }
}
