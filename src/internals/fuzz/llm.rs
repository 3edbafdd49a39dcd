//! The reader of requests to a model provider.

use serde_json::Value;

use crate::inspect::{
    BodyStart, Request,
    llm::{self, usage_chunk},
};

/// What passes is JSON whose model and hosted tools were all named, even for a provider that
/// ignores the case of keys. Asking for its usage changes nothing else in it.
pub fn llm_body(input: &[u8]) -> bool {
    let head = http::Request::post("/v1/chat/completions").body(()).expect("the path is valid");
    let request = Request { head: head.into_parts().0, tls: true, is_websocket: false };
    let body = BodyStart { bytes: input.to_vec().into(), is_whole: true, declared: None };
    let Ok(call) = llm::read(&request, &body) else { return false };
    // The reader skips a client's own data, which may be deeper or stranger than a `Value` takes.
    let Ok(Value::Object(mut sent)) = serde_json::from_slice(input) else { return false };
    let tools = call.tool_names();
    for (key, value) in &sent {
        if key.eq_ignore_ascii_case("model")
            && let Some(model) = value.as_str()
        {
            assert!(model.ends_with(&call.models[0]));
        } else if key.eq_ignore_ascii_case("tools") {
            let mut declared = value.as_array().into_iter().flatten();
            let has_mcp = declared.any(|tool| tool["type"] == "mcp");
            assert!(!has_mcp || tools.names().iter().any(|name| name == "mcp"));
        }
    }
    assert!(call.size.most().total() >= call.size.if_lost().output);
    if let Some(asking) = usage_chunk::request_it(&call, &mut http::HeaderMap::new()) {
        let Ok(Value::Object(mut asking)) = serde_json::from_slice(&asking) else { panic!() };
        let options = asking.remove("stream_options").expect("it has options");
        sent.remove("stream_options");
        assert!(options["include_usage"] == true && asking == sent);
    }
    true
}
