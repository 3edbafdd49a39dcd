//! A token that ends early, and one that several proxies share.

use serde_json::json;

use super::{echoing_api, form, oauth, reply, rotating_issuer, token_sent};
use crate::harness::{Origin, Speaks, Standin};

/// A second proxy of the same user, whose state folder has this name.
async fn beside(first: &Standin, name: &str, api: &Origin, issuer: &Origin) -> Standin {
    let base = first.scratch().path(".local/state");
    let setup = oauth(api, issuer, "refresh_token").env("XDG_STATE_HOME", base.to_str().unwrap());
    setup.args(&["--name", name, "--share", ".cache/standin/default"]).start().await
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
