//! The write boundary and the private home.

pub mod git;

use super::machine::{KEY, Machine, User, as_both_users};

pub const BOTH: &[&str] = &["--write", ".", "--private-home"];

/// Every name, mode, link and byte of the home folder, but for the project and standin's state.
pub fn real_home(machine: &Machine) -> String {
    let find = r"find .. \( -path ../project -o -path ../.local/state \) -prune -o";
    let script = format!(r"{find} -printf '%p %m %l\n' -type f -exec sha256sum {{}} + | sort");
    machine.bare(&script).success().to_owned()
}

#[test]
fn only_the_named_paths_and_the_temporary_folders_can_be_written() {
    as_both_users(|machine| {
        for name in ["../.bashrc", "../cache/old", "../other/file"] {
            machine.write(name, "text\n");
        }
        let flags = &["--write", ".", "--write=~/cache"];
        let script =
            "touch made ~/cache/new /tmp/a /var/tmp/b /dev/shm/c >/dev/null; cat ~/.bashrc";
        assert_eq!(machine.confined(flags, script).success(), "text\n");
        machine.bare("test -e made && test -e ~/cache/new").success();
        machine.assert_out_of_reach(flags, "echo more >> ~/.bashrc");
        machine.assert_out_of_reach(flags, "mv ~/other ~/moved");
        machine.assert_out_of_reach(&["--write", "../cache"], "touch again");
        let mounts = "grep -E '^([^ ]+ ){4}/ ' /proc/self/mountinfo | cut -d' ' -f6 | cut -c-2";
        assert_eq!(machine.confined(flags, mounts).success(), "ro\n");
    });
}

#[test]
fn a_private_home_is_kept_for_its_project_and_the_real_one_is_unseen_and_unchanged() {
    as_both_users(|machine| {
        for name in ["../.bashrc", "../notes/diary", "../.npmrc", "../.local/state/x", "../b/file"]
        {
            machine.write(name, "CANARY\n");
        }
        machine.write(".env", &format!("ACME_API_KEY={KEY}\n"));
        let before = real_home(&machine);
        let script = "set -e; ! grep -rs CANARY ~; grep -c \"$ACME_API_KEY\" .env
            test -s ~/.pki/nssdb/cert9.db; mkdir ~/.aws ~/.cache; echo mine > ~/.bashrc
            echo token > ~/.aws/credentials; ! mv ~/.pki ~/moved 2>/dev/null";
        assert_eq!(machine.confined(BOTH, script).success(), "1\n");
        let read = "cat ~/.bashrc ~/.aws/credentials";
        assert_eq!(machine.confined(&["--private-home"], read).success(), "mine\ntoken\n");
        assert_eq!(real_home(&machine), before);

        let elsewhere = "cd ../b; standin run --allow a.example --private-home -- ls -A ..";
        assert!(!machine.bare(elsewhere).success().contains(".bashrc"));
        machine.assert_out_of_reach(&[], "cat ~/.local/state/standin/*/homes/*/run/.bashrc");
    });
}

#[test]
fn toolchains_work_read_only_and_without_their_credentials() {
    let mut machine = Machine::new(User::Ordinary);
    let script = |text: &str| format!("#!/bin/sh\n{text}\n");
    for (name, text) in [
        (".cargo/bin/cargo", &*script("cat ~/.rustup/toolchains/name")),
        (".rustup/toolchains/name", "stable\n"),
        (".cargo/credentials.toml", "CANARY"),
        (".cargo/config.toml", "[registries.a]\nindex = 'kept'\ntoken = 'CANARY'\n"),
        (".nvm/versions/node/v1/etc/npmrc", "CANARY"),
        ("code/tool/.venv/bin/tool", &script("cat ~/code/tool/.venv/lib/module")),
        ("code/tool/.venv/lib/module", "module\n"),
        ("code/tool/.venv/pyvenv.cfg", ""),
        ("code/tool/.env", "CANARY"),
        ("own/bin/coder", &script("cargo; tool; grep -c kept ~/.cargo/config.toml")),
        ("own/notes", "CANARY"),
    ] {
        machine.write(&format!("../{name}"), text);
    }
    let install = "cd; chmod +x .cargo/bin/* code/tool/.venv/bin/* own/bin/*; mkdir -p .local/bin
        ln -s ../../code/tool/.venv/bin/tool .local/bin; ln -s ~ .local/bin/everything";
    machine.bare(install).success();
    let home = machine.variables[1].1.clone();
    machine.variables[0].1 += &format!(":{home}/.cargo/bin:{home}/.local/bin:{home}/own/bin");

    let ran = super::machine::ran(&mut machine.standin_run(BOTH, &["coder"]));
    assert_eq!(ran.success(), "stable\nmodule\n1\n");
    let script = "set -e; ! grep -rs CANARY ~; mkdir ~/.cargo/registry; mkdir -p $GOBIN
        cp /bin/true $GOBIN/installed; installed";
    machine.confined(BOTH, script).success();
    machine.confined(BOTH, "test -d ~/.cargo/registry && bash -lc 'installed && tool'").success();
    for planted in [".cargo/bin/git", ".local/bin/git", ".rustup/x", "code/tool/.venv/lib/module"] {
        machine.assert_out_of_reach(&["--private-home"], &format!("echo > ~/{planted}"));
    }
}

#[test]
fn links_left_in_a_private_home_lead_no_later_start_into_the_real_one() {
    let machine = Machine::new(User::Ordinary);
    machine.write("../.local/state/x", "");
    machine.write("../victim/file", "real\n");
    machine.confined(BOTH, "cd; ln -s ~/victim .cargo; ln -sf ~/victim/file .gitconfig").success();
    machine.write("../.cargo/bin/tool", "tool\n");
    let before = real_home(&machine);
    assert_eq!(machine.confined(BOTH, "cat ~/.cargo/bin/tool").success(), "tool\n");
    assert_eq!(real_home(&machine), before);
}

#[test]
fn a_policys_files_block_does_the_same_and_shows_what_it_names() {
    let machine = Machine::new(User::Ordinary);
    let policy = "files: { home: private, write: [.], read: [~/.coder/skills, ~/absent] }\n";
    machine.write("rules/policy.yaml", policy);
    machine.write("../dotfiles/skills/one", "one\n");
    machine.write("../common/two", "two\n");
    machine.write("../.coder/token", "CANARY");
    let link = "cd; ln -s ../dotfiles/skills .coder; ln -s ~/common/two dotfiles/skills";
    machine.bare(link).success();
    let script = "cat ~/.coder/skills/*; ls ~/.coder; touch made ~/.coder/own";
    assert_eq!(machine.confined(&[], script).success(), "one\ntwo\nskills\n");
    machine.assert_out_of_reach(&[], "touch ~/.coder/skills/three");
    machine
        .confined(&["--unconfined"], "echo ran")
        .assert_refused("not enforced under --unconfined");
}

#[test]
fn a_bad_path_is_refused_with_its_fix() {
    let machine = Machine::new(User::Ordinary);
    machine.write("../.ssh/key", "");
    machine.write("../other/file", "");
    machine.bare("ln -s ../other out").success();
    for (flags, message) in [
        (&["--write", "typo"][..], "Make it first"),
        (&["--write", "../.ssh"], "add --show"),
        (&["--write", ".", "--write", "out"], "Name the real path"),
        (&["--private-home", "--write", ".."], "your whole home folder"),
    ] {
        machine.confined(flags, "echo ran").assert_refused(message);
    }
    let at_home = machine.bare("cd; standin run --allow a.example --private-home -- echo ran");
    at_home.assert_refused("Start in a project's folder");
    for (files, message) in [("{ home: shared }", "private"), ("{ write: [''] }", "not a path")] {
        machine.write("rules/policy.yaml", &format!("files: {files}"));
        machine.confined(&[], "echo ran").assert_refused(message);
    }
}
