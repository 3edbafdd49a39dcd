//! The folder of sign-ins, which all of a user's proxies share.
//!
//! A file is named for its service and its token endpoint, so that a policy that gives the same
//! name to another provider finds no sign-in.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize, Serializer};
use url::Url;
use zeroize::Zeroizing;

use crate::{
    credential::{
        Seed, Unavailable,
        cached::Lease,
        keeping::{blocking, entries, fingerprint, probe, take_locks},
    },
    disk,
};

const MAX_RECORD: u64 = 4 << 20;
/// After a refresh of standin's own that failed.
const RETRY_AFTER: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub access: Token,
    pub refresh: Option<Token>,
    pub id: Option<Token>,
    pub scope: String,
    pub received: SystemTime,
    pub expires: Option<SystemTime>,
    due: Option<SystemTime>,
    pub client: Client,
    /// The last reply that granted tokens, with placeholders.
    pub shown: String,
}

/// How the client named itself when it signed in. The sandbox knows all of this.
#[derive(Serialize, Deserialize)]
pub struct Client {
    pub fields: Vec<(String, String)>,
    pub authorization: Option<String>,
}

#[derive(Clone, Deserialize)]
pub struct Token(pub SecretString);

impl Serialize for Token {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self.0.expose_secret())
    }
}

impl Record {
    /// Of a sign-in that has yet to get its tokens.
    pub fn new(client: Client) -> Self {
        let (refresh, id, scope, expires, due, shown) = Default::default();
        let (access, received) = (Token("".into()), SystemTime::now());
        Self { access, refresh, id, scope, received, expires, due, client, shown }
    }

    pub fn secrets(&self) -> Vec<&SecretString> {
        let tokens = self.id.iter().chain(&self.refresh).chain([&self.access]);
        tokens.map(|token| &token.0).filter(|token| !token.expose_secret().is_empty()).collect()
    }

    pub fn expire_after(&mut self, lifetime: Option<Duration>) {
        self.expires = lifetime.map(|lifetime| self.received + lifetime);
        self.due = self.expires.and_then(|expires| Lease::expiring((), expires).due);
    }

    pub fn is_due(&self) -> bool {
        self.refresh.is_some() && self.due.is_some_and(|due| due <= SystemTime::now())
    }

    pub fn postpone(&mut self) {
        self.due = Some(SystemTime::now() + RETRY_AFTER);
    }
}

#[derive(Clone)]
pub struct Store {
    service: String,
    file: Option<PathBuf>,
}

/// Only its holder writes.
pub struct Locked {
    file: PathBuf,
    _lock: Vec<File>,
}

impl Store {
    pub fn new(folder: Option<&Path>, service: &str, token_url: &Url) -> Self {
        let name = format!("{service}@{}.json", fingerprint(token_url.as_str().as_bytes()));
        Self { service: service.to_owned(), file: folder.map(|folder| folder.join(name)) }
    }

    /// Made by the first proxy that needs it.
    pub async fn seed(&self) -> Result<Option<Seed>, Unavailable> {
        let Some(file) = &self.file else { return Ok(None) };
        let path = file.with_file_name("seed");
        let read = |path: PathBuf| blocking(move || Ok(read_seed(&path)));
        if let Some(seed) = read(path.clone()).await? {
            return Ok(Some(seed));
        }
        let locked = Locked::take(path.clone()).await?;
        if let Some(seed) = read(path).await? {
            return Ok(Some(seed));
        }
        let seed = Seed::random();
        locked.write_bytes(Zeroizing::new(hex::encode(&seed.0).into())).await?;
        Ok(Some(seed))
    }

    pub async fn read(&self) -> Result<Option<Record>, Unavailable> {
        let store = self.clone();
        blocking(move || store.read_now()).await
    }

    pub fn read_now(&self) -> io::Result<Option<Record>> {
        let Some(file) = &self.file else { return Ok(None) };
        let bytes = match disk::read(file, MAX_RECORD) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => Zeroizing::new(read?),
        };
        // The parser's own words could quote a token.
        serde_json::from_slice(&bytes).map(Some).map_err(|_| {
            let (file, service) = (file.display(), &self.service);
            io::Error::other(format!("{file} is damaged: run `standin logout {service}`"))
        })
    }

    pub async fn lock(&self) -> Result<Locked, Unavailable> {
        let no_folder = || Unavailable::new("there is no folder for it: set HOME, or pass --state");
        Locked::take(self.file.clone().ok_or_else(no_folder)?).await
    }
}

fn read_seed(path: &Path) -> Option<Seed> {
    Seed::from_hex(&Zeroizing::new(disk::read_text(path, MAX_RECORD).ok()?))
}

impl Locked {
    async fn take(file: PathBuf) -> Result<Self, Unavailable> {
        let lock = file.with_extension("lock");
        let opened = blocking(move || {
            disk::private_folder(lock.parent().ok_or(io::ErrorKind::InvalidInput)?)?;
            Ok(vec![File::create(lock)?])
        });
        let (lock, probed) = (opened.await?, file.clone());
        take_locks(&lock).await?;
        blocking(move || probe(&probed)).await?;
        Ok(Self { file, _lock: lock })
    }

    pub async fn write(&self, record: &Record) -> Result<(), Unavailable> {
        self.write_bytes(Zeroizing::new(serde_json::to_vec(record).map_err(Unavailable::new)?))
            .await
    }

    async fn write_bytes(&self, bytes: Zeroizing<Vec<u8>>) -> Result<(), Unavailable> {
        let file = self.file.clone();
        blocking(move || disk::write_atomically(&file, &bytes, disk::PRIVATE)).await
    }
}

/// Each sign-in's service and file.
fn records(folder: &Path) -> io::Result<impl Iterator<Item = (String, PathBuf)>> {
    Ok(entries(folder)?.into_iter().filter_map(|file| {
        let (service, _) = file.file_name()?.to_str()?.strip_suffix(".json")?.split_once('@')?;
        Some((service.to_owned(), file))
    }))
}

/// The services that have a sign-in.
pub fn services(folder: &Path) -> io::Result<BTreeSet<String>> {
    Ok(records(folder)?.map(|(service, _)| service).collect())
}

/// Says whether there was a sign-in. It waits for a refresh under way, which would bring it back.
pub async fn forget(folder: &Path, service: &str) -> Result<bool, Unavailable> {
    let own = records(folder).map_err(Unavailable::new)?.filter(|(name, _)| name == service);
    let files: Vec<_> = own.map(|(_, file)| file).collect();
    for file in &files {
        let lock = [File::create(file.with_extension("lock")).map_err(Unavailable::new)?];
        take_locks(&lock).await?;
        fs::remove_file(file).map_err(Unavailable::new)?;
    }
    Ok(!files.is_empty())
}
