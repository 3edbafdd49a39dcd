//! Gathers a call from the parts of its body.

use bytes::Bytes;

use super::{
    Call, Purpose, Size,
    walk::{Checked, MAX_NAME, Object, Reader, Value},
};

/// Of models, and of tools.
const MAX_NAMES: usize = 32;
/// They hold the conversation, in which `model` only says who spoke.
const HISTORY: [&str; 3] = ["messages", "input", "contents"];

pub struct Contents {
    purpose: Purpose,
    call: Call,
    /// The path or the top of the body names a model, so the provider does not pick one.
    has_own_model: bool,
    asks_for_usage: bool,
}

impl Contents {
    pub fn new(purpose: Purpose) -> Self {
        let size =
            if let Purpose::Generating(to) = purpose { Size::new(to) } else { <_>::default() };
        let call = Call { size, ..Call::default() };
        Self { purpose, call, has_own_model: false, asks_for_usage: false }
    }

    /// Adds the model that is asked for first.
    pub fn add_model(&mut self, name: &str) -> Checked {
        self.add_other_model(name)?;
        if !std::mem::replace(&mut self.has_own_model, true) {
            self.call.models.sort_by_key(|model| model != unprefixed(name));
        }
        Ok(())
    }

    fn add_other_model(&mut self, name: &str) -> Checked {
        self.call.tools.add_of_model(name)?;
        add_name(&mut self.call.models, unprefixed(name))
    }

    pub fn into_call(mut self, body: Bytes) -> Call {
        self.call.size.set_length(body.len());
        let has_model = match self.purpose {
            Purpose::Generating(_) => self.has_own_model,
            Purpose::Measuring => true,
            _ => !self.call.models.is_empty(),
        };
        if !has_model {
            self.call.hides_model = Some("it names no model");
        }
        let is_chat = matches!(self.purpose, Purpose::Generating(to) if to.is_chat);
        let lacks_usage = is_chat && self.call.size.is_streamed && !self.asks_for_usage;
        Call { without_usage: lacks_usage.then_some(body), ..self.call }
    }

    fn top(&mut self, top: &Object) -> Checked {
        self.asks_for_usage &= top.exact("stream_options") == Some(&Value::Object);
        if top.any("background").is_some_and(|value| *value != Value::Truth(false)) {
            self.call.hides_usage = Some("it runs in the background");
        }
        match top.any("model") {
            Some(Value::Text(name)) if top.exact("model").is_some() => self.add_model(name),
            Some(_) => Err("its `model` is not text, or is spelt in another way"),
            None => Ok(()),
        }
    }
}

impl Reader for Contents {
    fn text(&mut self, path: &[String], text: &str) -> Checked {
        let Some(key) = path.last() else { return Ok(()) };
        let is_model = matches!(key.as_str(), "model" | "models" | "modelid")
            || key.starts_with("fallback") && (key.ends_with('s') || key.ends_with("model"));
        if key == "fallbacks" && text == "default" {
            self.call.hides_model = Some("it lets the provider choose a model to fall back on");
        } else if is_model && !path.iter().any(|outer| HISTORY.contains(&outer.as_str())) {
            self.add_other_model(text)?;
        }
        self.call.size.add_text(key, text);
        self.call.tools.add_of_text(path, text)
    }

    fn object(&mut self, path: &[String], object: &Object) -> Checked {
        match path {
            [] => self.top(object)?,
            [key] if key == "streamoptions" => {
                self.asks_for_usage = object.exact("include_usage") == Some(&Value::Truth(true));
            }
            _ => {}
        }
        self.call.tools.add_of_object(path, object)?;
        if !self.call.tools.all.is_empty() {
            self.call.size.allow_for_unseen_input();
        }
        self.call.size.add_object(path, object)
    }
}

/// Gemini's bodies have a prefix that its paths have not.
fn unprefixed(model: &str) -> &str {
    model.strip_prefix("models/").unwrap_or(model)
}

/// A name goes into fixes that a person will paste, so it must mean nothing to YAML or a pattern.
pub fn add_name(names: &mut Vec<String>, name: &str) -> Checked {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:/@+~[]=".contains(&byte);
    if name.is_empty() || name.len() > MAX_NAME || !name.bytes().all(is_plain) {
        return Err("a model or a tool has no plain name");
    } else if !names.iter().any(|known| known == name) {
        names.push(name.to_owned());
    }
    if names.len() > MAX_NAMES { Err("it names over 32 models or tools") } else { Ok(()) }
}
