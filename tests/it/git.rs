//! Real git, curl and Python, holding only a placeholder and the share folder's variables.

use std::{process::Stdio, sync::Arc};

use base64::prelude::*;
use http::Response;

use crate::harness::{Body, Corporate, Origin, Ran, SECRET, Scratch, Seen, Setup, Speaks, body};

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
