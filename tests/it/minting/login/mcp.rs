//! A remote MCP server's OAuth, with the Python SDK as the client.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};

use super::REAL;
use crate::{
    harness::{Corporate, Origin, Setup, Speaks},
    minting::{form, reply},
};

const POLICY: &str = "
allow: [{ host: auth.example, paths: ['/.well-known/**', /register] }]
credentials:
  - { service: tracker, login: { token_url: 'https://auth.example/token' }, inject: [mcp.example] }
";
const SERVER: &str = "https://mcp.example/mcp";

/// Both hosts. An access token serves one request, so the second takes a refresh.
async fn provider() -> Origin {
    let served = AtomicUsize::new(0);
    Origin::replying(Speaks::Http1, move |seen| {
        let access = format!("{REAL}-access-{}", served.load(SeqCst));
        let mut answer = match seen.uri.path() {
            "/mcp" if seen.header("authorization") == Some(&format!("Bearer {access}")) => {
                served.fetch_add(1, SeqCst);
                reply(200, json!({ "jsonrpc": "2.0", "id": 1, "result": {} }))
            }
            "/.well-known/oauth-protected-resource/mcp" => {
                let issuers = ["https://auth.example"];
                reply(200, json!({ "resource": SERVER, "authorization_servers": issuers }))
            }
            "/.well-known/oauth-authorization-server" => {
                let metadata = json!({
                    "issuer": "https://auth.example",
                    "authorization_endpoint": "https://auth.example/authorize",
                    "token_endpoint": "https://auth.example/token",
                    "registration_endpoint": "https://auth.example/register",
                    "response_types_supported": ["code"],
                    "code_challenge_methods_supported": ["S256"],
                });
                reply(200, metadata)
            }
            "/register" => {
                let mut client: Value = serde_json::from_slice(&seen.body).unwrap();
                client["client_id"] = "registered".into();
                reply(201, client)
            }
            "/token" => reply(
                200,
                json!({ "access_token": access, "refresh_token": REAL, "token_type": "Bearer" }),
            ),
            _ => reply(401, json!({ "error": "invalid_token" })),
        };
        let headers = answer.headers_mut();
        headers.insert("content-type", "application/json".parse().unwrap());
        headers.insert("www-authenticate", "Bearer error=\"invalid_token\"".parse().unwrap());
        answer
    })
    .await
}

#[tokio::test]
#[ignore = "needs the Python MCP SDK: .ci/secrets runs it"]
async fn the_python_sdk_signs_in_and_refreshes_without_holding_a_token() {
    let provider = provider().await;
    let corporate = Corporate::before(&provider).await;
    let standin = Setup::policy(POLICY).args(&["--upstream-proxy", &corporate.url()]).start().await;
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/mcp_sign_in.py");
    let sent = standin.sandbox(&format!("python3 '{program}' {SERVER}")).await.success();
    assert!(sent.matches("Bearer standin_").count() == 2 && !sent.contains(REAL), "{sent}");

    let calls = provider.seen().into_iter().filter(|seen| seen.uri.path() == "/token");
    let [sign_in, refresh] = &Vec::from_iter(calls.map(|seen| form(&seen)))[..] else {
        panic!("{:?}", provider.seen())
    };
    assert_eq!((&*sign_in["code"], &*refresh["refresh_token"]), ("good", REAL));
}
