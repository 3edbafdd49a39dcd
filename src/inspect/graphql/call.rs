//! An operation with its variables: which fields it selects, and what their arguments come to.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::value::RawValue;

use super::{
    document::{self, Doubt, Field, Operation, Selection, Steps, Value},
    envelope::{Envelope, Variables},
};
use crate::inspect::json::Object;

/// Reading this much of an argument is one step.
const BYTES_A_STEP: usize = 256;

pub struct Call {
    operation: Operation,
    variables: Variables,
}

/// By the key under which the reply has them. Several fields can share one.
pub type Fields<'c> = BTreeMap<&'c str, Vec<&'c Field>>;

/// Every value in a field's arguments that is not null, at any depth, with the name nearest to it.
pub struct Arguments(Vec<(String, String)>);

impl Call {
    pub fn read(sent: &Envelope, steps: &Steps) -> Result<Self, Doubt> {
        let operation = document::parse(&sent.query, sent.operation_name(), steps)?;
        Ok(Self { operation, variables: sent.variables()? })
    }

    /// What rules call one of its top-level fields.
    pub fn name_of(&self, field: &Field) -> String {
        format!("{}.{}", self.operation.kind, field.name)
    }

    pub fn top_fields(&self, steps: &Steps) -> Result<Fields<'_>, Doubt> {
        self.collect(vec![&self.operation.selections], steps)
    }

    pub fn fields_under<'c>(
        &'c self,
        parents: &[&'c Field],
        steps: &Steps,
    ) -> Result<Fields<'c>, Doubt> {
        self.collect(parents.iter().map(|parent| &parent.selections[..]).collect(), steps)
    }

    /// As CollectFields in the specification, with every condition taken to hold.
    fn collect<'c>(
        &'c self,
        mut sets: Vec<&'c [Selection]>,
        steps: &Steps,
    ) -> Result<Fields<'c>, Doubt> {
        let (mut fields, mut spread) = (Fields::new(), BTreeSet::new());
        while let Some(set) = sets.pop() {
            steps.take(set.len())?;
            for selection in set {
                match selection {
                    Selection::Field(field) => {
                        let key = field.alias.as_deref().unwrap_or(&field.name);
                        fields.entry(key).or_default().push(field);
                    }
                    Selection::Inline(inner) => sets.push(inner),
                    Selection::Spread(name) if spread.insert(name) => {
                        let fragment = self.operation.fragments.get(name);
                        sets.push(
                            fragment
                                .ok_or(Doubt("it spreads a fragment that it does not define"))?,
                        );
                    }
                    Selection::Spread(_) => {}
                }
            }
        }
        Ok(fields)
    }

    pub fn arguments(&self, field: &Field, steps: &Steps) -> Result<Arguments, Doubt> {
        let mut found = Arguments(Vec::new());
        for (name, value) in &field.arguments {
            self.add(name, value, &mut found, steps)?;
        }
        Ok(found)
    }

    fn add(
        &self,
        name: &str,
        value: &Value,
        to: &mut Arguments,
        steps: &Steps,
    ) -> Result<(), Doubt> {
        steps.take(1)?;
        match value {
            Value::Null => Ok(()),
            Value::Scalar(text) => {
                to.0.push((name.to_owned(), text.clone()));
                steps.take(text.len() / BYTES_A_STEP)
            }
            Value::List(items) => items.iter().try_for_each(|item| self.add(name, item, to, steps)),
            Value::Object(members) => {
                members.iter().try_for_each(|(name, member)| self.add(name, member, to, steps))
            }
            // Some servers take the default for a null too. The parser lets no default hold a variable.
            Value::Variable(variable) => match self.variables.get(variable) {
                Some(sent) if sent.get() != "null" => to.add_json(name, sent, steps),
                _ => (self.operation.defaults.get(variable))
                    .map_or(Ok(()), |default| self.add(name, default, to, steps)),
            },
        }
    }
}

impl Arguments {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn named<'a>(&'a self, wanted: &'a str) -> impl Iterator<Item = &'a str> {
        self.iter().filter(move |(name, _)| *name == wanted).map(|(_, value)| value)
    }

    fn add_json(&mut self, name: &str, value: &RawValue, steps: &Steps) -> Result<(), Doubt> {
        const UNREAD: Doubt = Doubt("its `variables` cannot be read");
        let text = value.get();
        steps.take(1 + (name.len() + text.len()) / BYTES_A_STEP)?;
        let scalar = match text.as_bytes().first() {
            Some(b'n') => return Ok(()),
            Some(b'{') => {
                let members: Object<'_> = serde_json::from_str(text).map_err(|_| UNREAD)?;
                return members.iter().try_for_each(|(name, it)| self.add_json(name, it, steps));
            }
            Some(b'[') => {
                let items: Vec<&RawValue> = serde_json::from_str(text).map_err(|_| UNREAD)?;
                return items.iter().try_for_each(|item| self.add_json(name, item, steps));
            }
            Some(b'"') => serde_json::from_str(text).map_err(|_| UNREAD)?,
            _ => text.to_owned(),
        };
        self.0.push((name.to_owned(), scalar));
        Ok(())
    }
}
