//! Standard output, for commands that list things.

use std::{
    fmt::Display,
    io::{self, Write},
};

use serde::Serialize;

use super::Failure;

/// Prints a line. A reader that has gone, such as `head`, ends the command with success.
pub fn line(text: impl Display) -> Result<(), Failure> {
    writeln!(io::stdout(), "{text}").map_err(failure)
}

pub fn json(object: &impl Serialize) -> Result<(), Failure> {
    line(serde_json::to_string(object)?)
}

pub fn failure(error: io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::new("").with_status(0),
        _ => error.into(),
    }
}
