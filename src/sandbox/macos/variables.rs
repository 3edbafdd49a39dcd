//! The variables that steer tools away from what the profile refuses.

use std::{
    env::{join_paths, split_paths},
    ffi::{OsStr, OsString},
    fs, io,
    path::{Path, PathBuf},
};

use super::files::Files;
use crate::sandbox::{
    Job, View,
    variables::{LOGIN_PATH, Variables},
    view::Trail,
};

/// Places in the sandbox's temporary folder, for the tools that do not ask `TMPDIR`.
const TEMPORARY: [(&str, &str); 5] = [
    ("CLANG_MODULE_CACHE_PATH", "clang"),
    ("CLAUDE_CODE_TMPDIR", ""),
    ("TMPDIR", ""),
    ("TMPPREFIX", "zsh"),
    ("xcrun_db", "xcrun_db"),
];

/// A tool's variable, the place beneath the home folder that it moves, and the file there that is
/// hidden if the whole is not. These tools stop at a file that they may not read.
const SETTINGS: [(&str, &str, Shape); 13] = [
    ("AWS_CONFIG_FILE", ".aws/config", Shape::File),
    ("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials", Shape::File),
    ("AZURE_CONFIG_DIR", ".azure", Shape::Folder("")),
    ("CLOUDSDK_CONFIG", ".config/gcloud", Shape::Folder("")),
    ("CRUSH_GLOBAL_DATA", ".local/share/crush", Shape::Folder("crush.json")),
    ("DOCKER_CONFIG", ".docker", Shape::Folder("")),
    ("GH_CONFIG_DIR", ".config/gh", Shape::Folder("")),
    ("GLAB_CONFIG_DIR", ".config/glab-cli", Shape::Folder("")),
    ("GNUPGHOME", ".gnupg", Shape::Folder("")),
    ("KUBECONFIG", ".kube/config", Shape::File),
    ("NETRC", ".netrc", Shape::File),
    ("NPM_CONFIG_USERCONFIG", ".npmrc", Shape::File),
    ("PIP_CONFIG_FILE", ".config/pip/pip.conf", Shape::File),
];

enum Shape {
    File,
    Folder(&'static str),
}

/// Apple's Python. Its pip reads the bundle as it is, and rejects the option that newer ones need.
const SYSTEM_PYTHON: &str = "/usr/bin/python3";

pub fn adapt(
    job: &mut Job,
    files: &Files,
    temporary: &Path,
    port: u16,
    token: &str,
) -> io::Result<()> {
    let Job { variables, view, .. } = job;
    for (name, place) in TEMPORARY {
        variables.set(name, temporary.join(place).components().as_path());
    }
    // With this, the system's own idea of the temporary folder is the same one.
    variables.set("DIRHELPER_USER_DIR_SUFFIX", temporary.file_name().unwrap_or_default());
    move_settings(variables, view, files, &temporary.join(".settings"))?;

    // A search of PATH can end at a folder that is refused, where it would pass one that is missing.
    let mut folders = Vec::from_iter(variables.get("PATH").into_iter().flat_map(split_paths));
    folders.retain(|folder| files.may_read(&Trail::follow(&view.working.join(folder)).end));
    if !folders.is_empty() {
        let path = join_paths(&folders).map_err(io::Error::other)?;
        variables.set("PATH", &path);
        variables.set(LOGIN_PATH, &path);
    }

    // trustd is closed, and knows nothing of this run's CA. These make Go and pip read the bundle.
    variables.append("GODEBUG", ",", "x509sslcertoverrideplatform=1");
    let python = folders.iter().map(|folder| folder.join("python3")).find(|it| it.exists());
    if variables.get("PIP_USE_DEPRECATED").is_none()
        && python.is_some_and(|python| python != Path::new(SYSTEM_PYTHON))
    {
        variables.set("PIP_USE_DEPRECATED", "legacy-certs");
    }

    // Java and gRPC would dial ::ffff:127.0.0.1, which no rule can name.
    variables.set("grpc_proxy", format!("http://standin:{token}@[::1]:{port}"));
    let login = ["http", "https"]
        .map(|it| format!("-D{it}.proxyUser=standin -D{it}.proxyPassword={token}"));
    let mut java = format!(
        "-Djava.net.preferIPv4Stack=true -Djdk.http.auth.tunneling.disabledSchemes= {} -Djava.io.tmpdir={temporary:?}",
        login.join(" ")
    );
    // These two ask the user's account for the home folder, and not `HOME`.
    if let Some(home) = view.private_home() {
        java += &format!(" -Duser.home={:?}", home.folder);
        variables.set("CFFIXED_USER_HOME", &home.folder);
    }
    variables.append("JAVA_TOOL_OPTIONS", " ", &java);
    Ok(())
}

/// Where Linux would show an empty file or a copy, points the tool at one in `room`.
fn move_settings(
    variables: &mut Variables,
    view: &View,
    files: &Files,
    room: &Path,
) -> io::Result<()> {
    fs::create_dir(room)?;
    for (name, usual, shape) in SETTINGS {
        let in_home = || match usual.strip_prefix(".config/").zip(variables.get("XDG_CONFIG_HOME"))
        {
            Some((rest, folder)) => Some(Path::new(folder).join(rest)),
            None => Some(Path::new(variables.get("HOME")?).join(usual)),
        };
        let Some(place) = variables.get(name).map(PathBuf::from).or_else(in_home) else { continue };
        let within = if let Shape::Folder(file) = shape { file } else { "" };
        let real = Trail::follow(&view.working.join(place).join(within)).end;
        // A hidden path is refused even if nothing is there.
        if files.may_read(&real) {
            continue;
        }
        let twin = room.join(name);
        match (shape, view.replaced.get(&real)) {
            (Shape::Folder(_), _) => fs::create_dir(&twin)?,
            (Shape::File, Some(copy)) => _ = fs::copy(&copy.with, &twin)?,
            (Shape::File, None) => fs::write(&twin, "")?,
        }
        variables.set(name, twin);
    }
    Ok(())
}

impl Variables {
    fn get(&self, name: &str) -> Option<&OsStr> {
        let value = self.given.get(OsStr::new(name)).or(self.inherited.get(OsStr::new(name)));
        value.map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.given.insert(name.into(), value.as_ref().into());
    }

    fn append(&mut self, name: &str, separator: &str, more: &str) {
        let before = self.get(name).into_iter().flat_map(|old| [old, separator.as_ref()]);
        let joined = OsString::from_iter(before.chain([more.as_ref()]));
        self.set(name, joined);
    }
}
