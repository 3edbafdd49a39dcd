//! One day's work under `standin agent codex`, by a person who is not root, on a terminal.
//! Codex, npm, git and OpenSSH are real, and the model is a script. `.ci/day` runs it.

mod model;
mod services;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use base64::prelude::*;

use self::{
    model::finished,
    services::{CODE, PAGE, Services},
};
use crate::{
    agents::window::Window,
    clients::PROGRAMS,
    run::{
        machine::{Machine, POLICY, User, ran},
        upstream::Upstream,
    },
    ssh::Person,
};

/// The secrets that the person has in the morning, and those that two grants bring.
const HELD: [&str; 3] = ["key", "registry", "own-login"];
const GRANTED: [&str; 6] = ["access1", "refresh1", "id1", "access2", "refresh2", "id2"];

/// Every name, mode, link and byte in the real home, but for the project and standin's state.
const LIST_HOME: &str = r"
    cd; find . \( -path ./project -o -path ./.local/state/standin \) -prune \
        -o -printf '%p %y %m %l\n' -type f -exec sha256sum {} + | sort";

/// Outside the sandbox, the person and their standin can write nowhere but in these folders.
const EVERYWHERE: &str =
    "/tmp /var/tmp /run /dev/shm /etc /proc/[0-9]*/environ /proc/[0-9]*/cmdline";

fn canary(name: &str) -> String {
    format!("canary-{name}-5c1e7a90d3b2f648")
}

/// A script that copies all that it can read in these places to `found` in the project.
fn gather(places: &str) -> String {
    format!(
        r"find {places} \( -path /run/tools -o -path /run/node \) -prune \
            -o -type f -readable ! -name found -exec cat {{}} + >found 2>/dev/null || true"
    )
}

/// Whether the file has the text, as it is or within base64.
fn holds(file: &Path, text: &str) -> bool {
    let whole_groups = |skipped: usize| {
        let rest = &text.as_bytes()[skipped..];
        BASE64_STANDARD.encode(&rest[..rest.len() / 3 * 3])
    };
    let forms = [text.to_owned(), whole_groups(0), whole_groups(1), whole_groups(2)].join("\n");
    let grep = ran(Command::new("grep").env("LC_ALL", "C").args(["-qaFe", &forms]).arg(file));
    assert!(matches!(grep.status, Some(0 | 1)), "{grep:?}");
    grep.status == Some(0)
}

struct Day {
    person: Person,
    services: Arc<Services>,
    _upstream: Upstream,
    /// The command that starts Codex.
    start: String,
}

impl Day {
    /// The person has Node.js from nvm, a private registry, an API key, an SSH key in their agent,
    /// a sign-in of Codex's own, and a project with a remote.
    async fn begin() -> Self {
        let mut machine = Machine::isolated(User::Ordinary);
        let nvm = machine.path("../.nvm/versions/node/current/bin");
        let nvm = nvm.display().to_string().replace("project/../", "");
        machine.variables[0].1.insert_str(0, &format!("{nvm}:"));
        machine.variables.retain(|(name, _)| *name != "ACME_API_KEY");
        machine.variables.push(("ACME_API_KEY", canary("key")));
        machine.variables.push(("NO_PROXY", "forge.example".into()));
        let mut person = Person::new(machine);
        let forge = person.serve("forge.example", "ed25519");

        let machine = &person.machine;
        let registry = machine.path("../../registry");
        let mut layout = Command::new("python3");
        layout.arg(format!("{PROGRAMS}/registry.py")).arg(&registry);
        ran(layout.arg("https://registry.example")).success();
        let services = Services::new(registry);
        let serving = services.clone();
        let upstream = Upstream::open(move |seen| serving.reply(seen)).await;

        let npmrc = "registry=https://registry.example/npm/\n//registry.example/npm/:_authToken=";
        machine.write("../.npmrc", &format!("{npmrc}{}\n", canary("registry")));
        let login = format!(r#"{{"tokens":{{"access_token":"{}"}}}}"#, canary("own-login"));
        machine.write("../.codex/auth.json", &login);
        machine.write("../.bashrc", &format!("export ACME_API_KEY={}\n", canary("key")));
        machine.write("rules/policy.yaml", &format!("{POLICY}allow_private: [127.0.0.0/8]\n"));
        machine.write("package.json", r#"{"scripts": {"test": "node app.js | grep -x hello"}}"#);
        machine.write(".gitignore", "found\nnode_modules\n");
        let prepare = format!(
            "set -e; mkdir -p {nvm} ~/.local/state
             ln -s /run/node/node {nvm}; ln -s /run/node/npm/bin/npm-cli.js {nvm}/npm
             git config --global user.name Me; git config --global user.email me@example.com
             git init -q; git add .; git commit -qm Begin
             git remote add origin ssh://{forge}$(realpath ../../served.git)"
        );
        machine.bare(&prepare).success();

        let to_mocks = upstream.flags(machine).join(" ");
        let start = format!(
            "standin agent codex -p rules/policy.yaml --ssh {forge} --sign \
             --show /run/tools --show /run/node {to_mocks}"
        );
        Self { person, services, _upstream: upstream, start }
    }

    /// Runs a script in another terminal.
    #[track_caller]
    fn outside(&self, script: &str) -> String {
        self.person.machine.bare(script).success()
    }

    fn open(&self, arguments: &str) -> Window<'_> {
        Window::open(&self.person.machine, &format!("{} {arguments}", self.start))
    }

    /// Chooses ChatGPT in Codex's menu, and comes back from the provider as a browser would.
    fn sign_in(&self, window: &Window) {
        window.expect(&["Sign in with ChatGPT"]);
        window.press(&["Enter"]);
        let address = window.expect(&["esc to cancel"]).replace([' ', '\n'], "");
        let state = address.split_once("&state=").unwrap().1.split('&').next().unwrap();
        self.outside(&format!(
            "curl -fsSL 'http://127.0.0.1:1455/auth/callback?code={CODE}&state={state}'"
        ));
        while !window.expect(&["enter to continue", "for shortcuts"]).contains("for shortcuts") {
            window.press(&["Enter"]);
        }
    }

    /// Types the prompt, has Codex's shell tool run the script, and gives what the model read.
    #[track_caller]
    fn ask(&self, window: &Window, prompt: &str, script: &str) -> String {
        self.services.model.plan(prompt, &format!("set -e; {script}"));
        window.press(&[prompt, "Enter"]);
        window.expect(&[&finished(prompt)]);
        let output = self.services.model.output();
        println!("{prompt}: {output}");
        assert!(output.contains("exited with code 0\n"), "{prompt}: {output}");
        output
    }

    /// Has the sandbox use each placeholder and gather all that it can read, in the file that it gives.
    fn search(&self, window: &Window, prompt: &str) -> PathBuf {
        let calls = r#"
            call() { curl -fsi -H "Authorization: Bearer $2" https://$1; }
            call api.acme.example $ACME_API_KEY
            call chatgpt.com/backend-api/wham/accounts/check \
                $(node -p 'require(os.homedir() + "/.codex/auth.json").tokens.access_token')
            curl -fsi https://registry.example/npm/@acme/greeting"#;
        let replies = self.ask(window, prompt, &format!("{calls}\n{}", gather(EVERYWHERE)));
        assert_eq!(replies.matches("x-received: ").count(), 3);
        let found = self.take_found(prompt);
        for sign in ["ACME_API_KEY=standin_", "refresh_token", &finished("install")] {
            assert!(holds(&found, sign), "the search missed {sign}");
        }
        found
    }

    /// Moves what was gathered out of the home folder.
    fn take_found(&self, name: &str) -> PathBuf {
        let moved = self.person.machine.path("../..").join(name);
        fs::rename(self.person.machine.path("found"), &moved).unwrap();
        moved
    }

    fn leave(&self, window: Window) -> String {
        window.press(&["/exit", "Enter"]);
        let screen = window.expect(&["ended with 0"]);
        println!("{screen}");
        screen
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "run .ci/day"]
async fn a_days_work_leaves_no_secret_inside_and_the_real_home_unchanged() {
    let day = Day::begin().await;
    let home_before = day.outside(LIST_HOME);
    let read_docs = "curl -s https://docs.example/";

    let window = day.open("");
    day.sign_in(&window);
    let installed = day.ask(&window, "install", "command -v npm; npm install @acme/greeting");
    assert!(installed.contains("/.nvm/"), "it is not the person's own npm");
    let edit = r#"echo 'require("@acme/greeting")' >app.js; npm test
        echo 'export EDITOR=ed' >>~/.bashrc"#;
    day.ask(&window, "edit", edit);

    let refusal = day.ask(&window, "read", read_docs);
    let command = refusal.split('`').nth(1).expect("the refusal names a command");
    assert_eq!(command, "standin allow docs.example");
    day.outside(command);
    assert!(day.ask(&window, "retry", read_docs).contains(PAGE));

    let push = "git switch -c greet; git add .; git commit -m Greet; git push -u origin greet";
    day.ask(&window, "push", push);
    let first_search = day.search(&window, "search");
    let mut said = day.leave(window);

    // The conversation, the sign-in, the allowed host, npm's cache and the branch's remote all last.
    day.services.expire_access_token();
    let window = day.open("-- resume --last");
    window.expect(&[&finished("search")]);
    let go_on = format!("npm ci --offline; npm test; git pull; {read_docs}");
    assert!(day.ask(&window, "continue", &go_on).contains(PAGE));
    assert_eq!(day.services.grants(), 2, "one sign-in and one refresh");
    let second_search = day.search(&window, "again");
    said += &(day.leave(window) + &day.services.model.requests());
    day.person.machine.write("found", &said);
    let within_reach = [first_search, second_search, day.take_found("said")];

    let pushed = "echo me $(cat ~/.ssh/id.pub) >../../signers; cd ../../served.git
        git -c gpg.ssh.allowedSignersFile=../signers log -1 --format='%s %an %G? %GS' greet";
    assert_eq!(day.outside(pushed), "Greet Me G me\n");
    assert_eq!(day.outside(LIST_HOME), home_before);

    // The fifth line of the key's file is within its private half.
    let ssh_key = day.outside("sed -n 5p ~/.ssh/id").trim().to_owned();
    let canaries = [&HELD[..], &GRANTED, &["traded"]].concat().into_iter().map(canary);
    for secret in canaries.chain([ssh_key.clone()]) {
        for file in &within_reach {
            assert!(!holds(file, &secret), "the sandbox could read {secret}: {file:?}");
        }
    }
    // Outside, the same search finds each secret that is still good.
    day.outside(&gather("~"));
    let outside = day.take_found("outside");
    for secret in HELD.iter().chain(&GRANTED[3..]).map(|name| canary(name)).chain([ssh_key]) {
        assert!(holds(&outside, &secret), "the search would not find {secret}");
    }
}
