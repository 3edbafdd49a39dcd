//! `standin run` in namespaces of its own, as root and as an ordinary user.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "macOS needs only some of it"))]

#[cfg(target_os = "linux")]
pub mod boundary;
#[cfg(target_os = "linux")]
mod copies;
#[cfg(target_os = "linux")]
pub mod files;
#[cfg(target_os = "linux")]
mod git;
pub mod machine;
#[cfg(target_os = "linux")]
mod process;
#[cfg(target_os = "linux")]
mod reach;
#[cfg(target_os = "linux")]
mod replaced;
pub mod screen;
#[cfg(target_os = "linux")]
mod sockets;
#[cfg(target_os = "linux")]
mod terminal;
#[cfg(target_os = "linux")]
mod traffic;
pub mod upstream;
