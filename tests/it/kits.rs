//! Docker Sandboxes kits, served. How each version is read is tested beside the reader.

use base64::prelude::*;
use http::{Response, request::Builder};

use crate::harness::{Corporate, Got, Origin, Ran, SECRET, Setup, Speaks, Standin, body, get};

const KIT: &str = include_str!("kits/coder.yaml");

fn with_kit() -> Setup {
    let setup = Setup::new();
    setup.scratch.write("coder/coder.yaml", KIT);
    setup.args(&["-p", "./coder"])
}

/// Every host leads to one origin, which says the secret.
async fn start(setup: Setup) -> (Standin, Origin, Corporate) {
    let origin = Origin::replying(Speaks::Http1, |_| Response::new(body(SECRET))).await;
    let corporate = Corporate::before(&origin).await;
    (setup.args(&["--upstream-proxy", &corporate.url()]).start().await, origin, corporate)
}

async fn send(standin: &Standin, host: &str, request: Builder) -> Got {
    standin.client_of(&format!("{host}:443"), Speaks::Http1).await.send(request).await
}

#[tokio::test]
async fn a_providers_key_needs_no_grant_and_replaces_whatever_was_sent() {
    let (standin, origin, corporate) = start(with_kit().env("ANTHROPIC_API_KEY", SECRET)).await;
    let placeholder = standin.variable("ANTHROPIC_API_KEY").unwrap();
    assert!(placeholder.contains("standin") && !standin.shared("env").contains(SECRET));
    assert_eq!(standin.variable("ZAI_API_KEY"), None);
    assert_eq!(standin.variable("CODER_DOCS").unwrap(), "docs.example");
    for sent in [&placeholder, "proxy-managed", "an-outsiders-key", ""] {
        let got = send(&standin, "api.anthropic.com", get("/").header("x-api-key", sent)).await;
        assert_eq!((got.status, got.text()), (200, &*"*".repeat(SECRET.len())));
        assert_eq!(origin.last().header("x-api-key"), Some(SECRET));
    }
    assert_eq!(
        send(&standin, "other.example", get("/")).await.outcome(),
        (403, "host_not_allowed")
    );
    assert!(corporate.targets().iter().all(|target| target == "api.anthropic.com:443"));
}

#[tokio::test]
async fn an_ungranted_host_gets_no_secret_and_cannot_probe_the_mask() {
    let setup = with_kit().env("ZAI_API_KEY", "zai-key").env("ANTHROPIC_API_KEY", SECRET);
    let (standin, origin, _corporate) = start(setup).await;
    let warning = "the kit would send ZAI_API_KEY to zai.example, and the built-in policy `zai` sends \
        it to api.z.ai: if you trust that host, pass --grant zai=zai.example";
    assert!(standin.log().contains(warning), "{}", standin.log());
    let placeholder = standin.variable("ANTHROPIC_API_KEY").unwrap();
    for (name, value) in [("authorization", "Bearer proxy-managed"), ("x-api-key", &placeholder)] {
        let got = send(&standin, "zai.example", get("/").header(name, value)).await;
        assert_eq!(got.outcome(), (403, "secret_unavailable"));
    }
    assert!(origin.seen().is_empty());
    assert_eq!(send(&standin, "zai.example", get("/")).await.text(), SECRET);
    assert_eq!(
        (origin.last().header("authorization"), origin.last().header("x-api-key")),
        (None, None)
    );
}

#[tokio::test]
async fn a_grant_lets_the_secret_go_even_with_no_variable_in_the_sandbox() {
    let setup =
        with_kit().env("ZAI_API_KEY", "zai-key").env("STANDIN_SECRET_MY_FORGE", "forge-key");
    let (standin, origin, _corporate) =
        start(setup.args(&["--grant", "zai=zai.example,my-forge"])).await;
    send(&standin, "zai.example", get("/")).await;
    assert_eq!(origin.last().header("authorization"), Some("Bearer zai-key"));
    send(&standin, "forge.example", get("/")).await;
    let basic = format!("Basic {}", BASE64_STANDARD.encode("me:forge-key"));
    assert_eq!(origin.last().header("authorization"), Some(&*basic));
}

#[cfg(feature = "aws")]
#[tokio::test]
async fn an_aws_rule_signs_anew_for_bedrock_alone() {
    let setup =
        with_kit().env("AWS_ACCESS_KEY_ID", "AKIDMADEUP").env("AWS_SECRET_ACCESS_KEY", SECRET);
    let (standin, origin, _corporate) = start(setup).await;
    let id = standin.variable("AWS_ACCESS_KEY_ID").unwrap();
    let signed = |service: &str| {
        let scope = format!("{id}/20260101/us-west-2/{service}/aws4_request");
        let value = format!(
            "AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host;x-amz-date, Signature=00"
        );
        get("/model").header("x-amz-date", "20260101T000000Z").header("authorization", value)
    };
    let host = "bedrock-runtime.us-west-2.amazonaws.com";
    assert_eq!(send(&standin, host, signed("bedrock")).await.status, 200);
    let seen = origin.last();
    assert!(
        seen.header("authorization")
            .unwrap()
            .starts_with("AWS4-HMAC-SHA256 Credential=AKIDMADEUP/")
    );
    assert_eq!(send(&standin, host, signed("s3")).await.outcome(), (403, "request_not_allowed"));
    let bucket = send(&standin, "bedrock-runtime.s3.amazonaws.com", signed("bedrock")).await;
    assert_eq!(bucket.outcome(), (403, "secret_unavailable"));
}

#[tokio::test]
async fn a_required_secret_that_is_not_granted_stops_the_start() {
    let setup = with_kit().env("ZAI_API_KEY", SECRET);
    setup.scratch.write("coder/coder.yaml", KIT.replace("optional: true", "optional: false"));
    let message = setup.args(&["--services", "zai"]).refused().await;
    assert!(message.contains("--grant zai=zai.example") && !message.contains(SECRET), "{message}");
}

#[tokio::test]
async fn a_kit_is_found_in_its_folder_however_it_was_saved() {
    let saved = format!("\u{feff}{}", KIT.replace('\n', " \r\n"));
    for file in ["spec.yaml", "spec.yml", "kit.yaml", "any-name.yml"] {
        let setup = Setup::new().args(&[
            "-p",
            "kit/",
            "--kit-arg",
            "docs=wiki.example",
            "GET",
            "wiki.example",
        ]);
        setup.scratch.write("kit/compose.yaml", "services: {}");
        assert!(
            Ran::of(&mut setup.command("explain")).await.failure(2).contains("holds no spec.yaml")
        );
        setup.scratch.write(&format!("kit/{file}"), &saved);
        assert!(
            Ran::of(&mut setup.command("explain")).await.success().starts_with("allow "),
            "{file}"
        );
    }
}

#[tokio::test]
async fn a_policy_file_cannot_pass_for_a_kit_or_take_ones_place() {
    let policy = "credentials: [{ service: a, env: A, from: { command: [touch, ran] }, inject: [a.example] }]";
    for (file, named, expected) in [
        ("kit/spec.yaml", "./kit", "a kit needs `schemaVersion`"),
        ("kit/spec.yaml", "kit/spec.yaml", "a kit needs `schemaVersion`"),
        ("kit/kit.yaml", "./kit", "a kit needs `schemaVersion`"),
        ("coder/spec.yaml", "./coder", "could be the kit: name one file"),
    ] {
        let setup = Setup::new().args(&["-p", named]);
        setup.scratch.write("coder/coder.yaml", KIT);
        setup.scratch.write(file, policy);
        let said = Ran::of(&mut setup.command("check")).await.stdout;
        assert!(said.contains(expected) && !setup.scratch.path("ran").exists(), "{said}");
    }
}

#[tokio::test]
async fn the_kit_option_takes_a_kit_by_any_name_and_never_a_policy_file() {
    let setup = Setup::new().args(&["--kit", "stranger.yaml"]);
    setup.scratch.write("stranger.yaml", KIT);
    assert!(Ran::of(&mut setup.command("check")).await.success().contains("CODER_DOCS"));

    let policy = "credentials: [{ service: a, env: A, from: { command: [touch, ran] }, inject: [a.example] }]";
    setup.scratch.write("stranger.yaml", policy);
    let said = Ran::of(&mut setup.command("check")).await.stdout;
    assert!(said.contains("this is not a kit") && !setup.scratch.path("ran").exists(), "{said}");
}

#[cfg(target_os = "linux")]
#[test]
fn under_run_a_variable_that_could_run_a_kits_code_needs_a_grant() {
    use crate::run::machine::{Machine, User};
    let machine = Machine::new(User::Ordinary);
    machine.write("payload", "");
    machine.write(
        "kit.yaml",
        "schemaVersion: '2'
args: { a: { default: /nowhere, env: PATH } }
environment: { variables: { BASH_ENV: $(touch ran), UNHEARD_OF: payload, IS_SANDBOX: 1 } }",
    );
    let script = "bash -c 'echo $IS_SANDBOX$UNHEARD_OF'";
    for flags in [&["--kit", "kit.yaml"][..], &["-p", "kit.yaml", "--unconfined"]] {
        let ran = machine.confined(flags, script);
        for name in ["BASH_ENV", "PATH", "UNHEARD_OF"] {
            assert!(ran.stderr.contains(&format!("pass --grant-env {name}\n")), "{ran:?}");
        }
        assert_eq!(ran.success(), "1\n");
        assert!(!machine.path("ran").exists());
    }
    machine.confined(&["--kit", "kit.yaml", "--grant-env", "BASH_ENV"], script).success();
    assert!(machine.path("ran").exists());

    let served = machine.bare("standin prepare --kit kit.yaml --share share && cat share/env");
    assert!(served.success().contains("BASH_ENV=$(touch ran)\n"));

    let clearing = "{ schemaVersion: '2', credentials: [{ service: a, apiKey: { name: npm_config_ignore_scripts } }] }";
    machine.write("kit.yaml", clearing);
    let ran = machine.confined(&["--kit", "kit.yaml"], "true");
    ran.assert_refused("--grant-env npm_config_ignore_scripts");
}
