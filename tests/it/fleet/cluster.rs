//! A real API server with its etcd, and no nodes. It takes the usual ports, so one runs at a time.

use std::{fs::File, time::Duration};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::process::{Child, Command};

use crate::harness::{Ran, Scratch, eventually};

const URL: &str = "https://127.0.0.1:6443";
const CA: &str = "certificates/apiserver.crt";

pub struct Cluster {
    /// The administrator's home, with `.kube/config`. `accounts.pem` in it signs the tokens.
    pub scratch: Scratch,
    server: Child,
    etcd: Child,
}

impl Cluster {
    #[allow(clippy::disallowed_methods)]
    pub async fn start() -> Self {
        std::env::var("SUITE_PATH").expect("run this through .ci/fleet, in a network of its own");
        let scratch = Scratch::new();
        let keys = "openssl genrsa -out accounts.pem 2048";
        Ran::of(scratch.command("sh").args(["-c", keys])).await.success();
        scratch.write("tokens", "made-up,admin,admin,system:masters\n");
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": URL, "certificate-authority": scratch.path(CA)}}],
            "users": [{"name": "admin", "user": {"token": "made-up"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        });
        scratch.write(".kube/config", config.to_string());

        let start = |line: &str| {
            let words = Vec::from_iter(line.split_whitespace());
            let log = File::create(scratch.path(&format!("{}.log", words[0]))).unwrap();
            scratch.command(words[0]).args(&words[1..]).stderr(log).spawn().unwrap()
        };
        let etcd = start("etcd --unsafe-no-fsync");
        let server = start(&format!(
            "kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certificates
             --bind-address 127.0.0.1 --advertise-address 10.255.0.1 --endpoint-reconciler-type none
             --service-cluster-ip-range 10.96.0.0/24 --token-auth-file tokens
             --authorization-mode RBAC --service-account-issuer {URL}
             --service-account-jwks-uri {URL}/openid/v1/jwks
             --service-account-key-file accounts.pem --service-account-signing-key-file accounts.pem"
        ));
        let mut cluster = Self { scratch, server, etcd };
        for path in ["/readyz", "/api/v1/namespaces/default"] {
            eventually("the API server", async || {
                let log = cluster.scratch.read("kube-apiserver.log");
                assert!(cluster.server.try_wait().unwrap().is_none(), "it ended: {log}");
                tokio::time::sleep(Duration::from_millis(300)).await;
                (cluster.kubectl(&["get", "--raw", path]).await.status == Some(0)).then_some(())
            })
            .await;
        }
        cluster
    }

    /// A program such as `helm`, as the cluster's administrator.
    pub fn command(&self, program: &str) -> Command {
        self.scratch.command(program)
    }

    pub async fn kubectl(&self, arguments: &[&str]) -> Ran {
        Ran::of(self.command("kubectl").args(arguments)).await
    }

    /// Makes a service account, and its namespace if need be.
    pub async fn account(&self, namespace: &str, name: &str) {
        self.kubectl(&["create", "namespace", namespace]).await;
        self.kubectl(&["-n", namespace, "create", "serviceaccount", name]).await.success();
    }

    /// Nothing runs it, but a token can be bound to it.
    pub async fn pod(&self, namespace: &str, account: &str, name: &str) {
        let spec = format!("--overrides={}", json!({"spec": {"serviceAccountName": account}}));
        self.kubectl(&["-n", namespace, "run", name, "--image=agent", &spec]).await.success();
    }

    /// A token for the audience `standin`, as the kubelet would ask for one.
    pub async fn token(&self, namespace: &str, account: &str, pod: Option<&str>) -> String {
        let mut words = vec!["-n", namespace, "create", "token", account, "--audience=standin"];
        words.extend(
            pod.iter().flat_map(|pod| ["--bound-object-kind=Pod", "--bound-object-name", pod]),
        );
        self.kubectl(&words).await.success().trim().to_owned()
    }

    /// Makes an account that may only review tokens, and gives the options for a gateway to use it.
    pub async fn gateway_flags(&self) -> Vec<String> {
        let token = self.scratch.path("reviewer.token");
        if !token.exists() {
            self.account("reviewing", "gateway").await;
            let bind = "create clusterrolebinding reviewing --clusterrole=system:auth-delegator \
                        --serviceaccount=reviewing:gateway";
            self.kubectl(&Vec::from_iter(bind.split_whitespace())).await.success();
            let made = self.kubectl(&["-n", "reviewing", "create", "token", "gateway"]).await;
            self.scratch.write("reviewer.token", made.success());
        }
        vec![
            format!("--kube-api={URL}"),
            format!("--kube-ca={}", self.scratch.path(CA).display()),
            format!("--kube-token-file={}", token.display()),
        ]
    }

    /// With STOP the API server hangs, and with CONT it goes on.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.server.id().unwrap() as i32).unwrap(), signal).unwrap();
    }
}

/// The next test needs the ports.
impl Drop for Cluster {
    fn drop(&mut self) {
        for child in [&mut self.server, &mut self.etcd] {
            let _ = child.start_kill();
            while matches!(child.try_wait(), Ok(None)) {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }
}
