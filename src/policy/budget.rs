//! How much model calls may use, and whether one more may start.

use std::{
    fmt,
    ops::Range,
    str::FromStr,
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use serde::{Deserialize, Serialize};

const NANO: f64 = 1e9;
const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

/// It has a limit in at least one unit.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Budget {
    pub tokens: Option<u64>,
    pub nano_usd: Option<u64>,
    /// With none, it is for the proxy's life.
    pub per: Option<Period>,
    /// Where a person would change it.
    pub origin: Arc<str>,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    pub tokens: u64,
    pub nano_usd: u64,
}

/// By the calendar, in UTC. A week begins on Monday.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Period {
    Hour,
    Day,
    Week,
    Month,
}

impl Budget {
    pub fn new(
        usd: Option<f64>,
        tokens: Option<f64>,
        per: Option<Period>,
        origin: &str,
    ) -> Result<Self, &'static str> {
        if usd.is_none() && tokens.is_none() {
            return Err("a budget needs `usd`, `tokens` or both, such as `{ usd: 20, per: day }`");
        } else if usd.is_some_and(|usd| !(1e-9..=1e9).contains(&usd)) {
            return Err("a budget's usd must be above 0, and at most a billion");
        } else if tokens.is_some_and(|it| !(1.0..=1e15).contains(&it) || it.fract() != 0.0) {
            return Err("a budget's tokens must be a whole number above 0, and at most 1e15");
        }
        let nano_usd = usd.map(|usd| (usd * NANO).round() as u64);
        Ok(Self { tokens: tokens.map(|it| it as u64), nano_usd, per, origin: origin.into() })
    }

    pub fn is_reached_by(&self, used: Amount) -> bool {
        self.tokens.is_some_and(|limit| used.tokens >= limit)
            || self.nano_usd.is_some_and(|limit| used.nano_usd >= limit)
    }

    /// `used`, in the units that this budget has.
    pub fn describe(&self, used: Amount) -> String {
        // To a hundredth of a cent, unless that would show nothing.
        let step = if used.nano_usd < 100_000 { 1 } else { 100_000 };
        let usd = self.nano_usd.map(|_| used.nano_usd / step * step);
        units(usd, self.tokens.map(|_| used.tokens), " and ")
    }
}

fn units(nano_usd: Option<u64>, tokens: Option<u64>, between: &str) -> String {
    let usd = nano_usd.map(|nano| format!("{} usd", nano as f64 / NANO));
    let tokens = tokens.map(|tokens| format!("{tokens} tokens"));
    usd.into_iter().chain(tokens).collect::<Vec<_>>().join(between)
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&units(self.nano_usd, self.tokens, " or "))?;
        self.per.map_or(Ok(()), |per| write!(f, " per {}", per.name()))
    }
}

/// As `--budget` takes it.
impl FromStr for Budget {
    type Err = &'static str;

    fn from_str(typed: &str) -> Result<Self, &'static str> {
        const FORM: &str =
            "write a number with no comma and its unit, such as 5usd, 200000tokens or 20usd/day";
        let typed = typed.to_ascii_lowercase().replace([' ', '_'], "");
        let (limit, per) = typed.split_once('/').map_or((&*typed, None), |(a, b)| (a, Some(b)));
        let period = |name| Period::ALL.into_iter().find(|period| period.name() == name);
        let per =
            per.map(|name| period(name).ok_or("after the `/`, write hour, day, week or month"));
        let number = |unit| limit.strip_suffix(unit)?.parse().ok();
        match (number("usd"), number("tokens")) {
            (None, None) => Err(FORM),
            (usd, tokens) => Self::new(usd, tokens, per.transpose()?, "--budget"),
        }
    }
}

impl Amount {
    pub fn plus(self, more: Self) -> Self {
        Self {
            tokens: self.tokens.saturating_add(more.tokens),
            nano_usd: self.nano_usd.saturating_add(more.nano_usd),
        }
    }
}

impl Period {
    pub const ALL: [Self; 4] = [Self::Hour, Self::Day, Self::Week, Self::Month];

    pub fn name(self) -> &'static str {
        match self {
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
        }
    }

    /// The one that `now` is in, in seconds since 1970.
    pub fn window(self, now: SystemTime) -> Range<u64> {
        let now = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let date = (time::OffsetDateTime::from_unix_timestamp(now as i64))
            .unwrap_or(time::OffsetDateTime::UNIX_EPOCH);
        let (days_before, days) = match self {
            Self::Hour => return now / HOUR * HOUR..(now / HOUR + 1) * HOUR,
            Self::Day => (0, 1),
            Self::Week => (date.weekday().number_days_from_monday(), 7),
            Self::Month => (date.day() - 1, date.month().length(date.year())),
        };
        let start = (now / DAY).saturating_sub(days_before.into()) * DAY;
        start..start + u64::from(days) * DAY
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_budget_is_read_as_people_type_it() {
        for (typed, expected) in [
            ("5usd", Some("5 usd")),
            (" 0.25 USD / Day ", Some("0.25 usd per day")),
            ("200_000tokens/month", Some("200000 tokens per month")),
            ("2e6tokens", Some("2000000 tokens")),
            ("5", None),
            ("usd", None),
            ("0usd", None),
            ("-1usd", None),
            ("nanusd", None),
            ("infusd", None),
            ("1.5tokens", None),
            ("5usd/year", None),
        ] {
            let read = typed.parse::<Budget>().ok().map(|budget| budget.to_string());
            assert_eq!(read.as_deref(), expected, "{typed}");
        }
    }

    #[test]
    fn periods_follow_the_calendar() {
        let now = humantime::parse_rfc3339("2028-02-29T13:59:59Z").unwrap();
        let text = |at| humantime::format_rfc3339(UNIX_EPOCH + Duration::from_secs(at)).to_string();
        let windows = Period::ALL.map(|period| period.window(now));
        assert_eq!(
            windows.map(|it| format!("{:.13} {:.13}", text(it.start), text(it.end))),
            [
                "2028-02-29T13 2028-02-29T14",
                "2028-02-29T00 2028-03-01T00",
                "2028-02-28T00 2028-03-06T00",
                "2028-02-01T00 2028-03-01T00",
            ]
        );
    }

    proptest! {
        #[test]
        fn one_window_begins_where_another_ends(now in 7 * DAY..1 << 33) {
            for period in Period::ALL {
                let at = |seconds| period.window(UNIX_EPOCH + Duration::from_secs(seconds));
                prop_assert!(at(now).contains(&now));
                prop_assert_eq!(at(at(now).end).start, at(now).end);
            }
        }
    }
}
