//! What a policy says about a sign-in that the client makes by itself, in the sandbox.

use std::{path::PathBuf, sync::Arc};

use http::{Method, request::Parts};
use url::Url;

use super::{Refusal, RequestPath, overrides::ambiguous};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Login {
    pub token_url: Url,
    /// Where the browser calls the client back, on the loopback.
    pub callback_port: Option<u16>,
    /// The services whose keys are used in its place.
    pub unless: Vec<Arc<str>>,
    pub file: Option<LoginFile>,
    /// The provider's names for the two tokens, in a reply.
    pub access_field: String,
    pub refresh_field: String,
}

/// Where the client keeps its sign-in, so that it can start signed in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LoginFile {
    /// From the home folder, and inside it.
    pub path: PathBuf,
    pub template: String,
}

impl Login {
    pub fn new(token_url: Url) -> Self {
        let (access_field, refresh_field) = ("access_token".into(), "refresh_token".into());
        let (callback_port, unless, file) = Default::default();
        Self { token_url, callback_port, unless, file, access_field, refresh_field }
    }

    /// Whether a request to the endpoint's host is a call of the endpoint. Any other request that
    /// could end up there is refused, since its reply would pass with the tokens in it.
    pub fn is_called_by(&self, head: &Parts, tls: bool) -> Result<bool, Refusal> {
        let (url, path) = (&self.token_url, RequestPath::new(head.uri.path()));
        if let Some(why) = path.doubt_beside(&head.headers) {
            return Err(ambiguous(why));
        }
        if tls
            && head.method == Method::POST
            && (head.uri.path(), head.uri.query()) == (url.path(), url.query())
        {
            return Ok(true);
        }
        let own = RequestPath::new(url.path()).as_str().trim_end_matches('/').to_ascii_lowercase();
        // Frameworks route `/token/`, `/token/x` and `/token.json` to `/token`.
        let leads_there = |reading: &str| match reading.to_ascii_lowercase().strip_prefix(&own) {
            Some(rest) if own.is_empty() => rest == "/",
            Some(rest) => rest.is_empty() || rest.starts_with(['/', '.', '%']),
            None => false,
        };
        match path.readings().any(leads_there) {
            true => Err(ambiguous(&format!("tokens are given only to a POST of exactly {url}"))),
            false => Ok(false),
        }
    }
}
