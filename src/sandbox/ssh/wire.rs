//! SSH's data types (RFC 4251 5), and a public key as people write it.

use base64::prelude::*;
use bytes::Buf;

/// What is left of a message. Each step gives nothing if it is cut short.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn byte(&mut self) -> Option<u8> {
        self.0.try_get_u8().ok()
    }

    pub fn number(&mut self) -> Option<u32> {
        self.0.try_get_u32().ok()
    }

    pub fn string(&mut self) -> Option<&'a [u8]> {
        let length = self.number()?.try_into().ok()?;
        self.0.split_off(..length)
    }

    pub fn strings<const N: usize>(&mut self) -> Option<[&'a [u8]; N]> {
        (0..N).map(|_| self.string()).collect::<Option<Vec<_>>>()?.try_into().ok()
    }

    /// An `mpint`, without the zero that keeps it positive.
    pub fn magnitude(&mut self) -> Option<&'a [u8]> {
        self.string().map(|bytes| bytes.strip_prefix(&[0]).unwrap_or(bytes))
    }

    pub fn end(self) -> Option<()> {
        self.0.is_empty().then_some(())
    }
}

/// A public key, as it is sent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Key(pub Vec<u8>);

impl Key {
    /// Reads `TYPE BASE64 COMMENT`.
    pub fn parse(line: &str) -> Option<Self> {
        BASE64_STANDARD.decode(line.split_whitespace().nth(1)?).ok().map(Self)
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let kind = Reader(&self.0).string().unwrap_or_default();
        write!(f, "{} {}", kind.escape_ascii(), BASE64_STANDARD.encode(&self.0))
    }
}
