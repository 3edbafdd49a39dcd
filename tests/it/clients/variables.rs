//! What the person has set is added to, both under `run` and by the share folder's `env.sh`.

use crate::{
    harness::pki,
    run::machine::{KEY, Machine, User},
};

const POLICY: &str = "\
allow: ['db.corp.example:8443']
sandbox_env: { NODE_OPTIONS: --no-warnings }
credentials:
  - { service: acme, env: ACME_API_KEY, inject: [{ host: api.acme.example, git: me }] }
";

fn machine(variables: &[(&'static str, &str)]) -> Machine {
    let mut machine = Machine::new(User::Ordinary);
    machine.write("rules/policy.yaml", POLICY);
    machine.variables.extend(variables.iter().map(|(name, value)| (*name, value.to_string())));
    machine
}

/// What the script prints under `run`, with `--env`, and in each shell that reads `env.sh`.
fn each_way(machine: &Machine, name: &str, script: &str) -> [String; 4] {
    let prepare = format!("env -u {name} standin prepare -p rules/policy.yaml --share ../share");
    machine.bare(&prepare).success();
    machine.write("script", &format!("set -eu\n. ../share/env.sh\n{script}"));
    let confined = |flags| machine.confined(flags, script);
    [
        confined(&[]),
        confined(&["--env", name]),
        machine.bare("sh script"),
        machine.bare("bash script"),
    ]
    .map(|ran| ran.success())
}

#[test]
fn options_come_before_ours() {
    let machine = machine(&[
        ("JAVA_TOOL_OPTIONS", "-Xmx123m -Dname=\"a $(b)\""),
        ("NODE_OPTIONS", "--max-old-space-size=99"),
    ]);
    let script = "echo \"$JAVA_TOOL_OPTIONS\"; echo \"$NODE_OPTIONS\"";
    for printed in each_way(&machine, "JAVA_TOOL_OPTIONS", script) {
        assert!(printed.starts_with("-Xmx123m -Dname=\"a $(b)\" -Dhttps.proxyHost="), "{printed}");
        assert!(printed.ends_with("\n--max-old-space-size=99 --no-warnings\n"), "{printed}");
    }
}

#[test]
fn git_reads_the_persons_settings_and_ours() {
    let machine = machine(&[
        ("GIT_CONFIG_COUNT", "1"),
        ("GIT_CONFIG_KEY_0", "user.name"),
        ("GIT_CONFIG_VALUE_0", "it's me"),
    ]);
    let script = "git config user.name; git config url.https://api.acme.example/.insteadOf";
    for printed in each_way(&machine, "GIT_CONFIG_COUNT", script) {
        assert_eq!(printed, "it's me\nssh://git@api.acme.example/\n");
    }
}

#[test]
fn direct_hosts_stay_direct_unless_the_policy_names_them() {
    let theirs = "cache, localhost,*,.corp.example,api.acme.example:443,me.example";
    let machine = machine(&[("NO_PROXY", theirs)]);
    for printed in each_way(&machine, "NO_PROXY", "echo $no_proxy; echo $NO_PROXY") {
        assert_eq!(printed, "localhost,127.0.0.1,::1,cache,me.example\n".repeat(2));
    }
}

#[test]
fn a_companys_ca_and_wgets_settings_are_kept() {
    let mut machine = machine(&[]);
    machine.write("company.pem", &pki::ca_pem());
    machine.write("../.wgetrc", "tries = 7\n");
    machine.variables.push(("NODE_EXTRA_CA_CERTS", "company.pem".into()));
    machine.variables.push(("TMPDIR", machine.path("").display().to_string()));
    let script = "grep -cF -e \"$(sed -n 3p company.pem)\" \"$NODE_EXTRA_CA_CERTS\"
        grep -cE '^(tries|ca_certificate)' \"$WGETRC\"
        test \"$(grep -c BEGIN \"$NODE_EXTRA_CA_CERTS\")\" -gt 1";
    assert_eq!(each_way(&machine, "NODE_EXTRA_CA_CERTS", script), ["1\n2\n"; 4]);
}

#[test]
fn a_secret_among_them_stays_out() {
    let machine = machine(&[
        ("JAVA_TOOL_OPTIONS", "-Xmx123m -Dhttps.proxyPassword=hunter2"),
        ("NODE_OPTIONS", &format!("--title={KEY}")),
        ("GIT_CONFIG_COUNT", "2"),
        ("GIT_CONFIG_KEY_0", "http.extraHeader"),
        ("GIT_CONFIG_VALUE_0", "Private-Token: hunter2"),
        ("GIT_CONFIG_KEY_1", "a.b"),
        ("GIT_CONFIG_VALUE_1", KEY),
    ]);
    machine.write("../.wgetrc", &format!("password = hunter2\nuser = {KEY}\n"));
    let ran = machine.confined(&[], "env; cat $WGETRC");
    assert!(ran.stderr.contains("--env JAVA_TOOL_OPTIONS passes it"), "{ran:?}");
    let seen = ran.success();
    assert!(
        seen.contains("-Xmx123m") && !seen.contains("hunter2") && !seen.contains(KEY),
        "{seen}"
    );
    let passed = machine.confined(&["--env", "JAVA_TOOL_OPTIONS"], "echo $JAVA_TOOL_OPTIONS");
    assert!(passed.success().contains("hunter2"));
}

#[test]
fn a_hidden_aws_profile_leaves_only_its_region() {
    let mut machine = machine(&[("AWS_PROFILE", "work")]);
    machine.write(
        "../.aws/config",
        "[default]\nregion = us-east-1\n[profile work]\nregion = eu-west-3\n",
    );
    let script = "echo $AWS_PROFILE,$AWS_REGION,$AWS_DEFAULT_REGION";
    assert_eq!(machine.confined(&[], script).success(), ",eu-west-3,eu-west-3\n");
    assert_eq!(machine.confined(&["--show", "../.aws"], script).success(), "work,,\n");
    machine.variables.push(("AWS_DEFAULT_REGION", "us-west-2".into()));
    assert_eq!(machine.confined(&[], script).success(), ",us-west-2,us-west-2\n");
}
