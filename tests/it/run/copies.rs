//! The files of which the command sees a copy: with the placeholder, without tokens, or signed in.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::machine::{KEY, Machine, Running, User, as_both_users, eventually};

#[test]
fn a_canary_in_every_usual_place_is_seen_only_as_its_placeholder() {
    let places = [
        "../.bash_history",
        "../.bashrc",
        "../.bashrc.d/keys.sh",
        "../.profile",
        "../.zsh_history",
        "../.zshrc",
        "../.python_history",
        "../.config/fish/config.fish",
        "../.config/fish/fish_variables",
        "../.local/share/fish/fish_history",
        "../.claude/settings.json",
        "../moved/typed",
        "../zsh/.zshrc",
        "../sourced/keys",
        "../.env",
        ".env",
        ".env.local",
        ".envrc",
        "services/api/.env.production",
    ];
    let text = |key: &str| format!("A=1\r\nexport ACME_API_KEY='{key}'\r\nB={key}\n");
    as_both_users(|mut machine| {
        places.iter().for_each(|place| machine.write(place, &text(KEY)));
        machine.write("../.bash_profile", ". \"$HOME/sourced/keys\"\n");
        for (name, path) in [("HISTFILE", "../moved/typed"), ("ZDOTDIR", "../zsh")] {
            machine.variables.push((name, machine.path(path).display().to_string()));
        }

        let run = machine.confined(&[], &format!("echo $ACME_API_KEY; cat {}", places.join(" ")));
        let (placeholder, seen) = run.stdout.split_once('\n').unwrap();
        assert_eq!(seen, text(placeholder).repeat(places.len()));
        for place in places {
            assert!(run.stderr.contains(place.trim_start_matches("..")), "{place}: {run:#?}");
            assert_eq!(fs::read_to_string(machine.path(place)).unwrap(), text(KEY));
        }
        assert!(!run.stderr.contains(".bash_profile") && !run.stderr.contains(KEY), "{run:#?}");
        machine.assert_out_of_reach(&[], "grep -rqs made-up ~ /run/standin /proc/self/environ");
    });
}

#[test]
fn a_copy_takes_only_a_shells_history_and_the_real_file_takes_nothing() {
    as_both_users(|machine| {
        machine.write("../.bash_history", KEY);
        machine.write(".env", KEY);
        machine.write(".env.example", "A=\n");
        machine.confined(&[], "echo ls >> ~/.bash_history && echo B= >> .env.example").success();
        assert_eq!(fs::read_to_string(machine.path("../.bash_history")).unwrap(), KEY);
        machine.assert_out_of_reach(&["--show", ".env"], "grep -q made-up .env");
        machine.assert_out_of_reach(&[], "echo A=1 >> .env");
        assert_eq!(machine.confined(&["--hide", ".env"], "cat .env").success(), "");
    });
}

#[test]
fn a_store_of_settings_loses_only_its_tokens() {
    let settings = "@acme:registry=https://npm.acme.example/\nignore-scripts=true\n";
    as_both_users(|machine| {
        let tokens =
            format!("//npm.acme.example/:_authToken=made-up\n//b.example/:_authToken={KEY}");
        machine.write("../.npmrc", &format!("{settings}{tokens}\n"));
        machine.write("../.m2/settings.xml", "<s><id>a</id><password>made-up</password></s>");
        let script = "sed s/$ACME_API_KEY/PLACEHOLDER/ ~/.npmrc ~/.m2/settings.xml";
        assert_eq!(
            machine.confined(&[], script).success(),
            format!(
                "{settings}//b.example/:_authToken=PLACEHOLDER\n<s><id>a</id><password></password></s>"
            )
        );
        machine.confined(&["--show", "../.npmrc"], "grep -q =made-up$ ~/.npmrc").success();
        assert_eq!(machine.confined(&["--hide", "../.npmrc"], "cat ~/.npmrc").success(), "");
    });
}

#[test]
fn a_link_left_by_an_earlier_run_gets_no_copy_of_a_hidden_file() {
    for link in [".npmrc", ".yarnrc", ".claude.json", ".bashrc"] {
        for target in [".claude/.credentials.json", ".aws/a.json", "../unseen.json"] {
            let machine = with_agents(User::Ordinary);
            machine.write(&format!("../{target}"), &json!({"a": "private", "b": KEY}).to_string());
            machine.bare(&format!("ln -s {target} ~/{link}")).success();
            machine.assert_out_of_reach(&[], &format!("grep -q private ~/{link}"));
        }
    }
}

/// A machine on which the agents seem to be installed, with a key for each.
fn with_agents(user: User) -> Machine {
    let mut machine = Machine::new(user);
    machine.write("rules/policy.yaml", "include: [anthropic, openai]\n");
    machine.write("../../bin/claude", "");
    machine.write("../../bin/codex", "");
    machine.variables.push(("ANTHROPIC_API_KEY", KEY.into()));
    machine.variables.push(("OPENAI_API_KEY", format!("other-{}", KEY.replace('-', "_"))));
    machine
}

#[test]
fn an_agents_changes_to_its_settings_are_saved_but_never_the_placeholder() {
    let machine = with_agents(User::Ordinary);
    let write = |settings: Value| machine.write("../.claude.json", &settings.to_string());
    write(json!({"primaryApiKey": "made-up", "mcp": {"key": KEY}, "old": 1}));
    let script = r#"import json, os, sys
path, key = os.path.expanduser("~/.claude.json"), os.environ["ANTHROPIC_API_KEY"]
settings = json.load(open(path))
print("primaryApiKey" in settings, settings["mcp"]["key"] == key, end=" ")
print(settings["customApiKeyResponses"]["approved"] == [key[-20:]], flush=True)
sys.stdin.read()
del settings["old"]
settings["mcp"]["new"] = 2
settings["saved"] = [key[-20:]]
json.dump(settings, open(path, "w"))"#;
    let mut run = Running::start(&mut machine.standin_run(&[], &["python3", "-c", script]));
    assert_eq!(run.line(), "False True True");
    write(json!({"primaryApiKey": "made-up", "mcp": {"key": KEY}, "old": 1, "outside": 3}));
    run.proceed();
    assert!(run.child.wait().unwrap().success());

    let saved: Value = serde_json::from_str(&machine.bare("cat ~/.claude.json").success()).unwrap();
    assert_eq!(
        saved,
        json!({"primaryApiKey": "made-up", "mcp": {"key": KEY, "new": 2}, "outside": 3})
    );
}

#[test]
fn a_file_that_the_host_lacks_is_there_until_the_last_run_ends_however_it_ends() {
    let machine = with_agents(User::Ordinary);
    let script = "echo ready; read _; grep -c $OPENAI_API_KEY ~/.codex/auth.json";
    let [mut first, mut second, mut last] = [(); 3].map(|()| {
        let mut run = Running::start(&mut machine.standin_run(&[], &["sh", "-c", script]));
        assert_eq!(run.line(), "ready");
        run
    });
    for run in [&mut first, &mut second] {
        run.proceed();
        assert_eq!(run.line(), "1");
        run.child.wait().unwrap();
    }
    last.signal(Signal::KILL);
    assert_eq!(last.line(), "");
    eventually("the stubs are gone", || machine.bare("ls -A ~").success() == ".local\nproject\n");
}
