//! Threads that serve connections, each with a runtime of its own. A connection stays on one, and
//! so do those that it opens upstream, so a request crosses no thread.

use std::{
    io,
    num::NonZeroUsize,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread::JoinHandle,
};

use tokio::{
    net::{TcpStream, UnixStream},
    runtime::{Builder, Handle},
};
use tokio_util::{either::Either, sync::CancellationToken};

use crate::http::{
    memory,
    wire::{Socket, Wire},
};

/// Dropping it ends every task, and waits until each has left its audit line.
#[derive(Default)]
pub struct Workers {
    threads: Vec<(Handle, JoinHandle<()>)>,
    next: AtomicUsize,
    stop: CancellationToken,
}

impl Workers {
    pub fn start(count: NonZeroUsize) -> io::Result<Self> {
        let mut workers = Self::default();
        for number in 0..count.get() {
            let (stop, (tell, told)) = (workers.stop.clone(), std::sync::mpsc::channel());
            let work = move || match Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    let _ = tell.send(Ok(runtime.handle().clone()));
                    runtime.block_on(stop.run_until_cancelled(memory::give_back()));
                    runtime.shutdown_background();
                }
                Err(error) => drop(tell.send(Err(error))),
            };
            let thread =
                std::thread::Builder::new().name(format!("worker-{number}")).spawn(work)?;
            workers.threads.push((told.recv().map_err(io::Error::other)??, thread));
        }
        Ok(workers)
    }

    /// Moves the socket to the next thread, and serves it there.
    pub fn hand<F: Future<Output = ()> + Send>(
        &self,
        socket: Socket,
        serve: impl FnOnce(Wire) -> F + Send + 'static,
    ) {
        let loose = match socket {
            Either::Left(tcp) => tcp.into_std().map(Either::Left),
            Either::Right(unix) => unix.into_std().map(Either::Right),
        };
        let (runtime, _) = &self.threads[self.next.fetch_add(1, Relaxed) % self.threads.len()];
        runtime.spawn(async move {
            let socket = loose.and_then(|loose| match loose {
                Either::Left(tcp) => TcpStream::from_std(tcp).map(Either::Left),
                Either::Right(unix) => UnixStream::from_std(unix).map(Either::Right),
            });
            match socket {
                Ok(socket) => serve(Wire::new(socket)).await,
                Err(error) => tracing::warn!("cannot take a connection: {error}"),
            }
        });
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.stop.cancel();
        for (_, thread) in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}
