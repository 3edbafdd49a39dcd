//! Where secrets come from, and how they rotate.

use futures_util::future::join_all;
use http::Response;

use crate::harness::{Origin, Ran, SECRET, Scratch, Setup, Speaks, Standin, body, eventually, get};

fn from(origin: &Origin, source: &str) -> Setup {
    Setup::policy(&format!(
        "credentials: [{{ service: api, env: KEY, {source} inject: ['{}'] }}]",
        origin.authority()
    ))
}

/// The key that the origin gets, or the code of the refusal.
async fn key_sent(standin: &Standin, origin: &Origin) -> String {
    let request = get("/").header("authorization", standin.variable("KEY").unwrap());
    match standin.client(origin).await.send(request).await.outcome() {
        (200, _) => origin.last().header("authorization").unwrap().to_owned(),
        (_, code) => code.to_owned(),
    }
}

async fn until_sent(standin: &Standin, origin: &Origin, expected: &str) {
    eventually(expected, async || (key_sent(standin, origin).await == expected).then_some(()))
        .await;
}

#[tokio::test]
async fn each_source_gives_its_secret_trimmed() {
    let origin = Origin::start(Speaks::Http1).await;
    for (setup, expected) in [
        (
            from(&origin, "").env("KEY", " from-variable\n").env("KEY_FILE", "key.txt"),
            "from-variable",
        ),
        (from(&origin, "").env("KEY_FILE", "key.txt"), "from-file"),
        (from(&origin, "from: { env: API_KEY },").env("KEY", "ignored"), SECRET),
        (from(&origin, "from: { file: ~/key.txt },"), "from-file"),
        (from(&origin, "from: { command: [echo, '$HOME;'] },"), "$HOME;"),
    ] {
        setup.scratch.write("key.txt", "\u{feff}from-file\r\n");
        assert_eq!(key_sent(&setup.start().await, &origin).await, expected);
    }
}

#[tokio::test]
async fn a_source_that_gives_nothing_usable_stops_the_start_without_showing_what_it_gave() {
    let origin = Origin::start(Speaks::Http1).await;
    for (source, contents, expected) in [
        ("from: { file: key.txt }, optional: true,", &b"\n"[..], "key.txt is empty"),
        ("from: { file: key.txt },", b"canary\nsecond line", "key.txt has a line break"),
        ("from: { file: key.txt },", b"\xff\xfec\0a\0", "it is not UTF-8 text"),
        ("from: { file: key.txt },", &[b'k'; 70_000], "over the limit of 64 KiB"),
        ("from: { file: gone.txt },", b"", "cannot read"),
        (
            "from: { command: [sh, -c, 'cat key.txt; cat key.txt >&2; exit 1'] },",
            b"canary",
            "`sh` failed",
        ),
        ("from: { command: [no-such-program] },", b"", "`no-such-program` cannot be run"),
        ("from: { keyring: { service: s, account: a } },", b"", "there is no keychain here"),
    ] {
        let setup = from(&origin, source);
        setup.scratch.write("key.txt", contents);
        let message = setup.refused().await;
        assert!(message.contains(expected) && !message.contains("canary"), "{message}");
    }
}

#[tokio::test]
async fn a_replaced_file_is_used_under_the_same_placeholder_and_the_old_value_stays_masked() {
    let origin =
        Origin::replying(Speaks::Http1, |_| Response::new(body("first-key second-key"))).await;
    let setup = from(&origin, "").env("KEY_FILE", "key.txt");
    let path = setup.scratch.write("key.txt", "first-key");
    let standin = setup.start().await;
    assert_eq!(key_sent(&standin, &origin).await, "first-key");
    standin.scratch().write("key.txt", "second-key");
    until_sent(&standin, &origin, "second-key").await;
    assert_eq!(standin.client(&origin).await.send(get("/")).await.text(), "********* **********");

    std::fs::remove_file(path).unwrap();
    until_sent(&standin, &origin, "secret_unavailable").await;
    standin.scratch().write("key.txt", "third-key");
    until_sent(&standin, &origin, "third-key").await;
    assert!(origin.seen().iter().all(|seen| !format!("{:?}", seen.headers).contains("standin")));
}

#[tokio::test]
async fn one_run_of_a_slow_command_serves_all_who_wait_and_stalls_no_other_host() {
    let (origin, other) = (Origin::start(Speaks::Http2).await, Origin::start(Speaks::Http2).await);
    let setup = from(&origin, "from: { command: [sh, fetch.sh], refresh: 2s },")
        .args(&["--allow", &other.authority()]);
    setup.scratch.write("fetch.sh", "echo run >> runs; while [ -e hold ]; do sleep 0.02; done; echo key-$(wc -l < runs | tr -d ' ')");
    let standin = setup.start().await;
    let hold = standin.scratch().write("hold", "");

    let waiting = join_all((0..8).map(|_| until_sent(&standin, &origin, "key-2")));
    let meanwhile = async {
        eventually("the second run", async || {
            (standin.scratch().read("runs").lines().count() == 2).then_some(())
        })
        .await;
        assert_eq!(standin.client(&other).await.send(get("/")).await.status, 200);
        std::fs::remove_file(hold).unwrap();
    };
    tokio::join!(waiting, meanwhile);
    assert_eq!(standin.scratch().read("runs").lines().count(), 2);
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
        r#"printf unlock | gnome-keyring-daemon --unlock --components=secrets > /dev/null
        echo from-standin | "$0" secret set API
        printf from-crux | secret-tool store --label=crux service crux.cloud username CLOUD_KEY
        "$0" secret ls --json
        mkfifo log
        "$0" serve -p policy.yaml -p loopback.yaml --listen 127.0.0.1:0 --upstream-ca origins.pem 2> log &
        exec 3< log; grep -m1 -q listening <&3
        (. .cache/standin/default/env.sh; for key in "$KEY" "$CRUX"; do curl -sSo /dev/null -H "Authorization: $key" https://{host}/; done)
        kill $!
        "$0" secret rm api; "$0" secret ls; "$0" secret rm api || echo gone"#
    );
    let mut session = setup.scratch.command("dbus-run-session");
    session.env("XDG_RUNTIME_DIR", setup.scratch.home()).args([
        "--",
        "sh",
        "-ec",
        &script,
        crate::harness::binary(),
    ]);
    assert_eq!(
        Ran::of(&mut session).await.success(),
        "stored the secret of api\n{\"service\":\"api\"}\ngone\n"
    );
    let sent: Vec<_> =
        origin.seen().iter().map(|seen| seen.header("authorization").unwrap().to_owned()).collect();
    assert_eq!(sent, ["from-standin", "from-crux"]);
}
