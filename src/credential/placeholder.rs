//! What the sandbox holds in place of a secret.

use std::{ops::Range, sync::LazyLock};

use aws_lc_rs::hmac;
use foldhash::HashMap;
use memchr::memmem::Finder;
use zeroize::Zeroizing;

const MARK: &str = "standin_";
const DIGITS: usize = 32;

/// Random bytes from which every placeholder follows, so that keeping them keeps the placeholders.
pub struct Seed(pub Zeroizing<[u8; 32]>);

impl Seed {
    pub fn random() -> Self {
        let mut seed = Self(Zeroizing::default());
        aws_lc_rs::rand::fill(&mut *seed.0).expect("the system has a source of randomness");
        seed
    }

    pub fn from_hex(text: &str) -> Option<Self> {
        let mut seed = Self(Zeroizing::default());
        hex::decode_to_slice(text.trim(), &mut *seed.0).ok().map(|()| seed)
    }

    /// A tenant's own seed, from which neither this one nor another tenant's follows.
    pub fn of_tenant(&self, name: &str) -> Self {
        let mut seed = Self(Zeroizing::default());
        // No service has a space in its name, so no placeholder shows a part of this.
        seed.0.copy_from_slice(self.sign(&format!("tenant {name}")).as_ref());
        seed
    }

    fn sign(&self, text: &str) -> hmac::Tag {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &*self.0), text.as_bytes())
    }

    pub(super) fn placeholder(&self, prefix: &str, name: &str) -> String {
        let tag = self.sign(name);
        format!("{prefix}{MARK}{}", hex::encode(&tag.as_ref()[..DIGITS / 2]))
    }
}

/// The placeholder of each credential, by its position in the policy.
#[derive(Debug)]
pub struct Placeholders {
    texts: Vec<String>,
    by_digits: HashMap<Vec<u8>, usize>,
}

impl Placeholders {
    pub(super) fn new(texts: Vec<String>) -> Self {
        let digits = texts.iter().map(|text| text.as_bytes()[text.len() - DIGITS..].to_vec());
        Self { by_digits: digits.zip(0..).collect(), texts }
    }

    pub fn text(&self, position: usize) -> &str {
        &self.texts[position]
    }

    /// Each placeholder in `text`: whose it is, and where, with its prefix if that was kept.
    pub fn find<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = (usize, Range<usize>)> + 'a {
        candidates(text).filter_map(move |digits| {
            let position = *self.by_digits.get(&text[digits.clone()])?;
            let whole = self.texts[position].as_bytes();
            let length =
                if text[..digits.end].ends_with(whole) { whole.len() } else { MARK.len() + DIGITS };
            Some((position, digits.end - length..digits.end))
        })
    }
}

/// Whether `text` holds the placeholder of this or any other standin.
pub(super) fn has_placeholder(text: &[u8]) -> bool {
    candidates(text).any(|digits| text[digits].iter().all(u8::is_ascii_hexdigit))
}

fn candidates(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    static FINDER: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(MARK));
    // Most header values are too short to be worth a search.
    let searched = &text[..text.len().saturating_sub(DIGITS)];
    FINDER.find_iter(searched).map(|at| at + MARK.len()..at + MARK.len() + DIGITS)
}
