//! What the command cannot reach: the network, the host's sockets and processes, and secrets in
//! the environment. Every target is the test's own.

use std::{
    net::{TcpListener, UdpSocket},
    thread,
};

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::machine::{KEY, Machine, Running, as_both_users};

pub fn connect(family: &str, kind: &str, address: &str) -> String {
    format!("python3 -c 'from socket import *; socket({family}, {kind}).connect({address})'")
}

/// Runs `test` on what looks like a kernel whose system call fails in this way.
pub fn where_call_fails(call: i64, errno: i32, test: impl FnOnce() + Send) {
    let (failure, architecture) = (SeccompAction::Errno(errno as u32), std::env::consts::ARCH);
    let rules = [(call, Vec::new())].into();
    let filter =
        SeccompFilter::new(rules, SeccompAction::Allow, failure, architecture.try_into().unwrap());
    let filter = BpfProgram::try_from(filter.unwrap()).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            seccompiler::apply_filter(&filter).unwrap();
            test();
        });
    });
}

#[test]
fn the_only_network_is_a_loopback_of_its_own() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("(\"127.0.0.1\", {})", server.local_addr().unwrap().port());
    as_both_users(|machine| {
        machine.assert_out_of_reach(&[], &connect("AF_INET", "SOCK_STREAM", &address));
        let routes = "tail -n +2 /proc/net/route; grep -v ' lo$' /proc/net/ipv6_route; true";
        assert_eq!(machine.confined(&[], routes).success(), "");
    });
}

#[test]
fn a_datagram_does_not_leave() {
    let server = UdpSocket::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let send = |text: &str| {
        let call =
            format!("socket(AF_INET, SOCK_DGRAM).sendto(b\"{text}\", (\"127.0.0.1\", {port}))");
        format!("python3 -c 'from socket import *; {call}'")
    };
    as_both_users(|machine| {
        machine.confined(&[], &send("in")).success();
        machine.bare(&send("out")).success();
        let mut first = [0; 3];
        server.recv(&mut first).unwrap();
        assert_eq!(&first, b"out");
    });
}

#[test]
fn names_are_answered_inside_the_sandbox() {
    let script = "python3 -c 'from socket import *
print(*map(gethostbyname, [\"data.leak.invalid\", \"app.localhost\", \"localhost\"]))'";
    as_both_users(|machine| {
        assert_eq!(machine.confined(&[], script).success(), "198.18.0.1 127.0.0.1 127.0.0.1\n");
    });
}

#[test]
fn no_process_outside_can_be_seen_or_signalled() {
    as_both_users(|machine| {
        let neighbour = Running::start(&mut machine.command(&["cat"]));
        machine.assert_out_of_reach(&[], &format!("kill -0 {}", neighbour.child.id()));
        machine.assert_out_of_reach(&[], "grep -q made-up /proc/$$/environ");
        assert_eq!(machine.confined(&[], "set -- /proc/[0-9]*; echo $#").success(), "2\n");
        assert_ne!(machine.confined(&[], "head -c1 /proc/1/environ").status, Some(0));
    });
}

#[test]
fn the_command_has_no_privilege_and_can_gain_none() {
    as_both_users(|machine| {
        let status =
            machine.confined(&[], "grep -E '^(Cap|NoNewPrivs)' /proc/self/status").success();
        for line in status.lines() {
            assert!(line.ends_with("\t0000000000000000") || line == "NoNewPrivs:\t1", "{line}");
        }
        assert_eq!(status.lines().count(), 6);
        machine.assert_out_of_reach(&[], "unshare --user true");

        let writable =
            "for f in /proc/sys/kernel/core_pattern /sys/kernel; do test -w $f && echo $f; done";
        assert_eq!(machine.confined(&[], writable).stdout, "");
        let devices = machine.confined(&[], "cd /dev; echo * pts/*").success();
        let expected =
            "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero pts/ptmx\n";
        assert_eq!(devices, expected);
    });
}

#[test]
fn the_kernels_keyrings_are_out_of_reach() {
    // KEYCTL_GET_KEYRING_ID of the process's own keyring, which ends with it.
    let call = format!("ctypes.CDLL(None).syscall({}, 0, -2, 1)", libc::SYS_keyctl);
    let script = format!("python3 -c 'import ctypes; exit({call} < 0)'");
    as_both_users(|machine| machine.assert_out_of_reach(&[], &script));
}

#[test]
fn variables_that_look_like_secrets_are_withheld_and_listed_once() {
    as_both_users(|mut machine| {
        machine.variables.extend([
            ("NPM_TOKEN", "made-up-npm".into()),
            ("DATABASE_URL", "postgres://app:made-up@db.example/app".into()),
            ("INNOCENT", format!("copy of {KEY}")),
            ("EDITOR", "vi".into()),
        ]);
        let run = machine.confined(&[], "env");
        assert!(!run.stdout.contains("made-up") && !run.stderr.contains("made-up"), "{run:#?}");
        assert!(run.stdout.contains("\nEDITOR=vi\n"));
        assert_eq!(run.stderr.matches("DATABASE_URL, NPM_TOKEN").count(), 1, "{run:#?}");

        let passed = machine.confined(&["--env", "NPM_TOKEN"], "echo $NPM_TOKEN").success();
        assert_eq!(passed, "made-up-npm\n");
        for name in ["ACME_API_KEY", "INNOCENT"] {
            machine.confined(&["--env", name], "env").assert_refused("a secret of the policy");
        }
        machine.confined(&[], &format!("echo {KEY}")).assert_refused("in the command's arguments");
    });
}

#[test]
fn where_it_cannot_confine_it_runs_nothing_unless_told_to() {
    as_both_users(|machine| {
        // Inside its own sandbox, as in a container, namespaces are forbidden.
        let nested = |flags| format!("standin run --allow a.example {flags} -- echo ran");
        let state = "export XDG_STATE_HOME=/tmp/state";
        let refused = machine.confined(&[], &format!("{state}; {}", nested("")));
        refused.assert_refused("cannot make namespaces");
        refused.assert_refused("--unconfined");

        let allowed = machine.confined(&[], &format!("{state}; {}", nested("--unconfined")));
        assert!(allowed.stderr.contains("unconfined"), "{allowed:#?}");
        assert_eq!(allowed.success(), "ran\n");
    });
}

#[test]
fn a_failed_step_of_the_confinement_runs_nothing() {
    for call in
        [libc::SYS_mount_setattr, libc::SYS_close_range, libc::SYS_capset, libc::SYS_seccomp]
    {
        where_call_fails(call, libc::ENOSYS, || {
            let machine = Machine::new(super::machine::User::Ordinary);
            machine.confined(&[], "echo ran").assert_refused("cannot confine the command");
        });
    }
}
