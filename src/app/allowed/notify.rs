//! Shows a notification without drawing on the command's screen.

use std::{
    io::{self, IsTerminal},
    process::{Command, Stdio},
    sync::mpsc,
    thread,
};

use crate::{environment, report::Notifier};

/// Parts of `TERM` or `TERM_PROGRAM` in the terminals that turn OSC 9 into a notification.
const NOTIFYING_TERMINALS: [&str; 5] = ["foot", "ghostty", "iterm", "kitty", "wezterm"];

/// Never looked for in `PATH`, where the sandbox could put a program of its own.
#[cfg(target_os = "linux")]
const DESKTOP: &[&str] = &["/usr/bin/notify-send", "--app-name=standin", "--", "standin"];
#[cfg(not(target_os = "linux"))]
const DESKTOP: &[&str] = &[
    "/usr/bin/osascript",
    "-eon run words",
    "-edisplay notification (item 1 of words) with title \"standin\"",
    "-eend run",
];

/// There is none where nobody is at a terminal.
pub fn notifier() -> io::Result<Option<Notifier>> {
    if !(io::stdin().is_terminal() || io::stderr().is_terminal()) {
        return Ok(None);
    }
    let (sender, texts) = mpsc::sync_channel::<String>(8);
    thread::Builder::new().spawn(move || texts.iter().for_each(|text| show(&text)))?;
    Ok(Some(Box::new(move |text| drop(sender.try_send(text)))))
}

fn show(text: &str) {
    let [term, program] = ["TERM", "TERM_PROGRAM"]
        .map(|name| environment::var(name).unwrap_or_default().to_ascii_lowercase());
    let notifies =
        NOTIFYING_TERMINALS.iter().any(|name| term.contains(name) || program.contains(name));
    // Other terminals skip the sequence. A bell at least marks their tab, or tmux's window.
    let bell = if notifies { "" } else { "\x07" };
    let is_sent =
        term != "dumb" && crate::sandbox::interject(format!("\x1b]9;standin: {text}\x1b\\{bell}"));
    if !(is_sent && notifies) {
        on_desktop(text);
    }
}

fn on_desktop(text: &str) {
    // Root's sandbox may have replaced the program.
    if rustix::process::geteuid().is_root() {
        return;
    }
    let bus = ["DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"];
    let bus = bus.into_iter().filter_map(|name| Some((name, environment::var(name)?)));
    let mut command = Command::new(DESKTOP[0]);
    command.args(&DESKTOP[1..]).arg(text).env_clear().envs(bus).current_dir("/");
    // Many machines have no desktop.
    let _ = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status();
}
