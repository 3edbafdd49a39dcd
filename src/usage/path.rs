//! What a request's path says about a model call.

use percent_encoding::percent_decode_str;

use super::MAX_NAME;

/// The last part of the paths that run a model, after a `/` or a `:`.
const CALLS: [&str; 14] = [
    "messages",
    "completions",
    "responses",
    "compact",
    "embeddings",
    "language-model",
    "generateContent",
    "streamGenerateContent",
    "rawPredict",
    "streamRawPredict",
    "converse",
    "converse-stream",
    "invoke",
    "invoke-with-response-stream",
];

/// Whether a POST to it costs tokens, even if its reply does not say so.
pub fn is_model_call(path: &str) -> bool {
    let path = percent_decode_str(path).decode_utf8_lossy();
    let last = path.trim_end_matches('/').rsplit(['/', ':']).next().unwrap_or_default();
    CALLS.iter().any(|call| call.eq_ignore_ascii_case(last))
}

/// The model that Bedrock's `/model/NAME/converse` or Gemini's `/models/NAME:generateContent` names.
pub fn model_in_path(path: &str) -> Option<String> {
    let path = percent_decode_str(path).decode_utf8_lossy();
    let (name, _) = match path.split_once("/model/") {
        Some((_, rest)) => rest.trim_end_matches('/').rsplit_once('/')?,
        None => path.rsplit_once("/models/")?.1.rsplit_once(':')?,
    };
    (!name.is_empty()).then(|| name[..name.floor_char_boundary(MAX_NAME)].to_owned())
}
