//! Matches a path against a pattern as it is written. A compiled glob takes tens of kilobytes, and
//! a policy can have a hundred thousand.

use smallvec::SmallVec;

/// `*` stays inside a segment, `**` spans segments, `/**/` matches `/` too, and `/a/**` covers `/a`.
/// The time is at most the path's length times the pattern's.
pub fn matches(pattern: &str, path: &str) -> bool {
    let (stem, path) = (pattern.trim_end_matches("/**"), path.as_bytes());
    // Each place in the path up to which the pattern has matched so far, in order.
    let mut ends = SmallVec::<[usize; 32]>::from_slice(&[0]);
    let mut rest = stem;
    while let (Some(&first), false) = (ends.first(), rest.is_empty()) {
        let opens_segment = stem[..stem.len() - rest.len()].ends_with('/');
        let mut earlier = std::mem::take(&mut ends).into_iter().peekable();
        if let Some(after) = rest.strip_prefix("**/").filter(|_| opens_segment) {
            ends.extend((first..=path.len()).filter(|at| path[..*at].ends_with(b"/")));
            rest = after;
        } else if let Some(after) = rest.strip_prefix("**") {
            ends.extend(first..=path.len());
            rest = after;
        } else if let Some(after) = rest.strip_prefix('*') {
            while let Some(from) = earlier.next() {
                let to = memchr::memchr(b'/', &path[from..]).map_or(path.len(), |at| from + at);
                while earlier.next_if(|other| *other <= to).is_some() {}
                ends.extend(from..=to);
            }
            rest = after;
        } else {
            let (literal, after) = rest.split_at(rest.find('*').unwrap_or(rest.len()));
            let followed = earlier.filter(|at| path[*at..].starts_with(literal.as_bytes()));
            ends.extend(followed.map(|at| at + literal.len()));
            rest = after;
        }
    }
    ends.iter().any(|at| path.get(*at).is_none_or(|next| *next == b'/' && stem != pattern))
}

/// Pieces of text that every path which matches the pattern contains.
pub fn literals(pattern: &str) -> impl Iterator<Item = &str> {
    pattern.trim_end_matches("/**").split('*').filter(|literal| !literal.is_empty())
}

#[cfg(test)]
mod tests {
    use globset::GlobBuilder;
    use proptest::prelude::*;

    use super::*;

    fn by_globset(pattern: &str, path: &str) -> bool {
        let stem = pattern.trim_end_matches("/**");
        // globset lets `**` span slashes only where it is a whole segment.
        let segments = stem.split('/').map(|segment| match segment {
            "**" => segment.to_owned(),
            _ => segment.replace("**", "{*,*/**/*}"),
        });
        let below = if stem == pattern { "" } else { "{,/,/**/*}" };
        let glob = segments.collect::<Vec<_>>().join("/") + below;
        let glob = GlobBuilder::new(&glob).literal_separator(true).empty_alternates(true).build();
        glob.unwrap().compile_matcher().is_match(path)
    }

    proptest! {
        #[test]
        fn a_pattern_means_what_it_does_to_a_glob_library(
            pattern in r"(/(a|b|\*|\*\*){1,2}){1,4}/?",
            paths in prop::collection::vec("(/[ab]{1,2}){1,4}/?", 12),
        ) {
            for path in paths {
                let is_match = matches(&pattern, &path);
                prop_assert_eq!(is_match, by_globset(&pattern, &path), "{}", path);
                prop_assert!(!is_match || literals(&pattern).all(|text| path.contains(text)));
            }
        }
    }
}
