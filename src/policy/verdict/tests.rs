use http::{HeaderMap, Uri};

use crate::{
    policy::{Action, Admission, Authority, Policy, Request, Verdict},
    source::{Draft, Selection},
};

fn policy_with(yaml: &str, selection: &Selection) -> Policy {
    let draft = Draft::from_text("test", yaml, &|_| None);
    draft.problems.check().unwrap();
    Policy::new(draft.spec(selection))
}

fn policy(yaml: &str) -> Policy {
    policy_with(yaml, &Selection::default())
}

/// `request` is `METHOD URL`, then perhaps the name of a header. The method `WS` is an upgrade.
fn verdict<'p>(policy: &'p Policy, request: &str) -> Verdict<'p> {
    let words: Vec<_> = request.split(' ').collect();
    let (url, websocket): (Uri, _) = (words[1].parse().unwrap(), words[0] == "WS");
    let tls = url.scheme_str() == Some("https");
    let target =
        Authority::parse(url.authority().unwrap().as_str(), Some(if tls { 443 } else { 80 }))
            .unwrap();
    let headers: HeaderMap =
        words[2..].iter().map(|name| (name.parse().unwrap(), "x".parse().unwrap())).collect();
    let method = &if websocket { "GET" } else { words[0] }.parse().unwrap();
    let request =
        Request { tls, method, path: url.path(), query: url.query(), headers: &headers, websocket };
    policy.decide(&target, Action::Request(request))
}

#[track_caller]
fn check(policy: &Policy, cases: &[(&str, &str)]) {
    for (request, expected) in cases {
        let outcome = match verdict(policy, request) {
            Verdict::Allow(_) => "allow",
            Verdict::Ask(_) => "ask",
            Verdict::Deny(refusal) => refusal.reason.code(),
        };
        assert_eq!(outcome, *expected, "{request}");
    }
}

#[test]
fn an_empty_policy_allows_nothing() {
    for yaml in ["allow:", "allow: []"] {
        check(&policy(yaml), &[("GET https://a.example/", "host_not_allowed")]);
    }
}

#[test]
fn hosts_match_on_label_boundaries_and_ports() {
    let policy = policy(
        "allow: [a.example, '*.b.example', '**.c.example', 'crl*.*.d.example:80', 'e.example:*', 192.0.2.0/24,
                 '[2001:db8::1]:8443']",
    );
    let (yes, no) = ("allow", "host_not_allowed");
    check(
        &policy,
        &[
            ("GET https://A.Example./", yes),
            ("GET http://a.example/", yes),
            ("GET https://a.example:8443/", no),
            ("GET https://x.a.example/", no),
            ("GET https://a.example.evil.example/", no),
            ("GET https://x.b.example/", yes),
            ("GET https://b.example/", no),
            ("GET https://xb.example/", no),
            ("GET https://y.x.b.example/", no),
            ("GET https://z.y.x.c.example/", yes),
            ("GET https://c.example/", no),
            ("GET http://crl3.eu.d.example/", yes),
            ("GET http://crl.x.eu.d.example/", no),
            ("GET https://crl3.eu.d.example/", no),
            ("GET https://e.example:1/", yes),
            ("GET https://192.0.2.7/", yes),
            ("GET https://[::ffff:192.0.2.7]/", yes),
            ("GET https://192.0.3.7/", no),
            ("GET https://[2001:db8:0::1]:8443/", yes),
        ],
    );
}

#[test]
fn deny_beats_ask_beats_allow_in_any_order() {
    let sections = [
        "allow: ['**:*']",
        "ask: [{ host: '*.example', methods: [WRITE] }]",
        "deny: [ads.example, { host: a.example, paths: ['/admin/**'] }]",
    ];
    for order in [[0, 1, 2], [2, 1, 0]] {
        check(
            &policy(&order.map(|at| sections[at]).join("\n")),
            &[
                ("GET https://a.example/", "allow"),
                ("POST https://a.example/", "ask"),
                ("PURGE https://a.example/", "ask"),
                ("WS https://a.example/", "ask"),
                ("POST https://a.example/admin", "denied_by_rule"),
                ("GET https://ads.example:8443/", "denied_by_rule"),
                ("TRACE https://a.example/", "request_not_allowed"),
            ],
        );
    }
}

#[test]
fn no_spelling_gets_past_a_denied_path_or_method() {
    let policy = policy(
        "allow: [a.example]\ndeny: [{ host: a.example, methods: [DELETE], paths: ['/repos/*'] }]",
    );
    let (denied, ambiguous) = ("denied_by_rule", "ambiguous_request");
    check(
        &policy,
        &[
            ("DELETE https://a.example/other", "allow"),
            ("GET https://a.example/repos/x", "allow"),
            ("GET https://a.example/@scope%2fname?a=/../", "allow"),
            ("DELETE https://a.example/repos/x?y", denied),
            ("DELETE https://a.example/REPOS/x", denied),
            ("DELETE https://a.example/%72epos/x", denied),
            ("DELETE https://a.example/repos/x/", denied),
            ("DELETE https://a.example/repos%2fx", ambiguous),
            ("DELETE https://a.example/repos;a=b/x", ambiguous),
            ("DELETE https://a.example//repos/x", ambiguous),
            ("DELETE https://a.example/y/../repos/x", ambiguous),
            ("DELETE https://a.example/y/%2e%2e/repos/x", ambiguous),
            ("DELETE https://a.example/y x-original-url", ambiguous),
            ("delete https://a.example/repos/x", ambiguous),
            ("POST https://a.example/repos/x x-http-method-override", ambiguous),
            ("POST https://a.example/repos/x x_http_method_override", ambiguous),
            ("POST https://a.example/repos/x?_method=DELETE", ambiguous),
            ("POST https://a.example/repos/x?a=1;%2Emethod=DELETE", ambiguous),
        ],
    );
}

#[test]
fn a_bounded_allow_needs_every_reading_and_a_websocket_needs_get_and_post() {
    let policy = policy(
        "allow:
          - { host: a.example, methods: [get], paths: ['/teams/acme/**', '/live'] }
          - { host: a.example, methods: [POST], paths: ['/live'] }
          - plain.example",
    );
    check(
        &policy,
        &[
            ("GET https://a.example/teams/acme", "allow"),
            ("GET https://a.example/teams/acme/a%2Fb", "allow"),
            ("HEAD https://a.example/teams/acme", "request_not_allowed"),
            ("GET https://a.example/teams/ACME", "request_not_allowed"),
            ("GET https://a.example/teams/acme/../other", "ambiguous_request"),
            ("GET https://a.example/teams/acme/..%2Fother", "ambiguous_request"),
            ("GET https://a.example/teams%2Facme", "ambiguous_request"),
            ("WS https://a.example/teams/acme", "request_not_allowed"),
            ("WS https://a.example/live", "allow"),
            ("GET https://plain.example//a/../b x-http-method-override", "allow"),
        ],
    );
}

#[test]
fn an_override_cannot_carry_a_secret_past_the_bounds_of_its_entry() {
    let policy = policy(
        "allow: [a.example]
credentials: [{ service: a, env: A, inject: [{ host: a.example, methods: [GET], paths: ['/v1/**'] }] }]",
    );
    let is_granted = |request| match verdict(&policy, request) {
        Verdict::Allow(permit) => permit.destinations()[0].grant().is_some(),
        other => panic!("{request}: {other:?}"),
    };
    assert!(is_granted("GET https://a.example/v1/x"));
    assert!(!is_granted("POST https://a.example/v1/x") && !is_granted("GET https://a.example/v2"));
    assert!(
        !is_granted("WS https://a.example/v1/x") && !is_granted("GET http://a.example:443/v1/x")
    );
    let ambiguous = "ambiguous_request";
    check(
        &policy,
        &[
            ("GET https://a.example/v1/x x-http-method-override", ambiguous),
            ("GET https://a.example/v1/../x", ambiguous),
        ],
    );
}

#[test]
fn read_only_passes_reads_and_safe_entries() {
    let yaml =
        "allow: [a.example, { host: a.example, methods: [POST], paths: [/chat], safe: true }]";
    check(
        &policy_with(yaml, &Selection { read_only: true, ..Selection::default() }),
        &[
            ("GET https://a.example/", "allow"),
            ("POST https://a.example/chat", "allow"),
            ("POST https://a.example/files", "read_only"),
            ("DELETE https://a.example/chat", "read_only"),
            ("WS https://a.example/", "read_only"),
            ("GET https://a.example/ x-http-method-override", "ambiguous_request"),
            ("POST https://a.example/chat x-original-url", "ambiguous_request"),
        ],
    );
    check(&policy(yaml), &[("POST https://a.example//files", "allow")]);
}

#[test]
fn asking_about_unlisted_hosts_changes_nothing_else() {
    let yaml = "allow: [{ host: a.example, methods: [GET] }]\ndeny: [b.example]";
    check(
        &policy_with(yaml, &Selection { ask: true, ..Selection::default() }),
        &[
            ("GET https://new.example/", "ask"),
            ("POST https://a.example/", "request_not_allowed"),
            ("GET https://b.example/", "denied_by_rule"),
            ("GET http://host.standin.internal:8080/", "host_not_allowed"),
        ],
    );
}

#[test]
fn the_hosts_loopback_must_be_spelt_out_with_its_port() {
    let request = "GET http://host.standin.internal:8080/";
    for entry in ["**:*", "*.standin.internal:8080", "host.standin.internal:*"] {
        check(&policy(&format!("allow: ['{entry}']")), &[(request, "host_not_allowed")]);
    }
    check(&policy("allow: ['host.standin.internal:8080']"), &[(request, "allow")]);
}

#[test]
fn a_tunnel_is_opened_when_a_rule_must_see_inside() {
    let target = Authority::parse("a.example:443", None).unwrap();
    let tunnel = "allow: [{ host: a.example, tunnel: true }";
    for (rest, is_tunnel) in [
        ("]", true),
        (", { host: a.example, paths: [/x] }]", true),
        (", { host: a.example, rate: 1/s }]", false),
        (", { host: a.example, mcp: { allow: [x] } }]", false),
        ("]\ndeny: [{ host: '*.example', paths: [/x] }]", false),
        ("]\nask: [{ host: a.example, methods: [WRITE] }]", false),
        ("]\ncredentials: [{ service: a, env: A, inject: [a.example] }]", false),
    ] {
        let policy = policy(&format!("{tunnel}{rest}"));
        assert_eq!(matches!(policy.admit(&target), Admission::Tunnel), is_tunnel, "{rest}");
        assert_eq!(
            matches!(policy.decide(&target, Action::Tunnel), Verdict::Allow(_)),
            is_tunnel,
            "{rest}"
        );
    }
}

#[test]
fn a_limit_applies_to_every_spelling_of_its_path() {
    let policy =
        policy("allow: [a.example, { host: a.example, paths: [/mcp], mcp: { allow: [x] } }]");
    for (path, limits) in [("/mcp", 1), ("/MCP", 1), ("/mcp/", 1), ("/%6dcp", 1), ("/other", 0)] {
        let Verdict::Allow(permit) = verdict(&policy, &format!("POST https://a.example{path}"))
        else {
            panic!("{path}")
        };
        assert_eq!(permit.limits().len(), limits, "{path}");
    }
}

#[test]
fn of_many_inject_entries_on_one_host_a_permit_holds_the_first_and_those_that_fit() {
    let entries: Vec<_> =
        (0..500).map(|n| format!("{{ host: a.example, paths: ['/r/*/{n}'] }}")).collect();
    let policy = policy(&format!(
        "credentials: [{{ service: a, env: A, inject: [{}] }}]",
        entries.join(",")
    ));
    let Verdict::Allow(permit) = verdict(&policy, "GET https://a.example/r/x/321") else {
        panic!()
    };
    assert_eq!(permit.destinations().iter().map(|to| to.fits()).collect::<Vec<_>>(), [false, true]);
    check(&policy, &[("GET https://a.example/r/x/500", "request_not_allowed")]);
}
