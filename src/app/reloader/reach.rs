//! Whoever can edit the policy must not thereby run a command, read a file or a variable as
//! standin, or send a secret somewhere new.

use std::collections::BTreeSet;

use crate::{
    environment,
    policy::{Credential, Inject, Kind, SecretSource},
    source::{Draft, Placed},
};

/// Where secrets come from and go to, as a person last approved.
pub struct Reach {
    in_force: Vec<Credential>,
    /// So that none can be removed and brought back with another source.
    removed: Vec<Credential>,
    host_variables: Vec<String>,
}

impl Reach {
    pub fn of(draft: &Draft) -> Self {
        let host_variables = draft.host_variables.iter().map(|name| name.item.clone()).collect();
        let mut reach = Self { in_force: Vec::new(), removed: Vec::new(), host_variables };
        reach.accept(draft);
        reach
    }

    pub fn accept(&mut self, draft: &Draft) {
        self.removed.append(&mut self.in_force);
        self.in_force.extend(draft.credentials.iter().map(|placed| placed.item.clone()));
        self.removed.retain(|old| self.in_force.iter().all(|new| new.identity() != old.identity()));
    }

    /// Gives each way in which the draft reaches further. Unless a person asked for the reload, those
    /// are errors in the draft, as is always what needs a restart.
    pub fn check(&self, draft: &mut Draft, is_asked_for: bool) -> Vec<String> {
        let mut notices = Vec::new();
        for Placed { item, place } in &draft.credentials {
            if self.needs_restart(item) {
                let message = format!(
                    "a reload cannot change where the secret of `{}` comes from: restart standin",
                    item.service
                );
                draft.problems.error(place, message);
                continue;
            }
            for change in self.additions(item) {
                if !is_asked_for {
                    let fix =
                        "a changed file alone cannot do that: if you mean it, run `standin reload`";
                    draft.problems.error(place, format!("{change}, and {fix}"));
                }
                notices.push(crate::terminal::Printable(&change).to_string());
            }
        }
        for Placed { item: name, place } in &draft.host_variables {
            if !self.host_variables.contains(name) && environment::var(name).is_some() {
                let message = format!("a reload cannot begin to read {name}: restart standin");
                draft.problems.error(place, message);
            }
        }
        notices
    }

    fn needs_restart(&self, new: &Credential) -> bool {
        match self.in_force.iter().chain(&self.removed).find(|old| old.identity() == new.identity())
        {
            Some(old) => !old.has_source_of(new),
            None => match new.source {
                SecretSource::Default { .. } => new.kind != Kind::Fixed,
                _ => new.source != SecretSource::AwsVariables,
            },
        }
    }

    fn additions(&self, new: &Credential) -> BTreeSet<String> {
        let (service, old) =
            (&new.service, self.in_force.iter().find(|old| old.identity() == new.identity()));
        let further = granted(new).filter(|inject| {
            !old.is_some_and(|old| granted(old).any(|known| known.reaches_as_far_as(inject)))
        });
        let mut additions: BTreeSet<_> = further
            .map(|inject| format!("the secret of `{service}` is to go to {}", place(inject)))
            .collect();
        if new.is_usable() && !old.is_some_and(Credential::is_usable) {
            let source = match new.source.variables().join(", ") {
                names if names.is_empty() => "its source".to_owned(),
                names => names,
            };
            additions.insert(format!("the secret of `{service}` is to be read from {source}"));
        }
        additions
    }
}

fn granted(credential: &Credential) -> impl Iterator<Item = &Inject> {
    credential.inject.iter().filter(|inject| inject.unavailable.is_none())
}

fn place(inject: &Inject) -> String {
    let query = inject.query.as_ref().map(|name| format!(" and the query's `{name}`"));
    let plain = if inject.insecure_http { ", over plain HTTP too" } else { "" };
    let field = inject.field.as_ref().map(|name| format!(" and the body's `{name}`"));
    let segment = inject.segment.as_ref().map(|format| format!(" and the path's `{format}`"));
    let others: String = [query, field, segment].into_iter().flatten().collect();
    format!("{}, in {}{others}{plain}", inject.scope.host, inject.header)
}
