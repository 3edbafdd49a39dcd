//! Copies bytes both ways, for tunnels and WebSockets, for as long as the policy allows them.

use std::{net::IpAddr, sync::Arc};

use http::request::Parts;
use smallvec::SmallVec;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::{InspectReader, InspectWriter};

use super::{Generation, Proxy, stop::Stop, upstream::Switched};
use crate::{
    policy::{Action, Authority, Reason, Refusal, Verdict},
    report::{Entry, Traffic},
};

const BUFFER: usize = 64 << 10;

pub struct Relay {
    pub upstream: Switched,
    pub entry: Box<Entry>,
    pub basis: Basis,
}

/// What was allowed, so that it can be judged again.
pub struct Basis {
    pub target: Authority,
    /// Unknown where a corporate proxy did the dialling.
    pub address: Option<IpAddr>,
    /// The services whose secrets opened it.
    pub services: SmallVec<[Arc<str>; 1]>,
    /// The upgrade request before the swap, and whether it went over TLS. A tunnel has none.
    pub upgrade: Option<(Parts, bool)>,
    pub was_approved: bool,
}

impl Relay {
    /// Each direction's end is passed on by itself, and only clearance has an idle limit.
    pub async fn run(mut self, proxy: &Proxy, client: impl AsyncRead + AsyncWrite + Unpin) {
        let (up, down) = (self.entry.up.clone(), Traffic::default());
        let client = InspectReader::new(client, |bytes: &[u8]| up.add(bytes.len()));
        let mut client = InspectWriter::new(client, |bytes: &[u8]| down.add(bytes.len()));
        let copied = tokio::io::copy_bidirectional_with_sizes(
            &mut client,
            &mut self.upstream,
            BUFFER,
            BUFFER,
        );
        let mut tally = Tally { entry: self.entry, down: &down };
        let idle = async {
            match &proxy.clearance {
                Some(manner) => manner.idle(|| up.total() + down.total()).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            _ = copied => {}
            () = idle => {}
            stop = self.basis.withdrawn(proxy) => stop.record(&mut tally.entry),
        }
    }
}

/// Completes the entry even if the relay is cut short.
struct Tally<'a> {
    entry: Box<Entry>,
    down: &'a Traffic,
}

impl Drop for Tally<'_> {
    fn drop(&mut self) {
        self.entry.bytes_down = self.down.total();
    }
}

impl Basis {
    /// Returns when a reload or the end of `--ttl` takes the leave away.
    async fn withdrawn(self, proxy: &Proxy) -> Stop {
        let mut generations = proxy.generation.subscribe();
        loop {
            // The first time too, since a reload may have come during the dial.
            if let Err(refusal) = self.judge(&generations.borrow_and_update()) {
                return refusal.into();
            }
            tokio::select! {
                _ = generations.changed() => {}
                () = proxy.expired() => return super::expired(),
            }
        }
    }

    fn judge(&self, generation: &Generation) -> Result<(), Refusal> {
        let action = self
            .upgrade
            .as_ref()
            .map_or(Action::Tunnel, |(head, tls)| Action::request(head, *tls, true));
        let permit = match generation.policy.decide(&self.target, action) {
            Verdict::Allow(permit) => permit,
            Verdict::Ask(question) if self.was_approved => question.approved(),
            Verdict::Ask(_) => {
                return Err(
                    Reason::NotApproved.because(format!("{} now needs approval", self.target))
                );
            }
            Verdict::Deny(refusal) => return Err(refusal),
        };
        let grants = || permit.destinations().iter().filter_map(|destination| destination.grant());
        if let Some(lost) = self
            .services
            .iter()
            .find(|service| !grants().any(|grant| grant.credential.service == **service))
        {
            return Err(Reason::SecretUnavailable
                .because(format!("service `{lost}` no longer names {}", self.target)));
        }
        self.address.map_or(Ok(()), |address| permit.vet(address).map(drop))
    }
}
