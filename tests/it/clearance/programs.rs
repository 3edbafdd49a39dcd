//! `ensure` and the two links. Each test has a network of its own, and with it its own port 19999.

use crate::harness::{Ran, SECRET, Scratch, pki};

const PRELUDE: &str = r#"
    ip link set lo up
    export PATH="$HOME:$PATH" SSL_CERT_FILE=roots.pem CLEARANCE_ALLOW_HOSTS=a.test
    FILES=$HOME/.cache/clearance
    try() { "$@" 2>&1 && echo "-> 0" || echo "-> $?"; }
    ask() { curl -s -x "http://127.0.0.1:$1" "$2"; }
    await() { until ask "$1" http://a.test/ > /dev/null; do sleep 0.05; done; }
"#;

/// What the script prints, with the home folder as `~` and every pid as `N`. All that it starts ends with it.
async fn transcript(script: &str) -> Vec<String> {
    let scratch = Scratch::new();
    scratch.write("roots.pem", pki::ca_pem());
    for name in ["standin", "clearance", "clearance-ensure"] {
        std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_standin"), scratch.path(name)).unwrap();
    }
    let mut command = scratch.command("unshare");
    command.args(["-rnpf", "--kill-child", "sh", "-ec", &format!("{PRELUDE}{script}")]);
    let output = Ran::of(command.env("KEY", SECRET)).await.success();
    let output = output.replace(scratch.home().to_str().unwrap(), "~");
    let pids = regex::Regex::new(r"(pid|kill) \d+").unwrap();
    pids.replace_all(&output, "$1 N").lines().map(str::to_owned).collect()
}

const STARTED: &str =
    "Started clearance on http://127.0.0.1:19999 (pid N); logs: ~/.cache/clearance/clearance.log";

#[tokio::test]
async fn ensure_starts_reports_restarts_and_stops() {
    let script = r#"
        try clearance-ensure status
        try env CLEARANCE_PORT=bad CLEARANCE_LISTEN_HOST= clearance-ensure
        try env CLEARANCE_ALLOW_HOSTS= standin ensure start
        try standin ensure status
        ask 19999 http://b.test:443/
        tail -n 1 $FILES/clearance.log
        try env CLEARANCE_ALLOW_HOSTS=b.test ANTHROPIC_API_KEY=$KEY standin ensure restart -p clearance -p anthropic
        grep -c '^ANTHROPIC_API_KEY=standin' .cache/standin/default/env
        standin ensure restart --polcy anthropic 2>/dev/null || true
        try clearance-ensure stop
        try clearance-ensure stop
        try clearance-ensure --help
    "#;
    let expected = [
        "Clearance is not running on http://127.0.0.1:19999",
        "-> 1",
        STARTED,
        "-> 0",
        "Clearance already listening on http://127.0.0.1:19999",
        "-> 0",
        "Clearance is running (pid N) on http://127.0.0.1:19999",
        "-> 0",
        "host not allowed: b.test",
        "DENY method=GET host=b.test port=443 reason=host not allowed: b.test",
        "Stopped clearance (pid N)",
        STARTED,
        "-> 0",
        "1",
        "Stopped clearance (pid N)",
        "-> 0",
        "Clearance is not running (no pidfile at ~/.cache/clearance/clearance.pid)",
        "-> 0",
        "\"--help\" is not one of start, stop, restart and status",
        "-> 2",
    ];
    assert_eq!(transcript(script).await, expected);
}

#[tokio::test]
async fn start_succeeds_only_if_its_options_are_in_force() {
    let script = r#"
        export ANTHROPIC_API_KEY=$KEY
        clearance > /dev/null 2>&1 & other=$!
        await 19999
        try standin ensure start -p anthropic
        try env STANDIN_POLICY=anthropic clearance-ensure
        try standin ensure restart --read-only | tail -n 2
        try standin ensure start -p clearance
        kill $other; wait
        standin ensure start -p clearance -p anthropic 2> /dev/null
        try standin ensure --policy=anthropic,clearance
        try clearance-ensure
        try standin ensure start -p clearance -p anthropic --read-only
    "#;
    let foreign = "127.0.0.1:19999 is held by a proxy that `standin ensure` did not start, so these \
        options are not in force: stop it (for groundcrew's clearance, `crew-clearance-ensure stop`), \
        and run this again";
    let other = "127.0.0.1:19999 is held by a standin with other options (pid N), so these options \
        are not in force: run this again with `restart` as the action";
    let (foreign, fine) =
        ([foreign, "-> 2"], ["Clearance already listening on http://127.0.0.1:19999", "-> 0"]);
    let expected = [foreign, foreign, foreign, fine, fine, fine, [other, "-> 2"]];
    assert_eq!(transcript(script).await, expected.concat());
}

#[tokio::test]
async fn the_log_is_bounded_and_stays_the_same_file() {
    let script = r#"
        standin ensure 2> /dev/null
        exec 3< $FILES/clearance.log
        truncate -s 8M $FILES/clearance.log
        while [ -s $FILES/clearance.log ]; do sleep 0.05; done
        curl -s -o /dev/null -x 127.0.0.1:19999 -X $(printf %09000d 0) http://b.test:443/
        grep '^DENY' <&3 | wc -c
        wc -c < $FILES/clearance.log.1
    "#;
    assert_eq!(transcript(script).await, ["1090", "8388608"]);
}

/// The launch is groundcrew's: `preLaunch` runs in a shell with the person's variables, and
/// Safehouse passes on only those that `preLaunchEnv` names.
#[tokio::test]
async fn the_manuals_groundcrew_steps_hand_the_agent_a_placeholder_or_do_not_launch_it() {
    let manual = include_str!("../../../docs/clearance.md");
    let quoted = |pattern| regex::Regex::new(pattern).unwrap().captures(manual).unwrap();
    let start = &quoted(r"(?m)^(standin ensure restart .*anthropic) +# with")[1];
    let hook = &quoted(r"preLaunch:\s+'(.*)',")[1];
    let names = quoted(r"preLaunchEnv: \[(.*)\]")[1].replace(['"', ','], "");
    let script = format!(
        r#"
        export ANTHROPIC_API_KEY=$KEY
        launch() (
            {{ {hook}; }} 2> /dev/null || {{ echo not launched; exit; }}
            env -i $(for name in {names}; do echo "$name=$(printenv $name)"; done) /bin/sh -c '
                echo $ANTHROPIC_API_KEY; head -qn 1 "$NODE_EXTRA_CA_CERTS" "$SSL_CERT_FILE"'
        )
        clearance > /dev/null 2>&1 & other=$!
        await 19999
        launch
        kill $other; wait
        {start} 2> /dev/null
        launch
    "#
    );
    let lines = transcript(&script).await;
    assert_eq!(lines[0], "not launched");
    assert!(lines[1].starts_with("standin") && !lines[1].contains(SECRET), "{lines:?}");
    assert_eq!(lines[2..], ["-----BEGIN CERTIFICATE-----"; 2]);
}

#[tokio::test]
async fn a_process_that_ensure_did_not_start_is_never_signalled() {
    let script = r#"
        standin ensure 2> /dev/null
        kill -9 $(cat $FILES/clearance.pid)
        while standin ensure status 2> /dev/null; do sleep 0.05; done
        sleep 600 & other=$!
        echo $other > $FILES/clearance.pid
        try standin ensure stop
        clearance > /dev/null 2>&1 &
        echo $! > $FILES/clearance.pid
        await 19999
        try standin ensure stop
        kill -0 $other && ask 19999 http://a.test/
    "#;
    let lines = transcript(script).await;
    assert!(
        lines[0].starts_with("Clearance (pid N) was already gone; removed stale pidfile"),
        "{lines:?}"
    );
    assert!(lines[2].starts_with("standin did not start pid N"), "{lines:?}");
    assert_eq!([&lines[1], &lines[3], &lines[4]], ["-> 0", "-> 2", "port not allowed: 80"]);
}

#[tokio::test]
async fn starts_at_once_leave_one_proxy_and_a_failed_one_says_why() {
    let script = r#"
        try env CLEARANCE_ALLOW_HOSTS= clearance-ensure start
        try standin ensure -p anthropic
        ls $FILES
        for n in 1 2 3 4; do clearance-ensure 2>> said & done; wait
        grep -c Started said; grep -c already said
    "#;
    let expected = [
        "Set CLEARANCE_ALLOW_HOSTS or CLEARANCE_ALLOW_HOSTS_FILES, e.g. CLEARANCE_ALLOW_HOSTS=api.example.com.",
        "-> 2",
    ];
    let lines = transcript(script).await;
    assert_eq!(lines[..2], expected);
    assert!(lines[2].contains("export ANTHROPIC_API_KEY"), "{lines:?}");
    assert!(lines[3].starts_with("Clearance did not start listening on 127.0.0.1:19999; check"));
    assert_eq!(lines[4..], ["-> 2", "clearance.log", "standin.lock", "1", "3"]);
}

#[tokio::test]
async fn the_clearance_link_serves_in_the_foreground_on_its_port() {
    // No resolver takes a label this long, so nothing is asked of one.
    let name = format!("{}.invalid", "x".repeat(70));
    let script = format!(
        r#"
        clearance > /dev/null 2>&1 &
        await 19999
        try clearance
        try env CLEARANCE_PORT=x clearance
        CLEARANCE_PORT=20001 CLEARANCE_ALLOW_HOSTS='*.invalid' clearance > second 2> /dev/null &
        await 20001
        head -n 1 second
        ask 20001 http://{name}:443/
    "#
    );
    let expected = [
        "listen EADDRINUSE: address already in use 127.0.0.1:19999",
        "-> 2",
        "CLEARANCE_PORT must be an integer",
        "-> 2",
        "clearance listening on http://127.0.0.1:20001",
        &format!("getaddrinfo ENOTFOUND {name}"),
    ];
    assert_eq!(transcript(&script).await, expected);
}
