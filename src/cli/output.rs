//! Standard output, for commands that list things.

use std::{
    fmt::Display,
    io::{self, Write},
};

use serde::Serialize;

use crate::app::Failure;

/// Prints a line. A reader that has gone, such as `head`, ends the command with success.
pub fn line(text: impl Display) -> Result<(), Failure> {
    writeln!(io::stdout(), "{text}").map_err(failure)
}

/// All in ASCII, since JSON leaves raw some characters that a terminal would obey.
pub fn json(object: &impl Serialize) -> Result<(), Failure> {
    let escaped = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..0x7f) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    let text = serde_json::to_string(object)?;
    line(if text.bytes().all(|byte| byte < 0x7f) {
        text
    } else {
        text.encode_utf16().map(escaped).collect()
    })
}

pub fn failure(error: io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::new("").with_status(0),
        _ => error.into(),
    }
}
