//! Says how a refusal can be lifted while the sandbox runs: to the agent in its reply, and to the
//! person by a notification, since some tools show the model only a bare 403.

use std::{
    sync::OnceLock,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{policy::Refusal, terminal::Printable};

const MINUTE: Duration = Duration::from_secs(60);
const MAX_A_MINUTE: usize = 5;
/// A client that retries raises no second notification for this long.
const SAME_AGAIN: Duration = Duration::from_secs(600);

/// Must not block.
pub type Notifier = Box<dyn Fn(String) + Send + Sync>;

#[derive(Default)]
pub struct Alerts {
    /// What `standin allow` needs to find this proxy, each with a space before it.
    pub options: OnceLock<String>,
    pub notifier: OnceLock<Notifier>,
    raised: Mutex<Vec<(Instant, String)>>,
}

impl Alerts {
    /// The command that would lift the refusal, if there is one.
    pub fn command(&self, refusal: &Refusal) -> Option<String> {
        Some(refusal.fix.as_ref()?.command()? + self.options())
    }

    pub fn options(&self) -> &str {
        self.options.get().map_or("", String::as_str)
    }

    pub fn raise(&self, text: impl FnOnce() -> String) {
        self.raise_at(Instant::now, text);
    }

    fn raise_at(&self, now: impl FnOnce() -> Instant, text: impl FnOnce() -> String) {
        let Some(notify) = self.notifier.get() else { return };
        let (now, text, mut raised) = (now(), text(), self.raised.lock());
        raised.retain(|(time, _)| now - *time < SAME_AGAIN);
        let lately = raised.iter().filter(|(time, _)| now - *time < MINUTE).count();
        if lately < MAX_A_MINUTE && raised.iter().all(|(_, earlier)| *earlier != text) {
            notify(Printable(&text).to_string());
            raised.push((now, text));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_or_a_retry_raises_only_a_few_and_text_stays_text() {
        let (alerts, start) = (Alerts::default(), Instant::now());
        let (sender, shown) = std::sync::mpsc::channel();
        alerts.notifier.get_or_init(|| Box::new(move |text| sender.send(text).unwrap()));
        let raise = |seconds, texts: &str| {
            for text in texts.chars() {
                alerts.raise_at(|| start + Duration::from_secs(seconds), || text.into());
            }
            shown.try_iter().collect::<String>()
        };
        assert_eq!(raise(0, "aabcdefg"), "abcde");
        assert_eq!(raise(59, "f"), "");
        assert_eq!(raise(60, "af\x07"), r"f\u{7}");
        assert_eq!(raise(600, "af"), "a");
    }
}
