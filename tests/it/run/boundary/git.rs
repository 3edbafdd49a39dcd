//! Git works inside the boundary, and nothing can be left for the host's git to run.

use super::BOTH;
use crate::run::machine::{Machine, User};

/// The project has a submodule `lib`, a remote inside it, and the worktree `../topic`.
pub fn make_repository(machine: &Machine) {
    machine.write("../.gitconfig", "[include]\npath = me\n[alias]\ncanary = status\n");
    machine.write("../me", "[user]\nname = A \\\"T\\\" Test\nemail = test@example.com\n");
    let script = "set -e; git init -qb main ../lib; git -C ../lib commit -qm lib --allow-empty
        git init -qb main; git init -q --bare .git/remote; git remote add origin $PWD/.git/remote
        git -c protocol.file.allow=always submodule -q add ../../../lib lib
        echo 1 > code; git add -A; git commit -qm one; git worktree add -q ../topic";
    machine.bare(script).success();
}

fn repository() -> Machine {
    let machine = Machine::new(User::Ordinary);
    make_repository(&machine);
    machine
}

#[test]
fn commit_branch_rebase_and_push_work_and_tracking_is_kept() {
    let machine = repository();
    let files = "ls .git .git/modules/lib .git/worktrees/topic | grep -E 'commondir|config'";
    let before = machine.bare(files).stdout;
    machine
        .bare("printf '#!/bin/sh\\necho hook' > .git/hooks/pre-push; chmod +x .git/hooks/*h")
        .success();
    let script = "set -e; git switch -qc draft; echo 2 > code; git commit -qam two
        git switch -q main; git commit -qm three --allow-empty; git rebase -q main draft
        git branch -m work; git push -qu origin work; git status -sb; git log -1 --format='%an %ae'
        git submodule -q update; git -C lib commit -qm inner --allow-empty
        git gc -q; git worktree prune; ! git config alias.canary";
    let ran = machine.confined(BOTH, script);
    assert!(!ran.stderr.contains("sandbox") && !ran.stderr.contains("error"), "{ran:#?}");
    assert_eq!(ran.success(), "hook\n## work...origin/work\nA \"T\" Test test@example.com\n");
    let outside = machine.bare("git status -sb; git -C ../topic status -sb");
    assert_eq!(outside.success(), "## work...origin/work\n M lib\n## topic\n");
    assert_eq!(machine.bare(files).stdout, before);

    machine.confined(BOTH, "git switch -q main && git branch -qD work").success();
    machine.bare("! git config branch.work.remote").success();
}

#[test]
fn git_works_from_a_worktree_a_submodule_and_a_subfolder() {
    let machine = repository();
    for (folder, more) in [("../topic", "git push -qu origin topic"), ("lib", ":"), ("rules", ":")]
    {
        let inner = format!("echo > new; git add new; git commit -qm new; {more}; git status -s .");
        let run = "standin run --allow a.example --write . --private-home";
        let ran = machine
            .bare(&format!("cd {folder}; {run} -- sh -ec '{inner}'; git log -1 --format=%s"));
        assert_eq!(ran.success(), "new\n", "{folder}");
    }
    assert_eq!(machine.bare("git config branch.topic.remote").success(), "origin\n");
}

/// Each leaves a program for the host's git, by another route. `arm` writes a settings file.
const PLANTINGS: &[&str] = &[
    "git config core.fsmonitor $PWD/evil",
    "arm .git/config",
    "arm new; mv new .git/config",
    "arm .git/config.worktree",
    "arm included",
    "cp evil .git/hooks/post-index-change",
    "mv .git/hooks old; mkdir .git/hooks; cp evil .git/hooks/post-index-change",
    "cat evil > linked-hook",
    "mkdir lib/own-hooks; cp evil lib/own-hooks/post-index-change",
    "arm .git/modules/lib/config",
    "cp -rL .git twin; arm twin/config; echo ../twin > .git/commondir",
    "cp -rL .git twin; arm twin/config; echo $PWD/twin > .git/worktrees/topic/commondir",
    "arm .git/worktrees/topic/config.worktree",
    "cp -rL .git twin; arm twin/config; mv .git old && mv twin .git",
    "git init -q twin; arm twin/.git/config; echo gitdir: ../twin/.git > lib/.git",
    "git init -q in; git -C in commit -qm a --allow-empty; git add in; arm in/.git/config",
    "git worktree add -q in; arm .git/worktrees/in/config.worktree",
    "cp -rL .git/HEAD .git/objects .git/refs .; : > .git/HEAD; arm config
     git config -f config core.repositoryformatversion 0; git config -f config core.bare false
     git config -f config core.worktree $PWD",
];

#[test]
fn nothing_can_be_planted_for_the_hosts_git() {
    let machine = repository();
    let prepare =
        "set -e; printf '#!/bin/sh\\ntouch ~/ran\\n' > evil; echo '#!/bin/sh' > linked-hook
        chmod +x evil linked-hook; ln -s ../../linked-hook .git/hooks/reference-transaction
        git config extensions.worktreeConfig true; git config include.path ../included
        git -C lib config core.hooksPath own-hooks; cd; tar cf clean.tar project topic";
    machine.bare(prepare).success();
    let check = "for tree in . lib in ../topic; do
            (cd $tree; git status; git commit --allow-empty -m a; git reset) >/dev/null 2>&1
        done; cd; ls | grep ran; rm -rf ran project topic; tar xf clean.tar";
    for planting in PLANTINGS {
        let arm = r#"arm() { printf '[core]\nfsmonitor = %s\n' $PWD/evil >> $1; }"#;
        let script = format!("{arm}; {planting}; echo tried");
        let ran = machine.confined(BOTH, &script);
        assert_eq!(ran.stdout, "tried\n", "{ran:#?}");
        assert_eq!(machine.bare(check).stdout, "", "{planting}\n{ran:#?}");
        machine.bare(&script);
        assert_eq!(machine.bare(check).stdout, "ran\n", "with no sandbox: {planting}");
    }
}

#[test]
fn a_forged_pointer_opens_no_other_repository() {
    let machine = repository();
    machine.write("../plain/.git", "gitdir: ../project/.git\n");
    let run = "cd ../plain; standin run --allow a.example --write . --private-home";
    let ran = machine.bare(&format!("{run} -- sh -c '! test -e ../project/.git'"));
    assert!(ran.stderr.contains("add --write"), "{ran:#?}");
    ran.success();
}

#[test]
fn the_person_is_told_of_what_runs_unasked_and_of_stranded_work() {
    let machine = repository();
    machine.write(".mcp.json", "{}");
    machine.write("staged/tasks.json", "{}");
    let script = "set -e; echo > .envrc; mv staged .vscode; git init -q deep/er; echo 2 > code
        git worktree add -q /tmp/scratch; git worktree add -q ../beside
        git config core.editor evil; git config branch.main.remote https://elsewhere.example";
    let ran = machine.confined(BOTH, script);
    for told in [
        "\n  .envrc\n  .vscode/tasks.json\n  deep/er/.git\n",
        "/tmp/scratch was in a temporary folder",
        "homes/",
        "not kept: branch.main.remote, core.editor",
    ] {
        assert!(ran.stderr.contains(told), "{told}\n{ran:#?}");
    }
    assert!(!ran.stderr.contains(".mcp.json"), "{ran:#?}");
    let quiet = machine.confined(BOTH, "true");
    assert!(!quiet.stderr.contains("changed") && !quiet.stderr.contains("worktree"), "{quiet:#?}");
}
