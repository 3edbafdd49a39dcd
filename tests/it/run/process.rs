//! Under `run`, a command takes its streams and signals and ends as the bare one does.

use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;

use super::machine::{Machine, Running, User, as_both_users, ran};

/// Holds standard output open for as long as it lives, and speaks up if it lives on.
const DAEMON: &str = "setsid sh -c 'sleep 60; echo survived' &";

fn start(machine: &Machine, flags: &[&str], script: &str) -> Running {
    let mut run = Running::start(&mut machine.standin_run(flags, &["sh", "-c", script]));
    assert_eq!(run.line(), "ready");
    run
}

#[test]
fn the_exit_status_is_the_commands() {
    as_both_users(|machine| {
        for flags in [&[][..], &["--unconfined"]] {
            for (script, expected) in [("true", 0), ("exit 7", 7), ("kill -KILL $$", 137)] {
                assert_eq!(machine.confined(flags, script).status, Some(expected), "{script}");
            }
            for (program, expected) in [("no-such-program", 127), ("rules/policy.yaml", 126)] {
                let outcome = ran(&mut machine.standin_run(flags, &[program]));
                assert_eq!(outcome.status, Some(expected), "{outcome:#?}");
                assert!(outcome.stderr.contains(program));
            }
        }
        machine.confined(&["-p", "./absent.yaml"], "echo ran").assert_refused("absent.yaml");
        machine.confined(&["--no-such-flag"], "echo ran").assert_refused("--no-such-flag");
    });
}

#[test]
fn streams_and_arguments_pass_untouched() {
    as_both_users(|machine| {
        let run = "standin run -p rules/policy.yaml --";
        let script = format!(
            "head -c 3000000 /dev/urandom > sent && cat sent | {run} cat | cmp - sent &&
             {run} printf '%s|' '' 'a b' --ttl \"$(printf '\\377')\" && {run} yes | head -n 1 &&
             {run} sh -c 'echo problem >&2'"
        );
        let outcome = machine.bare(&script);
        assert_eq!(outcome.stdout, "|a b|--ttl|\u{fffd}|y\n");
        assert!(outcome.stderr.ends_with("problem\n"), "{outcome:#?}");
    });
}

#[test]
fn signals_reach_the_command() {
    as_both_users(|machine| {
        for flags in [&[][..], &["--unconfined"]] {
            let traps = "trap 'echo user' USR1; trap 'exit 9' TERM";
            let mut run =
                start(&machine, flags, &format!("{traps}; echo ready; while :; do read _; done"));
            run.signal(Signal::USR1);
            assert_eq!(run.line(), "user");
            run.signal(Signal::TERM);
            assert_eq!(run.child.wait().unwrap().code(), Some(9));
        }
    });
}

#[test]
fn standin_dies_of_the_interrupt_that_killed_the_command() {
    let machine = Machine::new(User::Ordinary);
    let script = "import os, signal; signal.signal(2, signal.SIG_DFL); os.kill(os.getpid(), 2)";
    let status = machine.standin_run(&[], &["python3", "-c", script]).status().unwrap();
    assert_eq!(status.signal(), Some(libc::SIGINT));
}

#[test]
fn an_ignored_hangup_stays_ignored() {
    let script = "nohup standin run -p rules/policy.yaml -- sh -c 'kill -HUP $$; echo survived'";
    assert_eq!(Machine::new(User::Ordinary).bare(script).success(), "survived\n");
}

#[test]
fn nothing_outlives_the_command() {
    as_both_users(|machine| {
        let mut run = start(&machine, &[], &format!("{DAEMON} echo ready"));
        assert!(run.child.wait().unwrap().success());
        assert_eq!(run.line(), "");
    });
}

#[test]
fn nothing_outlives_standin_even_when_it_is_killed() {
    as_both_users(|machine| {
        let mut run =
            start(&machine, &[], &format!("{DAEMON} echo ready; sleep 60; echo survived"));
        run.signal(Signal::KILL);
        assert_eq!(run.line(), "");
    });
}

#[test]
fn ttl_ends_even_a_command_that_ignores_sigterm() {
    let machine = Machine::new(User::Ordinary);
    for flags in [&["--ttl", "1s"][..], &["--ttl", "1s", "--unconfined"]] {
        let outcome = machine.confined(flags, "trap '' TERM; exec sleep 600");
        assert_eq!(outcome.status, Some(124));
        assert!(outcome.stderr.contains("--ttl"), "{outcome:#?}");
    }
}
