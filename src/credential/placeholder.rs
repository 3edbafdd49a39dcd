//! What the sandbox holds in place of a secret.

use std::{ops::Range, sync::LazyLock};

use aws_lc_rs::hmac;
use foldhash::HashMap;
use memchr::memmem::Finder;
use zeroize::Zeroizing;

use crate::policy::Credential;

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
}

/// The placeholder of each credential, by its position in the policy.
#[derive(Debug)]
pub struct Placeholders {
    texts: Vec<String>,
    by_digits: HashMap<Vec<u8>, usize>,
}

impl Placeholders {
    pub fn new(seed: &Seed, credentials: &[Credential]) -> Self {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &*seed.0);
        let mut placeholders = Self { texts: Vec::new(), by_digits: HashMap::default() };
        for (position, credential) in credentials.iter().enumerate() {
            let tag = hmac::sign(&key, credential.service.as_bytes());
            let digits = hex::encode(&tag.as_ref()[..DIGITS / 2]);
            placeholders.texts.push(format!("{}{MARK}{digits}", credential.prefix));
            placeholders.by_digits.insert(digits.into(), position);
        }
        placeholders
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
