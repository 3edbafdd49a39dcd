//! Wiring: options in, a running proxy out. `serve` and `run` show what starts, and in what order.

pub mod agent;
pub mod allowed;
pub mod control;
pub mod gateway;
pub mod join;
pub mod listen;
pub mod load;
pub mod logging;
pub mod options;
pub mod ports;
pub mod prepare;
pub mod process;
mod reloader;
pub mod run;
pub mod serve;
pub mod start;
pub mod summary;

use std::process::ExitCode;

const BAD_USAGE: u8 = 2;

/// Why a command ended early. Any error converts to one, with the status for bad usage.
#[derive(Debug)]
pub struct Failure {
    pub message: String,
    pub status: u8,
}

pub type Outcome = Result<ExitCode, Failure>;

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), status: BAD_USAGE }
    }

    pub fn with_status(self, status: u8) -> Self {
        Self { status, ..self }
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::new(error.to_string())
    }
}
