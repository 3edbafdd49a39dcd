//! The tools that are installed under the real home folder. A private home shows them read-only,
//! without their credentials, and sends what they download or install to itself.

use std::{
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
};

use super::{Copier, View, entries, read, settings, stores};
use crate::{
    environment::Environment,
    sandbox::{
        Error,
        variables::{LOGIN_PATH, Variables},
    },
};

/// Beneath the home folder. Each holds programs, and nothing of the person's.
const INSTALLED: &[&str] = &[
    ".asdf/installs",
    ".asdf/shims",
    ".cargo/env",
    ".local/pipx/shared",
    ".local/pipx/venvs",
    ".local/share/fnm",
    ".local/share/mise",
    ".local/share/pipx/shared",
    ".local/share/pipx/venvs",
    ".local/share/pnpm/global",
    ".local/share/uv/python",
    ".local/share/uv/tools",
    ".nvm",
    ".pyenv",
    ".rbenv",
    ".rustup",
    ".tool-versions",
    ".volta",
];
/// These are shown too, with whatever their links lead to.
const BINS: &[&str] = &[".bun/bin", ".cargo/bin", ".deno/bin", ".local/bin", "go/bin"];
/// Where `pip install --user` puts the code of the programs in `.local/bin`.
const USER_PACKAGES: &str = ".local/lib";
/// These are shown wherever in the home folder `PATH` finds them, as the command is.
const PROGRAMS: &[&str] =
    &["bun", "cargo", "deno", "go", "mise", "node", "npm", "python", "python3", "uv", "uvx"];
/// Where in an installation a registry's token can be. `*` is each entry of a folder.
const CREDENTIALS: &[&str] = &[
    "*/pip.conf",
    "*/pipx_metadata.json",
    "*/uv-receipt.toml",
    ".npmrc",
    "installs/node/*/etc/npmrc",
    "node-versions/*/installation/etc/npmrc",
    "pip.conf",
    "versions/*/pip.conf",
    "versions/node/*/etc/npmrc",
];
/// A folder with one of these is one installation, whole.
const MARKERS: [&str; 2] = ["go.env", "pyvenv.cfg"];
/// Of any other folder that has a program in its `bin`, only these are shown.
const PARTS: [&str; 4] = ["bin", "include", "lib", "libexec"];

/// TOML files without which a tool would pick another version or registry, and the tables to keep.
const SETTINGS: &[(&str, &[&str])] = &[
    (".cargo/config.toml", &["alias", "net", "profile", "registries", "registry", "source"]),
    (".config/mise/config.toml", &["settings", "tools"]),
];

/// Variables that would send a tool to the host's caches and settings, which it cannot write.
const PLACES: &[&str] = &[
    "CARGO_HOME",
    "CARGO_TARGET_DIR",
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "GEMINI_CLI_HOME",
    "GIT_CONFIG_GLOBAL",
    "GOCACHE",
    "GOMODCACHE",
    "GOPATH",
    "GRADLE_USER_HOME",
    "NPM_CONFIG_CACHE",
    "PIP_CACHE_DIR",
    "UV_CACHE_DIR",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
    "npm_config_cache",
    "npm_config_prefix",
];
/// In the private home: where programs are installed, since the usual places are read-only.
const PREFIX: &str = ".local/sandbox";
const INSTALL_TO: [(&str, &str); 7] = [
    ("CARGO_INSTALL_ROOT", ""),
    ("GOBIN", "bin"),
    ("NPM_CONFIG_PREFIX", ""),
    ("PIPX_BIN_DIR", "bin"),
    ("PIPX_HOME", "pipx"),
    ("UV_TOOL_BIN_DIR", "bin"),
    ("UV_TOOL_DIR", "uv"),
];
/// What login shells read after the system's profile, which may have reset `PATH`.
const PROFILES: [&str; 2] = [".profile", ".zprofile"];

impl Copier<'_> {
    /// Shows the toolchains, and wherever `program` is installed, in the private home.
    pub(super) fn show_toolchains(&mut self, program: &OsStr) -> Result<(), Error> {
        let Some(home) = self.view.private_home() else { return Ok(()) };
        for profile in PROFILES.map(Path::new).into_iter().filter(|it| home.read(it).is_none()) {
            home.seed(profile, format!("PATH=${{{LOGIN_PATH}:-$PATH}}\n").as_bytes())?;
        }
        let home = home.at.clone();
        let (view, host) = (&mut *self.view, self.host);
        let libraries = entries(&home.join(USER_PACKAGES)).into_iter().map(|entry| entry.path());
        let libraries = libraries.filter(|library| library.join("site-packages").is_dir());
        for folder in stores::beneath_home(INSTALLED, host).into_iter().chain(libraries) {
            view.reveal_installation(&folder);
        }
        for bin in stores::beneath_home(BINS, host) {
            for link in view.reveal(&bin).iter().flat_map(|bin| links_in(bin)) {
                view.reveal_program(&link, &home);
            }
        }
        let names = PROGRAMS.iter().map(OsStr::new).chain([program]);
        let by_path = program.as_encoded_bytes().contains(&b'/').then(|| program.into());
        for found in names.flat_map(|name| on_path(name, host)).chain(by_path) {
            view.reveal_program(&found, &home);
        }

        for (name, tables) in SETTINGS {
            let files = stores::beneath_home(&[name], host);
            let Some(text) = files.last().and_then(|file| read(file)) else { continue };
            let text = self.vault.with_placeholders(&text);
            let kept = settings::only_tables(&String::from_utf8_lossy(&text), tables);
            let at = home.join(name);
            if let Some(kept) = kept.filter(|_| self.view.hidden_by(&at) == Some(&home)) {
                let copy = self.write_copy(&at, kept.as_bytes())?;
                self.view.boundary.added.insert(at, copy);
            }
        }
        Ok(())
    }
}

impl View {
    /// Points the command's tools at the private home, if it has one. In a container they are the
    /// image's, and `HOME` is enough.
    pub fn move_home(&self, variables: &mut Variables, in_container: bool) {
        let Some(home) = self.private_home() else { return };
        if in_container {
            variables.given.insert("HOME".into(), home.at.clone().into());
            return;
        }
        let inherited = &mut variables.inherited;
        inherited.retain(|name, value| {
            !PLACES.iter().any(|place| name == place)
                || self.is_sandboxes(&self.follow(value.as_ref()).end)
        });
        let seen_at = if self.lacks_mounts { &home.folder } else { &home.at };
        if self.lacks_mounts {
            inherited.insert("HOME".into(), seen_at.into());
        }
        let prefix = seen_at.join(PREFIX);
        for (name, folder) in INSTALL_TO {
            inherited.insert(name.into(), prefix.join(folder).into());
        }
        // mise keeps its record of trusted projects in the home folder.
        inherited.insert("MISE_TRUSTED_CONFIG_PATHS".into(), home.at.clone().into());
        let path = OsStr::new("PATH");
        if let Some(path) = variables.given.get_mut(path).or(inherited.get_mut(path)) {
            *path = OsString::from_iter([prefix.join("bin").as_os_str(), ":".as_ref(), path]);
        }
    }

    fn reveal_installation(&mut self, folder: &Path) {
        let Some(folder) = self.reveal(folder) else { return };
        for file in CREDENTIALS.iter().flat_map(|pattern| matching(&folder, pattern)) {
            self.hide(self.follow(&file));
        }
    }

    /// Shows a program with the files that it needs around it.
    fn reveal_program(&mut self, program: &Path, home: &Path) {
        let real = self.follow(program).end;
        if !real.is_file() {
            return;
        }
        let was_concealed = self.concealed_by(&real).is_some();
        let Some(real) = self.reveal(program).filter(|_| was_concealed) else { return };
        let prefix = real.parent().filter(|bin| bin.ends_with("bin")).and_then(Path::parent);
        let packages = real.ancestors().filter(|folder| folder.ends_with("node_modules")).last();
        match (packages, prefix.filter(|prefix| *prefix != home)) {
            (Some(packages), _) => _ = self.reveal(packages),
            (_, Some(prefix)) if MARKERS.iter().any(|marker| prefix.join(marker).exists()) => {
                self.reveal_installation(prefix);
                self.reveal_program(&prefix.join("bin/python"), home);
            }
            (_, Some(prefix)) => PARTS.iter().for_each(|part| _ = self.reveal(&prefix.join(part))),
            _ => {
                // An installer's `versions/1.2/program` has its files beside it.
                let is_version =
                    |it: &&Path| it.parent().is_some_and(|all| all.ends_with("versions"));
                real.parent().filter(is_version).inspect(|version| _ = self.reveal(version));
            }
        }
    }
}

/// The programs of this name, in the order of `PATH`.
pub fn on_path(name: &OsStr, host: &Environment) -> impl Iterator<Item = PathBuf> {
    let folders = host.get(OsStr::new("PATH")).into_iter().flat_map(std::env::split_paths);
    folders.map(move |folder| folder.join(name)).filter(|it| it.is_absolute() && it.is_file())
}

pub fn links_in(folder: &Path) -> Vec<PathBuf> {
    let entries = entries(folder).into_iter();
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    links.map(|entry| entry.path()).collect()
}

fn matching(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    match pattern.split_once("*/") {
        Some((before, after)) => {
            let entries = entries(&folder.join(before)).into_iter();
            entries.flat_map(|entry| matching(&entry.path(), after)).collect()
        }
        None => Vec::from_iter(Some(folder.join(pattern)).filter(|file| file.exists())),
    }
}
