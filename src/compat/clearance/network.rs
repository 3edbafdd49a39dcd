//! The network as clearance meets it: answers from DNS are kept, and errors are worded as Node's.
//!
//! A kept address is vetted at each dial like a fresh one.

use std::{
    io,
    net::IpAddr,
    num::NonZeroUsize,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::BoxFuture;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::net::TcpStream;

use crate::{policy::Vetted, upstream::Network};

/// Under a wildcard the sandbox picks the names, so it must not pick how many are kept.
const MAX_NAMES: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

type Answers = LruCache<String, (Instant, Vec<IpAddr>), foldhash::fast::RandomState>;

pub struct Remembering {
    network: Box<dyn Network>,
    ttl: Duration,
    answers: Arc<Mutex<Answers>>,
}

impl Remembering {
    pub fn around(network: Box<dyn Network>, ttl: Duration) -> Box<dyn Network> {
        let answers = Answers::with_hasher(MAX_NAMES, Default::default());
        Box::new(Self { network, ttl, answers: Arc::new(Mutex::new(answers)) })
    }
}

impl Network for Remembering {
    fn resolve(&self, name: &str) -> BoxFuture<'static, io::Result<Vec<IpAddr>>> {
        if let Some((when, addresses)) = self.answers.lock().get(name)
            && when.elapsed() < self.ttl
        {
            return Box::pin(std::future::ready(Ok(addresses.clone())));
        }
        let (lookup, name, answers) =
            (self.network.resolve(name), name.to_owned(), self.answers.clone());
        Box::pin(async move {
            let mut addresses = lookup.await?;
            addresses.sort_by_key(IpAddr::is_ipv6);
            answers.lock().put(name, (Instant::now(), addresses.clone()));
            Ok(addresses)
        })
    }

    fn connect(&self, to: Vetted) -> BoxFuture<'static, io::Result<TcpStream>> {
        let attempt = self.network.connect(to);
        Box::pin(async move {
            attempt.await.map_err(|error| {
                let code = match error.kind() {
                    io::ErrorKind::ConnectionRefused => "ECONNREFUSED",
                    io::ErrorKind::HostUnreachable => "EHOSTUNREACH",
                    io::ErrorKind::NetworkUnreachable => "ENETUNREACH",
                    io::ErrorKind::TimedOut => "ETIMEDOUT",
                    _ => return error,
                };
                let (ip, port) = (to.address().ip(), to.address().port());
                io::Error::new(error.kind(), format!("connect {code} {ip}:{port}"))
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

    use super::*;

    /// Fails the first look-up, and gives a new address for each later one.
    struct Changing(AtomicU8);

    impl Network for Changing {
        fn resolve(&self, _: &str) -> BoxFuture<'static, io::Result<Vec<IpAddr>>> {
            Box::pin(std::future::ready(match self.0.fetch_add(1, Relaxed) {
                0 => Err(io::ErrorKind::NotFound.into()),
                n => Ok(vec!["::1".parse().unwrap(), [127, 0, 0, n].into()]),
            }))
        }

        fn connect(&self, _: Vetted) -> BoxFuture<'static, io::Result<TcpStream>> {
            unreachable!()
        }
    }

    #[tokio::test]
    async fn only_answers_are_kept_and_only_for_their_time_with_ipv4_first() {
        for (ttl, expected) in [(Duration::MAX, "127.0.0.1"), (Duration::ZERO, "127.0.0.2")] {
            let network = Remembering::around(Box::new(Changing(AtomicU8::new(0))), ttl);
            assert!(network.resolve("a.test").await.is_err());
            assert_eq!(network.resolve("a.test").await.unwrap()[0].to_string(), "127.0.0.1");
            assert_eq!(network.resolve("a.test").await.unwrap()[0].to_string(), expected);
        }
    }
}
