//! Real git, curl and Python, holding only a placeholder and the share folder's variables.

use std::{process::Stdio, sync::Arc};

use base64::prelude::*;
use http::Response;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use crate::{
    harness::{Body, Corporate, Origin, Ran, SECRET, Scratch, Seen, Setup, Speaks, body, post},
    masking::{decoder, encode},
};

/// `git http-backend`, for whoever has the real key.
pub fn backend(server: &Scratch, seen: &Seen) -> Response<Body> {
    let expected = format!("Basic {}", BASE64_STANDARD.encode(format!("x-access-token:{SECRET}")));
    if seen.header("authorization") != Some(&expected) {
        return Response::builder()
            .status(401)
            .header("www-authenticate", "Basic realm=\"git\"")
            .body(body(""))
            .unwrap();
    }
    public_backend(server, seen)
}

pub fn public_backend(server: &Scratch, seen: &Seen) -> Response<Body> {
    let mut command = server.command("git");
    command.arg("http-backend").env("GIT_PROJECT_ROOT", server.home()).envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REMOTE_USER", "agent"),
        ("REQUEST_METHOD", seen.method.as_str()),
        ("PATH_INFO", seen.uri.path()),
        ("QUERY_STRING", seen.uri.query().unwrap_or("")),
        ("CONTENT_TYPE", seen.header("content-type").unwrap_or("")),
        ("HTTP_CONTENT_ENCODING", seen.header("content-encoding").unwrap_or("")),
    ]);
    let request = std::fs::File::open(server.write("request", &seen.body)).unwrap();
    let output =
        command.stdin(request).stderr(Stdio::inherit()).as_std_mut().output().unwrap().stdout;
    let end = memchr::memmem::find(&output, b"\r\n\r\n").unwrap();
    let headers =
        str::from_utf8(&output[..end]).unwrap().lines().filter_map(|line| line.split_once(": "));
    headers
        .fold(Response::builder(), |reply, (name, value)| reply.header(name, value))
        .body(body(output[end + 4..].to_vec()))
        .unwrap()
}

#[tokio::test]
async fn git_clones_and_pushes() {
    let server = Arc::new(Scratch::new());
    Ran::of(server.command("git").args(["init", "--bare", "-b", "main", "team.git"]))
        .await
        .success();
    let repositories = server.clone();
    let origin = Origin::replying(Speaks::Http1, move |seen| backend(&repositories, seen)).await;
    let corporate = Corporate::before(&origin).await;
    let policy = "credentials: [{ service: forge, env: API_KEY, inject: [{ host: forge.example, git: x-access-token }] }]";
    let standin = Setup::policy(policy).args(&["--upstream-proxy", &corporate.url()]).start().await;

    let script = "
        git clone -q https://forge.example/team.git first && cd first
        head -c 3000000 /dev/urandom > large && git add large
        git -c user.name=agent -c user.email=agent@example.com commit -qm 'Add a large file'
        git push -q origin HEAD:main && cd ..
        git clone -q git@forge.example:team.git second && cmp first/large second/large";
    standin.sandbox(script).await.success();
    let log = Ran::of(server.command("git").args(["-C", "team.git", "log", "--format=%s", "main"]))
        .await
        .success();
    assert_eq!(log, "Add a large file\n");
    assert_eq!(origin.seen()[0].header("authorization"), None, "git first asks with no key");
    assert!(
        origin.seen().iter().any(|seen| seen.header("transfer-encoding") == Some("chunked")
            && seen.body.len() > 3_000_000)
    );
}

#[tokio::test]
async fn the_token_in_an_lfs_batch_reply_gives_way_to_the_placeholder_on_gits_own_host() {
    let mirror = |seen: &Seen| {
        let reply = Response::builder().header("content-type", "application/vnd.git-lfs+json");
        let coding = seen.header("content-encoding").unwrap_or("identity");
        reply.header("content-encoding", coding).body(body(seen.body.clone())).unwrap()
    };
    let origin = Origin::replying(Speaks::Http1, mirror).await;
    let batch = |on_own_host: &str| {
        let action = |host, key| json!({ "href": format!("https://{host}/o"), "header": { "authorization": key } });
        let actions = json!({
            "upload": action("LOCALHOST", on_own_host),
            "verify": action("store.example", "Signed once"),
        });
        json!({ "objects": [{ "oid": "1", "size": 1, "actions": actions }] })
    };
    let sent = batch("Basic real").to_string();
    let standin = Setup::injecting(&origin, "git: oauth2").start().await;
    let pair = BASE64_STANDARD.encode(format!("oauth2:{}", standin.placeholder()));
    let mut client = standin.client(&origin).await;
    let got = client.send_body(post("/batch"), sent.clone()).await;
    assert_eq!(serde_json::from_str::<Value>(got.text()).unwrap(), batch(&format!("Basic {pair}")));

    let coded = encode("gzip", sent.as_bytes()).await;
    let compressed =
        client.send_body(post("/batch").header("content-encoding", "gzip"), coded).await;
    let mut text = String::new();
    decoder("gzip", &compressed.body[..]).read_to_string(&mut text).await.unwrap();
    assert_eq!(text, got.text());

    let unreadable = client.begin(post("/batch"), body(format!("{sent},"))).await.unwrap();
    assert!(unreadable.into_body().frame().await.unwrap().is_err());

    let standin = Setup::injecting(&origin, "git: oauth2, foreign: allow").start().await;
    let got = standin.client(&origin).await.send_body(post("/batch"), sent.clone()).await;
    assert_eq!(got.text(), sent);
}

#[tokio::test]
async fn curl_and_a_strict_python_need_no_other_step() {
    let origin = Origin::start(Speaks::Http2).await;
    let (standin, host) = (Setup::injecting(&origin, "").start().await, origin.authority());
    let script = format!(
        r#"curl -sS -H "Authorization: Bearer $API_KEY" https://{host}/
python3 - <<'END'
import os, ssl, urllib.request
strict = ssl.create_default_context()
strict.verify_flags |= ssl.VERIFY_X509_STRICT
request = urllib.request.Request("https://{host}/", headers={{"Authorization": "Bearer " + os.environ["API_KEY"]}})
print(urllib.request.urlopen(request, context=strict).read().decode())
END"#
    );
    assert_eq!(standin.sandbox(&script).await.success(), "okok\n");
    assert!(
        origin
            .seen()
            .iter()
            .all(|seen| seen.header("authorization") == Some(&format!("Bearer {SECRET}")))
    );
}
