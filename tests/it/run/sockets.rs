//! The host's Unix sockets are out of reach and the sandbox's own work, with Landlock or without.

use std::{
    fs,
    io::ErrorKind,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram, UnixListener},
    },
};

use super::{
    machine::{Machine, Running, User, as_both_users},
    reach::{connect, where_call_fails},
};

/// Also runs the test as on a kernel before 7.1.
fn with_and_without_landlock(test: impl Fn(Machine) + Sync) {
    as_both_users(&test);
    println!("without Landlock");
    where_call_fails(libc::SYS_landlock_create_ruleset, libc::ENOSYS, || as_both_users(&test));
}

fn connect_unix(path: &str) -> String {
    connect("AF_UNIX", "SOCK_STREAM", &format!("\"{path}\""))
}

fn python(program: &str) -> String {
    format!("python3 -c 'import ctypes, os, threading\nfrom socket import *\n{program}'")
}

fn listen_at(machine: &Machine, relative: &str) -> UnixListener {
    let listener = UnixListener::bind(machine.path(relative)).unwrap();
    machine.give(&machine.path(relative));
    listener
}

#[test]
fn the_hosts_unix_sockets_are_out_of_reach() {
    with_and_without_landlock(|machine| {
        // In /tmp as tmux's and ssh-agent's are, in the home folder, and in the working folder.
        for path in ["../../agent.sock", "../engine.sock", "project.sock"] {
            let _server = listen_at(&machine, path);
            machine.assert_out_of_reach(&[], &connect_unix(path));
        }
        let name = machine.path("bus").display().to_string();
        let _server =
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
        machine.assert_out_of_reach(&[], &connect_unix(&format!("\\0{name}")));
    });
}

#[test]
fn a_socket_is_out_of_reach_however_it_was_named() {
    with_and_without_landlock(|machine| {
        let _renamed = listen_at(&machine, "first.sock");
        fs::rename(machine.path("first.sock"), machine.path("renamed.sock")).unwrap();
        machine.assert_out_of_reach(&[], &connect_unix("renamed.sock"));

        let serve =
            "s = create_server(\"relative.sock\", family=AF_UNIX)\nprint(flush=True)\ninput()";
        let elsewhere = format!("exec unshare --map-current-user --net {}", python(serve));
        let mut server = Running::start(&mut machine.command(&["sh", "-c", &elsewhere]));
        server.line();
        machine.assert_out_of_reach(&["--write", "."], &connect_unix("relative.sock"));

        // In the place of one of the sandbox's own, by a link and through a descriptor.
        let swapped = "s = create_server(\"own.sock\", family=AF_UNIX)
os.link(\"renamed.sock\", \"link\"); os.rename(\"link\", \"own.sock\")
paths = \"own.sock\", \"/proc/self/fd/%d\" % os.open(\"own.sock\", os.O_PATH)
results = [socket(AF_UNIX).connect_ex(path) for path in paths]
os.remove(\"own.sock\"); exit(all(results))";
        machine.assert_out_of_reach(&[], &python(swapped));
    });
}

#[test]
fn a_socket_opened_later_is_out_of_reach() {
    with_and_without_landlock(|machine| {
        // The sandbox had that name first, and its inode may be used again.
        let first =
            python("create_server(\"late.sock\", family=AF_UNIX); os.remove(\"late.sock\")");
        let then = connect_unix("late.sock");
        let script = format!("{first} && echo ready; read _; {then} 2>/dev/null || echo stopped");
        let mut run = Running::start(&mut machine.standin_run(&[], &["sh", "-c", &script]));
        assert_eq!(run.line(), "ready");
        let _server = listen_at(&machine, "late.sock");
        run.proceed();
        assert_eq!(run.line(), "stopped");
        machine.bare(&then).success();
    });
}

#[test]
fn no_datagram_reaches_a_socket_of_the_hosts() {
    let send = python(
        "for s in socket(AF_UNIX, SOCK_DGRAM), socket(AF_UNIX, SOCK_RAW), socketpair(type=SOCK_DGRAM)[0]:
    for send in (lambda: s.sendto(b\"x\", \"log.sock\"), lambda: s.sendmsg([b\"x\"], [], 0, \"log.sock\"),
            lambda: s.connect(\"log.sock\") or s.send(b\"x\")):
        try: send()
        except OSError: pass",
    );
    with_and_without_landlock(|machine| {
        let server = UnixDatagram::bind(machine.path("log.sock")).unwrap();
        machine.give(&machine.path("log.sock"));
        server.set_nonblocking(true).unwrap();
        let received = || std::iter::from_fn(|| server.recv(&mut [0]).ok()).count();
        machine.confined(&[], &send).success();
        assert_eq!(received(), 0);
        machine.bare(&send).success();
        assert_eq!(received(), 9);
    });
}

#[test]
fn changing_an_address_in_mid_call_reaches_no_socket_of_the_hosts() {
    let race = python(
        "own = create_server(\"a.sock\", family=AF_UNIX); own.setblocking(False)
address, libc, done = ctypes.create_string_buffer(b\"\\1\\0a.sock\", 16), ctypes.CDLL(None), []
def flip():
    while not done: ctypes.memset(ctypes.byref(address, 2), 98, 1); ctypes.memset(ctypes.byref(address, 2), 97, 1)
threading.Thread(target=flip).start()
for _ in range(500):
    s = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK); libc.connect(s.fileno(), address, 16)
done.append(1); own.accept()",
    );
    where_call_fails(libc::SYS_landlock_create_ruleset, libc::ENOSYS, || {
        let machine = Machine::new(User::Ordinary);
        let server = listen_at(&machine, "b.sock");
        server.set_nonblocking(true).unwrap();
        machine.confined(&[], &race).success();
        assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    });
}

#[test]
fn the_sandboxs_own_sockets_work() {
    let script = python(
        "ctypes.CDLL(None).prctl(4, 0) if os.environ[\"UNDUMPABLE\"] else 0
for family, address in ((AF_UNIX, \"own.sock\"), (AF_UNIX, \"/tmp/own.sock\"), (AF_UNIX, \"\\0own\"),
        (AF_INET, (\"127.0.0.1\", 8000))):
    server, client = create_server(address, family=family), socket(family)
    client.connect(address); client.send(b\"x\")
    assert server.accept()[0].recv(1) == b\"x\"
server = create_server(\"bound.sock\", family=AF_UNIX)
os.rename(\"bound.sock\", \"own.sock\")
socket(AF_UNIX).connect(\"own.sock\")
os.remove(\"own.sock\")
assert socket(AF_UNIX).connect_ex(\"own.sock\") == 2 and if_nametoindex(\"lo\") == 1",
    );
    let pair = python(
        "server = create_server(\"long.sock\", family=AF_UNIX)
socket(AF_UNIX).connect(\"/proc/self/fd/%d/long.sock\" % os.open(\".\", 0))
a, b = socketpair(type=SOCK_DGRAM)
a.send(b\"one\"); send_fds(a, [b\"two\"], [0])
assert b.recv(9) == b\"one\" and len(recv_fds(b, 9, 1)[1]) == 1 and not a.get_inheritable()",
    );
    with_and_without_landlock(|machine| {
        for undumpable in ["", "yes"] {
            machine.confined(&[], &format!("UNDUMPABLE={undumpable} {script}")).success();
        }
        machine.confined(&[], &pair).success();
    });
}
