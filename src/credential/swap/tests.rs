use proptest::{prelude::*, sample::select, test_runner::RngSeed};

// It asserts, by readers of its own, that a secret is in no field but the key's.
use crate::internals::fuzz::swap as is_swapped;

fn made_of(parts: &'static [&str], most: usize) -> impl Strategy<Value = String> {
    prop::collection::vec(select(parts), 0..=most).prop_map(|parts| parts.concat())
}

const QUERY: &[&str] = &[
    "&",
    "&",
    ";",
    "=",
    "?",
    ",",
    "\"",
    "%",
    "%26",
    "%3B",
    "note=",
    "key=",
    "key=theirs",
    "KEY=@1",
    "key=@1",
    "&key=@1",
];
const COOKIE: &[&str] = &[
    "; ",
    ";",
    ",",
    " ",
    "\"",
    "=",
    "note=",
    "@1",
    "session=@1",
    "\ncookie: ",
    "\ncookie: session=@1",
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 5000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_way_of_splitting_a_query_finds_the_secret_in_another_parameter(
        host in select(&["a", "lax", "strict"][..]),
        path in select(&["", "x", "x%3Fnote="][..]),
        query in made_of(QUERY, 6),
    ) {
        is_swapped(format!("GET https://{host}.example/{path}?{query}").as_bytes());
    }

    #[test]
    fn no_way_of_splitting_cookies_finds_the_secret_in_another_cookie(cookies in made_of(COOKIE, 5)) {
        is_swapped(format!("GET https://lax.example/\ncookie: {cookies}").as_bytes());
    }

    #[test]
    fn a_key_among_ordinary_parameters_is_swapped(
        before in "([a-c]=([a-c,;?=']|%26|%3B|%22){0,4}[a-c]&){0,3}",
        after in "(&[a-c]=[a-c,;?=%]{0,4}){0,3}",
    ) {
        let request = format!("GET https://a.example/?{before}key=@1{after}");
        prop_assert!(is_swapped(request.as_bytes()));
    }
}
