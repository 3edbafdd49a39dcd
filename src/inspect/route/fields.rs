//! The fields of a call to a forge, from every place in which the forge might look for them.

use http::{header::CONTENT_TYPE, request::Parts};

use crate::{
    credential::fields::{Field, Format, is_encoded},
    inspect::{BodyStart, Unread},
    policy::{Reason, Refusal},
};

const MAX_BODY: usize = 16 << 20;

pub struct Fields<'a>(Vec<Source<'a>>);

struct Source<'a> {
    format: Format,
    text: &'a [u8],
    /// The forge is known to read it. Where it does not, a field there must not count as given.
    is_read: bool,
}

pub fn uncertain(why: &str) -> Refusal {
    let why = format!("this call cannot be judged for certain under --repo or --push: {why}");
    Reason::AmbiguousRequest.because(why)
}

impl<'a> Fields<'a> {
    pub fn of(head: &'a Parts, body: &'a BodyStart, takes_forms: bool) -> Result<Self, Unread> {
        let form = |text| Source { format: Format::Form, text, is_read: takes_forms };
        let mut sources = vec![form(head.uri.query().unwrap_or_default().as_bytes())];
        let text = body.whole(MAX_BODY)?.ok_or_else(|| uncertain("its body is over 16 MiB"))?;
        if text.is_empty() {
            return Ok(Self(sources));
        }
        let declared = Format::declared(&head.headers);
        if is_encoded(&head.headers)
            || (declared.is_none() && head.headers.contains_key(CONTENT_TYPE))
        {
            return Err(uncertain("its body is not plain JSON or a plain form").into());
        }
        // `curl -d` labels JSON as a form. One forge goes by the look, and another by the label.
        if !takes_forms || declared == Some(Format::Json) || Format::apparent(text) == Format::Json
        {
            sources.push(Source { format: Format::Json, text, is_read: true });
        }
        if declared != Some(Format::Json) {
            sources.push(form(text));
        }
        Ok(Self(sources))
    }

    /// Every value that the field could be taken to have.
    pub fn all(&self, name: &str) -> Result<Vec<String>, Refusal> {
        Ok(self.find(name)?.into_iter().map(|(field, _)| field.value).collect())
    }

    /// The field's value, if it is given. All places that give one must agree.
    pub fn one(&self, name: &str, in_path: Option<String>) -> Result<Option<String>, Refusal> {
        let found = self.find(name)?;
        let given =
            found.iter().find(|(_, is_read)| *is_read).map(|(field, _)| field.value.clone());
        let Some(value) = in_path.or(given) else { return Ok(None) };
        match found.iter().all(|(field, _)| field.value == value) {
            true => Ok(Some(value)),
            false => Err(uncertain(&format!("it gives `{name}` two values"))),
        }
    }

    fn find(&self, name: &str) -> Result<Vec<(Field, bool)>, Refusal> {
        let mut found = Vec::new();
        for Source { format, text, is_read } in &self.0 {
            let fields = format.fields(text, &[name]);
            for field in
                fields.ok_or_else(|| uncertain("its body is not one JSON object or a form"))?
            {
                if let Some(why) = field.doubt {
                    return Err(uncertain(why));
                } else if field.name != name {
                    return Err(uncertain(&format!("it spells `{name}` another way")));
                }
                found.push((field, *is_read));
            }
        }
        Ok(found)
    }
}
