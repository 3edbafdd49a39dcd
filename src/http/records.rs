//! Follows where TLS records begin and end, and reads nothing in them.

/// RFC 8446 5.1: a type, a version and a length.
const HEADER: usize = 5;

#[derive(Default)]
pub struct Records {
    header: [u8; HEADER],
    header_seen: u8,
    payload_left: u16,
}

impl Records {
    pub fn is_inside_one(&self) -> bool {
        self.header_seen > 0 || self.payload_left > 0
    }

    pub fn pass(&mut self, mut bytes: &[u8]) {
        loop {
            let skipped = bytes.len().min(self.payload_left.into());
            self.payload_left -= skipped as u16;
            let [byte, rest @ ..] = &bytes[skipped..] else { return };
            self.header[usize::from(self.header_seen)] = *byte;
            self.header_seen = (self.header_seen + 1) % HEADER as u8;
            if self.header_seen == 0 {
                self.payload_left = u16::from_be_bytes([self.header[3], self.header[4]]);
            }
            bytes = rest;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_end_of_a_record_is_outside_one_however_the_bytes_come() {
        let stream = [&[23, 3, 3, 1, 2][..], &[0; 258], &[23, 3, 3, 0, 1, 9]].concat();
        for (end, step) in (0..=stream.len()).flat_map(|end| [(end, 1), (end, 7), (end, 999)]) {
            let mut records = Records::default();
            stream[..end].chunks(step).for_each(|piece| records.pass(piece));
            assert_eq!(records.is_inside_one(), ![0, 263, 269].contains(&end), "{end}");
        }
    }
}
