//! The names of git's refs, and what `push` rules say besides `allow`, `ask` and `deny`.

use super::path::glob;

const MAX_NAME: usize = 1024;

#[derive(Debug, Clone, PartialEq)]
pub struct RefTerms {
    /// The patterns of `allow` and `ask`.
    pub listed: Vec<String>,
    pub may_delete: bool,
    /// The push options that may be sent.
    pub options: Vec<String>,
}

impl RefTerms {
    /// People read a `*` in two ways. In what grants, it stays inside one part of a name, and in
    /// what restricts it does not, so neither reading lets through more than was meant.
    pub fn lists(&self, name: &str) -> bool {
        is_listed(&self.listed, name)
    }

    /// A last `*` stands for any text.
    pub fn takes_option(&self, sent: &str) -> bool {
        self.options.iter().any(|option| match option.strip_suffix('*') {
            Some(start) => sent.starts_with(start),
            None => sent == option,
        })
    }
}

pub(super) fn is_listed(patterns: &[String], name: &str) -> bool {
    // As a path's pattern, `a/**` would cover `a` too.
    let is_below = |pattern: &str| {
        pattern
            .strip_suffix("/**")
            .is_none_or(|top| top.matches('/').count() < name.matches('/').count())
    };
    patterns
        .iter()
        .any(|pattern| pattern == "*" || (glob::matches(pattern, name) && is_below(pattern)))
}

/// A full name that `git check-ref-format` takes, such as `refs/heads/main`.
pub fn is_ref_name(name: &str) -> bool {
    let is_part =
        |part: &str| !(part.is_empty() || part.starts_with('.') || part.ends_with(".lock"));
    name.len() <= MAX_NAME
        && name.strip_prefix("refs/").is_some_and(|rest| rest.split('/').all(is_part))
        && !name.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c))
        && !(name.contains("..") || name.contains("@{") || name.ends_with('.'))
}

/// Whether some ref could match it.
pub fn is_ref_pattern(pattern: &str) -> bool {
    matches!(pattern, "*" | "**") || is_ref_name(&pattern.replace('*', "x"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_star_grants_one_part_of_a_name() {
        let listed = vec!["refs/heads/agent/**".into(), "refs/tags/v*".into()];
        let terms = RefTerms { listed, may_delete: false, options: Vec::new() };
        for name in ["refs/heads/agent/a", "refs/heads/agent/a/b", "refs/tags/v1"] {
            assert!(terms.lists(name), "{name}");
        }
        for name in
            ["refs/heads/agent", "refs/heads/agents/a", "refs/heads/Agent/a", "refs/tags/v/1"]
        {
            assert!(!terms.lists(name), "{name}");
        }
    }

    #[test]
    fn a_name_is_one_that_git_would_store_as_it_is_spelt() {
        for name in
            ["refs/heads/main", "refs/heads/agent/fix-#12", "refs/tags/v1.0", "refs/heads/ü"]
        {
            assert!(is_ref_name(name), "{name}");
        }
        for end in [
            "",
            "a/",
            "/a",
            "a/../main",
            "./a",
            "a.lock",
            "a.",
            "a b",
            "a\n",
            "a*",
            "a@{1}",
            "a\\b",
        ] {
            assert!(!is_ref_name(&format!("refs/heads/{end}")), "{end}");
        }
        assert!(!is_ref_name("HEAD") && !is_ref_name("main"));
        assert!(!is_ref_name(&format!("refs/{}", "a".repeat(MAX_NAME))));
    }
}
