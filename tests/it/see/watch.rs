//! `watch`, in a real terminal.

use tokio::process::Child;

use super::{RUN, STATE, Scene, audit_line};
use crate::harness::{Ran, Scratch, Setup, eventually};

struct Terminal<'a> {
    scratch: &'a Scratch,
    _server: Child,
}

impl<'a> Terminal<'a> {
    /// Runs `standin watch`, then says how it ended and whether the terminal echoes again.
    async fn watching(scratch: &'a Scratch) -> Self {
        let server = scratch.command("tmux").args(["-S", "tmux", "-u", "-D"]).spawn().unwrap();
        eventually("tmux", async || scratch.path("tmux").exists().then_some(())).await;
        let terminal = Self { scratch, _server: server };
        let script = r#""$0" watch; echo "status $?"; stty -a; read -r line"#;
        let program = ["sh", "-c", script, crate::harness::binary()];
        terminal.tmux(&[&["new-session", "-d", "-x110", "-y30"], &program[..]].concat()).await;
        terminal
    }

    async fn tmux(&self, args: &[&str]) -> String {
        Ran::of(self.scratch.command("tmux").args(["-S", "tmux", "-u"]).args(args)).await.success()
    }

    async fn press(&self, key: &str) {
        self.tmux(&["send-keys", key]).await;
    }

    /// Waits until the screen shows `text`, and gives the screen.
    async fn shows(&self, text: &str) -> String {
        let screen = async || self.tmux(&["capture-pane", "-p"]).await;
        eventually(text, async || Some(screen().await).filter(|all| all.contains(text))).await
    }
}

#[tokio::test]
#[ignore = "needs tmux: run .ci/monitoring"]
async fn traffic_shows_as_it_comes_and_keys_answer_what_waits() {
    let scene =
        Scene::start(Setup::policy("{ allow: [docs.example], ask: [forge.example] }")).await;
    scene.send("GET docs.example/before").await;
    scene.standin.audit(1).await;
    let terminal = Terminal::watching(scene.standin.scratch()).await;
    terminal.shows("GET docs.example:443/before").await;
    scene.send("GET ads.example/after").await;
    assert!(terminal.shows("1 allowed, 1 refused").await.contains("--allow ads.example"));

    let (_, first) = scene.held("forge.example", "/first").await;
    let (_, second) = scene.held("forge.example", &format!("/{}/end", "long".repeat(40))).await;
    terminal.shows("Waiting: 2").await;
    terminal.press("Down").await;
    terminal.shows("/end").await;
    terminal.press("r").await;
    assert_eq!(second.await.unwrap(), 403);
    terminal.press("a").await;
    terminal.shows("no request is selected").await;
    assert_eq!(scene.origin.seen().len(), 1);
    terminal.press("Up").await;
    terminal.press("a").await;
    assert_eq!(first.await.unwrap(), 200);

    let (third, approved) = scene.held("forge.example", "/third").await;
    terminal.shows(&format!("> {}", third["id"].as_str().unwrap())).await;
    terminal.press("H").await;
    assert_eq!(approved.await.unwrap(), 200);
    assert_eq!(scene.send("POST forge.example/fourth").await, 200);

    terminal.press("q").await;
    terminal.shows("status 0").await;
    terminal.shows(" icanon iexten echo ").await;
}

#[tokio::test]
#[ignore = "needs tmux: run .ci/monitoring"]
async fn a_later_run_is_picked_up_and_its_text_cannot_act_on_the_terminal() {
    let scratch = Scratch::new();
    let terminal = Terminal::watching(&scratch).await;
    terminal.shows("no proxy runs in").await;
    let hostile = audit_line("deny", "\x1b]2;owned\x07", "/\x1b[2J\u{202e}");
    scratch.write(&format!("{STATE}/runs/{RUN}1/audit.jsonl"), format!("torn\n{hostile}"));
    let screen = terminal.shows(r"\u{1b}]2;owned\u{7}:443/\u{1b}[2J\u{202e}").await;
    assert!(screen.contains("torn or foreign lines skipped: 1"), "{screen}");
    assert_ne!(terminal.tmux(&["display-message", "-p", "#{pane_title}"]).await, "owned\n");
}

#[tokio::test]
#[ignore = "needs tmux: run .ci/monitoring"]
async fn one_key_allows_the_refused_host_that_the_person_saw_selected() {
    let scene = Scene::start(Setup::policy("deny: [ads.example]")).await;
    let terminal = Terminal::watching(scene.standin.scratch()).await;
    scene.send("GET ads.example/").await;
    scene.send("GET docs.example/").await;
    terminal.shows("A allows docs.example").await;
    scene.send("GET slipped-in.example/").await;
    terminal.shows("3 refused").await;
    terminal.press("A").await;
    terminal.shows("allowed docs.example until").await;
    terminal.press("A").await;
    terminal.shows("no refusal is selected").await;
    assert_eq!(scene.send("GET docs.example/").await, 200);
    assert_eq!(scene.send("GET slipped-in.example/").await, 403);
    terminal.press("Tab").await;
    terminal.shows("A allows slipped-in.example").await;
}

#[tokio::test]
async fn without_a_terminal_it_names_the_commands_for_scripts() {
    for args in [&["watch"][..], &["watch", "--audit", "-"]] {
        assert!(Scratch::new().run(args).await.failure(2).contains("standin log --follow"));
    }
}
