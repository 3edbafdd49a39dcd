//! A sandbox made by Docker or Podman, with no network, and this binary mounted as its init.
//! If the engine is in a virtual machine, a [`sidecar`] brings the binary and carries the channel.
//!
//! The command, its variables and its streams reach init over the channel. The engine sees none of
//! them, so they are in no argument list, log or `inspect`, and the status does not depend on it.

mod binary;
mod covers;
pub mod sidecar;
mod volumes;

use std::{
    ffi::{OsStr, OsString},
    fs, io,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    process::{ExitStatus, Stdio},
};

use rustix::process::{getegid, geteuid};
use tokio::{
    net::UnixListener,
    process::{Child, Command},
};

use self::{binary::Binary, covers::Covers, sidecar::Sidecar, volumes::Volumes};
use super::{
    Ending, Entrances, GRACE, Job,
    channel::{Channel, INIT_COMMAND, Place, listen_in},
    error::{Attempt, Error},
    places::CHANNEL,
    session::Session,
};

/// The release's own image, or else the one that `deploy/Dockerfile` says to build.
const USUAL_SIDECAR: &str = match option_env!("STANDIN_IMAGE") {
    Some(image) => image,
    None => "standin",
};

/// An engine fills these in, in either case, from its own settings, which may hold a password.
const PROXY_VARIABLES: [&str; 5] =
    ["ALL_PROXY", "FTP_PROXY", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Engine {
    Docker,
    Podman,
}

impl Engine {
    /// The first that is installed. Podman comes first because `docker` may be an alias of it.
    pub fn find() -> Result<Self, Error> {
        let path = crate::environment::var("PATH").unwrap_or_default();
        let is_installed = |engine: &Self| {
            std::env::split_paths(&path).any(|folder| folder.join(engine.program()).is_file())
        };
        [Self::Podman, Self::Docker].into_iter().find(is_installed).ok_or(Error::NoEngine)
    }

    fn program(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
        }
    }
}

pub struct Container {
    pub engine: Engine,
    pub image: OsString,
    pub engine_arguments: Vec<OsString>,
    /// standin's own image. With one, the engine is taken to be in a virtual machine.
    pub sidecar: Option<OsString>,
    /// A private folder, out of the command's reach, for the files that are mounted.
    pub scratch: PathBuf,
}

/// How init's channel leads out of the container.
enum Way {
    /// A socket that is mounted in it.
    Direct(UnixListener),
    Through(Sidecar),
}

/// What Docker says of itself.
#[derive(Default)]
struct Facts {
    /// There, a container's root is the user who started the engine, and no other id is.
    is_own_and_rootless: bool,
    has_other_kernel: bool,
}

/// The engine's `run` for one container.
struct Client {
    engine: &'static str,
    run: Command,
    running: Option<Child>,
    remove: Command,
}

impl Container {
    /// Runs the job, and returns once its containers have been removed.
    pub(super) async fn run(
        self,
        job: Job,
        serve: impl FnOnce(Entrances) -> io::Result<()>,
    ) -> Result<Ending, Error> {
        let scratch =
            tempfile::Builder::new().prefix("standin-").rand_bytes(12).tempdir_in(&self.scratch);
        let scratch = scratch.to("make a folder for the container's files")?;
        let name = scratch.path().file_name().unwrap_or_default().to_string_lossy();
        let facts = self.ask_docker(&job).await;
        let is_apart = facts.has_other_kernel || !cfg!(target_os = "linux");
        let sidecar_image = self.sidecar.clone().or(is_apart.then(|| USUAL_SIDECAR.into()));
        if sidecar_image.is_some() && job.variables.given.contains_key(OsStr::new("SSH_AUTH_SOCK"))
        {
            return Err(Error::SshAcrossMachines);
        }
        let mut volumes = Volumes::plan(&job, scratch.path())?;
        let covers = Covers::of(&job.view);

        let sidecar_name = format!("{name}-sidecar");
        let (mut own, mut beside) = (self.client(&job, &name), self.client(&job, &sidecar_name));
        own.run.args(self.user_arguments(&facts)).arg("--workdir").arg(&job.view.working);
        let mut session = Session::prepare(job)?;
        let work = async {
            let (mut way, init) = match &sidecar_image {
                None => {
                    let binary = Binary::find().to("find standin's own binary and libraries")?;
                    let (listener, socket) =
                        listen_in(scratch.path()).to("open a channel to the container")?;
                    volumes.add_init(&binary, &socket);
                    (Way::Direct(listener), binary.words)
                }
                Some(image) => {
                    sidecar::describe(&mut beside.run, image);
                    own.run.arg(format!("--volumes-from={sidecar_name}:ro"));
                    let greeting = Sidecar::greet(beside.start()?, scratch.path());
                    let (sidecar, init) = tokio::select! {
                        greeted = greeting => greeted.map_err(|cause| {
                            Error::Sidecar { engine: own.engine, image: image.clone(), cause }
                        })?,
                        ending = session.interrupted() => return Ok(ending),
                    };
                    (Way::Through(sidecar), init)
                }
            };
            let run = own.run.args(volumes.arguments()?);
            run.arg("--entrypoint").args(init.first()).args(&self.engine_arguments);
            run.arg("--").arg(&self.image).args(init.iter().skip(1)).args([INIT_COMMAND, CHANNEL]);
            let (engine, client) = (own.engine, own.start()?);
            let not_started = |status: ExitStatus| Error::Engine { engine, status };
            let channel = tokio::select! {
                channel = way.accept() => channel.to("accept the container's channel")?,
                ending = session.interrupted() => return Ok(ending),
                status = client.wait() => return Err(not_started(status.to("wait for the engine")?)),
            };
            // Only init may connect: no command has started yet, and after this none can.
            let sidecar = way.close();
            let replaced = covers.first_replaced(sidecar.is_some())?;
            tokio::select! {
                biased;
                path = replaced => Err(Error::Uncovered(path.to("watch the covered files")?)),
                ending = session.run(channel, Place::Container, serve) => ending,
            }
        };
        let ending = work.await;
        let (own, beside) = tokio::join!(own.finish(), beside.finish());
        own.and(beside).and(ending)
    }

    fn client(&self, job: &Job, name: &str) -> Client {
        let (mut run, mut remove) = (self.engine(job), self.engine(job));
        run.args(["run", "--rm", "--name", name]).args(self.confining_arguments());
        remove.args(["rm", "--force", "--volumes", name]).stderr(Stdio::null());
        Client { engine: self.engine.program(), run, running: None, remove }
    }

    fn engine(&self, job: &Job) -> Command {
        let mut command = Command::new(self.engine.program());
        // `--engine-arg=--env=NAME` must not find a secret to pass on.
        for name in &job.variables.secret {
            command.env_remove(name);
        }
        // In a group of its own, it is spared the signals that are meant for the command.
        command.stdin(Stdio::null()).stdout(Stdio::null()).process_group(0);
        command
    }

    fn confining_arguments(&self) -> Vec<String> {
        let mut arguments = vec![
            "--network=none",
            "--cap-drop=ALL",
            "--security-opt=no-new-privileges",
            // SELinux would keep the container from the working folder and the channel.
            "--security-opt=label=disable",
            // Init listens on ports 53, 80 and 443.
            "--sysctl=net.ipv4.ip_unprivileged_port_start=0",
            // A health check would run outside init's restrictions.
            "--no-healthcheck",
        ];
        if self.engine == Engine::Podman {
            // Its settings can have it pass on the host's variables.
            arguments.extend(["--http-proxy=false", "--env-host=false"]);
        }
        let proxies =
            PROXY_VARIABLES.iter().flat_map(|name| [name.to_string(), name.to_lowercase()]);
        let emptied = proxies.map(|name| format!("--env={name}="));
        arguments.into_iter().map(String::from).chain(emptied).collect()
    }

    /// Makes the container's user the one who, on the host, is standin's.
    fn user_arguments(&self, facts: &Facts) -> Vec<String> {
        let own = format!("--user={}:{}", geteuid().as_raw(), getegid().as_raw());
        match self.engine {
            _ if geteuid().is_root() => vec![own],
            Engine::Podman => vec![own, "--userns=keep-id".into()],
            Engine::Docker if facts.is_own_and_rootless => vec!["--user=0:0".into()],
            Engine::Docker => vec![own],
        }
    }

    async fn ask_docker(&self, job: &Job) -> Facts {
        if self.engine != Engine::Docker {
            return Facts::default();
        }
        let mut info = self.engine(job);
        let format = "{{.SecurityOptions}}\n{{.KernelVersion}}\n{{.DockerRootDir}}";
        // An engine that does not answer fails `run` too, which says why.
        let output = info.args(["info", "--format", format]).output().await;
        let text = output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned());
        let text = text.unwrap_or_default();
        let [options, kernel, data] = Vec::from_iter(text.trim_end().splitn(3, '\n'))[..] else {
            return Facts::default();
        };
        Facts {
            is_own_and_rootless: options.contains("name=rootless")
                && fs::metadata(data).is_ok_and(|data| data.uid() == geteuid().as_raw()),
            has_other_kernel: kernel.as_bytes() != rustix::system::uname().release().to_bytes(),
        }
    }
}

impl Client {
    fn start(&mut self) -> Result<&mut Child, Error> {
        let child = self.run.spawn().to(format!("run {} (is it installed?)", self.engine))?;
        Ok(self.running.insert(child))
    }

    /// With the channel closed, init exits and `--rm` does the rest, even if standin is killed.
    /// What remains for us is an engine that is still pulling, or stuck.
    async fn finish(mut self) -> Result<(), Error> {
        let Some(mut client) = self.running else { return Ok(()) };
        let ended = async {
            if let Some(unread) = &mut client.stdout {
                tokio::io::copy(unread, &mut tokio::io::sink()).await?;
            }
            client.wait().await
        };
        if !matches!(tokio::time::timeout(GRACE, ended).await, Ok(Ok(_))) {
            client.kill().await.to("end the engine's client")?;
            self.remove.status().await.to("remove the container")?;
        }
        Ok(())
    }
}

impl Way {
    async fn accept(&mut self) -> io::Result<Channel> {
        match self {
            Self::Direct(listener) => Channel::blocking(listener.accept().await?.0),
            Self::Through(sidecar) => sidecar.accept().await,
        }
    }

    /// Stops listening. Gives the sidecar, which ends when it is dropped.
    fn close(self) -> Option<Sidecar> {
        match self {
            Self::Direct(_) => None,
            Self::Through(sidecar) => Some(sidecar),
        }
    }
}
