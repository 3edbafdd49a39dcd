//! Rate limits. Counts are kept by what an entry says, so a reload does not reset them.

use std::{collections::VecDeque, time::Instant};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::policy::{Rate, Reason, Refusal, Rule};

/// For each limit, when its requests of the last period were let through.
#[derive(Default)]
pub struct Rates(Mutex<HashMap<String, VecDeque<Instant>>>);

impl Rates {
    /// Counts a request against every limit of `rules`, or against none if one is used up.
    pub fn take(&self, rules: &[&Rule], now: impl FnOnce() -> Instant) -> Result<(), Refusal> {
        if rules.iter().all(|rule| rule.rate.is_none()) {
            return Ok(());
        }
        let keyed = rules.iter().filter_map(|rule| {
            let rate = rule.rate?;
            Some((format!("{} {} {rate}", rule.name, rule.scope), (rate, *rule)))
        });
        let limits: HashMap<String, (Rate, &Rule)> = keyed.collect();
        let (mut counts, now) = (self.0.lock(), now());
        let waits = limits.iter().filter_map(|(key, (rate, rule))| {
            let times = counts.get_mut(key)?;
            while times.pop_front_if(|time| now - *time >= rate.period).is_some() {}
            let oldest = times.front().filter(|_| times.len() >= rate.count as usize)?;
            Some((rate.period - (now - *oldest), rate, rule))
        });
        if let Some((wait, rate, rule)) = waits.max_by_key(|(wait, ..)| *wait) {
            let seconds = wait.as_secs_f64().ceil() as u64;
            return Err(Reason::RateLimited { retry_after_seconds: seconds }
                .because(format!("the limit of {rate} on {} is used up", rule.scope.host))
                .by(&rule.name)
                .fix(format!("raise `rate` on the entry `{}`", rule.scope)));
        }
        limits.into_keys().for_each(|key| counts.entry(key).or_default().push_back(now));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::policy::{Effect, HostPattern, Ports};

    fn limit(rate: &str) -> Rule {
        let host = HostPattern::parse("a.example", &Ports::any()).unwrap();
        Rule { rate: Some(rate.parse().unwrap()), ..Rule::new(Effect::Allow, host.into()) }
    }

    #[test]
    fn every_limit_applies_and_a_refused_request_uses_none() {
        let (rates, start) = (Rates::default(), Instant::now());
        let (burst, hourly) = (limit("2/min"), limit("3/h"));
        let at = |seconds| {
            let taken =
                rates.take(&[&burst, &hourly, &burst], || start + Duration::from_secs(seconds));
            taken.map_err(|refusal| refusal.reason)
        };
        let wait = |retry_after_seconds| Err(Reason::RateLimited { retry_after_seconds });
        assert_eq!([at(0), at(0), at(0), at(59)], [Ok(()), Ok(()), wait(60), wait(1)]);
        assert_eq!([at(60), at(61), at(3600)], [Ok(()), wait(3539), Ok(())]);
    }
}
