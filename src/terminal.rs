//! Keeps text from a file or the sandbox from acting on a terminal.

use std::fmt::{self, Write};

/// Shows control and invisible characters, line breaks among them, as escapes.
pub struct Printable<'a>(pub &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '"' | '\'' | '\\' => f.write_char(character),
            _ => character.escape_debug().fmt(f),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_shown_not_obeyed() {
        let shown = Printable("é \"a\" \x1b[2J\u{9b}\r\n\u{202e}").to_string();
        assert_eq!(shown, r#"é "a" \u{1b}[2J\u{9b}\r\n\u{202e}"#);
    }
}
