//! `standin watch`.

mod queue;
mod refusals;
mod screen;
mod traffic;

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    process::ExitCode,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::Duration,
};

use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, KeyCode, KeyModifiers},
};
use signal_hook::consts::{SIGINT, SIGTERM};

use self::{queue::Queue, traffic::Traffic};
use super::{
    allow::audience::Audience,
    log::{INTERVAL, choice::Choice},
    pending::proxies::{self, Gathered},
};
use crate::{
    app::{Failure, Outcome},
    tenant::approval::Answer,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    choice: Choice,
}

struct View {
    traffic: Traffic,
    queue: Queue,
    /// What became of the last key.
    message: String,
}

pub fn run(args: Args) -> Outcome {
    let state = args.choice.folder.state()?;
    let traffic = Traffic::open(args.choice.named()?, &state)?;
    if !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
        return Err(Failure::new(
            "`watch` needs a terminal: in a script, use `standin log --follow` and `standin pending`",
        ));
    }
    let mut view = View { traffic, queue: Queue::default(), message: String::new() };
    let outcome = view.show(&mut ratatui::try_init()?, &state);
    ratatui::restore();
    outcome.map(|()| ExitCode::SUCCESS)
}

impl View {
    fn show(&mut self, terminal: &mut DefaultTerminal, state: &Path) -> Result<(), Failure> {
        // Death by these would leave the terminal raw.
        let is_ended = Arc::<AtomicBool>::default();
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, is_ended.clone())?;
        }
        let lists = poll_waiting(state.to_owned());
        while !is_ended.load(Relaxed) {
            let has_more = self.traffic.read_some()?;
            lists.try_iter().for_each(|list| self.queue.update(list));
            terminal.draw(|frame| screen::draw(frame, self))?;
            if event::poll(if has_more { Duration::ZERO } else { INTERVAL })?
                && let Some(key) = event::read()?.as_key_press_event()
            {
                match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
                    (KeyCode::Char('q') | KeyCode::Esc, _) | (KeyCode::Char('c'), true) => break,
                    (_, true) => {}
                    (KeyCode::Up | KeyCode::Char('k'), _) => self.queue.step(-1),
                    (KeyCode::Down | KeyCode::Char('j'), _) => self.queue.step(1),
                    (KeyCode::Char('a'), _) => self.answer(state, Answer::Approve),
                    (KeyCode::Char('H'), _) => self.answer(state, Answer::ApproveHost),
                    (KeyCode::Char('r'), _) => self.answer(state, Answer::Reject),
                    (KeyCode::Tab, _) => self.traffic.recent.refusals.step(),
                    (KeyCode::Char('A'), _) => self.allow(state),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn allow(&mut self, state: &Path) {
        let Some((log, allowance)) = self.traffic.recent.refusals.take_selected() else {
            return self.message = "no refusal is selected: pick one with Tab".to_owned();
        };
        let audience = Audience::of(state, log.parent().unwrap_or(state));
        self.message = match audience.and_then(|audience| audience.allow(&[allowance], false)) {
            Ok(told) => [told.failed, told.done, told.notes].concat().join("; "),
            Err(failure) => failure.message,
        };
    }

    fn answer(&mut self, state: &Path, answer: Answer) {
        self.message = match self.queue.take_selected() {
            Some(pending) => proxies::answer(state, &pending.id, answer)
                .unwrap_or_else(|failure| failure.message),
            None => "no request is selected: pick one with the arrow keys".to_owned(),
        };
    }
}

/// On a thread, so that a proxy that is slow to answer does not freeze the screen.
fn poll_waiting(state: PathBuf) -> mpsc::Receiver<Gathered> {
    let (sender, lists) = mpsc::sync_channel(1);
    thread::spawn(move || {
        while sender.send(proxies::waiting(&state)).is_ok() {
            thread::sleep(INTERVAL);
        }
    });
    lists
}
