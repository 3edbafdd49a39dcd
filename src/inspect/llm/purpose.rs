//! What a request to a provider is for, by its method and path.

use http::Method;

use super::uncertain;
use crate::{
    inspect::{BodyStart, Request},
    policy::{Reason, Refusal, RequestPath},
};

/// How each path ends whose reply says what it used, and the keys that limit that reply's length.
const GENERATING: [(&str, Option<&[&str]>); 13] = [
    ("/messages", Some(&["max_tokens"])),
    ("/completions", Some(&["max_tokens", "max_completion_tokens"])),
    ("/responses", Some(&["max_output_tokens"])),
    ("/responses/compact", Some(&[])),
    (":generateContent", Some(&["maxOutputTokens"])),
    (":streamGenerateContent", Some(&["maxOutputTokens"])),
    ("/converse", Some(&["maxTokens"])),
    ("/converse-stream", Some(&["maxTokens"])),
    ("/invoke", Some(&["max_tokens"])),
    ("/invoke-with-response-stream", Some(&["max_tokens"])),
    ("/embeddings", None),
    (":embedContent", None),
    (":batchEmbedContents", None),
];
const MEASURING: [&str; 4] = ["/count_tokens", "/input_tokens", ":countTokens", "/count-tokens"];
const FREE_ENDS: [&str; 4] = ["/cancel", ":cancel", "/files", "/analytics-events/events"];
const FREE_STARTS: [&str; 6] = [
    "/v1/uploads",
    "/v1/oauth/",
    "/api/oauth/",
    "/api/claude_code/",
    "/api/eval/",
    "/api/event_logging/",
];
/// Segments of the paths that have the provider run models and tools later, or from a file.
const UNSEEN: [&str; 17] = [
    "agents",
    "alpha",
    "assistants",
    "async-invoke",
    "asyncbatchembedcontent",
    "batch",
    "batches",
    "batchgeneratecontent",
    "containers",
    "environments",
    "evals",
    "fine_tuning",
    "model-invocation-job",
    "realtime",
    "sessions",
    "tasks",
    "threads",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// It runs no model and no tool.
    Free,
    /// It counts the tokens of a call without making it.
    Measuring,
    Generating(Endpoint),
    /// What it runs is not in the request. It counts as a tool of this name.
    Unseen(&'static str),
    /// It may run a model, and its reply is not known to say what that used.
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Endpoint {
    /// `None` if it has no output.
    pub(super) limit_keys: Option<&'static [&'static str]>,
    /// Its streams have their usage only if the request asks.
    pub(super) is_chat: bool,
    /// Its path asks for a stream.
    pub(super) is_stream: bool,
}

impl Purpose {
    pub fn of(request: &Request, body: &BodyStart) -> Result<Self, Refusal> {
        let head = &request.head;
        if request.is_websocket {
            return Err(Reason::WebSocketUnread.because(
                "a WebSocket's calls cannot be held to a budget, or to rules on models and tools: make them over HTTP",
            ));
        }
        let has_no_input = [Method::GET, Method::HEAD, Method::OPTIONS, Method::DELETE];
        if body.declared == Some(0) && has_no_input.contains(&head.method) {
            return Ok(Self::Free);
        }
        let parsed = RequestPath::new(head.uri.path());
        let has_parameter = parsed.as_str().contains(';').then_some("its path has a `;`");
        if let Some(why) = parsed.doubt_beside(&head.headers).or(has_parameter) {
            return Err(uncertain(why));
        }
        let path = parsed.as_str().trim_end_matches('/');
        let ends = |ends: &[&str]| ends.iter().any(|end| path.ends_with(end));
        let has_segment = |name: &&str| {
            let mut segments = parsed.readings().flat_map(|path| path.split(['/', ':']));
            segments.any(|segment| segment.eq_ignore_ascii_case(name))
        };
        let generating = GENERATING.iter().find(|(end, _)| path.ends_with(end));
        Ok(if ends(&FREE_ENDS) || FREE_STARTS.iter().any(|start| path.starts_with(start)) {
            Self::Free
        } else if path.ends_with("/messages/batches") {
            // This kind of batch carries its calls.
            Self::Other
        } else if let Some(name) = UNSEEN.into_iter().find(has_segment) {
            Self::Unseen(name)
        } else if ends(&MEASURING) {
            Self::Measuring
        } else if let Some(&(end, limit_keys)) = generating.filter(|_| head.method == Method::POST)
        {
            let (is_chat, is_stream) = (end == "/completions", end.contains("stream"));
            Self::Generating(Endpoint { limit_keys, is_chat, is_stream })
        } else {
            Self::Other
        })
    }
}
