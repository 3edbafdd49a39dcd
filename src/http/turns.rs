//! Shares a thread among tenants by time, however many tasks each has.
//!
//! tokio serves tasks in the order in which they wake, so a quiet tenant would wait behind each of
//! a busy one's thousand. Here a tenant's tasks queue in a lane, and only the first of each lane
//! is in tokio's queue. Outside a gateway no task has a lane, and nothing here does anything.

use std::{
    future::poll_fn,
    sync::Arc,
    task::Poll,
    thread::ThreadId,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use tokio::{sync::Mutex, task::JoinHandle};

use super::memory::Account;

/// After a lane has worked this long, the sockets are polled before it goes on. That takes about a
/// microsecond, and is what another tenant's request waits for.
const SLICE: Duration = Duration::from_micros(100);

tokio::task_local!(static LANE: Arc<Lane>);

/// How long it has worked since it last gave way. The lock is fair, so it is also the queue.
type Lane = Mutex<Duration>;

/// One tenant's lanes: one for each thread.
#[derive(Default)]
pub struct Lanes(parking_lot::Mutex<HashMap<ThreadId, Arc<Lane>>>);

impl Lanes {
    /// Runs `work`, and all that it [`spawn`]s, in this thread's lane.
    pub fn run<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        let lane = self.0.lock().entry(std::thread::current().id()).or_default().clone();
        in_lane(lane, Box::pin(work))
    }
}

/// As `tokio::spawn`, in the caller's lane and on its account, if it has those.
pub fn spawn<F: Future<Output: Send + 'static> + Send + 'static>(work: F) -> JoinHandle<F::Output> {
    match LANE.try_with(Arc::clone) {
        Ok(lane) => {
            tokio::spawn(in_lane(lane, Box::pin(Account::charge(Account::current(), work))))
        }
        Err(_) => tokio::spawn(work),
    }
}

/// Has hyper [`spawn`] its HTTP/2 streams.
#[derive(Clone, Copy)]
pub struct Executor;

impl<F: Future<Output: Send + 'static> + Send + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, work: F) {
        spawn(work);
    }
}

async fn in_lane<F: Future + Unpin>(lane: Arc<Lane>, work: F) -> F::Output {
    let mut work = std::pin::pin!(LANE.scope(lane.clone(), work));
    loop {
        let mut worked = lane.lock().await;
        // Before the work and not after it, where this could swallow a wake-up that is meant for it.
        if *worked >= SLICE {
            *worked = Duration::ZERO;
            tokio::task::yield_now().await;
        }
        let began = Instant::now();
        let polled = poll_fn(|cx| Poll::Ready(work.as_mut().poll(cx))).await;
        *worked += began.elapsed();
        drop(worked);
        if let Poll::Ready(output) = polled {
            return output;
        }
        until_woken().await;
    }
}

fn until_woken() -> impl Future<Output = ()> {
    let mut was_polled = false;
    poll_fn(move |_| match std::mem::replace(&mut was_polled, true) {
        true => Poll::Ready(()),
        false => Poll::Pending,
    })
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use tokio::{io::AsyncReadExt, net::UnixStream};

    use super::*;

    #[tokio::test]
    async fn a_quiet_tenant_does_not_wait_for_all_the_tasks_of_a_busy_one() {
        let (busy, quiet, done) =
            (Lanes::default(), Lanes::default(), Arc::new(AtomicUsize::new(0)));
        let (ours, mut theirs) = std::os::unix::net::UnixStream::pair().unwrap();
        ours.set_nonblocking(true).unwrap();
        let (mut ours, seen) = (UnixStream::from_std(ours).unwrap(), done.clone());
        let heard = tokio::spawn(async move {
            quiet.run(ours.read_u8()).await.unwrap();
            seen.load(Relaxed)
        });
        let step = |done: Arc<AtomicUsize>| async move {
            std::thread::sleep(SLICE);
            done.fetch_add(1, Relaxed);
        };
        let flood = busy.run(async { Vec::from_iter((0..200).map(|_| spawn(step(done.clone())))) });
        let flood = flood.await;
        std::io::Write::write_all(&mut theirs, b"!").unwrap();
        assert!(heard.await.unwrap() <= 3);
        futures_util::future::join_all(flood).await;
        assert_eq!(done.load(Relaxed), 200);
    }
}
