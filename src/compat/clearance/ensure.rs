//! `standin ensure`: a background proxy on clearance's port, with its files, words and statuses.

mod files;
mod options;

use std::{
    net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpStream},
    os::unix::process::CommandExt,
    process::{Command, ExitCode},
    time::{Duration, Instant},
};

use rustix::process::{Signal, kill_process, test_kill_process};

use self::files::Files;
use super::{
    program::{self, say},
    settings::DEFAULT_PORT,
    variables::{LISTEN_HOST, NAME, PORT},
};
use crate::{
    app::{Failure, Outcome, control, listen::Address, options::ServeOptions, serve},
    environment,
};

const ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, DEFAULT_PORT));
/// The action with which `start` runs the proxy itself.
const DAEMON: &str = "daemon";
const PROBE_TIMEOUT: Duration = Duration::from_millis(500);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Longer than clearance's 3 s, since a keychain may ask the person first. A proxy that fails to
/// start is noticed at once.
const PATIENCE: Duration = Duration::from_secs(30);
/// What a proxy with no secret to find gets of the environment, by how the names begin.
const PASSED_ON: [&str; 6] = ["CLEARANCE_", "HOME", "PATH", "SSL_CERT_", "STANDIN_", "XDG_"];

#[derive(clap::Args)]
#[command(override_usage = "standin ensure [start|stop|restart|status] [OPTIONS OF SERVE]")]
pub struct Args {
    /// What to do [default: start], and then any options for the proxy, such as -p clearance -p anthropic
    #[arg(value_name = "ACTION", trailing_var_arg = true, allow_hyphen_values = true)]
    words: Vec<String>,
}

pub fn run(Args { words }: Args) -> Outcome {
    program::unprefixed(match words.split_first() {
        Some((action, options)) if action == DAEMON => daemon(options),
        Some((action, options)) if !action.starts_with('-') => act(action, options),
        _ => act("start", &words),
    })
}

pub fn run_as_link(words: &[String]) -> Outcome {
    let listed = environment::var("STANDIN_POLICY").map(|more| format!("--policy={more}"));
    let options: Vec<_> = [format!("--policy={NAME}")].into_iter().chain(listed).collect();
    act(words.first().map_or("start", String::as_str), &options)
}

fn act(action: &str, options: &[String]) -> Outcome {
    match action {
        "start" => start(&Files::open()?, options),
        "stop" => stop(&Files::open()?),
        "restart" => {
            // A slip in the options must not leave the person with no proxy.
            serve_args(options)?;
            let files = Files::open()?;
            stop(&files).and_then(|_| start(&files, options))
        }
        "status" => status(),
        _ => Err(Failure::new(format!("{action:?} is not one of start, stop, restart and status"))),
    }
}

fn status() -> Outcome {
    if !is_listening() {
        return Err(
            Failure::new(format!("Clearance is not running on http://{ADDRESS}")).with_status(1)
        );
    }
    let pid = files::named_pid().map(|pid| format!(" (pid {pid})")).unwrap_or_default();
    done(format!("Clearance is running{pid} on http://{ADDRESS}"))
}

fn start(files: &Files, options: &[String]) -> Outcome {
    if is_listening() {
        return accept_listener(files, options);
    }
    let is_forced = |name: &str| [LISTEN_HOST, PORT].contains(&name);
    let variables = |name: &str| environment::var(name).filter(|_| !is_forced(name));
    let args = serve_args(options)?;
    let (draft, state) = (program::preflight(&args, &variables)?, args.folder.state()?);
    let is_passed_on = |name: &str| {
        let is_usual = PASSED_ON.iter().any(|start| name.starts_with(start));
        !is_forced(name) && (is_usual || draft.names != [NAME])
    };
    let passed_on = std::env::vars_os().filter(|(name, _)| is_passed_on(&name.to_string_lossy()));
    let mut command = Command::new(std::env::current_exe()?);
    command.arg0("standin").args(["ensure", DAEMON]).args(options).env_clear().envs(passed_on);
    let (mut child, logged_before) = files.spawn(command)?;

    let log = files.log.display();
    // Another program may have taken the port meanwhile. Ours takes commands only once it has it.
    let is_up = || is_listening() && control::call(&state, &control::Command::Pending).is_ok();
    if wait_until(|| is_up() || !matches!(child.try_wait(), Ok(None))) && is_up() {
        files.note_options(child.id(), &options::fingerprint(options)?)?;
        return done(format!(
            "Started clearance on http://{ADDRESS} (pid {}); logs: {log}",
            child.id()
        ));
    }
    let _ = child.kill().and_then(|()| child.wait());
    files.forget()?;
    let said = files.logged_since(logged_before);
    Err(Failure::new(format!("{said}Clearance did not start listening on {ADDRESS}; check {log}")))
}

/// Success tells the caller that its options are in force, and it may hand out a key on that word.
fn accept_listener(files: &Files, options: &[String]) -> Outcome {
    let (holder, fix) = match files.ours()? {
        _ if options::are_plain(options)? => return already_listening(),
        Some(pid) if files.has_options(pid, &options::fingerprint(options)?) => {
            return already_listening();
        }
        Some(pid) => (
            format!("a standin with other options (pid {pid})"),
            "run this again with `restart` as the action",
        ),
        None => (
            "a proxy that `standin ensure` did not start".to_owned(),
            "stop it (for groundcrew's clearance, `crew-clearance-ensure stop`), and run this again",
        ),
    };
    Err(Failure::new(format!(
        "{ADDRESS} is held by {holder}, so these options are not in force: {fix}"
    )))
}

fn already_listening() -> Outcome {
    done(format!("Clearance already listening on http://{ADDRESS}"))
}

fn stop(files: &Files) -> Outcome {
    let pid_file = files.pid.display();
    let Some(pid) = files.ours()? else {
        return match files::named_pid() {
            None => done(format!("Clearance is not running (no pidfile at {pid_file})")),
            Some(pid) if is_listening() && test_kill_process(pid).is_ok() => {
                Err(Failure::new(format!(
                    "standin did not start pid {pid}, which {pid_file} names, so it is left alone: \
                 if that is the proxy on {ADDRESS}, run `kill {pid}`"
                )))
            }
            Some(pid) => {
                files.forget()?;
                done(format!(
                    "Clearance (pid {pid}) was already gone; removed stale pidfile {pid_file}"
                ))
            }
        };
    };
    // If it has just ended by itself, the wait shows that.
    let _ = kill_process(pid, Signal::TERM);
    if !wait_until(|| matches!(files.ours(), Ok(None)) && !is_listening()) {
        return Err(Failure::new(format!(
            "Clearance (pid {pid}) did not stop listening on {ADDRESS}"
        )));
    }
    files.forget()?;
    done(format!("Stopped clearance (pid {pid})"))
}

/// In a session of its own, it outlives the terminal that started it.
fn daemon(options: &[String]) -> Outcome {
    rustix::process::setsid()?;
    files::keep_log_short()?;
    serve::run(serve_args(options)?)
}

fn serve_args(options: &[String]) -> Result<ServeOptions, Failure> {
    let mut args = program::serve_args(options)?;
    if args.selection.is_unsaid(&environment::var) {
        args.selection.policies.push(NAME.to_owned());
    }
    args.listen.retain(|address| address.tcp() != Some(ADDRESS));
    args.listen.insert(0, Address::Tcp(ADDRESS));
    Ok(args)
}

fn is_listening() -> bool {
    TcpStream::connect_timeout(&ADDRESS, PROBE_TIMEOUT).is_ok()
}

fn wait_until(mut has_happened: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !has_happened() {
        if start.elapsed() > PATIENCE {
            return false;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    true
}

fn done(message: String) -> Outcome {
    say(message);
    Ok(ExitCode::SUCCESS)
}
