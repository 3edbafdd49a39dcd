//! Outside the sandbox, standin stands for the command: it takes its signals and its keys,
//! stops when it stops, and ends as it ends.

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal},
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, mpsc::Sender},
    thread,
    time::Duration,
};

use rustix::process::{self, Signal};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::mpsc::Receiver;

use super::{
    advice,
    channel::{Channel, InitOrders, Order, Place, Report},
    terminal::Terminal,
    watch::Watch,
};
use crate::{
    sandbox::{
        Ending, Entrances, GRACE, Job,
        error::{Attempt, Error},
        line::Line,
        signals::{self, Disposition, FORWARDED, Signals},
    },
    terminal::Printable,
};

/// Keeps a failure that would recur at once from taking a whole core.
const PAUSE: Duration = Duration::from_millis(50);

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
        let watch = in_container.then(|| self.watch_container()).transpose()?.flatten();
        self.send_plan(&channel, place).to("instruct the sandbox")?;
        let mut link = Link::open(channel).to("listen to the sandbox")?;
        let first_report = tokio::select! {
            report = link.next_report() => report?,
            ending = self.interrupted() => return Ok(ending),
        };
        let mut descriptors = match first_report {
            (Report::Ready { all_sockets_sealed }, descriptors) => {
                if !all_sockets_sealed && !in_container {
                    tracing::warn!(
                        "this kernel cannot refuse Unix sockets (Linux 7.1 can): one that \
                         the host opens from now on, outside /run and /tmp, is in the command's reach"
                    );
                }
                descriptors.into_iter()
            }
            (Report::Unconfinable { cause }, _) => {
                let advice = match in_container {
                    true => "Check any --engine-arg, and the engine's own settings.".to_owned(),
                    false => advice::for_this_machine(),
                };
                return Err(Error::Unconfinable { cause: Printable(&cause).to_string(), advice });
            }
            (Report::Unready { cause }, _) => {
                return Err(Error::Reported(Printable(&cause).to_string()));
            }
            _ => return Err(out_of_turn()),
        };

        let proxy = descriptors.next().ok_or_else(out_of_turn)?.into();
        let line = Channel::new(descriptors.next().ok_or_else(out_of_turn)?.into());
        let (requests, events) = pump(Arc::new(line)).to("listen to the switchboard")?;
        serve(Entrances { proxy, line: Some(Line { requests, events }) }).to("start the proxy")?;
        let terminal =
            descriptors.next().map(Terminal::join).transpose().to("join the terminal")?;

        let command = Command { link, terminal, asked_to_stop: false };
        command.resume();
        let Some(watch) = watch else { return self.follow(command).await };
        tokio::select! {
            biased;
            path = watch.first_replaced() => Err(Error::Uncovered(path.to("watch the covered files")?)),
            ending = self.follow(command) => ending,
        }
    }

    /// Nothing can mount in a running container, so a cover that is dropped there ends the run.
    fn watch_container(&self) -> Result<Option<Watch>, Error> {
        let view = &self.job.view;
        let hidden = view.hidden.iter().filter(|path| view.is_in_container(path) && path.exists());
        let hidden: BTreeMap<_, _> = hidden.map(|path| (path.clone(), false)).collect();
        (!hidden.is_empty()).then(|| Watch::open(hidden)).transpose()
    }

    fn send_plan(&self, channel: &Channel, place: Place) -> io::Result<()> {
        let (input, output, errors) = (io::stdin(), io::stdout(), io::stderr());
        let streams = [input.as_fd(), output.as_fd(), errors.as_fd()];
        let on_terminal = streams.map(|stream| stream.is_terminal());
        let passed = streams.into_iter().zip(on_terminal).filter(|(_, on_terminal)| !on_terminal);
        let passed: Vec<_> = passed.map(|(stream, _)| stream).collect();

        let Job { program, arguments, variables, view, .. } = &self.job;
        let inherited = variables.inherited.iter().filter(|(name, _)| match place {
            Place::Host { .. } => true,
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
                    Report::Ready { .. } | Report::Unconfinable { .. } | Report::Unready { .. } => {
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
        let in_foreground = self.terminal.as_ref().is_some_and(Terminal::attach);
        self.link.order(Order::Run { in_foreground });
    }

    fn forward(&mut self, signal: Signal) {
        self.asked_to_stop |= signal == Signal::TSTP;
        match (signal, &self.terminal) {
            (Signal::WINCH, Some(terminal)) => terminal.copy_size(),
            // A terminal would have sent these to the command's children too.
            (Signal::INT | Signal::QUIT | Signal::TSTP | Signal::HUP, _) => {
                self.link.order(Order::SignalGroup(signal.as_raw()));
            }
            _ => self.link.order(Order::SignalCommand(signal.as_raw())),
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

type Outgoing<T> = Sender<(T, Option<OwnedFd>)>;
type Incoming<T> = Receiver<(T, Vec<OwnedFd>)>;

/// Gives a channel a thread for each direction, so that a stuck init cannot hold up the proxy.
fn pump<Out, In>(channel: Arc<Channel>) -> io::Result<(Outgoing<Out>, Incoming<In>)>
where
    Out: Serialize + Send + 'static,
    In: DeserializeOwned + Send + 'static,
{
    let (outgoing, to_send): (Outgoing<Out>, _) = std::sync::mpsc::channel();
    let (received, incoming) = tokio::sync::mpsc::channel(1);
    let reader = channel.clone();
    thread::Builder::new().spawn(move || {
        while reader.receive().is_ok_and(|message| received.blocking_send(message).is_ok()) {}
    })?;
    thread::Builder::new().spawn(move || {
        to_send.into_iter().try_for_each(|(message, descriptor)| {
            channel.send(&message, descriptor.as_ref().map(OwnedFd::as_fd).as_slice())
        })
    })?;
    Ok((outgoing, incoming))
}

fn out_of_turn() -> Error {
    Error::Failed { step: "follow the sandbox".into(), source: io::ErrorKind::InvalidData.into() }
}
