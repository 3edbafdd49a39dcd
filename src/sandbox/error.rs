//! Why a command was not run. Each message ends with what to do.

use std::{ffi::OsString, io, path::PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {step}: {source}")]
    Failed { step: String, source: io::Error },
    #[error("cannot confine the command, so it was not run: {cause}\n{advice}")]
    Unconfinable { cause: String, advice: String },
    #[error("cannot run {program:?}: {source}")]
    Command { program: OsString, source: io::Error },

    #[error("--env takes a variable's name alone. To set one: NAME=VALUE standin run --env NAME")]
    NotAName,
    #[error("--env {0:?}: that variable is not set. Export it, or drop the flag")]
    Unset(String),
    #[error(
        "--env {0:?} would give the command a secret of the policy. Drop the flag: the command \
         gets a placeholder"
    )]
    SecretPassed(String),
    #[error("--env {0:?}: standin sets that variable itself. Drop the flag")]
    Reserved(String),

    #[error("{flag} {path:?}: there is no such file or folder. Correct the path, or drop the flag")]
    NoSuchPath { flag: &'static str, path: PathBuf },
    #[error("--show {0:?} would uncover the policy's secrets or standin's state. Drop the flag")]
    SecretShown(PathBuf),
    #[error(
        "the secret file {0:?} has another hard link, through which the command could read it. \
         Remove that link, or replace the file with a copy"
    )]
    HardLinked(PathBuf),
    #[error(
        "the command would get the secret file {0:?} as its input. Name the file in the policy instead"
    )]
    SecretInput(PathBuf),
    #[error(
        "the working folder is inside {0:?}, which is hidden from the command. Run from another \
         folder"
    )]
    WorkingFolderHidden(PathBuf),
    #[error(
        "the command gets an empty {0:?} of its own, so that cannot be its working folder. Run \
         from a folder inside it, or from another"
    )]
    WorkingFolderPrivate(PathBuf),
    #[error("--show {0:?}: the command needs its own. Name the paths inside it instead")]
    PrivateShown(PathBuf),
    #[error(
        "{0:?} is a symbolic link that the container could point elsewhere. Name the policy or \
         secret by its real path"
    )]
    ReplaceableLink(PathBuf),
    #[error("an engine cannot mount {0:?}: rename it to have no comma, quote or control character")]
    Unmountable(PathBuf),

    #[error(transparent)]
    Boundary(#[from] BoundaryError),

    #[error(
        "the run was stopped: the hidden file {0:?} was replaced, and the command may have seen the \
         new one. Start it again"
    )]
    Uncovered(PathBuf),
    /// What one of the sandbox's own processes said of its failure.
    #[error("{0}")]
    Reported(String),

    #[error("--image needs Docker or Podman, and neither is on PATH. Install one, or drop --image")]
    NoEngine,
    #[error(
        "{engine} did not start the container ({status}). Check the image's name and any \
         --engine-arg. An engine in a virtual machine must have the working folder and standin's \
         state folder among those that it shares, and needs --sidecar"
    )]
    Engine { engine: &'static str, status: std::process::ExitStatus },
    #[error(
        "the sidecar did not start from {image:?}: {cause}. It must be the image of standin {version}: \
         name it with --sidecar, or in a checkout run `{engine} build -f deploy/Dockerfile -t standin .`",
        version = env!("CARGO_PKG_VERSION")
    )]
    Sidecar { engine: &'static str, image: OsString, cause: String },
    #[error(
        "--ssh and --sign need a socket, which cannot reach into an engine's virtual machine. Use \
         git over HTTPS, or drop --image"
    )]
    SshAcrossMachines,
    #[cfg(not(target_os = "linux"))]
    #[error("this system has no /usr/bin/sandbox-exec, so the command was not run. Use --image")]
    NoSandboxExec,
}

#[derive(Debug, thiserror::Error)]
pub enum BoundaryError {
    #[error(
        "--write, --private-home and a policy's `files` are not enforced under --unconfined, so \
         the command was not run. Drop --unconfined, or those"
    )]
    Unenforced,
    #[error("a private home needs a home folder to stand in for: set HOME to yours")]
    NoHome,
    #[error(
        "{0:?} would bring your whole home folder into the sandbox. Start in a project's folder, \
         and name only paths inside the home folder"
    )]
    WholeHome(PathBuf),
    #[error("{0:?} is to be writable, but does not exist. Make it first, or correct the path")]
    Missing(PathBuf),
    #[error(
        "{0:?} is to be writable, but is hidden from the command. Drop it, or add --show for it"
    )]
    Hidden(PathBuf),
    #[error(
        "{0:?} is a symbolic link that a sandbox could have made, and it leads out of the writable \
         folders. Name the real path instead"
    )]
    PlantedLink(PathBuf),
}

impl Error {
    /// The exit status, as `env` and `timeout` choose theirs.
    pub fn status(&self) -> u8 {
        match self {
            Self::Command { source, .. } if source.kind() == io::ErrorKind::NotFound => 127,
            Self::Command { .. } => 126,
            _ => 125,
        }
    }
}

/// Names the step that a system error belongs to.
pub(super) trait Attempt<T> {
    fn to(self, step: impl Into<String>) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Attempt<T> for Result<T, E> {
    fn to(self, step: impl Into<String>) -> Result<T, Error> {
        self.map_err(|source| Error::Failed { step: step.into(), source: source.into() })
    }
}
