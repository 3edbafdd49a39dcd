//! Secrets: where they come from, how they get onto a request, and how they are kept out of replies.
//!
//! A secret is held in `secrecy`'s types, so a search for `expose_secret` finds every use of one.

mod cached;
mod command;
mod encode;
pub mod fields;
mod keeping;
pub mod keychain;
mod location;
pub mod login;
pub mod mask;
mod mint;
mod placeholder;
mod query;
mod rejected;
#[cfg(feature = "aws")]
mod sign;
pub mod swap;
mod vault;

pub use self::{
    location::{FILE_SUFFIX, checked},
    mint::Minting,
    placeholder::{Placeholders, Seed},
    vault::{Missing, Vault, VaultSettings},
};

pub const MAX_SECRET: usize = 64 << 10;
/// A shorter secret, such as `test`, would turn up in any text by chance, so it must be the whole text.
const DISTINCTIVE: usize = 12;

/// Why a secret cannot be had. It never holds the secret, nor what a failing source printed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(std::sync::Arc<str>);

impl Unavailable {
    fn new(cause: impl std::fmt::Display) -> Self {
        Self(cause.to_string().into())
    }
}
