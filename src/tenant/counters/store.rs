//! The one connection to the store, which is watched and made anew on a thread of its own, so that
//! neither a busy tenant nor a slow reload can make the store look dead.

use std::{
    convert::Infallible,
    fmt::Display,
    io,
    sync::{Arc, LazyLock},
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;
use redis::{
    AsyncConnectionConfig, Client, FromRedisValue, RedisResult, Script, ScriptInvocation,
    aio::MultiplexedConnection,
};
use tokio::{
    runtime::{Builder, Handle},
    sync::oneshot,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::stop::{Failure, Stop};

/// For any one answer. Once that has run out, requests are refused without a wait.
pub const PATIENCE: Duration = Duration::from_secs(2);
pub const RETRY: Duration = Duration::from_millis(250);
const PROBE_EVERY: Duration = Duration::from_secs(1);

/// It writes, since a store that is full, or has become a replica, still answers `PING`.
static PROBE: LazyLock<Script> = LazyLock::new(|| {
    Script::new("redis.call('SET', KEYS[1], 1, 'EX', 60) return redis.call('TIME')")
});

pub struct Connector {
    /// For the log: with no password.
    pub address: String,
    /// Called for each connection, so that a changed password is used.
    pub client: Box<dyn Fn() -> Result<Client, String> + Send + Sync>,
}

pub struct Store {
    connector: Connector,
    link: Mutex<Option<Link>>,
    runtime: Handle,
    tasks: TaskTracker,
}

/// A connection that worked when it was last tried.
#[derive(Clone)]
pub struct Link {
    connection: MultiplexedConnection,
    broken: CancellationToken,
    /// What the store's clock said, and when.
    clock: (SystemTime, Instant),
}

impl Store {
    pub async fn start(connector: Connector) -> io::Result<Arc<Self>> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (handle, tasks) = (runtime.handle().clone(), TaskTracker::new());
        let store = Arc::new(Self { connector, link: Mutex::default(), runtime: handle, tasks });
        let ((tried, first_attempt), watched) = (oneshot::channel(), store.clone());
        let thread = std::thread::Builder::new().name("counters".into());
        thread.spawn(move || runtime.block_on(watched.watch(Some(tried))))?;
        let _ = first_attempt.await;
        Ok(store)
    }

    pub fn link(&self) -> Result<Link, Stop> {
        self.link.lock().clone().filter(|link| !link.broken.is_cancelled()).ok_or_else(unavailable)
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn_on(task, &self.runtime);
    }

    /// Whether all that was spawned has ended in time.
    pub fn finish_within(&self, limit: Duration) -> bool {
        self.tasks.close();
        self.runtime.block_on(async { timeout(limit, self.tasks.wait()).await.is_ok() })
    }

    /// `first_attempt` is dropped when that has had its result.
    async fn watch(&self, mut first_attempt: Option<oneshot::Sender<()>>) {
        let (address, mut last_fault) = (&self.connector.address, None);
        loop {
            let Err(fault) = self
                .stay_connected(|| {
                    tracing::info!("rates and budgets are counted in {address}");
                    (first_attempt, last_fault) = (None, None);
                })
                .await;
            if let Some(link) = self.link.lock().take() {
                link.broken.cancel();
            }
            if last_fault.as_ref() != Some(&fault) {
                tracing::warn!(
                    "--counters {address}: {fault}: requests under a rate or a budget are refused until it works"
                );
            }
            (first_attempt, last_fault) = (None, Some(fault));
            sleep(RETRY).await;
        }
    }

    async fn stay_connected(&self, connected: impl FnOnce()) -> Result<Infallible, String> {
        let client = (self.connector.client)()?;
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let mut connection =
            in_time(client.get_multiplexed_async_connection_with_config(&config)).await?;
        let (broken, mut connected) = (CancellationToken::new(), Some(connected));
        loop {
            let probe = PROBE.key("standin:probe");
            let (seconds, micros): (u32, u32) =
                in_time(probe.invoke_async(&mut connection)).await?;
            let time = Duration::from_secs(seconds.into()) + Duration::from_micros(micros.into());
            let clock = (SystemTime::UNIX_EPOCH + time, Instant::now());
            *self.link.lock() =
                Some(Link { connection: connection.clone(), broken: broken.clone(), clock });
            if let Some(connected) = connected.take() {
                connected();
            }
            if timeout(PROBE_EVERY, broken.cancelled()).await.is_ok() {
                return Err("a request got no answer from it".to_owned());
            }
        }
    }
}

impl Link {
    /// By the store's clock.
    pub fn now(&self) -> SystemTime {
        self.clock.0 + self.clock.1.elapsed()
    }

    /// After an error, the script may have run or not.
    pub async fn run<T: FromRedisValue>(mut self, call: &ScriptInvocation<'_>) -> Result<T, Stop> {
        let answer = timeout(PATIENCE, call.invoke_async(&mut self.connection));
        match self.broken.run_until_cancelled(answer).await {
            Some(Ok(Ok(answer))) => return Ok(answer),
            // It may be about one tenant's keys. If it is not, the probe meets it too.
            Some(Ok(Err(error))) if !error.is_io_error() => {
                tracing::warn!("the counters' store refused a count: {error}");
            }
            _ => self.broken.cancel(),
        }
        Err(unavailable())
    }
}

async fn in_time<T>(answer: impl Future<Output = RedisResult<T>>) -> Result<T, String> {
    let answer = timeout(PATIENCE, answer).await;
    answer.map_err(|_| format!("no answer in {PATIENCE:?}"))?.map_err(one_line)
}

fn one_line(error: impl Display) -> String {
    error.to_string().replace(char::is_control, " ")
}

pub fn unavailable() -> Stop {
    Failure::CountersUnavailable.because(
        "this request is under a rate or a budget, and the store that counts them is not answering: try again shortly",
    )
}
