//! A client that signs in by itself, and gets only placeholders.

mod agents;
mod mcp;

use std::{
    collections::HashMap,
    os::unix::fs::symlink,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use base64::prelude::*;
use futures_util::future::join_all;
use http::Response;
use serde_json::{Value, json};
use url::form_urlencoded;

use super::{echoing_api, reply};
use crate::harness::{Got, Origin, Setup, Speaks, Standin, body, get, post};

/// Every real token has this in it.
const REAL: &str = "real-canary";
const CLAIMS: &str = r#"{"email":"me@work.example"}"#;
const BY_CODE: Fields = &[("grant_type", "authorization_code"), ("code", "good")];
const DEVICE_GRANT: (&str, &str) = ("grant_type", "urn:ietf:params:oauth:grant-type:device_code");
const FOREIGN: (u16, &str) = (403, "foreign_credential");
const SIGNED_OUT: (u16, &str) = (401, "secret_unavailable");

type Fields<'a> = &'a [(&'a str, &'a str)];
type Tokens = HashMap<String, String>;

#[derive(Clone, Copy)]
enum Format {
    Json,
    Form,
}

impl Format {
    fn media_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Form => "application/x-www-form-urlencoded",
        }
    }

    fn write(self, fields: Fields) -> String {
        match self {
            Self::Json => json!(HashMap::<_, _>::from_iter(fields.iter().copied())).to_string(),
            Self::Form => {
                form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
            }
        }
    }

    fn read(self, body: &[u8]) -> Tokens {
        match self {
            Self::Json => serde_json::from_slice(body).unwrap(),
            Self::Form => form_urlencoded::parse(body).into_owned().collect(),
        }
    }
}

/// A token endpoint that takes each refresh token once, and the API that its tokens are for.
struct Provider {
    issuer: Origin,
    api: Origin,
    format: Format,
}

impl Provider {
    async fn start(format: Format) -> Self {
        let issued = AtomicUsize::new(0);
        let issuer = Origin::replying(Speaks::Http2, move |seen| {
            let asked = format.read(&seen.body);
            let answer = |status, fields: Fields| {
                let head = Response::builder().status(status).header("set-cookie", REAL);
                head.body(body(format.write(fields))).unwrap()
            };
            let newest = format!("{REAL}-refresh-{}", issued.load(SeqCst));
            if asked.get("refresh_token").is_some_and(|token| *token != newest) {
                return answer(400, &[("error", "invalid_grant")]);
            }
            if asked.get("device_code").is_some_and(|code| code == "waiting") {
                return answer(400, &[("error", "authorization_pending")]);
            }
            let n = issued.fetch_add(1, SeqCst) + 1;
            let id = format!("e30.{}.{REAL}-signature", BASE64_URL_SAFE_NO_PAD.encode(CLAIMS));
            let fields = [
                ("access_token", &*format!("{REAL}-access-{n}")),
                ("refresh_token", &format!("{REAL}-refresh-{n}")),
                ("id_token", &id),
                ("api_key", &format!("{REAL}-key")),
                ("expires_in", "3600"),
            ];
            answer(200, &fields)
        });
        Self { issuer: issuer.await, api: echoing_api().await, format }
    }

    fn setup(&self) -> Setup {
        let (issuer, api) = (self.issuer.authority(), self.api.authority());
        Setup::policy(&format!(
            "credentials: [{{ service: coder, login: {{ token_url: 'https://{issuer}/token' }}, inject: ['{api}'] }}]"
        ))
    }

    async fn call_at(&self, standin: &Standin, path: &str, fields: Fields<'_>) -> Got {
        let request = post(path).header("content-type", self.format.media_type());
        let mut client = standin.client(&self.issuer).await;
        let got = client.send_body(request, self.format.write(fields)).await;
        assert!(!format!("{got:?}").contains(REAL), "{got:?}");
        got
    }

    async fn call(&self, standin: &Standin, fields: Fields<'_>) -> Got {
        self.call_at(standin, "/token", fields).await
    }

    async fn tokens(&self, standin: &Standin, fields: Fields<'_>) -> Tokens {
        let got = self.call(standin, fields).await;
        assert_eq!(got.status, 200, "{got:?}");
        assert_eq!(got.header("content-type"), Some(self.format.media_type()));
        self.format.read(&got.body)
    }

    async fn use_api(&self, standin: &Standin, token: &str) -> Got {
        let request = get("/").header("authorization", format!("Bearer {token}"));
        standin.client(&self.api).await.send(request).await
    }

    /// The access placeholder must become the `n`th token, and its echo be masked.
    async fn assert_swapped(&self, standin: &Standin, tokens: &Tokens, n: usize) {
        let got = self.use_api(standin, &tokens["access_token"]).await;
        assert_eq!((got.status, got.text().trim_end_matches('*')), (200, "Bearer "));
        let real = format!("Bearer {REAL}-access-{n}");
        assert_eq!(self.api.last().header("authorization"), Some(&*real));
    }
}

fn refresh(token: &str) -> [(&str, &str); 2] {
    [("grant_type", "refresh_token"), ("refresh_token", token)]
}

#[tokio::test]
async fn a_sign_in_by_code_or_device_hands_out_only_placeholders() {
    for format in [Format::Json, Format::Form] {
        for grant in [BY_CODE, &[DEVICE_GRANT, ("device_code", "approved")]] {
            let provider = Provider::start(format).await;
            let standin = provider.setup().start().await;
            let early = provider.call(&standin, &[DEVICE_GRANT, ("device_code", "waiting")]).await;
            assert_eq!(early.outcome(), (400, ""));
            assert_eq!(format.read(&early.body)["error"], "authorization_pending");

            let tokens = provider.tokens(&standin, grant).await;
            assert_eq!(tokens["expires_in"], "3600");
            let decoded = |part| String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(part).unwrap());
            let id = Vec::from_iter(tokens["id_token"].split('.').map(|it| decoded(it).unwrap()));
            assert!(id[1] == CLAIMS && id[2].contains("standin"), "{id:?}");
            provider.assert_swapped(&standin, &tokens, 1).await;

            let renewed = provider.tokens(&standin, &refresh(&tokens["refresh_token"])).await;
            assert_eq!(renewed, tokens);
            provider.assert_swapped(&standin, &tokens, 2).await;
            let written = format!("{:?}{}", standin.audit(5).await, standin.log());
            assert!(!(written + &standin.shared("env")).contains(REAL));
        }
    }
}

#[tokio::test]
async fn a_second_sign_in_a_foreign_refresh_token_and_a_grant_that_mints_a_key_are_refused() {
    for format in [Format::Json, Format::Form] {
        let provider = Provider::start(format).await;
        let standin = provider.setup().start().await;
        let exchange = [("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange")];
        let never: [Fields; 3] =
            [&exchange, &[("grant_type", "client_credentials")], &refresh("an-outsiders")];
        for fields in never {
            assert_eq!(provider.call(&standin, fields).await.outcome(), FOREIGN, "{fields:?}");
        }
        let tokens = provider.tokens(&standin, BY_CODE).await;
        let (access, own) = (&*tokens["access_token"], &*tokens["refresh_token"]);
        let with_ours: [Fields; 2] = [&[exchange[0], ("refresh_token", own)], &refresh(access)];
        for fields in never.into_iter().chain(with_ours) {
            assert_eq!(provider.call(&standin, fields).await.outcome(), FOREIGN, "{fields:?}");
        }
        let second = provider.call(&standin, BY_CODE).await;
        assert_eq!(second.outcome(), FOREIGN);
        assert!(second.text().contains("standin logout coder"), "{second:?}");
        for token in [own, &tokens["id_token"], "an-outsiders"] {
            assert_eq!(provider.use_api(&standin, token).await.outcome(), FOREIGN);
        }
        assert_eq!((provider.issuer.seen().len(), provider.api.seen().len()), (1, 0));
    }
}

#[tokio::test]
async fn a_call_that_the_endpoint_could_read_another_way_is_refused() {
    let provider = Provider::start(Format::Form).await;
    let setup = provider.setup().args(&["--allow", &provider.issuer.authority()]);
    let standin = setup.start().await;
    let ambiguous = |got: Got| assert_eq!(got.outcome().1, "ambiguous_request", "{got:?}");
    for path in ["/token/", "/Token", "/token.json", "/%74oken", "//token", "/token?code=x"] {
        ambiguous(provider.call_at(&standin, path, BY_CODE).await);
    }
    for name in ["grant_type", "Grant_Type"] {
        ambiguous(provider.call(&standin, &[BY_CODE[0], (name, "client_credentials")]).await);
    }
    ambiguous(provider.call(&standin, &[BY_CODE[0], ("code", &"x".repeat(64 << 10))]).await);
    assert!(provider.issuer.seen().is_empty());
}

#[tokio::test]
async fn a_reply_that_cannot_be_rewritten_does_not_pass() {
    let replies = [
        format!("<p>Your token is {REAL}</p>"),
        format!(r#"{{"access_token":"{REAL}""#),
        json!([{ "access_token": REAL }]).to_string(),
        json!({ "data": { "access_token": REAL } }).to_string(),
        json!({ "access_token": [REAL] }).to_string(),
        json!({ "access_token": format!("{REAL}\r\nx: y") }).to_string(),
    ];
    let (count, next) = (replies.len(), AtomicUsize::new(0));
    let issuer = Origin::replying(Speaks::Http1, move |_| {
        Response::new(body(replies[next.fetch_add(1, SeqCst)].clone()))
    });
    let provider = Provider { issuer: issuer.await, ..Provider::start(Format::Form).await };
    let standin = provider.setup().start().await;
    for nth in 0..count {
        let got = provider.call(&standin, BY_CODE).await;
        assert_eq!(got.outcome(), (502, "unscannable_reply"), "reply {nth}");
    }
    assert!(!standin.log().contains(REAL));
    standin.scratch().run(&["logout", "coder"]).await.failure(1);
}

#[tokio::test]
async fn two_proxies_at_once_survive_a_rotating_refresh_token() {
    let provider = Provider::start(Format::Json).await;
    let first = provider.setup().start().await;
    let state = first.scratch().path(".local/state");
    let second = provider.setup().env("XDG_STATE_HOME", state.to_str().unwrap());
    // The harness looks for the CA under the default name.
    std::fs::create_dir_all(second.scratch.path(".cache/standin")).unwrap();
    symlink("second", second.scratch.path(".cache/standin/default")).unwrap();
    let second = second.args(&["--name", "second"]).start().await;

    let tokens = provider.tokens(&first, BY_CODE).await;
    let (both, fields) = ([&first, &second], refresh(&tokens["refresh_token"]));
    for _ in 0..3 {
        let calls = both.iter().cycle().take(6).map(|standin| provider.tokens(standin, &fields));
        assert!(join_all(calls).await.iter().all(|renewed| *renewed == tokens));
        for standin in both {
            provider.assert_swapped(standin, &tokens, provider.issuer.seen().len()).await;
        }
    }
    assert!(provider.issuer.seen().len() > 3);
}

#[tokio::test]
async fn placeholders_outlast_a_restart_and_stop_working_at_logout() {
    let provider = Provider::start(Format::Form).await;
    let standin = provider.setup().start().await;
    let tokens = provider.tokens(&standin, BY_CODE).await;
    let (standin, fields) = (standin.stop().await.start().await, refresh(&tokens["refresh_token"]));
    provider.assert_swapped(&standin, &tokens, 1).await;
    provider.tokens(&standin, &fields).await;

    let host = standin.scratch();
    assert_eq!(host.run(&["secret", "ls"]).await.success(), "coder (sign-in)\n");
    let listed = host.run(&["secret", "ls", "--json"]).await.success();
    let listed: Value = serde_json::from_str(&listed).unwrap();
    assert_eq!(listed, json!({ "service": "coder", "login": true }));
    assert_eq!(host.run(&["logout", "coder"]).await.success(), "forgot the sign-in of coder\n");
    assert!(host.run(&["logout", "coder"]).await.failure(1).contains("has no sign-in"));
    assert_eq!(host.run(&["secret", "ls"]).await.stdout, "");

    assert_eq!(provider.use_api(&standin, &tokens["access_token"]).await.outcome(), SIGNED_OUT);
    assert_eq!(provider.call(&standin, &fields).await.outcome(), SIGNED_OUT);
    let tokens = provider.tokens(&standin, BY_CODE).await;
    provider.assert_swapped(&standin, &tokens, 3).await;
}

#[tokio::test]
async fn a_kits_oauth_block_is_a_login_once_granted_and_not_before() {
    let provider = Provider::start(Format::Json).await;
    let (issuer, api) = (provider.issuer.authority(), provider.api.authority());
    let kit = format!(
        "{{ schemaVersion: '2', permissions: {{ network: {{ allow: ['{issuer}', '{api}'] }} }}, \
        credentials: [{{ service: coder, oauth: {{ tokenEndpoint: {{ host: '{issuer}', path: /token }}, \
        resourceHosts: ['{api}'], passthrough: true }} }}] }}"
    );
    let setup = Setup::policy("allow: []").args(&["-p", "./coder"]);
    setup.scratch.write("coder/spec.yaml", kit);
    let standin = setup.start().await;
    assert!(standin.log().contains("pass --grant coder"), "{}", standin.log());
    assert_eq!(provider.call(&standin, BY_CODE).await.outcome(), (403, "denied_by_rule"));
    assert!(provider.issuer.seen().is_empty());

    let standin = standin.stop().await.args(&["--grant", "coder"]).start().await;
    let tokens = provider.tokens(&standin, BY_CODE).await;
    provider.assert_swapped(&standin, &tokens, 1).await;
}

#[tokio::test]
async fn standin_refreshes_for_a_client_that_has_only_a_variable() {
    let issuer = Origin::replying(Speaks::Http1, |seen| {
        let is_refresh = super::form(seen).get("refresh_token").is_some_and(|it| it == REAL);
        let (n, expires_in) = if is_refresh { (2, 3600) } else { (1, 0) };
        let access = format!("{REAL}-access-{n}");
        reply(
            200,
            json!({ "access_token": access, "refresh_token": REAL, "expires_in": expires_in }),
        )
    });
    let provider = Provider { issuer: issuer.await, ..Provider::start(Format::Form).await };
    let setup = provider.setup();
    let policy = setup.scratch.read("policy.yaml").replace("login:", "env: CODER_TOKEN, login:");
    setup.scratch.write("policy.yaml", policy);
    let standin = setup.start().await;
    let signed_in = provider.call(&standin, &[BY_CODE[0], ("client_id", "cli")]).await;
    assert_eq!(signed_in.status, 200);
    let tokens = [("access_token".into(), standin.variable("CODER_TOKEN").unwrap())].into();
    provider.assert_swapped(&standin, &tokens, 2).await;
    assert_eq!(super::form(&provider.issuer.last())["client_id"], "cli");
}
