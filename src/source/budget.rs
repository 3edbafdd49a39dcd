//! Adds the budgets of the command line, and tells of a budget that nothing counts against.

use super::{Draft, Place, Placed, Selection};
use crate::policy::PolicySpec;

pub(super) fn add(draft: &mut Draft, selection: &Selection) {
    let placed = |item| Placed { item, place: Place::option("--budget") };
    draft.budgets.extend(selection.budget.iter().cloned().map(placed));
    let left_out = draft.left_out.iter().map(|(credential, _)| credential);
    let credentials = draft.credentials.iter().map(|placed| &placed.item).chain(left_out);
    let is_counted = credentials.flat_map(|it| &it.inject).any(|inject| inject.llm.is_some())
        || draft.rules.iter().any(|rule| rule.item.llm.is_some());
    // An entry with a mistake was left out, and may be the one.
    if let Some(budget) = draft.budgets.first()
        && !is_counted
        && draft.problems.errors().next().is_none()
    {
        draft.problems.error(
            &budget.place,
            "nothing counts against this budget: include a provider's policy, such as `-p anthropic`, \
             or put `llm: { api: openai }` on the entry of your model's host",
        );
    }
}

/// Call it once it is known which secrets are missing.
pub fn warn_if_idle(draft: &mut Draft, spec: &PolicySpec) {
    let mut entries = spec.credentials.iter().flat_map(|credential| &credential.inject);
    let is_counted = entries.any(|inject| inject.llm.is_some() && inject.unavailable.is_none())
        || spec.rules.iter().any(|rule| rule.llm.is_some());
    if let Some(budget) = draft.budgets.first()
        && !is_counted
        && draft.problems.errors().next().is_none()
    {
        let message = "nothing counts against this budget, since no model provider's key was found";
        draft.problems.warn(&budget.place, message);
    }
}
