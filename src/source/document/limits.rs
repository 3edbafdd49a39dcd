//! Bounds the work that a document can cause, before any of it is kept in memory.

use std::{cell::Cell, fmt};

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::brackets;

const MAX_DEPTH: usize = 32;
/// With aliases expanded.
const MAX_VALUES: usize = 500_000;
/// A long string counts as one value for each so many bytes.
const BYTES_PER_VALUE: usize = 64;

pub fn check(text: &str) -> Result<(), serde_yaml::Error> {
    // Brackets in prose can count here too, hence the slack.
    if brackets::nest_deeper_than(8 * MAX_DEPTH, text) {
        return Err(too_deep());
    }
    // The parser compares each of these with all before it, and copies one into each value.
    let mut lines = text.split(brackets::is_line_break);
    if lines.any(|line| line.trim_start_matches('\u{feff}').starts_with("%TAG")) {
        return Err(Error::custom("tags are not read: remove the %TAG line"));
    }
    // The parser also keeps every value before it yields the first.
    let separators = [",", "\n", "\r", "\u{85}", "\u{2028}", "\u{2029}", "- ", "? ", ": "];
    if separators.iter().any(|separator| text.matches(separator).count() > MAX_VALUES) {
        return Err(too_many());
    }
    let values = Cell::new(0);
    Count { values: &values, depth: 0 }.deserialize(serde_yaml::Deserializer::from_str(text))
}

/// The parser has its own limit on aliases, which it tells only in words.
pub fn explain(error: &serde_yaml::Error) -> String {
    error.to_string().replace("repetition limit exceeded", "its aliases expand too far: use fewer")
}

fn too_many<E: Error>() -> E {
    let fix = "use fewer aliases, or split the file";
    E::custom(format!("it expands to more than {MAX_VALUES} values: {fix}"))
}

fn too_deep<E: Error>() -> E {
    E::custom(format!("values nest more than {MAX_DEPTH} deep: flatten them"))
}

#[derive(Clone, Copy)]
struct Count<'a> {
    values: &'a Cell<usize>,
    depth: usize,
}

impl Count<'_> {
    fn add<E: Error>(self, values: usize) -> Result<(), E> {
        self.values.set(self.values.get() + values);
        if self.values.get() > MAX_VALUES {
            return Err(too_many());
        }
        Ok(())
    }

    fn inner<E: Error>(self) -> Result<Self, E> {
        self.add(1)?;
        if self.depth == MAX_DEPTH {
            Err(too_deep())
        } else {
            Ok(Self { depth: self.depth + 1, ..self })
        }
    }
}

impl<'de> DeserializeSeed<'de> for Count<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Count<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("plain YAML: put quotes around a value that starts with `!`, or a long number")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        let inner = self.inner()?;
        while list.next_element_seed(inner)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let inner = self.inner()?;
        while map.next_entry_seed(inner, inner)?.is_some() {}
        Ok(())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        self.add(1 + text.len() / BYTES_PER_VALUE)
    }

    fn visit_bool<E: Error>(self, _: bool) -> Result<(), E> {
        self.add(1)
    }

    fn visit_i64<E: Error>(self, _: i64) -> Result<(), E> {
        self.add(1)
    }

    fn visit_u64<E: Error>(self, _: u64) -> Result<(), E> {
        self.add(1)
    }

    fn visit_f64<E: Error>(self, _: f64) -> Result<(), E> {
        self.add(1)
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.add(1)
    }

    fn visit_none<E: Error>(self) -> Result<(), E> {
        self.add(1)
    }
}
