//! Confinement on macOS, by Seatbelt: the command runs under `sandbox-exec` and a [`profile`].
//!
//! Seatbelt can allow or refuse a path, but cannot show one file in another's place, and it shares
//! the host's network. So [`variables`] sends the command's tools to a home and a temporary folder
//! of its own, and the proxy asks for a token. All of this but the profile's effect is tested on Linux.

mod files;
mod keeper;
mod profile;
mod published;
mod variables;

use std::{
    collections::BTreeSet,
    env::split_paths,
    ffi::{OsStr, OsString},
    fs::Permissions,
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener},
    os::{
        fd::OwnedFd,
        unix::{
            fs::{PermissionsExt, symlink},
            net::UnixStream,
        },
    },
    path::{Path, PathBuf},
    process::Stdio,
};

use rustix::{fs::Access, io::Errno};
use tempfile::TempDir;
use tokio::process::Command;

pub use self::keeper::keep;
use self::{files::Files, profile::Profile};
use super::{
    Ending, Entrances, Job, View,
    channel::{Channel, INIT_COMMAND, Place},
    error::{Attempt, Error},
    session::Session,
    view::Trail,
};

pub struct Seatbelt {
    program: PathBuf,
    pub(super) proxy: SocketAddr,
    /// On 127.0.0.1 and, where there is IPv6, on the same port of ::1. The profile cannot tell them apart.
    listeners: Vec<TcpListener>,
    pub(super) token: String,
    temporary: TempDir,
    /// The share folder's own path is too long for the socket in it.
    pub(super) share_link: PathBuf,
}

/// The program that applies a profile, if this system has one.
pub fn sandbox_exec() -> Option<PathBuf> {
    #[cfg(feature = "internals")]
    if let Some(imitation) = crate::environment::var("STANDIN_TEST_SANDBOX_EXEC") {
        return Some(imitation.into());
    }
    let program = PathBuf::from("/usr/bin/sandbox-exec");
    (cfg!(target_os = "macos") && program.exists()).then_some(program)
}

impl Seatbelt {
    pub fn new(program: PathBuf) -> Result<Self, Error> {
        let listeners = listen().to("listen on the loopback")?;
        let proxy = listeners[0].local_addr().to("find the proxy's port")?;
        let mut token = [0; 16];
        aws_lc_rs::rand::fill(&mut token).expect("the system has a source of randomness");
        let private = Permissions::from_mode(0o700);
        let temporary = tempfile::Builder::new().prefix("si-").permissions(private).tempdir();
        let temporary = temporary.to("make the sandbox's temporary folder")?;
        let share_link = temporary.path().join(".standin");
        Ok(Self { program, proxy, listeners, token: hex::encode(token), temporary, share_link })
    }

    /// The command may listen on the `published` ports.
    pub(super) async fn run(
        self,
        mut job: Job,
        published: BTreeSet<u16>,
        serve: impl FnOnce(Entrances) -> io::Result<()>,
    ) -> Result<Ending, Error> {
        let (share, temporary) = (real(&job.share)?, real(self.temporary.path())?);
        symlink(&share, &self.share_link).to("link the share folder")?;
        furnish_home(&job.view)?;
        let home = job.variables.inherited.get(OsStr::new("HOME")).map(Path::new);
        // launchd runs what is there at the next login, outside any sandbox.
        let agents = home.map(|home| real(&home.join("Library/LaunchAgents"))).transpose()?;
        job.view.read_only.extend(agents);

        let share_link = temporary.join(self.share_link.file_name().unwrap_or_default());
        let files = Files::of(&job.view, &share, &share_link, &temporary);
        variables::adapt(&mut job, &files, self.temporary.path(), self.proxy.port(), &self.token)
            .to("give the command's tools their settings")?;
        check_runnable(&job, &files)?;
        let (published, _held) =
            published::keep_local(published).to("list this Mac's addresses")?;
        let profile = Profile::of(&files, self.proxy.port(), &published);
        let command = [std::mem::replace(&mut job.program, self.program.into())];
        job.arguments.splice(..0, profile.arguments().into_iter().chain(command));

        let session = Session::prepare(job)?;
        let (ours, theirs) = UnixStream::pair().to("open a channel to the sandbox")?;
        let mut keeper = Command::new(std::env::current_exe().to("find standin's own binary")?)
            .arg(INIT_COMMAND)
            .env_clear()
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .to("start the sandbox")?;
        let proxy = self.listeners.into_iter().map(Into::into).collect();
        let serve = |_| serve(Entrances { proxy, line: None });
        let ending = session.run(Channel::new(ours), Place::Seatbelt, serve).await;
        keeper.wait().await.to("wait for the sandbox to end")?;
        ending
    }
}

fn listen() -> io::Result<Vec<TcpListener>> {
    loop {
        let v4 = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        match TcpListener::bind((Ipv6Addr::LOCALHOST, v4.local_addr()?.port())) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            v6 => return Ok([v4].into_iter().chain(v6).collect()),
        }
    }
}

fn real(path: &Path) -> Result<PathBuf, Error> {
    Ok(Trail::follow(&std::path::absolute(path).to(format!("find {path:?}"))?).end)
}

/// Gives the private home a link to each part of the real one that is in sight.
fn furnish_home(view: &View) -> Result<(), Error> {
    let Some(home) = view.private_home() else { return Ok(()) };
    let in_sight = BTreeSet::from_iter(view.boundary.paths().chain(&view.shown));
    let is_outermost = |path: &Path| {
        let mut around = path.ancestors().skip(1);
        !around.any(|outer| in_sight.contains(&outer.to_owned()))
    };
    for path in in_sight.iter().filter(|path| is_outermost(path)) {
        let Ok(relative) = path.strip_prefix(&home.at) else { continue };
        match home.link(relative) {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {}
            linked => linked.to(format!("link {relative:?} into the private home"))?,
        }
    }
    for (path, copy) in &view.boundary.added {
        let Ok(relative) = path.strip_prefix(&home.at) else { continue };
        home.seed(relative, &std::fs::read(copy).to(format!("read the copy of {path:?}"))?)?;
    }
    Ok(())
}

/// `sandbox-exec` would report a missing command with a status of its own, and not a shell's.
fn check_runnable(job: &Job, files: &Files) -> Result<(), Error> {
    let Job { program, variables, view, .. } = job;
    let name = OsStr::new("PATH");
    let path = variables.given.get(name).or(variables.inherited.get(name));
    let folders = match program.as_encoded_bytes().contains(&b'/') {
        true => vec![PathBuf::new()],
        false => split_paths(path.unwrap_or(&OsString::from("/usr/bin:/bin"))).collect(),
    };
    let found =
        folders.iter().map(|folder| Trail::follow(&view.working.join(folder).join(program)));
    let found =
        Vec::from_iter(found.map(|it| it.end).filter(|it| it.exists() && files.may_read(it)));
    let is_runnable =
        |it: &PathBuf| it.is_file() && rustix::fs::access(it, Access::EXEC_OK).is_ok();
    if found.iter().any(is_runnable) {
        return Ok(());
    }
    let source = if found.is_empty() { Errno::NOENT } else { Errno::ACCESS }.into();
    Err(Error::Command { program: program.clone(), source })
}
