//! Outside the sandbox, standin stands for the command: it takes its signals and its keys,
//! stops when it stops, and ends as it ends.

use std::{
    io::{self, IsTerminal},
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
};

use rustix::process::{self, Signal};

use super::{
    Ending, Entrances, GRACE, Job,
    channel::{Channel, Incoming, InitOrders, Order, Outgoing, Place, Report, pump},
    error::{Attempt, Error},
    line::Line,
    ports::PAUSE,
    signals::{self, Disposition, FORWARDED, Signals},
    terminal::Terminal,
};
use crate::terminal::Printable;

pub struct Session {
    job: Job,
    signals: Signals,
}

impl Session {
    /// Does all that can fail before there is a sandbox to clear away.
    pub fn prepare(job: Job) -> Result<Self, Error> {
        let signals = Signals::catch(FORWARDED.into_iter().chain([Signal::TSTP, Signal::WINCH]))?;
        Ok(Self { job, signals })
    }

    /// Completes on a signal that would end a command, for use before there is one.
    pub async fn interrupted(&mut self) -> Ending {
        loop {
            let signal = self.signals.next().await;
            if FORWARDED.contains(&signal) {
                return Ending::Killed { signal: signal.as_raw() as u8 };
            }
        }
    }

    /// However this returns, the channel is closed, and so the sandbox is ending.
    pub async fn run(
        mut self,
        channel: Channel,
        place: Place,
        serve: impl FnOnce(Entrances) -> io::Result<()>,
    ) -> Result<Ending, Error> {
        let in_container = matches!(place, Place::Container);
        let has_network = !matches!(place, Place::Seatbelt);
        self.send_plan(&channel, place).to("instruct the sandbox")?;
        let mut link = Link::open(channel).to("listen to the sandbox")?;
        let first_report = tokio::select! {
            report = link.next_report() => report?,
            ending = self.interrupted() => return Ok(ending),
        };
        let mut descriptors = match first_report {
            (Report::Ready, descriptors) => descriptors.into_iter(),
            #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
            (Report::Unconfinable { cause, is_forbidden }, _) => {
                let advice = match in_container {
                    #[cfg(target_os = "linux")]
                    false => super::linux::advice::for_this_machine(is_forbidden),
                    _ => "Check any --engine-arg, and the engine's own settings.".to_owned(),
                };
                return Err(Error::Unconfinable { cause: Printable(&cause).to_string(), advice });
            }
            (Report::Unready { cause }, _) => {
                return Err(Error::Reported(Printable(&cause).to_string()));
            }
            _ => return Err(out_of_turn()),
        };

        let mut entrances = Entrances::default();
        if has_network {
            entrances.proxy.push(descriptors.next().ok_or_else(out_of_turn)?.into());
            let line = Channel::new(descriptors.next().ok_or_else(out_of_turn)?.into());
            let (requests, events) = pump(Arc::new(line)).to("listen to the switchboard")?;
            entrances.line = Some(Line { requests, events });
        }
        serve(entrances).to("start the proxy")?;
        let terminal =
            descriptors.next().map(Terminal::join).transpose().to("join the terminal")?;

        let command = Command { link, terminal, asked_to_stop: false };
        command.resume();
        self.follow(command).await
    }

    fn send_plan(&self, channel: &Channel, place: Place) -> io::Result<()> {
        let (input, output, errors) = (io::stdin(), io::stdout(), io::stderr());
        let streams = [input.as_fd(), output.as_fd(), errors.as_fd()];
        let on_terminal = streams.map(|stream| stream.is_terminal());
        let passed = streams.into_iter().zip(on_terminal).filter(|(_, on_terminal)| !on_terminal);
        let passed: Vec<_> = passed.map(|(stream, _)| stream).collect();

        let Job { program, arguments, variables, view, .. } = &self.job;
        let inherited = variables.inherited.iter().filter(|(name, _)| match place {
            Place::Host { .. } | Place::Seatbelt => true,
            Place::Container => *name == "TERM" || *name == "COLORTERM",
        });
        let variables = inherited.chain(&variables.given);
        let variables = variables.map(|(name, value)| (name.clone(), value.clone())).collect();
        let (program, arguments, view) = (program.clone(), arguments.clone(), view.clone());
        channel
            .send(&InitOrders { program, arguments, variables, on_terminal, place, view }, &passed)
    }

    async fn follow(mut self, mut command: Command) -> Result<Ending, Error> {
        let mut expired = false;
        loop {
            tokio::select! {
                report = command.link.next_report() => match report?.0 {
                    Report::Ended(_) if expired => return Ok(Ending::Expired),
                    Report::Ended(ending) => return Ok(command.finish(ending)),
                    Report::Stopped { signal } => command.stop_too(signal).await,
                    Report::NotStarted { errno } => {
                        let source = io::Error::from_raw_os_error(errno);
                        return Err(Error::Command { program: self.job.program, source });
                    }
                    Report::Ready | Report::Unconfinable { .. } | Report::Unready { .. } => {
                        return Err(out_of_turn());
                    }
                },
                signal = self.signals.next() => command.forward(signal),
                () = &mut self.job.expiry => {
                    if expired {
                        return Ok(Ending::Expired);
                    }
                    expired = true;
                    command.forward(Signal::TERM);
                    self.job.expiry = Box::pin(tokio::time::sleep(GRACE));
                }
            }
        }
    }
}

/// The running command, as far as it can be steered from outside.
struct Command {
    link: Link,
    terminal: Option<Terminal>,
    asked_to_stop: bool,
}

impl Command {
    fn resume(&self) {
        self.copy_size();
        let in_foreground = self.terminal.as_ref().is_some_and(Terminal::attach);
        self.link.order(Order::Run { in_foreground });
    }

    fn copy_size(&self) {
        if let Some(size) = self.terminal.as_ref().and_then(Terminal::copy_size) {
            self.link.order(Order::Resize(size));
        }
    }

    fn forward(&mut self, signal: Signal) {
        self.asked_to_stop |= signal == Signal::TSTP;
        match signal {
            Signal::WINCH if self.terminal.is_some() => self.copy_size(),
            // A terminal would have sent these to the command's children too.
            Signal::INT | Signal::QUIT | Signal::TSTP | Signal::HUP => {
                self.link.order(Order::SignalGroup(signals::name(signal)));
            }
            _ => self.link.order(Order::SignalCommand(signals::name(signal))),
        }
    }

    /// Stops standin, so that the shell sees its job stop, and continues the command on waking.
    async fn stop_too(&mut self, signal: i32) {
        let asked = std::mem::take(&mut self.asked_to_stop);
        match (&mut self.terminal, signal) {
            (Some(terminal), libc::SIGTTIN | libc::SIGTTOU) => {
                terminal.grant_keys();
                if !terminal.in_foreground() {
                    terminal.detach();
                    stop_job(Signal::TTIN);
                    // The kernel does not stop a job whose shell has gone.
                    tokio::time::sleep(PAUSE).await;
                }
            }
            (Some(terminal), _) if terminal.detach() => stop_job(Signal::TSTP),
            // The rest of the job has had its signal from whoever sent ours.
            _ if asked => signals::with(Signal::TSTP, Disposition::Default, || {
                let _ = process::kill_process(process::getpid(), Signal::TSTP);
            }),
            // Stopped from inside, with nobody at the keys: the proxy must carry on.
            _ => return,
        }
        self.resume();
    }

    fn finish(self, ending: Ending) -> Ending {
        let typed = self.terminal.is_some_and(|terminal| terminal.was_interrupted());
        if typed && ending == Ending::INTERRUPTED {
            // The raw terminal kept Ctrl-C from the script that called us.
            let _ = process::kill_current_process_group(Signal::INT);
        }
        ending
    }
}

/// Stops standin's whole process group, as the caller's terminal would have.
fn stop_job(signal: Signal) {
    signals::with(signal, Disposition::Default, || _ = process::kill_current_process_group(signal));
}

struct Link {
    channel: Arc<Channel>,
    orders: Outgoing<Order>,
    reports: Incoming<Report>,
}

impl Link {
    fn open(channel: Channel) -> io::Result<Self> {
        let channel = Arc::new(channel);
        let (orders, reports) = pump(channel.clone())?;
        Ok(Self { channel, orders, reports })
    }

    fn order(&self, order: Order) {
        // If init has gone, the next report says so.
        let _ = self.orders.send((order, None));
    }

    async fn next_report(&mut self) -> Result<(Report, Vec<OwnedFd>), Error> {
        let report = self.reports.recv().await;
        report.ok_or_else(|| io::Error::other("it was ended from outside")).to("follow the sandbox")
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.channel.close();
    }
}

fn out_of_turn() -> Error {
    Error::Failed { step: "follow the sandbox".into(), source: io::ErrorKind::InvalidData.into() }
}
