//! `standin agent` itself, with scripts in the agents' places.

use crate::run::{
    machine::{KEY, Machine, User},
    upstream::Upstream,
};

const PROFILE: &str = r#"
include: [rules/policy.yaml]
agent:
  command: [sh, -c]
  seed:
    - { file: ~/.coder/settings.json, set: { key: "${ACME_API_KEY}", trusted: ["${PWD}"] } }
    - { file: ~/.coder/other.json, if: OTHER_KEY, set: { key: "${OTHER_KEY}" } }
    - { file: ~/.coder/greeted }
  background: [metrics.example, { host: forge.example, paths: [/coder/latest] }]
"#;

/// Each of the `programs` is a shell that skips its options, and runs its last argument.
fn machine_with(programs: &[&str]) -> Machine {
    let machine = Machine::new(User::Ordinary);
    machine.write("coder.yaml", PROFILE);
    for program in programs {
        machine
            .write(&format!("bin/{program}"), "#!/bin/sh\nfor last; do :; done; eval \"$last\"\n");
    }
    machine.bare("chmod -R +x bin");
    let mut machine = machine;
    machine.variables[0].1 =
        format!("{}:{}", machine.path("bin").display(), machine.variables[0].1);
    machine
}

#[test]
fn with_no_name_the_profiles_are_listed_and_each_can_be_copied() {
    let machine = machine_with(&["gemini"]);
    let listed = machine.bare("standin agent").success();
    assert!(listed.contains("\ngemini    installed      Gemini CLI, "), "{listed}");
    let names: Vec<_> = listed.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(names, ["claude", "codex", "crush", "gemini", "opencode"]);

    let copied = "standin policies agent:gemini >mine.yaml
        GEMINI_API_KEY=made-up standin agent mine.yaml -- 'echo $GEMINI_SANDBOX'";
    assert_eq!(machine.bare(copied).success(), "false\n");
}

#[test]
fn a_profile_seeds_a_home_that_lasts_and_never_the_real_one() {
    let machine = machine_with(&[]);
    let run = |script| machine.bare(&format!("standin agent ./coder.yaml -- '{script}'")).success();
    let first = run(r#"ls ~/.coder; grep -c "$ACME_API_KEY\|$PWD" ~/.coder/settings.json"#);
    assert_eq!(first, "greeted\nsettings.json\n2\n");
    let placeholder = run(r#"echo {\"theme\":1} >~/.coder/settings.json; echo $ACME_API_KEY"#);
    let settings = run("cat ~/.coder/settings.json");
    assert!(
        settings.contains("\"theme\": 1") && settings.contains(placeholder.trim()),
        "{settings}"
    );
    assert!(placeholder.starts_with("standin_") && !machine.path("../.coder").exists());

    run("echo { >~/.coder/settings.json");
    let damaged = machine.bare("standin agent ./coder.yaml -- 'cat ~/.coder/settings.json'");
    assert!(damaged.stderr.contains("~/.coder/settings.json: it is left as it is"), "{damaged:?}");
    assert_eq!(damaged.success(), "{\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn background_requests_are_refused_without_a_word_unless_a_rule_allows_them() {
    let (upstream, machine) = (Upstream::start().await, machine_with(&[]));
    let flags = upstream.flags(&machine).join(" ");
    let fetch = |more: &str, urls: &str| {
        let curl =
            format!("for url in {urls}; do curl -so /dev/null -w %{{http_code}}, $url; done");
        machine.bare(&format!("standin agent coder.yaml {flags} {more} -- '{curl}'"))
    };
    let background = "https://metrics.example/ https://forge.example/coder/latest";
    for more in ["", "--ask"] {
        let ran = fetch(more, background);
        assert!(!ran.stderr.contains(".example"), "{ran:?}");
        assert_eq!(ran.success(), "403,403,");
    }
    let log = machine.bare("standin log --json").success();
    assert_eq!(log.matches("background_request").count(), 2, "{log}");
    assert!(fetch("", "https://forge.example/mine").stderr.contains("host_not_allowed"));
    // The mock wants a key.
    assert_eq!(fetch("--allow forge.example", background).success(), "403,401,");
}

#[test]
fn only_the_named_profile_gives_the_command_and_a_kit_never_does() {
    let machine = machine_with(&[]);
    machine.write("other.yaml", "agent: { command: [echo, other] }\nsandbox_env: { ADDED: yes }");
    let added = machine.bare("standin agent coder.yaml -p other.yaml -- 'echo $ADDED'");
    assert_eq!(added.success(), "yes\n");
    assert_eq!(machine.bare("standin run -p other.yaml -- echo mine").success(), "mine\n");

    machine.write("kit/spec.yaml", "agent: { command: [echo, kit] }");
    let kit = machine.bare("standin agent kit/spec.yaml");
    assert_eq!((kit.status, kit.stdout.as_str()), (Some(125), ""), "{kit:?}");
}

#[test]
fn packages_are_allowed_unless_the_person_says_otherwise() {
    let machine = machine_with(&[]);
    for (flag, policies) in [("", "coder.yaml,packages "), ("--no-packages", "coder.yaml ")] {
        let script = format!("standin agent coder.yaml {flag} -- true && standin runs");
        assert!(machine.bare(&script).success().contains(policies), "{flag}");
    }
}

#[test]
fn a_bad_profile_or_a_missing_agent_is_told_with_its_fix() {
    let machine = machine_with(&["crush"]);
    for (arguments, message) in [
        ("Cluade", "did you mean `claude`?"),
        ("./absent.yaml", "standin: cannot read ./absent.yaml"),
        ("rules/policy.yaml", "needs `agent: { command: [PROGRAM] }`"),
        ("crush --own-login", "drop the flag"),
        ("crush --unconfined", "use `standin run --unconfined`"),
        ("crush --continue", "use '-- --continue'"),
    ] {
        machine.bare(&format!("standin agent {arguments}")).assert_refused(message);
    }
    for (block, message) in [
        ("{ command: [] }", "bad.yaml:1: it names no program"),
        ("{ command: sh }", "put it in [brackets]"),
        ("{ command: [sh], seed: [{ file: ~/../a }] }", "is not in the home folder"),
        ("{ command: [sh], seed: [{ file: /etc/a }] }", "is not in the home folder"),
        ("{ command: [sh], seed: [{ file: ~/a, set: {} }] }", "ends in .json or .toml"),
        ("{ command: [sh], seed: [{ file: ~/a.json, set: { a: '${PATH}' } }] }", "add `if: PATH`"),
        ("{ command: [sh], background: ['https://a.example/'] }", "a.example"),
    ] {
        machine.write("bad.yaml", &format!("agent: {block}"));
        machine.bare("standin agent bad.yaml").assert_refused(message);
    }
    machine.write("bad.yaml", "agent: { command: [no-such-coder], install: get coder }");
    let missing = machine.bare("standin agent bad.yaml").failure(127);
    assert!(missing.contains("install it with `get coder`"), "{missing}");
}

#[test]
fn with_no_key_standin_says_how_to_get_a_key_or_a_sign_in() {
    let machine = machine_with(&["claude", "codex"]);
    let with_key =
        "OPENAI_API_KEY=made-up standin agent codex -- 'grep -c apikey ~/.codex/auth.json'";
    assert_eq!(machine.bare(with_key).success(), "1\n");
    // Codex can sign in, and offers to once the last key's placeholder is gone.
    let signed_out = machine.bare("standin agent codex -- 'ls ~/.codex'");
    let advice = ["export OPENAI_API_KEY", "sign in when Codex asks"];
    assert!(advice.iter().all(|it| signed_out.stderr.contains(it)), "{signed_out:?}");
    assert_eq!(signed_out.success(), "config.toml\n");

    for advice in ["ANTHROPIC_API_KEY", "standin secret set anthropic", "claude --own-login"] {
        machine.bare("standin agent claude").assert_refused(advice);
    }
    let with_own_model =
        machine.bare("standin agent claude -p rules/policy.yaml -- 'echo started'");
    assert!(with_own_model.stderr.contains("no key was found"), "{with_own_model:?}");
    assert_eq!(with_own_model.success(), "started\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn own_login_passes_the_agents_token_and_keeps_it_from_other_sessions() {
    let (upstream, machine) = (Upstream::start().await, machine_with(&["claude"]));
    let flags = upstream.flags(&machine).join(" ");
    machine.write("token", KEY);
    machine.write(
        "call.sh",
        r#"for url in api.anthropic.com/v1/messages api.anthropic.com/api/oauth/claude_cli/create_api_key elsewhere.example; do
            curl -so /dev/null -w %{http_code}, --oauth2-bearer "$(cat token)" -d '' https://$url
        done
        echo "${ANTHROPIC_API_KEY:+key},$(ls ~/.claude/.credentials.json)"
        mkdir -p ~/.claude; cp token ~/.claude/.credentials.json"#,
    );
    let run = |more: &str| {
        let command = format!("standin agent claude {flags} {more} -- 'sh call.sh'");
        machine.bare(&format!("ANTHROPIC_API_KEY=another-made-up-key {command}"))
    };
    let first = run("--own-login");
    assert!(
        first.stderr.contains("inside the sandbox") && first.stderr.contains("terms: https://")
    );
    assert_eq!(first.success(), "200,403,403,,\n");
    assert!(run("--own-login").success().ends_with("/.claude/.credentials.json\n"));
    assert_eq!(run("").success(), "403,403,403,key,\n");
}
