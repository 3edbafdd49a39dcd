//! Where secrets come from, and how they rotate.

mod keychain;

use futures_util::future::join_all;
use http::Response;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{io::AsyncReadExt, net::unix::pipe};

use crate::harness::{Origin, SECRET, Setup, Speaks, Standin, body, eventually, get, soon};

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
async fn a_hung_command_and_its_children_end_with_standin_however_that_ends() {
    let origin = Origin::start(Speaks::Http1).await;
    for (subcommand, rest) in [("check", &[][..]), ("serve", &[]), ("run", &["--", "true"])] {
        for signal in [Signal::INT, Signal::TERM, Signal::HUP, Signal::KILL] {
            let setup = from(&origin, "from: { command: [sh, hang.sh] },").prelude("mkfifo alive");
            // The pipe ends when the last process that holds it does.
            setup.scratch.write(
                "hang.sh",
                "trap '' INT TERM HUP; exec > alive; sleep 90 & sleep 0.2; echo; sleep 90",
            );
            let mut standin = setup.command(subcommand).args(rest).spawn().unwrap();
            let open = || pipe::OpenOptions::new().open_receiver(setup.scratch.path("alive"));
            let mut alive = eventually("the pipe", async || open().ok()).await;
            eventually("the command", async || alive.read_u8().await.ok()).await;
            kill_process(Pid::from_raw(standin.id().unwrap() as i32).unwrap(), signal).unwrap();
            soon("standin's end", standin.wait()).await.unwrap();
            soon("the command's end", alive.read_to_end(&mut Vec::new())).await.unwrap();
        }
    }
}

#[tokio::test]
async fn an_agent_that_a_finished_command_started_lives_on() {
    let origin = Origin::start(Speaks::Http1).await;
    let setup = from(&origin, "from: { command: [sh, fetch.sh] },");
    let hold = setup.scratch.write("hold", "");
    let agent = "(while [ -e hold ]; do sleep 0.02; done; touch survived) > /dev/null & echo key";
    setup.scratch.write("fetch.sh", agent);
    let setup = setup.start().await.stop().await;
    std::fs::remove_file(hold).unwrap();
    eventually("the agent", async || setup.scratch.path("survived").exists().then_some(())).await;
}
