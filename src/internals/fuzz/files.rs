//! Targets for the files that standin reads. No secret's source is opened.

use std::sync::LazyLock;

use http::Request;

use crate::{
    compat::clearance::variables,
    policy::{
        Action, Authority, Credential, Effect, Kind, Policy, PolicySpec, Ports, SecretSource,
        Verdict,
    },
    source::{Draft, Selection, builtin},
};

/// What the text says if it loads. If not, the message must be safe to print.
fn load(input: &[u8]) -> Option<PolicySpec> {
    let draft = Draft::from_text("input", str::from_utf8(input).ok()?, &|_| None);
    if let Err(problems) = draft.problems.check() {
        assert!(!problems.to_string().contains(|c: char| c.is_control() && c != '\n'));
        return None;
    }
    Some(draft.spec(&Selection::default()))
}

/// The index agrees with a plain reading of the rules: a host passes only if some rule names it,
/// and no rule denies it whole.
fn check_verdicts(spec: PolicySpec) {
    let policy = Policy::new(spec);
    let (rules, head) = (&policy.spec().rules, Request::new(()).into_parts().0);
    let samples = rules
        .iter()
        .take(50)
        .map(|rule| rule.scope.host.to_string().replace("**", "a.b").replace('*', "7"));
    for target in samples
        .chain(["unlisted.invalid".to_owned()])
        .filter_map(|sample| Authority::parse(&sample, Some(443)).ok())
    {
        let naming = || rules.iter().filter(|rule| rule.scope.host.matches(&target));
        if let Verdict::Allow(_) = policy.decide(&target, Action::request(&head, true, false)) {
            assert!(naming().any(|rule| rule.effect == Effect::Allow));
            assert!(naming().all(|rule| rule.effect == Effect::Allow || rule.scope.is_bounded()));
        }
    }
}

pub fn policy_file(input: &[u8]) -> bool {
    load(input).map(check_verdicts).is_some()
}

/// With no grant, a kit gets no source of its choosing, no private address, and no secret for a
/// host to which no built-in policy sends it. A keychain entry goes by its service's name.
pub fn kit(input: &[u8]) -> bool {
    static BUILT_IN: LazyLock<Vec<PolicySpec>> = LazyLock::new(|| {
        builtin::ALL.iter().filter_map(|(_, text)| load(text.as_bytes())).collect()
    });
    let Some(spec) = load(&[b"schemaVersion: ", input].concat()) else { return false };
    assert!(spec.allow_private.is_empty());
    for credential in &spec.credentials {
        let may_read_keychain = match &credential.source {
            SecretSource::Default { .. } => true,
            SecretSource::Env(_) | SecretSource::AwsVariables => false,
            chosen => panic!("the kit reads {chosen:?}"),
        };
        assert!(matches!(credential.kind, Kind::Fixed | Kind::Aws(_)));
        let read = credential.source.variables();
        let is_same_secret = |ours: &&Credential| {
            ours.source == credential.source
                || (credential.env.is_empty() && ours.service == credential.service)
                || read.iter().all(|name| ours.env.contains(name))
        };
        for inject in credential.inject.iter().filter(|inject| inject.unavailable.is_none()) {
            let mut paired = (BUILT_IN.iter().flat_map(|spec| &spec.credentials))
                .filter(is_same_secret)
                .filter(|ours| !may_read_keychain || ours.service == credential.service)
                .flat_map(|ours| &ours.inject);
            assert!(
                !inject.insecure_http
                    && paired.any(|ours| ours.scope.host.covers_hosts(&inject.scope.host))
            );
        }
    }
    check_verdicts(spec);
    true
}

/// An entry allows one host, or the subdomains of one name, and only on the listed ports.
pub fn clearance_list(input: &[u8]) -> bool {
    let (text, ports) = (String::from_utf8_lossy(input), Ports::of(&[443]));
    let read = variables::lines(&text)
        .filter_map(|(_, entry)| Some((entry, variables::pattern(entry, &ports).ok()?)));
    let checked = read.inspect(|(entry, pattern)| {
        let shown = pattern.to_string();
        assert_eq!(pattern.ports(), &ports);
        assert_eq!(pattern.is_wildcard(), entry.starts_with("*."));
        assert!(crate::policy::Host::parse(shown.strip_prefix("**.").unwrap_or(&shown)).is_ok());
    });
    checked.count() > 0
}
