//! Finds `:path` in a client's header blocks (RFC 7541), and decodes nothing else.
//!
//! A path that the `http` crate would refuse cannot simply be rewritten: the client may have put it
//! in the table that both sides keep, where its length counts. So it is overwritten with slashes,
//! and the target goes in a header that [`restore`] takes out before anything is judged. A client
//! that sends that header itself has only named its own target in another way.

use std::{collections::VecDeque, ops::Range};

use http::{HeaderName, Request, Uri, uri::PathAndQuery};

use super::{huffman, target::Escaper};

static TARGET: HeaderName = HeaderName::from_static("x-standin-target");
/// For a path that is malformed beyond what clients get away with. It parses as no target.
const MALFORMED: &[u8] = b"-";
/// The first that the `http` crate finds too long.
const TOO_LONG: usize = u16::MAX as usize;
const STATIC_PATHS: [usize; 2] = [4, 5];
const FIRST_DYNAMIC: usize = 62;
/// The table has 4,096 bytes, and an entry takes at least 32.
const TABLE_SIZE: usize = 4096;
const MAX_ENTRIES: usize = TABLE_SIZE / 32;

#[derive(Default)]
pub struct Paths {
    /// Newest first, as the client numbers them. Those that it has evicted are never asked for.
    table: VecDeque<Field>,
    decoded: Vec<u8>,
}

#[derive(Clone, Default)]
struct Field {
    is_path: bool,
    /// If the path was overwritten.
    target: Option<Box<[u8]>>,
}

impl Paths {
    /// The block anew, if it must change. One that cannot be read is left for h2 to refuse.
    pub fn pass(&mut self, block: &[u8]) -> Option<Vec<u8>> {
        let (mut reader, mut target) = (Reader { block, at: 0 }, None);
        let mut overwritten: Option<(Range<usize>, usize)> = None;
        while let Some(&first) = block.get(reader.at) {
            let (prefix, is_added) = match first {
                0x80.. => {
                    let field = self.field(reader.integer(7)?);
                    target = target.or_else(|| field?.target.clone());
                    continue;
                }
                0x40.. => (6, true),
                0x20.. => {
                    reader.integer(5)?;
                    continue;
                }
                _ => (4, false),
            };
            let is_path = match reader.integer(prefix)? {
                0 => reader.string()?.decode(&mut self.decoded)? == b":path",
                index if STATIC_PATHS.contains(&index) => true,
                index => self.field(index).is_some_and(|field| field.is_path),
            };
            let (start, value) = (reader.at, reader.string()?);
            let mut field = Field { is_path, target: None };
            if is_path && overwritten.is_none() {
                let path = value.decode(&mut self.decoded)?;
                field.target = mended(path);
                if field.target.is_some() {
                    // Past the table's size, any length empties the table just the same.
                    overwritten = Some((start..reader.at, path.len().min(TABLE_SIZE)));
                    target.clone_from(&field.target);
                    field.target.take_if(|_| path.len() >= TABLE_SIZE);
                }
            }
            if is_added {
                self.table.truncate(MAX_ENTRIES - 1);
                self.table.push_front(field);
            }
        }
        if self.decoded.capacity() > TABLE_SIZE {
            self.decoded = Vec::new();
        }
        let (target, mut block) = (target?, block.to_vec());
        if let Some((value, length)) = overwritten {
            block.splice(value, string(&vec![b'/'; length]));
        }
        block.push(0);
        block.extend(string(TARGET.as_str().as_bytes()).chain(string(&target)));
        Some(block)
    }

    fn field(&self, index: usize) -> Option<&Field> {
        self.table.get(index.checked_sub(FIRST_DYNAMIC)?)
    }
}

/// What stands for a path, if it cannot stand as it is.
fn mended(path: &[u8]) -> Option<Box<[u8]>> {
    let is_malformed = path.len() >= TOO_LONG
        || !matches!(path, [] | b"*" | [b'/' | b'?', ..])
        || path.iter().any(|byte| matches!(byte, 0..=b' ' | 0x7f));
    match is_malformed {
        true => Some(MALFORMED.into()),
        false => Escaper::default().escaped(path).map(Vec::into_boxed_slice),
    }
}

/// Gives a request its target back, and says whether it has a valid one.
pub fn restore<B>(request: &mut Request<B>) -> bool {
    let Some(target) = request.headers_mut().remove(&TARGET) else { return true };
    let mut parts = request.uri().clone().into_parts();
    let Ok(path) = PathAndQuery::try_from(target.as_bytes()) else { return false };
    parts.path_and_query = Some(path);
    Uri::from_parts(parts).map(|uri| *request.uri_mut() = uri).is_ok()
}

/// RFC 7541 5.1 and 5.2, without Huffman's code.
fn string(text: &[u8]) -> impl Iterator<Item = u8> {
    let mut length = vec![text.len().min(0x7f) as u8];
    if let Some(mut rest) = text.len().checked_sub(0x7f) {
        while rest >= 0x80 {
            length.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        length.push(rest as u8);
    }
    length.into_iter().chain(text.iter().copied())
}

struct Reader<'a> {
    block: &'a [u8],
    at: usize,
}

struct Text<'a> {
    bytes: &'a [u8],
    is_coded: bool,
}

impl<'a> Reader<'a> {
    fn byte(&mut self) -> Option<usize> {
        self.at += 1;
        self.block.get(self.at - 1).map(|byte| usize::from(*byte))
    }

    fn integer(&mut self, prefix_bits: u8) -> Option<usize> {
        let full = (1 << prefix_bits) - 1;
        let mut value = self.byte()? & full;
        if value < full {
            return Some(value);
        }
        for shift in [0, 7, 14, 21] {
            let byte = self.byte()?;
            value += (byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    fn string(&mut self) -> Option<Text<'a>> {
        let is_coded = *self.block.get(self.at)? >= 0x80;
        let length = self.integer(7)?;
        self.at += length;
        Some(Text { bytes: self.block.get(self.at - length..self.at)?, is_coded })
    }
}

impl<'a> Text<'a> {
    fn decode(self, buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        if !self.is_coded {
            return Some(self.bytes);
        }
        buffer.clear();
        huffman::decode(self.bytes, buffer)?;
        Some(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_in_the_table_keeps_its_length_and_is_known_when_it_is_used_again() {
        let header =
            |target: &[u8]| [b"\0\x10x-standin-target", &[target.len() as u8][..], target].concat();
        let mut paths = Paths::default();
        for (sent, expected) in [
            (&b"\x82\x44\x04/?a>"[..], Some((&b"\x82\x44\x04////"[..], &b"/?a%3E"[..]))),
            (b"\x84\x40\x01x\x02/>", None),
            (b"\xbe", None),
            (b"\xbf\xbe", Some((b"\xbf\xbe", b"/?a%3E"))),
            (b"\x0f\x30\x02/<", Some((b"\x0f\x30\x02//", b"/%3C"))),
            (b"\0\x05:path\x03/ a", Some((b"\0\x05:path\x03///", MALFORMED))),
        ] {
            let expected = expected.map(|(block, target)| [block, &header(target)].concat());
            assert_eq!(paths.pass(sent), expected, "{sent:?}");
        }
    }
}
