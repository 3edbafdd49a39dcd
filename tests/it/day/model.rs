//! A model that answers a prompt by having Codex run the command that the test chose for it.

use async_compression::tokio::bufread::ZstdDecoder;
use futures_util::FutureExt;
use http::Response;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use crate::harness::{Body, Seen, body};

#[derive(Default)]
pub struct Model {
    step: Mutex<Step>,
    requests: Mutex<String>,
}

#[derive(Default)]
struct Step {
    /// One word, which also names the call of the shell tool.
    prompt: String,
    command: String,
    output: Option<String>,
}

impl Model {
    pub fn plan(&self, prompt: &str, command: &str) {
        *self.step.lock() = Step { prompt: prompt.into(), command: command.into(), output: None };
    }

    /// What the planned command printed, as the model was told it.
    pub fn output(&self) -> String {
        self.step.lock().output.clone().expect("Codex has run the command")
    }

    /// The text of all requests so far.
    pub fn requests(&self) -> String {
        self.requests.lock().clone()
    }

    pub fn reply(&self, seen: &Seen) -> Response<Body> {
        let request = decoded(seen);
        self.requests.lock().push_str(&request);
        let request: Value = serde_json::from_str(&request).unwrap();
        let item = self.step.lock().answer(request["input"].as_array().unwrap());
        let events = [
            json!({"type": "response.output_item.done", "item": item}),
            json!({"type": "response.completed", "response": {"id": "r"}}),
        ];
        let stream = events.map(|event| format!("data: {event}\n\n")).concat();
        Response::builder().header("content-type", "text/event-stream").body(body(stream)).unwrap()
    }
}

impl Step {
    fn answer(&mut self, input: &[Value]) -> Value {
        let prompt = self.prompt.as_str();
        let say = |text: String| {
            let content = json!([{"type": "output_text", "text": text}]);
            json!({"type": "message", "role": "assistant", "content": content})
        };
        let is_result =
            |it: &&Value| it["type"] == "function_call_output" && it["call_id"] == prompt;
        if let Some(result) = input.iter().find(is_result) {
            self.output = result["output"].as_str().map(Into::into);
            say(finished(prompt))
        } else if input.iter().any(|item| item["content"][0]["text"] == prompt) {
            let arguments = json!({"cmd": self.command, "yield_time_ms": 30_000}).to_string();
            json!({"type": "function_call", "name": "exec_command", "call_id": prompt, "arguments": arguments})
        } else {
            say("A title".into())
        }
    }
}

/// The model's last word on a prompt.
pub fn finished(prompt: &str) -> String {
    format!("Finished: {prompt}.")
}

fn decoded(seen: &Seen) -> String {
    if seen.header("content-encoding") != Some("zstd") {
        return String::from_utf8_lossy(&seen.body).into_owned();
    }
    let mut text = String::new();
    ZstdDecoder::new(&seen.body[..]).read_to_string(&mut text).now_or_never().unwrap().unwrap();
    text
}
