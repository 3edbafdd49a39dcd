//! Under `run`, the clients that no variable reaches trust the CA too. All run as an ordinary user.

use http::Response;

use super::{PROGRAMS, typed};
use crate::{
    harness::{Corporate, Origin, Ran, Speaks, body, pki},
    run::machine::{Machine, User},
};

const URL: &str = "https://docs.acme.example/";
/// As an agent starts an MCP server. This Node would seek its settings where only root may look.
const CLEARED: &str = "env -i PATH=\"$PATH\" HOME=\"$HOME\" OPENSSL_CONF=/dev/null";

/// A suite's programs need the libraries beside them, which are in a folder that `run` empties.
fn shown(machine: &Machine) -> Vec<&str> {
    let (_, path) = &machine.variables[0];
    let prefix =
        path.split_once("/bin:").map(|(prefix, _)| prefix).filter(|it| it.starts_with("/run"));
    prefix.into_iter().flat_map(|prefix| ["--show", prefix]).collect()
}

/// Runs the script where every host leads to one mock, whose reply npm can read too.
async fn confined(machine: &Machine, script: &str) -> Ran {
    const PACKAGE: &str = r#"{"name": "welcome", "dist-tags": {"latest": "1.0.0"},
        "versions": {"1.0.0": {"name": "welcome", "version": "1.0.0"}}}"#;
    let reply = |_: &_| -> Response<_> { typed("application/json", body(PACKAGE)) };
    let origin = Origin::replying(Speaks::Http2, reply).await;
    let corporate = Corporate::before(&origin).await;
    machine.write("../roots.pem", &pki::ca_pem());
    let url = corporate.url();
    let upstream = ["--upstream-proxy", &url, "--upstream-ca", "../roots.pem"];
    let flags = [&upstream[..], &["--allow", "docs.acme.example"], &shown(machine)].concat();
    tokio::task::block_in_place(|| machine.confined(&flags, script))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_child_with_no_variables_trusts_the_ca() {
    let machine = Machine::new(User::Ordinary);
    let stores = "ls -R /etc/ssl/certs/ | cksum; cat /etc/ssl/certs/* 2>/dev/null | cksum; ls -A ~";
    machine.write("../roots.pem", "");
    machine.confined(&[], "true").success();
    let before = machine.bare(stores).success();
    let urlopen =
        |context| format!("import ssl, urllib.request as u; u.urlopen('{URL}', context={context})");
    let script = format!(
        "set -e
        env -i /usr/bin/curl -fsS {URL}
        env -i /usr/bin/git ls-remote {URL} 2>&1 | grep -i certificate && exit 1
        env -i /usr/bin/git ls-remote {URL} 2>&1 | grep 'is this a git repository'
        env -i /usr/bin/python3 -c \"{}\"
        env -i /usr/bin/python3 -c \"{}\"",
        urlopen("None"),
        urlopen("ssl.create_default_context(capath='/etc/ssl/certs')"),
    );
    assert!(confined(&machine, &script).await.success().contains("welcome"));
    assert_eq!(machine.bare(stores).success(), before);
}

#[test]
fn a_version_managers_shim_gets_the_bundle_and_still_finds_the_systems_runtime() {
    let mut machine = Machine::new(User::Ordinary);
    machine.write(
        "shims/python3",
        "#!/bin/sh\nPATH=$(echo \"$PATH\" | sed 's,[^:]*/shims:,,') exec python3 \"$@\"",
    );
    machine.bare("chmod +x shims/python3").success();
    let shims = machine.path("shims");
    machine.variables[0].1.insert_str(0, &format!("{}:", shims.display()));
    let script = "env -i PATH=\"$PATH\" timeout 20 python3 -c 'import os; print(os.environ[\"SSL_CERT_FILE\"])'";
    assert_eq!(machine.confined(&[], script).success(), "/run/standin/bundle.pem\n");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Node, Python's packages, wget and Java: run .ci/clients"]
async fn a_runtime_with_roots_of_its_own_trusts_the_ca_when_started_as_an_mcp_server_is() {
    let machine = Machine::isolated(User::Ordinary);
    let java = std::fs::read_to_string(format!("{PROGRAMS}/Fetch.java")).unwrap();
    machine.write("Fetch.java", &java);
    for client in [
        format!("node -e 'fetch(\"{URL}\").then(r => r.text()).then(console.log)'"),
        format!("python3 -c 'import requests; print(requests.get(\"{URL}\").text)'"),
        format!("python3 -c 'import httpx; print(httpx.get(\"{URL}\").text)'"),
        format!("wget -qO- {URL}"),
        format!("API_KEY=none java Fetch.java {URL}"),
    ] {
        let script = format!("{CLEARED} {client}");
        assert!(confined(&machine, &script).await.success().contains("welcome"), "{client}");
    }
    let odd =
        "env OPENSSL_CONF=/dev/null 'npm_config_@a:b=c' node -p 'process.env[\"npm_config_@a:b\"]'";
    assert_eq!(confined(&machine, odd).await.success(), "c\n");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs npm: run .ci/clients"]
async fn npm_trusts_the_ca_beside_its_own_cafile() {
    let machine = Machine::isolated(User::Ordinary);
    machine.write("package.json", "{}");
    machine.write("company.pem", &pki::ca_pem());
    machine.write(".npmrc", &format!("cafile=company.pem\nregistry={URL}\nfetch-retries=0\n"));
    let view = "npm view welcome version";
    let script = format!("OPENSSL_CONF=/dev/null {view} && {CLEARED} {view}");
    assert_eq!(confined(&machine, &script).await.success(), "1.0.0\n1.0.0\n");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium: run .ci/clients"]
async fn chromium_trusts_the_ca_and_the_persons_database_is_unchanged() {
    let chromium = format!(
        "chromium --headless --no-sandbox --disable-gpu --disable-background-networking \
         --user-data-dir=/tmp/profile --dump-dom {URL}"
    );
    let databases = "find ~ -path '*pki*' -print -type f -exec cksum {} +";
    for folder in [None, Some("~/.pki/nssdb"), Some("~/.local/share/pki/nssdb")] {
        let machine = Machine::isolated(User::Ordinary);
        if let Some(folder) = folder {
            let make =
                format!("mkdir -p {folder} && cd {folder} && certutil -N -d . --empty-password");
            machine.bare(&make).success();
        }
        let before = machine.bare(databases).success();
        // The first start sets the database up, and the second meets what that left.
        let ran = confined(&machine, &format!("{chromium} && {chromium}")).await;
        assert_eq!(ran.stdout.matches("dist-tags").count(), 2, "{folder:?}: {}", ran.stderr);
        assert_eq!(machine.bare(databases).success(), before);
    }
}

#[test]
#[ignore = "needs boto3 and the AWS CLI: run .ci/clients"]
fn an_aws_client_gets_the_region_of_a_profile_that_it_cannot_read() {
    let mut machine = Machine::isolated(User::Ordinary);
    machine.write("../.aws/config", "[profile work]\nregion = eu-west-3\n");
    machine.variables.push(("AWS_PROFILE", "work".into()));
    let script = "python3 -c 'import boto3; print(boto3.Session().region_name)' && \
        AWS_ACCESS_KEY_ID=a AWS_SECRET_ACCESS_KEY=b python3 $(command -v aws) s3 presign s3://bucket/key";
    let printed = machine.confined(&shown(&machine), script).success();
    assert!(printed.starts_with("eu-west-3\nhttps://bucket.s3.eu-west-3."), "{printed}");
}
