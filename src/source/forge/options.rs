//! `--repo` and `--push`, as they are typed.

use crate::{
    policy::{Host, is_ref_pattern, repository_name},
    source::outside::{self, Outside},
};

#[derive(Debug, Clone, Default, clap::Args)]
#[group(id = "forge_options")]
pub struct Options {
    /// Let a forge's token work for this repository alone: OWNER/NAME, a URL, or . for this folder's remote
    #[arg(long = "repo", value_name = "OWNER/NAME", env = "STANDIN_REPO", value_delimiter = ',', value_parser = repo)]
    pub repos: Vec<Repo>,

    /// Let a forge's token push or move only these branches, such as 'agent/**', or 'refs/tags/v*' for tags
    #[arg(long = "push", value_name = "PATTERN", env = "STANDIN_PUSH", value_delimiter = ',', value_parser = ref_pattern)]
    pub refs: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Repo {
    /// With none, it is the repository of this name on each forge.
    pub host: Option<Host>,
    pub name: String,
}

impl Options {
    pub fn are_given(&self) -> bool {
        !self.repos.is_empty() || !self.refs.is_empty()
    }
}

/// `.` is read here, with the command line, so no reload sees a remote that the sandbox has changed.
fn repo(typed: &str) -> Result<Repo, String> {
    match typed.trim() {
        // The URL is never shown, since it may hold a token.
        "." | "./" => Repo::parse(&remote()?).filter(|repo| repo.host.is_some()).ok_or_else(|| {
            "this folder's remote is not a repository on a forge: write OWNER/NAME".to_owned()
        }),
        typed => Repo::parse(typed).ok_or_else(|| {
            "write OWNER/NAME, the URL that it is cloned from, or . for this folder's remote"
                .to_owned()
        }),
    }
}

/// The URL of `origin`, or of the only remote. `git remote` runs no program that a setting names.
fn remote() -> Result<String, &'static str> {
    let outside = Outside::of_working_folder();
    let git =
        outside.find("git").ok_or("git is not installed outside the project: write OWNER/NAME")?;
    let ask = |words: &[&str]| {
        let mut command = outside.command(&git);
        let command = command.arg("-C").arg(std::env::current_dir()?).arg("remote");
        outside::output(command.args(words))
    };
    let names = ask(&[])
        .map_err(|_| "this folder is not in a git repository of yours: write OWNER/NAME")?;
    let name = match Vec::from_iter(names.lines())[..] {
        [] => return Err("this repository has no remote: write OWNER/NAME"),
        [only] => only,
        _ => "origin",
    };
    ask(&["get-url", "--", name])
        .map_err(|_| "this repository has several remotes, and no `origin`: write OWNER/NAME")
}

impl Repo {
    fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let (host, path) = if text.contains("://") {
            let url = url::Url::parse(text).ok()?;
            (Some(url.host_str()?.to_owned()), url.path().trim_start_matches('/').to_owned())
        } else if let Some((login, path)) = text.split_once(':') {
            (login.rsplit('@').next().map(str::to_owned), path.trim_start_matches('/').to_owned())
        } else {
            let has_host = |(first, rest): &(&str, &str)| {
                first.contains('.') && rest.trim_end_matches('/').contains('/')
            };
            match text.split_once('/').filter(has_host) {
                Some((host, path)) => (Some(host.to_owned()), path.to_owned()),
                None => (None, text.to_owned()),
            }
        };
        let name = repository_name(&Vec::from_iter(path.trim_end_matches('/').split('/')))?;
        Some(Self { host: host.as_deref().map(Host::parse).transpose().ok()?, name })
    }
}

fn ref_pattern(typed: &str) -> Result<String, &'static str> {
    let full = match typed.trim() {
        full if full.starts_with("refs/") => full.to_owned(),
        branch => format!("refs/heads/{branch}"),
    };
    let fix = "no branch can match it: write a name or a pattern, such as 'agent/**'";
    is_ref_pattern(&full).then_some(full).ok_or(fix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repository_is_read_from_each_way_of_writing_a_remote() {
        let expected = Repo { host: Host::parse("forge.example").ok(), name: "acme/app".into() };
        for text in [
            "https://forge.example/Acme/App.git\n",
            "https://me:token@FORGE.example/acme/app/",
            "git@forge.example:acme/app.git",
            "ssh://git@forge.example:2222/acme/app",
            "forge.example/acme/app",
        ] {
            assert_eq!(Repo::parse(text).as_ref(), Some(&expected), "{text}");
        }
        assert_eq!(Repo::parse(" Acme/app.git "), Some(Repo { host: None, ..expected }));
        for text in [
            "",
            "app",
            "acme/",
            "acme/*",
            "/srv/git/app",
            "../acme/app",
            "file:///srv/app",
            "a/b c",
        ] {
            assert_eq!(Repo::parse(text), None, "{text}");
        }
    }
}
