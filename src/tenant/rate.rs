//! Rate limits. A reload keeps each count, also that of an entry which it edits.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::policy::{Policy, Rate, Reason, Refusal, Rule, Scope};

/// Requests are remembered beyond a small limit's own count, for a longer period that replaces it.
pub const MIN_REMEMBERED: usize = 1024;

/// The counts of one policy's entries.
#[derive(Default)]
pub struct Rates {
    /// Those of every policy so far.
    counts: Arc<Mutex<Vec<Count>>>,
    /// From a rule's position in the policy to its count's.
    by_rule: HashMap<usize, usize>,
}

struct Count {
    name: Arc<str>,
    scope: Scope,
    /// When the last requests were let through.
    times: VecDeque<Instant>,
}

impl Rates {
    /// An entry takes over the count of one that was just like it. Failing that it is an edit, and
    /// starts from the highest count that is left over on its hosts or under its name.
    pub fn after(earlier: &Self, policy: &Policy) -> Self {
        let mut counts = earlier.counts.lock();
        let limited = policy.rules().iter().enumerate().filter(|(_, rule)| rule.rate.is_some());
        let (mut by_rule, mut edited) = (HashMap::default(), Vec::new());
        let mut left_over: Vec<_> = (0..counts.len()).collect();
        for (position, rule) in limited {
            let is_same =
                |at: &usize| counts[*at].name == rule.name && counts[*at].scope == rule.scope;
            match left_over.iter().position(is_same) {
                Some(found) => drop(by_rule.insert(position, left_over.remove(found))),
                None => edited.push((position, rule)),
            }
        }
        left_over.retain(|at| earlier.by_rule.values().any(|used| used == at));
        for (position, Rule { name, scope, .. }) in edited {
            let is_near = |old: &&Count| old.name == *name || old.scope.host.overlaps(&scope.host);
            let near = left_over.iter().map(|at| &counts[*at]).filter(is_near);
            let times = near.map(|old| &old.times).max_by_key(|times| times.len()).cloned();
            by_rule.insert(position, counts.len());
            counts.push(Count {
                name: name.clone(),
                scope: scope.clone(),
                times: times.unwrap_or_default(),
            });
        }
        Self { counts: earlier.counts.clone(), by_rule }
    }

    /// Counts a request against the limit of each of `rules`, or against none if one is used up.
    pub fn take(
        &self,
        policy: &Policy,
        rules: &[&Rule],
        now: impl FnOnce() -> Instant,
    ) -> Result<(), Refusal> {
        let limits = rules.iter().filter_map(|rule| {
            let rate = rule.rate?;
            let position = policy.rules().element_offset(rule).expect("the rule is the policy's");
            Some((*rule, rate, self.by_rule[&position]))
        });
        if limits.clone().next().is_none() {
            return Ok(());
        }
        let (mut counts, now) = (self.counts.lock(), now());
        let waits = limits.clone().filter_map(|(rule, rate, at)| {
            let oldest = counts[at].times.iter().nth_back(rate.count as usize - 1)?;
            let wait = rate.period.checked_sub(now - *oldest).filter(|wait| !wait.is_zero())?;
            Some((wait, rate, rule))
        });
        if let Some((wait, rate, rule)) = waits.max_by_key(|(wait, ..)| *wait) {
            return Err(used_up(rule, rate, wait));
        }
        for (_, rate, at) in limits {
            let times = &mut counts[at].times;
            while times.len() >= MIN_REMEMBERED
                && times.pop_front_if(|time| now - *time >= rate.period).is_some()
            {}
            times.push_back(now);
        }
        Ok(())
    }
}

pub fn used_up(rule: &Rule, rate: Rate, wait: Duration) -> Refusal {
    Reason::RateLimited { retry_after_seconds: wait.as_secs_f64().ceil() as u64 }
        .because(format!("the limit of {rate} on {} is used up", rule.scope.host))
        .by(&rule.name)
        .fix(format!("raise `rate` on the entry `{}`", rule.scope.brief()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::{Draft, Selection};

    fn policy(entries: &str) -> Policy {
        let draft = Draft::from_text("test", &format!("allow: [{entries}]"), &|_| None);
        draft.problems.check().unwrap();
        Policy::new(draft.spec(&Selection::default()))
    }

    #[test]
    fn every_limit_applies_and_a_refused_request_uses_none() {
        let policy = policy("{ host: a.example, rate: 2/min }, { host: a.example, rate: 3/h }");
        let (rates, start) = (Rates::after(&Rates::default(), &policy), Instant::now());
        let at = |seconds| {
            let rules: Vec<_> = policy.rules().iter().collect();
            let taken = rates.take(&policy, &rules, || start + Duration::from_secs(seconds));
            taken.map_err(|refusal| refusal.reason)
        };
        let wait = |retry_after_seconds| Err(Reason::RateLimited { retry_after_seconds });
        assert_eq!([at(0), at(0), at(0), at(59)], [Ok(()), Ok(()), wait(60), wait(1)]);
        assert_eq!([at(60), at(61), at(3600)], [Ok(()), wait(3539), Ok(())]);
    }

    #[test]
    fn no_edit_to_an_entry_resets_its_count() {
        let (mut rates, now) = (Rates::default(), Instant::now());
        for (entry, left) in [
            ("host: a.example, rate: 3/h", 3),
            ("host: a.example, rate: 5/h", 2),
            ("host: a.example, rate: 2/min", 0),
            ("host: a.example, rate: 6/day, id: named", 1),
            ("host: '*.example', rate: 7/day, methods: [POST], paths: [/a]", 1),
            ("host: other.test, rate: 2/h", 2),
            ("host: '*.example', rate: 7/day, methods: [POST], paths: [/a]", 0),
        ] {
            let policy = policy(&format!("{{ {entry} }}"));
            rates = Rates::after(&rates, &policy);
            let passes = |_: &i32| rates.take(&policy, &[&policy.rules()[0]], || now).is_ok();
            assert_eq!((0..9).filter(passes).count(), left, "{entry}");
        }
    }
}
