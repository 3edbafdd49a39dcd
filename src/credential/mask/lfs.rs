//! Keeps the token in a Git LFS batch reply out of the sandbox.
//!
//! The reply tells the client which `Authorization` to send with each transfer, and GitLab puts a
//! new token for the whole repository there. For a transfer to a host that takes git's own
//! credential, the client is told to send the placeholder instead. Transfers to other hosts keep
//! their headers, since nothing else would work there.

use std::io;

use base64::prelude::*;
use bytes::Bytes;
use http::{Response, header::CONTENT_TYPE};
use serde_json::Value;
use zeroize::Zeroizing;

use crate::{
    credential::Placeholders,
    http::pipeline::Stage,
    policy::{Foreign, Host, Permit},
};

const MEDIA_TYPE: &[u8] = b"application/vnd.git-lfs+json";
/// Clients ask about 100 objects at a time, which takes about 100 KiB.
const MAX_REPLY: usize = 8 << 20;

pub struct LfsTokens {
    host: Host,
    /// The header with which git sends the placeholder to that host.
    authorization: String,
    reply: Zeroizing<Vec<u8>>,
}

impl LfsTokens {
    /// The stage, if this is an LFS server's reply on a host for which git is set up.
    pub fn in_reply<B>(
        reply: &Response<B>,
        permit: &Permit<'_>,
        placeholders: &Placeholders,
    ) -> Option<Self> {
        let entries = || permit.destinations().iter();
        let (position, user) = entries()
            .filter(|entry| entry.inject.unavailable.is_none())
            .find_map(|entry| Some((entry.position, entry.inject.git.as_ref()?)))?;
        let media_type = reply.headers().get(CONTENT_TYPE)?.as_bytes().get(..MEDIA_TYPE.len())?;
        // `foreign: allow` is the way out for a server whose transfers take only its own token.
        let is_wanted =
            entries().any(|entry| entry.fits() && entry.inject.foreign == Foreign::Allow);
        if !media_type.eq_ignore_ascii_case(MEDIA_TYPE) || !reply.status().is_success() || is_wanted
        {
            return None;
        }
        let pair = format!("{user}:{}", placeholders.text(position));
        Some(Self {
            host: permit.target().host.clone(),
            authorization: format!("Basic {}", BASE64_STANDARD.encode(pair)),
            reply: Zeroizing::default(),
        })
    }

    fn replace_in(&self, action: &mut Value) {
        let href = action["href"].as_str().and_then(|href| url::Url::parse(href).ok());
        let host = href.and_then(|href| Host::parse(href.host_str()?).ok());
        if host.is_some_and(|host| host != self.host) {
            return;
        }
        let headers = action.get_mut("header").and_then(Value::as_object_mut).into_iter().flatten();
        for (_, value) in headers.filter(|(name, _)| name.eq_ignore_ascii_case("authorization")) {
            *value = self.authorization.as_str().into();
        }
    }
}

impl Stage for LfsTokens {
    fn push(&mut self, piece: Bytes) -> io::Result<Bytes> {
        if self.reply.len() + piece.len() > MAX_REPLY {
            return Err(io::Error::other("a Git LFS reply is over 8 MiB"));
        }
        self.reply.extend_from_slice(&piece);
        Ok(Bytes::new())
    }

    fn finish(&mut self) -> io::Result<Bytes> {
        if self.reply.trim_ascii().is_empty() {
            return Ok(Bytes::new());
        }
        let mut reply: Value = serde_json::from_slice(&self.reply)
            .map_err(|_| io::Error::other("a Git LFS reply is not JSON"))?;
        let objects = reply.get_mut("objects").and_then(Value::as_array_mut).into_iter().flatten();
        let actions = objects.filter_map(|object| object.get_mut("actions")?.as_object_mut());
        actions.flatten().for_each(|(_, action)| self.replace_in(action));
        Ok(serde_json::to_vec(&reply)?.into())
    }
}
