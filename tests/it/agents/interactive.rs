//! The agents on a terminal, as a person starts them: twice under `standin run`, and then without it.

use super::{ANSWER, model, window::Window};
use crate::run::{
    machine::{KEY, Machine, User},
    upstream::Upstream,
};

struct Agent {
    command: &'static str,
    variable: &'static str,
    /// The file in which the person may be signed in, and its text if they are.
    login: (&'static str, &'static str),
    /// Its own question about the project, and the keys that say yes.
    trust: (&'static str, &'static [&'static str]),
    prompt: &'static str,
    /// What it shows outside the sandbox to a person who has never signed in.
    first_screen: &'static str,
}

const CLAUDE_CODE: Agent = Agent {
    command: "claude",
    variable: "ANTHROPIC_API_KEY",
    login: ("../.claude.json", r#"{"hasCompletedOnboarding":true,"primaryApiKey":"own-login"}"#),
    trust: ("trust this folder", &["Down", "Enter"]),
    prompt: "shift+tab to cycle",
    first_screen: "Welcome to Claude Code",
};

const CODEX: Agent = Agent {
    command: "codex",
    variable: "OPENAI_API_KEY",
    login: ("../.codex/auth.json", r#"{"auth_mode":"apikey","OPENAI_API_KEY":"own-login"}"#),
    trust: ("Trust and continue", &["Enter"]),
    prompt: "for shortcuts",
    first_screen: "Sign in with ChatGPT",
};

async fn assert_works_twice_and_then_outside(agent: &Agent, is_signed_in: bool) {
    let upstream = Upstream::replying(model).await;
    let mut machine = Machine::isolated(User::Ordinary);
    machine.variables.retain(|(name, _)| *name != "ACME_API_KEY");
    // Outside the sandbox, Codex's daemon would outlive the test.
    machine.at_exit = Some("codex app-server daemon stop");
    machine.bare("git init -q").success();
    if is_signed_in {
        machine.write(agent.login.0, agent.login.1);
    }
    let flags = upstream.flags(&machine).join(" ");
    let run = format!("{}={KEY} standin run --show /run/tools {flags} --", agent.variable);

    for is_first in [true, false] {
        let window = Window::open(&machine, &format!("{run} {}", agent.command));
        // Whether to trust the project is the person's to say, once.
        if is_first {
            window.expect(&[agent.trust.0]);
            window.press(agent.trust.1);
        }
        window.expect(&[agent.prompt]);
        window.press(&["hello", "Enter"]);
        println!("{}", window.expect(&[ANSWER]));
        window.press(&["/exit", "Enter"]);
        window.expect(&["ended with 0"]);
        // Claude Code would keep a placeholder's last 20 digits.
        let leaks = r#"grep -rlE 'standin_[0-9a-f]{32}|"[0-9a-f]{20}"' ~ --exclude-dir packages"#;
        assert_eq!(machine.bare(leaks).stdout, "");
    }

    let kept = machine.bare(&format!("grep -c own-login {}", agent.login.0)).stdout;
    assert_eq!(kept == "1\n", is_signed_in);
    let window = Window::open(&machine, agent.command);
    let screen = window.expect(&[if is_signed_in { agent.prompt } else { agent.first_screen }]);
    assert!(!screen.contains("Not logged in"), "{screen}");
    println!("{screen}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the agents: run .ci/agents"]
async fn claude_code_works_for_a_newcomer() {
    assert_works_twice_and_then_outside(&CLAUDE_CODE, false).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the agents: run .ci/agents"]
async fn claude_code_works_for_a_person_who_is_signed_in() {
    assert_works_twice_and_then_outside(&CLAUDE_CODE, true).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the agents: run .ci/agents"]
async fn codex_works_for_a_newcomer() {
    assert_works_twice_and_then_outside(&CODEX, false).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the agents: run .ci/agents"]
async fn codex_works_for_a_person_who_is_signed_in() {
    assert_works_twice_and_then_outside(&CODEX, true).await;
}
