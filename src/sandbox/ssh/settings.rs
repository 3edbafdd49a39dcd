//! The files and variables with which ssh and git in the sandbox use the socket.

use std::{
    env::{join_paths, split_paths},
    ffi::OsStr,
    fs, io,
    path::Path,
};

use super::{FOLDER, SOCKET, Ssh, host::Destination, signing::Signing};
use crate::{
    disk,
    sandbox::{
        Job,
        share::Share,
        variables::{Variables, git_settings, git_variables},
    },
};

/// The files, as the host writes them and as the sandbox names them.
struct Folder<'a>(&'a Share);

impl Folder<'_> {
    fn seen(&self, name: &str) -> String {
        self.0.seen_as.join(FOLDER).join(name).display().to_string()
    }

    fn write(&self, name: &str, text: &str, mode: u32) -> io::Result<String> {
        let path = self.0.folder.join(FOLDER).join(name);
        path.parent().map(fs::create_dir_all).transpose()?;
        disk::write_atomically(&path, text.as_bytes(), mode).map(|()| self.seen(name))
    }
}

pub fn give(ssh: &Ssh, share: &Share, job: &mut Job) -> io::Result<()> {
    let (folder, variables) = (Folder(share), &mut job.variables);
    let given = |name: &str| Some(variables.given.get(OsStr::new(name))?.to_str()?.to_owned());
    let mut git = git_settings(given);
    // A forge's policy turns SSH remotes into HTTPS ones, which is not wanted for these hosts.
    git.retain(|(key, value)| {
        let is_named = |Destination { alias, .. }: &Destination| {
            [format!("git@{alias}:"), format!("ssh://git@{alias}/")].contains(value)
        };
        !(key.ends_with(".insteadOf") && ssh.destinations.iter().any(is_named))
    });
    if let Some(signing) = &ssh.signing {
        git.extend(for_signing(signing, &folder)?);
    }
    let mut ours = git_variables(&git);
    if git.is_empty() {
        variables.given.remove(OsStr::new("GIT_CONFIG_COUNT"));
    }
    if !ssh.destinations.is_empty() {
        let option = format!("-F {}", quoted(&write_config(&ssh.destinations, &folder)?)?);
        put_on_path(&option, &folder, variables)?;
        ours.push(("GIT_SSH_COMMAND".into(), format!("ssh {option}")));
    }
    ours.push(("SSH_AUTH_SOCK".into(), folder.seen(SOCKET)));
    variables.given.extend(ours.into_iter().map(|(name, value)| (name.into(), value.into())));
    Ok(())
}

fn write_config(destinations: &[Destination], folder: &Folder<'_>) -> io::Result<String> {
    let (mut known, mut config) = (String::new(), String::new());
    for Destination { alias, target, user, known_as, keys, .. } in destinations {
        known.extend(keys.iter().map(|key| format!("{known_as} {key}\n")));
        let (host, port) = (target.host.as_str(), target.port);
        config += &format!("Host {alias}\n  HostName {host}\n  Port {port}\n");
        config.extend(user.iter().map(|user| format!("  User {user:?}\n")));
    }
    config += &format!(
        "Host *\n  UserKnownHostsFile {:?}\n  IdentityAgent {:?}\n  StrictHostKeyChecking yes\n  \
         CheckHostIP no\n  UpdateHostKeys no\n",
        folder.write("known_hosts", &known, disk::PUBLIC)?,
        folder.seen(SOCKET),
    );
    // Only a sandbox with no network of its own has a token, and there no name leads to a tunnel.
    let proxy = &folder.0.proxy_url;
    if let Some((port, token)) = proxy.port().zip(proxy.password()) {
        let script = folder.write("tunnel", include_str!("tunnel.bash"), disk::PUBLIC)?;
        let script = quoted(&script)?.replace('%', "%%");
        let token = folder.write("token", token, disk::PUBLIC)?;
        let token = quoted(&token)?.replace('%', "%%");
        config += &format!("  ProxyCommand /bin/bash {script} {port} {token} %h %p\n");
    }
    folder.write("config", &config, disk::PUBLIC)
}

/// ssh takes its settings from no variable, so a script stands before it. An image has its own PATH.
fn put_on_path(option: &str, folder: &Folder<'_>, variables: &mut Variables) -> io::Result<()> {
    let name = OsStr::new("PATH");
    let Some(path) = variables.given.get_mut(name).or(variables.inherited.get_mut(name)) else {
        return Ok(());
    };
    let mut programs = split_paths(path).map(|folder| folder.join("ssh"));
    let Some(ssh) = programs.find(|ssh| ssh.is_absolute() && ssh.is_file()) else { return Ok(()) };
    let script = format!("#!/bin/sh\nexec {} {option} \"$@\"\n", quoted(&ssh.to_string_lossy())?);
    folder.write("bin/ssh", &script, 0o755)?;
    let first = Path::new(&folder.seen("bin")).to_owned();
    *path = join_paths([first].into_iter().chain(split_paths(path))).map_err(io::Error::other)?;
    Ok(())
}

fn for_signing(signing: &Signing, folder: &Folder<'_>) -> io::Result<Vec<(String, String)>> {
    let Signing { key, email, signs_tags } = signing;
    let email = email.as_deref().filter(|it| !it.is_empty() && !it.contains(char::is_whitespace));
    let signer = format!("{} namespaces=\"git\" {key}\n", email.unwrap_or("*"));
    let settings = [
        ("gpg.format", "ssh".to_owned()),
        ("gpg.ssh.program", "ssh-keygen".to_owned()),
        ("gpg.ssh.allowedSignersFile", folder.write("allowed_signers", &signer, disk::PUBLIC)?),
        ("user.signingKey", format!("key::{key}")),
        ("commit.gpgSign", true.to_string()),
        ("tag.gpgSign", signs_tags.to_string()),
    ];
    Ok(settings.map(|(name, value)| (name.to_owned(), value)).into())
}

fn quoted(word: &str) -> io::Result<String> {
    shlex::try_quote(word).map(String::from).map_err(io::Error::other)
}
