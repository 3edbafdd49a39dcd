//! A large git push. `push-rules` has it judged by `push` rules, and `push` is the same without.

use std::sync::LazyLock;

use bytes::Bytes;
use serde_json::{Value, json};

use crate::origin::BULK;

pub const PATH: &str = "/app.git/git-receive-pack";
pub const CONTENT_TYPE: &str = "application/x-git-receive-pack-request";

/// One command, and a pack that fills the rest.
pub static BODY: LazyLock<Bytes> = LazyLock::new(|| {
    let command =
        format!("{} {} refs/heads/agent/a\0report-status", "0".repeat(40), "a".repeat(40));
    let mut body = format!("{:04x}{command}0000PACK", command.len() + 4).into_bytes();
    body.resize(BULK, 7);
    body.into()
});

pub fn rules() -> Value {
    json!({ "allow": ["refs/heads/agent/**"], "deny": ["refs/heads/main"] })
}
