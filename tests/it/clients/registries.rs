//! Package managers, each installing a package from a private registry.

use std::path::Path;

use http::Response;

use super::{Lab, REASON, injecting, typed};
use crate::harness::{Body, Seen, body};

const HOST: &str = "registry.example";

/// Answers from the files that `registry.py` laid out.
pub fn served(root: &Path, seen: &Seen) -> Response<Body> {
    let path = seen.uri.path().trim_start_matches('/').replace("%2f", "/");
    let (file, content_type) = match path.ends_with('/') {
        true => (path + "index.html", "text/html"),
        false => (path, "application/octet-stream"),
    };
    match std::fs::read(root.join(file)) {
        Ok(content) => typed(content_type, body(content)),
        Err(_) => Response::builder().status(404).body(body("")).unwrap(),
    }
}

/// Installs a package that prints `hello`, and runs it.
async fn installs(script: &str, of_refusal: &str) {
    let setup = injecting(HOST);
    let root = setup.scratch.path("registry");
    let lab = Lab::demanding_key(setup, move |seen| served(&root, seen));
    let lab = lab.await;
    lab.run(HOST, r#"python3.13 "$programs/registry.py" registry https://$host"#).await.success();
    assert_eq!(lab.check(HOST, script, of_refusal).await, "hello\n");
}

#[tokio::test]
#[ignore = "run .ci/clients"]
async fn pip() {
    let script = "
        python3.13 -m pip install --quiet --target . --index-url https://agent:$API_KEY@$host/simple greeting
        python3.13 -m greeting";
    installs(script, "No matching distribution").await;
}

#[tokio::test]
#[ignore = "run .ci/clients"]
async fn uv() {
    let script = "
        uv pip install --python python3.13 --target . --index-url https://agent:$API_KEY@$host/simple greeting
        python3.13 -m greeting";
    installs(script, "403 Forbidden").await;
}

#[tokio::test]
#[ignore = "run .ci/clients"]
async fn npm() {
    let script = r#"
        echo "//$host/:_authToken=$API_KEY" >.npmrc
        npm install --prefix app --registry https://$host/npm/ @acme/greeting >&2
        node app/node_modules/@acme/greeting"#;
    installs(script, REASON).await;
}

#[tokio::test]
#[ignore = "run .ci/clients"]
async fn cargo() {
    // rustup's `cargo` finds no toolchain from a scratch home.
    let toolchain = Path::new(env!("CARGO")).parent().unwrap().display();
    let script = format!(
        r#"
        export PATH="{toolchain}:$PATH" CARGO_REGISTRY_GLOBAL_CREDENTIAL_PROVIDERS=cargo:token
        export CARGO_REGISTRIES_ACME_INDEX=sparse+https://$host/cargo/ CARGO_REGISTRIES_ACME_TOKEN=$API_KEY
        cargo install --registry acme --root . greeting
        bin/greeting"#
    );
    installs(&script, REASON).await;
}
