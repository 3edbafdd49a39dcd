//! Each built-in profile with its real agent, on a terminal, as a newcomer who is not root.

use super::{ANSWER, model_without_search, window::Window};
use crate::run::{
    machine::{KEY, Machine, User},
    upstream::Upstream,
};

struct Agent {
    name: &'static str,
    variable: &'static str,
    /// What it shows once it takes a prompt.
    ready: &'static str,
    leave: &'static [&'static str],
    /// Its arguments for going on with the last session, or else the keys.
    resume: (&'static str, &'static [&'static str]),
}

pub const EXIT: &[&str] = &["/exit", "Enter"];

pub fn newcomer() -> Machine {
    let mut machine = Machine::isolated(User::Ordinary);
    machine.variables.retain(|(name, _)| *name != "ACME_API_KEY");
    machine.bare("git init -q").success();
    machine
}

/// Under --ask, a request that the profile did not foresee would wait, and then be in the summary.
async fn assert_starts_quietly_and_resumes(agent: Agent) {
    let upstream = Upstream::replying(model_without_search).await;
    let machine = newcomer();
    let (flags, Agent { name, variable, .. }) = (upstream.flags(&machine).join(" "), &agent);
    let start = |more: &str| {
        let command = format!("standin agent {name} --show /run/tools {flags} {more}");
        Window::open(&machine, &format!("{variable}={KEY} {command} 2>>../said"))
    };
    let leave = |window: Window| {
        window.press(agent.leave);
        window.expect(&["ended with 0"]);
    };

    let window = start("");
    window.expect(&[agent.ready]);
    window.press(&["hello", "Enter"]);
    println!("{}", window.expect(&[ANSWER]));
    leave(window);

    let window = start(&format!("--ask -- {}", agent.resume.0));
    if !agent.resume.1.is_empty() {
        window.expect(&[agent.ready]);
        window.press(agent.resume.1);
    }
    window.expect(&[ANSWER]);
    window.press(&["again"]);
    // Some agents make the answer a title too.
    let before = window.expect(&["again"]).matches(ANSWER).count();
    window.press(&["Enter"]);
    println!("{}", window.expect_that("another answer", |it| it.matches(ANSWER).count() > before));
    leave(window);

    let said = machine.bare("grep -a standin: ../said").stdout;
    let is_expected = |line: &str| {
        line.contains("some requests will wait for you") || line.contains("model calls: ")
    };
    assert!(said.lines().all(is_expected), "{said}");
    let left = machine.bare("git status --short --ignored; ls -A ~").success();
    assert_eq!(left, "?? rules/\n.local\nproject\nroots.pem\nsaid\n");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the agents: run .ci/agents"]
async fn claude_code_starts_quietly_and_resumes() {
    assert_starts_quietly_and_resumes(Agent {
        name: "claude",
        variable: "ANTHROPIC_API_KEY",
        ready: "shift+tab to cycle",
        leave: EXIT,
        resume: ("--continue", &[]),
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the agents: run .ci/agents"]
async fn codex_starts_quietly_and_resumes() {
    assert_starts_quietly_and_resumes(Agent {
        name: "codex",
        variable: "OPENAI_API_KEY",
        ready: "for shortcuts",
        leave: EXIT,
        resume: ("resume --last", &[]),
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the agents: run .ci/agents"]
async fn gemini_cli_starts_quietly_and_resumes() {
    assert_starts_quietly_and_resumes(Agent {
        name: "gemini",
        variable: "GEMINI_API_KEY",
        ready: "Type your message",
        leave: EXIT,
        resume: ("--resume", &[]),
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the agents: run .ci/agents"]
async fn opencode_starts_quietly_and_resumes() {
    assert_starts_quietly_and_resumes(Agent {
        name: "opencode",
        variable: "ANTHROPIC_API_KEY",
        ready: "Ask anything",
        leave: EXIT,
        resume: ("--continue", &[]),
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the agents: run .ci/agents"]
async fn crush_starts_quietly_and_resumes() {
    assert_starts_quietly_and_resumes(Agent {
        name: "crush",
        variable: "ANTHROPIC_API_KEY",
        ready: "ctrl+p commands",
        leave: &["C-c", "y"],
        resume: ("", &["C-s", "Enter"]),
    })
    .await;
}
