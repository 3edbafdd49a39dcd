//! A token that ends early, and one that several proxies share.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::json;

use super::{echoing_api, form, oauth, reply, rotating_issuer, token_sent};
use crate::harness::{Origin, Speaks, Standin, get};

/// A second proxy of the same user, whose state folder has this name.
async fn beside(first: &Standin, name: &str, api: &Origin, issuer: &Origin) -> Standin {
    let base = first.scratch().path(".local/state");
    let setup = oauth(api, issuer, "refresh_token").env("XDG_STATE_HOME", base.to_str().unwrap());
    setup.args(&["--name", name, "--share", ".cache/standin/default"]).start().await
}

/// Answers 401 to these tokens.
async fn api_rejecting(is_rejected: fn(&str) -> bool) -> Origin {
    Origin::replying(Speaks::Http2, move |seen| {
        let is_rejected = is_rejected(seen.header("authorization").unwrap_or_default());
        reply(if is_rejected { 401 } else { 200 }, json!({}))
    })
    .await
}

async fn status(standin: &Standin, api: &Origin, key: Option<String>) -> u16 {
    let request =
        key.into_iter().fold(get("/"), |request, key| request.header("authorization", key));
    standin.client(api).await.send(request).await.outcome().0
}

#[tokio::test]
async fn a_401_brings_a_new_token_which_another_proxy_takes_over() {
    let api = api_rejecting(|key| key == "Bearer access-1").await;
    let issuer = rotating_issuer(3600).await;
    let first = oauth(&api, &issuer, "refresh_token").start().await;
    let second = beside(&first, "second", &api, &issuer).await;
    for expected in [401, 200] {
        for standin in [&first, &second] {
            assert_eq!(status(standin, &api, Some(standin.bearer())).await, expected);
        }
    }
    assert_eq!(issuer.seen().len(), 2);
}

#[tokio::test]
async fn a_401_cannot_make_standin_mint_without_end_or_for_a_request_with_no_token() {
    let (api, issued) = (api_rejecting(|_| true).await, AtomicUsize::new(0));
    let issuer = Origin::replying(Speaks::Http1, move |_| {
        reply(200, json!({ "access_token": format!("access-{}", issued.fetch_add(1, SeqCst)) }))
    })
    .await;
    let standin = oauth(&api, &issuer, "client_credentials").start().await;
    for _ in 0..10 {
        assert_eq!(status(&standin, &api, Some(standin.bearer())).await, 401);
    }
    assert_eq!(issuer.seen().len(), 3);

    let api = api_rejecting(str::is_empty).await;
    let standin = oauth(&api, &issuer, "client_credentials").start().await;
    for (key, expected) in
        [(Some(standin.bearer()), 200), (None, 401), (Some(standin.bearer()), 200)]
    {
        assert_eq!(status(&standin, &api, key).await, expected);
    }
    assert_eq!(issuer.seen().len(), 4);
}

#[tokio::test]
async fn proxies_under_other_names_share_one_refresh() {
    let (api, issuer) = (echoing_api().await, rotating_issuer(3600).await);
    let first = oauth(&api, &issuer, "refresh_token").start().await;
    let second = beside(&first, "second", &api, &issuer).await;
    let sent = tokio::join!(token_sent(&first, &api), token_sent(&second, &api));
    assert_eq!(sent, ("access-1".to_owned(), "access-1".to_owned()));
    assert_eq!(issuer.seen().len(), 1);
}

#[tokio::test]
async fn proxies_under_other_names_take_turns_with_the_newest_refresh_token() {
    let (api, issuer) = (echoing_api().await, rotating_issuer(1).await);
    let first = oauth(&api, &issuer, "refresh_token").start().await;
    assert_eq!(token_sent(&first, &api).await, "access-1");
    assert_eq!(token_sent(&beside(&first, "second", &api, &issuer).await, &api).await, "access-2");
    std::fs::remove_dir_all(first.scratch().path(".local/state/standin/second")).unwrap();
    assert_eq!(token_sent(&beside(&first, "third", &api, &issuer).await, &api).await, "access-3");
}

#[tokio::test]
async fn a_refresh_token_stored_by_version_0_1_0_is_used_under_any_name() {
    let api = echoing_api().await;
    let issuer = Origin::replying(Speaks::Http1, |seen| {
        reply(200, json!({ "access_token": format!("for-{}", form(seen)["refresh_token"]) }))
    })
    .await;
    for name in ["default", "other"] {
        let setup = oauth(&api, &issuer, "refresh_token").env("API_KEY", "first-refresh-token");
        for (file, contents) in [
            ("format", "1\n"),
            ("tokens/api-19f7c4fff0f0934b", "rotated"),
            ("tokens/api-19f7c4fff0f0934b.lock", ""),
        ] {
            setup.scratch.write(&format!(".local/state/standin/{name}/{file}"), contents);
        }
        assert_eq!(token_sent(&setup.start().await, &api).await, "for-rotated");
    }
}
