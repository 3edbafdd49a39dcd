//! The built-in prices. They are searched where they lie in the binary, so they cost no memory and
//! no time until a call is priced.
//!
//! `prices.tsv` has a section for each provider. Its first line is `=`, the provider's name and
//! those whose prices it falls back on, a tab, and patterns of its hosts. Each other line has
//! patterns of a model's names, the day from which it holds if that is still to come, and a
//! [`Price`]. The first line that fits is taken.

use std::{
    num::NonZeroUsize,
    sync::{Arc, LazyLock},
};

use lru::LruCache;
use parking_lot::Mutex;
use time::{Date, UtcDateTime};

use super::{MAX_NAME, Price};

const TEXT: &str = include_str!("prices.tsv");
/// Whose prices stand for those of a host that the catalog lacks, such as a company's gateway.
const MAKERS: &str =
    "anthropic openai google x-ai deepseek mistral moonshotai zai minimax aws openrouter";
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(256).expect("it is not zero");

type Found = LruCache<(String, String, Date), Option<Arc<Price>>>;

pub fn price(host: &str, model: &str) -> Option<Arc<Price>> {
    static FOUND: LazyLock<Mutex<Found>> = LazyLock::new(|| Mutex::new(LruCache::new(REMEMBERED)));
    let model = &model[..model.floor_char_boundary(MAX_NAME)];
    let key = (host.to_owned(), model.to_owned(), UtcDateTime::now().date());
    if let Some(price) = FOUND.lock().get(&key) {
        return price.clone();
    }
    let price = search(TEXT, host, model, &key.2.to_string()).map(Arc::new);
    FOUND.lock().put(key, price.clone());
    price
}

fn search(text: &str, host: &str, model: &str, today: &str) -> Option<Price> {
    let sections: Vec<_> = (text.split("\n=").skip(1))
        .filter_map(|section| {
            let (head, lines) = section.split_once('\n')?;
            let (providers, hosts) = head.split_once('\t')?;
            Some((providers, hosts, lines))
        })
        .collect();
    let of_host = sections.iter().find(|(_, hosts, _)| any_fits(hosts, host));
    let lines = of_host.map_or(MAKERS, |(providers, ..)| providers).split(' ').flat_map(|name| {
        let section = sections.iter().find(|(names, ..)| names.split(' ').next() == Some(name));
        section.into_iter().flat_map(|(.., lines)| lines.lines())
    });
    let price_by = |name: &str| {
        lines.clone().find_map(|line| {
            let (patterns, rest) = line.split_once('\t')?;
            let (from, price) = rest.split_once('\t')?;
            (from <= today && any_fits(patterns, name)).then_some(price)
        })
    };
    let model = model.trim_start_matches("models/");
    let price = price_by(model).or_else(|| price_by(&with_dashed_date(model)?))?;
    serde_json::from_str(price).ok()
}

/// Routers write `gpt-5-20250807` for `gpt-5-2025-08-07`.
fn with_dashed_date(model: &str) -> Option<String> {
    let (name, date) = model.rsplit_once('-').filter(|(_, date)| fits("20######", date))?;
    Some(format!("{name}-{}-{}-{}", &date[..4], &date[4..6], &date[6..]))
}

/// A pattern that starts with `!` rules a name out.
fn any_fits(patterns: &str, name: &str) -> bool {
    let mut excluded = patterns.split(' ').filter_map(|pattern| pattern.strip_prefix('!'));
    patterns.split(' ').any(|pattern| fits(pattern, name))
        && !excluded.any(|pattern| fits(pattern, name))
}

/// In `pattern`, which is in lower case, `*` is any run of characters and `#` a digit.
pub fn fits(pattern: &str, name: &str) -> bool {
    let same = |part: &[u8], text: &[u8]| {
        std::iter::zip(part, text).all(|(&wanted, byte)| {
            wanted == byte.to_ascii_lowercase() || (wanted == b'#' && byte.is_ascii_digit())
        })
    };
    let mut parts = pattern.as_bytes().split(|byte| *byte == b'*');
    let first = parts.next().unwrap_or_default();
    let Some((start, mut rest)) = name.as_bytes().split_at_checked(first.len()) else {
        return false;
    };
    if !same(first, start) {
        return false;
    }
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    for part in parts.filter(|part| !part.is_empty()) {
        match rest.windows(part.len()).position(|text| same(part, text)) {
            Some(at) => rest = &rest[at + part.len()..],
            None => return false,
        }
    }
    rest.len().checked_sub(last.len()).is_some_and(|at| same(last, &rest[at..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_holds_a_price_and_every_maker_has_a_section() {
        let lines = TEXT.lines().filter(|line| !line.starts_with(['#', '=']));
        let read = |line: &str| serde_json::from_str::<Price>(line.rsplit('\t').next().unwrap());
        assert!(Vec::from_iter(lines.map(|line| read(line).expect(line))).len() > 1000);
        for maker in MAKERS.split(' ') {
            let heads = TEXT.lines().filter_map(|line| line.strip_prefix('='));
            assert!(heads.filter_map(|head| head.split([' ', '\t']).next()).any(|it| it == maker));
        }
    }

    #[test]
    fn a_price_is_found_by_host_name_and_day() {
        let text = "# credit\n=openai\tapi.openai.com\n\
            big* !*-tts\t2030-01-01\t{\"input\":2}\nbig* !*-tts\t\t{\"input\":1}\n\
            small-####-##-##\t\t{\"input\":3}\n\
            =azure openai\t*.azure.com\nbig\t\t{\"input\":4}\n\
            =other\tother.example\n*mid*dle\t\t{\"input\":5}\n";
        for (host, model, day, expected) in [
            ("api.openai.com", "BIG-1", "2029-12-31", Some(1.0)),
            ("api.openai.com", "big-1", "2030-01-01", Some(2.0)),
            ("api.openai.com", "big-tts", "2029-12-31", None),
            ("api.openai.com", "small-20250807", "2029-12-31", Some(3.0)),
            ("api.openai.com", "small-2025-08-0x", "2029-12-31", None),
            ("a.azure.com", "big", "2029-12-31", Some(4.0)),
            ("a.azure.com", "big-1", "2029-12-31", Some(1.0)),
            ("other.example", "big", "2029-12-31", None),
            ("other.example", "a-middle", "2029-12-31", Some(5.0)),
            ("other.example", "a-midle", "2029-12-31", None),
            ("gateway.example", "big", "2029-12-31", Some(1.0)),
        ] {
            let expected = expected.map(|input| Price::new(input, 0.0, None, None));
            assert_eq!(search(text, host, model, day), expected, "{host} {model} {day}");
        }
    }
}
