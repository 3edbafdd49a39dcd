//! `allow` and notifications, for sandboxes that an ordinary user runs.

use std::io::Write;

use crate::{
    harness::{Origin, Speaks},
    run::{
        machine::{Machine, Running, User, eventually, free_port},
        screen::Screen,
        upstream::Upstream,
    },
};

/// Runs each line that it is sent.
const SHELL: &str = r#"echo up; while read -r line; do eval "$line" 2>&1; done"#;

struct Session(Running);

impl Session {
    fn start(machine: &Machine, upstream: &Upstream, folder: &str, how: &str) -> Self {
        machine.write(&format!("{folder}/coder.yaml"), "agent: { command: [sh] }\nallow: [a.test]");
        let flags = upstream.flags(machine).join(" ");
        let script = format!("cd {folder} && exec standin {how} {flags} -- $1 -c \"$0\"");
        let shell = if how.starts_with("run") { "sh" } else { "" };
        let mut running =
            Running::start(&mut machine.command(&["sh", "-c", &script, SHELL, shell]));
        assert_eq!(running.line(), "up");
        Self(running)
    }

    fn ask(&mut self, line: &str) -> String {
        writeln!(self.0.child.stdin.as_ref().unwrap(), "{line}").unwrap();
        self.0.line()
    }

    fn reaches(&mut self, host: &str) -> bool {
        // The mock wants a key.
        let status = self.ask(&format!("curl -so /dev/null -w '%{{http_code}}\\n' https://{host}"));
        assert!(["401", "403"].contains(&status.as_str()), "{status}");
        status == "401"
    }
}

const AGENT: &str = "agent ./coder.yaml";
const RUN: &str = "run --allow a.test";

#[tokio::test(flavor = "multi_thread")]
async fn only_the_projects_own_sandboxes_get_a_host_and_none_can_ask_for_it() {
    let (machine, upstream) = (Machine::new(User::Ordinary), Upstream::start().await);
    let mut here = Session::start(&machine, &upstream, ".", RUN);
    let mut other = Session::start(&machine, &upstream, "../other", RUN);
    for prefix in ["", "env -i"] {
        let said = here.ask(&format!("{prefix} $(command -v standin) allow docs.example"));
        assert!(said.contains("this is the sandbox"), "{said}");
    }
    let lists = "~/.local/state/standin/default/allowed";
    here.ask(&format!("(mkdir -p {lists}; echo [] > {lists}/everywhere.json) 2>/dev/null; echo"));
    assert_ne!(machine.bare(&format!("ls {lists}")).status, Some(0));
    assert!(!here.reaches("docs.example"));

    let said = machine.bare("standin allow docs.example").success();
    assert_eq!(said, "allowed docs.example until the proxy ends\n");
    assert_eq!([here.reaches("docs.example"), other.reaches("docs.example")], [true, false]);
    machine.bare("standin allow --remove docs.example").success();
    assert!(!here.reaches("docs.example"));
}

#[tokio::test(flavor = "multi_thread")]
async fn agent_remembers_for_the_project_or_everywhere_and_run_does_not() {
    let (machine, upstream) = (Machine::new(User::Ordinary), Upstream::start().await);
    let start = |folder, how| Session::start(&machine, &upstream, folder, how);
    let hosts = ["early.example", "live.example", "all.example"];
    let reach = |session: &mut Session| hosts.map(|host| session.reaches(host));
    assert!(machine.bare("standin allow early.example").stderr.contains("no sandbox is running"));
    let (mut here, mut other) = (start(".", AGENT), start("../other", AGENT));
    machine.bare("standin allow live.example && standin allow all.example --everywhere").success();
    assert_eq!([reach(&mut here), reach(&mut other)], [[true; 3], [false, false, true]]);

    (here, other) = (start(".", AGENT), start("../other", AGENT));
    assert_eq!([reach(&mut here), reach(&mut other)], [[true; 3], [false, false, true]]);
    assert_eq!(reach(&mut start(".", RUN)), [false; 3]);

    machine.bare("standin allow --remove all.example early.example").success();
    assert_eq!([reach(&mut here), reach(&mut other)], [[false, true, false], [false; 3]]);
    let listed = machine.bare("standin allow --list").success();
    assert!(listed.lines().count() == 2 && listed.contains("live.example"), "{listed}");
}

#[tokio::test(flavor = "multi_thread")]
async fn ports_are_opened_remembered_and_closed() {
    let (machine, upstream) = (Machine::new(User::Ordinary), Upstream::start().await);
    let (service, published) = (Origin::start(Speaks::Plain).await, free_port());
    let get = |port| format!("curl -so /dev/null -w '%{{http_code}}\\n' http://127.0.0.1:{port}");
    let start = || {
        let mut session = Session::start(&machine, &upstream, ".", AGENT);
        session.ask("python3 -m http.server -b 127.0.0.1 8000 >/dev/null 2>&1 & echo");
        eventually("the server answers", || session.ask(&get(8000)) == "200");
        session
    };
    let are_open = |session: &mut Session| {
        [session.ask(&get(service.port)) == "200", machine.bare(&get(published)).stdout == "200\n"]
    };
    let ports = format!("--forward {} --publish {published}:8000", service.port);
    let mut session = start();
    assert_eq!(are_open(&mut session), [false; 2]);
    machine.bare(&format!("standin allow {ports}")).success();
    assert_eq!(are_open(&mut session), [true; 2]);
    let taken = machine.bare(&format!("standin allow --publish {}", service.port)).failure(1);
    assert!(taken.contains("cannot allow --publish"), "{taken}");
    assert_eq!(machine.bare("standin allow --list").success().lines().count(), 3);

    drop(session);
    let mut session = start();
    assert_eq!(are_open(&mut session), [true; 2]);
    machine.bare(&format!("standin allow --remove {ports}")).success();
    assert_eq!(are_open(&mut session), [false; 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_direct_dial_passes_once_its_tunnel_is_allowed() {
    let (machine, upstream) = (Machine::new(User::Ordinary), Upstream::start().await);
    let mut session = Session::start(&machine, &upstream, ".", RUN);
    let dial = "curl --noproxy '*' -kso /dev/null -w '%{http_code}\\n' https://db.example:5432";
    assert_ne!(session.ask(dial), "401");
    machine.bare("standin allow db.example:5432 --tunnel").success();
    assert_eq!(session.ask(dial), "401");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_suspended_sandbox_obeys_when_it_goes_on() {
    let (machine, upstream) = (Machine::new(User::Ordinary), Upstream::start().await);
    let mut screen = Screen::open(&machine, &upstream.flags(&machine).join(" "));
    let script =
        r#"echo "r"eady; read go; curl -so /dev/null -w "got %{http_code}" https://docs.example"#;
    screen.enter(&format!("$run sh -c '{script}'")).expect("ready");
    screen.press("\x1a").expect("Stopped");
    screen.enter("standin allow docs.example").expect("obeys when it goes on");
    screen.enter("fg").expect("docs.example'");
    screen.enter("go").expect("got 401");
}

#[test]
fn the_person_is_notified_between_escape_sequences_once_and_not_of_a_denial() {
    let machine = Machine::new(User::Ordinary);
    machine.write("rules/policy.yaml", "deny: [ads.example]");
    machine.write(
        "draw.sh",
        r"stty -echo; printf 'begun\033[3'; read go
for host in ads docs docs; do curl -so /dev/null https://$host.example; done
printf 1; sleep 1; printf m; read go; echo ended",
    );
    let mut screen = Screen::open(&machine, "--notify yes");
    screen.enter("$run sh draw.sh").expect("begun\x1b[3");
    let text = "standin: refused docs.example:443. To allow it: standin allow docs.example";
    assert_eq!(screen.enter("").expect(&format!("\x1b]9;{text}\x1b\\")), "1m");
    assert_eq!(screen.enter("").expect("ended"), "\x07");
}
