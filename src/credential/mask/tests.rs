use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use base64::prelude::*;
use bytes::Bytes;
use proptest::{prelude::*, test_runner::RngSeed};

use super::{Mask, Masker, Sought};

fn sought(secrets: &[&str]) -> (Sought, Arc<AtomicUsize>) {
    let count = Arc::<AtomicUsize>::default();
    let counted = count.clone();
    let sought = Sought::new("api".into(), Arc::new(move |_| _ = counted.fetch_add(1, SeqCst)));
    secrets.iter().for_each(|secret| sought.add(&[&(*secret).into()]));
    (sought, count)
}

fn masker(sought: &Sought) -> Masker {
    Masker::new(Mask::new([sought].into_iter()).unwrap())
}

fn masked(sought: &Sought, pieces: &[&str]) -> String {
    let mut masker = masker(sought);
    let mut all: Vec<_> =
        pieces.iter().flat_map(|piece| masker.push(Bytes::from(piece.to_string()))).collect();
    all.extend(masker.finish());
    String::from_utf8(all).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, failure_persistence: None, ..ProptestConfig::default() })]

    /// Two letters make overlaps and near misses the rule.
    #[test]
    fn exactly_the_secrets_are_overwritten_wherever_the_text_is_cut(
        secrets in prop::collection::vec("[ab]{1,9}", 1..3),
        pieces in prop::collection::vec("[ab]{0,7}", 0..12),
    ) {
        let text = pieces.concat();
        let mut expected = text.clone().into_bytes();
        for (at, secret) in (0..text.len()).flat_map(|at| secrets.iter().map(move |secret| (at, secret))) {
            if text[at..].starts_with(secret) {
                expected[at..at + secret.len()].fill(b'*');
            }
        }
        let (sought, _) = sought(&secrets.iter().map(String::as_str).collect::<Vec<_>>());
        let masked = masked(&sought, &pieces.iter().map(String::as_str).collect::<Vec<_>>());
        prop_assert_eq!(masked.into_bytes(), expected);
    }
}

#[test]
fn only_a_tail_that_could_begin_a_secret_is_held_back() {
    let (sought, count) = sought(&["sk-secret"]);
    let mut masker = masker(&sought);
    assert_eq!(masker.push("data: task\n\n".into()), "data: task\n\n");
    assert_eq!(masker.push("a sk-se".into()), "a ");
    assert_eq!(masker.push("x sk-".into()), "sk-sex ");
    assert_eq!(masker.push("secret".into()), "*********");
    assert_eq!(count.load(SeqCst), 1);
}

#[test]
fn a_secret_is_known_in_a_url_and_inside_basic_for_any_user() {
    let secret = "a/b+c=d-0123456789";
    let (sought, _) = sought(&[secret]);
    assert_eq!(
        masked(&sought, &["?k=a%2Fb%2Bc%3Dd-0123456789&"]),
        format!("?k={}&", "*".repeat(24))
    );
    sought.add_basic(b"bGF0ZXI6dXNlcg==");
    for user in ["u", "us", "use"] {
        let encoded = BASE64_STANDARD.encode(format!("{user}:{secret}"));
        assert!(masked(&sought, &[&encoded]).contains(&"*".repeat(23)), "{user}");
    }
}
