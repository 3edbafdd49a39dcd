//! The options of `run`.

use std::{
    ffi::OsString,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::{Folder, ProxyOptions};
use crate::{
    app::{Failure, ports::PortOptions},
    credential::Vault,
    sandbox::{self, Confinement, Container, Engine},
    source::Selection,
};

#[derive(Debug, clap::Args)]
pub struct RunOptions {
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,

    /// Pass this variable, although it looks like a secret
    #[arg(long, value_name = "NAME")]
    pub env: Vec<String>,

    /// Hide this file or folder too
    #[arg(long, value_name = "PATH")]
    pub hide: Vec<PathBuf>,

    /// Show a path that is usually hidden, such as ~/.aws or a folder in /tmp
    #[arg(long, value_name = "PATH")]
    pub show: Vec<PathBuf>,

    #[command(flatten)]
    pub ports: PortOptions,

    /// Raise a notification when a request is refused or waits [default: only under `agent`]
    #[arg(long, value_name = "yes|no", env = "STANDIN_NOTIFY", value_parser = clap::builder::BoolishValueParser::new())]
    pub notify: Option<bool>,

    /// Set the placeholders and proxy variables, and enforce nothing
    #[arg(long, conflicts_with_all = ["hide", "show", "publish", "forward"])]
    pub unconfined: bool,

    /// Run the command in a container of this image
    #[arg(long, conflicts_with = "unconfined")]
    pub image: Option<OsString>,

    /// The container engine [default: the first of podman and docker that is installed]
    #[arg(long, requires = "image")]
    pub engine: Option<Engine>,

    /// One more argument for the engine's `run`, such as --engine-arg=--memory=4g
    #[arg(long, value_name = "ARG", requires = "image", allow_hyphen_values = true)]
    pub engine_arg: Vec<OsString>,

    /// standin's own image, which --image needs if the engine is in a virtual machine
    #[arg(long, value_name = "IMAGE", env = "STANDIN_SIDECAR")]
    pub sidecar: Option<OsString>,

    #[command(flatten)]
    pub ssh: sandbox::ssh::Options,
    #[command(flatten)]
    pub files: sandbox::view::FileOptions,
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub proxy: ProxyOptions,
    #[command(flatten)]
    pub folder: Folder,
}

impl RunOptions {
    pub fn has_image(&self) -> bool {
        self.image.is_some()
    }

    pub fn check(&self, vault: &Vault) -> Result<(), Failure> {
        if self.proxy.audit.as_deref() == Some(Path::new("-")) {
            return Err(Failure::new("standard output is the command's: give --audit a file"));
        }
        if self.command.iter().any(|word| vault.has_secret_in(word.as_bytes())) {
            return Err(Failure::new(
                "a real secret is in the command's arguments. Have the sandbox's shell expand the \
                 variable, not yours: standin run -- sh -c '... $NAME ...'",
            ));
        }
        Ok(())
    }

    pub fn confinement(&self, scratch: &Path) -> Result<Confinement, sandbox::Error> {
        if let Some(image) = &self.image {
            return Ok(Confinement::Container(Container {
                engine: self.engine.map_or_else(Engine::find, Ok)?,
                image: image.clone(),
                engine_arguments: self.engine_arg.clone(),
                sidecar: self.sidecar.clone(),
                scratch: scratch.to_owned(),
            }));
        }
        if self.unconfined {
            tracing::warn!("unconfined: the command can go around the proxy, and read your files");
            return Confinement::unconfined();
        }
        Confinement::native()
    }
}
