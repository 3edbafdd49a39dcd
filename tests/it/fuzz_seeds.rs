//! Replays the fuzzers' seeds, which include every input that once broke a property.

use std::fs;

#[test]
fn every_seed_keeps_its_targets_property_and_some_seed_reaches_it() {
    for (name, target) in standin::internals::fuzz::TARGETS {
        let seeds =
            fs::read_dir(format!("{}/fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let accepted =
            seeds.filter(|seed| target(&fs::read(seed.as_ref().unwrap().path()).unwrap()));
        assert_ne!(accepted.count(), 0, "{name}");
    }
}
