//! The path patterns of one host, found by a piece of text that a path must contain to match.

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use foldhash::HashMap;
use smallvec::SmallVec;

use crate::policy::{PathPattern, RequestPath, path::Fit};

/// Up to this many, trying each is quicker than searching.
const FEW: usize = 8;

/// `T` says whose pattern each is.
#[derive(Debug)]
pub struct Paths<T> {
    patterns: Vec<(T, PathPattern)>,
    search: Option<Box<Search>>,
}

#[derive(Debug)]
struct Search {
    literals: AhoCorasick,
    /// For each literal, the positions of the patterns that are filed under it.
    filed: Vec<SmallVec<[usize; 1]>>,
}

impl<T: Copy + Ord> Paths<T> {
    pub fn new() -> Self {
        Self { patterns: Vec::new(), search: None }
    }

    pub fn add(&mut self, holder: T, patterns: &[PathPattern]) {
        self.patterns.extend(patterns.iter().map(|pattern| (holder, pattern.clone())));
    }

    /// Files each reading of each pattern under its rarest literal.
    pub fn finish(&mut self) {
        if self.patterns.len() <= FEW {
            return;
        }
        let readings = || {
            let numbered = self.patterns.iter().enumerate();
            numbered.flat_map(|(at, (_, pattern))| pattern.literals().map(|all| (at, all)))
        };
        let mut counts = HashMap::<&str, usize>::default();
        readings().flat_map(|(_, all)| all).for_each(|text| *counts.entry(text).or_default() += 1);
        let mut filed = HashMap::<&str, SmallVec<_>>::default();
        for (position, literals) in readings() {
            let rarest = literals.min_by_key(|text| (counts[text], usize::MAX - text.len()));
            filed.entry(rarest.unwrap_or("/")).or_default().push(position);
        }
        let (literals, filed): (Vec<_>, _) = filed.into_iter().unzip();
        let mut builder = AhoCorasick::builder();
        // If it cannot be built, every pattern is tried.
        let built = builder.kind(Some(AhoCorasickKind::ContiguousNFA)).build(literals);
        self.search = built.ok().map(|literals| Box::new(Search { literals, filed }));
    }

    /// Each holder with a pattern that fits, once and in order, with its best fit.
    pub fn fits<'a>(&self, path: impl FnOnce() -> &'a RequestPath) -> SmallVec<[(T, Fit); 4]> {
        if self.patterns.is_empty() {
            return SmallVec::new();
        }
        let path = path();
        let tried = self.candidates(path).into_iter().map(|at| &self.patterns[at]);
        let fits = tried.map(|(holder, pattern)| (*holder, pattern.fit(path)));
        let mut fits: SmallVec<[_; 4]> = fits.filter(|(_, fit)| *fit != Fit::No).collect();
        fits.sort_unstable_by_key(|(holder, fit)| (*holder, std::cmp::Reverse(*fit)));
        fits.dedup_by_key(|(holder, _)| *holder);
        fits
    }

    fn candidates(&self, path: &RequestPath) -> SmallVec<[usize; FEW]> {
        let Some(search) = &self.search else { return (0..self.patterns.len()).collect() };
        let found = path.readings().flat_map(|text| search.literals.find_overlapping_iter(text));
        let literals = distinct(found.map(|found| found.pattern().as_usize()));
        distinct(literals.into_iter().flat_map(|at| &search.filed[at]).copied())
    }
}

fn distinct(numbers: impl Iterator<Item = usize>) -> SmallVec<[usize; FEW]> {
    let mut numbers: SmallVec<[_; FEW]> = numbers.collect();
    numbers.sort_unstable();
    numbers.dedup();
    numbers
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn of(patterns: impl IntoIterator<Item = String>) -> Paths<usize> {
        let mut paths = Paths::new();
        for (at, pattern) in patterns.into_iter().enumerate() {
            paths.add(at, PathPattern::parse(&pattern).ok().as_slice());
        }
        paths.finish();
        paths
    }

    #[test]
    fn of_ten_thousand_patterns_a_handful_are_tried_whatever_they_share() {
        for shape in ["/a/b/x#", "/a/*/x#", "/**/x#", "/a/*/x#*", "/a/b/*#/**", "/**x#**"] {
            let paths = of((0..10_000).map(|n| shape.replace('#', &n.to_string())));
            let path = RequestPath::new("/a/b/x7777");
            assert!(paths.fits(|| &path).contains(&(7777, Fit::EveryReading)), "{shape}");
            assert!(paths.candidates(&path).len() <= 4, "{shape}");
        }
    }

    proptest! {
        #[test]
        fn the_search_misses_no_pattern(
            patterns in prop::collection::vec(r"(/(a|B|\*|\*\*|;|%2F){1,2}){1,3}/?", 30),
            path in "(/(a|b|B|;|%2F|%61){1,3}){1,3}/?",
        ) {
            let (mut paths, path) = (of(patterns), RequestPath::new(&path));
            let searched = paths.fits(|| &path);
            paths.search = None;
            prop_assert_eq!(searched, paths.fits(|| &path));
        }
    }
}
