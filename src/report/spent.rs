//! Sums of what model calls used: of a request, a host, a model or a whole run.

use std::fmt;

use serde::{Serialize, Serializer};

use super::Line;
use crate::usage::{Usage, Usd};

#[derive(Debug, Default, Clone, Copy, Serialize)]
pub struct Spent {
    /// With those that were read from the provider's cache or written to it.
    pub tokens_in: u64,
    pub tokens_out: u64,
    /// Those of `tokens_in` that were read from the cache.
    pub tokens_cached: u64,
    /// Of the calls whose model has a known price.
    #[serde(serialize_with = "as_dollars")]
    pub usd: Option<Usd>,
    #[serde(skip)]
    has_unpriced: bool,
    /// Some of the tokens were never reported by the provider.
    #[serde(skip)]
    pub is_estimate: bool,
}

fn as_dollars<S: Serializer>(usd: &Option<Usd>, serializer: S) -> Result<S::Ok, S::Error> {
    usd.map(Usd::dollars).serialize(serializer)
}

impl Spent {
    pub fn of_call(Usage { tokens, usd, is_estimate, .. }: &Usage) -> Self {
        Self {
            tokens_in: tokens.all_input(),
            tokens_out: tokens.output,
            tokens_cached: tokens.cache_read,
            usd: *usd,
            has_unpriced: usd.is_none(),
            is_estimate: *is_estimate,
        }
    }

    pub fn of_line(line: &Line<'_>) -> Option<Self> {
        Some(Self {
            tokens_in: line.tokens_in?,
            tokens_out: line.tokens_out?,
            tokens_cached: line.tokens_cached.unwrap_or(0),
            usd: line.usd.map(Usd::from_dollars),
            has_unpriced: line.usd.is_none(),
            is_estimate: line.estimated,
        })
    }

    /// A sum is `None` until there has been a call.
    pub fn add(sum: &mut Option<Self>, more: Option<Self>) {
        let Some(more) = more else { return };
        let sum = sum.get_or_insert_default();
        sum.tokens_in = sum.tokens_in.saturating_add(more.tokens_in);
        sum.tokens_out = sum.tokens_out.saturating_add(more.tokens_out);
        sum.tokens_cached = sum.tokens_cached.saturating_add(more.tokens_cached);
        sum.usd = sum.usd.into_iter().chain(more.usd).reduce(|a, b| Usd(a.0.saturating_add(b.0)));
        sum.has_unpriced |= more.has_unpriced;
        sum.is_estimate |= more.is_estimate;
    }

    /// For a table. A `+` stands for the calls that have no known price.
    pub fn cost(&self) -> String {
        match self.usd {
            Some(usd) => format!("{usd}{}", if self.has_unpriced { "+" } else { "" }),
            None => "unknown".to_owned(),
        }
    }
}

impl fmt::Display for Spent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let about = if self.is_estimate { "about " } else { "" };
        write!(f, "{about}{} tokens in", self.tokens_in)?;
        if self.tokens_cached > 0 {
            write!(f, " ({} cached)", self.tokens_cached)?;
        }
        write!(f, ", {} out, ", self.tokens_out)?;
        match (self.usd, self.has_unpriced) {
            (Some(usd), false) => write!(f, "estimated cost {usd}"),
            (Some(usd), true) => write!(f, "estimated cost {usd} and some with no known price"),
            (None, _) => f.write_str("no known price"),
        }
    }
}
