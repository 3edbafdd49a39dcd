//! Finds an HTTP/2 connection that has gone silent while something on the way still acknowledges
//! its packets, which TCP's keep-alive cannot see.

use std::{
    sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed},
    time::Duration,
};

use futures_util::FutureExt;
use h2::{Ping, PingPong};

use crate::http::batch::Progress;

/// The figures below count these, so time asleep is not taken for silence.
const TICK: Duration = Duration::from_secs(1);
/// Silence after a new request, that earns a PING.
const PROBE_NEW: u32 = 3;
/// Any other silence that does. The pool has closed an idle connection by then.
const PROBE_OPEN: u32 = 75;
/// gRPC servers hang up on a third PING with no reply in between, unless this long has passed.
const PROBE_FREELY: u32 = 330;
const MAX_PINGS: u8 = 2;
/// After a PING: new requests go elsewhere, and then the open ones are given up.
const RETIRE_AFTER: u32 = 2;
const GIVE_UP_AFTER: u32 = 20;

#[derive(Default)]
pub struct Pulse {
    /// A request went out, and nothing has come since.
    is_expecting: AtomicBool,
    /// Since the last reply began.
    pings: AtomicU8,
    is_retired: AtomicBool,
    is_dead: AtomicBool,
}

impl Pulse {
    pub fn asked(&self) {
        self.is_expecting.store(true, Relaxed);
    }

    pub fn answered(&self) {
        self.is_expecting.store(false, Relaxed);
        self.pings.store(0, Relaxed);
    }

    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Relaxed)
    }

    pub fn is_dead(&self) -> bool {
        self.is_dead.load(Relaxed)
    }

    /// Returns when the connection is dead.
    pub async fn watch(&self, mut ping_pong: PingPong, progress: impl Fn() -> Progress) {
        let (mut before, mut silent, mut expecting) = (progress(), 0, 0);
        // The ticks since a PING, and since we last wrote: it may be queued behind an upload.
        let mut probe = None;
        loop {
            tokio::time::sleep(TICK).await;
            let now = progress();
            let (has_read, has_written) = (now.reads != before.reads, now.writes != before.writes);
            before = now;
            if has_read {
                // A request that is still expecting may have gone out after that read.
                if probe.take().is_some() {
                    self.is_expecting.store(false, Relaxed);
                }
                (silent, expecting) = (0, 0);
                continue;
            }
            silent += 1;
            expecting += u32::from(self.is_expecting.load(Relaxed));
            if let Some((waited, idle)) = &mut probe {
                (*waited, *idle) = (*waited + 1, if has_written { 0 } else { *idle + 1 });
                self.is_retired.fetch_or(*waited >= RETIRE_AFTER, Relaxed);
                if *idle >= GIVE_UP_AFTER {
                    return self.is_dead.store(true, Relaxed);
                }
                continue;
            }
            let pings = self.pings.load(Relaxed);
            let open_after = if pings == 0 { PROBE_OPEN } else { PROBE_FREELY };
            if expecting < PROBE_NEW && silent < open_after {
                continue;
            }
            let _ = std::future::poll_fn(|cx| ping_pong.poll_pong(cx)).now_or_never();
            if (pings < MAX_PINGS || silent >= PROBE_FREELY)
                && ping_pong.send_ping(Ping::opaque()).is_ok()
            {
                self.pings.store(pings.saturating_add(1), Relaxed);
                probe = Some((0, 0));
            } else {
                // It cannot be asked, so it is not trusted with more.
                self.is_retired.store(true, Relaxed);
            }
        }
    }
}
