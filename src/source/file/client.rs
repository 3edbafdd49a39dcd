//! The `clients` list: who a gateway serves under this policy.

use std::path::{Path, PathBuf};

use zeroize::Zeroizing;

use super::{salvage, shape::client::Client};
use crate::{
    disk,
    http::carriage::{MAX_TOKEN, Token},
    source::{Loader, Place, Placed},
};

const MAX_NAMESPACE: usize = 63;
const MAX_NAME: usize = 253;

/// A client that a tenant says is its own.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Claim {
    /// As `namespace/name`.
    ServiceAccount(String),
    TokenFile(PathBuf),
}

/// `namespace/name`, if Kubernetes would take both.
pub fn service_account(namespace: &str, name: &str) -> Option<String> {
    let is_label = |label: &str| {
        let is_plain =
            |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        !label.is_empty() && label.bytes().all(is_plain) && label.trim_matches('-') == label
    };
    let fits = namespace.len() <= MAX_NAMESPACE && name.len() <= MAX_NAME;
    (fits && is_label(namespace) && name.split('.').all(is_label))
        .then(|| format!("{namespace}/{name}"))
}

/// Reads a token file. The error never shows what the file holds.
pub fn read_token(path: &Path) -> Result<Token, String> {
    let shown = path.display();
    // Opening a pipe would wait, and with it every other file.
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(format!("{shown} is not a file: name the file that holds the token"));
    }
    let text = disk::read_text(path, MAX_TOKEN as u64).map(Zeroizing::new);
    match text.map_err(|error| format!("cannot read {shown}: {error}"))?.trim() {
        "" => Err(format!("{shown} is empty: put the token in it")),
        token if token.contains(char::is_control) => Err(format!(
            "{shown} has a line break or control character inside: it must hold one token"
        )),
        token => Ok(token.as_bytes().to_vec().into()),
    }
}

pub fn add(loader: &mut Loader<'_>, entry: serde_yaml::Value, place: Place, folder: Option<&Path>) {
    let claim = loader.unless_mistaken(|loader, found| {
        let Client { service_account: account, token_file } = salvage::read(entry, &place, found)?;
        let claim = match (account, token_file) {
            (Some(typed), None) => account_in(&typed).map(Claim::ServiceAccount).ok_or_else(|| {
                let message = format!("{typed:?} is not a service account: write one as namespace/name, such as agents/coder");
                place.key("service_account").error(message)
            }),
            (None, Some(typed)) if typed.trim().is_empty() => {
                Err(place.key("token_file").error("it is empty: write the path of a file"))
            }
            (None, Some(typed)) => {
                Ok(Claim::TokenFile(loader.resolve(folder.unwrap_or(Path::new("")), typed.trim())))
            }
            (None, None) if !found.is_empty() => return None,
            _ => Err(place.error("give each client one key: `service_account` or `token_file`")),
        };
        found.keep(claim)
    });
    loader.draft.clients.extend(claim.map(|item| Placed { item, place }));
}

fn account_in(typed: &str) -> Option<String> {
    let typed = typed.to_ascii_lowercase();
    let (namespace, name) = typed.split_once('/')?;
    service_account(namespace.trim(), name.trim())
}
