//! Shows a reader each object and text of a JSON body that a provider would act on.
//!
//! It takes one pass, and keeps only the objects that it is inside. Providers differ on which of
//! two equal keys wins and on which keys are equal, so such a pair is refused.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

const MAX_KEYS: usize = 128;
/// Of a key, and of what is kept of a text.
pub const MAX_NAME: usize = 256;
/// Their values are the client's own data, in which `model` or `image_url` means nothing.
const OWN_DATA: [&str; 8] =
    ["args", "arguments", "env", "headers", "inputexamples", "json", "labels", "logitbias"];

pub type Checked = Result<(), &'static str>;

/// `path` has the [folded](fold) keys that lead to the value. A list adds none.
pub trait Reader {
    fn text(&mut self, path: &[String], text: &str) -> Checked;
    fn object(&mut self, path: &[String], object: &Object) -> Checked;
}

pub struct Object(pub Vec<Member>);

pub struct Member {
    pub key: String,
    pub folded: String,
    pub value: Value,
}

#[derive(Debug, PartialEq)]
pub enum Value {
    /// `null`, or a list with nothing in it.
    Nothing,
    Truth(bool),
    Number(f64),
    /// Its start, to just over [`MAX_NAME`] bytes.
    Text(String),
    List(u64),
    Object,
}

impl Object {
    /// However its key is spelt: for what can only make a request fare worse.
    pub fn any(&self, folded: &str) -> Option<&Value> {
        self.find(|member| member.folded == folded)
    }

    /// For what makes a request fare better, and so must be spelt as every provider reads it.
    pub fn exact(&self, key: &str) -> Option<&Value> {
        self.find(|member| member.key == key)
    }

    pub fn kind(&self) -> Option<&str> {
        if let Some(Value::Text(kind)) = self.exact("type") { Some(kind) } else { None }
    }

    fn find(&self, test: impl Fn(&&Member) -> bool) -> Option<&Value> {
        self.0.iter().find(test).map(|member| &member.value).filter(|it| **it != Value::Nothing)
    }
}

pub fn walk(json: &[u8], reader: &mut impl Reader) -> Checked {
    let mut walk = Walk { reader, path: Vec::new(), doubt: None };
    let mut parser = serde_json::Deserializer::from_slice(json);
    match (&mut walk).deserialize(&mut parser).and_then(|top| parser.end().map(|()| top)) {
        Ok(Value::Object) => Ok(()),
        _ => Err(walk.doubt.unwrap_or("its body is not one JSON object, at most 127 deep")),
    }
}

/// Google takes `urlContext` for `url_context`, and Go takes `ſ` for `s` and ignores case.
fn fold(key: &str) -> String {
    let letters = key.chars().filter(|c| !matches!(c, '_' | '-' | '\0' | ' '));
    letters.flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}

struct Walk<'r, R> {
    reader: &'r mut R,
    path: Vec<String>,
    doubt: Option<&'static str>,
}

impl<R> Walk<'_, R> {
    fn check<E: Error>(&mut self, checked: Checked) -> Result<(), E> {
        checked.map_err(|why| E::custom(self.doubt.insert(why)))
    }

    fn is_at_own_data(&self) -> bool {
        let [outer @ .., key] = &self.path[..] else { return false };
        let is_inner = !outer.is_empty();
        match key.as_str() {
            "input" | "parameters" => is_inner,
            "response" => outer.last().is_some_and(|outer| outer == "functionresponse"),
            key => OWN_DATA.contains(&key) || key.ends_with("schema") || key.ends_with("metadata"),
        }
    }
}

impl<'de, R: Reader> DeserializeSeed<'de> for &mut Walk<'_, R> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de, R: Reader> Visitor<'de> for &mut Walk<'_, R> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        if self.is_at_own_data() {
            return IgnoredAny.visit_map(map).map(|_| Value::Object);
        }
        let mut members: Vec<Member> = Vec::new();
        while let Some(key) = map.next_key::<String>()? {
            if members.len() == MAX_KEYS || key.len() > MAX_NAME {
                self.check(Err("an object has over 128 keys, or a key of over 256 bytes"))?;
            }
            let folded = fold(&key);
            if members.iter().any(|earlier| earlier.folded == folded) {
                self.check(Err("it repeats a key"))?;
            }
            self.path.push(folded);
            let value = map.next_value_seed(&mut *self)?;
            members.push(Member { key, folded: self.path.pop().unwrap_or_default(), value });
        }
        let checked = self.reader.object(&self.path, &Object(members));
        self.check(checked).map(|()| Value::Object)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let mut length = 0;
        while list.next_element_seed(&mut *self)?.is_some() {
            length += 1;
        }
        Ok(if length == 0 { Value::Nothing } else { Value::List(length) })
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Value, E> {
        let checked = self.reader.text(&self.path, text);
        let start = &text[..text.ceil_char_boundary(text.len().min(MAX_NAME + 1))];
        self.check(checked).map(|()| Value::Text(start.to_owned()))
    }

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Nothing)
    }

    fn visit_bool<E: Error>(self, truth: bool) -> Result<Value, E> {
        Ok(Value::Truth(truth))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Value, E> {
        Ok(Value::Number(number as f64))
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Value, E> {
        Ok(Value::Number(number as f64))
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Value, E> {
        Ok(Value::Number(number))
    }
}
