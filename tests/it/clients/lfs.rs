//! git-lfs, against mocks that answer its batch call as GitLab and GitHub do.

use std::collections::HashMap;

use base64::prelude::*;
use bytes::Bytes;
use http::{Method, Response};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Lab, has_real_key, typed};
use crate::harness::{Origin, SECRET, Setup, Speaks, body};

/// Pushes an object, forgets it, and pulls it. Gives all that git-lfs sent and received.
/// `actions` words the batch reply's part for one object.
async fn push_and_pull(forge: &str, variable: &str, actions: fn(&str) -> Value) -> (Lab, String) {
    let stored = Mutex::new(HashMap::<String, Bytes>::new());
    let origin = Origin::replying(Speaks::Http2, move |seen| {
        let is_forge = ["github.com", "gitlab.com"].contains(&seen.uri.host().unwrap());
        let last = seen.uri.path().rsplit('/').next().unwrap();
        if is_forge && !has_real_key(seen) {
            let challenge = Response::builder().header("www-authenticate", "Basic realm=\"mock\"");
            return challenge.status(401).body(body("")).unwrap();
        }
        let reply = match (&seen.method, last) {
            (&Method::POST, "batch") => {
                let mut batch: Value = serde_json::from_slice(&seen.body).unwrap();
                let object = &mut batch["objects"][0];
                object["actions"] = actions(object["oid"].as_str().unwrap());
                object["authenticated"] = true.into();
                json!({ "objects": [object] })
            }
            (&Method::GET, oid) => return Response::new(body(stored.lock()[oid].clone())),
            (&Method::PUT, oid) => {
                stored.lock().insert(oid.to_owned(), seen.body.clone());
                json!({})
            }
            _ => json!({}),
        };
        typed("application/vnd.git-lfs+json; charset=utf-8", body(reply.to_string()))
    });
    let lab =
        Lab::start(Setup::new().args(&["-p", forge]).env(variable, SECRET), origin.await).await;
    let script = "
        git init -q app && cd app && git lfs install --local && git lfs track large
        git remote add origin git@$host:acme/app.git
        head -c 300000 /dev/urandom | tee ../original >large && git add .
        git -c user.name=agent -c user.email=agent@example.com commit -qm 'Add a large file'
        export GIT_CURL_VERBOSE=1 GIT_TRACE=1 LFS_DEBUG_HTTP=1
        git lfs push --all origin 2>&1
        rm -r large .git/lfs/objects
        git lfs pull origin 2>&1
        cmp large ../original";
    let trace = lab.run(&format!("{forge}.com"), script).await.success();
    assert!(trace.contains("\"actions\"") && !trace.contains(SECRET), "{trace}");
    (lab, trace)
}

#[tokio::test]
#[ignore = "run .ci/clients"]
async fn git_lfs_pushes_and_pulls_on_gitlab_and_never_sees_the_token_for_transfers() {
    fn token() -> String {
        BASE64_STANDARD.encode("agent:a-token-for-two-hours")
    }
    let (_, trace) = push_and_pull("gitlab", "GITLAB_TOKEN", |oid| {
        let href = format!("https://gitlab.com/acme/app.git/gitlab-lfs/objects/{oid}");
        let action =
            json!({ "href": href, "header": { "Authorization": format!("Basic {}", token()) } });
        json!({ "upload": action, "download": action })
    })
    .await;
    assert!(!trace.contains(&token()) && !trace.contains("two-hours"), "{trace}");
}

#[tokio::test]
#[ignore = "run .ci/clients"]
async fn git_lfs_pushes_and_pulls_on_githubs_other_hosts_with_what_the_batch_call_signed() {
    let (lab, _) = push_and_pull("github", "GH_TOKEN", |oid| {
        json!({
            "upload": {
                "href": format!("https://github-cloud.s3.amazonaws.com/alambic/media/1/{oid}"),
                "header": { "Authorization": "AWS4-HMAC-SHA256 signed" },
            },
            "verify": {
                "href": format!("https://lfs.github.com/acme/app/objects/{oid}/verify"),
                "header": { "Authorization": "RemoteAuth signed" },
            },
            "download": {
                "href": format!("https://github-cloud.githubusercontent.com/alambic/media/1/{oid}"),
            },
        })
    })
    .await;
    let seen = lab.origin.seen();
    let elsewhere = seen.iter().filter(|seen| seen.uri.host() != Some("github.com"));
    assert_eq!(
        Vec::from_iter(elsewhere.map(|seen| seen.header("authorization"))),
        [Some("AWS4-HMAC-SHA256 signed"), Some("RemoteAuth signed"), None]
    );
}
