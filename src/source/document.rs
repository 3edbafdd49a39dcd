//! YAML documents, and places in them that can say their line.

mod brackets;
mod limits;
mod locate;
pub mod problem;

use std::{fmt, sync::Arc};

use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;
use serde_yaml::Value;

use super::Problem;

pub const MAX_FILE_SIZE: u64 = 4 << 20;

/// Something that was read, and where.
#[derive(Debug, Clone)]
pub struct Placed<T> {
    pub item: T,
    pub place: Place,
}

#[derive(Debug)]
pub struct Document {
    name: String,
    text: String,
}

#[derive(Debug, Clone)]
enum Step {
    Key(String),
    Item(usize),
}

/// A value in a document, or a command-line option.
#[derive(Debug, Clone)]
pub struct Place {
    document: Arc<Document>,
    path: Vec<Step>,
    /// Known beforehand only for an error of syntax.
    line: Option<usize>,
}

impl Document {
    pub fn new(name: &str, text: &str) -> Self {
        Self { name: name.to_owned(), text: text.to_owned() }
    }

    pub fn parse(self) -> Result<(Value, Place), Problem> {
        let root = Place { document: Arc::new(self), path: Vec::new(), line: None };
        let text = &root.document.text;
        let parsed = limits::check(text).and_then(|()| {
            let mut value: Value = serde_yaml::from_str(text)?;
            value.apply_merge()?;
            Ok(value)
        });
        match parsed {
            Ok(value) => Ok((value, root)),
            Err(error) => {
                // Looking for a line would parse the very text that a limit kept from the parser.
                let Some(line) = error.location().map(|location| location.line()) else {
                    return Err(Place::option(root.document()).error(limits::explain(&error)));
                };
                let around = text.lines().take(line).skip(line.saturating_sub(2));
                let hint = syntax_hint(&around.collect::<Vec<_>>());
                Err(Place { line: Some(line), ..root.clone() }.error(format!("{error}{hint}")))
            }
        }
    }
}

/// Takes the line of an error, after the one before it, where the cause may be.
fn syntax_hint(lines: &[&str]) -> &'static str {
    let line = lines.last().unwrap_or(&"");
    if lines.iter().any(|line| line.contains('\u{a0}')) {
        "; there is a no-break space here or just above: type a plain space"
    } else if line.starts_with("```") {
        "; remove the ``` lines that came with the text"
    } else if line.contains('\t') {
        "; YAML is indented with spaces, not tabs"
    } else if [" *.", " **", "[*"].iter().any(|start| line.contains(start)) {
        "; put quotes around a value that starts with `*`"
    } else if line.contains("${") || line.contains('%') {
        "; put quotes around a value that holds `${` or `%`"
    } else {
        ""
    }
}

impl Place {
    /// A flag or variable, which has no line.
    pub fn option(name: &str) -> Self {
        Self { document: Arc::new(Document::new(name, "")), path: Vec::new(), line: None }
    }

    pub fn key(&self, key: &str) -> Self {
        self.then(Step::Key(key.to_owned()))
    }

    pub fn item(&self, position: usize) -> Self {
        self.then(Step::Item(position))
    }

    /// Each item of the list under `key`, with its place.
    pub fn items<I: IntoIterator>(
        &self,
        key: &str,
        list: I,
    ) -> impl Iterator<Item = (I::Item, Self)> + use<I> {
        let place = self.key(key);
        list.into_iter().enumerate().map(move |(position, item)| (item, place.item(position)))
    }

    /// The name of its document, or of its option.
    pub fn document(&self) -> &str {
        &self.document.name
    }

    /// Whether the two are in one document.
    pub fn is_beside(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.document, &other.document)
    }

    /// How many bytes it takes reading to find its line.
    pub fn cost(&self) -> usize {
        self.document.text.len()
    }

    /// Says where it is by keys and positions, which costs nothing.
    pub fn by_path(&self) -> String {
        let steps = self.path.iter().map(|step| match step {
            Step::Key(key) => format!(".{key}"),
            Step::Item(position) => format!("[{position}]"),
        });
        format!("{} at {}", self.document(), steps.collect::<String>())
    }

    fn then(&self, step: Step) -> Self {
        Self { path: [&self.path[..], &[step]].concat(), ..self.clone() }
    }

    pub fn error(&self, message: impl fmt::Display) -> Problem {
        Problem { place: self.clone(), message: message.to_string(), is_error: true }
    }

    /// Reads the value that stands here as a `T`.
    pub fn read<T: DeserializeOwned>(&self, value: Value) -> Result<T, Problem> {
        serde_path_to_error::deserialize(value).map_err(|error| {
            let place = error.path().iter().fold(self.clone(), |place, segment| match segment {
                Segment::Seq { index } => place.item(*index),
                Segment::Map { key } | Segment::Enum { variant: key } => place.key(key),
                Segment::Unknown => place,
            });
            // serde's errors have no kinds, and its word for a list is not ours.
            place.error(
                error
                    .inner()
                    .to_string()
                    .replace("expected a sequence", "expected a list: put it in [brackets]")
                    .replace("expected f64", "expected a plain number, such as 5000 or 2.5")
                    .replace(
                        "expected field identifier",
                        "expected a key: write a number with no comma",
                    ),
            )
        })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Document { name, text } = &*self.document;
        match self.line.or_else(|| locate::line(text, &self.path)) {
            Some(line) => write!(f, "{name}:{line}"),
            None => f.write_str(name),
        }
    }
}
