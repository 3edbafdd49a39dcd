use crate::source::{Draft, Selection};

fn variables(name: &str) -> Option<String> {
    let set = [
        ("ENDPOINT", "https://Team.azure.example/v1"),
        ("WILD", "*.example"),
        ("KEY", "sk-canary"),
    ];
    set.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string())
}

fn read(yaml: &str) -> Result<String, String> {
    let draft = Draft::from_text("p.yaml", yaml, &variables);
    draft.problems.check().map_err(|problems| problems.to_string())?;
    Ok(format!("{:?}", draft.spec(&Selection::default())))
}

#[test]
fn a_file_as_people_type_it_reads_as_the_clean_one() {
    let clean = "allow:\n  - a.example\n  - { host: b.example, methods: [GET], paths: [/x], rate: 5/min }\n";
    for typed in [
        &clean.replace('\n', "\r\n"),
        &format!(
            "---\n# note\nversion: 1\n\n{clean}\ndeny:\nask: []\nsandbox_env:\ncredentials:\n"
        ),
        "allow: [' A.Example. ', { host: B.EXAMPLE, methods: [' get'], paths: [' /x '], rate: 5 / MIN }]",
        "allow: [a.example, { <<: { host: b.example, methods: [GET] }, paths: [/x], rate: 5/m }]",
    ] {
        assert_eq!(read(typed).unwrap(), read(clean).unwrap(), "{typed}");
    }
}

#[test]
fn every_mistake_is_reported_at_once_with_its_line_and_fix() {
    let yaml = r#"include: [antropic]
allow:
  - https://docs.example/guide
  - host: wiki.example
    method: [GET]
  - { host: wiki.example, methods: [FETCH] }
  - host: wiki.example
    paths:
  - { host: wiki.example, paths: [teams] }
  - { host: db.example, tunnel: true, paths: [/x] }
  - { host: a.example, rate: fast }
  - { host: a.example, mcp: { deny: [x] } }
  - "${UNSET}"
  - "${WILD}"
  - "${KEY}.example"
  - { host: api.example, methods: [GET] }
deny:
  - { host: a.example, safe: true }
allow_private: [10.0.0.0/40]
sandbox_env: { A B: c }
credentials:
  - { service: a, env: KEY, inject: [{ host: api.example, always: true }] }
  - { service: a, env: KEY2, inject: [api.example] }
  - { service: b, env: B, inject: [{ host: "*.example", always: true }] }
  - { service: c, env: sk-canary, inject: [c.example] }
  - { service: d, env: D, from: sk-canary, inject: [d.example] }
  - { service: e, env: E, inject: [{ host: e.example, format: Bearer }] }
  - { service: f, env: F, inject: [{ host: f.example, header: Host }] }
  - { service: g, env: G, inject: ["**"] }
  - { service: h, inject: [h.example] }
  - service: i
    env: I
    oauth: { token_url: "http://i.example/token", client_id: 7, grant: client_credentials }
    inject: [i.example]
"#;
    let message = read(yaml).unwrap_err();
    assert!(!message.contains("canary"));
    insta::assert_snapshot!(message);
}

#[test]
fn an_entry_with_several_mistakes_has_each_reported_once() {
    let yaml = r#"alow: []
allow:
  - host: https://wiki.example
    method: [GET]
    safe: maybe
    methods: [FETCH, GET, PSOT]
    paths: [teams, /ok, pages]
    rate: fast
  - host: [a.example]
    tunel: true
credentials:
  - service: a b
    evn: KEY
    prefix: "sk key"
    from: sk-canary
    oauth:
      token_url: http://login.example
      client_id: 7
      grant: refresh_token
      client_secret: sk-canary
      scope: read
    inject:
      - host: "**"
        header: Host
        format: Bearer
      - { host: "https://b.example", git: "a:b" }
"#;
    let message = read(yaml).unwrap_err();
    let mut lines: Vec<usize> =
        message.lines().map(|line| line.split(':').nth(1).unwrap().parse().unwrap()).collect();
    lines.sort();
    let expected =
        [1, 3, 4, 5, 6, 6, 7, 7, 8, 9, 10, 12, 13, 14, 15, 17, 20, 21, 23, 24, 25, 26, 26];
    assert!(lines == expected && !message.contains("canary"), "{message}");
}

#[test]
fn a_mistake_of_syntax_names_its_line_and_likely_cause() {
    for (yaml, expected) in [
        (
            "allow:\n  - a.example\n  - *.b.example\n",
            ["p.yaml:3", "put quotes around a value that starts with `*`"],
        ),
        ("allow:\n\t- a.example\n", ["p.yaml:2", "not tabs"]),
        ("allow: []\nAllow: []\n", ["p.yaml:2", "unknown field `Allow`, expected one of"]),
        ("deny: [a.example]\ndeny: []\n", ["p.yaml:", "duplicate entry"]),
        ("allow: a.example\n", ["p.yaml:1", "expected a list: put it in [brackets]"]),
        ("version: 2\n", ["p.yaml:1", "write `version: 1`"]),
    ] {
        let message = read(yaml).unwrap_err();
        assert!(expected.iter().all(|part| message.contains(part)), "{message}");
    }
}

#[test]
fn a_variable_gives_its_host_and_an_unset_one_leaves_an_optional_credential_out() {
    let yaml = "credentials:
      - { service: a, env: A, inject: ['${UNSET|ENDPOINT}'] }
      - { service: b, env: B, optional: true, inject: ['${UNSET}'] }";
    let draft = Draft::from_text("p.yaml", yaml, &variables);
    draft.problems.check().unwrap();
    let hosts: Vec<_> =
        draft.credentials.iter().map(|placed| placed.item.inject[0].scope.to_string()).collect();
    assert_eq!(hosts, ["team.azure.example"]);
    assert_eq!(draft.sandbox_env["ENDPOINT"], "https://Team.azure.example/v1");
}

#[test]
fn a_built_in_policy_gives_up_a_variable_that_a_file_uses() {
    let yaml = "include: [github]
credentials: [{ service: mine, env: GITHUB_TOKEN, inject: [forge.example] }]";
    let draft = Draft::from_text("p.yaml", yaml, &variables);
    draft.problems.check().unwrap();
    let github = &draft.credentials[0].item;
    assert_eq!([&github.env, &github.source.variables()], [&["GH_TOKEN"]; 2]);
}
