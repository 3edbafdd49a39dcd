//! A refusal in the words of git's own server. git shows nothing of an HTTP error to a push.

use super::commands::{Commands, MAX_PACKET};

const FLUSH: &[u8] = b"0000";
const MAX_REASON: usize = 600;
/// For further refs the reason is not repeated.
const MAX_EXPLAINED: usize = 100;

/// Rejects every ref. There is none for a client that asked for no report.
pub fn rejection(commands: &Commands, reason: &str) -> Option<Vec<u8>> {
    if !commands.has("report-status") && !commands.has("report-status-v2") {
        return None;
    }
    let reason: String = reason.chars().filter(|c| !c.is_control()).take(MAX_REASON).collect();
    let mut report = packet(&[b"unpack ok\n"]);
    for (at, update) in commands.updates.iter().enumerate() {
        let reason =
            if at < MAX_EXPLAINED { reason.as_str() } else { "standin: refused with the rest" };
        report.extend(packet(&[format!("ng {} {reason}\n", update.name).as_bytes()]));
    }
    report.extend(FLUSH);
    if commands.has("side-band-64k") {
        let in_first_band = report.chunks(MAX_PACKET - 5).flat_map(|piece| packet(&[&[1], piece]));
        report = in_first_band.chain(FLUSH.iter().copied()).collect();
    }
    Some(report)
}

fn packet(pieces: &[&[u8]]) -> Vec<u8> {
    let data = pieces.concat();
    [format!("{:04x}", data.len() + 4).into_bytes(), data].concat()
}
