//! The built-in forges' routes under `--repo` and `--push`.

use http::Request;

use super::Lab;
use crate::harness::{SECRET, Setup, Speaks};

const ELSEWHERE: &str = "request_not_allowed";
const REF: &str = "ref_not_allowed";
const DOUBT: &str = "ambiguous_request";
const BOTH: &[&str] = &["--repo", "Acme/App", "--push", "agent/**,refs/tags/try-*"];

/// Each case is a method, a target and perhaps a body, with the code that refuses it, if any.
async fn check(forge: &str, options: &[&str], cases: &[(&str, &str)]) {
    let lab = Lab::start(Setup::new().args(&["-p", forge]).args(options)).await;
    let (host, header, variable, scheme, start) = match forge {
        "github" => ("api.github.com:443", "authorization", "GH_TOKEN", "token ", ""),
        _ => ("gitlab.com:443", "private-token", "GITLAB_TOKEN", "", "/api/v4"),
    };
    let key = format!("{scheme}{}", lab.standin.variable(variable).unwrap());
    let mut client = lab.standin.client_of(host, Speaks::Http2).await;
    for (case, expected) in cases {
        let mut words = case.splitn(3, ' ');
        let [method, target, sent] = std::array::from_fn(|_| words.next().unwrap_or(""));
        // As `curl -d` labels JSON, unless a space comes first.
        let kind = if sent.starts_with(' ') { "json" } else { "x-www-form-urlencoded" };
        let request = Request::builder().method(method).uri(format!("{start}{target}"));
        let request =
            request.header(header, &key).header("content-type", format!("application/{kind}"));
        let before = lab.origin.seen().len();
        let got = client.send_body(request, sent.to_owned()).await;
        assert_eq!(got.outcome().1, *expected, "{case}: {}", got.text());
        let arrived = &lab.origin.seen()[before..];
        assert_eq!(arrived.len(), usize::from(expected.is_empty()), "{case}");
        assert!(
            arrived
                .iter()
                .all(|seen| seen.body == sent && seen.header(header).unwrap().ends_with(SECRET))
        );
    }
}

#[tokio::test]
async fn githubs_token_reaches_one_repository_and_makes_no_gist_or_key() {
    let cases = [
        ("GET /user", ""),
        ("GET /repos/ACME/app/actions/jobs/1/logs", ""),
        ("POST /repos/acme/app/issues/1/comments {}", ""),
        ("PUT /repos/acme/app/contents/a {}", ""),
        ("PUT /repos/acme/app/pulls/1/merge", ""),
        ("GET /repos/acme/other", ELSEWHERE),
        ("POST /repos/acme/app2/issues {}", ELSEWHERE),
        ("POST /repos/acme/app%2F..%2Fother/issues {}", DOUBT),
        ("POST /repos/acme/app/../other/issues {}", DOUBT),
        ("GET /search/code?q=key", ELSEWHERE),
        ("POST /gists {}", ELSEWHERE),
        ("POST /user/keys {}", ELSEWHERE),
        ("POST /user/repos {}", ELSEWHERE),
        ("POST /repos/acme/app/keys {}", ELSEWHERE),
        ("POST /repos/acme/app/forks", ELSEWHERE),
        ("POST /repos/acme/app/transfer {}", ELSEWHERE),
        ("POST /repos/acme/app/actions/runners/registration-token", ELSEWHERE),
        ("DELETE /repos/acme/app", ELSEWHERE),
        ("GET /repositories/42/pulls", ELSEWHERE),
        ("GET /repos/acme/app", ""),
        ("GET /repositories/42/pulls", ""),
        ("GET /repositories/77/pulls?page=2", ""),
        ("GET /repositories/5/pulls", ELSEWHERE),
    ];
    check("github", &BOTH[..2], &cases).await;
}

#[tokio::test]
async fn githubs_rest_api_moves_only_the_named_branches() {
    let cases = [
        (r#"PUT /repos/acme/app/contents/a/b  {"branch":"agent/a"}"#, ""),
        (r#"PUT /repos/acme/app/contents/a {"branch":"agent/a"}"#, ""),
        (r#"PUT /repos/acme/app/contents/a {"branch":"main"}"#, REF),
        ("DELETE /repos/acme/app/contents/a {}", REF),
        ("PUT /repos/acme/app/contents/a?branch=agent/a {}", REF),
        (r#"PUT /repos/acme/app/contents/a {"x":"&branch=agent/a&"}"#, DOUBT),
        (r#"PUT /repos/acme/app/contents/a {"x":{"branch":"agent/a"}}"#, REF),
        (r#"PUT /repos/acme/app/contents/a {"Branch":"agent/a"}"#, DOUBT),
        (r#"PUT /repos/acme/app/contents/a {"branch":"agent/a","br\u0061nch":"main"}"#, DOUBT),
        (r#"PUT /repos/acme/app/contents/a?branch=main {"branch":"agent/a"}"#, DOUBT),
        (r#"PUT /repos/acme/app/contents/a {"branch":"agent/../main"}"#, DOUBT),
        (r#"POST /repos/acme/app/git/refs {"ref":"refs/tags/try-1"}"#, ""),
        (r#"POST /repos/acme/app/git/refs {"ref":"refs/tags/agent/a"}"#, REF),
        ("PATCH /repos/acme/app/git/refs/heads/agent/a {}", ""),
        ("DELETE /repos/acme/app/git/refs/heads/agent%2Fa", ""),
        ("PATCH /repos/acme/app/git/refs/heads%2Fmain {}", REF),
        ("PATCH /repos/acme/app/git/refs/heads/Agent/a {}", REF),
        (r#"POST /repos/acme/app/merges {"base":"agent/a","head":"main"}"#, ""),
        (r#"POST /repos/acme/app/merges {"base":"main","head":"agent/a"}"#, REF),
        (r#"POST /repos/acme/app/pulls {"base":"main","head":"agent/a"}"#, ""),
        ("PUT /repos/acme/app/pulls/1/merge", REF),
        ("PUT /repos/acme/app/Pulls/1/%6derge", REF),
        ("PATCH /repos/acme/app/pulls/1%2Fmerge", ELSEWHERE),
        ("POST /repos/acme/app/releases {}", REF),
        ("POST /repos/acme/app/branches/main/rename {}", REF),
        ("POST /repos/acme/app/pulls?_method=PUT {}", DOUBT),
        ("PATCH /repos/acme/app {}", ELSEWHERE),
        ("POST /user/keys {}", ELSEWHERE),
    ];
    check("github", BOTH, &cases).await;
    let anywhere = [
        ("GET /search/code?q=key", ""),
        (r#"PUT /repos/acme/other/contents/a {"branch":"agent/a"}"#, ""),
        (r#"PUT /repositories/9/contents/a {"branch":"main"}"#, REF),
    ];
    check("github", &BOTH[2..], &[&cases[..], &anywhere].concat()).await;
}

#[tokio::test]
async fn gitlabs_token_is_held_to_its_project_and_branches() {
    let cases = [
        ("GET /projects/acme%2fAPP/pipelines", ""),
        ("POST /projects/acme%2Fapp/repository/branches?branch=agent%2Fa&ref=main", ""),
        ("POST /projects/acme%2Fapp/repository/branches?branch=release&ref=main", REF),
        ("PUT /projects/acme%2Fapp/repository/files/a%2Fb branch=agent/a&content=x", ""),
        ("PUT /projects/acme%2Fapp/repository/files/a?branch=main branch=agent/a", DOUBT),
        (r#"POST /projects/acme%2Fapp/repository/commits  {"branch":"main"}"#, REF),
        ("DELETE /projects/acme%2Fapp/repository/branches/agent%2Fa", ""),
        ("DELETE /projects/acme%2Fapp/repository/branches/main", REF),
        ("POST /projects/acme%2Fapp/repository/tags tag_name=v1", REF),
        ("PUT /projects/acme%2Fapp/merge_requests/1/merge", REF),
        ("PUT /projects/acme%2Fapp/merge_requests/1/merge.json", ELSEWHERE),
        ("POST /projects/acme%2Fapp/merge_requests/1/notes body=Please+/merge", ""),
        ("POST /projects/acme%2Fapp/merge_requests/1/notes body=Done%0A/merge", ELSEWHERE),
        (r#"PUT /projects/acme%2Fapp/issues/1  {"description":"\/move acme/other"}"#, ELSEWHERE),
        ("POST /projects/acme%2Fapp/issues _method=DELETE", DOUBT),
        ("POST /projects/acme%2Fapp/access_tokens", ELSEWHERE),
        ("POST /projects/1/protected_branches/git-receive-pack", ELSEWHERE),
        ("POST /user/keys", ELSEWHERE),
        ("POST /snippets", ELSEWHERE),
    ];
    check("gitlab", &BOTH[2..], &cases).await;
    let elsewhere = [
        ("POST /projects/acme%2Fapp%2Fsub/issues", ELSEWHERE),
        ("GET /projects", ELSEWHERE),
        ("POST /projects/42/issues", ELSEWHERE),
        ("GET /projects/acme%2Fapp", ""),
        (r#"POST /projects/42/merge_requests  {"target_project_id":42}"#, ""),
        (r#"POST /projects/42/merge_requests  {"target_project_id":5}"#, ELSEWHERE),
    ];
    check("gitlab", BOTH, &[&cases[..], &elsewhere].concat()).await;
}
