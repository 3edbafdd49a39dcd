//! The API server's word on service accounts' tokens, kept for a short while.
//!
//! Only a review lets a pod in, since a signature outlives its pod. The signature is checked first
//! all the same: it keeps forged tokens from costing reviews, and shows that a renewed token is a
//! known pod's.

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use jsonwebtoken::DecodingKey;
use lru::LruCache;
use parking_lot::{Mutex, RwLock};
use tokio::time::{Instant, timeout};
use zeroize::Zeroizing;

use super::{
    DoorOptions,
    account::AccountToken,
    api::{ApiServer, PAUSE},
    register::Digest,
};

const MAX_PODS: NonZeroUsize = NonZeroUsize::new(200_000).unwrap();
/// How long a known pod waits for a slow API server.
const KNOWN_POD_WAITS: Duration = Duration::from_secs(1);
const KEYS_AT_MOST_EVERY: Duration = Duration::from_secs(10);
/// Tokens with no known signature are reviewed at this pace, after a burst. Those that pass are free.
const DOUBT_EVERY: Duration = Duration::from_millis(500);
const DOUBT_BURST: u32 = 16;

pub struct Reviews {
    api: ApiServer,
    pub audience: String,
    every: Duration,
    grace: Duration,
    pods: Mutex<LruCache<Digest, Arc<Pod>>>,
    keys: RwLock<Vec<(Option<String>, DecodingKey)>>,
    keys_asked: tokio::sync::Mutex<Option<Instant>>,
    /// When the doubtful tokens so far will have been paid for.
    doubts_paid: Mutex<Instant>,
}

#[derive(Default)]
struct Pod {
    word: Mutex<Option<(Result<(), String>, Instant)>>,
    asking: tokio::sync::Mutex<()>,
}

pub enum Doubt {
    Refused(String),
    Unanswered,
}

impl Reviews {
    pub fn new(api: ApiServer, options: &DoorOptions) -> Arc<Self> {
        Arc::new(Self {
            api,
            audience: options.audience.clone(),
            every: options.review_every.max(Duration::from_secs(1)),
            grace: options.review_grace,
            pods: Mutex::new(LruCache::sparse(MAX_PODS)),
            keys: RwLock::default(),
            keys_asked: Default::default(),
            doubts_paid: Mutex::new(Instant::now()),
        })
    }

    /// Says when to ask again. The caller has checked the token's audience and expiry.
    pub async fn check(self: &Arc<Self>, token: &AccountToken<'_>) -> Result<Instant, Doubt> {
        let unsigned = Digest::of(token.text.as_bytes());
        let passed_unsigned = self.pods.lock().get(&unsigned).cloned();
        let (key, pod) = match passed_unsigned {
            Some(pod) => (unsigned, pod),
            None if self.is_signed(token).await => (token.bearer, self.pod(token.bearer)),
            None => {
                self.pay_for_doubt()?;
                let pod = Arc::default();
                let again = self.check_pod(&pod, token).await?;
                *self.doubts_paid.lock() -= DOUBT_EVERY;
                self.pods.lock().put(unsigned, pod);
                return Ok(again);
            }
        };
        let outcome = self.check_pod(&pod, token).await;
        if key == unsigned && matches!(outcome, Err(Doubt::Refused(_))) {
            self.pods.lock().pop(&key);
        }
        outcome
    }

    fn pod(&self, key: Digest) -> Arc<Pod> {
        self.pods.lock().get_or_insert(key, Arc::default).clone()
    }

    async fn check_pod(
        self: &Arc<Self>,
        pod: &Arc<Pod>,
        token: &AccountToken<'_>,
    ) -> Result<Instant, Doubt> {
        if !self.is_fresh(pod) {
            let (text, user) = (Zeroizing::new(token.text.to_owned()), token.user.clone());
            let asking = tokio::spawn(self.clone().ask(pod.clone(), text, user));
            match self.last_word(pod) {
                Ok(_) if self.api.is_down() => {}
                Ok(_) => drop(timeout(KNOWN_POD_WAITS, asking).await),
                Err(_) => drop(asking.await),
            }
        }
        self.last_word(pod)
    }

    fn is_fresh(&self, pod: &Pod) -> bool {
        pod.word.lock().as_ref().is_some_and(|(_, given)| given.elapsed() < self.every)
    }

    fn last_word(&self, pod: &Pod) -> Result<Instant, Doubt> {
        let (word, given) = pod.word.lock().clone().ok_or(Doubt::Unanswered)?;
        word.map_err(|why| Doubt::Refused(format!("the API server refuses it: {why}")))?;
        let (now, stale) = (Instant::now(), given + self.every);
        match now {
            _ if now < stale => Ok(stale),
            _ if now < stale + self.grace => Ok((now + PAUSE).min(stale + self.grace)),
            _ => Err(Doubt::Unanswered),
        }
    }

    /// All of a pod's connections share one review.
    async fn ask(self: Arc<Self>, pod: Arc<Pod>, token: Zeroizing<String>, user: String) {
        let _turn = pod.asking.lock().await;
        if !self.is_fresh(&pod)
            && let Ok(word) = self.api.review(&token, &user, &self.audience).await
        {
            *pod.word.lock() = Some((word, Instant::now()));
        }
    }

    async fn is_signed(&self, token: &AccountToken<'_>) -> bool {
        let by_known_key = || {
            let keys = self.keys.read();
            keys.iter().find(|(id, _)| *id == token.key_id).map(|(_, key)| token.is_signed_by(key))
        };
        if let Some(is_signed) = by_known_key() {
            return is_signed;
        }
        let mut asked = self.keys_asked.lock().await;
        if asked.is_none_or(|asked| asked.elapsed() >= KEYS_AT_MOST_EVERY) {
            *asked = Some(Instant::now());
            if let Some(keys) = self.api.keys().await {
                *self.keys.write() = keys;
            }
        }
        by_known_key().unwrap_or(false)
    }

    /// Its key may be new, or the cluster may not show its keys, so the token still gets a chance.
    fn pay_for_doubt(&self) -> Result<(), Doubt> {
        let (mut paid, now) = (self.doubts_paid.lock(), Instant::now());
        if *paid <= now + DOUBT_EVERY * DOUBT_BURST {
            *paid = now.max(*paid) + DOUBT_EVERY;
            return Ok(());
        }
        Err(match self.keys.read().is_empty() {
            true => Doubt::Unanswered,
            false => Doubt::Refused("this cluster did not sign it".into()),
        })
    }
}
