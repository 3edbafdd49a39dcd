//! Follows a terminal's output far enough to know where something can be put in between.
//!
//! Where terminals differ on what ends a sequence, it takes the later end.

const BELL: u8 = 0x07;
const CANCEL: u8 = 0x18;
const SUBSTITUTE: u8 = 0x1a;
const ESCAPE: u8 = 0x1b;

/// The states of ECMA-48's sequences, and of UTF-8.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum Position {
    #[default]
    Between,
    Character {
        bytes_left: u32,
    },
    Escape,
    Intermediate,
    Control,
    /// A string such as a title or an image. A bell ends only that of an OSC.
    Text {
        is_osc: bool,
        after_escape: bool,
    },
}

impl Position {
    pub fn after(self, bytes: &[u8]) -> Self {
        bytes.iter().fold(self, |position, byte| position.next(*byte))
    }

    fn next(self, byte: u8) -> Self {
        match (self, byte) {
            (_, CANCEL | SUBSTITUTE)
            | (Self::Text { is_osc: true, .. }, BELL)
            | (Self::Text { after_escape: true, .. }, b'\\') => Self::Between,
            // tmux doubles each escape that it is to pass on.
            (Self::Text { is_osc, after_escape }, _) => {
                Self::Text { is_osc, after_escape: byte == ESCAPE && !after_escape }
            }
            (_, ESCAPE) => Self::Escape,
            (Self::Escape, b'[') => Self::Control,
            (Self::Escape, b']' | b'P' | b'X' | b'^' | b'_' | b'k') => {
                Self::Text { is_osc: byte == b']', after_escape: false }
            }
            (Self::Escape, 0x20..=0x2f) => Self::Intermediate,
            (Self::Escape | Self::Intermediate, 0x30..=0x7e) | (Self::Control, 0x40..=0x7e) => {
                Self::Between
            }
            (Self::Escape | Self::Intermediate | Self::Control, _) => self,
            (Self::Character { bytes_left: left @ 2.. }, 0x80..=0xbf) => {
                Self::Character { bytes_left: left - 1 }
            }
            (_, 0xc2..=0xf4) => Self::Character { bytes_left: byte.leading_ones() - 1 },
            _ => Self::Between,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_fits_inside_a_sequence_or_a_character() {
        for whole in [
            "a",
            "é",
            "😀",
            "\x1b7",
            "\x1b(B",
            "\x1b[38;2;1;2;3m",
            "\x1b[?2026\nh",
            "\x1b[1\x18",
            "\x1b]0;✜ title\x07",
            "\x1b]8;;https://a.example/\\\x1b\\",
            "\x1b_Gf=100;\x07AAAA\x1b\\",
            "\x1bPtmux;\x1b\x1b]9;a\x1b\x1b\\\x1b\\",
        ] {
            for cut in 1..=whole.len() {
                let position = Position::Between.after(&whole.as_bytes()[..cut]);
                assert_eq!(position == Position::Between, cut == whole.len(), "{whole:?} at {cut}");
            }
        }
    }
}
