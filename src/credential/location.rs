//! Finds where a credential's secret is on this machine, and reads it.

use std::{
    path::PathBuf,
    sync::Once,
    time::{Duration, SystemTime},
};

use secrecy::SecretString;
use serde::Deserialize;
use zeroize::Zeroizing;

use super::{
    MAX_SECRET, Unavailable,
    cached::Lease,
    command,
    keychain::{self, KeychainError},
    placeholder::has_placeholder,
};
use crate::{
    disk,
    environment::Variables,
    policy::{AWS_VARIABLES, Credential, Kind, SecretSource},
};

/// After a variable's name, it names the file that holds the secret instead.
pub const FILE_SUFFIX: &str = "_FILE";
const FILE_INTERVAL: Duration = Duration::from_secs(1);
const KEYCHAIN_INTERVAL: Duration = Duration::from_secs(10);
/// A keychain that takes longer is probably asking the person to unlock it.
const KEYCHAIN_PATIENCE: Duration = Duration::from_secs(2);

/// What a source gives.
#[derive(Clone)]
pub enum Material {
    Text(SecretString),
    Aws(AwsKeys),
}

/// In the format of the AWS CLI's `credential_process`.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct AwsKeys {
    pub access_key_id: SecretString,
    pub secret_access_key: SecretString,
    pub session_token: Option<SecretString>,
    expiration: Option<String>,
}

impl Material {
    pub fn text(&self) -> Result<&SecretString, Unavailable> {
        match self {
            Self::Text(text) => Ok(text),
            Self::Aws(_) => Err(Unavailable::new("it is a set of AWS keys")),
        }
    }

    pub fn secrets(&self) -> Vec<&SecretString> {
        match self {
            Self::Text(text) => vec![text],
            Self::Aws(keys) => [&keys.access_key_id, &keys.secret_access_key]
                .into_iter()
                .chain(&keys.session_token)
                .collect(),
        }
    }
}

#[derive(Clone)]
pub enum Location {
    /// Read at start, since a process's variables do not change.
    Variable {
        name: String,
        material: Material,
    },
    File(PathBuf),
    Command {
        argv: Vec<String>,
        refresh: Option<Duration>,
    },
    Keychain {
        service: String,
        account: String,
    },
}

pub enum ReadError {
    /// There is no such secret, which an optional credential can do without.
    Absent(Unavailable),
    /// The keychain would not say. An optional credential can do without, but the person is told.
    Locked(Unavailable),
    /// There is something, but it is of no use.
    Invalid(Unavailable),
}

impl From<ReadError> for Unavailable {
    fn from(error: ReadError) -> Self {
        let (ReadError::Absent(cause) | ReadError::Locked(cause) | ReadError::Invalid(cause)) =
            error;
        cause
    }
}

impl Location {
    pub fn find(
        source: &SecretSource,
        credential: &Credential,
        variables: Variables<'_>,
    ) -> Result<Self, ReadError> {
        let from_variable = |name: &str| {
            let text = Zeroizing::new(variables(name)?);
            let found = parse(&text, &credential.kind).map_err(|why| invalid(name, why));
            Some(found.map(|material| Self::Variable { name: name.to_owned(), material }))
        };
        let from_named_file = |name: &String| {
            let name = format!("{name}{FILE_SUFFIX}");
            let path = std::path::absolute(variables(&name)?.trim());
            let existing = path.and_then(|path| path.metadata().map(|_| Self::File(path)));
            Some(existing.map_err(|error| {
                invalid(&name, &format!("names no file that can be read: {error}"))
            }))
        };
        match source {
            SecretSource::Default { variables: names } => (names.iter())
                .find_map(|name| from_variable(name).or_else(|| from_named_file(name)))
                .unwrap_or_else(|| {
                    let (service, account) =
                        (keychain::SERVICE.to_owned(), credential.service.to_string());
                    Ok(Self::Keychain { service, account })
                }),
            SecretSource::Env(name) => {
                from_variable(name).unwrap_or_else(|| Err(absent(format!("export {name}"))))
            }
            SecretSource::File(path) => Ok(Self::File(path.clone())),
            SecretSource::Command { argv, refresh } => {
                Ok(Self::Command { argv: argv.clone(), refresh: *refresh })
            }
            SecretSource::Keyring { service, account } => {
                Ok(Self::Keychain { service: service.clone(), account: account.clone() })
            }
            SecretSource::AwsVariables => aws_variables(variables),
        }
    }

    pub async fn read(&self, kind: &Kind) -> Result<Lease<Material>, ReadError> {
        let (text, interval) = match self.clone() {
            Self::Variable { material, .. } => return Ok(Lease::kept_for(material, None)),
            Self::File(path) => {
                let read = blocking(move || read_file(path)).await;
                read.ok_or_else(|| absent(format!("{self} gave no answer in time")))??
            }
            Self::Command { argv, refresh } => {
                (command::output(&argv).await.map_err(ReadError::Absent)?, refresh)
            }
            Self::Keychain { service, account } => {
                let found = read_keychain(service, account).await?;
                (
                    found.ok_or_else(|| absent(format!("{self} does not exist")))?,
                    Some(KEYCHAIN_INTERVAL),
                )
            }
        };
        let material = parse(&text, kind).map_err(|why| invalid(self, why))?;
        let stated = match &material {
            Material::Aws(keys) => keys.expiration.as_deref(),
            Material::Text(_) => None,
        };
        let Some(stated) = stated else { return Ok(Lease::kept_for(material, interval)) };
        let expires = timestamp(stated)
            .ok_or_else(|| invalid(self, "has an Expiration that is not a time"))?;
        let lease = Lease::expiring(material, expires);
        let by_interval = Lease::kept_for((), interval).due;
        Ok(Lease { due: lease.due.into_iter().chain(by_interval).min(), ..lease })
    }
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Variable { name, .. } => f.write_str(name),
            Self::File(path) => write!(f, "the file {}", path.display()),
            Self::Command { argv, .. } => write!(f, "the output of `{}`", argv[0]),
            Self::Keychain { service, account } => {
                write!(f, "the keychain entry {service}/{account}")
            }
        }
    }
}

/// Gives nothing if the work is not done in time.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    tokio::time::timeout(command::TIMEOUT, tokio::task::spawn_blocking(work)).await.ok()?.ok()
}

async fn read_keychain(
    service: String,
    account: String,
) -> Result<Option<Zeroizing<String>>, ReadError> {
    static TOLD: Once = Once::new();
    let mut asked = std::pin::pin!(blocking(move || keychain::get(&service, &account)));
    let answer = match tokio::time::timeout(KEYCHAIN_PATIENCE, &mut asked).await {
        Ok(answer) => answer,
        Err(_) => {
            TOLD.call_once(|| {
                tracing::info!("waiting for the keychain, which may be asking you to unlock it")
            });
            asked.await
        }
    };
    answer.unwrap_or(Err(KeychainError::Silent)).map_err(|error| match error {
        KeychainError::Absent => absent(error),
        _ => ReadError::Locked(Unavailable::new(error)),
    })
}

fn read_file(path: PathBuf) -> Result<(Zeroizing<String>, Option<Duration>), ReadError> {
    let text = disk::read_text(&path, MAX_SECRET as u64).map_err(|error| {
        let cause = Unavailable::new(format!("cannot read {}: {error}", path.display()));
        match error.kind() {
            std::io::ErrorKind::NotFound => ReadError::Absent(cause),
            _ => ReadError::Invalid(cause),
        }
    })?;
    // A pipe, as from `<(command)`, can be read only once.
    Ok((Zeroizing::new(text), path.is_file().then_some(FILE_INTERVAL)))
}

fn aws_variables(variables: Variables<'_>) -> Result<Location, ReadError> {
    let [id, key, token] = AWS_VARIABLES.map(|name| {
        let text = variables(name).map(Zeroizing::new);
        // Scripts set an empty session token to clear an old one.
        let text = text.filter(|text| name != AWS_VARIABLES[2] || !text.is_empty());
        text.map(|text| checked(&text).map_err(|why| invalid(name, why))).transpose()
    });
    let (Some(access_key_id), Some(secret_access_key)) = (id?, key?) else {
        let [id, key, _] = AWS_VARIABLES;
        return Err(absent(format!("export {id} and {key}, or give `aws.profile` in the policy")));
    };
    let keys =
        AwsKeys { access_key_id, secret_access_key, session_token: token?, expiration: None };
    Ok(Location::Variable { name: AWS_VARIABLES[0].to_owned(), material: Material::Aws(keys) })
}

fn parse(text: &str, kind: &Kind) -> Result<Material, &'static str> {
    match kind {
        Kind::Fixed | Kind::Login(_) | Kind::OAuth(_) => checked(text).map(Material::Text),
        Kind::GithubApp(_) => private_key(text).map(|_| Material::Text(text.into())),
        Kind::Aws(_) => serde_json::from_str(text)
            .map(Material::Aws)
            .map_err(|_| "is not JSON with an AccessKeyId and a SecretAccessKey"),
    }
}

/// Trims a secret and checks that it can stand in a header. The error follows the source's name.
pub fn checked(text: &str) -> Result<SecretString, &'static str> {
    let text = text.trim_start_matches('\u{feff}').trim();
    if text.is_empty() {
        Err("is empty: put the secret in it, or remove it")
    } else if text.contains(char::is_control) {
        Err("has a line break or control character inside: it must hold only the secret")
    } else if has_placeholder(text.as_bytes()) {
        Err("holds a placeholder: give standin the real secret, outside the sandbox's environment")
    } else {
        Ok(text.into())
    }
}

pub fn timestamp(rfc3339: &str) -> Option<SystemTime> {
    let parsed =
        time::OffsetDateTime::parse(rfc3339, &time::format_description::well_known::Rfc3339);
    parsed.ok().map(SystemTime::from)
}

fn absent(cause: impl std::fmt::Display) -> ReadError {
    ReadError::Absent(Unavailable::new(cause))
}

fn invalid(source: impl std::fmt::Display, why: &str) -> ReadError {
    ReadError::Invalid(Unavailable::new(format!("{source} {why}")))
}

pub fn private_key(pem: &str) -> Result<jsonwebtoken::EncodingKey, &'static str> {
    jsonwebtoken::EncodingKey::from_rsa_pem(pem.as_bytes())
        .map_err(|_| "is not an RSA private key in PEM: use the file that GitHub gave")
}
