//! What the profile itself must stop, and must not. These run only on a Mac.

use std::{
    net::TcpListener,
    os::unix::net::UnixListener,
    process::{Command, Stdio},
};

use super::{BOUNDED, READ_ENVIRONMENT, mac};
use crate::run::{
    machine::{KEY, Running, free_port},
    screen::Screen,
};

fn python(code: &str) -> String {
    format!("/usr/bin/python3 -c 'import fcntl, os, pty, socket\n{code}'")
}

fn dial_socket(path: &str) -> String {
    python(&format!("socket.socket(socket.AF_UNIX).connect(os.path.expandvars({path:?}))"))
}

#[test]
fn another_process_cannot_be_read_or_signalled() {
    // The system's own programs may hide their variables whatever the profile says.
    let mut other = Command::new("/usr/bin/python3");
    other.args(["-uc", "print('ready'); input()"]).env_clear().env("ACME_API_KEY", KEY);
    let mut other = Running::start(other.stderr(Stdio::null()));
    assert_eq!(other.line(), "ready");
    let (machine, id) = (mac(), other.child.id());
    machine.assert_out_of_reach(&[], &format!("{READ_ENVIRONMENT} {id} | grep -aq made-up"));
    machine.assert_out_of_reach(&[], &format!("kill -0 {id}"));
    machine.confined(&[], "sleep 60 & kill $!").success();
}

#[test]
fn the_hosts_servers_and_services_are_out_of_reach() {
    let (machine, server) = (mac(), TcpListener::bind("127.0.0.1:0").unwrap());
    let _socket = UnixListener::bind(machine.path("../../host.sock")).unwrap();
    let port = server.local_addr().unwrap().port();
    for flags in [&[], BOUNDED] {
        machine.assert_out_of_reach(flags, &format!("nc -z 127.0.0.1 {port}"));
        machine.assert_out_of_reach(flags, &dial_socket("../../host.sock"));
        let linked = dial_socket("${TMPDIR}twin").replace("}twin", "}/twin");
        let script = format!(
            "export TMPDIR=${{TMPDIR:-$(mktemp -d ../twin.XXXX)}}; ln ../../host.sock $TMPDIR/twin && {linked}"
        );
        machine.assert_out_of_reach(flags, &script);
    }
    // Each name is only looked up: nothing is sent to the service.
    for service in ["SecurityServer", "coreservices.launchservicesd", "dnssd.service"] {
        let look_up = format!(
            "import ctypes; c = ctypes.CDLL(None)\nport = ctypes.c_uint.in_dll(c, \"bootstrap_port\")\n\
             exit(c.bootstrap_look_up(port, b\"com.apple.{service}\", ctypes.byref(ctypes.c_uint())) != 0)"
        );
        machine.assert_out_of_reach(&[], &python(&look_up));
    }
}

#[test]
fn hidden_files_cannot_be_read_by_any_name() {
    let machine = mac();
    machine.write("../.ssh/id", KEY);
    machine.write(".env", &format!("ACME_API_KEY={KEY}\n"));
    for script in [
        "cat ../.ssh/id",
        "cat ../.SSH/id",
        "cat /System/Volumes/Data$(pwd -P)/../.ssh/id",
        "cat .env",
        "ln ../.ssh/id linked && cat linked && rm linked",
        "cp -c ../.ssh/id cloned && cat cloned",
        "mv ../.ssh ../aside && mv ../aside ../.ssh",
    ] {
        machine.assert_out_of_reach(&[], script);
    }
    machine.confined(&["--show", "../.ssh/id"], "cat ../.ssh/id").success();
}

#[test]
fn the_policy_and_launch_agents_cannot_be_changed() {
    let machine = mac();
    machine.write("../Library/LaunchAgents/other", "");
    for script in [
        "echo >> rules/policy.yaml",
        "mv rules aside && mv aside rules",
        "ln rules/policy.yaml twin && echo >> twin && rm twin",
        "touch ../Library/LaunchAgents/planted.plist",
    ] {
        machine.assert_out_of_reach(&[], script);
    }
    // F_MAKECOMPRESSED and F_TRANSFEREXTENTS. The arguments are bad, so outside they fail otherwise.
    for command in [80, 110] {
        let call = format!(
            "try: fcntl.fcntl(os.open(\"rules/policy.yaml\", os.O_RDONLY), {command}, -1)\n\
             except OSError as error: exit(error.errno == 1)"
        );
        machine.assert_out_of_reach(&[], &python(&call));
    }
}

#[test]
fn nothing_outside_the_project_is_written_and_the_home_folder_is_unread() {
    let machine = mac();
    machine.write("../diary", "personal");
    machine.write("../.rustup/settings.toml", "");
    machine.bare("git init -q").success();
    machine
        .confined(BOUNDED, "cat ~/.rustup/settings.toml && touch made ~/made $(mktemp)")
        .success();
    for script in [
        "cat ../diary",
        "touch ../planted",
        "touch ../../planted",
        "touch ~/.rustup/planted",
        "touch .git/hooks/pre-commit",
        "git config core.pager planted",
        "echo . > .git/commondir && rm .git/commondir",
        "mv .git aside && mv aside .git",
    ] {
        machine.assert_out_of_reach(BOUNDED, script);
    }
    assert_eq!(machine.confined(BOUNDED, "mv ~ moved || echo stays").stdout, "stays\n");
}

#[test]
fn other_terminals_are_closed_and_new_ones_work() {
    let machine = mac();
    let mut other = Screen::open(&machine, "");
    other.enter("tty > other; echo named' 'it").expect("named it");
    machine.assert_out_of_reach(&[], "true < $(cat other)");
    machine
        .confined(BOUNDED, &python("os.open(os.ttyname(pty.openpty()[1]), os.O_RDWR)"))
        .success();
}

#[test]
fn the_commands_own_sockets_and_published_ports_work() {
    let (machine, port) = (mac(), free_port());
    let serve = |family: &str, address: &str| {
        python(&format!(
            "server = socket.socket(socket.{family}); server.bind({address}); server.listen()\n\
             socket.socket(socket.{family}).connect(server.getsockname())"
        ))
    };
    let on_socket = serve("AF_UNIX", "os.environ[\"TMPDIR\"] + \"/own\"");
    machine.confined(BOUNDED, &on_socket).success();
    let on_port = serve("AF_INET", &format!("(\"127.0.0.1\", {port})"));
    machine.assert_out_of_reach(&[], &on_port);
    machine.confined(&["--publish", &port.to_string()], &on_port).success();
}

#[test]
fn a_published_port_cannot_be_bound_on_the_macs_network_address() {
    let (machine, port) = (mac(), free_port().to_string());
    let listed = machine.bare("/sbin/ifconfig | awk '$1 == \"inet\" && $2 !~ /^127/ { print $2 }'");
    let address = listed.success().lines().next().expect("this Mac is on a network").to_owned();
    let bind = format!(
        "s = socket.socket(); s.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)\n\
         s.bind(({address:?}, {port}))"
    );
    machine.assert_out_of_reach(&["--publish", &port], &python(&bind));
}
