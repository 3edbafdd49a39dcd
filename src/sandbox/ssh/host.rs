//! What the person's own OpenSSH knows of a host: its real name and port, and its keys.

use std::path::PathBuf;

use super::{Error, from_home, installed, wire::Key};
use crate::{
    policy::Authority,
    source::outside::{self, Outside},
};

const PORT: u16 = 22;

/// A host, or an alias from `~/.ssh/config`, as it was typed.
#[derive(Debug, Clone)]
pub struct Named {
    pub host: String,
    port: Option<u16>,
}

pub struct Destination {
    pub alias: String,
    pub target: Authority,
    pub user: Option<String>,
    /// What its keys are listed under.
    pub known_as: String,
    pub keys: Vec<Key>,
    /// Its `IdentityAgent`.
    pub agent: Option<PathBuf>,
}

pub fn parse(typed: &str) -> Result<Named, &'static str> {
    const USAGE: &str = "write one host, such as forge.example or forge.example:2222";
    let typed = typed.trim().rsplit('@').next().filter(|host| !host.starts_with('-'));
    let typed = typed.ok_or(USAGE)?;
    let authority = Authority::parse(typed, Some(PORT)).map_err(|_| USAGE)?;
    let port = Authority::parse(typed, None).ok().map(|named| named.port);
    Ok(Named { host: authority.host.as_str().to_owned(), port })
}

impl Destination {
    pub fn find(named: &Named, outside: &Outside) -> Result<Self, Error> {
        let unread = |error| Error::Settings(named.host.clone(), error);
        let mut ssh = installed("ssh", outside)?;
        // ssh takes the home folder from the system's accounts, and standin takes it from HOME.
        let own = from_home("~/.ssh/config", outside);
        if own.is_file() {
            ssh.arg("-F").arg(own);
        }
        ssh.args(named.port.map(|port| format!("-p{port}"))).args(["-G", "--", &named.host]);
        let printed = outside::output(&mut ssh).map_err(unread)?;
        let setting =
            |name| printed.lines().find_map(|it| it.strip_prefix(name)?.strip_prefix(' '));

        let (host, port) = (setting("hostname").unwrap_or(""), setting("port").unwrap_or(""));
        let written = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
        let target = Authority::parse(&format!("{written}:{port}"), None)
            .map_err(|error| unread(std::io::Error::other(error)))?;
        let listed = ["userknownhostsfile", "globalknownhostsfile"].into_iter().filter_map(setting);
        let files = listed.flat_map(|files| files.split(' ')).chain(["~/.ssh/known_hosts"]);
        let files = files.map(|file| from_home(file, outside));
        let files = Vec::from_iter(files.filter(|file| file.is_file() && outside.has(file)));

        let names = match setting("hostkeyalias") {
            Some(alias) => vec![alias.to_owned()],
            None if target.port == PORT => vec![host.to_owned()],
            None => vec![format!("[{host}]:{port}"), host.to_owned()],
        };
        let mut keys = Vec::new();
        for name in &names {
            if keys.is_empty() {
                keys = trusted(&known_lines(name, &files, outside)?);
            }
        }
        if keys.is_empty() {
            let port = named.port.map(|port| format!("-p {port} ")).unwrap_or_default();
            return Err(Error::UnknownHost(target, format!("ssh {port}{}", named.host)));
        }
        let agent = setting("identityagent").map(|path| from_home(path, outside));
        Ok(Self {
            alias: named.host.clone(),
            known_as: match target.port {
                PORT => host.to_owned(),
                _ => format!("[{host}]:{port}"),
            },
            target,
            user: setting("user").map(str::to_owned),
            keys,
            agent: agent.filter(|path| path.is_absolute()),
        })
    }
}

/// OpenSSH does the matching, of hashed names and wildcards too.
fn known_lines(name: &str, files: &[PathBuf], outside: &Outside) -> Result<String, Error> {
    let search = |file| {
        let mut command = installed("ssh-keygen", outside)?;
        // It fails when it finds nothing.
        Ok(outside::output(command.args(["-F", name, "-f"]).arg(file)).unwrap_or_default())
    };
    files.iter().map(search).collect()
}

/// The hosts' own keys on these lines, less those that are revoked. An authority's key is not one.
fn trusted(lines: &str) -> Vec<Key> {
    let key = |line: &str| Key::parse(line.trim().split_once(char::is_whitespace)?.1);
    let lines = lines.lines().map(str::trim);
    let revoked = lines.clone().filter_map(|line| key(line.strip_prefix("@revoked")?));
    let revoked = Vec::from_iter(revoked);
    let plain = lines.filter(|line| !line.starts_with(['#', '@'])).filter_map(key);
    plain.filter(|key| !revoked.contains(key)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revoked_key_or_an_authoritys_is_not_the_hosts() {
        let lines = "# Host a found: line 1\n|1|salt|hash\ttype  AQ== note\r\na type Ag==\n\
                     @revoked * type Ag==\n@cert-authority * type Aw==\n";
        assert_eq!(trusted(lines), [Key(vec![1])]);
    }

    #[test]
    fn only_one_host_can_be_named() {
        let named = parse(" git@Forge.Example:2222").unwrap();
        assert_eq!((&*named.host, named.port), ("forge.example", Some(2222)));
        for typed in ["", "*.example", "-oProxyCommand=x", "a b", "a:0", "git@a:team/app.git"] {
            assert!(parse(typed).is_err(), "{typed}");
        }
    }
}
