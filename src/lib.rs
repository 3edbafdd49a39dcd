//! standin is an egress proxy that keeps API keys out of agent sandboxes.
//!
//! It is a program, and [`main`] is this library's whole API. `docs/architecture.md` maps the code.

mod app;
mod cli;
mod compat;
mod credential;
mod disk;
mod environment;
mod gateway;
mod http;
mod inspect;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
mod policy;
mod proxy;
mod report;
mod sandbox;
mod source;
mod state;
mod stop;
mod tenant;
mod terminal;
mod tls;
mod upstream;
mod usage;

pub use cli::main;
