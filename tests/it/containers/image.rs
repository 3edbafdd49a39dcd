//! `run --image`, in an image that has only busybox.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    os::unix::{fs::symlink, net::UnixListener},
};

use rustix::process::Signal;

use super::engine::{
    BUSYBOX, Engine, Kind, PROXY_PASSWORD, SIDECAR, import, import_standin, set_proxies,
};
use crate::run::{
    boundary::{BOTH, git::make_repository},
    files::keep_secret_in,
    machine::{KEY, Machine, Running, User, eventually, free_port, ran},
    screen::Screen,
    upstream::Upstream,
};

/// Runs the test on Podman and on Docker, each as root's and rootless, and also as with an engine
/// in a virtual machine. It gets `run`'s flags.
fn on_each_engine(test: impl Fn(&Machine, &[&str])) {
    let (direct, apart): (&[&str], &[&str]) = (&[], &["--sidecar", SIDECAR]);
    for (kind, client, way) in [
        (Kind::Docker, "docker", apart),
        (Kind::Podman(User::Ordinary), "podman", apart),
        (Kind::Docker, "docker", direct),
        (Kind::RootlessDocker, "docker", direct),
        (Kind::Podman(User::Root), "podman", direct),
        (Kind::Podman(User::Ordinary), "podman", direct),
        (Kind::PodmanAsDocker, "docker", direct),
    ] {
        let Engine { machine, .. } = &Engine::start(kind);
        if way == apart {
            println!("with a sidecar");
            import_standin(machine, SIDECAR);
        }
        test(machine, &[&["--image", BUSYBOX, "--engine", client], way].concat());
        let left = || machine.bare("$ENGINE ps -aq; $ENGINE volume ls -q").success();
        eventually("no container or volume is left", || left().is_empty());
    }
}

fn start(machine: &Machine, flags: &[&str], script: &str) -> Running {
    let mut run = Running::start(&mut machine.standin_run(flags, &["sh", "-c", script]));
    assert_eq!(run.line(), "ready");
    run
}

#[test]
#[ignore = "needs Podman and Docker: run .ci/containers"]
fn the_command_has_the_working_folder_its_streams_and_its_status() {
    on_each_engine(|machine, flags| {
        let run = format!("standin run -p rules/policy.yaml {}", flags.join(" "));
        let script = "cat > made; echo $EXTRA; echo problem >&2; exit 7";
        let outcome = machine
            .bare(&format!("echo text | {run} --engine-arg=--env=EXTRA=more -- sh -c '{script}'"));
        assert_eq!((outcome.status, outcome.stdout.as_str()), (Some(7), "more\n"), "{outcome:#?}");
        assert!(outcome.stderr.ends_with("problem\n"));
        assert_eq!(machine.bare("test -O made && cat made").success(), "text\n");

        assert_eq!(ran(&mut machine.standin_run(flags, &["absent"])).status, Some(127));
        let with = |flag| [flags, &[flag]].concat();
        machine.confined(&with("--engine-arg=--bogus"), "echo ran").assert_refused("did not start");
        assert_eq!(machine.confined(&with("--ttl=1s"), "sleep 600").status, Some(124));
    });
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Podman and Docker: run .ci/containers"]
async fn the_placeholder_is_swapped_with_or_without_the_proxy_variables() {
    let upstream = Upstream::start().await;
    on_each_engine(|machine, flags| {
        // Busybox's wget verifies no certificate.
        import(machine, BUSYBOX, &["/usr/bin/curl"]);
        let through = upstream.flags(machine);
        let flags = [flags, &through].concat();
        for options in ["", "--noproxy '*'"] {
            let curl = format!("curl -sS {options} -H \"authorization: Bearer $ACME_API_KEY\"");
            let script = format!("{curl} https://api.acme.example; {curl} https://other.example");
            let run = machine.confined(&flags, &script);
            assert!(run.stderr.contains("other.example"), "{run:#?}");
            let replies = run.success();
            assert!(
                replies.starts_with("welcome") && replies.contains("host_not_allowed"),
                "{replies}"
            );
        }
    });
}

#[test]
#[ignore = "needs Podman and Docker: run .ci/containers"]
fn the_host_and_its_secrets_are_out_of_reach() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let dial = format!("busybox nc 127.0.0.1 {} -e true", server.local_addr().unwrap().port());
    on_each_engine(|machine, flags| {
        machine.assert_out_of_reach(flags, &dial);
        machine.assert_out_of_reach(flags, "unshare -U true");
        machine.assert_out_of_reach(flags, "env | grep made-up");
        let on_the_hosts_network = [flags, &["--engine-arg=--network=host"]].concat();
        machine.confined(&on_the_hosts_network, "echo ran").assert_refused("did not start");

        let _server = UnixListener::bind(machine.path("project.sock")).unwrap();
        machine.assert_out_of_reach(flags, "test -S project.sock");

        keep_secret_in(machine, "keys/acme");
        machine.write("notes/a", "made-up");
        machine.write("../.ssh/id", "made-up");
        machine.assert_out_of_reach(
            &[flags, &["--hide", "notes"]].concat(),
            "grep -rs made-up .. | grep -q .",
        );
        machine
            .confined(&[flags, &["--show", "../.ssh"]].concat(), "grep made-up ../.ssh/id")
            .success();

        symlink("rules/policy.yaml", machine.path("link.yaml")).unwrap();
        machine
            .confined(&[flags, &["-p", "link.yaml"]].concat(), "echo ran")
            .assert_refused("real path");
        machine.assert_out_of_reach(
            flags,
            "echo >> rules/policy.yaml || mv keys aside || mv rules aside",
        );
    });
}

#[test]
#[ignore = "needs Podman and Docker: run .ci/containers"]
fn no_secret_is_in_an_argument_list_or_in_inspect() {
    on_each_engine(|machine, flags| {
        let flags = [flags, &["--env=NPM_TOKEN", "--engine-arg=--env=ACME_API_KEY"]].concat();
        let mut command = machine.standin_run(&flags, &["sh", "-c", "echo $NPM_TOKEN; read _"]);
        // Every process on the machine is searched, so no other test may have these values.
        let mark = format!("made-up-{}-", std::process::id());
        let token = format!("{mark}npm");
        command.env("NPM_TOKEN", &token).env("ACME_API_KEY", format!("{mark}acme"));
        let mut run = Running::start(&mut command);
        assert_eq!(run.line(), token);
        let seen = machine
            .bare("$ENGINE inspect $($ENGINE ps -q); cat /proc/[0-9]*/cmdline; true")
            .success();
        assert!(seen.contains("\"NetworkMode\": \"none\"") && seen.contains("--network=none"));
        let leaks = seen.split(['\n', '\0']).filter(|word| word.contains(&mark));
        assert_eq!(Vec::from_iter(leaks), [""; 0]);
        run.proceed();
        run.child.wait().unwrap();
    });
}

#[test]
#[ignore = "needs Podman and Docker: run .ci/containers"]
fn the_engines_own_proxy_settings_carry_no_password_in() {
    on_each_engine(|machine, flags| {
        set_proxies(machine);
        let unconfined =
            machine.bare(&format!("{} run --rm --network none {BUSYBOX} env", flags[3]));
        assert!(unconfined.success().contains(PROXY_PASSWORD));

        let script = "env; echo ready; read _";
        let mut command = machine.standin_run(flags, &["sh", "-c", script]);
        let mut run = Running::start(command.env("Socks_Proxy", PROXY_PASSWORD));
        let lines = std::iter::repeat_with(|| run.line());
        let inside: Vec<_> = lines.take_while(|line| line != "ready" && !line.is_empty()).collect();
        assert!(
            inside.iter().any(|line| line.starts_with("https_proxy=http://127.")),
            "{inside:?}"
        );
        let stored = machine.bare("$ENGINE inspect $($ENGINE ps -q)").success();
        let seen = format!("{inside:#?}{stored}");
        assert!(!seen.contains(PROXY_PASSWORD), "{seen}");
        run.proceed();
        run.child.wait().unwrap();
    });
}

#[test]
#[ignore = "needs Podman and Docker: run .ci/containers"]
fn no_container_is_left_when_standin_is_killed() {
    on_each_engine(|machine, flags| {
        let run = start(machine, flags, "trap '' TERM HUP; echo ready; sleep 600");
        assert_ne!(machine.bare("$ENGINE ps -q").success(), "");
        run.signal(Signal::KILL);
    });
}

#[test]
#[ignore = "needs Podman and Docker: run .ci/containers"]
fn keys_resizing_and_job_control_work() {
    on_each_engine(|machine, flags| {
        Screen::open(machine, &flags.join(" ")).assert_works_like_a_terminal();
    });
}

#[test]
#[ignore = "needs Podman and Docker: run .ci/containers"]
fn a_published_port_reaches_the_containers_server() {
    on_each_engine(|machine, flags| {
        let port = free_port().to_string();
        let script = format!(
            "nc -l -p {port} -e cat & until netstat -lt | grep -q :{port}; do :; done; echo ready; wait"
        );
        let _run = start(machine, &[flags, &["--publish", &port]].concat(), &script);
        let mut visitor = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
        visitor.write_all(b"echo").unwrap();
        let mut reply = [0; 4];
        visitor.read_exact(&mut reply).unwrap();
        assert_eq!(&reply, b"echo");
    });
}

#[test]
#[ignore = "needs Podman and Docker: run .ci/containers"]
fn a_dotenv_file_shows_the_placeholder_and_a_replaced_hidden_file_stops_the_run() {
    on_each_engine(|machine, flags| {
        machine.write(".env", &format!("ACME_API_KEY={KEY}\n"));
        machine.write("notes", "private");
        let script = "grep -qx ACME_API_KEY=$ACME_API_KEY .env && ! grep -q made-up .env && echo ready && sleep 30";
        let mut run = start(machine, &[flags, &["--hide", "notes"]].concat(), script);
        machine.bare("echo new >next && mv next notes").success();
        assert_eq!(run.child.wait().unwrap().code(), Some(125));
    });
}

#[test]
#[ignore = "needs Podman and Docker: run .ci/containers"]
fn a_worktree_has_its_git_folder_and_a_private_home_and_nothing_can_be_planted() {
    let with_sidecar = format!("docker --sidecar {SIDECAR}");
    for (kind, client) in [
        (Kind::Docker, &*with_sidecar),
        (Kind::Docker, "docker"),
        (Kind::Podman(User::Ordinary), "podman"),
    ] {
        let Engine { machine, .. } = &Engine::start(kind);
        import_standin(machine, SIDECAR);
        import(machine, "localhost/git", &["/usr/bin/git", "/usr/bin/git-receive-pack"]);
        make_repository(machine);
        let run = |folder: &str, script: &str| {
            let flags = format!("{} --image localhost/git --engine {client}", BOTH.join(" "));
            machine.bare(&format!(
                "cd {folder}; standin run --allow a.example {flags} -- sh -ec '{script}'"
            ))
        };
        let work =
            "echo kept > ~/note; echo 2 > code; git commit -qam two; git push -qu origin topic";
        run("../topic", work).success();
        let plant = "cat ~/note; test ! -e ~/me; git -C lib commit -qm inner --allow-empty
            for file in config commondir config.worktree modules/lib/config worktrees/topic/commondir
            do if echo planted >> .git/$file; then exit 1; fi; done
            if mv .git moved; then exit 1; fi; echo planted > .git/hooks/pre-commit";
        assert_eq!(run(".", plant).success(), "kept\n");
        let after =
            "! grep -r planted .git && ! ls .git/commondir && git log -1 --format=%s origin/topic";
        assert_eq!(machine.bare(after).success(), "two\n");
    }
}
