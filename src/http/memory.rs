//! Bounds the memory that one tenant's bodies take, and gives back what is freed. Outside a gateway
//! no task has an account, and nothing is bounded here.
//!
//! What standin holds on purpose is [`Reserved`] first. What piles up inside hyper and h2 when a
//! reader is slow cannot be seen, so a body that has a [`Backlog`] counts as if its buffers were full.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed},
    },
    task::Poll,
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// A shorter body is part of what any stream costs, which the number of streams bounds.
const LEAST_FOLLOWED: u64 = 64 << 10;
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// After so many looks that found a body behind, it counts; and after so many, it can be cut.
const COUNTS_AT: u8 = 2;
const CUT_AT: u8 = 5;
const GIVE_BACK_EVERY: Duration = Duration::from_secs(15);

tokio::task_local!(static ACCOUNT: Option<Arc<Account>>);

/// One tenant's memory.
pub struct Memory {
    limit: usize,
    reserved: AtomicUsize,
    /// As of the last look.
    backed_up: AtomicUsize,
    flows: Mutex<Flows>,
}

#[derive(Default)]
struct Flows {
    by_address: HashMap<usize, Arc<Flow>>,
    /// What they would hold if all fell behind.
    at_most: usize,
    is_watched: bool,
}

struct Flow {
    /// 0 while its reader waits for more. Otherwise 1, and one more for each look since.
    behind: AtomicU8,
    at_most: usize,
    cut: CancellationToken,
}

/// One connection's way to its tenant's memory.
pub struct Account {
    pub memory: Arc<Memory>,
    /// Cancelled to have the connection closed, which frees what it holds.
    pub cut: CancellationToken,
}

#[derive(Debug, thiserror::Error)]
#[error("this tenant's bodies fill its {} MiB of memory", .0 >> 20)]
pub struct Exhausted(usize);

impl Account {
    pub fn current() -> Option<Arc<Self>> {
        ACCOUNT.try_with(Option::clone).ok().flatten()
    }

    pub fn charge<F: Future>(
        account: Option<Arc<Self>>,
        work: F,
    ) -> impl Future<Output = F::Output> {
        ACCOUNT.scope(account, work)
    }
}

impl Memory {
    pub fn new(limit: usize) -> Arc<Self> {
        let (reserved, backed_up, flows) = Default::default();
        Arc::new(Self { limit, reserved, backed_up, flows })
    }

    /// New requests stop short of the limit, so that those under way can end whole.
    pub fn check_room(&self) -> Result<(), Exhausted> {
        let used = self.reserved.load(Relaxed) + self.backed_up.load(Relaxed);
        if used < self.room() { Ok(()) } else { Err(self.exhausted()) }
    }

    pub fn exhausted(&self) -> Exhausted {
        Exhausted(self.limit)
    }

    fn room(&self) -> usize {
        self.limit / 4 * 3
    }

    fn is_worth_watching(&self, flows: &Flows) -> bool {
        flows.at_most > 0 && flows.at_most + self.reserved.load(Relaxed) >= self.room()
    }

    /// Cuts those that have been behind the longest, until the rest fit. Says whether to look again.
    fn look(&self) -> bool {
        let mut flows = self.flows.lock();
        let age = |behind| (behind > 0).then(|| u8::saturating_add(behind, 1));
        let looked_at = flows.by_address.values().filter(|flow| !flow.cut.is_cancelled());
        let mut behind = Vec::from_iter(looked_at.filter_map(|flow| {
            let looks = flow.behind.fetch_update(Relaxed, Relaxed, age).ok()?;
            (looks >= COUNTS_AT).then_some((looks, flow))
        }));
        behind.sort_unstable_by_key(|(looks, _)| *looks);
        let mut total = behind.iter().map(|(_, flow)| flow.at_most).sum::<usize>();
        while total + self.reserved.load(Relaxed) > self.limit
            && let Some((_, flow)) = behind.pop_if(|(looks, _)| *looks >= CUT_AT)
        {
            flow.cut.cancel();
            total -= flow.at_most;
        }
        flows.is_watched = self.is_worth_watching(&flows);
        self.backed_up.store(if flows.is_watched { total } else { 0 }, Relaxed);
        flows.is_watched
    }
}

/// Bytes that count against the tenant until this is dropped.
#[derive(Default)]
pub struct Reserved(Option<(Arc<Memory>, usize)>);

impl Reserved {
    pub fn grow_to(&mut self, bytes: usize) -> Result<(), Exhausted> {
        if self.0.is_none() {
            self.0 = Account::current().map(|account| (account.memory.clone(), 0));
        }
        let Some((memory, held)) = self.0.as_mut().filter(|(_, held)| *held < bytes) else {
            return Ok(());
        };
        let free = memory.limit.saturating_sub(memory.backed_up.load(Relaxed));
        let grown = |reserved: usize| Some(reserved + bytes - *held).filter(|all| *all <= free);
        memory.reserved.fetch_update(Relaxed, Relaxed, grown).map_err(|_| memory.exhausted())?;
        *held = bytes;
        Ok(())
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        if let Some((memory, held)) = &self.0 {
            memory.reserved.fetch_sub(*held, Relaxed);
        }
    }
}

/// Follows whether a body's reader keeps up with its sender.
#[derive(Default)]
pub struct Backlog(Option<(Arc<Memory>, Arc<Flow>)>);

impl Backlog {
    /// `buffers` is the most that can pile up, however long the body is.
    pub fn new(length: Option<u64>, buffers: usize) -> Self {
        let length = length.unwrap_or(u64::MAX);
        let Some(account) = (length >= LEAST_FOLLOWED).then(Account::current).flatten() else {
            return Self(None);
        };
        let (memory, at_most) = (&account.memory, length.min(buffers as u64) as usize);
        let flow = Arc::new(Flow { behind: AtomicU8::new(1), at_most, cut: account.cut.clone() });
        let mut flows = memory.flows.lock();
        flows.by_address.insert(Arc::as_ptr(&flow).addr(), flow.clone());
        flows.at_most += at_most;
        if !flows.is_watched && memory.is_worth_watching(&flows) {
            flows.is_watched = true;
            let memory = memory.clone();
            tokio::spawn(async move {
                while memory.look() {
                    tokio::time::sleep(LOOK_EVERY).await;
                }
            });
        }
        Self(Some((memory.clone(), flow)))
    }

    /// Takes what each poll of the body gave.
    pub fn note<T>(&self, polled: Poll<T>) -> Poll<T> {
        if let Some((_, flow)) = &self.0 {
            match polled {
                Poll::Pending => flow.behind.store(0, Relaxed),
                Poll::Ready(_) => drop(flow.behind.fetch_max(1, Relaxed)),
            }
        }
        polled
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        if let Some((memory, flow)) = &self.0 {
            let mut flows = memory.flows.lock();
            flows.by_address.remove(&Arc::as_ptr(flow).addr());
            flows.at_most -= flow.at_most;
        }
    }
}

/// Run it on each thread that serves. The allocator returns what a thread has freed only while that
/// thread goes on allocating, so what a burst took would stay for as long as the proxy is quiet.
pub async fn give_back() {
    loop {
        tokio::time::sleep(GIVE_BACK_EVERY).await;
        mimalloc::collect(true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    async fn on_a_connection<T>(
        memory: &Arc<Memory>,
        work: impl FnOnce() -> T,
    ) -> (T, CancellationToken) {
        let cut = CancellationToken::new();
        let account = Account { memory: memory.clone(), cut: cut.clone() };
        (Account::charge(Some(account.into()), async { work() }).await, cut)
    }

    #[tokio::test]
    async fn what_is_reserved_stops_at_the_limit_and_comes_back() {
        let memory = Memory::new(8 * MIB);
        on_a_connection(&memory, || {
            let (mut first, mut second) = (Reserved::default(), Reserved::default());
            assert!(first.grow_to(5 * MIB).is_ok() && memory.check_room().is_ok());
            assert!(second.grow_to(3 * MIB).is_ok() && memory.check_room().is_err());
            assert!(second.grow_to(3 * MIB + 1).is_err());
            drop(first);
            assert!(memory.check_room().is_ok() && second.grow_to(8 * MIB).is_ok());
        })
        .await;
        assert!(Reserved::default().grow_to(usize::MAX).is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn only_bodies_that_are_behind_count_and_only_the_excess_is_cut() {
        let (memory, mut bodies) = (Memory::new(8 * MIB), Vec::new());
        for _ in 0..100 {
            bodies.push(on_a_connection(&memory, || Backlog::new(None, 2 * MIB)).await);
        }
        bodies.iter().for_each(|(body, _)| _ = body.note(Poll::<()>::Pending));
        tokio::time::sleep(10 * LOOK_EVERY).await;
        assert!(memory.check_room().is_ok());

        bodies[..6].iter().for_each(|(body, _)| _ = body.note(Poll::Ready(())));
        tokio::time::sleep(10 * LOOK_EVERY).await;
        let cut =
            |some: &[(_, CancellationToken)]| some.iter().filter(|it| it.1.is_cancelled()).count();
        assert_eq!((cut(&bodies[..6]), cut(&bodies[6..])), (2, 0));
        assert!(memory.check_room().is_err());

        bodies.clear();
        tokio::time::sleep(2 * LOOK_EVERY).await;
        assert!(memory.check_room().is_ok() && !memory.flows.lock().is_watched);
    }
}
