//! `suggest`.

use super::{Scene, audit_line};
use crate::harness::{Scratch, Setup, Speaks, get};

const POLICY: &str = "
allow: [{ host: wiki.example, methods: [GET], paths: [/home] }]
deny: [ads.example]
credentials: [{ service: absent, env: ABSENT, optional: true, inject: [keyed.example] }]
";

impl Scene {
    /// Sends requests that are refused, and gives what `suggest` makes of them.
    async fn draft(&self, refused: &[&str], earlier_lines: usize) -> String {
        for request in refused {
            assert_eq!(self.send(request).await, 403, "{request}");
        }
        self.standin.audit(earlier_lines + refused.len()).await;
        self.output(&["suggest"]).await
    }

    async fn adopt(&self, draft: &str) {
        self.standin.scratch().write("draft.yaml", draft);
        self.standin.reload(&format!("include: [./draft.yaml]{POLICY}")).await.success();
    }
}

#[tokio::test]
async fn the_draft_allows_what_was_refused_and_nothing_beside_it() {
    let scene = Scene::start(Setup::policy(POLICY)).await;
    let refused = [
        "GET docs.example/guide?page=1",
        "GET docs.example/guide?page=2",
        "GET docs.example/@scope%2fname",
        "POST docs.example/search",
        "PUT wiki.example/home",
    ];
    scene.standin.raw().await.send("CONNECT db.example:5432 HTTP/1.0\r\n\r\n").await;
    let draft = scene.draft(&refused, 1).await;
    insta::assert_snapshot!(draft, @r#"
    # Drafted by `standin suggest`, to go beside the policy that was in force.
    # The sandbox chose these hosts and paths: keep only those that you trust.
    allow:
      - { host: "db.example:5432" } # 1 refused at CONNECT; add `tunnel: true` unless it is HTTP
      - host: "docs.example:443"
        methods: [GET]
        paths:
          - "/@scope%2Fname" # 1 refused
          - "/guide" # 2 refused
      - host: "docs.example:443"
        methods: [POST]
        paths:
          - "/search" # 1 refused
      - host: "wiki.example:443"
        methods: [PUT]
        paths:
          - "/home" # 1 refused
    "#);

    scene.adopt(&draft).await;
    for request in refused {
        assert_eq!(scene.send(request).await, 200, "{request}");
    }
    let mut client = scene.standin.client_of("db.example:5432", Speaks::Http1).await;
    assert_eq!(client.send(get("/")).await.status, 200);
    for request in ["POST docs.example/guide", "GET docs.example/guide/2", "PUT wiki.example/x"] {
        assert_eq!(scene.send(request).await, 403, "{request}");
    }

    scene.standin.audit(15).await;
    scene.adopt(&scene.output(&["suggest", "--hosts"]).await).await;
    assert_eq!(scene.send("DELETE docs.example/anything").await, 200);
}

#[tokio::test]
async fn a_refused_websocket_gets_both_methods_that_it_needs() {
    let scene = Scene::start(Setup::policy(POLICY)).await;
    let upgrade = async || {
        let request = get("/live").header("connection", "upgrade").header("upgrade", "websocket");
        scene.standin.client_of("wiki.example:443", Speaks::Http1).await.send(request).await.status
    };
    assert_eq!(upgrade().await, 403);
    scene.adopt(&scene.draft(&[], 1).await).await;
    assert_eq!(upgrade().await, 200);
}

#[tokio::test]
async fn a_secrets_host_a_private_address_a_denied_host_and_a_pattern_are_never_proposed() {
    let scene = Scene::start(Setup::policy(POLICY)).await;
    let long = format!("GET long.example/{}", "a".repeat(2000));
    let refused = [
        "GET keyed.example/",
        "GET ads.example/",
        "GET 127.0.0.1/",
        "GET [::1]/",
        "GET localhost/",
        "GET host.standin.internal/",
        "GET star.example/**",
        "GET star.example/a*",
        "WRITE write.example/",
        "get lower.example/",
        "TRACE trace.example/",
        "GET dots.example/a/../b",
        &long,
    ];
    let draft = scene.draft(&refused, 0).await;
    let entries: Vec<_> = draft.lines().filter(|line| !line.starts_with('#')).collect();
    assert_eq!(entries, ["allow: []"]);
    assert_eq!(draft.matches("# Left out: ").count(), refused.len() - 1, "{draft}");
    scene.adopt(&draft).await;
}

#[tokio::test]
async fn text_in_a_log_cannot_become_yaml() {
    let scratch = Scratch::new();
    let injection = "\"]\n  - \"**\"\u{85}\u{2028}\\";
    let hosts = ["**", "*.example", "${HOME}", "0.0.0.0/0", injection];
    let mut log = hosts.map(|host| audit_line("deny", host, "/")).concat();
    log += &audit_line("deny", "a.example", &format!("/{}", injection.replace('*', "x")));
    scratch.write("log", log);

    let draft = scratch.run(&["suggest", "--audit", "log"]).await.success();
    assert!(draft.contains("allow: []\n# Left out: others (5 refused)"), "{draft}");

    scratch.write("log", audit_line("deny", "a.example", "/\"],{a:\\'${HOME}\u{2028}"));
    let draft = scratch.run(&["suggest", "--audit", "log"]).await.success();
    let expected = serde_json::json!({ "allow": [{
        "host": "a.example:443", "methods": ["GET"], "paths": ["/\"],{a:\\'${HOME}%E2%80%A8"],
    }]});
    assert_eq!(serde_yaml::from_str::<serde_json::Value>(&draft).unwrap(), expected);
}
