//! The OS keychain.

use crate::harness::{Origin, Ran, SECRET, Scratch, Setup, Speaks, binary};

/// Runs a script, with standin as `$0`, beside a Secret Service of its own that is unlocked.
async fn with_keychain(scratch: &Scratch, script: &str) -> String {
    let script = format!(
        "printf unlock | gnome-keyring-daemon --unlock --components=secrets > /dev/null\n{script}"
    );
    let mut session = scratch.command("dbus-run-session");
    session.env("XDG_RUNTIME_DIR", scratch.home()).args(["--", "sh", "-ec", &script, binary()]);
    Ran::of(&mut session).await.success()
}

#[tokio::test]
async fn with_no_keychain_secret_set_says_what_to_use_and_an_argument_is_never_taken() {
    let scratch = Scratch::new();
    assert!(
        scratch
            .run(&["secret", "set", "api"])
            .await
            .failure(1)
            .contains("a file named by NAME_FILE")
    );
    let message = scratch.run(&["secret", "set", "api", SECRET]).await.failure(2);
    assert!(message.contains("on standard input") && !message.contains(SECRET));
}

#[tokio::test]
#[ignore = "needs gnome-keyring and D-Bus: .ci/secrets runs it"]
async fn a_real_secret_service_stores_lists_serves_and_removes() {
    let origin = Origin::start(Speaks::Http1).await;
    let host = origin.authority();
    let setup = Setup::policy(&format!(
        "credentials:
          - {{ service: api, env: KEY, inject: ['{host}'] }}
          - {{ service: crux, env: CRUX, from: {{ keyring: {{ service: crux.cloud, account: CLOUD_KEY }} }}, inject: ['{host}'] }}"
    ));
    let script = format!(
        r#"echo from-standin | "$0" secret set API
        printf from-crux | secret-tool store --label=crux service crux.cloud username CLOUD_KEY
        "$0" secret ls --json
        mkfifo log
        "$0" serve -p policy.yaml -p loopback.yaml --listen 127.0.0.1:0 --upstream-ca origins.pem 2> log &
        exec 3< log; grep -m1 -q listening <&3
        (. .cache/standin/default/env.sh; for key in "$KEY" "$CRUX"; do curl -sSo /dev/null -H "Authorization: $key" https://{host}/; done)
        kill $!
        "$0" secret rm api; "$0" secret ls; "$0" secret rm api || echo gone"#
    );
    assert_eq!(
        with_keychain(&setup.scratch, &script).await,
        "stored the secret of api\n{\"service\":\"api\"}\ngone\n"
    );
    let sent: Vec<_> =
        origin.seen().iter().map(|seen| seen.header("authorization").unwrap().to_owned()).collect();
    assert_eq!(sent, ["from-standin", "from-crux"]);
}

#[tokio::test]
#[ignore = "needs gnome-keyring and D-Bus: .ci/secrets runs it"]
async fn an_entry_stored_by_version_0_1_0_is_listed_read_and_replaced() {
    let scratch = Scratch::new();
    scratch.write("p.yaml", "credentials: [{ service: api, env: KEY, inject: [api.test] }]");
    let script = r#"
        printf stored-earlier | secret-tool store --label=keyring:api@standin service standin username api
        "$0" secret ls
        "$0" run -p p.yaml -- echo stored-earlier 2>&1 | grep -o 'a real secret is in'
        echo newer | "$0" secret set api > /dev/null
        secret-tool search --all service standin 2>&1 | grep -E '^(label|secret|attribute)' | sort"#;
    assert_eq!(
        with_keychain(&scratch, script).await,
        "api\na real secret is in\nattribute.service = standin\nattribute.username = api\n\
         label = keyring:api@standin\nsecret = newer\n"
    );
}

#[tokio::test]
#[ignore = "needs gnome-keyring and D-Bus: .ci/secrets runs it"]
async fn a_locked_keychain_is_not_taken_for_a_missing_key() {
    let scratch = Scratch::new();
    scratch.write("p.yaml", "credentials: [{ service: openai, env: KEY, inject: [api.test] }]");
    let script = r#"
        echo made-up | "$0" secret set openai > /dev/null
        dbus-send --session --print-reply --dest=org.freedesktop.secrets /org/freedesktop/secrets \
            org.freedesktop.Secret.Service.Lock array:objpath:/org/freedesktop/secrets/collection/login > /dev/null
        "$0" run -p p.yaml -- true 2>&1 || echo ---
        ANTHROPIC_API_KEY=made-up "$0" prepare 2>&1"#;
    let printed = with_keychain(&scratch, script).await;
    let (needed, optional) = printed.split_once("---").unwrap();
    assert!(
        needed.contains("the keychain is locked") && !needed.contains("secret set"),
        "{needed}"
    );
    assert!(optional.contains("no key was read for openai: the keychain is locked"), "{optional}");
}
