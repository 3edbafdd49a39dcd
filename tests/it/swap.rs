//! Which requests get a secret, where on them, and which are refused for the keys that they carry.

mod places;

use base64::prelude::*;
use http::Response;

use crate::harness::{Corporate, Origin, SECRET, Setup, Speaks, body, get, post};

fn basic(pair: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(pair))
}

#[tokio::test]
async fn the_placeholder_is_swapped_in_all_four_pairings_of_protocols() {
    for (upstream, version) in
        [(Speaks::Http1, http::Version::HTTP_11), (Speaks::Http2, http::Version::HTTP_2)]
    {
        let origin = Origin::start(upstream).await;
        let standin = Setup::injecting(&origin, "").start().await;
        assert!(standin.placeholder().contains("standin"));
        for speaks in [Speaks::Http1, Speaks::Http2] {
            let mut client = standin.client_of(&origin.authority(), speaks).await;
            let got = client
                .send_body(post("/v1?a=%2f").header("authorization", standin.bearer()), "hi")
                .await;
            assert_eq!((got.status, got.text()), (200, "ok"));
            let seen = origin.last();
            assert_eq!(seen.header("authorization").unwrap(), format!("Bearer {SECRET}"));
            assert_eq!(
                (seen.version, seen.target(), &seen.body[..]),
                (version, "/v1?a=%2f", &b"hi"[..])
            );
        }
        assert_eq!(origin.connections(), 1, "the upstream connection is pooled");
    }
}

#[tokio::test]
async fn the_swap_reaches_any_scheme_basic_the_named_header_and_the_named_parameter() {
    let origin = Origin::start(Speaks::Http2).await;
    let standin =
        Setup::injecting(&origin, "header: X-Key, format: 'v1:%s!', query: key").start().await;
    let (mut client, placeholder) = (standin.client(&origin).await, standin.placeholder());
    type Form = fn(&str) -> String;
    let forms: [(&str, Form); 9] = [
        ("authorization", |key| key.to_owned()),
        ("authorization", |key| format!("token {key}")),
        ("authorization", |key| format!("Token token=\"{key}\"")),
        ("authorization", |key| basic(&format!("git:{key}"))),
        ("authorization", |key| basic(&format!("{key}:x-oauth-basic"))),
        ("authorization", |key| basic(&format!("{key}:"))),
        ("authorization", |key| basic(&format!("a.long.address@mail.example:{key}"))),
        ("x-key", |key| key.to_owned()),
        ("x-key", |key| format!("v1:{key}!")),
    ];
    for (name, form) in forms {
        assert_eq!(client.send(get("/").header(name, form(&placeholder))).await.status, 200);
        assert_eq!(origin.last().header(name).unwrap(), form(SECRET));
    }
    client.send(get(&format!("/a%2Fb?x=%20+&key={placeholder}&other={placeholder}"))).await;
    assert_eq!(origin.last().target(), format!("/a%2Fb?x=%20+&key={SECRET}&other={placeholder}"));
}

#[tokio::test]
async fn a_key_that_an_origin_could_read_as_part_of_another_parameter_is_not_swapped() {
    let origin = Origin::start(Speaks::Http1).await;
    for (entry, target, reason) in [
        ("", "/x?note=;key=@", "ambiguous_request"),
        ("", "/x?note=&;key=@", "ambiguous_request"),
        ("", "/x?key=@;note=", "ambiguous_request"),
        ("", "/x?note=%&key=@", "ambiguous_request"),
        ("", "/x%253Fnote=?key=@", "ambiguous_request"),
        ("", "/x?KEY=@", "misplaced_placeholder"),
        ("", "/x?key[note]=@", "misplaced_placeholder"),
        ("", "/x?key=@&+key%5B%5D=theirs", "foreign_credential"),
        (", foreign: allow", "/x?key=theirs&key=@", "ambiguous_request"),
        (", foreign: replace", "/x?note=;key=theirs&key=@", "ambiguous_request"),
    ] {
        let standin = Setup::injecting(&origin, &format!("query: key{entry}")).start().await;
        let request = get(&target.replace('@', &standin.placeholder()));
        let got = standin.client(&origin).await.send(request).await;
        assert_eq!(got.outcome(), (403, reason), "{target}");
    }
    assert_eq!(origin.connections(), 0);
}

#[tokio::test]
async fn only_the_cookie_or_field_that_the_format_names_gets_the_secret() {
    let origin = Origin::start(Speaks::Http2).await;
    let (cookie, token) = ("header: Cookie, format: 'session=%s'", "format: 'Token token=%s'");
    let (lax_cookie, lax_key) =
        (&*format!("{cookie}, foreign: allow"), "header: X-Key, foreign: allow");
    for (entry, headers, reason) in [
        (cookie, &[("cookie", "session=@")][..], ""),
        (cookie, &[("cookie", "note=@")], "foreign_credential"),
        (cookie, &[("cookie", "@")], "foreign_credential"),
        (cookie, &[("cookie", "note session=@")], "foreign_credential"),
        (cookie, &[("cookie", "note=a,session=@")], "foreign_credential"),
        (lax_cookie, &[("cookie", "theme=dark"), ("cookie", "session=@")], ""),
        (lax_cookie, &[("cookie", "note=\""), ("cookie", "session=@")], "ambiguous_request"),
        (token, &[("authorization", "Token token=\"@\"")], ""),
        (token, &[("authorization", "Bearer @")], ""),
        (token, &[("authorization", "Token note=@")], "foreign_credential"),
        (lax_key, &[("x-key", "note=\""), ("x-key", "@")], "ambiguous_request"),
        (lax_key, &[("x_key", "note"), ("x-key", "@")], "ambiguous_request"),
    ] {
        let standin = Setup::injecting(&origin, entry).start().await;
        let request = headers.iter().fold(get("/"), |request, (name, value)| {
            request.header(*name, value.replace('@', &standin.placeholder()))
        });
        let got = standin.client(&origin).await.send(request).await;
        assert_eq!(got.outcome().1, reason, "{headers:?}");
        if reason.is_empty() {
            assert!(
                origin.last().headers.values().any(|sent| sent.to_str().unwrap().contains(SECRET))
            );
        }
    }
}

#[tokio::test]
async fn a_basic_user_that_could_be_a_key_passes_if_the_entry_names_it() {
    let (origin, user) = (Origin::start(Speaks::Http1).await, "account-0123456789abcdef");
    let standin = Setup::injecting(&origin, &format!("username: {user}")).start().await;
    let sent = basic(&format!("{user}:{}", standin.placeholder()));
    standin.client(&origin).await.send(get("/").header("authorization", sent)).await;
    assert_eq!(origin.last().header("authorization").unwrap(), basic(&format!("{user}:{SECRET}")));
}

#[tokio::test]
async fn a_body_or_another_header_keeps_its_placeholder_and_a_bare_request_gets_no_secret() {
    let origin = Origin::start(Speaks::Http1).await;
    let standin = Setup::injecting(&origin, "").start().await;
    let placeholder = standin.placeholder();
    let got = standin
        .client(&origin)
        .await
        .send_body(post("/").header("x-note", &placeholder), placeholder.clone())
        .await;
    assert_eq!(got.status, 200);
    let seen = origin.last();
    assert_eq!(
        (seen.header("x-note"), &seen.body[..]),
        (Some(&*placeholder), placeholder.as_bytes())
    );
    assert_eq!(seen.header("authorization"), None);
}

#[tokio::test]
async fn always_adds_the_header_unless_the_url_is_signed_and_connection_cannot_strip_it() {
    let origin = Origin::start(Speaks::Http1).await;
    for (entry, name, expected) in [
        ("always: true", "authorization", format!("Bearer {SECRET}")),
        ("always: true, header: X-Key", "x-key", SECRET.to_owned()),
        ("always: true, header: X-Key, format: 'token %s'", "x-key", format!("token {SECRET}")),
        ("always: true, username: me", "authorization", basic(&format!("me:{SECRET}"))),
    ] {
        let standin = Setup::injecting(&origin, entry).start().await;
        let mut client = standin.client(&origin).await;
        client.send(get("/").header("connection", name)).await;
        assert_eq!(origin.last().header(name), Some(&*expected));
        client.send(get("/object?X-Amz-Signature=abc")).await;
        assert_eq!(origin.last().header(name), None);
    }
}

#[tokio::test]
async fn a_foreign_key_is_refused_alone_or_beside_the_placeholder() {
    let origin = Origin::start(Speaks::Http2).await;
    let standin = Setup::injecting(&origin, "header: X-Key, query: key").start().await;
    let (mut client, ours) = (standin.client(&origin).await, standin.placeholder());
    let (theirs, bearer) = ("sk-outsider-0123456789abcdef", standin.bearer());
    for request in [
        get("/").header("authorization", format!("Bearer {theirs}")),
        get("/").header("x-key", theirs),
        get("/").header("x_key", theirs),
        get("/").header("authorization", &bearer).header("x-key", theirs),
        get("/").header("authorization", &bearer).header("authorization", theirs),
        get("/").header("authorization", format!("Bearer {theirs}, {ours}")),
        get("/").header("authorization", format!("{bearer} {theirs}")),
        get("/").header("x-key", format!("{theirs} {ours}")),
        get("/").header("authorization", basic(&format!("{ours}:{theirs}"))),
        get("/").header("authorization", basic(&format!("{theirs}:{ours}"))),
        get("/").header("authorization", basic(&format!("{ours}:a:b"))),
        get("/").header("authorization", basic(&format!("a\nnote=:{ours}"))),
        get(&format!("/?key={theirs}")).header("authorization", &bearer),
        get(&format!("/?key={ours}&%6Bey={theirs}")),
        get(&format!("/?a=1;KEY={theirs}")),
    ] {
        let described = format!("{request:?}");
        let got = client.send(request).await;
        assert_eq!(got.outcome(), (403, "foreign_credential"), "{described}");
        assert!(!got.text().contains(theirs));
    }
    assert_eq!(origin.connections(), 0);
}

#[tokio::test]
async fn foreign_allow_passes_a_key_where_it_is_set_and_replace_takes_its_place() {
    let origin = Origin::start(Speaks::Http1).await;
    let host = origin.authority();
    let inject = format!("['{host}', {{ host: '{host}', paths: ['/jobs/**'], foreign: allow }}]");
    let standin = Setup::policy(&format!(
        "credentials: [{{ service: api, env: API_KEY, inject: {inject} }}]"
    ))
    .start()
    .await;
    let mut client = standin.client(&origin).await;
    client.send(get("/jobs/1").header("authorization", "Bearer job-token")).await;
    assert_eq!(origin.last().header("authorization"), Some("Bearer job-token"));
    let elsewhere = client.send(get("/user").header("authorization", "Bearer job-token")).await;
    assert_eq!(elsewhere.outcome(), (403, "foreign_credential"));

    let standin =
        Setup::injecting(&origin, "foreign: replace, header: X-Key, query: key").start().await;
    let request = get("/?key=theirs&a=1")
        .header("x-key", "proxy-managed")
        .header("authorization", "Bearer theirs");
    standin.client(&origin).await.send(request).await;
    let seen = origin.last();
    assert_eq!(
        (seen.header("x-key"), seen.header("authorization"), seen.target()),
        (Some(SECRET), None, "/?a=1")
    );
}

#[tokio::test]
async fn a_placeholder_bound_for_another_host_port_scheme_or_path_is_refused() {
    let origin = Origin::start(Speaks::Http1).await;
    let corporate = Corporate::before(&origin).await;
    let policy = "
        allow: [docs.example, 'api.example:*']
        credentials: [{ service: api, env: API_KEY, inject: [{ host: api.example, paths: ['/v1/**'] }] }]";
    let standin = Setup::policy(policy).args(&["--upstream-proxy", &corporate.url()]).start().await;
    let (placeholder, bearer) = (standin.placeholder(), standin.bearer());
    for (authority, speaks, request) in [
        ("docs.example:443", Speaks::Http2, get("/v1").header("authorization", &bearer)),
        (
            "docs.example:443",
            Speaks::Http1,
            get("/").header("x-anything", format!("a{placeholder}b")),
        ),
        (
            "docs.example:443",
            Speaks::Http1,
            get("/").header("authorization", basic(&format!("u:{placeholder}"))),
        ),
        ("docs.example:443", Speaks::Http1, get(&format!("/?q={placeholder}"))),
        ("docs.example:443", Speaks::Http1, get(&format!("/{}", placeholder.replace('_', "%5F")))),
        ("api.example:8443", Speaks::Http1, get("/v1").header("authorization", &bearer)),
        (
            "api.example:443",
            Speaks::Plain,
            get("http://api.example:443/v1").header("authorization", &bearer),
        ),
        ("api.example:443", Speaks::Http1, get("/v2").header("authorization", &bearer)),
    ] {
        let described = format!("{authority} {request:?}");
        let got = standin.client_of(authority, speaks).await.send(request).await;
        assert_eq!(got.outcome(), (403, "misplaced_placeholder"), "{described}");
    }
    assert_eq!(corporate.targets(), [""; 0]);

    let got = standin
        .client_of("docs.example:443", Speaks::Http1)
        .await
        .send_body(post("/"), placeholder.clone())
        .await;
    assert_eq!((got.status, &origin.last().body[..]), (200, placeholder.as_bytes()));
}

#[tokio::test]
async fn plain_http_gets_a_secret_only_by_opting_in() {
    let origin = Origin::start(Speaks::Plain).await;
    let url = format!("http://{}/", origin.authority());
    for (entry, expected) in [
        ("always: true", None),
        ("always: true, insecure_http: true", Some(format!("Bearer {SECRET}"))),
    ] {
        let standin = Setup::injecting(&origin, entry).start().await;
        assert_eq!(
            standin
                .client_of(&origin.authority(), Speaks::Plain)
                .await
                .send(get(&url))
                .await
                .status,
            200
        );
        assert_eq!(origin.last().header("authorization"), expected.as_deref());
    }
}

#[tokio::test]
async fn the_placeholder_sent_picks_among_services_that_share_a_host() {
    let origin = Origin::start(Speaks::Http2).await;
    let host = origin.authority();
    let policy = format!(
        "credentials:
          - {{ service: api, env: API_KEY, inject: ['{host}'] }}
          - {{ service: other, env: [OTHER, OTHER_TOO], prefix: sk-ant-, inject: ['{host}'] }}"
    );
    let standin = Setup::policy(&policy).env("OTHER_TOO", "second-secret").start().await;
    let other = standin.variable("OTHER").unwrap();
    assert!(other.starts_with("sk-ant-") && standin.variable("OTHER_TOO").as_ref() == Some(&other));
    let mut client = standin.client(&origin).await;
    for (placeholder, secret) in [(other, "second-secret"), (standin.placeholder(), SECRET)] {
        client.send(get("/").header("authorization", format!("Bearer {placeholder}"))).await;
        assert_eq!(origin.last().header("authorization").unwrap(), format!("Bearer {secret}"));
    }
}

#[tokio::test]
async fn a_missing_optional_secret_takes_its_variable_and_hosts_away_and_never_makes_a_tunnel() {
    let origin = Origin::start(Speaks::Http1).await;
    let corporate = Corporate::before(&origin).await;
    let policy = "
        allow: [{ host: open.example, tunnel: true }]
        credentials: [{ service: gone, env: GONE_KEY, optional: true, inject: [open.example, only.example] }]";
    let standin = Setup::policy(policy).args(&["--upstream-proxy", &corporate.url()]).start().await;
    assert_eq!(standin.variable("GONE_KEY"), None);
    let got = standin.client_of("only.example:443", Speaks::Http1).await.send(get("/")).await;
    assert_eq!(got.outcome(), (403, "host_not_allowed"));
    assert!(standin.audit(1).await[0]["fix"].as_str().unwrap().contains("export GONE_KEY"));

    let mut client = standin.client_of("open.example:443", Speaks::Http1).await;
    assert_eq!(client.send(get("/")).await.status, 200);
    assert_eq!(
        client.send(get("/").header("authorization", "Bearer any")).await.outcome(),
        (403, "secret_unavailable")
    );
    assert_eq!(origin.seen().len(), 1);
}

#[tokio::test]
async fn a_redirect_and_a_challenge_are_relayed_not_followed() {
    let origin = Origin::replying(Speaks::Http2, |seen| {
        let reply = match seen.uri.path() {
            "/moved" => {
                Response::builder().status(302).header("location", "https://elsewhere.example/")
            }
            _ => Response::builder().status(401).header("www-authenticate", "Basic realm=\"git\""),
        };
        reply.body(body("")).unwrap()
    })
    .await;
    let standin = Setup::injecting(&origin, "").start().await;
    let mut client = standin.client(&origin).await;
    let moved = client.send(get("/moved").header("authorization", standin.bearer())).await;
    assert_eq!((moved.status, moved.header("location")), (302, Some("https://elsewhere.example/")));
    let challenged = client.send(get("/private")).await;
    assert_eq!(
        (challenged.status, challenged.header("www-authenticate")),
        (401, Some("Basic realm=\"git\""))
    );
    assert_eq!(origin.seen().len(), 2);
}
