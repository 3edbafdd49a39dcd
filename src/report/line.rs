//! One line of the audit log. Programs read these names, so they do not change.

use std::{
    borrow::Cow,
    io::{self, BufRead, Read},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Allow,
    Deny,
    Error,
}

impl Decision {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Deny => "deny",
            Self::Error => "error",
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Line<'a> {
    /// When the request began, in RFC 3339 and UTC.
    #[serde(borrow)]
    pub time: Cow<'a, str>,
    /// These two are present only under a gateway, once the client has proved who it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<Cow<'a, str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<Cow<'a, str>>,
    pub decision: Decision,
    pub reason: Option<Cow<'a, str>>,
    pub rule: Option<Cow<'a, str>>,
    pub fix: Option<Cow<'a, str>>,
    /// This and the next three are null where a request was too malformed to have them. A tunnel
    /// has the method CONNECT and no path.
    pub method: Option<Cow<'a, str>>,
    pub host: Option<Cow<'a, str>>,
    pub port: Option<u16>,
    pub path: Option<Cow<'a, str>>,
    pub status: Option<u16>,
    pub services: Cow<'a, [Arc<str>]>,
    pub bytes_up: u64,
    pub bytes_down: u64,
    pub ms: u64,
    /// The MCP tools that the request called, where a rule had them read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<Cow<'a, str>>,
    /// The git refs that it would move, likewise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refs: Option<Cow<'a, str>>,
    /// The GraphQL operations that it would run, likewise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operations: Option<Cow<'a, str>>,
    /// This and the next five are present only for a model call that was counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<Cow<'a, str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokens_in: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokens_out: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokens_cached: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usd: Option<f64>,
    /// The provider's final count never came.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
    /// No rule named its host, and a person let it go on under `--ask`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub approved: bool,
}

/// Far above any line that standin writes. The rest of a longer one is not kept.
pub const MAX_LINE: usize = 64 << 10;

/// Adds to `text` up to a line's end, and says whether it came to one.
pub fn read_line(file: &mut impl BufRead, text: &mut Vec<u8>) -> io::Result<bool> {
    loop {
        let kept = text.len().min(MAX_LINE);
        text.truncate(kept);
        if file.by_ref().take(MAX_LINE as u64).read_until(b'\n', text)? == 0 {
            return Ok(false);
        }
        if text.ends_with(b"\n") {
            text.truncate(MAX_LINE);
            return Ok(true);
        }
    }
}
