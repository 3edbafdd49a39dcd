//! The start of a push, as `gitprotocol-pack` defines it: shallow lines, commands, push options.
//!
//! git's server takes more than that grammar, and other servers may differ again, so anything
//! outside it is a flaw.

use crate::policy::is_ref_name;

/// Of a pkt-line, with the four digits that give its length.
pub const MAX_PACKET: usize = 65_520;
const PACK: &[u8] = b"PACK";

#[derive(Debug, Default, PartialEq)]
pub struct Commands {
    pub updates: Vec<Update>,
    pub options: Vec<String>,
    pub capabilities: Vec<String>,
    /// A server may find other commands in a certificate than `updates` has.
    pub is_signed: bool,
}

#[derive(Debug, PartialEq)]
pub struct Update {
    pub name: String,
    pub deletes: bool,
}

#[derive(Debug, PartialEq)]
pub enum Flaw {
    Unfinished,
    Malformed(&'static str),
}

impl Commands {
    /// Reads no further than the first four bytes of the pack.
    pub fn parse(mut rest: &[u8], is_whole: bool) -> Result<Self, Flaw> {
        let mut commands = Self::default();
        while let Some(line) = next_line(&mut rest)? {
            commands.add(line)?;
        }
        if commands.is_signed {
            return Ok(commands);
        }
        if commands.has("push-options") {
            while let Some(line) = next_line(&mut rest)? {
                let option = text(line).filter(|option| !option.contains(char::is_control));
                let flaw = Flaw::Malformed("a push option is not one line of text");
                commands.options.push(option.ok_or(flaw)?.to_owned());
            }
        }
        // Or a server that saw another capability than we did could find more lines here.
        match rest {
            [] if is_whole => Ok(commands),
            _ if rest.starts_with(PACK) && !commands.updates.is_empty() => Ok(commands),
            _ if rest.len() < PACK.len() && PACK.starts_with(rest) => Err(Flaw::Unfinished),
            _ => Err(Flaw::Malformed("what follows its commands is not their pack")),
        }
    }

    pub fn has(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|sent| sent == capability)
    }

    fn add(&mut self, line: &[u8]) -> Result<(), Flaw> {
        if self.is_signed {
            self.updates.extend(text(line).and_then(|line| Update::parse(line).ok()));
            return Ok(());
        }
        let mut line = text(line).ok_or(Flaw::Malformed("a command is not UTF-8"))?;
        if self.updates.is_empty() {
            if line.strip_prefix("shallow ").is_some_and(is_object_id) {
                return Ok(());
            }
            let capabilities;
            (line, capabilities) = line.split_once('\0').unwrap_or((line, ""));
            if !capabilities.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
                return Err(Flaw::Malformed("its capabilities are not plain text"));
            }
            self.capabilities = capabilities.split_ascii_whitespace().map(str::to_owned).collect();
            self.is_signed = line == "push-cert";
        }
        if !self.is_signed {
            self.updates.push(Update::parse(line)?);
        }
        Ok(())
    }
}

impl Update {
    fn parse(line: &str) -> Result<Self, Flaw> {
        let mut words = line.splitn(3, ' ');
        let [old, new, name] = std::array::from_fn(|_| words.next().unwrap_or_default());
        if !is_object_id(old) || !is_object_id(new) || old.len() != new.len() {
            return Err(Flaw::Malformed("a command is not two object ids and a ref"));
        } else if !is_ref_name(name) {
            return Err(Flaw::Malformed(
                "a command does not name a ref in full, as git spells one",
            ));
        }
        Ok(Self { name: name.to_owned(), deletes: new.bytes().all(|digit| digit == b'0') })
    }
}

/// `None` is a flush.
fn next_line<'a>(rest: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Flaw> {
    let mut length = [0; 2];
    hex::decode_to_slice(rest.split_off(..4).ok_or(Flaw::Unfinished)?, &mut length)
        .map_err(|_| Flaw::Malformed("a line does not start with its length"))?;
    match usize::from(u16::from_be_bytes(length)) {
        0 => Ok(None),
        length @ 5..=MAX_PACKET => rest.split_off(..length - 4).map(Some).ok_or(Flaw::Unfinished),
        _ => Err(Flaw::Malformed("a line has a length that no push has")),
    }
}

fn text(line: &[u8]) -> Option<&str> {
    str::from_utf8(line.strip_suffix(b"\n").unwrap_or(line)).ok()
}

/// By SHA-1 or by SHA-256.
fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `A` and `Z` stand for an id and the zero id, and a line of four bytes for itself.
    fn body(lines: &[&str]) -> Vec<u8> {
        let packet = |line: &&str| match line.replace("A ", &format!("{} ", "a".repeat(40))) {
            raw if raw.len() == 4 => raw,
            line => {
                let line = line.replace('Z', &"0".repeat(40));
                format!("{:04x}{line}", line.len() + 4)
            }
        };
        lines.iter().map(packet).collect::<String>().into_bytes()
    }

    #[test]
    fn a_push_with_no_command_is_whole_at_its_flush() {
        for lines in [&["0000"][..], &["shallow Z\n", "0000"]] {
            assert_eq!(Commands::parse(&body(lines), true), Ok(Commands::default()));
            assert_eq!(Commands::parse(&body(lines), false), Err(Flaw::Unfinished));
        }
    }

    #[test]
    fn what_the_grammar_does_not_allow_is_malformed() {
        let (first, main) = ("Z A refs/heads/a\0report-status", "Z A refs/heads/main");
        for lines in [
            &[first, "0001", main, "0000"][..],
            &[first, "0002", "PACK"],
            &[first, "0004", "0000"],
            &[first, "+02f"],
            &[first, "fff1"],
            &[first, "shallow Z", "0000"],
            &[first, "Z A refs/heads/b\0push-options", "0000"],
            &[first, "push-cert\0", "0000"],
            &[first, "0000", main, "0000"],
            &["0000", main, "0000"],
            &["0000", "PACK"],
            &["Z A refs/heads/a\0x\tpush-options", "0000"],
            &["Z A refs/heads/a\0push-options=1", "0000", "merge", "0000"],
            &["Z A refs/heads/a\0push-options", "0000", "a\nmerge", "0000"],
            &["Z A refs/heads/a\n\n", "0000"],
            &["Z A refs/heads/a/../main", "0000"],
            &["Z A  refs/heads/a", "0000"],
            &["Z A HEAD", "0000"],
            &["Z0 A refs/heads/a", "0000"],
            &["shallow Zx", "0000"],
        ] {
            let parsed = Commands::parse(&body(lines), true);
            assert!(matches!(parsed, Err(Flaw::Malformed(_))), "{lines:?}: {parsed:?}");
        }
    }

    proptest! {
        #[test]
        fn a_push_is_read_as_it_was_written_and_never_from_a_part(
            updates in prop::collection::vec(("refs/[a-z]{1,5}(/[a-zé#-]{1,5}){1,2}", any::<bool>()), 1..5),
            options in prop::option::of(prop::collection::vec("[a-z.= ]{5,12}", 0..3)),
            shallow in 0..3usize,
            end in "\n?",
        ) {
            let mut lines = vec![format!("shallow Z{end}"); shallow];
            let capabilities = if options.is_some() { "\0 atomic push-options" } else { "\0atomic" };
            for (at, (name, deletes)) in updates.iter().enumerate() {
                let (ids, more) = (if *deletes { "A Z" } else { "Z A" }, if at == 0 { capabilities } else { "" });
                lines.push(format!("{ids} {name}{more}{end}"));
            }
            lines.push("0000".into());
            lines.extend(options.iter().flat_map(|all| all.iter().cloned().chain(["0000".into()])));
            lines.push("PACK".into());
            let sent = body(&lines.iter().map(String::as_str).collect::<Vec<_>>());

            let read = Commands::parse(&sent, false).unwrap();
            prop_assert_eq!(Vec::from_iter(read.updates.into_iter().map(|it| (it.name, it.deletes))), updates);
            prop_assert_eq!(read.options, options.unwrap_or_default());
            for cut in 0..sent.len() {
                prop_assert_eq!(Commands::parse(&sent[..cut], false), Err(Flaw::Unfinished));
            }
        }
    }
}
