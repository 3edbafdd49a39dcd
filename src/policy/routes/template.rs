//! The path of a forge's route, with the places in it that name a repository or a ref.

use percent_encoding::percent_decode_str;

/// GitLab nests groups 20 deep.
const MAX_DEPTH: usize = 22;

#[derive(Debug, Clone, PartialEq)]
pub struct Template(Vec<Piece>);

#[derive(Debug, Clone, PartialEq)]
enum Piece {
    Literal(String),
    Word,
    /// A repository's name, in two segments or up to this many.
    Name(usize),
    /// The same in one segment, with its slashes escaped.
    EscapedName,
    Id,
    /// The rest of the path, as the value of this field.
    Field(String),
    Rest,
}

/// What a path says in a template's open places.
#[derive(Debug, Default, PartialEq)]
pub struct Named {
    /// In lower case, and without `.git`.
    pub repository: Option<String>,
    pub id: Option<String>,
    pub field: Option<(String, String)>,
}

impl Template {
    pub fn parse(typed: &str) -> Option<Self> {
        let (mut pieces, mut rest) = (Vec::new(), typed.trim_end_matches('/'));
        while !rest.is_empty() {
            rest = rest.strip_prefix('/')?;
            let end = if rest.starts_with('{') {
                rest.find('}')? + 1
            } else {
                rest.find('/').unwrap_or(rest.len())
            };
            let (text, after) = rest.split_at(end);
            pieces.push(match text {
                "*" => Piece::Word,
                "{owner/name}" => Piece::Name(2),
                "{group/name}" => Piece::Name(MAX_DEPTH),
                "{group%2Fname}" => Piece::EscapedName,
                "{id}" => Piece::Id,
                _ if is_word(text) || text == "-" => Piece::Literal(text.to_owned()),
                _ if !after.is_empty() => return None,
                "**" => Piece::Rest,
                _ => Piece::Field(
                    text.strip_prefix('{')?.strip_suffix('}').filter(|it| is_word(it))?.to_owned(),
                ),
            });
            rest = after;
        }
        Some(Self(pieces))
    }

    /// `segments` are those of a path's strict reading.
    pub fn read(&self, segments: &[&str]) -> Option<Named> {
        read(&self.0, segments)
    }

    /// Whether it can name a repository in a group within a group.
    pub fn nests(&self) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::Name(3..) | Piece::EscapedName))
    }
}

fn read(pieces: &[Piece], segments: &[&str]) -> Option<Named> {
    let Some((piece, later)) = pieces.split_first() else {
        return segments.is_empty().then(Named::default);
    };
    let first = segments.first().copied().unwrap_or_default();
    let after = |taken: usize| read(later, segments.get(taken..)?);
    let naming = |parts: &[&str], taken| {
        let named = after(taken)?;
        Some(Named { repository: Some(repository_name(parts)?), ..named })
    };
    match piece {
        Piece::Literal(text) if text.eq_ignore_ascii_case(first) => after(1),
        Piece::Word if is_word(first) => after(1),
        Piece::Name(most) => (2..=*most).find_map(|depth| naming(segments.get(..depth)?, depth)),
        Piece::EscapedName => naming(&first.split("%2F").collect::<Vec<_>>(), 1),
        Piece::Id if first.parse::<u64>().is_ok_and(|id| id.to_string() == first) => {
            Some(Named { id: Some(first.to_owned()), ..after(1)? })
        }
        Piece::Field(name) if !first.is_empty() => {
            let value = percent_decode_str(&segments.join("/")).decode_utf8().ok()?.into_owned();
            // An origin may decode it again, or drop a `;` with what follows.
            let field = (!value.contains(['%', ';'])).then(|| (name.clone(), value))?;
            Some(Named { field: Some(field), ..Named::default() })
        }
        Piece::Rest => Some(Named::default()),
        _ => None,
    }
}

/// The one spelling of a name that forges take in any case, and with or without `.git`.
pub fn repository_name(parts: &[&str]) -> Option<String> {
    let name = parts.join("/").to_ascii_lowercase();
    let name = name.strip_suffix(".git").unwrap_or(&name);
    (parts.len() >= 2 && name.split('/').all(is_word)).then(|| name.to_owned())
}

/// A segment that every origin reads alike. A lone `-` ends a repository's name on GitLab.
fn is_word(text: &str) -> bool {
    !matches!(text, "" | "-" | "." | "..")
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn named(template: &str, path: &str) -> Option<Named> {
        Template::parse(template).unwrap().read(&path.split('/').skip(1).collect::<Vec<_>>())
    }

    #[test]
    fn a_repository_has_one_name_however_a_path_spells_it() {
        for (template, path, expected) in [
            ("/{owner/name}/info/refs", "/Acme/App.GIT/info/refs", Some("acme/app")),
            ("/{owner/name}/info/refs", "/acme/app.git.git/info/refs", Some("acme/app.git")),
            ("/{owner/name}/info/refs", "/acme/sub/app/info/refs", None),
            ("/{owner/name}/**", "/acme/app%2Fx", None),
            ("/{owner/name}/**", "/acme/app;x/pulls", None),
            ("/{group/name}/info/refs", "/acme/sub/app.git/info/refs", Some("acme/sub/app")),
            ("/{group/name}/info/refs", "/acme/app/-/raw/info/refs", None),
            ("/p/{group%2Fname}/**", "/p/acme%2Fsub%2Fapp/issues", Some("acme/sub/app")),
            ("/p/{group%2Fname}/**", "/p/acme%252Fapp/issues", None),
            ("/p/{group%2Fname}/**", "/p/7/issues", None),
            ("/{owner/name}/pulls/*", "/acme/app/pulls/1%2Fmerge", None),
        ] {
            let found = named(template, path).map(|named| named.repository.unwrap());
            assert_eq!(found.as_deref(), expected, "{path}");
        }
    }

    #[test]
    fn a_template_with_a_mistake_is_not_read() {
        for typed in
            ["repos", "/a/**/b", "/{ref}/b", "/{owner/nme}", "/a*", "/{id}x", "/a//b", "/{"]
        {
            assert_eq!(Template::parse(typed), None, "{typed}");
        }
    }

    proptest! {
        #[test]
        fn a_field_is_the_same_whichever_slashes_are_escaped(parts in prop::collection::vec(("[a-z]{1,4}", any::<bool>()), 1..5)) {
            let spell = |(part, is_escaped): &(String, bool)| format!("{}{part}", if *is_escaped { "%2F" } else { "/" });
            let sent: String = parts.iter().map(spell).collect();
            let field = named("/refs/{ref}", &format!("/refs/heads{sent}")).unwrap().field;
            prop_assert_eq!(field, Some(("ref".to_owned(), format!("heads{}", sent.replace("%2F", "/")))));
        }
    }
}
