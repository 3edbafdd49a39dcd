//! Trust for the programs that the variables do not reach: those that read none, and those started
//! with a cleared environment. The sandbox sees copies of the host's stores, with the CA added.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::{Share, nss, trust};
use crate::{
    environment::Environment,
    sandbox::{View, view::Writes},
};

/// One file for each root: by hash for OpenSSL, then the anchors of p11-kit, which GnuTLS can use.
const FOLDERS: [&str; 5] = [
    "/etc/ssl/certs",
    "/etc/pki/tls/certs",
    "/etc/pki/ca-trust/source/anchors",
    "/etc/ca-certificates/trust-source/anchors",
    "/etc/pki/trust/anchors",
];
const BUNDLES: [&str; 6] = [
    "/etc/ssl/certs/ca-certificates.crt", // Debian, Ubuntu, Arch, Gentoo, NixOS
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", // Fedora, RHEL
    "/etc/pki/tls/certs/ca-bundle.crt",   // Amazon Linux, older RHEL
    "/etc/pki/tls/cert.pem",
    "/etc/ssl/ca-bundle.pem", // SUSE
    "/etc/ssl/cert.pem",      // Alpine
];
const JAVA_STORES: [&str; 3] = [
    "/etc/ssl/certs/java/cacerts",
    "/etc/pki/java/cacerts",
    "/var/lib/ca-certificates/java-cacerts",
];

pub fn add_ca(share: &Share, view: &mut View, host: &Environment) -> io::Result<()> {
    let pem = fs::read(share.folder.join(trust::CA))?;
    let chain = Vec::from_iter(CertificateDer::pem_slice_iter(&pem).flatten());
    let mut copies = Copies { room: share.folder.join("system"), view, made: BTreeMap::new() };
    fs::create_dir(&copies.room)?;

    for folder in copies.real_paths(&FOLDERS) {
        let copy = copies.place_for(&folder);
        copy_folder(&folder, &copy, copies.view)?;
        for certificate in &chain {
            let hash = trust::subject_hash(certificate)?;
            let mut names = (0..).map(|n| copy.join(format!("{hash}.{n}")));
            let free = names.find(|name| name.symlink_metadata().is_err()).unwrap_or_default();
            fs::write(free, trust::pem(std::slice::from_ref(certificate)))?;
        }
    }
    for bundle in copies.real_paths(&BUNDLES) {
        if let Ok(own) = fs::read(&bundle) {
            fs::write(copies.place_for(&bundle), [&own[..], b"\n", &pem].concat())?;
        }
    }
    for store in copies.real_paths(&JAVA_STORES) {
        fs::copy(share.folder.join(trust::JAVA_STORE), copies.place_for(&store))?;
    }
    if let Some((folder, ca)) = nss_folder(host).zip(chain.first()) {
        let copy = copies.place_for(&folder);
        fs::create_dir(&copy)?;
        fs::write(copy.join(nss::FILE), nss::database(ca)?)?;
    }
    Ok(())
}

struct Copies<'a> {
    room: PathBuf,
    view: &'a mut View,
    made: BTreeMap<PathBuf, PathBuf>,
}

impl Copies<'_> {
    /// Those that this machine has and the sandbox may see.
    fn real_paths(&self, paths: &[&str]) -> BTreeSet<PathBuf> {
        let real = paths.iter().filter_map(|path| fs::canonicalize(path).ok());
        real.filter(|path| self.view.hidden_by(path).is_none()).collect()
    }

    /// Where to put what the sandbox is to see at `path`.
    fn place_for(&mut self, path: &Path) -> PathBuf {
        let within =
            |(folder, copy): (&PathBuf, &PathBuf)| Some(copy.join(path.strip_prefix(folder).ok()?));
        self.made.iter().find_map(within).unwrap_or_else(|| {
            let copy = self.room.join(self.made.len().to_string());
            self.view.replace(path, copy.clone(), Writes::Private);
            self.made.insert(path.to_owned(), copy.clone());
            copy
        })
    }
}

/// Links stay links, since the copy is seen at the same path. What cannot be read is left out.
fn copy_folder(folder: &Path, copy: &Path, view: &View) -> io::Result<()> {
    fs::create_dir(copy)?;
    let entries = folder.read_dir().into_iter().flatten().flatten();
    for entry in entries.filter(|entry| view.hidden_by(&entry.path()).is_none()) {
        let (from, to, kind) = (entry.path(), copy.join(entry.file_name()), entry.file_type()?);
        if kind.is_symlink() {
            symlink(from.read_link()?, to)?;
        } else if kind.is_dir() {
            copy_folder(&from, &to, view)?;
        } else if let Some(Ok(content)) = kind.is_file().then(|| fs::read(from)) {
            fs::write(to, content)?;
        }
    }
    Ok(())
}

/// Every Chromium reads the first if it is there, and newer ones otherwise make the second. So
/// where only the second is there, even an empty mount point would turn the person's browser from it.
fn nss_folder(host: &Environment) -> Option<PathBuf> {
    let folder = |name| host.get(OsStr::new(name)).map(PathBuf::from).filter(|it| it.is_absolute());
    let home = folder("HOME").filter(|home| home.is_dir())?;
    let old = home.join(".pki/nssdb");
    let new = folder("XDG_DATA_HOME").unwrap_or(home.join(".local/share")).join("pki/nssdb");
    Some(if new.exists() && !old.exists() { new } else { old })
}
