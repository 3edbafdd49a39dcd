//! Joins the caller's terminal to the sandbox's.
//!
//! The command never holds the caller's terminal, so it cannot type into it, or read from it while
//! in the background. Output is always copied. Keys are copied only while *attached*: then the
//! caller's terminal is raw, and the sandbox's turns Ctrl-C and Ctrl-Z into signals.

mod position;

use std::{
    fs::File,
    io::{self, IsTerminal, Read, Write},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{Arc, Weak},
    thread,
};

use parking_lot::{Condvar, Mutex};
use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::FileType,
    process::Signal,
    termios::{self, OptionalActions, SpecialCodeIndex, Termios},
};

use self::position::Position;
use super::{
    channel::Size,
    signals::{self, Disposition},
};

/// More than a terminal buffers, so that copying this much catches up with a stopped command.
const BACKLOG: usize = 256 << 10;

/// A process has one sandbox, and so one terminal.
static JOINED: Mutex<Weak<Shared>> = Mutex::new(Weak::new());

pub struct Terminal {
    shared: Arc<Shared>,
    /// Whether the command has a claim on the keys, whenever standin is in the foreground.
    wants_keys: bool,
}

struct Shared {
    keyboard: File,
    screen: Mutex<Screen>,
    sandbox: File,
    state: Mutex<State>,
    attached: Condvar,
}

struct Screen {
    file: File,
    /// Where the command's output has got to.
    position: Position,
    /// What standin has to add, once that output is between sequences.
    interjection: Option<String>,
}

/// Writes a sequence of standin's own among the command's. Returns whether it will be: unless the
/// command has the terminal to itself, others may be writing there. It blocks.
pub fn interject(sequence: String) -> bool {
    let joined = JOINED.lock().upgrade();
    let Some(shared) = joined.filter(|it| it.state.lock().saved.is_some()) else { return false };
    let mut screen = shared.screen.lock();
    screen.interjection = Some(sequence);
    screen.show(&[]);
    true
}

impl Screen {
    /// With the screen gone the output is dropped, so that the command is not left blocked.
    fn show(&mut self, output: &[u8]) {
        let _ = write_patiently(&self.file, output);
        self.position = self.position.after(output);
        if let Some(sequence) = self.interjection.take_if(|_| self.position == Position::Between) {
            let _ = write_patiently(&self.file, sequence.as_bytes());
        }
    }
}

#[derive(Default)]
struct State {
    /// The caller's settings, kept while attached.
    saved: Option<Termios>,
    /// Whether the user has typed the interrupt character.
    interrupted: bool,
}

impl Terminal {
    /// `sandbox` is a terminal's outer end, or a socket that leads to one in a virtual machine.
    pub fn join(sandbox: OwnedFd) -> io::Result<Self> {
        let (input, output, errors) = (io::stdin(), io::stdout(), io::stderr());
        let (input, output, errors) = (input.as_fd(), output.as_fd(), errors.as_fd());
        rustix::io::ioctl_fionbio(&sandbox, true)?;
        let shared = Arc::new(Shared {
            keyboard: first_terminal([input, output, errors])?,
            screen: Mutex::new(Screen {
                file: first_terminal([output, errors, input])?,
                position: Position::default(),
                interjection: None,
            }),
            sandbox: sandbox.into(),
            state: Mutex::default(),
            attached: Condvar::new(),
        });
        *JOINED.lock() = Arc::downgrade(&shared);
        // In a pipeline the keys may be meant for a pager. As under sudo, the command then starts
        // in the background of its terminal, and gets them when it is stopped for wanting them.
        let terminal = Self { shared, wants_keys: input.is_terminal() && !is_pipe(output) };

        let Shared { keyboard, sandbox, .. } = &*terminal.shared;
        if terminal.in_foreground() && sandbox.is_terminal() {
            termios::tcsetattr(sandbox, OptionalActions::Now, &termios::tcgetattr(keyboard)?)?;
        }
        let (for_keys, for_output) = (terminal.shared.clone(), terminal.shared.clone());
        thread::Builder::new().spawn(move || for_keys.copy_keys())?;
        thread::Builder::new().spawn(move || for_output.copy_output())?;
        Ok(terminal)
    }

    /// A terminal that does not control standin has no background.
    pub fn in_foreground(&self) -> bool {
        let group = termios::tcgetpgrp(&self.shared.keyboard);
        group.ok().is_none_or(|group| group == rustix::process::getpgrp())
    }

    pub fn grant_keys(&mut self) {
        self.wants_keys = true;
    }

    /// Attaches if the command wants the keys and they are ours to give. Returns whether it has them.
    pub fn attach(&self) -> bool {
        if !self.wants_keys || !self.in_foreground() {
            return false;
        }
        let keyboard = &self.shared.keyboard;
        let mut state = self.shared.state.lock();
        state.saved = state.saved.take().or_else(|| termios::tcgetattr(keyboard).ok());
        let Some(mut raw) = state.saved.clone() else { return false };
        raw.make_raw();
        self.shared.attached.notify_one();
        self.set_keyboard(&raw)
    }

    /// Shows what the command has written and gives the caller's terminal back. Returns whether it
    /// was attached.
    pub fn detach(&self) -> bool {
        // Either step fails only if a terminal has gone or been taken, and is not ours to put right.
        let _ = self.shared.flush_output();
        let Some(saved) = self.shared.state.lock().saved.take() else { return false };
        self.set_keyboard(&saved);
        true
    }

    /// The shell can take the terminal back at any moment, as it does when it exits. The kernel
    /// would then stop standin for this call, perhaps with nobody left to continue it.
    fn set_keyboard(&self, settings: &Termios) -> bool {
        let set = || termios::tcsetattr(&self.shared.keyboard, OptionalActions::Drain, settings);
        self.in_foreground() && signals::with(Signal::TTOU, Disposition::Ignored, set).is_ok()
    }

    /// Gives the size if it cannot be set from here.
    pub fn copy_size(&self) -> Option<Size> {
        let size = termios::tcgetwinsize(&self.shared.keyboard).ok()?;
        let failed = termios::tcsetwinsize(&self.shared.sandbox, size).is_err();
        failed.then_some(Size { rows: size.ws_row, columns: size.ws_col })
    }

    pub fn was_interrupted(&self) -> bool {
        self.shared.state.lock().interrupted
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.detach();
    }
}

impl Shared {
    fn copy_keys(&self) -> io::Result<()> {
        let mut buffer = [0; 4096];
        loop {
            self.attached.wait_while(&mut self.state.lock(), |state| state.saved.is_none());
            wait_for(&self.keyboard, PollFlags::IN)?;
            // Keys typed since a detach belong to the shell.
            let Some(settings) = self.state.lock().saved.clone() else { continue };
            let keys = match (&self.keyboard).read(&mut buffer) {
                Ok(0) => return Ok(()),
                Ok(length) => &buffer[..length],
                Err(error) if is_transient(&error) => continue,
                Err(error) => return Err(error),
            };
            let interrupt = settings.special_codes[SpecialCodeIndex::VINTR];
            self.state.lock().interrupted |= keys.contains(&interrupt);
            write_patiently(&self.sandbox, keys)?;
        }
    }

    fn copy_output(&self) -> io::Result<()> {
        loop {
            wait_for(&self.sandbox, PollFlags::IN)?;
            self.flush_output()?;
        }
    }

    /// Copies what is waiting. Fails once the sandbox's terminal has closed.
    fn flush_output(&self) -> io::Result<()> {
        let mut screen = self.screen.lock();
        let mut buffer = [0; 4096];
        let mut copied = 0;
        while copied < BACKLOG {
            let length = match (&self.sandbox).read(&mut buffer) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Err(error) if is_transient(&error) => break,
                read => read?,
            };
            screen.show(&buffer[..length]);
            copied += length;
        }
        Ok(())
    }
}

fn first_terminal(streams: [BorrowedFd; 3]) -> io::Result<File> {
    let terminal = streams.into_iter().find(IsTerminal::is_terminal);
    Ok(terminal.ok_or(io::ErrorKind::NotFound)?.try_clone_to_owned()?.into())
}

fn is_pipe(stream: BorrowedFd) -> bool {
    let kind = rustix::fs::fstat(stream).map(|file| FileType::from_raw_mode(file.st_mode));
    matches!(kind, Ok(FileType::Fifo | FileType::Socket))
}

pub fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}

pub fn wait_for(file: &File, event: PollFlags) -> io::Result<()> {
    rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(file, event)], None))?;
    Ok(())
}

/// `write_all`, for a file that may be non-blocking.
pub fn write_patiently(mut file: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(length) => bytes = &bytes[length..],
            Err(error) if is_transient(&error) => wait_for(file, PollFlags::OUT)?,
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
