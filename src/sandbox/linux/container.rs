//! A sandbox made by Docker or Podman, with no network, and this binary mounted as its init.
//!
//! The command, its variables and its streams reach init over the channel. The engine sees none of
//! them, so they are in no argument list, log or `inspect`, and the status does not depend on it.

mod volumes;

use std::{
    ffi::OsString,
    fs, io,
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
    process::Stdio,
};

use rustix::process::{getegid, geteuid};
use tokio::{net::UnixListener, process::Command};

use self::volumes::Volumes;
use super::{
    INIT_COMMAND,
    channel::{Channel, Place},
    session::Session,
};
use crate::sandbox::{
    Ending, Entrances, GRACE, Job,
    error::{Attempt, Error},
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
    /// A private folder, out of the command's reach, for the files that are mounted.
    pub scratch: PathBuf,
}

impl Container {
    /// Runs the job, and returns once the container has been removed.
    pub(in crate::sandbox) async fn run(
        self,
        job: Job,
        serve: impl FnOnce(Entrances) -> io::Result<()>,
    ) -> Result<Ending, Error> {
        let scratch =
            tempfile::Builder::new().prefix("standin-").rand_bytes(12).tempdir_in(&self.scratch);
        let scratch = scratch.to("make a folder for the container's files")?;
        let name = scratch.path().file_name().unwrap_or_default();
        let (listener, socket) = listen_in(scratch.path()).to("open a channel to the container")?;
        let volumes = Volumes::plan(&job, scratch.path(), &socket)?;

        let mut run = self.engine(&job);
        run.args(["run", "--rm", "--name"]).arg(name).args(self.confining_arguments());
        run.args(self.user_arguments(&job).await);
        run.args(volumes.arguments()?).arg("--workdir").arg(&job.view.working);
        run.arg("--entrypoint").arg(&volumes.init[0]).args(&self.engine_arguments);
        run.arg("--").arg(&self.image).args(&volumes.init[1..]);
        run.args([INIT_COMMAND, volumes::CHANNEL]);
        let mut remove = self.engine(&job);
        remove.args(["rm", "--force"]).arg(name).stderr(Stdio::null());

        let mut session = Session::prepare(job)?;
        let engine = self.engine.program();
        let mut client = run.spawn().to(format!("run {engine} (is it installed?)"))?;
        let accepted = tokio::select! {
            accepted = listener.accept() => Ok(accepted),
            ending = session.interrupted() => Err(Ok(ending)),
            status = client.wait() => Err(match status.to("wait for the engine") {
                Ok(status) => Err(Error::Engine { engine, status }),
                Err(error) => Err(error),
            }),
        };
        // Only init may connect: no command has started yet, and after this none can.
        drop(listener);
        let ending = match accepted {
            Ok(accepted) => match accepted.and_then(|(stream, _)| blocking(stream)) {
                Ok(channel) => session.run(channel, Place::Container, serve).await,
                Err(error) => Err(error).to("accept the container's channel"),
            },
            Err(ending) => ending,
        };

        // With the channel closed, init exits and `--rm` does the rest, even if standin is killed.
        // What remains for us is an engine that is still pulling, or stuck.
        if tokio::time::timeout(GRACE, client.wait()).await.is_err() {
            client.kill().await.to("end the engine's client")?;
            remove.status().await.to("remove the container")?;
        }
        ending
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
    async fn user_arguments(&self, job: &Job) -> Vec<String> {
        let own = format!("--user={}:{}", geteuid().as_raw(), getegid().as_raw());
        match self.engine {
            _ if geteuid().is_root() => vec![own],
            Engine::Podman => vec![own, "--userns=keep-id".into()],
            Engine::Docker if self.is_own_rootless_docker(job).await => vec!["--user=0:0".into()],
            Engine::Docker => vec![own],
        }
    }

    /// There, a container's root is the user who started the engine, and no other id is.
    async fn is_own_rootless_docker(&self, job: &Job) -> bool {
        let mut info = self.engine(job);
        info.args(["info", "--format", "{{.SecurityOptions}}\n{{.DockerRootDir}}"]);
        // An engine that does not answer fails `run` too, which says why.
        let Ok(output) = info.output().await else { return false };
        String::from_utf8_lossy(&output.stdout).trim_end().split_once('\n').is_some_and(
            |(options, data)| {
                options.contains("name=rootless")
                    && fs::metadata(data).is_ok_and(|data| data.uid() == geteuid().as_raw())
            },
        )
    }
}

fn listen_in(folder: &Path) -> io::Result<(UnixListener, PathBuf)> {
    // A socket's address holds about a hundred bytes, and the folder's name may be longer.
    let handle = fs::File::open(folder)?;
    let listener = UnixListener::bind(format!("/proc/self/fd/{}/channel", handle.as_raw_fd()))?;
    // The container may run as any user. On the host, the folder around it keeps others out.
    let socket = folder.join("channel");
    fs::set_permissions(&socket, fs::Permissions::from_mode(0o666))?;
    Ok((listener, socket))
}

fn blocking(stream: tokio::net::UnixStream) -> io::Result<Channel> {
    let stream = stream.into_std()?;
    stream.set_nonblocking(false)?;
    Ok(Channel::new(stream))
}
