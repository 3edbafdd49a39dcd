//! What model calls use: tokens, read from replies as they pass, and their estimated cost.
//!
//! Counting only watches. It changes, delays and refuses nothing, and keeps no reply.

mod catalog;
mod counts;
mod event_stream;
mod framing;
mod meter;
mod path;
mod price;
mod seen;
mod skim;
mod websocket;

use std::fmt;

pub use self::{
    meter::{Asked, Meter, SocketMeter},
    path::{is_model_call, model_in_path},
    price::{Price, Prices, price_of},
};

/// Of a model's name, in bytes.
const MAX_NAME: usize = 256;

/// What one call used.
#[derive(Debug, Clone, PartialEq)]
pub struct Usage {
    pub model: Option<String>,
    pub tokens: Tokens,
    /// `None` if the model has no known price.
    pub usd: Option<Usd>,
    /// The provider's final count never came.
    pub is_estimate: bool,
}

/// No token is in two of these, whichever way the provider reports them.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
}

impl Tokens {
    pub fn all_input(&self) -> u64 {
        self.input.saturating_add(self.cache_read).saturating_add(self.cache_write)
    }

    pub fn total(&self) -> u64 {
        self.all_input().saturating_add(self.output)
    }
}

/// In billionths of a US dollar, so that sums are exact.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Usd(pub u64);

impl Usd {
    pub fn from_dollars(dollars: f64) -> Self {
        Self((dollars * 1e9).round() as u64)
    }

    pub fn dollars(self) -> f64 {
        self.0 as f64 / 1e9
    }
}

/// To the cent, or to two figures of a smaller sum.
impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let places = self.0.checked_ilog10().map_or(2, |digits| 10_u32.saturating_sub(digits));
        let text = format!("{:.*}", places.clamp(2, 9) as usize, self.dollars());
        let has_spare_zero = places > 2 && text.ends_with('0');
        write!(f, "${}", &text[..text.len() - usize::from(has_spare_zero)])
    }
}

#[cfg(test)]
mod tests;
