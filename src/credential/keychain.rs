//! The OS keychain. Every call blocks.

use zeroize::Zeroizing;

pub use self::store::{accounts, get, remove, set};

/// The keychain service under which standin keeps secrets. The account is the policy's service.
pub const SERVICE: &str = "standin";

#[derive(Debug, thiserror::Error)]
pub enum KeychainError {
    #[error(
        "there is no keychain here. Put the secret in its variable, in a file named by NAME_FILE, \
         or behind `from: {{command: [...]}}` in the policy"
    )]
    Absent,
    #[error("the keychain gave no answer in time: if it is locked, unlock it and try again")]
    Silent,
    #[cfg(feature = "keychain")]
    #[error("the keychain is locked: unlock it and try again ({0})")]
    Locked(String),
    #[cfg(feature = "keychain")]
    #[error("the keychain refused: {0}")]
    Refused(String),
}

#[cfg(feature = "keychain")]
mod store {
    use keyring::{Entry, Error};

    use super::{KeychainError, SERVICE, Zeroizing};

    impl From<Error> for KeychainError {
        fn from(error: Error) -> Self {
            match error {
                Error::NoDefaultStore => Self::Absent,
                Error::NoStorageAccess(cause) => Self::Locked(cause.to_string()),
                other => Self::Refused(other.to_string()),
            }
        }
    }

    fn if_present<T>(result: Result<T, Error>) -> Result<Option<T>, KeychainError> {
        match result {
            Err(Error::NoEntry) => Ok(None),
            other => Ok(Some(other?)),
        }
    }

    pub fn get(service: &str, account: &str) -> Result<Option<Zeroizing<String>>, KeychainError> {
        if_present(Entry::new(service, account)?.get_password().map(Zeroizing::new))
    }

    pub fn set(account: &str, secret: &str) -> Result<(), KeychainError> {
        Ok(Entry::new(SERVICE, account)?.set_password(secret)?)
    }

    /// Says whether there was an entry.
    pub fn remove(account: &str) -> Result<bool, KeychainError> {
        Ok(if_present(Entry::new(SERVICE, account)?.delete_credential())?.is_some())
    }

    pub fn accounts() -> Result<Vec<String>, KeychainError> {
        Entry::store_status().as_ref().map_err(|_| KeychainError::Absent)?;
        let entries = keyring_core::Entry::search(&[("service", SERVICE)].into())?;
        Ok(entries.iter().filter_map(|entry| Some(entry.get_specifiers()?.1)).collect())
    }
}

#[cfg(not(feature = "keychain"))]
mod store {
    use super::{KeychainError, Zeroizing};

    pub fn get(_: &str, _: &str) -> Result<Option<Zeroizing<String>>, KeychainError> {
        Err(KeychainError::Absent)
    }

    pub fn set(_: &str, _: &str) -> Result<(), KeychainError> {
        Err(KeychainError::Absent)
    }

    pub fn remove(_: &str) -> Result<bool, KeychainError> {
        Err(KeychainError::Absent)
    }

    pub fn accounts() -> Result<Vec<String>, KeychainError> {
        Err(KeychainError::Absent)
    }
}
