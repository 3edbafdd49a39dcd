//! standin
pub mod policy;
