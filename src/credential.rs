//! Secrets: where they come from, how they get onto a request, and how they are kept out of replies.
//!
//! A secret is held in `secrecy`'s types, so a search for `expose_secret` finds every use of one.

mod cached;
mod command;
pub mod keychain;
mod location;
pub mod mask;
mod mint;
mod placeholder;
mod rejected;
#[cfg(feature = "aws")]
mod sign;
pub mod swap;
mod vault;

pub use self::{
    location::{FILE_SUFFIX, MAX_SECRET, checked},
    mint::Minting,
    placeholder::{Placeholders, Seed},
    vault::{Missing, Vault, VaultSettings},
};

/// Why a secret cannot be had. It never holds the secret, nor what a failing source printed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(std::sync::Arc<str>);

impl Unavailable {
    fn new(cause: impl std::fmt::Display) -> Self {
        Self(cause.to_string().into())
    }
}
