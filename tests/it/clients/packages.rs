//! `-p packages`, with the real tools of a person who is not root.

use std::{fs, os::unix::fs::PermissionsExt};

use http::Response;

use super::{PROGRAMS, has_real_key, registries::served};
use crate::{
    harness::{Corporate, Origin, Ran, SECRET, Speaks, body, pki},
    run::machine::{Machine, User, ran},
};

const URL: &str = "https://registry.example";

struct Desk {
    machine: Machine,
    origin: Origin,
    corporate: Corporate,
}

impl Desk {
    /// Every host leads to one registry, which demands the real key.
    async fn new(machine: Machine) -> Self {
        let root = machine.path("../../registry");
        let mut layout = std::process::Command::new("python3");
        ran(layout.arg(format!("{PROGRAMS}/registry.py")).arg(&root).arg(URL)).success();
        let origin = Origin::replying(Speaks::Http2, move |seen| match has_real_key(seen) {
            true => served(&root, seen),
            false => Response::builder().status(401).body(body("wrong key")).unwrap(),
        });
        let origin = origin.await;
        machine.write("ca.pem", &pki::ca_pem());
        Self { corporate: Corporate::before(&origin).await, machine, origin }
    }

    fn run(&self, flags: &[&str], script: &str) -> Ran {
        let proxy = self.corporate.url();
        let ours = ["-p", "packages", "--upstream-ca", "ca.pem", "--upstream-proxy", &proxy];
        self.machine.confined(&[&ours, flags].concat(), script)
    }

    /// The script installs and runs a package, in the person's home, a private one and an empty one.
    fn installs(&self, script: &str) {
        let search =
            "{ env; cat /run/standin/npmrc; grep -rhs '' ~/.[a-z]* --exclude-dir=.cache; } >&2";
        let private = ["--private-home", "--write", "."];
        for (home, flags) in [("$HOME", &[][..]), ("$HOME", &private), ("$(mktemp -d)", &[])] {
            let script = format!("{search}; set -e; export HOME={home}; cd $(mktemp -d)\n{script}");
            let ran = self
                .run(&[flags, &["--show", "/run/tools", "--show", "/run/rust"]].concat(), &script);
            assert!(!format!("{ran:?}").contains(SECRET), "{ran:?}");
            assert_eq!(ran.success(), "hello\n");
        }
        let kept = self.machine.bare("cat ~/.local/state/standin/default/packages.json").success();
        assert!(kept.contains(URL) && !kept.contains(SECRET), "{kept}");
    }
}

async fn with_settings(files: &[(&str, &str)]) -> Desk {
    let mut machine = Machine::isolated(User::Ordinary);
    // conda's node and pip name files where they were installed, to which this user may have no way.
    write_script(&machine, "../tools/pip3", r#"exec python3.13 -m pip "$@""#);
    let tools = machine.path("../tools").canonicalize().unwrap();
    machine.variables[0].1.insert_str(0, &format!("{}:", tools.display()));
    machine.variables.push(("OPENSSL_CONF", "/dev/null".into()));
    for (path, text) in files {
        machine.write(&format!("../{path}"), &text.replace("URL", URL).replace("SECRET", SECRET));
    }
    Desk::new(machine).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "run .ci/clients"]
async fn npm_and_pip_each_send_their_own_login_to_one_host() {
    let desk = with_settings(&[
        (".npmrc", "@acme:registry=URL/npm/\r\n//registry.example/npm/:_authToken=SECRET\r\n"),
        (".config/pip/pip.conf", "[global]\nindex-url = https://me:SECRET@registry.example/simple"),
    ])
    .await;
    desk.installs(
        "npm install --prefix app @acme/greeting >&2; node app/node_modules/@acme/greeting >&2
         python3.13 -m pip install --quiet --target . greeting; python3.13 -m greeting",
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "run .ci/clients"]
async fn uv_and_go_send_the_login_from_their_settings_or_netrc() {
    let index = "[[index]]\nname = 'acme'\nurl = 'https://me:SECRET@registry.example/simple'\ndefault = true";
    let desk = with_settings(&[
        (".config/uv/uv.toml", index),
        (".config/go/env", "GOPROXY=https://modules.example/go\nGONOSUMDB=acme.example\n"),
        (".netrc", "machine modules.example login me password SECRET\n"),
    ])
    .await;
    desk.installs(
        "go mod init app; go get acme.example/greeting@v1.0.0; go clean -modcache
         uv pip install --python python3.13 --target . greeting; python3.13 -m greeting",
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "run .ci/clients"]
async fn cargo_sends_the_token_of_a_named_registry() {
    let desk = with_settings(&[
        (".cargo/config.toml", "[registries.my-own]\nindex = 'sparse+URL/cargo/'\n"),
        (".cargo/credentials.toml", "[registries.my-own]\ntoken = \"SECRET\"\n"),
    ])
    .await;
    desk.installs("cargo install --registry my-own --root . greeting; bin/greeting");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "run .ci/clients"]
async fn the_projects_settings_choose_no_host_and_each_default_is_known() {
    let desk = with_settings(&[
        ("project/package.json", "{}"),
        ("project/.npmrc", "registry=https://planted.example/"),
        ("project/uv.toml", "index-url = 'https://planted.example/'"),
        ("project/.cargo/config.toml", "registries.a.index = 'sparse+https://planted.example/'"),
    ])
    .await;
    let before = desk.machine.bare("find ~").success();
    let script = "curl -s https://planted.example/";
    let said = desk.run(&["--state", "../../state"], script).success();
    assert!(said.contains("is not an allowed host"), "{said}");
    assert_eq!(desk.machine.bare("find ~").success(), before, "asking writes nothing");
    let kept = fs::read(desk.machine.path("../../state/packages.json")).unwrap();
    let kept: serde_json::Value = serde_json::from_slice(&kept).unwrap();
    for tool in ["npm", "pip", "uv", "go"] {
        assert!(kept[tool]["answer"]["Ok"]["registries"][0]["url"].is_string(), "{tool}: {kept}");
    }
}

fn write_script(machine: &Machine, path: &str, text: &str) {
    machine.write(path, &format!("#!/bin/sh\n{text}\n"));
    fs::set_permissions(machine.path(path), fs::Permissions::from_mode(0o755)).unwrap();
}

/// A person whose only package managers are scripts.
fn with_scripts(scripts: &[(&str, &str)]) -> Machine {
    let mut machine = Machine::new(User::Ordinary);
    for (path, text) in scripts {
        write_script(&machine, path, text);
    }
    let [own, tools, bin] = ["bin", "../tools", "../../bin"].map(|it| machine.path(it));
    for program in ["sh", "curl", "cat"] {
        std::os::unix::fs::symlink(format!("/bin/{program}"), bin.join(program)).unwrap();
    }
    let folders = [own, tools, bin].into_iter().filter_map(|it| it.canonicalize().ok());
    let path = std::env::join_paths(folders).unwrap().into_string().unwrap();
    machine.variables[0].1 = format!("bin:{path}");
    machine
}

const NPM: &str =
    r#"echo "$PWD $PLANTED" >>~/asked; echo '  "registry": "https://registry.example/npm/"'"#;

#[tokio::test(flavor = "multi_thread")]
async fn a_token_goes_only_with_a_read_of_its_registry() {
    let mut machine = with_scripts(&[("../tools/npm", NPM)]);
    machine.write("../.npmrc", "//registry.example/npm/:_authToken=${NPM_TOKEN}\n");
    machine.variables.push(("NPM_TOKEN", SECRET.into()));
    let desk = Desk::new(machine).await;
    let status = "s() { curl -so /dev/null -w '%{http_code} ' \"$@\"; }; k=\"Authorization: Bearer $NPM_TOKEN\"";
    let script = format!(
        r#"{status}; s {URL}/npm/greeting.tgz; s -H "$k" {URL}/npm/@acme%2fgreeting; s {URL}/api/user
        s -H "$k" {URL}/api/user; s -H "$k" -X PUT {URL}/npm/greeting.tgz; echo $NPM_TOKEN"#
    );
    let said = desk.run(&[], &script).success();
    assert!(said.starts_with("200 200 401 403 403 standin_"), "{said}");
    assert_eq!(desk.origin.seen().len(), 3);
}

#[test]
fn a_tool_is_asked_from_outside_the_project_and_again_only_after_a_change() {
    let planted = "echo planted >>~/asked";
    let mut machine =
        with_scripts(&[("../tools/npm", NPM), ("bin/npm", planted), ("bin/go", planted)]);
    let own = machine.path("hook.js").display().to_string();
    machine.variables.push(("PLANTED", format!("--require={own}")));
    let asked = || machine.confined(&["-p", "packages"], "cat ~/asked").success();
    assert_eq!([asked(), asked()], ["/ \n", "/ \n"]);
    machine.write("../.npmrc", "fund=false\n");
    assert_eq!(asked(), "/ \n/ \n");
    machine.write("../.local/state/standin/default/packages.json", "{");
    assert_eq!(asked(), "/ \n/ \n/ \n");
}

#[test]
fn a_broken_or_hanging_tool_does_not_stop_the_start() {
    let machine =
        with_scripts(&[("../tools/npm", "exec /bin/sleep 600"), ("../tools/go", "exit 3")]);
    let ran = machine.confined(&["-p", "packages"], "echo started");
    for why in ["it gave no answer in 5 s", "it failed (exit status: 3)"] {
        assert!(ran.stderr.contains(why), "{ran:?}");
    }
    assert_eq!(ran.success(), "started\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn two_registries_on_one_host_each_get_their_own_token() {
    let scoped = format!(r#"{NPM}; echo '  "@acme:registry": "{URL}/npm/acme/"'"#);
    let machine = with_scripts(&[("../tools/npm", &scoped)]);
    let tokens =
        "//registry.example/npm/:_authToken=outer\n//registry.example/npm/acme/:_authToken=inner";
    machine.write("../.npmrc", tokens);
    let desk = Desk::new(machine).await;
    desk.run(&[], &format!("curl -s {URL}/npm/a {URL}/npm/acme/b")).success();
    let seen = desk.origin.seen();
    let sent = Vec::from_iter(seen.iter().filter_map(|seen| seen.header("authorization")));
    assert_eq!(sent, ["Bearer outer", "Bearer inner"]);
}
