//! Request targets as real clients send them.
//!
//! curl, among others, sends `?q=stars:>100` as it was typed, and the `http` crate has no way to
//! hold that. So such bytes are percent-encoded before hyper reads them, as a browser would have
//! done. That form is what is judged, logged and sent.

use percent_encoding::percent_encode_byte;

/// Goes through one target, which may come in pieces.
#[derive(Default, Clone, Copy)]
pub struct Escaper {
    is_in_query: bool,
}

impl Escaper {
    /// The piece with those bytes encoded, if it has any.
    pub fn escaped(&mut self, piece: &[u8]) -> Option<Vec<u8>> {
        if piece.iter().all(|byte| !matches!(byte, b'"' | b'<' | b'>' | b'`' | 0x80..)) {
            self.is_in_query |= piece.contains(&b'?');
            return None;
        }
        let mut escaped = Vec::new();
        for chunk in piece.utf8_chunks() {
            for byte in chunk.valid().bytes() {
                self.is_in_query |= byte == b'?';
                match (byte, self.is_in_query) {
                    (b'<' | b'>', _) | (b'"', true) | (b'`', false) => {
                        escaped.extend(percent_encode_byte(byte).bytes())
                    }
                    _ => escaped.push(byte),
                }
            }
            escaped
                .extend(chunk.invalid().iter().flat_map(|byte| percent_encode_byte(*byte).bytes()));
        }
        (escaped.len() > piece.len()).then_some(escaped)
    }
}

#[cfg(test)]
mod tests {
    use http::uri::PathAndQuery;

    use super::*;

    #[test]
    fn exactly_what_the_http_crate_refuses_is_encoded() {
        for (start, byte) in (b'!'..=0xff).flat_map(|byte| [("/a", byte), ("/?", byte)]) {
            let target = [start.as_bytes(), &[byte]].concat();
            let expected = (byte != 0x7f && PathAndQuery::try_from(&*target).is_err())
                .then(|| format!("{start}%{byte:02X}").into_bytes());
            assert_eq!(Escaper::default().escaped(&target), expected, "{start} {byte}");
        }
        assert_eq!(Escaper::default().escaped("/é?ü".as_bytes()), None);
    }
}
