//! The forms in which one service's secrets could come back.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use base64::prelude::*;
use memchr::memmem::Finder;
use parking_lot::Mutex;
use percent_encoding::percent_encode;
use secrecy::{ExposeSecret, SecretString};
use zeroize::Zeroizing;

use crate::credential::{DISTINCTIVE, encode::QUERY_ESCAPES};

/// A source's secret, the tokens minted from it, and what they were before.
const MAX_SECRETS: usize = 8;
const MAX_BASIC_VALUES: usize = 2;
/// The searcher keeps a copy that cannot be wiped, so it is given only a secret's last few bytes.
const PROBE: usize = 6;

/// Told the service each time that one of its secrets is masked.
pub type OnMasked = Arc<dyn Fn(&str) + Send + Sync>;

type Wiped = Zeroizing<Vec<u8>>;

pub struct Sought(Mutex<State>);

struct State {
    secrets: VecDeque<Wiped>,
    basic_values: VecDeque<Wiped>,
    needles: Arc<Needles>,
}

pub struct Needles {
    service: Arc<str>,
    on_masked: OnMasked,
    list: Vec<(Wiped, Finder<'static>)>,
}

impl Sought {
    pub fn new(service: Arc<str>, on_masked: OnMasked) -> Self {
        let needles = Arc::new(Needles { service, on_masked, list: Vec::new() });
        Self(Mutex::new(State { secrets: VecDeque::new(), basic_values: VecDeque::new(), needles }))
    }

    pub fn add(&self, secrets: &[&SecretString]) {
        let mut state = self.0.lock();
        for secret in secrets {
            if remember(&mut state.secrets, secret.expose_secret().as_bytes(), MAX_SECRETS) {
                state.rebuild();
            }
        }
    }

    /// Notes the base64 of a Basic header that is about to be sent.
    pub fn add_basic(&self, encoded: &[u8]) {
        let mut state = self.0.lock();
        if remember(&mut state.basic_values, encoded, MAX_BASIC_VALUES) {
            state.rebuild();
        }
    }

    pub fn is_in(&self, text: &[u8]) -> bool {
        self.0.lock().secrets.iter().any(|secret| match secret.len() {
            ..DISTINCTIVE => **secret == text,
            _ => memchr::memmem::find(text, secret).is_some(),
        })
    }

    pub(super) fn needles(&self) -> Arc<Needles> {
        self.0.lock().needles.clone()
    }
}

/// Puts `value` first, and says whether it is new.
fn remember(recent: &mut VecDeque<Wiped>, value: &[u8], most: usize) -> bool {
    let known = recent.iter().position(|known| **known == value).and_then(|at| recent.remove(at));
    let is_new = known.is_none();
    recent.push_front(known.unwrap_or_else(|| Wiped::new(value.to_vec())));
    recent.truncate(most);
    is_new
}

impl State {
    fn rebuild(&mut self) {
        let mut forms: Vec<Wiped> = self.basic_values.iter().cloned().collect();
        for secret in &self.secrets {
            forms.push(secret.clone());
            forms.push(Wiped::new(
                percent_encode(secret, QUERY_ESCAPES).flat_map(str::bytes).collect(),
            ));
            // As it is spelt in a JSON field.
            if secret.iter().any(|byte| b"\"\\".contains(byte)) {
                let escaped =
                    |byte: &u8| b"\"\\".contains(byte).then_some(b'\\').into_iter().chain([*byte]);
                forms.push(Wiped::new(secret.iter().flat_map(escaped).collect()));
            }
            // The sandbox picks Basic's user, so it could send more values than can be remembered.
            if !self.basic_values.is_empty() {
                forms.extend((0..3).map(|offset| base64_core(secret, offset)));
            }
        }
        forms.retain(|form| !form.is_empty());
        forms.sort_by(|a, b| a.cmp(b));
        forms.dedup();
        let with_probe = |form: Wiped| {
            let probe = Finder::new(&form[form.len().saturating_sub(PROBE)..]).into_owned();
            (form, probe)
        };
        let Needles { service, on_masked, .. } = &*self.needles;
        let list = forms.into_iter().map(with_probe).collect();
        self.needles =
            Arc::new(Needles { service: service.clone(), on_masked: on_masked.clone(), list });
    }
}

/// The base64 characters that depend only on the secret, when `offset` other bytes precede it.
fn base64_core(secret: &[u8], offset: usize) -> Wiped {
    let padded = Wiped::new([&[0; 2][..offset], secret].concat());
    let encoded = Zeroizing::new(BASE64_STANDARD.encode(&*padded));
    let core = encoded.as_bytes().get((offset * 4).div_ceil(3)..padded.len() * 4 / 3);
    Wiped::new(core.unwrap_or_default().to_vec())
}

impl Needles {
    pub fn each_match(&self, text: &[u8], mut found: impl FnMut(Range<usize>)) {
        for (needle, probe) in &self.list {
            let probe_length = probe.needle().len();
            let mut from = needle.len() - probe_length;
            while let Some(at) = text.get(from..).and_then(|rest| probe.find(rest)) {
                let end = from + at + probe_length;
                if text[..end].ends_with(needle) {
                    found(end - needle.len()..end);
                }
                from += at + 1;
            }
        }
    }

    /// Whether a header's name holds a secret. We see it in lower case, but pass it on as sent.
    pub fn are_in_name(&self, name: &[u8]) -> bool {
        let is_found = self.list.iter().any(|(needle, _)| match needle.len() {
            ..DISTINCTIVE => name.eq_ignore_ascii_case(needle),
            length => name.windows(length).any(|part| part.eq_ignore_ascii_case(needle)),
        });
        if is_found {
            (self.on_masked)(&self.service);
        }
        is_found
    }

    /// Where the longest tail of `text` that could begin a secret starts.
    pub fn open_tail(&self, text: &[u8]) -> Option<usize> {
        let starts = self.list.iter().filter_map(|(needle, _)| {
            let earliest = (text.len() + 1).saturating_sub(needle.len());
            let candidates = memchr::memchr_iter(needle[0], &text[earliest..]);
            candidates.map(|at| earliest + at).find(|&at| needle.starts_with(&text[at..]))
        });
        starts.min()
    }

    /// Counts each echo once, however many of its forms matched.
    pub fn report(&self, mut matches: Vec<Range<usize>>) {
        matches.sort_by_key(|at| at.start);
        matches.dedup_by(|later, earlier| later.start < earlier.end);
        matches.iter().for_each(|_| (self.on_masked)(&self.service));
    }
}
