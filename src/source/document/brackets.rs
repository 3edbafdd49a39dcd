//! How deep brackets can nest in a text, found in one pass. For each token, the parser's scanner
//! visits every bracket that is open, and it yields nothing to count until it has read them all.
//!
//! Whether a bracket opens a collection or is prose depends on all of YAML's block syntax. Within a
//! collection the rules are few. So every bracket is taken for the start of one, and each such
//! reading is followed by those rules. The scanner's is among them, so none is deeper than this says.

/// Where a reading is, within a collection.
#[derive(Clone, Copy)]
enum Within {
    Gap,
    Plain,
    PlainAfterBlank,
    PlainAfterColon,
    SingleQuotes,
    DoubleQuotes,
    Escape,
    Comment,
    Anchor,
    Tag,
    VerbatimTag,
}

use Within::*;

const ALL: [Within; 11] = [
    Gap,
    Plain,
    PlainAfterBlank,
    PlainAfterColon,
    SingleQuotes,
    DoubleQuotes,
    Escape,
    Comment,
    Anchor,
    Tag,
    VerbatimTag,
];

pub fn nest_deeper_than(limit: usize, text: &str) -> bool {
    // Readings that are in the same state stay together, so only the deepest of them is kept.
    let mut depths = [0usize; ALL.len()];
    let mut starts_line = true;
    for c in text.chars() {
        let mut next = [0; ALL.len()];
        next[Gap as usize] = usize::from(matches!(c, '[' | '{'));
        for (within, depth) in ALL.into_iter().zip(depths).filter(|(_, depth)| *depth > 0) {
            let (within, change) = within.after(c, starts_line);
            let deepest = &mut next[within as usize];
            *deepest = depth.saturating_add_signed(change).max(*deepest);
        }
        if next[Gap as usize] > limit {
            return true;
        }
        (depths, starts_line) = (next, is_line_break(c));
    }
    false
}

pub fn is_line_break(c: char) -> bool {
    matches!(c, '\n' | '\r' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

impl Within {
    /// Also gives the change in depth.
    fn after(self, c: char, starts_line: bool) -> (Self, isize) {
        let is_blank = matches!(c, ' ' | '\t') || is_line_break(c);
        let within = match (self, c) {
            (SingleQuotes, '\'') | (DoubleQuotes, '"') | (VerbatimTag, '>') => Gap,
            (DoubleQuotes, '\\') => Escape,
            (Escape, _) => DoubleQuotes,
            (Comment, _) if is_line_break(c) => Gap,
            (SingleQuotes | DoubleQuotes | VerbatimTag | Comment, _) => self,

            // The parser stops at this, so the reading ends.
            (Plain | PlainAfterBlank, '[' | '{') => return (Gap, isize::MIN),
            (_, '[' | '{') => return (Gap, 1),
            (_, ']' | '}') => return (Gap, -1),
            (_, ',') => Gap,
            (Plain | PlainAfterBlank, _) if is_blank => PlainAfterBlank,
            _ if is_blank => Gap,

            (Gap | PlainAfterBlank, '#') => Comment,
            (Plain | PlainAfterBlank | PlainAfterColon, ':') => PlainAfterColon,
            (Gap | Anchor, ':' | '?') => Gap,
            (Gap, '\u{feff}') if starts_line => Gap,
            (Gap, '\'') => SingleQuotes,
            (Gap, '"') => DoubleQuotes,
            (Gap, '&' | '*') => Anchor,
            (Gap, '!') => Tag,
            (Tag, '<') => VerbatimTag,
            (Anchor | Tag, _) => self,
            (Gap | Plain | PlainAfterBlank | PlainAfterColon, _) => Plain,
        };
        (within, 0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_yaml::Value;

    use super::*;

    fn depth(value: &Value) -> usize {
        match value {
            Value::Sequence(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
            // A pair in a list is a map with no bracket of its own.
            Value::Mapping(map) => {
                map.iter().map(|(k, v)| depth(k).max(depth(v))).max().unwrap_or(0)
            }
            Value::Tagged(tagged) => depth(&tagged.value),
            _ => 0,
        }
    }

    const HIDING: &[&str] = &[
        r#""]","#,
        "']',",
        "''']',",
        r#""\"]","#,
        r#""\\","]","#,
        " #]\n",
        "a #]\r,",
        "#]\u{2028}",
        "it's,']',",
        "a\"b,\"]\",",
        "a 'b,']',",
        "a:'b,']',",
        "a#b,']',",
        "a: ']',",
        "'a':']',",
        "? ']',",
        "&a ']',",
        "!a' ']',",
        "!<]> a,",
        "\n\u{feff}']',",
        "\u{feff}',']',",
    ];

    proptest! {
        #[test]
        fn no_closing_bracket_in_text_hides_a_level(
            levels in prop::collection::vec(prop::sample::select(HIDING), 1..20),
            before in prop::sample::select(&["a: ", "# it's \"[\na: ", "b: |\n  ['\na: ", "b: x[\"\na: "][..]),
        ) {
            let text = format!("{before}[{}{}", levels.join("["), "]".repeat(levels.len()));
            prop_assert_eq!(depth(&serde_yaml::from_str(&text).unwrap()), levels.len());
            prop_assert!(nest_deeper_than(levels.len() - 1, &text));
        }
    }

    #[test]
    fn a_long_flat_file_is_not_taken_for_a_deep_one() {
        for line in [
            "- { host: \"[::1]:80\", paths: ['/a/{b,c}', \"/it's \", /d] } # [sic]\n",
            "- it's [a] \"b\" ${{ kit.args.c }}\n",
            "- |\n  [ -n \"$a\" ] && echo \"${b#c} ${#d}\" '{\"e\": [1]}'\n",
        ] {
            assert!(!nest_deeper_than(8, &line.repeat(1000)), "{line}");
        }
    }
}
