//! Decides which of the sandbox's requests reach the person's agent. Pure.
//!
//! Before it asks for a signature, OpenSSH shows the agent the host's signature over the session's
//! id (`session-bind`, in its PROTOCOL.agent). The id is a hash over the host's key, so a login to
//! that session is of no use on another host.

use super::{
    verify,
    wire::{Key, Reader},
};

pub const LIST_KEYS: u8 = 11;
const SIGN: u8 = 13;
const EXTENSION: u8 = 27;
const USERAUTH_REQUEST: u8 = 50;
const SESSION_BIND: &[u8] = b"session-bind@openssh.com";
const HOST_BOUND: &[u8] = b"publickey-hostbound-v00@openssh.com";
/// Opens what `ssh-keygen -Y sign` signs. Read as a session id's length, it is far too large.
const SSHSIG: &[u8] = b"SSHSIG";

pub struct Rules {
    pub host_keys: Vec<Key>,
    /// The one key that signs for git, under `--sign`.
    pub signing_key: Option<Key>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Refused {
    #[error("a request other than to list keys or to sign")]
    OtherRequest,
    #[error("a session with a host that did not prove a key of an --ssh host")]
    OtherHost,
    #[error("to be forwarded, or used for a second session")]
    Forwarding,
    #[error(
        "a login with no proof of its host: name the host with --ssh, and use OpenSSH 8.9 or later"
    )]
    Unbound,
    #[error("to sign for git: pass --sign")]
    NoSigning,
    #[error("to sign something other than this session's login, or a git object with git's key")]
    OtherPurpose,
}

/// One connection to the socket.
pub struct Filter<'r> {
    rules: &'r Rules,
    session: Option<Session>,
}

struct Session {
    id: Vec<u8>,
    host_key: Vec<u8>,
}

/// A request that may go to the agent. Only [`Filter::judge`] makes one.
pub struct Allowed<'m> {
    message: &'m [u8],
}

impl Allowed<'_> {
    pub fn message(&self) -> &[u8] {
        self.message
    }
}

impl<'r> Filter<'r> {
    pub fn new(rules: &'r Rules) -> Self {
        Self { rules, session: None }
    }

    pub fn judge<'m>(&mut self, message: &'m [u8]) -> Result<Allowed<'m>, Refused> {
        let mut reader = Reader(message);
        match reader.byte() {
            Some(LIST_KEYS) => reader.end().ok_or(Refused::OtherRequest),
            Some(SIGN) => self.judge_signing(reader),
            Some(EXTENSION) if reader.string() == Some(SESSION_BIND) => self.bind(reader),
            _ => Err(Refused::OtherRequest),
        }
        .map(|()| Allowed { message })
    }

    fn bind(&mut self, mut reader: Reader<'_>) -> Result<(), Refused> {
        let was_bound = self.session.take().is_some();
        let [host_key, id, signature] = reader.strings().ok_or(Refused::OtherRequest)?;
        if was_bound || reader.0 != [0] {
            return Err(Refused::Forwarding);
        }
        let known = self.rules.host_keys.iter().find(|known| known.0 == host_key);
        known.and_then(|key| verify::signature(&key.0, id, signature)).ok_or(Refused::OtherHost)?;
        self.session = Some(Session { id: id.to_vec(), host_key: host_key.to_vec() });
        Ok(())
    }

    fn judge_signing(&self, mut reader: Reader<'_>) -> Result<(), Refused> {
        let [key, data] = reader.strings().ok_or(Refused::OtherRequest)?;
        reader.number().and_then(|_flags| reader.end()).ok_or(Refused::OtherRequest)?;
        let fits = match data.strip_prefix(SSHSIG) {
            Some(rest) => {
                let signing_key = self.rules.signing_key.as_ref().ok_or(Refused::NoSigning)?;
                git_object(Reader(rest)).filter(|()| signing_key.0 == key)
            }
            None => self.session.as_ref().ok_or(Refused::Unbound)?.login(key, Reader(data)),
        };
        fits.ok_or(Refused::OtherPurpose)
    }
}

impl Session {
    /// RFC 4252 7.
    fn login(&self, key: &[u8], mut data: Reader<'_>) -> Option<()> {
        let (id, kind) = (data.string()?, data.byte()?);
        let ([_user, service, method], is_signed) = (data.strings()?, data.byte()?);
        let [_algorithm, offered] = data.strings()?;
        let is_for_host = match method {
            HOST_BOUND => data.string()? == self.host_key,
            _ => method == b"publickey",
        };
        let is_login = (kind, service, is_signed) == (USERAUTH_REQUEST, b"ssh-connection", 1);
        data.end().filter(|()| is_login && is_for_host && id == self.id && offered == key)
    }
}

/// OpenSSH's PROTOCOL.sshsig. Only a hash of the object is there to be seen.
fn git_object(mut data: Reader<'_>) -> Option<()> {
    let [namespace, reserved, algorithm, hash] = data.strings()?;
    let is_hash = matches!((algorithm, hash.len()), (b"sha256", 32) | (b"sha512", 64));
    data.end().filter(|()| namespace == b"git" && reserved.is_empty() && is_hash)
}

#[cfg(test)]
mod tests {
    use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};

    use super::{Refused::*, *};

    fn strings(parts: &[&[u8]]) -> Vec<u8> {
        let framed = |part: &&[u8]| [&(part.len() as u32).to_be_bytes(), *part].concat();
        parts.iter().flat_map(framed).collect()
    }

    fn host(seed: u8) -> (Ed25519KeyPair, Vec<u8>) {
        let pair = Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap();
        let key = strings(&[b"ssh-ed25519", pair.public_key().as_ref()]);
        (pair, key)
    }

    fn bind(claimed: u8, signer: u8, id: &[u8], forwarding: u8) -> Vec<u8> {
        let signature = strings(&[b"ssh-ed25519", host(signer).0.sign(id).as_ref()]);
        let fields = strings(&[SESSION_BIND, &host(claimed).1, id, &signature]);
        [vec![EXTENSION], fields, vec![forwarding]].concat()
    }

    fn sign(key: &[u8], data: &[u8]) -> Vec<u8> {
        [vec![SIGN], strings(&[key, data]), vec![0; 4]].concat()
    }

    fn login(id: &[u8], method: &[u8], last: &[&[u8]]) -> Vec<u8> {
        let (request, key) = ([b"git", &b"ssh-connection"[..], method], [b"type", &b"key"[..]]);
        let parts = [strings(&[id]), vec![50], strings(&request), vec![1], strings(&key)];
        sign(b"key", &[parts.concat(), strings(last)].concat())
    }

    fn object(key: &[u8], namespace: &[u8]) -> Vec<u8> {
        sign(key, &[SSHSIG, &strings(&[namespace, b"", b"sha512", &[7; 64]])].concat())
    }

    /// The verdict on the last message.
    fn judged(signs: bool, messages: &[&[u8]]) -> Option<Refused> {
        let signing_key = signs.then(|| Key(b"key".into()));
        let rules = Rules { host_keys: vec![Key(host(1).1)], signing_key };
        let mut filter = Filter::new(&rules);
        messages.iter().fold(None, |_, message| filter.judge(message).err())
    }

    #[test]
    fn a_login_is_signed_only_for_a_session_that_a_known_host_has_signed() {
        let (ours, plain) = (bind(1, 1, b"id", 0), login(b"id", b"publickey", &[]));
        for (messages, expected) in [
            (&[&*ours, &plain][..], None),
            (&[&ours, &login(b"id", HOST_BOUND, &[&host(1).1])], None),
            (&[&ours, &login(b"id", HOST_BOUND, &[&host(2).1])], Some(OtherPurpose)),
            (&[&ours, &login(b"another id", b"publickey", &[])], Some(OtherPurpose)),
            (&[&ours, &login(b"id", b"hostbased", &[])], Some(OtherPurpose)),
            (&[&ours, &login(b"id", b"publickey", &[b"more"])], Some(OtherPurpose)),
            (&[&ours, &sign(b"key", b"anything")], Some(OtherPurpose)),
            (&[&plain], Some(Unbound)),
            (&[&bind(2, 2, b"id", 0)], Some(OtherHost)),
            (&[&bind(1, 2, b"id", 0)], Some(OtherHost)),
            (&[&bind(1, 2, b"id", 0), &plain], Some(Unbound)),
            (&[&bind(1, 1, b"id", 1), &plain], Some(Unbound)),
            (&[&ours, &bind(2, 2, b"id", 0), &plain], Some(Unbound)),
        ] {
            assert_eq!(judged(true, messages), expected, "{messages:?}");
        }
    }

    #[test]
    fn only_gits_key_signs_and_only_for_git() {
        assert_eq!(judged(true, &[&object(b"key", b"git")]), None);
        assert_eq!(judged(false, &[&object(b"key", b"git")]), Some(NoSigning));
        assert_eq!(judged(true, &[&object(b"key", b"file")]), Some(OtherPurpose));
        assert_eq!(judged(true, &[&object(b"other key", b"git")]), Some(OtherPurpose));
    }

    #[test]
    fn every_other_request_and_every_cut_one_is_refused() {
        let ours = bind(1, 1, b"id", 0);
        for kind in 0..=u8::MAX {
            assert_eq!(judged(true, &[&[kind]]).is_none(), kind == LIST_KEYS);
        }
        for whole in [login(b"id", b"publickey", &[]), object(b"key", b"git")] {
            assert!((0..whole.len()).all(|end| judged(true, &[&ours, &whole[..end]]).is_some()));
        }
        assert!((0..ours.len()).all(|end| judged(true, &[&ours[..end]]).is_some()));
    }
}
