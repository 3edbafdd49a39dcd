//! Finds the tools that the provider would run. Those that the client runs are not judged.
//!
//! Providers add tools all the time, so one that is not known here counts as reaching out.

use super::{
    contents::add_name,
    walk::{Checked, Object, Value},
};
use crate::policy::{Api, snake_case};

/// Stands for each picture, document or other input that the provider would fetch.
const URL_INPUT: &str = "url_input";
/// The client runs these. Each may have a date after it.
const CLIENT_TOOLS: [&str; 15] = [
    "apply_patch",
    "bash",
    "cache_point",
    "computer",
    "computer_toolset",
    "computer_use",
    "computer_use_preview",
    "custom",
    "function",
    "function_declarations",
    "local_shell",
    "memory",
    "namespace",
    "text_editor",
    "tool_spec",
];
/// The provider runs these, and they contact no host that the request chooses.
const CONTAINED_TOOLS: [&str; 9] = [
    "advisor",
    "code_execution",
    "file_search",
    "google_search",
    "google_search_retrieval",
    "image_generation",
    "tool_search",
    "tool_search_tool_bm25",
    "tool_search_tool_regex",
];
/// Keys that turn a tool on wherever they stand, folded and as they are named.
const TOOL_KEYS: [(&str, &str); 10] = [
    ("codeexecution", "code_execution"),
    ("datasources", "data_sources"),
    ("googlesearch", "google_search"),
    ("mcpservers", "mcp_servers"),
    ("networkpolicy", "network_policy"),
    ("preset", "preset"),
    ("searchparameters", "search_parameters"),
    ("systemtool", "system_tool"),
    ("urlcontext", "url_context"),
    ("websearchoptions", "web_search"),
];
/// Under these keys, a URL says where an earlier answer came from.
const SOURCES: [&str; 6] =
    ["action", "annotations", "citations", "citationscontent", "results", "sources"];
/// Inputs that the provider has already.
const NOT_FETCHED: [&str; 2] = ["data:", "https://generativelanguage.googleapis.com/v1beta/files/"];

#[derive(Debug, Default)]
pub struct Found {
    pub all: Vec<String>,
    /// The first that can contact a host of the request's choosing.
    pub reaching_out: Option<String>,
}

impl Found {
    pub fn reaching_out(name: Option<&str>) -> Self {
        let name = name.map(str::to_owned);
        Self { all: name.iter().cloned().collect(), reaching_out: name }
    }

    /// Patterns for a `tools` list that adds these tools to those that pass without a list.
    pub fn with_the_contained(&self, api: Api) -> Vec<&str> {
        let contained: &[_] = match api {
            Api::Anthropic => &["advisor", "code_execution", "tool_search*", "web_search"],
            Api::OpenAi => &["file_search", "image_generation", "tool_search"],
            Api::Gemini => &["code_execution", "google_search*"],
            Api::Bedrock => &[],
        };
        let own = self.all.iter().map(String::as_str).filter(|name| !contained.contains(name));
        own.chain(contained.iter().copied()).collect()
    }

    /// OpenRouter turns tools on by a model's name.
    pub fn add_of_model(&mut self, model: &str) -> Checked {
        let model = model.to_ascii_lowercase();
        let marks = [(":online", "online"), ("@preset/", "preset")];
        let mut found = marks.into_iter().filter(|(mark, _)| model.contains(mark));
        found.try_for_each(|(_, name)| self.add(name, false))
    }

    pub fn add_of_text(&mut self, path: &[String], text: &str) -> Checked {
        let (outer, key) = match path {
            [.., outer, key] => (outer.as_str(), key.as_str()),
            [key] => ("", key.as_str()),
            [] => return Ok(()),
        };
        if key == "tools" || key == "plugins" {
            return self.add(text, false);
        }
        let is_url = match key {
            // That of a block of content is judged with the block.
            "url" => outer != "content",
            "filedata" => text.contains(':'),
            _ => ["url", "urls", "uri", "uris"].iter().any(|end| key.ends_with(end)),
        };
        let is_named_otherwise = |key: &String| {
            matches!(key.as_str(), "tools" | "mcpservers") || SOURCES.contains(&key.as_str())
        };
        if is_url && is_fetched(text) && !path.iter().any(is_named_otherwise) {
            self.add(URL_INPUT, false)?;
        }
        Ok(())
    }

    pub fn add_of_object(&mut self, path: &[String], object: &Object) -> Checked {
        match path.last().map(String::as_str) {
            Some("tools") => self.add_declared(object)?,
            Some("plugins") => match object.exact("id") {
                Some(Value::Text(id)) => self.add(id, false)?,
                _ => return Err("a plugin has no `id`"),
            },
            // A stored prompt brings the tools that were stored with it.
            Some("prompt") if path.len() == 1 && object.any("id").is_some() => {
                self.add("prompt", false)?;
            }
            Some("content")
                if let Some(Value::Text(url)) = object.any("url")
                    && is_fetched(url)
                    && !object.kind().is_some_and(|kind| kind.ends_with("_result")) =>
            {
                self.add(URL_INPUT, false)?;
            }
            _ => {}
        }
        let mut keys = TOOL_KEYS.iter().filter(|(key, _)| object.any(key).is_some());
        keys.try_for_each(|(_, name)| self.add(name, CONTAINED_TOOLS.contains(name)))
    }

    fn add_declared(&mut self, tool: &Object) -> Checked {
        let Some(kind) = tool.kind() else {
            if tool.any("type").is_some() {
                return Err("a tool's `type` is not text, or is spelt in another way");
            } else if tool.exact("name").is_some() {
                return Ok(());
            }
            // Gemini and Bedrock name a tool by its key.
            let keys = tool.0.iter().filter(|member| member.value != Value::Nothing);
            let mut names = keys.map(|member| snake_case(&member.key));
            return names.try_for_each(|name| self.add_unless_clients(&name));
        };
        match kind {
            "tool_search" if tool.exact("execution") == Some(&Value::Text("client".into())) => {
                Ok(())
            }
            "shell" if tool.any("environment").is_none() => Ok(()),
            // A container that is named by its id may have been given a network.
            "code_interpreter" => self.add(kind, tool.any("container") == Some(&Value::Object)),
            // OpenAI's search also opens pages, unless it is told not to. Anthropic's has a date.
            "web_search" => {
                self.add(kind, tool.exact("external_web_access") == Some(&Value::Truth(false)))
            }
            _ if undated(kind) == "web_search" => self.add(kind, true),
            _ => self.add_unless_clients(kind),
        }
    }

    fn add_unless_clients(&mut self, name: &str) -> Checked {
        match CLIENT_TOOLS.contains(&undated(name)) {
            true => Ok(()),
            false => self.add(name, CONTAINED_TOOLS.contains(&undated(name))),
        }
    }

    fn add(&mut self, name: &str, is_contained: bool) -> Checked {
        add_name(&mut self.all, name)?;
        if !is_contained {
            self.reaching_out.get_or_insert_with(|| name.to_owned());
        }
        Ok(())
    }
}

fn is_fetched(url: &str) -> bool {
    !url.is_empty() && !NOT_FETCHED.iter().any(|start| url.starts_with(start))
}

fn undated(name: &str) -> &str {
    let is_date = |end: &str| end.len() == 8 && end.bytes().all(|byte| byte.is_ascii_digit());
    name.rsplit_once('_').filter(|(_, end)| is_date(end)).map_or(name, |(start, _)| start)
}
