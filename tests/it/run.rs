//! `standin run` in namespaces of its own, as root and as an ordinary user.

pub mod files;
pub mod machine;
mod process;
mod reach;
pub mod screen;
mod terminal;
mod traffic;
pub mod upstream;
