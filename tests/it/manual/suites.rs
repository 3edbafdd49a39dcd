//! A test that the docs name, or that is set aside for a suite, is one that really runs.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use super::{ROOT, files, pages};
use crate::run::machine::ran;

/// This binary's tests, as it chooses them for these arguments.
fn listed(arguments: &[&str]) -> BTreeSet<String> {
    let list = ran(Command::new(std::env::current_exe().unwrap()).arg("--list").args(arguments));
    list.success().lines().filter_map(|line| line.strip_suffix(": test")).map(Into::into).collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_' && c != ':')
}

fn script(name: &str) -> String {
    let text = fs::read_to_string(format!("{ROOT}/.ci/{name}")).unwrap();
    text.split_inclusive('\n').filter(|line| !line.trim_start().starts_with('#')).collect()
}

/// The ignored tests that a suite runs. Its filters are the module paths that it gives `isolated`.
fn run_by(suite: &str) -> BTreeSet<String> {
    let script = script(suite);
    let Some((_, call)) = script.split_once("isolated ") else { return BTreeSet::new() };
    let matching = |filter| {
        let tests = listed(&["--ignored", filter]);
        assert!(!tests.is_empty(), ".ci/{suite}: no ignored test matches {filter}");
        tests
    };
    words(call).filter(|word| word.contains("::")).flat_map(matching).collect()
}

/// The ignored tests that neither `.ci/run` nor `.ci/long` runs.
fn left_out() -> BTreeSet<String> {
    let scripts = ["run", "long"].map(script);
    let lists = scripts.iter().map(|it| it.split_once("for suite in").unwrap().1);
    let suites = lists.flat_map(|list| list.split_once(';').unwrap().0.split_whitespace());
    &listed(&["--ignored"]) - &suites.flat_map(run_by).collect()
}

fn product_code() -> String {
    let sources = files(&Path::new(ROOT).join("src"), "rs");
    sources.iter().map(|path| fs::read_to_string(path).unwrap()).collect()
}

fn last_part(path: &str) -> &str {
    path.trim_end_matches(':').rsplit(':').next().unwrap()
}

#[test]
fn every_ignored_test_belongs_to_a_suite() {
    let strays = left_out();
    assert!(strays.is_empty(), "no suite of .ci/run or .ci/long has a filter for {strays:#?}");
    assert!(!product_code().contains("#[ignore"), "no suite runs an ignored unit test");
}

#[test]
fn every_test_that_the_docs_name_exists_and_is_run_by_ci() {
    let (code, all, left_out) = (product_code(), listed(&[]), left_out());
    let after_attributes =
        ["#[test]", "#[tokio::test"].iter().flat_map(|mark| code.split(mark).skip(1));
    let unit = after_attributes.filter_map(|rest| words(rest.split_once("fn ")?.1).next());
    let run: BTreeSet<_> =
        all.difference(&left_out).map(|path| last_part(path)).chain(unit).collect();

    // A test's name is a sentence. What else has so many parts, such as a metric, is in a string.
    let is_a_test = |word: &&str| {
        word.matches('_').count() >= 3
            && !word.contains(char::is_uppercase)
            && !word.starts_with("standin_")
            && (code.contains(&format!("fn {word}(")) || !code.contains(word))
    };
    let (mut named, mut faults) = (0, Vec::new());
    for (page, text) in pages() {
        for name in words(&text).map(last_part).filter(is_a_test) {
            named += 1;
            if !run.contains(name) {
                let exists = all.iter().any(|path| last_part(path) == name);
                let fault = if exists { "is run by no suite" } else { "is no test" };
                faults.push(format!("{}: {name} {fault}", page.display()));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
    assert!(named > 30, "only {named} names were recognised");
}
