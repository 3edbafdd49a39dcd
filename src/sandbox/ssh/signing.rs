//! Picks the key that signs commits, from the person's own git settings.

use super::{Error, from_home, installed, wire::Key};
use crate::{
    disk,
    source::outside::{self, Outside},
};

const MAX_PUBLIC_KEY: u64 = 64 << 10;

pub struct Signing {
    pub key: Key,
    pub email: Option<String>,
    /// Whether the person signs every tag. That makes a plain `git tag` ask for a message.
    pub signs_tags: bool,
}

impl Signing {
    /// `held` are the agent's keys.
    pub fn find(held: &[Key], outside: &Outside) -> Result<Self, Error> {
        let setting = |arguments: &[&str]| {
            let printed = outside::output(installed("git", outside)?.arg("config").args(arguments));
            Ok(printed.ok().map(|value| value.trim().to_owned()))
        };
        let is_ssh = setting(&["gpg.format"])?.as_deref() == Some("ssh");
        let key = match (setting(&["user.signingKey"])?.filter(|_| is_ssh), held) {
            (Some(named), _) => (public_key(&named, outside).filter(|key| held.contains(key)))
                .ok_or(Error::SigningKeyAbsent(named))?,
            (None, [only]) => {
                tracing::info!("git names no SSH key for signing, so your agent's only key signs");
                only.clone()
            }
            (None, _) => return Err(Error::WhichSigningKey),
        };
        let signs_tags = setting(&["--bool", "tag.gpgSign"])?.as_deref() == Some("true");
        Ok(Self { key, email: setting(&["user.email"])?, signs_tags })
    }
}

/// git takes the key itself, or the path of either half.
fn public_key(named: &str, outside: &Outside) -> Option<Key> {
    Key::parse(named).filter(|_| !named.starts_with(['/', '~'])).or_else(|| {
        let mut files = [format!("{named}.pub"), named.to_owned()].into_iter();
        files.find_map(|file| {
            let file = Some(from_home(&file, outside)).filter(|file| outside.has(file))?;
            Key::parse(&disk::read_text(&file, MAX_PUBLIC_KEY).ok()?)
        })
    })
}
