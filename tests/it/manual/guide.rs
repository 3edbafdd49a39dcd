//! Types the guide's commands into a shell, and compares what they print with the page.

use std::{process::Stdio, sync::LazyLock};

use regex::Regex;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::Command,
};

use super::ROOT;
use crate::{
    harness::soon,
    run::machine::{Machine, User},
};

/// The one section that needs more than standin, curl and Python.
const CONTAINER_SECTION: &str = "Run in a container\n";
const DONE: &str = "-- the command has returned --";

/// The text of each section whose start, which is its heading, is chosen.
fn sections(chosen: impl Fn(&str) -> bool) -> String {
    let page = std::fs::read_to_string(format!("{ROOT}/docs/guide.md")).unwrap();
    page.split("\n## ").filter(|section| chosen(section)).collect()
}

/// Without what differs from one run to the next: placeholders and times.
fn steady(line: &str) -> String {
    static VARYING: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"standin_[0-9a-f]{32}|\d{4}-\d\d-\d\dT[\d:]{8}Z").unwrap());
    VARYING.replace_all(line, "…").trim_end().to_owned()
}

/// Saves each block that starts with `# NAME`, and types the commands of each `console` block into
/// the shell. Returns how many there were.
async fn follow(text: &str, machine: &Machine, shell: &[&str]) -> usize {
    let mut shell = Command::from(machine.command(shell));
    shell.env_remove("ACME_API_KEY").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut shell = shell.kill_on_drop(true).spawn().unwrap();
    let mut keys = shell.stdin.take().unwrap();
    let mut screen = BufReader::new(shell.stdout.take().unwrap()).lines();
    let home = machine.path("..").canonicalize().unwrap();

    let mut typed = 0;
    for block in text.split("```").skip(1).step_by(2) {
        let (language, content) = block.split_once('\n').unwrap();
        if let Some(named) = content.strip_prefix("# ") {
            machine.write(named.lines().next().unwrap(), content);
        }
        if language != "console" {
            continue;
        }
        for step in content.strip_prefix("$ ").unwrap().split("\n$ ") {
            let mut lines = step.lines();
            let command = lines.next().unwrap();
            let expected: Vec<_> = lines.map(steady).collect();
            let input = format!("{{ {command}\n}} </dev/null 2>&1; echo '{DONE}'\n");
            keys.write_all(input.as_bytes()).await.unwrap();

            // A server in the background prints after its command has returned.
            let (mut printed, mut has_returned) = (Vec::new(), false);
            while !has_returned
                || (printed.len() < expected.len() && expected.starts_with(&printed))
            {
                let awaited = format!("more from `{command}`, after {printed:#?}");
                match soon(&awaited, screen.next_line()).await.unwrap().expect("the shell ended") {
                    line if line == DONE => has_returned = true,
                    line => printed.push(steady(&line.replace(home.to_str().unwrap(), "/home/me"))),
                }
            }
            assert_eq!(printed.join("\n"), expected.join("\n"), "{command}");
            typed += 1;
        }
    }
    typed
}

#[tokio::test]
async fn the_guides_commands_print_what_it_shows() {
    // In a network of its own the guide's ports are free, and its servers end with the shell.
    let start = "ip link set lo up && exec bash";
    let shell = ["unshare", "-rnpf", "--mount-proc", "--kill-child", "sh", "-c", start];
    let text = sections(|section| !section.starts_with(CONTAINER_SECTION));
    assert!(follow(&text, &Machine::new(User::Ordinary), &shell).await > 15);
}

mod containers {
    use super::*;
    use crate::containers::engine::with_podman;

    #[tokio::test]
    #[ignore = "needs Podman: run .ci/containers"]
    async fn the_guides_container_prints_what_it_shows() {
        let text = sections(|section| section.starts_with(CONTAINER_SECTION));
        assert!(follow(&text, &with_podman(User::Ordinary), &["bash"]).await > 1);
    }
}
