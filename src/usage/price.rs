//! What tokens cost, by the policy's own `prices` or else by the built-in catalog.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;

use super::{Tokens, Usd, catalog, counts::Counts};

/// US dollars for a million tokens.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Price {
    input: f64,
    output: f64,
    cache_read: Option<f64>,
    cache_write: Option<f64>,
    cache_write_1h: Option<f64>,
    /// For a thousand web searches.
    searches: f64,
    /// The price of a whole call whose input is over so many tokens.
    above: BTreeMap<u64, Price>,
    /// By the service tier or speed that the reply names.
    modes: BTreeMap<String, Price>,
}

impl Price {
    pub fn new(input: f64, output: f64, cache_read: Option<f64>, cache_write: Option<f64>) -> Self {
        Self { input, output, cache_read, cache_write, ..Self::default() }
    }

    pub fn cost(&self, tokens: &Tokens) -> Usd {
        let price = self.at_length(tokens);
        let millionths = tokens.input as f64 * price.input
            + tokens.output as f64 * price.output
            + tokens.cache_read as f64 * price.cache_read.unwrap_or(price.input)
            + tokens.cache_write as f64 * price.cache_write.unwrap_or(price.input);
        Usd::from_dollars(millionths / 1e6)
    }

    /// With all else that the reply says of the bill.
    pub(super) fn cost_of(&self, counts: &Counts) -> Usd {
        let price = counts.mode.as_ref().and_then(|mode| self.modes.get(mode)).unwrap_or(self);
        let rates = price.at_length(&counts.tokens);
        let surcharge =
            rates.cache_write_1h.zip(rates.cache_write).map(|(long, short)| long - short);
        let extra = counts.cache_write_1h as f64 * surcharge.unwrap_or(0.0) / 1e6
            + counts.searches as f64 * rates.searches / 1e3;
        Usd(price.cost(&counts.tokens).0.saturating_add(Usd::from_dollars(extra).0))
    }

    fn at_length(&self, tokens: &Tokens) -> &Self {
        self.above.range(..tokens.all_input()).next_back().map_or(self, |(_, price)| price)
    }
}

/// The policy's own prices, by patterns of model names.
#[derive(Debug, Default, Clone)]
pub struct Prices(Arc<Vec<(String, Arc<Price>)>>);

impl Prices {
    pub fn add(&mut self, pattern: &str, price: Price) {
        Arc::make_mut(&mut self.0).push((pattern.trim().to_ascii_lowercase(), Arc::new(price)));
    }

    /// Of the patterns that fit, the one that spells out the most, and of those the last.
    pub(super) fn of(&self, model: &str) -> Option<Arc<Price>> {
        let fitting = self.0.iter().filter(|(pattern, _)| catalog::fits(pattern, model));
        let spelt_out = |pattern: &str| pattern.bytes().filter(|byte| *byte != b'*').count();
        let best = fitting.max_by_key(|(pattern, _)| (spelt_out(pattern), !pattern.contains('*')));
        best.map(|(_, price)| price.clone())
    }
}

pub fn price_of(own: &Prices, host: &str, model: &str) -> Option<Arc<Price>> {
    own.of(model).or_else(|| catalog::price(host, model))
}
