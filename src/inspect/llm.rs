//! Requests to a model provider: names the models and the provider's own tools that one uses.
//!
//! Only a request under `models`, `tools`, a budget or `standin agent` comes here. One reader knows
//! the keys of all four APIs, since a router takes several of them on one host.

mod contents;
mod purpose;
mod size;
mod tools;
pub mod usage_chunk;
mod walk;

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, header::CONTENT_TYPE};

use self::contents::Contents;
pub use self::{purpose::Purpose, size::Size};
use super::{BodyStart, Finding, Request, Unread};
use crate::{
    http::{header::list, pipeline::decode_whole},
    policy::{Protocol, Reason, Refusal, Rule},
    usage::model_in_path,
};

/// Before and after decoding. It is the most that Anthropic's API takes.
const MAX_BODY: usize = 32 << 20;

/// What a request asks of the provider.
#[derive(Debug, Default)]
pub struct Call {
    /// The one that is asked for first, then any that may stand in for it.
    pub models: Vec<String>,
    tools: tools::Found,
    /// Why it could use a model that it does not name.
    hides_model: Option<&'static str>,
    /// Why its reply would not say what it used.
    pub hides_usage: Option<&'static str>,
    /// The decoded body of a streamed chat that does not ask for its usage.
    without_usage: Option<Bytes>,
    pub size: Size,
}

pub fn read(request: &Request, body: &BodyStart) -> Result<Call, Unread> {
    let (purpose, head) = (Purpose::of(request, body)?, &request.head);
    let mut contents = Contents::new(purpose);
    match purpose {
        Purpose::Free => return Ok(Call::default()),
        Purpose::Unseen(name) => return Ok(Call::unread(Some(name))),
        Purpose::Other if is_upload(&head.headers, body)? => return Ok(Call::unread(None)),
        _ => {}
    }
    let sent = body.whole(MAX_BODY)?.ok_or_else(|| uncertain("its body is over 32 MiB"))?;
    let plain = decode_whole(&head.headers, body.bytes.slice_ref(sent), MAX_BODY)
        .map_err(|error| uncertain(&format!("its body cannot be decoded: {error}")))?;
    if !is_only_json(&head.headers, &plain) {
        return Err(uncertain("its Content-Type is not application/json in UTF-8").into());
    }
    let path = head.uri.path();
    for model in model_in_path(path).iter().map(String::as_str).chain(deployment(path)) {
        contents.add_model(model).map_err(uncertain)?;
    }
    if !plain.is_empty() {
        walk::walk(&plain, &mut contents).map_err(uncertain)?;
    }
    let mut call = contents.into_call(plain);
    if picks_fields(request) {
        call.hides_usage = Some("it picks the fields or the format of the reply");
    }
    Ok(call)
}

fn uncertain(why: &str) -> Refusal {
    Reason::AmbiguousRequest
        .because(format!("this request to a model provider cannot be judged for certain: {why}"))
        .fix("if it is well formed and not for a model, limit the `llm` entry with `paths`")
}

/// A form with a file, which no provider could take for JSON.
fn is_upload(headers: &HeaderMap, body: &BodyStart) -> Result<bool, Unread> {
    if !list(headers, CONTENT_TYPE).any(|kind| kind.starts_with("multipart/form-data")) {
        return Ok(false);
    } else if body.bytes.len() < 2 && !body.is_whole {
        return Err(Unread::NeedsBody(1));
    }
    Ok(body.bytes.starts_with(b"--"))
}

fn is_only_json(headers: &HeaderMap, body: &[u8]) -> bool {
    list(headers, CONTENT_TYPE).flat_map(|kind| kind.split(';')).all(|part| {
        match part.trim().replace('"', "").to_ascii_lowercase().as_str() {
            "" | "application/json" | "text/plain" | "charset=utf-8" => true,
            // curl's default label. With no `=`, it has no field for a reader of forms.
            "application/x-www-form-urlencoded" => !body.contains(&b'='),
            _ => false,
        }
    })
}

/// Azure goes by this name, whatever the body says.
fn deployment(path: &str) -> Option<&str> {
    path.split('/').skip_while(|segment| !segment.eq_ignore_ascii_case("deployments")).nth(1)
}

/// Google's APIs let a client leave any field out of the reply.
fn picks_fields(Request { head, .. }: &Request) -> bool {
    let mut query = url::form_urlencoded::parse(head.uri.query().unwrap_or("").as_bytes());
    head.headers.contains_key("x-goog-fieldmask")
        || query.any(|(name, value)| match name.trim_start_matches('$') {
            "fields" | "callback" => true,
            "alt" => !matches!(&*value, "sse" | "json"),
            _ => false,
        })
}

struct Names(Vec<String>);

impl Finding for Names {
    fn names(&self) -> &[String] {
        &self.0
    }
}

impl Call {
    fn unread(tool: Option<&str>) -> Self {
        let hides_model = Some("the models that it uses are not named in JSON that it carries");
        Self { tools: tools::Found::reaching_out(tool), hides_model, ..Self::default() }
    }

    pub(super) fn model_names(&self) -> Result<Arc<dyn Finding>, Refusal> {
        match self.hides_model {
            Some(why) => Err(uncertain(why)),
            None => Ok(Arc::new(Names(self.models.clone()))),
        }
    }

    pub fn tool_names(&self) -> Arc<dyn Finding> {
        Arc::new(Names(self.tools.all.clone()))
    }

    /// Refuses a tool that would carry data past the policy.
    pub(super) fn check_contained(&self, rule: &Rule) -> Result<(), Refusal> {
        let Some((tool, llm)) = self.tools.reaching_out.as_ref().zip(rule.llm) else {
            return Ok(());
        };
        let paths = rule.scope.paths.as_ref().map(|paths| {
            format!("paths: {:?}, ", paths.iter().map(|path| path.as_str()).collect::<Vec<_>>())
        });
        let fix = format!(
            "save this as tools.yaml, and add `-p tools.yaml`: allow: [{{ host: {:?}, {}llm: {{ api: {}, tools: {{ allow: {:?} }} }} }}]",
            rule.scope.host.to_string(),
            paths.unwrap_or_default(),
            llm.api.name(),
            self.tools.with_the_contained(llm.api),
        );
        let why = format!(
            "the provider's tool {tool:?} is not allowed, since it can reach hosts that the policy does not see"
        );
        Err(Reason::ProviderToolNotAllowed.because(why).by(&rule.name).fix(fix))
    }
}

/// The entry that keeps the provider's tools from reaching out, unless `tools` rules say which may.
pub(super) fn containing<'p>(rules: &[&'p Rule]) -> Option<&'p Rule> {
    let contains = |rule: &&Rule| rule.llm.is_some_and(|llm| llm.contains_tools);
    let rule = rules.iter().copied().filter(contains).min_by_key(|it| it.scope.is_bounded())?;
    let mut all = rules.iter().flat_map(|rule| &rule.name_rules);
    (!all.any(|names| names.protocol == Protocol::ProviderTool)).then_some(rule)
}

#[cfg(test)]
mod tests;
