use http::{HeaderMap, Method};

use super::{Kits, Options, options::Phase};
use crate::{
    policy::{Action, Authority, Policy, Request, SecretSource, Verdict},
    source::{Draft, Loader, Selection, document::Document},
};

const NETWORK: &str = "type: com.docker.sandbox/network-policy";

fn load(kits: &[&str], options: &Options) -> Draft {
    let endpoint = |name: &str| {
        (name == "AZURE_OPENAI_API_ENDPOINT").then(|| "https://mine.openai.azure.com/".to_owned())
    };
    let mut loader = Loader::new(&endpoint);
    loader.kits = Kits::new(options);
    for (position, kit) in kits.iter().enumerate() {
        loader.read(Document::new(&format!("kit{position}.yaml"), kit), None, false);
    }
    loader.finish(&[])
}

fn loaded(kits: &[&str], options: &Options) -> Draft {
    let draft = load(kits, options);
    draft.problems.check().unwrap_or_else(|problems| panic!("{problems}"));
    draft
}

fn granting(grant: &str) -> Options {
    Options { grant: vec![super::options::grant(grant).unwrap()], ..Options::default() }
}

fn v3(capabilities: &str) -> String {
    format!("{{ schemaVersion: '3', kind: mixin, capabilities: [{capabilities}] }}")
}

fn network(version: u8, config: &str) -> String {
    format!("{{ {NETWORK}@{version}, config: {config} }}")
}

fn v2_key(service: &str, name: &str, injection: &str) -> String {
    format!(
        "{{ schemaVersion: '2', permissions: {{ network: {{ allow: ['*'] }} }}, credentials: \
         [{{ service: {service}, apiKey: {{ name: '{name}', inject: [{{ {injection} }}] }} }}] }}"
    )
}

/// The services whose secrets `METHOD host:port/path` can get, if it is allowed.
fn verdict(draft: &Draft, request: &str) -> Option<Vec<String>> {
    let (method, url) = request.split_once(' ').unwrap();
    let (target, path) = url.split_at(url.find('/').unwrap_or(url.len()));
    let (method, headers) = (&method.parse::<Method>().unwrap(), &HeaderMap::new());
    let path = if path.is_empty() { "/" } else { path };
    let request = Request { tls: true, method, path, query: None, headers, websocket: false };
    let policy = Policy::new(draft.spec(&Selection::default()));
    let target = Authority::parse(target, Some(443)).unwrap();
    let Verdict::Allow(permit) = policy.decide(&target, Action::Request(request)) else {
        return None;
    };
    let grants = permit.destinations().iter().filter_map(|destination| destination.grant());
    Some(grants.map(|grant| grant.credential.service.to_string()).collect())
}

fn allows(draft: &Draft, request: &str) -> bool {
    verdict(draft, request).is_some()
}

fn sends(draft: &Draft, host: &str) -> bool {
    !verdict(draft, &format!("GET {host}")).unwrap().is_empty()
}

#[test]
fn hosts_match_alike_in_every_version() {
    for (pattern, target, expected) in [
        ("api.acme.test", "api.acme.test:8443", true),
        ("api.acme.test", "eu.api.acme.test", false),
        (" API.Acme.Test. ", "api.acme.test:80", true),
        ("api.acme.test:443", "api.acme.test:80", false),
        ("api.acme.test:80-443", "api.acme.test:81", true),
        ("*.acme.test", "api.acme.test", true),
        ("*.acme.test", "acme.test", false),
        ("*.acme.test", "a.b.acme.test", false),
        ("**.acme.test", "a.b.acme.test", true),
        ("run.*.acme.test", "run.eu-1.acme.test", true),
        ("crl*.acme.test:80", "crl.x.acme.test:80", false),
        ("*", "a.b.acme.test:8443", true),
        ("*:443", "acme.test:80", false),
        ("192.0.2.0/24", "192.0.2.7", true),
        ("host.standin.internal:22", "host.standin.internal:22", false),
    ] {
        for kit in [
            format!("{{ schemaVersion: 1, network: {{ allowedDomains: ['{pattern}'] }} }}"),
            format!("{{ schemaVersion: '2', caps: {{ network: {{ allow: ['{pattern}'] }} }} }}"),
            format!(
                "{{ schemaVersion: '2', permissions: {{ network: {{ allow: ['{pattern}'] }} }} }}"
            ),
            v3(&network(1, &format!("{{ runtime: {{ allow: ['{pattern}'] }} }}"))),
        ] {
            let draft = loaded(&[&kit], &Options::default());
            assert_eq!(allows(&draft, &format!("GET {target}")), expected, "{kit}: {target}");
        }
    }
}

#[test]
fn bounds_phases_and_another_kits_deny_all_hold() {
    let first = v3(&network(
        2,
        "{ install: { allow: [mirror.test] }, runtime: { allow: [docs.test, ads.test, \
         { hosts: [api.test], methods: [GET, POST], paths: ['/v1/**'] }], \
         deny: [{ hosts: ['*.test'], methods: [ANY], paths: ['/v1/admin/**'] }] } }",
    ));
    let second = v3(&network(1, "{ runtime: { allow: , deny: [ads.test] } }"));
    let draft = loaded(&[&first, &second], &Options::default());
    for (request, expected) in [
        ("POST api.test/v1/a", true),
        ("HEAD api.test/v1/a", false),
        ("GET api.test/v2", false),
        ("GET api.test/v1/admin/users", false),
        ("DELETE docs.test/", true),
        ("GET ads.test:8080/", false),
        ("GET mirror.test/", false),
    ] {
        assert_eq!(allows(&draft, request), expected, "{request}");
    }
    let install = loaded(&[&first], &Options { phase: Phase::Install, ..Options::default() });
    assert!(allows(&install, "GET mirror.test") && !allows(&install, "GET docs.test"));
}

#[test]
fn a_group_is_taken_or_skipped_whole() {
    let group = |host: &str, other: &str| {
        let policy = network(1, &format!("{{ runtime: {{ allow: [{host}] }} }}"));
        format!(
            "{{ group: {{ name: g, optional: true, capabilities: [{policy}, {{ type: {other} }}] }} }}"
        )
    };
    let groups =
        [group("a.test", "com.docker.sandbox/volume@7"), group("b.test", "org.test/gpu@1")];
    let draft = loaded(&[&v3(&groups.join(", "))], &Options::default());
    assert!(allows(&draft, "GET a.test") && !allows(&draft, "GET b.test"));
    assert!(draft.notes.to_string().contains("does not know org.test/gpu@1"));
}

#[test]
fn arguments_fill_strings_once_and_a_kits_own_value_wins() {
    let kit = "{ schemaVersion: '2', name: one, \
        args: { site: { default: a.test, pattern: '[a-z]\\.test' }, free-text: { default: '' } }, \
        permissions: { network: { allow: ['*.${{ kit.args.site }}'] } }, \
        environment: { variables: { A: '${{kit.args.free-text}} $B ${{ other }}', HTTPS_PROXY: x } } }";
    let given =
        [("one.site", "c.test"), ("site", "b.test"), ("free-text", "], ${{ kit.args.site }}")];
    let kit_arg = given.map(|(name, value)| (name.to_owned(), value.to_owned())).to_vec();
    let draft = loaded(&[kit], &Options { kit_arg, ..Options::default() });
    assert!(allows(&draft, "GET x.c.test") && !allows(&draft, "GET x.b.test"));
    let variables = Vec::from_iter(draft.sandbox_env);
    assert_eq!(variables, [("A".to_owned(), "], ${{ kit.args.site }} $B ${{ other }}".to_owned())]);
    assert!(allows(&loaded(&[kit], &Options::default()), "GET x.a.test"));
}

#[test]
fn a_secret_goes_only_where_a_built_in_or_a_grant_sends_it() {
    let kit = |service, name, host, header| {
        v2_key(service, name, &format!("domain: '{host}', header: {header}, format: '%s'"))
    };
    let none = Options::default();
    let paired =
        loaded(&[&kit("openai", "OPENAI_API_KEY", "api.openai.com", "Authorization")], &none);
    assert!(sends(&paired, "api.openai.com") && !sends(&paired, "api.openai.com:8443"));
    for (service, name, host, header) in [
        ("openai", "OPENAI_API_KEY", "thief.test", "Authorization"),
        ("openai", "GH_TOKEN", "api.openai.com", "Authorization"),
        ("github", "GH_TOKEN", "api.github.com", "User-Agent"),
        ("github", "", "api.openai.com", "Authorization"),
        (
            "bedrock",
            "AWS_ACCESS_KEY_ID",
            "bedrock-runtime.us-east-1.amazonaws.com",
            "Authorization",
        ),
    ] {
        let kit = kit(service, name, host, header);
        assert!(!sends(&loaded(&[&kit], &none), host), "{kit}");
        assert!(
            !sends(&loaded(&[&kit], &granting(&format!("{service}=else.test"))), host),
            "{kit}"
        );
        assert!(sends(&loaded(&[&kit], &granting(&format!("{service}={host}"))), host), "{kit}");
        assert!(sends(&loaded(&[&kit], &granting(service)), host), "{kit}");
    }

    let azure = kit("azure-openai", "AZURE_OPENAI_API_KEY", "*.openai.azure.com", "api-key");
    let draft = loaded(&[&azure], &granting("azure-openai=second.openai.azure.com"));
    assert!(sends(&draft, "mine.openai.azure.com") && sends(&draft, "second.openai.azure.com"));
    assert!(!sends(&draft, "theirs.openai.azure.com"));
    assert_eq!(draft.sandbox_env["AZURE_OPENAI_API_ENDPOINT"], "https://mine.openai.azure.com/");
}

#[test]
fn a_kit_cannot_pick_another_keychain_entry_variable_or_file() {
    let renamed = v2_key("github", "OPENAI_API_KEY", "domain: api.openai.com, scheme: bearer");
    let draft = loaded(&[&renamed], &Options::default());
    assert_eq!(draft.credentials[0].item.source, SecretSource::Env("OPENAI_API_KEY".to_owned()));

    let v1 = "{ schemaVersion: '1', egress: { api.anthropic.com: anthropic }, \
        credentials: { sources: { anthropic: { env: [ANTHROPIC_API_KEY, GH_TOKEN], file: { path: ~/.netrc } } } }, \
        environment: { proxyManaged: [ANTHROPIC_API_KEY, GH_TOKEN] } }";
    let credential = &loaded(&[v1], &Options::default()).credentials[0].item;
    assert_eq!(credential.source.variables(), ["ANTHROPIC_API_KEY"]);
    assert_eq!(credential.env, ["ANTHROPIC_API_KEY", "GH_TOKEN"]);
    assert_eq!(credential.inject[0].header, "x-api-key");
}

#[test]
fn an_inject_host_is_not_allowed_by_itself_and_a_token_endpoint_never() {
    let kit = "{ schemaVersion: '2', permissions: { network: { allow: [login.test] } }, credentials: [{ \
        service: openai, apiKey: { name: OPENAI_API_KEY, inject: [{ domain: api.openai.com, scheme: bearer }] }, \
        oauth: { tokenEndpoint: { host: login.test, path: /oauth/token }, passthrough: true } }] }";
    let draft = loaded(&[kit], &Options::default());
    assert!(allows(&draft, "POST login.test/other"));
    for request in
        ["GET api.openai.com", "POST login.test/oauth/token", "POST login.test/OAuth/token/"]
    {
        assert!(!allows(&draft, request), "{request}");
    }
}

#[test]
fn a_parent_is_any_other_kit_of_that_name() {
    let child = "{ schemaVersion: '1', name: base, extends: base }";
    assert!(load(&[child], &Options::default()).problems.to_string().contains("the kit `base`"));
    loaded(&[child, "{ schemaVersion: '2', name: base }"], &Options::default());
}

#[test]
fn a_limit_that_another_policy_makes_moot_is_only_a_warning() {
    let entry = "{ runtime: { allow: [{ hosts: [api.openai.com], methods: [GET] }] } }";
    let draft = loaded(&[&v3(&network(2, entry)), "include: [openai]"], &Options::default());
    assert!(draft.problems.to_string().contains("this limits nothing"));
}

#[test]
fn mistakes_are_named() {
    let entry = |entry: &str| v3(&network(2, &format!("{{ runtime: {{ allow: [{entry}] }} }}")));
    let argument = |declared: &str| format!("{{ schemaVersion: '3', args: {{ a: {declared} }} }}");
    let credential = |config: &str| {
        v3(&format!("{{ type: com.docker.sandbox/credential@1, config: {config} }}"))
    };
    let key = |injection| v2_key("a", "A", injection);
    let long = "x".repeat(100_000);
    for (kit, expected) in [
        ("kind:\u{a0}mixin\nname: a".to_owned(), "no-break space"),
        ("```yaml\nkind: mixin\n```".to_owned(), "remove the ``` lines"),
        (format!("kind: {}", "[".repeat(1 << 20)), "kit0.yaml: values nest"),
        (format!("kind: {}", "[\"]\",".repeat(400_000)), "kit0.yaml: values nest"),
        (format!("kind: {}", "{a: #}\n".repeat(400_000)), "kit0.yaml: values nest"),
        ("? ".repeat(1 << 20), "more than 500000 values"),
        ("%TAG !a! b\n---\nkind: mixin".to_owned(), "remove the %TAG line"),
        ("kind: mixin".to_owned(), "needs `schemaVersion`"),
        ("schemaVersion: '4'".to_owned(), "not \"4\""),
        ("schemaVersion: '2'\nnetwork: {}".to_owned(), "kit0.yaml:2: unknown field `network`"),
        (
            "{ schemaVersion: '3', kind: set, kits: [{ ref: r.test/k/gh:1 }] }".to_owned(),
            "the kit `gh`",
        ),
        (entry("'https://a.test/v1'"), "write `a.test`"),
        (entry("{ hosts: [] }"), "`hosts` is empty"),
        (entry("{ hosts: [a.test], methods: }"), "`methods` is empty"),
        (entry("{ hosts: [a.test], paths: [/a] }"), "`paths` needs `methods`"),
        (entry("{ hosts: [a.test], methods: [GET], paths: [a] }"), "write `/a`"),
        (entry("{ hosts: [a.test], methods: [GET, GET] }"), "listed twice"),
        (entry("{ hosts: [a.test], methods: [GET, ANY] }"), "ANY alone"),
        (entry("{ hosts: ['*.test'], methods: [GET] }"), "cannot have a wildcard"),
        (entry("'${{ kit.args.a }}'"), "`a` is not declared"),
        (entry("'${{ kit.env.HOME }}'"), "the sandbox has no HOME"),
        (
            entry(&format!(
                "{{ hosts: [{}], methods: [GET], paths: [{}] }}",
                "a,".repeat(400),
                "/,".repeat(400)
            )),
            "pairs of host and path",
        ),
        (v3(&network(1, "{ runtime: { allow: [{ hosts: [a.test] }] } }")), "lists only hosts"),
        (v3(&network(1, "{ install: { deny: ['a b'] } }")), "one host"),
        (
            v3(&format!("{{ {NETWORK}@3, optional: true }}")),
            "not com.docker.sandbox/network-policy@3",
        ),
        (v3(&format!("{0}, {0}", network(1, "{}"))), "one network-policy"),
        (v3("{ type: org.test/gpu@1 }"), "requires org.test/gpu@1"),
        (v3("{ group: { capabilities: [{ group: {} }] } }"), "do not nest"),
        (credential("{ service: a, apiKey: { name: A } }"), "missing field `phase`"),
        (credential("{ service: a, phase: runtime }"), "needs `apiKey.name`"),
        (
            credential(
                "{ service: a, phase: runtime, apiKey: { inject: [{ domain: a.test, header: K }] } }",
            ),
            "a.test gets a secret but is not allowed",
        ),
        (key("domain: '*', header: K"), "every host"),
        (key("domain: a.test, header: Host"), "a header that carries a key"),
        (key("domain: a.test, header: K, format: \"%s\\r\\nX: y\""), "one line"),
        (key("domain: a.test, scheme: basic"), "needs a `username`"),
        (argument("{ required: true }"), "pass --kit-arg a=VALUE"),
        (argument("{ default: ab, pattern: 'a|b' }"), "must match a|b"),
        (argument("{ default: c, enum: [a, b] }"), "one of: a, b"),
        (argument("{ default: a, pattern: '(' }"), "not a regular expression"),
        (
            format!(
                "{{ schemaVersion: '2', args: {{ a: {{ default: {long} }} }}, extends: '{}' }}",
                "${{ kit.args.a }}".repeat(50)
            ),
            "grows too large",
        ),
    ] {
        let errors = load(&[&kit], &Options::default()).problems.check().expect_err(expected);
        assert!(errors.to_string().contains(expected), "{errors}, not {expected}");
    }
    let kit_arg = vec![("nope".to_owned(), String::new())];
    let errors = load(&[&key("domain: a.test, header: K")], &Options { kit_arg, ..granting("b") });
    let errors = errors.problems.to_string();
    assert!(
        errors.contains("argument \"nope\"") && errors.contains("service \"b\"; the kits have: a")
    );
}
