use proptest::{collection::btree_set, prelude::*};

use super::*;
use crate::sandbox::view::{PrivateHome, Replacement, View, Writes};

fn profile_of(view: &View) -> Profile {
    let files = Files::of(view, "/h/state/share".as_ref(), "/t/.standin".as_ref(), "/t".as_ref());
    Profile::of(&files, 50123, &[3000].into())
}

/// The rules that are not the same in every profile, with their paths written in.
fn rules(profile: &Profile) -> String {
    let rules = profile.text.strip_prefix(BASE).unwrap().strip_suffix(DEVICES).unwrap().to_owned();
    profile.paths.iter().enumerate().fold(rules, |rules, (number, path)| {
        rules.replace(&format!("(param \"PATH{number}\")"), &format!("{path:?}"))
    })
}

fn with_private_home(mut view: View) -> View {
    view.boundary.home = Some(PrivateHome { at: "/h".into(), folder: "/h/state/home".into() });
    view
}

#[test]
fn the_profile_allows_only_the_proxys_port_and_hides_the_same_files() {
    let view = View {
        working: "/h/project".into(),
        hidden: ["/h/.ssh", "/h/state"].map(Into::into).into(),
        shown: ["/h/.ssh/config".into()].into(),
        read_only: ["/h/policy.yaml".into()].into(),
        links: ["/h/link.yaml".into()].into(),
        ..View::default()
    };
    insta::assert_snapshot!(rules(&profile_of(&view)), @r#"
    (allow network-outbound (remote tcp "localhost:50123"))
    (allow network-outbound (remote tcp "localhost:3000"))
    (allow network-bind network-inbound (local tcp "localhost:3000"))
    (allow network-outbound (literal "/h/state/share/ssh/agent"))
    (allow file-read* file-write* (subpath "/"))
    (deny file-read* file-write* (subpath "/h/.ssh"))
    (allow file-read* file-write* (subpath "/h/.ssh/config"))
    (deny file-read* file-write* (subpath "/h/state"))
    (allow file-read* (subpath "/h/state/share"))
    (deny file-write* (subpath "/h/state/share"))
    (allow file-read-metadata (literal "/h/.ssh"))
    (allow file-read-metadata (literal "/h/state"))
    (deny file-write* (subpath "/h/policy.yaml"))
    (deny file-write* (subpath "/t/.standin"))
    (deny file-write-unlink (literal "/h"))
    (deny file-write-unlink (literal "/h/link.yaml"))
    (deny file-write-unlink (literal "/t"))
    "#);
}

#[test]
fn an_agents_profile_opens_the_project_its_own_folders_and_the_tools() {
    let mut view = with_private_home(View { working: "/h/code/app".into(), ..View::default() });
    view.hidden.extend(["/h/.ssh", "/h/state", "/h/code/app/.env"].map(Into::into));
    view.read_only.insert("/h/code/app/.git/hooks".into());
    let stub = Replacement { with: "/h/state/copy".into(), writes: Writes::Refused };
    view.replaced.insert("/h/code/app/.git/commondir".into(), stub);
    view.boundary.is_closed = true;
    view.boundary.writable.insert("/h/code/app".into());
    view.boundary.readable.insert("/h/.rustup".into());
    view.boundary.pinned.insert("/h/code/app/.git".into());
    insta::assert_snapshot!(rules(&profile_of(&view)), @r#"
    (allow network-outbound (remote tcp "localhost:50123"))
    (allow network-outbound (remote tcp "localhost:3000"))
    (allow network-bind network-inbound (local tcp "localhost:3000"))
    (allow network-bind network-inbound (local unix-socket (subpath "/t")))
    (allow network-outbound (remote unix-socket (subpath "/t")))
    (allow network-bind network-inbound (local unix-socket (subpath "/h/state/home")))
    (allow network-outbound (remote unix-socket (subpath "/h/state/home")))
    (allow network-outbound (literal "/h/state/share/ssh/agent"))
    (allow file-read* (subpath "/"))
    (deny file-write* (subpath "/"))
    (deny file-read* file-write* (subpath "/h"))
    (allow file-read* (subpath "/h/.rustup"))
    (deny file-write* (subpath "/h/.rustup"))
    (allow file-read* file-write* (subpath "/h/code/app"))
    (deny file-read* file-write* (subpath "/h/code/app/.env"))
    (allow file-read* file-write* (subpath "/h/state/home"))
    (allow file-read* (subpath "/h/state/share"))
    (deny file-write* (subpath "/h/state/share"))
    (allow file-read* file-write* (subpath "/t"))
    (allow file-read-metadata (literal "/h"))
    (allow file-read-metadata (literal "/h/code"))
    (allow file-read-metadata (literal "/h/state"))
    (allow file-read-data (literal "/h"))
    (allow file-read-data (literal "/h/code"))
    (deny file-write* (subpath "/h/code/app/.git/commondir"))
    (deny file-write* (subpath "/h/code/app/.git/hooks"))
    (deny file-write* (subpath "/t/.standin"))
    (deny file-write-unlink (literal "/h"))
    (deny file-write-unlink (literal "/h/code"))
    (deny file-write-unlink (literal "/h/code/app"))
    (deny file-write-unlink (literal "/h/code/app/.git"))
    (deny file-write-unlink (literal "/h/state/home"))
    (deny file-write-unlink (literal "/t"))
    "#);
}

#[test]
fn a_path_cannot_add_to_the_profile() {
    let odd = "/h/odd\"))(allow default)\n";
    let words = profile_of(&View { hidden: [odd.into()].into(), ..View::default() }).arguments();
    let words = Vec::from_iter(words.iter().map(|word| word.to_str().unwrap()));
    let [definitions @ .., "-p", text, "--"] = &words[..] else { panic!("{words:?}") };
    assert!(!text.contains("allow default"));
    assert!(definitions.iter().any(|word| word.starts_with("-DPATH") && word.ends_with(odd)));
}

#[test]
fn the_fixed_rules_are_whole_and_open_no_way_out() {
    let text = [BASE, DEVICES].concat();
    let text = String::from_iter(text.split_inclusive('\n').filter(|line| !line.starts_with(';')));
    assert_eq!(text.matches('(').count(), text.matches(')').count());
    assert!(text.contains("(deny default)") && text.contains(&format!("(param {TERMINAL:?})")));
    for closed in "network Security securityd secd trustd dnssd launchservices lsopen appleevent \
        job-creation pasteboard TIOCSTI"
        .split_whitespace()
    {
        assert!(!text.contains(closed), "{closed}");
    }
}

/// Reads the profile's text as Seatbelt would, for an operation that only wildcards name.
fn allows(rules: &str, operation: &str, path: &Path) -> bool {
    let decides = |rule: &&str| {
        let Some((operations, rest)) = rule.split_once(" (subpath \"") else { return false };
        operations.contains(operation) && path.starts_with(rest.trim_end_matches("\"))"))
    };
    rules.lines().rfind(decides).is_some_and(|rule| rule.starts_with("(allow"))
}

fn paths() -> impl Strategy<Value = BTreeSet<PathBuf>> {
    btree_set("/[hx](/[ab]){1,3}".prop_map(PathBuf::from), 0..4)
}

proptest! {
    #[test]
    fn the_profile_agrees_with_the_view_on_every_path(
        (hidden, shown, read_only) in (paths(), paths(), paths()),
        (writable, readable, asked) in (paths(), paths(), paths()),
        (is_closed, is_private) in any::<(bool, bool)>(),
    ) {
        let view = View { hidden, shown, read_only, ..View::default() };
        let mut view = if is_private { with_private_home(view) } else { view };
        (view.boundary.writable, view.boundary.readable) = (writable, readable);
        view.boundary.is_closed = is_closed;
        let rules = rules(&profile_of(&view));
        for path in asked {
            let is_in_sight = view.hidden_by(&path).is_none();
            let is_frozen = view.read_only.iter().any(|outer| path.starts_with(outer));
            prop_assert_eq!(allows(&rules, "file-read*", &path), is_in_sight, "{:?}", &path);
            let is_writable = is_in_sight && !is_frozen && view.may_write(&path);
            prop_assert_eq!(allows(&rules, "file-write*", &path), is_writable, "{:?}", &path);
        }
    }
}
