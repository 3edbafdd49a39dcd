//! Parses a GraphQL document, and picks the operation that will run.
//!
//! apollo-parser gives a tree even for bad input, so any error refuses. So does text that the
//! lexers of servers are known to cut differently, since a string or comment that ends elsewhere
//! can hide a field.

use std::{cell::Cell, collections::BTreeMap};

use apollo_parser::{Lexer, Parser, TokenKind, cst};

use crate::policy::{Reason, Refusal};

pub const MAX_DEPTH: usize = 64;
const MAX_NAME: usize = 256;
const MAX_STEPS: usize = 100_000;

const MALFORMED: Doubt = Doubt("its document is not valid GraphQL, or nests over 64 deep");

/// Why a request cannot be judged for certain.
#[derive(Debug, PartialEq)]
pub struct Doubt(pub &'static str);

impl From<Doubt> for Refusal {
    fn from(Doubt(why): Doubt) -> Self {
        let why =
            format!("this request is under GraphQL rules and cannot be judged for certain: {why}");
        (Reason::AmbiguousRequest.because(why))
            .fix("if it is not GraphQL, limit the `graphql` entry with `paths`")
    }
}

/// Bounds one pass over a request, in which a fragment or variable can be used many times.
#[derive(Default)]
pub struct Steps(Cell<usize>);

impl Steps {
    pub fn take(&self, count: usize) -> Result<(), Doubt> {
        self.0.set(self.0.get() + count);
        if self.0.get() > MAX_STEPS { Err(Doubt("it has over 100,000 parts")) } else { Ok(()) }
    }
}

pub struct Operation {
    /// `query`, `mutation` or `subscription`.
    pub kind: &'static str,
    pub selections: Vec<Selection>,
    /// Of each variable that it declares.
    pub defaults: BTreeMap<String, Value>,
    pub fragments: BTreeMap<String, Vec<Selection>>,
}

/// Directives and type conditions are dropped, so whatever might run counts.
pub enum Selection {
    Field(Field),
    Spread(String),
    Inline(Vec<Selection>),
}

pub struct Field {
    pub alias: Option<String>,
    pub name: String,
    pub arguments: BTreeMap<String, Value>,
    pub selections: Vec<Selection>,
}

pub enum Value {
    Null,
    Scalar(String),
    Variable(String),
    List(Vec<Value>),
    Object(BTreeMap<String, Value>),
}

pub fn parse(text: &str, wanted: Option<&str>, steps: &Steps) -> Result<Operation, Doubt> {
    check_tokens(text, steps)?;
    let tree = Parser::new(text).recursion_limit(MAX_DEPTH).parse();
    if tree.errors().next().is_some() {
        return Err(MALFORMED);
    }
    let (mut operations, mut fragments) = (Vec::new(), Vec::new());
    for definition in tree.document().definitions() {
        let named = definition.name().map(|it| name(Some(it))).transpose()?.unwrap_or_default();
        match definition {
            cst::Definition::OperationDefinition(it) => operations.push(Ok((named, it))),
            cst::Definition::FragmentDefinition(it) => {
                fragments.push(Ok((named, selections(it.selection_set())?)));
            }
            _ => return Err(Doubt("its document defines more than operations and fragments")),
        }
    }
    let mut operations = distinct(operations)?;
    let operation = match wanted {
        Some(wanted) => {
            operations.remove(wanted).ok_or(Doubt("no operation has its `operationName`"))?
        }
        None => {
            (operations.pop_first().filter(|_| operations.is_empty()))
                .ok_or(Doubt("its document needs one operation, or an `operationName`"))?
                .1
        }
    };
    let kind = match operation.operation_type() {
        Some(kind) if kind.mutation_token().is_some() => "mutation",
        Some(kind) if kind.subscription_token().is_some() => "subscription",
        _ => "query",
    };
    let declared = operation.variable_definitions().into_iter();
    let defaults = declared.flat_map(|all| all.variable_definitions()).map(|it| {
        let default = it.default_value().map_or(Ok(Value::Null), |it| value(it.value()))?;
        Ok((name(it.variable().and_then(|variable| variable.name()))?, default))
    });
    Ok(Operation {
        kind,
        selections: selections(operation.selection_set())?,
        defaults: distinct(defaults)?,
        fragments: distinct(fragments)?,
    })
}

fn check_tokens(text: &str, steps: &Steps) -> Result<(), Doubt> {
    let may_end_line = |c: char| (c.is_control() && c != '\t') || "\u{2028}\u{2029}".contains(c);
    for token in Lexer::new(text) {
        steps.take(1)?;
        let token = token.map_err(|_| MALFORMED)?;
        let (data, after) = (token.data(), text.get(token.index() + token.data().len()..));
        let after = after.unwrap_or("");
        let is_clear = match token.kind() {
            TokenKind::Comment => {
                !data.contains(may_end_line)
                    && (!after.starts_with('\r') || after.starts_with("\r\n"))
            }
            TokenKind::StringValue => !after.starts_with('"') && has_one_end(data),
            _ => true,
        };
        if !is_clear {
            return Err(Doubt("servers differ on where one of its strings or comments ends"));
        }
    }
    Ok(())
}

fn has_one_end(string: &str) -> bool {
    const QUOTES: &str = r#"""""#;
    let Some(block) = string.strip_prefix(QUOTES) else { return !string.contains(['\n', '\r']) };
    let unescaped = block.replace(r#"\""""#, "");
    !block.contains(r#"\\""#)
        && !string.contains(r#""""""#)
        && unescaped.split_once(QUOTES).is_some_and(|(_, rest)| rest.is_empty())
}

/// Servers differ on which of two things with one name counts.
fn distinct<T>(
    named: impl IntoIterator<Item = Result<(String, T), Doubt>>,
) -> Result<BTreeMap<String, T>, Doubt> {
    let mut all = BTreeMap::new();
    for item in named {
        let (name, item) = item?;
        if all.insert(name, item).is_some() {
            return Err(Doubt("its document repeats an operation, fragment, variable or argument"));
        }
    }
    Ok(all)
}

fn name(node: Option<cst::Name>) -> Result<String, Doubt> {
    let token = node.and_then(|node| node.ident_token()).ok_or(MALFORMED)?;
    match token.text() {
        text if text.len() > MAX_NAME => Err(Doubt("it has a name of over 256 characters")),
        text => Ok(text.to_owned()),
    }
}

fn selections(set: Option<cst::SelectionSet>) -> Result<Vec<Selection>, Doubt> {
    let selection = |node| {
        Ok(match node {
            cst::Selection::Field(it) => Selection::Field(field(&it)?),
            cst::Selection::InlineFragment(it) => {
                Selection::Inline(selections(it.selection_set())?)
            }
            cst::Selection::FragmentSpread(it) => {
                Selection::Spread(name(it.fragment_name().and_then(|it| it.name()))?)
            }
        })
    };
    set.into_iter().flat_map(|set| set.selections()).map(selection).collect()
}

fn field(node: &cst::Field) -> Result<Field, Doubt> {
    let arguments = node.arguments().into_iter().flat_map(|all| all.arguments());
    Ok(Field {
        alias: node.alias().map(|alias| name(alias.name())).transpose()?,
        name: name(node.name())?,
        arguments: distinct(arguments.map(|it| Ok((name(it.name())?, value(it.value())?))))?,
        selections: selections(node.selection_set())?,
    })
}

fn value(node: Option<cst::Value>) -> Result<Value, Doubt> {
    use cst::CstNode;

    Ok(match node.ok_or(MALFORMED)? {
        cst::Value::NullValue(_) => Value::Null,
        cst::Value::Variable(it) => Value::Variable(name(it.name())?),
        cst::Value::StringValue(it) => Value::Scalar(it.into()),
        cst::Value::ListValue(it) => {
            Value::List(it.values().map(Some).map(value).collect::<Result<_, _>>()?)
        }
        cst::Value::ObjectValue(it) => Value::Object(distinct(
            it.object_fields().map(|it| Ok((name(it.name())?, value(it.value())?))),
        )?),
        other => Value::Scalar(other.source_string()),
    })
}
