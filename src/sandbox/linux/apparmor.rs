//! The AppArmor profile that lets one binary make user namespaces, where Ubuntu forbids that to
//! programs with none. It restricts nothing.

use std::{
    fs,
    io::{self, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Command,
};

use crate::sandbox::error::{Attempt, Error};

const NAME_PREFIX: &str = "standin";

pub struct Profile {
    /// Each folder's binary has its own, so that two installs do not undo each other.
    name: String,
    pub text: String,
}

impl Profile {
    pub fn for_binary(binary: &Path) -> Self {
        let folder = binary.parent().unwrap_or(binary).as_os_str().as_bytes().iter();
        let folder = folder.map(|&it| if it.is_ascii_alphanumeric() { it.into() } else { '-' });
        let name: String = NAME_PREFIX.chars().chain(folder).collect();
        // A path is a pattern there, in which an octal escape stands for just its byte.
        let literal = |&byte: &u8| match byte.is_ascii_alphanumeric() || b"/._-".contains(&byte) {
            true => char::from(byte).to_string(),
            false => format!("\\{byte:03o}"),
        };
        let path: String = binary.as_os_str().as_bytes().iter().map(literal).collect();
        let text = format!(
            "# Lets standin make the user namespace of its sandbox.\n\
             abi <abi/4.0>,\n\n\
             profile {name} \"{path}\" flags=(unconfined) {{\n  userns,\n}}\n"
        );
        Self { name, text }
    }

    /// Loads it, and then keeps it for the next boot. That takes root.
    pub fn install(&self) -> Result<PathBuf, Error> {
        let folder = Path::new("/etc/apparmor.d");
        let mut draft = tempfile::NamedTempFile::new_in(folder)
            .to("write in /etc/apparmor.d, which takes AppArmor and sudo")?;
        draft.write_all(self.text.as_bytes()).to("write the profile")?;
        let mut parser = Command::new("apparmor_parser");
        let status = parser.args(["--replace", "--skip-cache"]).arg(draft.path()).status();
        if !status.to("run apparmor_parser")?.success() {
            let cause = "apparmor_parser failed. A version before 4.0 needs no profile";
            return Err(io::Error::other(cause)).to("load the profile");
        }
        let path = folder.join(&self.name);
        draft.persist(&path).to("keep the profile")?;
        Ok(path)
    }
}

/// Whether this process already runs under such a profile.
pub(super) fn is_exempt(root: &Path) -> bool {
    let label = fs::read_to_string(root.join("proc/self/attr/apparmor/current"));
    label.is_ok_and(|label| label.starts_with(NAME_PREFIX) && label.contains("(unconfined)"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_a_path_and_the_package_ships_the_same_profile() {
        let odd = Profile::for_binary(Path::new("/home/a b/*\"{/standin"));
        let expected = r#"profile standin-home-a-b---- "/home/a\040b/\052\042\173/standin" flags"#;
        assert!(odd.text.contains(expected), "{}", odd.text);

        let packaged = Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy/debian/standin-usr-bin");
        let profile = Profile::for_binary(Path::new("/usr/bin/standin"));
        assert!(packaged.ends_with(profile.name));
        assert_eq!(fs::read_to_string(packaged).unwrap(), profile.text);
    }
}
