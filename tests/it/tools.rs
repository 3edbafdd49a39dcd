//! `check`, `explain` and `policies`.

mod builtins;

use serde_json::Value;

use crate::harness::{Ran, SECRET, Setup};

fn objects(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn check_says_which_secret_goes_where_and_writes_nothing() {
    let setup = Setup::policy(
        "allow: [docs.example]\ncredentials: [{ service: api, env: API_KEY, inject: [api.example] }]",
    );
    let files = || std::fs::read_dir(setup.scratch.home()).unwrap().count();
    let before = files();
    let said = Ran::of(setup.command("check").args(["--listen", "0", "--listen", "unix:a.sock"]))
        .await
        .success();
    assert!(
        said.starts_with("secret api (from API_KEY) goes to api.example\nallows docs.example\n"),
        "{said}"
    );
    assert!(said.ends_with("no problems\n") && !said.contains(SECRET));
    assert_eq!(files(), before);
}

#[tokio::test]
async fn check_lists_every_problem_at_once_each_with_its_fix() {
    let setup = Setup::policy(
        "allow:\n  - https://docs.example/start\n  - ads.example\ndeny: [ads.example]\ncredentials:\n  \
         - { service: gone, env: GONE_KEY, inject: [api.example] }\n  \
         - { service: wide, env: API_KEY, inject: ['*.azurewebsites.net'] }\n",
    );
    setup.scratch.write("kit.yaml", include_str!("kits/coder.yaml"));
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let options = ["-p", "kit.yaml", "--listen", &address, "--upstream-ca", "none.pem", "--json"];
    let ran = Ran::of(&mut setup.env("ZAI_API_KEY", SECRET).args(&options).command("check")).await;
    assert_eq!(ran.status, Some(1));
    let found = objects(&ran.stdout);
    let expected = [
        ("error", "policy.yaml:2: this is a URL, not a host: write `docs.example`"),
        ("error", "export GONE_KEY or GONE_KEY_FILE, or run `standin secret set gone`"),
        ("warning", "pass --grant zai=zai.example"),
        ("warning", "policy.yaml:3: `ads.example` can never take effect"),
        ("warning", "other tenants' too: name your own host"),
        ("error", "none.pem"),
        ("error", "another address with --listen"),
    ];
    assert_eq!(found.len(), expected.len(), "{}", ran.stdout);
    for (found, (kind, text)) in found.iter().zip(expected) {
        assert!(
            found["kind"] == kind && found["message"].as_str().unwrap().contains(text),
            "{found}"
        );
    }
}

#[tokio::test]
async fn check_finds_what_would_stop_serve() {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let port = port.to_string();
    for (extra, options, expected) in [
        ("", &["--audit", "absent/log"][..], "cannot open the audit log"),
        ("", &["--listen", &port, "--metrics", &port], "cannot listen on"),
        ("", &["--state", "later"], "has format \"2\""),
        ("", &["--share", "keys"], "move it out of --share"),
        ("allow: ['${ALIAS}.example']", &[], "variable ALIAS: it holds a real secret"),
    ] {
        let policy = format!(
            "credentials: [{{ service: a, env: A, from: {{ file: keys/a }}, inject: [a.example] }}]\n{extra}"
        );
        let setup = Setup::policy(&policy).env("ALIAS", SECRET).args(options);
        setup.scratch.write("keys/a", SECRET);
        setup.scratch.write("later/format", "2");
        let checked = Ran::of(&mut setup.command("check")).await;
        assert!(checked.status == Some(1) && checked.stdout.contains(expected), "{checked:?}");
        let served = Ran::of(&mut setup.command("serve")).await.failure(2);
        assert!(served.contains(expected), "{served}");
    }
}

#[tokio::test]
async fn check_lists_more_problems_than_a_start_shows_and_keeps_them_text() {
    let setup = Setup::policy(&format!("allow:\n{}\"\\e[2J\": 1", "  - a b\n".repeat(40)));
    let ran = Ran::of(setup.command("check").args(["--listen", "0"])).await;
    assert!(ran.stdout.contains("\\u{1b}[2J") && !ran.stdout.contains('\x1b'), "{}", ran.stdout);
    setup.scratch.write("policy.yaml", format!("allow:\n{}", "  - a b\n".repeat(40)));
    let ran = Ran::of(setup.command("check").args(["--listen", "0"])).await;
    assert!(ran.stdout.contains("policy.yaml:41:") && ran.stdout.ends_with("40 problems\n"));
    assert!(setup.refused().await.contains("and 15 more"));
}

#[tokio::test]
async fn explain_gives_the_verdict_its_rule_and_its_status_without_any_secret() {
    let setup = Setup::policy(
        "allow:\n  - { host: wiki.example, methods: [GET], paths: ['/a/**'], id: wiki, rate: 5/min }\n  \
         - { host: 'db.example:5432', tunnel: true }\n  - 10.0.0.1\nask: [forge.example]\ndeny: [ads.example]\n\
         credentials: [{ service: api, env: KEY, from: { command: [touch, ran] }, inject: [api.example] }]",
    );
    for (request, status, expected) in [
        (
            "get https://WIKI.example/a/b?c",
            0,
            "allow GET /a/b on wiki.example:443\nrule: wiki (policy.yaml:2)\nnote: `wiki` allows at most 5 per 1m\n",
        ),
        ("POST api.example/v1", 0, "rule: api.example (policy.yaml:7)\nsecret: api\n"),
        ("CONNECT db.example:5432", 0, "allow a tunnel to db.example:5432"),
        ("CONNECT wiki.example:443", 0, "each request inside is judged"),
        ("PUT https://forge.example/", 3, "ask about PUT / on forge.example:443"),
        (
            "GET https://ads.example/",
            1,
            "deny denied_by_rule: the policy denies ads.example:443\nrule: ads.example (policy.yaml:6)",
        ),
        ("GET http://other.example:81", 1, "fix: --allow other.example:81"),
        ("POST https://wiki.example/a", 1, "deny request_not_allowed"),
        ("POST https://wiki.example/**", 1, "fix: add under allow: an entry of your own"),
        ("WRITE https://wiki.example/a", 1, "fix: add under allow: an entry of your own"),
        ("GET wss://wiki.example/a", 1, "deny request_not_allowed"),
        ("GET https://wiki.example/b/../a", 1, "deny ambiguous_request"),
        ("GET https://10.0.0.1/", 1, "deny private_address"),
    ] {
        let ran = Ran::of(setup.command("explain").args(request.split(' '))).await;
        assert!(ran.status == Some(status) && ran.stdout.contains(expected), "{request}: {ran:?}");
    }
    let json =
        Ran::of(setup.command("explain").args(["--json", "GET", "api.example"])).await.success();
    assert_eq!(objects(&json)[0]["services"][0], "api");
    assert!(!setup.scratch.path("ran").exists());
    Ran::of(setup.command("explain").args(["https://api.example/", "GET"])).await.failure(2);
}

#[tokio::test]
async fn explain_assumes_a_named_policys_key_and_looks_for_those_of_auto() {
    let explain = async |setup: Setup| {
        Ran::of(setup.command("explain").args(["POST", "https://api.openai.com/v1/responses"]))
            .await
    };
    explain(Setup::new().args(&["-p", "openai"])).await.success();
    explain(Setup::new().env("OPENAI_API_KEY", SECRET)).await.success();
    let other = explain(Setup::new().env("CLAUDE_CODE_OAUTH_TOKEN", SECRET)).await;
    assert!(
        other.status == Some(1) && other.stdout.contains("fix: export OPENAI_API_KEY"),
        "{other:?}"
    );
    assert!(explain(Setup::new()).await.failure(2).contains("no key was found"));
}

#[tokio::test]
async fn the_committed_schema_is_the_one_that_the_types_give() {
    let printed = Setup::new().scratch.run(&["policies", "--schema"]).await.success();
    let committed = include_str!("../../docs/policy.schema.json");
    assert!(printed == committed, "run: standin policies --schema > docs/policy.schema.json");
}
