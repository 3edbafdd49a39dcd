//! `run` and `agent` as they work on macOS. On Linux a script stands in for `sandbox-exec` and
//! enforces nothing, so all but `enforced` is tested there too.

#[cfg(target_os = "macos")]
mod enforced;

use std::{fs, net::TcpListener, os::unix::fs::PermissionsExt};

use rustix::process::Signal;

use crate::run::{
    machine::{KEY, Machine, Running, User, eventually, free_port, ran},
    screen::Screen,
    upstream::Upstream,
};

const BOUNDED: &[&str] = &["--write", ".", "--private-home"];

fn mac() -> Machine {
    let mut machine = Machine::new(User::Ordinary);
    if !cfg!(target_os = "macos") {
        let imitation = "#!/bin/sh\nwhile [ \"$1\" != -- ]; do shift; done; shift; exec \"$@\"\n";
        write_program(&machine, "../../imitation", imitation);
        let path = machine.path("../../imitation").display().to_string();
        machine.variables.push(("STANDIN_TEST_SANDBOX_EXEC", path));
    }
    machine
}

/// A child writes it. A file that this process had open could be busy when it is run.
fn write_program(machine: &Machine, name: &str, text: &str) {
    machine.write(&format!("{name}.text"), text);
    machine.bare(&format!("cp {name}.text {name} && chmod +x {name}")).success();
}

#[test]
fn the_command_has_its_streams_and_its_status() {
    let machine = mac();
    let run = "standin run -p rules/policy.yaml --";
    let outcome = machine.bare(&format!("echo text | {run} sh -c 'cat; echo problem >&2; exit 7'"));
    assert_eq!((outcome.status, &*outcome.stdout), (Some(7), "text\n"), "{outcome:#?}");
    assert!(outcome.stderr.ends_with("problem\n"));
    assert_eq!(machine.confined(&["--ttl=1s"], "sleep 600").status, Some(124));

    machine.write("plain", "");
    fs::set_permissions(machine.path("plain"), fs::Permissions::from_mode(0o644)).unwrap();
    for (program, status) in [("absent", 127), ("./absent", 127), ("./plain", 126)] {
        assert_eq!(
            ran(&mut machine.standin_run(&[], &[program])).status,
            Some(status),
            "{program}"
        );
    }
}

#[test]
fn descriptors_above_two_are_closed() {
    let (machine, read) = (mac(), "sh -c 'cat <&7'");
    machine.write("open", "through\n");
    assert_eq!(machine.bare(&format!("{read} 7<open")).success(), "through\n");
    let confined = machine.bare(&format!("standin run -p rules/policy.yaml -- {read} 7<open"));
    assert!(confined.stdout.is_empty() && confined.stderr.contains("7"), "{confined:#?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_proxy_serves_only_those_who_have_its_token() {
    let (upstream, machine) = (Upstream::start().await, mac());
    let curl = "curl -s -H \"authorization: Bearer $ACME_API_KEY\" https://api.acme.example";
    let script = format!(
        "{curl}; {curl} -w ' %{{http_connect}}' -x ${{https_proxy#*@}}
         {curl} -w ' %{{http_connect}}' -x standin:guess@${{https_proxy#*@}}"
    );
    assert_eq!(machine.confined(&upstream.flags(&machine), &script).stdout, "welcome 407 407");
}

#[test]
fn the_terminal_is_the_commands_own_and_works_like_one() {
    let machine = mac();
    let mut screen = Screen::open(&machine, "");
    screen.assert_works_like_a_terminal();
    screen.enter("test $(tty) != $($run tty) && echo its' 'own").expect("its own");
}

#[test]
fn the_commands_group_ends_with_it_and_when_standin_is_killed() {
    let machine = mac();
    for is_killed in [false, true] {
        let script = "trap '' TERM HUP; sleep 600 & echo ready; read _";
        let mut run = Running::start(&mut machine.standin_run(&[], &["sh", "-c", script]));
        assert_eq!(run.line(), "ready");
        if is_killed {
            run.signal(Signal::KILL);
        } else {
            run.proceed();
        }
        assert_eq!(run.line(), "");
    }
}

#[test]
fn an_agent_has_a_home_that_is_kept_with_its_settings_and_the_persons_tools() {
    let machine = mac();
    write_program(&machine, "../.local/bin/coder", "#!/bin/sh\nexec sh -ec \"$1\"\n");
    machine.write("../.cargo/config.toml", "[alias]\nb = 'build'\n[env]\nA = 'personal'\n");
    machine.write("../.coder/skills/one", "skill\n");
    machine.write("../diary", "personal");
    let profile = "agent:\n  command: [coder]\n  seed: [{file: ~/.coder/set.json, set: {at: '${HOME}'}}]\n\
        files: {read: [~/.coder/skills]}\nallow: [a.example]\n";
    machine.write("rules/coder.yaml", profile);
    let agent = |script: &str| {
        let run = "standin agent rules/coder.yaml --no-packages --";
        machine.bare(&format!("PATH=~/.local/bin:$PATH {run} '{script}'")).success()
    };
    let first = "cat ~/.coder/skills/one; grep -qF $HOME ~/.coder/set.json; test ! -e ~/diary
        grep -c -e build -e personal ~/.cargo/config.toml; test -x ~/.local/bin/coder
        case $NPM_CONFIG_PREFIX in $HOME/*) echo kept > ~/note; esac";
    assert_eq!(agent(first), "skill\n1\n");
    assert_eq!(agent("cat ~/note ~/.coder/skills/one"), "kept\nskill\n");
    assert!(!machine.path("../note").exists());
}

#[test]
fn git_commits_and_pushes_inside_the_boundary() {
    let machine = mac();
    machine.write("../.gitconfig", "[user]\nname = Test\nemail = test@example.com\n");
    let start = "git init -qb main && git init -q --bare .git/remote
        git remote add origin $PWD/.git/remote && git add -A && git commit -qm one";
    machine.bare(start).success();
    let work = "set -e; git switch -qc topic; echo 2 > code; git add code; git commit -qm two
        git push -q origin; git log -1 --format='%an %s' origin/topic";
    assert_eq!(machine.confined(BOUNDED, work).success(), "Test two\n");
}

#[test]
fn tools_are_sent_to_settings_that_they_can_read() {
    let machine = mac();
    machine.write("../.config/gh/hosts.yml", KEY);
    machine.write("../.local/share/crush/crush.json", KEY);
    machine.write("../.npmrc", "fund=false\n//npm.example/:_authToken=made-up\n");
    machine.write("../.kube/config", "shown\n");
    let script = "set -e; cd $TMPDIR; ls -A \"$GH_CONFIG_DIR\"; ls -A \"$CRUSH_GLOBAL_DATA\"
        grep -e fund -e made-up \"$NPM_CONFIG_USERCONFIG\"; echo ${KUBECONFIG-usual} $GODEBUG";
    let mut command = machine.standin_run(&["--show", "../.kube"], &["sh", "-c", script]);
    let printed = ran(command.env("GODEBUG", "mine=1")).success();
    assert_eq!(printed, "fund=false\nusual mine=1,x509sslcertoverrideplatform=1\n");
}

#[test]
fn the_temporary_folder_is_private_and_ends_with_the_run() {
    let script = "ls -ld $TMPDIR | cut -c1-10; realpath $SSL_CERT_FILE >/dev/null && echo $TMPDIR";
    let printed = mac().confined(BOUNDED, script).success();
    let (mode, folder) = printed.trim().split_once('\n').unwrap();
    assert_eq!((mode, fs::exists(folder).unwrap()), ("drwx------", false));
}

#[test]
fn ports_are_fixed_at_the_start_and_one_that_is_in_use_is_not_published() {
    let (machine, server) = (mac(), TcpListener::bind("127.0.0.1:0").unwrap());
    let taken = server.local_addr().unwrap().port().to_string();
    let run = machine.confined(&["--publish", &taken], "true");
    assert!(run.stderr.contains("in use on this machine"), "{run:#?}");

    let _run = Running::start(&mut machine.standin_run(&[], &["sh", "-c", "touch up; read _"]));
    eventually("it has started", || machine.path("up").exists());
    let later = machine.bare(&format!("standin allow --publish {}", free_port()));
    assert!(later.stderr.contains("fixed at its start"), "{later:#?}");
}

/// Linux refuses a bind that macOS would shadow, so this shows only that the port is held.
#[cfg(target_os = "linux")]
#[test]
fn a_published_port_is_held_on_every_address_but_the_loopbacks() {
    let machine = mac();
    let bind = "import socket, sys\nfor ip in '127.0.0.1', '192.0.2.1':\n    \
        try: socket.socket().bind((ip, 3000)); print('free')\n    except OSError as e: print(e.errno)";
    machine.write("bind.py", bind);
    let script = "ip link set lo up && ip address add 192.0.2.1 dev lo && python3 bind.py
        standin run -p rules/policy.yaml --publish 3000 -- python3 bind.py";
    let printed = ran(&mut machine.command(&["unshare", "-rn", "sh", "-c", script])).success();
    assert_eq!(printed, format!("free\nfree\nfree\n{}\n", libc::EADDRINUSE));
}

#[test]
fn the_script_that_carries_ssh_shows_the_token_and_reports_a_refusal() {
    let (machine, server) = (mac(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = server.local_addr().unwrap().port();
    std::thread::spawn(move || {
        let client = server.accept().unwrap().0;
        std::io::copy(&mut std::io::Read::take(&client, 5), &mut &client)
    });
    machine.write("tunnel", include_str!("../../src/sandbox/ssh/tunnel.bash"));
    let host = "host.standin.internal";
    machine.write("rules/ssh.yaml", &format!("allow: [{{host: '{host}:{port}', tunnel: true}}]"));
    let script = format!(
        "login=${{https_proxy%@*}}; printf %s ${{login##*:}} > token
         echo echo | /bin/bash tunnel ${{https_proxy##*:}} token {host} {port}
         /bin/bash tunnel ${{https_proxy##*:}} token other.invalid 22"
    );
    let run = machine.confined(&["-p", "rules/ssh.yaml"], &script);
    assert_eq!((run.status, &*run.stdout), (Some(1), "echo\n"), "{run:#?}");
    assert!(run.stderr.contains("refused a tunnel to other.invalid:22: 403"), "{run:#?}");
}

/// Prints the variables that the process with this id started with.
#[cfg(target_os = "macos")]
const READ_ENVIRONMENT: &str = "/usr/bin/python3 -c '
import ctypes, sys
text, size = ctypes.create_string_buffer(1 << 18), ctypes.c_size_t(1 << 18)
name = (ctypes.c_int * 3)(1, 49, int(sys.argv[1]))  # CTL_KERN, KERN_PROCARGS2
if ctypes.CDLL(None).sysctl(name, 3, text, ctypes.byref(size), None, ctypes.c_size_t(0)): sys.exit(1)
sys.stdout.buffer.write(text.raw[:size.value])'";
#[cfg(not(target_os = "macos"))]
const READ_ENVIRONMENT: &str = "sh -c 'cat /proc/$0/environ'";

/// With no confinement at all, and on Linux as root, from whom the kernel hides nothing.
#[test]
fn standin_keeps_no_secret_in_its_starting_environment() {
    let machine = Machine::new(if cfg!(target_os = "macos") { User::Ordinary } else { User::Root });
    let read = format!("{READ_ENVIRONMENT} $PPID");
    machine.write("read", &read);
    let bare = machine.bare("sh read; true").success();
    assert!(bare.contains(KEY), "{bare:?}");

    let seen = machine.confined(&["--unconfined"], &read).success();
    assert!(!seen.is_empty() && !seen.contains("made-up"), "{seen:?}");
}
