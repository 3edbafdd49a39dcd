//! Asks the system's resolver. Each look-up holds a thread that cannot be cancelled, so all who
//! want one name share one, and a name that stalls holds up no other.

use std::{
    io,
    net::{IpAddr, ToSocketAddrs},
    sync::Arc,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

/// Half of the threads that tokio allows, which leaves the rest for secrets and files.
const MAX_LOOKUPS: usize = 256;

type Answer = Option<Result<Vec<IpAddr>, String>>;

pub struct Lookups {
    resolver: fn(&str) -> io::Result<Vec<IpAddr>>,
    threads: Arc<Semaphore>,
    under_way: Mutex<HashMap<String, watch::Receiver<Answer>>>,
}

impl Lookups {
    pub fn system() -> Arc<Self> {
        Self::new(|name| Ok((name, 0).to_socket_addrs()?.map(|address| address.ip()).collect()))
    }

    fn new(resolver: fn(&str) -> io::Result<Vec<IpAddr>>) -> Arc<Self> {
        let threads = Arc::new(Semaphore::new(MAX_LOOKUPS));
        Arc::new(Self { resolver, threads, under_way: Mutex::default() })
    }

    pub async fn resolve(self: Arc<Self>, name: String) -> io::Result<Vec<IpAddr>> {
        let begun = self.under_way.lock().get(&name).cloned();
        let mut answer = match begun {
            Some(answer) => answer,
            None => self.begin(name).await,
        };
        let answer = answer.wait_for(Option::is_some).await.map_err(io::Error::other)?.clone();
        answer.unwrap_or(Ok(Vec::new())).map_err(io::Error::other)
    }

    async fn begin(self: &Arc<Self>, name: String) -> watch::Receiver<Answer> {
        let thread = self.threads.clone().acquire_owned().await;
        let mut under_way = self.under_way.lock();
        let answer = under_way.entry(name).or_insert_with_key(|name| {
            let ((tell, answer), lookups, name) =
                (watch::channel(None), self.clone(), name.clone());
            tokio::task::spawn_blocking(move || {
                let found = (lookups.resolver)(&name).map_err(|error| error.to_string());
                lookups.under_way.lock().remove(&name);
                tell.send_replace(Some(found));
                drop(thread);
            });
            answer
        });
        answer.clone()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_name_that_stalls_takes_one_thread_even_from_those_who_gave_up() {
        static STALL: Mutex<()> = Mutex::new(());
        let lookups = Lookups::new(|name| {
            if name == "stalled.test" {
                drop(STALL.lock());
            }
            Ok(vec![[127, 0, 0, 1].into()])
        });
        let resolve = |name: &str| lookups.clone().resolve(name.to_owned());
        let stall = STALL.lock();
        for _ in 0..2 * MAX_LOOKUPS {
            assert!(resolve("stalled.test").now_or_never().is_none());
        }
        assert_eq!(lookups.threads.available_permits(), MAX_LOOKUPS - 1);
        let healthy = resolve("healthy.test").map(|found| (found, drop(stall)).0);
        let (stalled, healthy) = tokio::join!(resolve("stalled.test"), healthy);
        assert_eq!(stalled.unwrap(), healthy.unwrap());
        assert!(lookups.under_way.lock().is_empty());
    }
}
