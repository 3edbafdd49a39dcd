//! What to do about a machine that will not confine a command.

use std::{fs, path::Path};

use super::apparmor;

const OTHERWISE: &str = "Or use --image IMAGE to run it in a container, or --unconfined to run it \
                         with placeholders but nothing to keep it from your files or the network.";

/// `is_forbidden` says that the step which failed was not permitted.
pub fn for_this_machine(is_forbidden: bool) -> String {
    let binary = std::env::current_exe().unwrap_or_else(|_| "standin".into());
    // Podman's marker file is missing from a read-only container, but its variable is set.
    let in_container = crate::environment::var("container").is_some();
    advise(Path::new("/"), &binary, in_container, is_forbidden)
}

fn advise(root: &Path, binary: &Path, known_container: bool, is_forbidden: bool) -> String {
    let setting_is = |name: &str, value: &str| {
        let found = fs::read_to_string(root.join("proc/sys").join(name));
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
    } else if setting_is("kernel/unprivileged_userns_clone", "0") {
        "User namespaces are turned off. Run: sudo sysctl kernel.unprivileged_userns_clone=1".into()
    } else if setting_is("user/max_user_namespaces", "0") {
        "User namespaces are turned off. Run: sudo sysctl user.max_user_namespaces=10000".into()
    } else if is_forbidden
        && setting_is("kernel/apparmor_restrict_unprivileged_userns", "1")
        && !apparmor::is_exempt(root)
    {
        let binary = binary.to_string_lossy();
        format!(
            "AppArmor restricts user namespaces here, as Ubuntu does by default. To exempt this \
             binary, run: sudo {} apparmor --install",
            shlex::try_quote(&binary).unwrap_or_default()
        )
    } else {
        "standin needs Linux 5.12 or later, and leave to make user namespaces.".into()
    };
    format!("{advice}\n{OTHERWISE}")
}

#[cfg(test)]
mod tests {
    use super::*;

    const RESTRICTED: (&str, &str) =
        ("proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n");

    fn advice(files: &[(&str, &str)], is_forbidden: bool) -> String {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in files {
            let file = root.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        advise(root.path(), Path::new("/opt/my tools/standin"), false, is_forbidden)
    }

    #[test]
    fn the_advice_fits_the_machine() {
        for (file, expected) in [
            (RESTRICTED, "run: sudo '/opt/my tools/standin' apparmor --install\n"),
            ((RESTRICTED.0, "0\n"), "Linux 5.12"),
            (("run/.containerenv", ""), "sidecar"),
            (("proc/sys/kernel/unprivileged_userns_clone", "0\n"), "unprivileged_userns_clone=1"),
            (("proc/sys/user/max_user_namespaces", "0\n"), "max_user_namespaces=10000"),
        ] {
            let advice = advice(&[file], true);
            assert!(advice.contains(expected) && advice.contains("--unconfined"), "{advice}");
        }
    }

    #[test]
    fn apparmor_is_not_blamed_for_another_failure() {
        let exempt = ("proc/self/attr/apparmor/current", "standin-usr-bin (unconfined)\n");
        let turned_off = ("proc/sys/user/max_user_namespaces", "0\n");
        for advice in [
            advice(&[RESTRICTED], false),
            advice(&[RESTRICTED, exempt], true),
            advice(&[RESTRICTED, turned_off], true),
        ] {
            assert!(!advice.contains("AppArmor"), "{advice}");
        }
    }
}
