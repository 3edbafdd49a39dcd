//! Decodes HPACK's Huffman code. It is canonical, so the codes follow from their lengths.

use std::sync::LazyLock;

/// RFC 7541 appendix B: the bits in each byte's code.
const LENGTHS: [u8; 256] = [
    13, 23, 28, 28, 28, 28, 28, 28, 28, 24, 30, 28, 28, 30, 28, 28, 28, 28, 28, 28, 28, 28, 30, 28,
    28, 28, 28, 28, 28, 28, 28, 28, 6, 10, 10, 12, 13, 6, 8, 11, 10, 10, 8, 11, 8, 6, 6, 6, 5, 5,
    5, 6, 6, 6, 6, 6, 6, 6, 7, 8, 15, 6, 12, 10, 13, 6, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7,
    7, 7, 7, 7, 7, 7, 7, 7, 8, 7, 8, 13, 19, 13, 14, 6, 15, 5, 6, 5, 6, 5, 6, 6, 6, 5, 7, 7, 6, 6,
    6, 5, 6, 7, 6, 5, 5, 6, 7, 7, 7, 7, 7, 15, 11, 14, 13, 28, 20, 22, 20, 20, 22, 22, 22, 23, 22,
    23, 23, 23, 23, 23, 24, 23, 24, 24, 22, 23, 24, 23, 23, 23, 23, 21, 22, 23, 22, 23, 23, 24, 22,
    21, 20, 22, 22, 23, 23, 21, 23, 22, 22, 24, 21, 22, 23, 23, 21, 21, 22, 21, 23, 22, 23, 23, 20,
    22, 22, 22, 23, 22, 22, 23, 26, 26, 20, 19, 22, 23, 22, 25, 26, 26, 26, 27, 27, 26, 24, 25, 19,
    21, 26, 27, 27, 26, 27, 24, 21, 21, 26, 26, 28, 27, 27, 27, 20, 24, 20, 21, 22, 21, 21, 23, 22,
    22, 25, 25, 24, 24, 26, 23, 26, 27, 26, 26, 27, 27, 27, 27, 27, 28, 27, 27, 27, 27, 27, 26,
];

/// The codes of one length, each moved to the top of 32 bits.
struct Span {
    bits: u32,
    start: u64,
    end: u64,
    bytes: Vec<u8>,
}

static SPANS: LazyLock<Vec<Span>> = LazyLock::new(|| {
    let mut end = 0;
    let span = |bits| {
        let bytes: Vec<_> =
            (0..=u8::MAX).filter(|byte| u32::from(LENGTHS[usize::from(*byte)]) == bits).collect();
        let start = end;
        end += (bytes.len() as u64) << (32 - bits);
        Span { bits, start, end, bytes }
    };
    (1..=30).map(span).filter(|span| !span.bytes.is_empty()).collect()
});

pub fn decode(coded: &[u8], into: &mut Vec<u8>) -> Option<()> {
    let (spans, mut coded) = (&*SPANS, coded.iter());
    // The next `held` bits are at the top of `window`.
    let (mut window, mut held) = (0u64, 0);
    loop {
        while held <= 56
            && let Some(byte) = coded.next()
        {
            window |= u64::from(*byte) << (56 - held);
            held += 8;
        }
        // The last byte is filled up with ones.
        if held < 8 && window.leading_ones() == held {
            return Some(());
        }
        let next = window >> 32;
        let span = spans.iter().find(|span| next < span.end).filter(|span| span.bits <= held)?;
        into.push(span.bytes[((next - span.start) >> (32 - span.bits)) as usize]);
        (window, held) = (window << span.bits, held - span.bits);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_standards_examples_and_long_codes_are_read_and_bad_padding_is_not() {
        for (coded, expected) in [
            ("f1e3c2e5f23a6ba0ab90f4ff", Some(&b"www.example.com"[..])),
            ("9d29ad171863c78f0b97c8e9ae82ae43d3", Some(b"https://www.example.com")),
            ("fff9ff7fff7f9ffffafffffffc", Some(b"<>`\"\xe9\n")),
            ("", Some(b"")),
            ("ff", None),
            ("ffffffff", None),
            ("00", None),
        ] {
            let mut read = Vec::new();
            let outcome = decode(&hex::decode(coded).unwrap(), &mut read);
            assert_eq!(outcome.map(|()| &read[..]), expected, "{coded}");
        }
    }
}
