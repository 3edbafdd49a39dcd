//! A value that is fetched again when it is due, once, however many requests wait for it.
//!
//! All times are by the wall clock, which keeps running while a laptop sleeps.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::RwLock;

use super::Unavailable;

/// A failure is remembered this long, so that a broken source is not asked on every request.
const RETRY_AFTER: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(1);
/// The longest head start for renewing what expires. It covers clocks that disagree.
const MAX_MARGIN: Duration = Duration::from_secs(300);

pub struct Lease<T> {
    pub value: T,
    /// When to fetch it again. `None` is never.
    pub due: Option<SystemTime>,
    /// If a fetch fails, the value is still good until then.
    pub expires: Option<SystemTime>,
}

impl<T> Lease<T> {
    pub fn kept_for(value: T, time: Option<Duration>) -> Self {
        Self {
            value,
            due: time.and_then(|time| SystemTime::now().checked_add(time)),
            expires: None,
        }
    }

    /// Due when a quarter of its life is left, or five minutes if that is less.
    pub fn expiring(value: T, expires: SystemTime) -> Self {
        let life = expires.duration_since(SystemTime::now()).unwrap_or_default();
        Self { value, due: Some(expires - (life / 4).min(MAX_MARGIN)), expires: Some(expires) }
    }
}

pub struct Cached<T> {
    entry: RwLock<Option<Kept<T>>>,
    fetching: Arc<tokio::sync::Mutex<()>>,
}

struct Kept<T> {
    lease: Lease<Result<Arc<T>, Unavailable>>,
    fetched: SystemTime,
}

impl<T: Send + Sync + 'static> Cached<T> {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { entry: RwLock::new(None), fetching: Arc::default() })
    }

    /// The outcome of the last fetch, unless another is due.
    pub fn fresh(&self, now: SystemTime) -> Option<Result<Arc<T>, Unavailable>> {
        let entry = self.entry.read();
        let Kept { lease, fetched } = entry.as_ref()?;
        lease.due.is_none_or(|due| (*fetched..due).contains(&now)).then(|| lease.value.clone())
    }

    /// Fetches what is due. If that is slow, a value that has yet to expire serves meanwhile.
    pub async fn get(
        self: &Arc<Self>,
        fetch: impl Future<Output = Result<Lease<T>, Unavailable>> + Send + 'static,
    ) -> Result<Arc<T>, Unavailable> {
        let mut renewed = pin!(self.renew(fetch));
        if let Ok(outcome) = tokio::time::timeout(PATIENCE, &mut renewed).await {
            return outcome;
        }
        match self.unexpired(SystemTime::now()) {
            Some(value) => Ok(value),
            None => renewed.await,
        }
    }

    /// The value from the last fetch, even if another is due.
    pub fn last(&self) -> Option<Arc<T>> {
        self.entry.read().as_ref()?.lease.value.clone().ok()
    }

    /// Drops the value, if `is_void` says so of it and of the time at which it expires.
    pub fn drop_if(&self, is_void: impl FnOnce(&Arc<T>, SystemTime) -> bool) {
        self.entry.write().take_if(|entry| match &entry.lease {
            Lease { value: Ok(value), expires: Some(expires), .. } => is_void(value, *expires),
            _ => false,
        });
    }

    fn unexpired(&self, now: SystemTime) -> Option<Arc<T>> {
        let entry = self.entry.read();
        let lease = &entry.as_ref()?.lease;
        lease.value.clone().ok().filter(|_| lease.expires.is_some_and(|expires| expires > now))
    }

    async fn renew(
        self: &Arc<Self>,
        fetch: impl Future<Output = Result<Lease<T>, Unavailable>> + Send + 'static,
    ) -> Result<Arc<T>, Unavailable> {
        let turn = self.fetching.clone().lock_owned().await;
        if let Some(outcome) = self.fresh(SystemTime::now()) {
            return outcome;
        }
        // In a task of its own, so that a client that leaves cannot abandon a refresh half done.
        let this = self.clone();
        let task = tokio::spawn(async move {
            let outcome = this.store(fetch.await, SystemTime::now());
            drop(turn);
            outcome
        });
        task.await.map_err(Unavailable::new)?
    }

    pub fn store(
        &self,
        outcome: Result<Lease<T>, Unavailable>,
        now: SystemTime,
    ) -> Result<Arc<T>, Unavailable> {
        let mut entry = self.entry.write();
        let soon = now + RETRY_AFTER;
        let lease = match (outcome, entry.take().map(|entry| entry.lease)) {
            (Ok(Lease { value, due, expires }), _) => {
                // What comes already due must still serve the requests that waited for it.
                let due = due.map(|due| if due <= now { soon } else { due });
                Lease { value: Ok(Arc::new(value)), due, expires }
            }
            (Err(_), Some(old)) if old.expires.is_some_and(|expires| expires > now) => {
                Lease { due: old.expires.min(Some(soon)), ..old }
            }
            (Err(cause), _) => Lease { value: Err(cause), due: Some(soon), expires: None },
        };
        entry.insert(Kept { lease, fetched: now }).lease.value.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn a_token_is_renewed_early_and_outlives_a_failed_renewal_only_until_it_expires() {
        let (cached, start) = (Cached::new(), SystemTime::now());
        cached.store(Ok(Lease::expiring("token", start + 60 * MINUTE)), start).unwrap();
        assert_eq!(cached.fresh(start + 54 * MINUTE), Some(Ok(Arc::new("token"))));
        assert_eq!(cached.fresh(start + 56 * MINUTE), None);
        assert_eq!(cached.fresh(start - MINUTE), None, "the clock was set back");

        let down = || Unavailable::new("down");
        assert_eq!(cached.store(Err(down()), start + 56 * MINUTE), Ok(Arc::new("token")));
        assert_eq!(cached.store(Err(down()), start + 61 * MINUTE), Err(down()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_renewal_that_hangs_is_waited_for_only_once_the_token_has_expired() {
        let now = SystemTime::now();
        for (expires, expected) in [(now + 60 * MINUTE, "old"), (now - MINUTE, "new")] {
            let (cached, fetched) = (Cached::new(), now - 60 * MINUTE);
            let old = Lease { value: "old", due: Some(now - MINUTE), expires: Some(expires) };
            cached.store(Ok(old), fetched).unwrap();
            let slow = async {
                tokio::time::sleep(20 * PATIENCE).await;
                Ok(Lease::kept_for("new", None))
            };
            assert_eq!(cached.get(slow).await, Ok(Arc::new(expected)));
        }
    }

    #[test]
    fn a_value_with_no_stated_expiry_is_not_used_after_its_source_fails() {
        let (cached, now) = (Cached::new(), SystemTime::now());
        cached.store(Ok(Lease::kept_for("key", Some(MINUTE))), now).unwrap();
        assert!(cached.store(Err(Unavailable::new("revoked")), now).is_err());
    }
}
