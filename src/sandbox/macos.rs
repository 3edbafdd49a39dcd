//! Confinement on macOS: a Seatbelt profile for `sandbox-exec`.
//!
//! Paths reach the profile as parameters and are never spliced into its text. Among the rules that
//! match an operation, the last decides. Seatbelt cannot show one file in the place of another, so a
//! replaced path is the host's own, or is denied if it is hidden too.

use std::{collections::BTreeMap, ffi::OsString, path::Path};

use super::{Job, view::Trail};

/// Whatever is not named is denied. That leaves out the keychain, the resolver, Launch Services,
/// Apple events, the pasteboard and every Unix socket.
const BASE: &str = r#"(version 1)
(deny default)
(allow process-exec process-fork)
(allow process-info* signal (target same-sandbox))
(allow file-read* file-write* file-map-executable)
(allow ipc-posix-sem ipc-posix-shm pseudo-tty user-preference-read)
(allow file-ioctl (literal "/dev/ptmx") (literal "/dev/tty") (regex #"^/dev/ttys[0-9]+$"))
(allow sysctl-read)
; These give another process's arguments and variables.
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow mach-lookup
  (global-name "com.apple.bsd.dirhelper")
  (global-name "com.apple.logd")
  (global-name "com.apple.system.notification_center")
  (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.system.opendirectoryd.membership"))
"#;

/// The words that go before the command.
pub fn launcher(job: &Job, proxy_port: u16) -> Vec<OsString> {
    let mut profile = Profile { text: BASE.to_owned(), definitions: Vec::new() };
    profile.line(format!(r#"(allow network-outbound (remote tcp "localhost:{proxy_port}"))"#));
    for port in &job.view.published {
        profile.line(format!(
            r#"(allow network-bind network-inbound (local tcp "localhost:{port}"))"#
        ));
    }

    let view = &job.view;
    let share = Trail::follow(&job.share).end;
    // Sorted, so that the rule for a path follows the rules for the folders around it.
    let mut access = BTreeMap::new();
    access.extend(view.shown.iter().map(|path| (path, "allow file-read* file-write*")));
    access.extend(view.hidden.iter().map(|path| (path, "deny file-read* file-write*")));
    access.insert(&share, "allow file-read*");
    for (path, rule) in access {
        profile.rule(rule, "subpath", path);
    }
    for path in view.read_only.iter().chain([&share]) {
        profile.rule("deny file-write*", "subpath", path);
    }
    let signer = share.join("ssh/agent");
    if signer.exists() {
        profile.rule("allow network-outbound", "literal", &signer);
    }
    // Rules go by name, so a file whose folder was renamed would escape its rule.
    for path in view.pinned() {
        profile.rule("deny file-write-unlink", "literal", path);
    }

    let mut words = vec!["/usr/bin/sandbox-exec".into(), "-p".into(), profile.text.into()];
    words.extend(profile.definitions);
    words.push("--".into());
    words
}

struct Profile {
    text: String,
    /// `-DNAME=PATH`, one for each parameter.
    definitions: Vec<OsString>,
}

impl Profile {
    fn line(&mut self, line: String) {
        self.text.extend([&line, "\n"]);
    }

    fn rule(&mut self, rule: &str, filter: &str, path: &Path) {
        let name = format!("PATH{}", self.definitions.len());
        self.line(format!(r#"({rule} ({filter} (param "{name}")))"#));
        let mut definition = OsString::from(format!("-D{name}="));
        definition.push(path);
        self.definitions.push(definition);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::{variables::Variables, view::View};

    const ODD_NAME: &str = "/h/odd\"))(allow default)\n";

    fn words() -> Vec<String> {
        let view = View {
            hidden: ["/h/.ssh", "/h/state", ODD_NAME].map(Into::into).into(),
            shown: ["/h/.ssh/config".into()].into(),
            read_only: ["/h/policy.yaml".into()].into(),
            links: ["/h/link.yaml".into()].into(),
            published: [3000].into(),
            ..View::default()
        };
        let variables = Variables::sort([].into(), [].into(), &[], |_| false, &[]).unwrap();
        let job = Job {
            program: "true".into(),
            arguments: Vec::new(),
            variables,
            view,
            share: "/h/state/share".into(),
            expiry: Box::pin(std::future::pending()),
        };
        launcher(&job, 50123).into_iter().map(|word| word.into_string().unwrap()).collect()
    }

    #[test]
    fn the_profile_allows_only_the_proxys_port_and_hides_the_same_files() {
        let words = words();
        assert_eq!(words[..2], ["/usr/bin/sandbox-exec", "-p"]);
        assert!(BASE.starts_with("(version 1)\n(deny default)\n") && !BASE.contains("network"));

        let mut rules = words[2].strip_prefix(BASE).unwrap().to_owned();
        for definition in words.iter().filter_map(|word| word.strip_prefix("-D")) {
            let (name, path) = definition.split_once('=').unwrap();
            rules = rules.replace(&format!("(param {name:?})"), &format!("{path:?}"));
        }
        insta::assert_snapshot!(rules, @r#"
        (allow network-outbound (remote tcp "localhost:50123"))
        (allow network-bind network-inbound (local tcp "localhost:3000"))
        (deny file-read* file-write* (subpath "/h/.ssh"))
        (allow file-read* file-write* (subpath "/h/.ssh/config"))
        (deny file-read* file-write* (subpath "/h/odd\"))(allow default)\n"))
        (deny file-read* file-write* (subpath "/h/state"))
        (allow file-read* (subpath "/h/state/share"))
        (deny file-write* (subpath "/h/policy.yaml"))
        (deny file-write* (subpath "/h/state/share"))
        (deny file-write-unlink (literal "/h"))
        (deny file-write-unlink (literal "/h/link.yaml"))
        "#);
    }

    #[test]
    fn a_path_cannot_add_to_the_profile() {
        let words = words();
        assert!(!words[2].contains("allow default"));
        assert!(words[3..].iter().any(|word| word.ends_with(ODD_NAME)));
    }
}
