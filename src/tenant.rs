//! All that belongs to one sandbox.

pub mod approval;
pub mod authorize;
pub mod rate;

pub use crate::proxy::Generation;
