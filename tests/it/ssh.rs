//! `--ssh` and `--sign`, with OpenSSH's own client, agent and server. `.ci/ssh` runs them.

use std::net::TcpStream;

use crate::{
    containers::engine,
    run::machine::{Machine, Running, User, eventually, free_port},
};

const COMMIT: &str =
    "git -c user.name=agent -c user.email=agent@example.com commit -q --allow-empty";

/// A person with one key, which is in their agent and lets them in to each server.
pub struct Person {
    services: Vec<Running>,
    pub machine: Machine,
}

impl Person {
    pub fn new(mut machine: Machine) -> Self {
        machine.write("rules/policy.yaml", "allow_private: [127.0.0.0/8]\nallow: []");
        let socket = machine.path("../agent.sock");
        machine.variables.push(("SSH_AUTH_SOCK", socket.display().to_string()));
        let agent = Running::start(&mut machine.command(&[
            "sh",
            "-c",
            "exec ssh-agent -Da $SSH_AUTH_SOCK",
        ]));
        eventually("the agent is up", || socket.exists());
        let keys = "mkdir ~/.ssh; ssh-keygen -qN '' -t ed25519 -f ~/.ssh/id; ssh-add -q ~/.ssh/id";
        machine.bare(&format!("{keys}; git init -q --bare ../../served.git")).success();
        Self { services: vec![agent], machine }
    }

    /// Starts a server with a new key of this type, which the person knows. Gives `host:port`.
    pub fn serve(&mut self, host: &str, key_type: &str) -> String {
        let port = free_port();
        let prepare = format!(
            "set -e; ssh-keygen -qN '' -t {key_type} -f ../../key{port}
             echo [{host}]:{port} $(cat ../../key{port}.pub) >>~/.ssh/known_hosts
             ssh-keygen -Hf ~/.ssh/known_hosts"
        );
        self.machine.bare(&prepare).success();
        let start = format!(
            "exec $(command -v sshd) -D -f /dev/null -p {port} -h $PWD/../../key{port} -o PidFile=none \
             -o ListenAddress=127.0.0.1 -o StrictModes=no -o AuthorizedKeysFile=$HOME/.ssh/id.pub"
        );
        self.services.push(Running::start(&mut self.machine.command(&["sh", "-c", &start])));
        eventually("sshd is up", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        format!("{host}:{port}")
    }

    /// Clones, commits and pushes, and checks outside that the person's key signed the commit.
    fn pushes_signed(&mut self, flags: &[&str]) {
        let (forge, served) = (self.serve("forge.example", "ed25519"), self.machine.path("../.."));
        let served = served.canonicalize().unwrap().join("served.git").display().to_string();
        let script = format!(
            "set -e; git clone -q ssh://{forge}{served} app; cd app
             {COMMIT} -m signed; git verify-commit HEAD; git push -q origin HEAD:pushed"
        );
        self.machine.confined(&[&["--ssh", &forge, "--sign"], flags].concat(), &script).success();
        let verify = format!(
            "echo me $(cat ~/.ssh/id.pub) >signers
             git -C {served} -c gpg.ssh.allowedSignersFile=$PWD/signers log --format='%s %G? %GS' pushed"
        );
        assert_eq!(self.machine.bare(&verify).success(), "signed G me\n");
    }
}

fn person() -> Person {
    Person::new(Machine::isolated(User::Ordinary))
}

#[test]
#[ignore = "run .ci/ssh"]
fn git_pushes_a_signed_commit_with_the_key_outside() {
    let mut person = person();
    person.pushes_signed(&["--private-home", "--write", "."]);
    person.machine.assert_out_of_reach(&["--sign"], "cat ~/.ssh/id");
    person.machine.assert_out_of_reach(&["--sign"], "SSH_AUTH_SOCK=~/agent.sock ssh-add -l");
}

#[test]
#[ignore = "run .ci/ssh"]
fn git_pushes_a_signed_commit_from_a_container() {
    let machine = engine::with_podman(User::Ordinary);
    let programs = ["/usr/bin/git", "/usr/bin/ssh", "/usr/bin/ssh-keygen"];
    engine::import(&machine, "localhost/git", &programs);
    Person::new(machine).pushes_signed(&["--image", "localhost/git"]);
}

#[test]
#[ignore = "run .ci/ssh"]
fn each_kind_of_host_key_is_verified_and_an_alias_is_followed() {
    let mut person = person();
    for key_type in ["rsa", "ecdsa -b 256", "ecdsa -b 384", "ecdsa -b 521"] {
        let port = person.serve("forge.example", key_type).replace("forge.example:", "");
        let alias = format!("Host work\nHostName forge.example\nPort {port}\n");
        person.machine.write("../.ssh/config", &alias);
        assert_eq!(
            person.machine.confined(&["--ssh", "work"], "ssh work echo in").success(),
            "in\n"
        );
    }
}

#[test]
#[ignore = "run .ci/ssh"]
fn the_socket_signs_for_no_other_host_or_purpose() {
    let mut person = person();
    let [forge, other] = ["forge.example", "other.example"].map(|it| person.serve(it, "ed25519"));
    let machine = &person.machine;
    let tunnel =
        format!("allow_private: [127.0.0.0/8]\nallow: [{{ host: '{other}', tunnel: true }}]");
    machine.write("rules/policy.yaml", &tunnel);
    machine.bare("cp ~/.ssh/id.pub .; ssh-keygen -qN '' -t ed25519 -f own").success();
    let flags = ["--ssh", &forge, "--sign"];

    let login = format!(
        "ssh -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null ssh://{other} true"
    );
    machine.assert_out_of_reach(&flags, &login);
    assert!(machine.confined(&flags, &login).stderr.contains("agent refused operation"));
    let sign = |namespace| format!("echo text | ssh-keygen -Y sign -n {namespace} -f id.pub");
    machine.confined(&flags, &sign("git")).success();
    machine.assert_out_of_reach(&flags[..2], &sign("git"));
    for script in [&sign("file"), "ssh-add -T id.pub", "ssh-add own"] {
        machine.assert_out_of_reach(&flags, script);
    }
    machine.assert_out_of_reach(&flags[..2], "ssh-add -d own");
}

#[test]
#[ignore = "run .ci/ssh"]
fn what_is_missing_is_named_with_its_fix() {
    let mut person = person();
    let refuses = |machine: &Machine, first: &str, flags: &[&str], fix: &str| {
        machine.bare(first).success();
        machine.confined(flags, "echo ran").assert_refused(fix);
    };
    let machine = &mut person.machine;
    refuses(machine, "true", &["--ssh", "new.example:2222"], "run `ssh -p 2222 new.example` once");
    let second = "ssh-keygen -qN '' -t ecdsa -f ~/.ssh/second; ssh-add ~/.ssh/second";
    refuses(machine, second, &["--sign"], "git config --global user.signingKey");

    let choose =
        "git config --global gpg.format ssh; git config --global user.signingKey '~/.ssh/second'";
    machine.bare(choose).success();
    let script =
        format!("git init -q app; cd app; {COMMIT} -m signed; git verify-commit HEAD 2>&1");
    assert!(machine.confined(&["--sign"], &script).success().contains("with ECDSA key"));

    refuses(
        machine,
        "ssh-add -d ~/.ssh/second",
        &["--sign"],
        "does not hold git's user.signingKey",
    );
    refuses(machine, "ssh-add -D", &["--sign"], "holds no key: run `ssh-add`");
    refuses(machine, "rm $SSH_AUTH_SOCK", &["--sign"], "does not answer");
    machine.variables.retain(|(name, _)| *name != "SSH_AUTH_SOCK");
    refuses(machine, "true", &["--sign"], "no ssh-agent is running");
}
