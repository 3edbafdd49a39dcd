//! All that the day's sandbox talks to over HTTP. Each service demands its real secret, and
//! carelessly repeats it in its reply.

use std::{path::PathBuf, sync::Arc};

use base64::prelude::*;
use http::{Method, Response, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{canary, model::Model};
use crate::{
    clients::registries::served,
    harness::{Body, Seen, body},
    run::upstream::status,
};

pub const CODE: &str = "code-from-the-browser";
pub const PAGE: &str = "Greetings are in lower case";
const ACCOUNT: &str = "account-1";

pub struct Services {
    pub model: Model,
    registry: PathBuf,
    grants: Mutex<Grants>,
}

/// Each grant's tokens replace those of the one before.
#[derive(Default)]
struct Grants {
    count: usize,
    has_expired: bool,
}

impl Services {
    pub fn new(registry: PathBuf) -> Arc<Self> {
        Arc::new(Self { model: Model::default(), registry, grants: Mutex::default() })
    }

    pub fn grants(&self) -> usize {
        self.grants.lock().count
    }

    pub fn expire_access_token(&self) {
        self.grants.lock().has_expired = true;
    }

    pub fn reply(&self, seen: &Seen) -> Response<Body> {
        let host = seen.uri.host().or(seen.header("host")).unwrap();
        let has =
            |name: &str| seen.header("authorization") == Some(&format!("Bearer {}", canary(name)));
        let is_signed_in = {
            let grants = self.grants.lock();
            !grants.has_expired && has(&format!("access{}", grants.count))
        };
        let mut reply = match (host, seen.uri.path()) {
            ("auth.openai.com", "/oauth/token") => self.grant(seen),
            ("chatgpt.com", _) if is_signed_in => self.chatgpt(seen),
            ("registry.example", _) if has("registry") => served(&self.registry, seen),
            ("api.acme.example", _) if has("key") => Response::new(body(canary("key"))),
            ("docs.example", _) => Response::new(body(PAGE)),
            _ => status(StatusCode::UNAUTHORIZED),
        };
        if let Some(sent) = seen.headers.get("authorization") {
            reply.headers_mut().insert("x-received", sent.clone());
        }
        println!("{} {} {}", reply.status(), seen.method, seen.uri);
        reply
    }

    /// It would trade the ID token for an API key, if Codex's request for one came through.
    fn grant(&self, seen: &Seen) -> Response<Body> {
        let (mut grants, request) = (self.grants.lock(), String::from_utf8_lossy(&seen.body));
        if request.contains("token-exchange") {
            return as_json(json!({"access_token": canary("traded")}));
        }
        let proof = match grants.count {
            0 => CODE.to_owned(),
            count => canary(&format!("refresh{count}")),
        };
        if !request.contains(&proof) {
            return status(StatusCode::UNAUTHORIZED);
        }
        *grants = Grants { count: grants.count + 1, has_expired: false };
        let token = |kind: &str| canary(&format!("{kind}{}", grants.count));
        let plan = json!({
            "chatgpt_plan_type": "plus", "chatgpt_account_id": ACCOUNT, "chatgpt_user_id": "user-1",
        });
        let claims = json!({"email": "me@example.com", "https://api.openai.com/auth": plan});
        let [head, claims] = [json!({"alg": "RS256"}), claims]
            .map(|it| BASE64_URL_SAFE_NO_PAD.encode(it.to_string()));
        as_json(json!({
            "access_token": token("access"),
            "refresh_token": token("refresh"),
            "id_token": format!("{head}.{claims}.{}", token("id")),
        }))
    }

    fn chatgpt(&self, seen: &Seen) -> Response<Body> {
        match (&seen.method, seen.uri.path()) {
            (&Method::POST, "/backend-api/codex/responses") => self.model.reply(seen),
            // Codex tries a WebSocket first.
            (_, "/backend-api/codex/responses") => status(StatusCode::UPGRADE_REQUIRED),
            (_, "/backend-api/wham/accounts/check") => as_json(json!({"accounts": [{
                "id": ACCOUNT,
                "workspace_backend_origin": "https://chatgpt.com",
                "account_routing_override": "NO_CONSTRAINT",
            }]})),
            _ => status(StatusCode::NOT_FOUND),
        }
    }
}

fn as_json(value: Value) -> Response<Body> {
    let reply = Response::builder().header("content-type", "application/json");
    reply.body(body(value.to_string())).unwrap()
}
