//! Keeps operations to some repositories.
//!
//! Each must name a target, and every repository and id that it names must be allowed. What it
//! selects is then *inside* for as long as each field on the way is one that cannot lead to another
//! repository, and only there are ids learnt.

use super::{
    call::{Arguments, Call},
    document::{Doubt, Field, MAX_DEPTH, Steps},
    ids::{KnownIds, Lesson, Place, Places, Realm},
};
use crate::policy::{Reason, Refusal, Repositories, Search};

/// If the calls may pass, gives the places in their reply that will hold ids to learn.
pub fn survey(calls: &[Call], allowed: &Repositories, known: &KnownIds) -> Result<Lesson, Refusal> {
    let survey =
        Survey { allowed, realm: known.of(&allowed.host, &allowed.only), steps: Steps::default() };
    let places = calls.iter().map(|call| survey.of(call)).collect::<Result<_, _>>()?;
    Ok(Lesson { realm: survey.realm, places })
}

struct Survey<'a> {
    allowed: &'a Repositories,
    realm: Realm,
    steps: Steps,
}

impl Survey<'_> {
    fn of(&self, call: &Call) -> Result<Place, Refusal> {
        let mut places = Places::default();
        for (key, fields) in call.top_fields(&self.steps)? {
            let mut is_inside = true;
            for field in &fields {
                let arguments = call.arguments(field, &self.steps)?;
                is_inside &= self.check_targets(&call.name_of(field), &arguments)?;
            }
            places.add(key, self.under(call, &fields, is_inside, 1)?);
        }
        Ok(Place::Within(places))
    }

    /// Says whether what the operation gives is inside.
    fn check_targets(&self, operation: &str, arguments: &Arguments) -> Result<bool, Refusal> {
        let Repositories { named_by, ids, other_ids, unbound, search, .. } = self.allowed;
        let refuse = |why: &str| self.refuse(&format!("the operation {operation:?} {why}"));
        let mut has_target = false;
        for parts in named_by {
            for name in joined(parts, arguments) {
                if !self.allowed.has(&name) {
                    return Err(refuse(&format!(
                        "names the repository {:?}",
                        format!("{name:.200}")
                    )));
                }
                has_target = true;
            }
        }
        for (name, id) in arguments.iter().filter(|(name, _)| ids.has(name) && !other_ids.has(name))
        {
            if !self.realm.has(id) {
                return Err(refuse(&format!(
                    "has in `{name:.200}` an id that no GraphQL reply has shown inside an allowed repository. \
                     If it is of one, query that repository by name for the `id` first"
                )));
            }
            has_target = true;
        }
        if let Some(search) = search.as_ref().filter(|search| search.operation == operation) {
            let mut texts = arguments.named(&search.argument).peekable();
            if texts.peek().is_none() || !texts.all(|text| self.is_kept_in(search, text)) {
                let word = &search.prefix;
                return Err(refuse(&format!("must search with `{word}` and nothing wider")));
            }
            return Ok(false);
        }
        match has_target || unbound.has(operation) {
            true => Ok(has_target && !unbound.has(operation)),
            false => Err(refuse("names no repository")),
        }
    }

    fn is_kept_in(&self, search: &Search, text: &str) -> bool {
        let text = text.to_lowercase();
        let unquoted = text.split('"').step_by(2);
        let words =
            unquoted.flat_map(|it| it.split(|c: char| c.is_whitespace() || "()".contains(c)));
        let mut names =
            words.clone().filter_map(|word| word.strip_prefix(&search.prefix)).peekable();
        names.peek().is_some()
            && names.all(|name| self.allowed.has(name))
            && !words.clone().any(|word| search.widened_by.has(word))
    }

    fn under(
        &self,
        call: &Call,
        parents: &[&Field],
        is_inside: bool,
        depth: usize,
    ) -> Result<Places, Refusal> {
        if depth > MAX_DEPTH {
            return Err(Doubt("its fragments nest over 64 deep").into());
        }
        let mut places = Places::default();
        for (key, fields) in call.fields_under(parents, &self.steps)? {
            if !is_inside {
                fields.iter().try_for_each(|field| self.check_outside(field))?;
            }
            // The key may be an alias, and which of its fields the reply has depends on types.
            if is_inside && fields.iter().all(|field| field.name == "id") {
                places.0.push((key.to_owned(), Place::Id));
            }
            let stays = is_inside && fields.iter().all(|it| self.allowed.inside.has(&it.name));
            places.add(key, self.under(call, &fields, stays, depth + 1)?);
        }
        Ok(places)
    }

    fn check_outside(&self, Field { name, arguments, .. }: &Field) -> Result<(), Refusal> {
        self.steps.take(arguments.len())?;
        let mut with_arguments = arguments.keys().map(|argument| format!("{name}.{argument}"));
        let refused = &self.allowed.not_outside;
        if refused.has(name) || with_arguments.any(|both| refused.has(&both)) {
            return Err(self.refuse(&format!("the field {name:?} could read another repository")));
        }
        Ok(())
    }

    fn refuse(&self, why: &str) -> Refusal {
        let allowed = match self.allowed.only.join(", ") {
            none if none.is_empty() => "no repository".to_owned(),
            names => names,
        };
        (Reason::OperationNotAllowed
            .because(format!("this token works only for {allowed}, and {why}")))
        .fix("if it is for another repository, name that one with --repo too")
    }
}

/// The names that the arguments give, for `parts` such as `owner/name`. A part that is missing or
/// repeated gives a name that no repository has.
fn joined<'a>(parts: &'a str, arguments: &'a Arguments) -> impl Iterator<Item = String> {
    let mut parts = parts.trim().split('/');
    let firsts = arguments.named(parts.next().unwrap_or(""));
    let rest = parts.map(|part| match arguments.named(part).take(2).collect::<Vec<_>>()[..] {
        [only] => format!("/{only}"),
        _ => "/".to_owned(),
    });
    let rest: String = rest.collect();
    firsts.map(move |first| format!("{first}{rest}"))
}
