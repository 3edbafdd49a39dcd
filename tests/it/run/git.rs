//! Git does not take a cover for a change, and the repository is left as it was found.

use rustix::process::Signal;

use super::machine::{KEY, Machine, Running, User, eventually};

/// Tracks `.env`, `notes/a` and the policy. A key has been added to `.env` since.
fn repository() -> Machine {
    let machine = Machine::new(User::Ordinary);
    machine.write("../.gitconfig", "[user]\nname = Test\nemail = test@example.com\n");
    machine.write(".env", "A=1\n");
    machine.write("notes/a", "private\n");
    machine.bare("git init -qb main; echo 1 > code; git add -A; git commit -qm one").success();
    machine.write(".env", &format!("A=1\nACME_API_KEY={KEY}\n"));
    machine.write("my [app]/.env.local", KEY);
    machine
}

fn state_of(machine: &Machine) -> String {
    machine.bare("git ls-files -v; git status -s; cat .env .git/info/exclude; ls .git/st*").stdout
}

#[test]
fn no_commit_or_stash_changes_a_covered_file() {
    for flags in [&["--hide", "notes"][..], &["--hide", "notes", "--hide", ".env"]] {
        let machine = repository();
        let before = state_of(&machine);
        let script = "set -e; git status -s
            echo 2 > code; git commit -qam two
            echo 3 > code; git add -A; git commit -qm three
            echo 4 > code; git stash -qu; git stash show --name-only -u; git stash pop -q
            git reset -q --hard; git clean -qfd; git status -s
            git log --format= --name-only HEAD~2..";
        assert_eq!(machine.confined(flags, script).success(), "code\ncode\ncode\n");
        assert_eq!(state_of(&machine), before);
    }
}

#[test]
fn a_switch_that_would_change_the_policy_is_refused_whole() {
    let machine = repository();
    let branches = "git branch same; git switch -qc other; echo '#' >> rules/policy.yaml
        git commit -qm other rules; git switch -q main; sleep 1; git status";
    machine.bare(branches).success();
    let refused = machine.confined(&[], "git switch other || git branch --show-current");
    assert!(refused.stderr.contains("rules/policy.yaml"), "{refused:#?}");
    assert_eq!(refused.success(), "main\n");
    assert_eq!(machine.confined(&[], "git switch -q same; git status -sb").success(), "## same\n");
    machine.bare("git switch -q other && git diff --quiet rules").success();
}

#[test]
fn the_marks_last_until_the_last_run_ends_however_it_ends_and_the_persons_own_stay() {
    let machine = repository();
    machine.bare("git update-index --skip-worktree notes/a").success();
    let before = state_of(&machine);
    let script = "echo ready; read _; git status -s; echo clean; sleep 600";
    let mut run = Running::start(&mut machine.standin_run(&[], &["sh", "-c", script]));
    assert_eq!(run.line(), "ready");
    machine.confined(&["--hide", "notes"], "true").success();
    run.proceed();
    assert_eq!(run.line(), "clean");
    run.signal(Signal::KILL);
    eventually("the marks are gone", || !machine.path(".git/standin-covered").exists());
    assert_eq!(state_of(&machine), before);
}

#[test]
fn nothing_runs_if_git_cannot_be_told() {
    let machine = repository();
    machine.write(".git/index.lock", "");
    let refused = machine.confined(&[], "echo ran");
    refused.assert_refused("keep git from committing");
    refused.assert_refused("index.lock");
}
