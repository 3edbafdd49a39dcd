//! Tokens minted from a client secret, a refresh token or a GitHub App's key, and AWS signatures.

mod login;
mod renewal;

use std::{
    collections::HashMap,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::{Duration, SystemTime},
};

use base64::prelude::*;
use futures_util::future::join_all;
use http::Response;
use serde_json::{Value, json};

use crate::harness::{
    Body, Origin, SECRET, Seen, Setup, Speaks, Standin, body, eventually, get, post,
};

fn reply(status: u16, json: Value) -> Response<Body> {
    Response::builder().status(status).body(body(json.to_string())).unwrap()
}

fn form(seen: &Seen) -> HashMap<String, String> {
    url::form_urlencoded::parse(&seen.body).into_owned().collect()
}

/// Answers with the key that it was sent.
pub async fn echoing_api() -> Origin {
    Origin::replying(Speaks::Http2, |seen| {
        Response::new(body(seen.header("authorization").unwrap_or("").to_owned()))
    })
    .await
}

fn minted(api: &Origin, kind: &str) -> Setup {
    Setup::policy(&format!(
        "credentials: [{{ service: api, env: API_KEY, {kind}, inject: ['{}'] }}]",
        api.authority()
    ))
}

pub fn oauth(api: &Origin, issuer: &Origin, grant: &str) -> Setup {
    let url = format!("https://{}/token", issuer.authority());
    minted(
        api,
        &format!(
            "oauth: {{ token_url: '{url}', client_id: 'my app', grant: {grant}, scopes: [read, write] }}"
        ),
    )
}

/// The token that the API gets, which must not come back to the client.
pub async fn token_sent(standin: &Standin, api: &Origin) -> String {
    let got =
        standin.client(api).await.send(get("/").header("authorization", standin.bearer())).await;
    assert_eq!(got.text().trim_end_matches('*'), "Bearer ");
    api.last().header("authorization").unwrap()["Bearer ".len()..].to_owned()
}

/// Takes only the newest refresh token, the first being [`SECRET`].
pub async fn rotating_issuer(expires_in: u64) -> Origin {
    let issued = AtomicUsize::new(0);
    Origin::replying(Speaks::Http1, move |seen| {
        let n = issued.load(SeqCst);
        if form(seen)["refresh_token"] != if n == 0 { SECRET.to_owned() } else { format!("refresh-{n}") } {
            return reply(400, json!({ "error": "invalid_grant" }));
        }
        let n = issued.fetch_add(1, SeqCst) + 1;
        reply(200, json!({ "access_token": format!("access-{n}"), "refresh_token": format!("refresh-{n}"), "expires_in": expires_in }))
    })
    .await
}

#[tokio::test]
async fn client_credentials_mint_one_token_for_all_whichever_way_the_provider_takes_the_secret() {
    let api = echoing_api().await;
    let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("my+app:{SECRET}")));
    for (takes_basic, calls) in [(true, 1), (false, 2)] {
        let basic = basic.clone();
        let issuer = Origin::replying(Speaks::Http2, move |seen| {
            let in_body = form(seen).get("client_secret").is_some_and(|secret| secret == SECRET);
            match if takes_basic { seen.header("authorization") == Some(&basic) } else { in_body } {
                true => reply(200, json!({ "access_token": "minted", "token_type": "Bearer", "expires_in": "3600" })),
                false => reply(401, json!({ "error": "invalid_client" })),
            }
        })
        .await;
        let standin = oauth(&api, &issuer, "client_credentials").start().await;
        assert_eq!(join_all((0..10).map(|_| token_sent(&standin, &api))).await, ["minted"; 10]);
        assert_eq!(issuer.seen().len(), calls);
        let asked = form(&issuer.last());
        assert_eq!((&*asked["grant_type"], &*asked["scope"]), ("client_credentials", "read write"));

        let mut raw = standin.raw().await;
        raw.send(format!("CONNECT {} HTTP/1.1\r\n\r\n", issuer.authority())).await;
        assert!(
            raw.head().await.starts_with("HTTP/1.1 403"),
            "the sandbox cannot reach the token endpoint"
        );
    }
}

#[tokio::test]
async fn a_rotated_refresh_token_survives_a_restart_and_a_new_one_in_the_source_wins() {
    let (api, issuer) = (echoing_api().await, rotating_issuer(1).await);
    let standin = oauth(&api, &issuer, "refresh_token").start().await;
    assert_eq!(token_sent(&standin, &api).await, "access-1");
    eventually("a renewal", async || {
        (token_sent(&standin, &api).await != "access-1").then_some(())
    })
    .await;

    let issued = issuer.seen().len();
    let standin = standin.stop().await.start().await;
    assert_eq!(token_sent(&standin, &api).await, format!("access-{}", issued + 1));
    let standin = standin.stop().await.env("API_KEY", "revoked-token").start().await;
    let got =
        standin.client(&api).await.send(get("/").header("authorization", standin.bearer())).await;
    assert_eq!(
        (got.outcome(), &*form(&issuer.last())["refresh_token"]),
        ((403, "secret_unavailable"), "revoked-token")
    );
    assert!(standin.log().contains("invalid_grant: the refresh token has expired or was revoked"));
}

#[tokio::test]
async fn a_refresh_sends_the_client_secret_audience_and_resources() {
    let api = echoing_api().await;
    let basic = format!("Basic {}", BASE64_STANDARD.encode("app:client-canary"));
    for (takes_body, calls) in [(true, 1), (false, 2)] {
        let basic = basic.clone();
        let issuer = Origin::replying(Speaks::Http1, move |seen| {
            let in_body = form(seen).get("client_secret").is_some_and(|it| it == "client-canary");
            match if takes_body { in_body } else { seen.header("authorization") == Some(&basic) } {
                true => reply(200, json!({ "access_token": "minted" })),
                false => reply(401, json!({ "error": "invalid_client" })),
            }
        })
        .await;
        let kind = format!(
            "oauth: {{ token_url: 'https://{}/token', client_id: app, grant: refresh_token,
             client_secret: {{ env: APP_PROOF }}, audience: reports, resource: ['https://a.test', 'urn:b'] }}",
            issuer.authority()
        );
        assert!(minted(&api, &kind).refused().await.contains("export APP_PROOF"));
        let standin = minted(&api, &kind).env("APP_PROOF", "client-canary").start().await;
        assert_eq!(token_sent(&standin, &api).await, "minted");
        assert_eq!((issuer.seen().len(), &*form(&issuer.last())["refresh_token"]), (calls, SECRET));
        let purpose = b"&audience=reports&resource=https%3A%2F%2Fa.test&resource=urn%3Ab";
        assert!(issuer.last().body.ends_with(purpose));
    }
}

#[tokio::test]
async fn a_github_app_gets_a_token_limited_to_its_repositories_and_permissions() {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
    let public = aws_lc_rs::signature::UnparsedPublicKey::new(
        &aws_lc_rs::signature::RSA_PKCS1_2048_8192_SHA256,
        key.public_key_raw().to_vec(),
    );
    let expires_at =
        humantime::format_rfc3339_seconds(SystemTime::now() + Duration::from_secs(3600))
            .to_string();
    let github = Origin::replying(Speaks::Http2, move |_| {
        reply(201, json!({ "token": "ghs_minted", "expires_at": expires_at }))
    })
    .await;
    let api = echoing_api().await;
    let app = format!(
        "from: {{ file: app.pem }}, github_app: {{ app_id: 12, installation_id: 34, repositories: [site],
         permissions: {{ contents: read }}, api_url: 'https://{}/api/v3/' }}",
        github.authority()
    );
    let setup = minted(&api, &app);
    setup.scratch.write("app.pem", key.serialize_pem().replace('\n', "\r\n"));
    let standin = setup.start().await;
    assert_eq!(
        [token_sent(&standin, &api).await, token_sent(&standin, &api).await],
        ["ghs_minted"; 2]
    );

    let [asked] = &github.seen()[..] else { panic!("one token serves both requests") };
    assert_eq!(asked.target(), "/api/v3/app/installations/34/access_tokens");
    let limits: Value = serde_json::from_slice(&asked.body).unwrap();
    assert_eq!(limits, json!({ "repositories": ["site"], "permissions": { "contents": "read" } }));
    let (signed, signature) =
        asked.header("authorization").unwrap()["Bearer ".len()..].rsplit_once('.').unwrap();
    let decode = |part| BASE64_URL_SAFE_NO_PAD.decode(part).unwrap();
    public.verify(signed.as_bytes(), &decode(signature)).unwrap();
    let claims: Value = serde_json::from_slice(&decode(signed.split_once('.').unwrap().1)).unwrap();
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    assert_eq!(claims["iss"], "12");
    assert!(
        claims["iat"].as_u64().unwrap() < now
            && (now..now + 600).contains(&claims["exp"].as_u64().unwrap())
    );
}

#[tokio::test]
async fn aws_requests_are_signed_anew_for_listed_services_and_payloads_that_can_be() {
    let api = echoing_api().await;
    let policy = format!(
        "credentials: [{{ service: aws, aws: {{ services: [s3] }}, inject: ['{}'] }}]",
        api.authority()
    );
    let keys = [
        ("AWS_ACCESS_KEY_ID", "AKIAMADEUP"),
        ("AWS_SECRET_ACCESS_KEY", SECRET),
        ("AWS_SESSION_TOKEN", "session"),
    ];
    let standin = keys
        .iter()
        .fold(Setup::policy(&policy), |setup, (name, value)| setup.env(name, value))
        .start()
        .await;
    assert!(
        !standin.shared("env").contains(SECRET) && standin.variable("AWS_SESSION_TOKEN").is_none()
    );
    let id = standin.variable("AWS_ACCESS_KEY_ID").unwrap();
    let signed = |id: &str, service: &str| {
        let scope = format!("{id}/20200101/eu-west-1/{service}/aws4_request");
        post("/").header(
            "authorization",
            format!(
                "AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host;x-amz-date, Signature=00"
            ),
        )
    };
    let mut client = standin.client(&api).await;
    let got = client.send_body(signed(&id, "s3"), "payload").await;
    assert!(got.text().starts_with("AWS4-HMAC-SHA256 Credential=**********/20"), "{got:?}");
    let seen = api.last();
    assert!(seen.header("authorization").unwrap().contains(
        "/eu-west-1/s3/aws4_request, SignedHeaders=host;x-amz-date;x-amz-security-token,"
    ));
    assert_eq!(
        (seen.header("x-amz-security-token"), &seen.body[..]),
        (Some("session"), &b"payload"[..])
    );

    for (request, code, hint) in [
        (signed(&id, "sts"), "request_not_allowed", "is not allowed"),
        (
            signed(&id, "s3").header("x-amz-content-sha256", "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"),
            "request_not_allowed",
            "chunkedEncodingEnabled",
        ),
        (get(&format!("/?X-Amz-Credential={id}%2F20200101")), "request_not_allowed", "presigned"),
        (signed("AKIAOUTSIDER", "s3"), "foreign_credential", "did not issue"),
    ] {
        let got = client.send(request).await;
        assert!(got.outcome() == (403, code) && got.text().contains(hint), "{got:?}");
    }
    assert_eq!(api.seen().len(), 1);
}
