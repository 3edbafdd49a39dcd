//! standin
pub mod disk;
pub mod environment;
pub mod policy;
pub mod source;
pub mod terminal;
