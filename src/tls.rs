//! The CA that the sandbox trusts, the leaves that it issues, and the roots that standin trusts.

mod ca;
pub mod hello;
mod leaves;
pub mod listener;
mod roots;
mod verifier;

use std::sync::{Arc, LazyLock};

use rustls::crypto::CryptoProvider;

pub use self::{
    ca::{Ca, CaError},
    leaves::Leaves,
    roots::{MAX_BUNDLE, Roots},
};

pub const H2: &[u8] = b"h2";
pub const HTTP1: &[u8] = b"http/1.1";

pub fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> =
        LazyLock::new(|| Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    PROVIDER.clone()
}
