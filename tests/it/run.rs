//! `standin run` in namespaces of its own, as root and as an ordinary user.

pub mod boundary;
mod copies;
pub mod files;
mod git;
pub mod machine;
mod process;
mod reach;
mod replaced;
pub mod screen;
mod terminal;
mod traffic;
pub mod upstream;
