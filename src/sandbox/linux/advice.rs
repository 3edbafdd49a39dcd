//! What to do about a machine that will not confine a command.

use std::path::Path;

const OTHERWISE: &str = "Or use --image IMAGE to run it in a container, or --unconfined to run it \
                         with placeholders but nothing to keep it from your files or the network.";

pub fn for_this_machine() -> String {
    let binary = std::env::current_exe().unwrap_or_else(|_| "standin".into());
    // Podman's marker file is missing from a read-only container, but its variable is set.
    advise(Path::new("/"), &binary, crate::environment::var("container").is_some())
}

fn advise(root: &Path, binary: &Path, known_container: bool) -> String {
    let setting_is = |name: &str, value: &str| {
        let found = std::fs::read_to_string(root.join("proc/sys").join(name));
        found.is_ok_and(|found| found.trim() == value)
    };
    let in_container = [".dockerenv", "run/.containerenv", "var/run/secrets/kubernetes.io"];

    let advice = if root.join("run/standin/bundle.pem").exists() {
        "This looks like the sandbox of another `standin run`, and they do not nest. Run the \
         command by itself."
            .to_owned()
    } else if known_container || in_container.iter().any(|marker| root.join(marker).exists()) {
        "This is a container, whose engine forbids new namespaces. Run `standin serve` beside it \
         as a sidecar: see docs/containers.md."
            .to_owned()
    } else if setting_is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        format!(
            "AppArmor restricts user namespaces here, as Ubuntu does by default. To exempt standin, \
             put this in /etc/apparmor.d/standin and run `sudo systemctl reload apparmor`:\n    \
             abi <abi/4.0>,\n    profile standin {binary:?} flags=(unconfined) {{ userns, }}"
        )
    } else if setting_is("kernel/unprivileged_userns_clone", "0") {
        "User namespaces are turned off. Run: sudo sysctl kernel.unprivileged_userns_clone=1".into()
    } else if setting_is("user/max_user_namespaces", "0") {
        "User namespaces are turned off. Run: sudo sysctl user.max_user_namespaces=10000".into()
    } else {
        "standin needs Linux 5.12 or later, and leave to make user namespaces.".into()
    };
    format!("{advice}\n{OTHERWISE}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advice_fits_the_machine() {
        let apparmor = "proc/sys/kernel/apparmor_restrict_unprivileged_userns";
        for (file, text, expected) in [
            (apparmor, "1\n", r#"profile standin "/opt/standin" flags=(unconfined) { userns, }"#),
            (apparmor, "0\n", "Linux 5.12"),
            ("run/.containerenv", "", "sidecar"),
            ("proc/sys/kernel/unprivileged_userns_clone", "0\n", "unprivileged_userns_clone=1"),
            ("proc/sys/user/max_user_namespaces", "0\n", "max_user_namespaces=10000"),
        ] {
            let root = tempfile::tempdir().unwrap();
            let file = root.path().join(file);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, text).unwrap();
            let advice = advise(root.path(), Path::new("/opt/standin"), false);
            assert!(advice.contains(expected) && advice.contains("--unconfined"), "{advice}");
        }
    }
}
