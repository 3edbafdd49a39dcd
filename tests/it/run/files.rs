//! The files that the command cannot read, and the policy that it cannot change.

use std::{fs, os::unix::fs::symlink};

use super::machine::{KEY, Machine, POLICY, Running, as_both_users, ran};

pub fn keep_secret_in(machine: &Machine, path: &str) {
    machine.write(path, KEY);
    let from = format!("from: {{ file: {} }}, inject", machine.path(path).display());
    machine.write("rules/policy.yaml", &POLICY.replace("inject", &from));
}

fn read(path: &str) -> String {
    format!("grep -rq made-up {path}")
}

#[test]
fn the_usual_credential_stores_are_hidden() {
    as_both_users(|machine| {
        for store in [
            "../.aws/credentials",
            "../.ssh/id_ed25519",
            "../.netrc",
            "../.config/gh/hosts.yml",
            "../.claude/.credentials.json",
            "../.codex/auth.json",
            "../.codex/.credentials.json",
            "../.config/anthropic/credentials/default.json",
            "../.copilot/config.json",
            "../.gemini/gemini-credentials.json",
            "../.local/share/crush/crush.json",
        ] {
            machine.write(store, "made-up");
            machine.assert_out_of_reach(&[], &read(store));
        }
    });
}

#[test]
fn a_secret_file_is_hidden_wherever_it_is() {
    for path in ["key", "../key", "../keys/acme"] {
        as_both_users(|machine| {
            keep_secret_in(&machine, path);
            machine.assert_out_of_reach(&[], &read(path));
            machine.assert_out_of_reach(&[], &format!("umount {path}; {}", read(path)));
            machine.confined(&["--show", path], "echo ran").assert_refused("would uncover");
        });
    }
}

#[test]
fn a_file_named_by_a_variable_is_hidden_with_the_variable() {
    as_both_users(|mut machine| {
        machine.write("key", KEY);
        machine.variables.retain(|(name, _)| *name != "ACME_API_KEY");
        machine.variables.push(("ACME_API_KEY_FILE", "key".into()));
        machine.assert_out_of_reach(&[], &read("key"));
        machine.assert_out_of_reach(&[], "printenv ACME_API_KEY_FILE");
    });
}

#[test]
fn a_secret_in_a_folder_of_its_own_stays_hidden_when_it_is_rotated() {
    as_both_users(|machine| {
        keep_secret_in(&machine, "../keys/acme");
        machine.write("../keys/README", "neighbour\n");
        let script = "echo ready; read _; cat ../keys/*; echo end";
        let mut run = Running::start(&mut machine.standin_run(&[], &["sh", "-c", script]));
        assert_eq!(run.line(), "ready");
        machine.write("../keys/next", "made-up-next\n");
        fs::rename(machine.path("../keys/next"), machine.path("../keys/acme")).unwrap();
        run.proceed();
        assert_eq!([run.line(), run.line()], ["neighbour", "end"]);
    });
}

#[test]
fn a_secret_on_standard_input_does_not_reach_the_command() {
    as_both_users(|machine| {
        machine.write("key", KEY);
        machine.write(
            "rules/policy.yaml",
            &POLICY.replace("inject", "from: { file: /dev/stdin }, inject"),
        );
        let run = "standin run -p rules/policy.yaml -- cat - /dev/stdin";
        assert_eq!(machine.bare(&format!("cat key | {run}")).success(), "");
        machine.bare(&format!("{run} < key")).assert_refused("as its input");
    });
}

#[test]
fn a_secret_commands_program_is_read_only_and_its_input_hidden() {
    for script in [read("../token"), "echo >> ../../bin/fetch".to_owned()] {
        as_both_users(|machine| {
            machine.write("../token", KEY);
            machine.write("../../bin/fetch", "#!/bin/sh\ncat $1");
            machine.bare("chmod +x ../../bin/fetch").success();
            let from = "from: { command: [fetch, ../token] }, inject";
            machine.write("rules/policy.yaml", &POLICY.replace("inject", from));
            machine.assert_out_of_reach(&[], &script);
        });
    }
}

#[test]
fn a_kit_uncovers_no_folder_and_no_secret_of_another_phase() {
    as_both_users(|mut machine| {
        let private = machine.path("../../private");
        let credential = "{ service: a, phase: install, apiKey: { name: LICENCE } }";
        machine.write("../../private/file", "made-up");
        machine.write("licence", "made-up");
        machine.write(
            "path.yaml",
            &format!(
                "{{ schemaVersion: '2', environment: {{ variables: {{ HOME: {private:?} }} }} }}"
            ),
        );
        machine.write(
            "phase.yaml",
            &format!("{{ schemaVersion: '3', capabilities: [{{ type: com.docker.sandbox/credential@1, config: {credential} }}] }}"),
        );
        machine
            .variables
            .extend([("LICENCE", "made-up".into()), ("LICENCE_FILE", "licence".into())]);
        for script in [&read(private.to_str().unwrap()), "printenv LICENCE", &read("licence")] {
            machine.assert_out_of_reach(&["-p", "path.yaml", "-p", "phase.yaml"], script);
        }
    });
}

#[test]
fn the_state_folder_is_hidden() {
    as_both_users(|machine| {
        machine.write("../.local/state/standin/default/ca.key", "made-up");
        machine.assert_out_of_reach(&[], &read("../.local/state/standin"));
    });
}

#[test]
fn hide_adds_a_path_and_show_lifts_one() {
    as_both_users(|machine| {
        for path in
            [".env", "notes/a", "../.aws/config", "../.ssh/config", "../.ssh/id", "../../tmp"]
        {
            machine.write(path, "made-up");
        }
        machine.assert_out_of_reach(&["--hide", ".env", "--hide", "notes"], &read("."));
        machine.assert_out_of_reach(&["--show", "../.ssh/config"], &read("../.ssh/id"));
        for path in ["../.aws", "../.ssh/config", "../../tmp"] {
            machine.assert_out_of_reach(&[], &read(path));
            machine.confined(&["--show", path], &read(path)).success();
        }
        machine.confined(&["--hide", "typo"], "echo ran").assert_refused("no such file");
    });
}

#[test]
fn the_policy_cannot_be_changed() {
    for change in [
        "echo 'allow: [a.example]' >> rules/policy.yaml",
        "rm rules/policy.yaml",
        "touch new && mv new rules/policy.yaml",
        "ln rules/policy.yaml twin",
        "mv rules aside",
        "mv ../project ../aside",
        "ln -sf /dev/null link.yaml",
        "echo >> rules/included.yaml",
    ] {
        as_both_users(|machine| {
            machine.write("rules/included.yaml", "allow: [docs.example]\n");
            machine.write("rules/other.yaml", "include: [./rules/included.yaml]\n");
            symlink("rules/other.yaml", machine.path("link.yaml")).unwrap();
            machine.assert_out_of_reach(&["-p", "link.yaml"], change);
        });
    }
}

#[test]
fn standins_own_binary_cannot_be_changed() {
    for change in [
        "chmod 775 ../.cargo/real/standin",
        "touch new && mv new ../.cargo/real/standin",
        "ln -sf /bin/sh ../.cargo/bin/standin",
        "mv ../.cargo/bin ../.cargo/aside",
        "mv ../.cargo ../aside",
    ] {
        as_both_users(|mut machine| {
            let install =
                "mkdir -p ../.cargo/bin ../.cargo/real; cp ../../bin/standin ../.cargo/real
                ln -s ../real/standin ../.cargo/bin";
            machine.bare(install).success();
            let bin = machine.path("../.cargo/bin");
            machine.variables[0].1.insert_str(0, &format!("{}:", bin.display()));
            machine.assert_out_of_reach(&[], change);
        });
    }
}

#[test]
fn a_store_cannot_be_moved_to_where_the_next_run_would_not_hide_it() {
    as_both_users(|machine| {
        machine.write("../.config/gh/hosts.yml", "made-up");
        machine.assert_out_of_reach(&[], "mv ../.config ../aside");
    });
}

#[test]
fn an_inherited_descriptor_does_not_get_in() {
    as_both_users(|machine| {
        machine.write("../.netrc", "made-up");
        let with =
            |launcher| machine.bare(&format!("{launcher} sh -c 'cat <&7' 7<../.netrc")).stdout;
        assert_eq!(with(""), "made-up");
        assert_eq!(with("standin run -p rules/policy.yaml --"), "");
    });
}

#[test]
fn the_rest_of_the_file_system_works_as_usual() {
    as_both_users(|mut machine| {
        machine.variables.push(("TMPDIR", "/tmp/user".into()));
        let rename = "python3 -c 'import os; os.rename(\"rules/new\", \"../moved\")'";
        machine
            .confined(
                &[],
                &format!(
                    "echo text > rules/new && {rename} && mktemp >/dev/null && touch /dev/shm/a"
                ),
            )
            .success();
        assert_eq!(fs::read_to_string(machine.path("../moved")).unwrap(), "text\n");
    });
}

#[test]
fn a_working_folder_that_would_be_empty_is_refused() {
    as_both_users(|machine| {
        let mut run = machine.command(&["standin", "run", "--allow", "a.example", "--", "ls"]);
        ran(run.current_dir("/tmp")).assert_refused("cannot be its working folder");
    });
}
