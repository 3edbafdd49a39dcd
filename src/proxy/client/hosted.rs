//! A proxy as one tenant of a gateway: its connections come with a client's name, and it has
//! bounds of its own.

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, HeaderValue, Request, Response, Version, header};
use hyper::body::{Body, Incoming};
use subtle::ConstantTimeEq;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::{Counted, connect};
use crate::{
    http::{
        memory::{Account, Backlog, Memory},
        turns::Lanes,
        wire::Wire,
    },
    proxy::{
        Proxy,
        exchange::{self, Reply, Via},
        relay::Relay,
    },
    report::AuditEntry,
    stop::{Failure, Stop},
};

/// While a gateway drains, a connection is closed only after this much silence. Closing one that
/// is in use would race with its next request, which is told `Connection: close` instead.
pub const PATIENCE: Duration = Duration::from_secs(5);
/// What can pile up of a reply that its client does not read: an HTTP/2 origin's window.
const REPLY_BUFFERS: usize = 2 << 20;

/// Who is at the other end of a connection.
pub struct Client {
    /// For the audit log.
    pub name: Arc<str>,
    /// Cancelling it cuts the connection, and it is cancelled when the connection ends.
    pub revoked: CancellationToken,
    /// The `Proxy-Authorization` that each request to the proxy itself must carry, if any must.
    pub proof: Option<HeaderValue>,
}

/// The most that one tenant may have at once.
#[derive(Debug, Clone, Copy)]
pub struct Bounds {
    pub connections: u32,
    pub streams: u32,
    /// In bytes.
    pub memory: usize,
}

pub struct Hosting {
    bounds: Bounds,
    connections: Semaphore,
    streams: Arc<Semaphore>,
    memory: Arc<Memory>,
    lanes: Lanes,
    dismissed: CancellationToken,
}

impl Hosting {
    /// As [`exchange::exchange`], within the tenant's bounds.
    pub(super) async fn exchange(
        &self,
        proxy: &Arc<Proxy>,
        via: &Via,
        request: Request<Incoming>,
    ) -> (Response<Reply>, Option<Box<Relay>>) {
        let is_http1 = request.version() < Version::HTTP_2;
        let (mut reply, relay) = match self.take_stream() {
            Ok(place) => {
                let (mut reply, relay) = exchange::exchange(proxy, via, request).await;
                let length = reply.headers().get(header::CONTENT_LENGTH);
                let length = length.and_then(|it| it.to_str().ok()?.parse().ok());
                let backlog = Backlog::new(length.or(reply.size_hint().exact()), REPLY_BUFFERS);
                reply.body_mut().count_as(place, backlog);
                (reply, relay)
            }
            Err(stop) => {
                let mut entry =
                    AuditEntry::new(proxy.reporter(), Some((request.method(), request.uri())));
                entry.target = via.target().cloned();
                let mut reply = Reply::stopped(&stop, entry);
                reply.headers_mut().insert(header::RETRY_AFTER, 1.into());
                (reply, None)
            }
        };
        if is_http1 && relay.is_none() && proxy.draining.is_cancelled() {
            reply.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        (reply, relay)
    }

    fn take_stream(&self) -> Result<OwnedSemaphorePermit, Stop> {
        self.memory.check_room().map_err(|full| Failure::TenantAtLimit.because(full))?;
        self.streams.clone().try_acquire_owned().map_err(|_| {
            let why = format!("this tenant has {} requests under way", self.bounds.streams);
            Failure::TenantAtLimit.because(why).mended_by("raise the gateway's --tenant-streams")
        })
    }
}

impl Proxy {
    /// The same proxy as a tenant of the gateway that `draining` belongs to.
    pub fn hosted(&self, bounds: Bounds, draining: &CancellationToken) -> Arc<Self> {
        let hosting = Hosting {
            bounds,
            connections: Semaphore::new(bounds.connections as usize),
            streams: Arc::new(Semaphore::new(bounds.streams as usize)),
            memory: Memory::new(bounds.memory),
            lanes: Lanes::default(),
            dismissed: CancellationToken::new(),
        };
        let (hosting, draining) = (Some(Arc::new(hosting)), draining.child_token());
        Arc::new(Self { hosting, draining, ..self.clone() })
    }

    /// Cuts every connection of a hosted proxy, and any that comes later.
    pub fn dismiss(&self) {
        self.hosting.iter().for_each(|hosting| hosting.dismissed.cancel());
    }

    /// Serves one connection of a hosted proxy to its end.
    pub async fn serve_client(&self, wire: Wire, Client { name, revoked, proof }: Client) {
        let _ended = revoked.drop_guard_ref();
        let Some(hosting) = &self.hosting else { return };
        let reporter = self.reporter.for_client(name);
        let Ok(_place) = hosting.connections.try_acquire() else {
            let why = format!("this tenant has {} connections open", hosting.bounds.connections);
            let stop = (Failure::TooManyConnections.because(why))
                .mended_by("raise the gateway's --tenant-connections");
            return hosting.lanes.run(super::turn_away(reporter, wire, stop)).await;
        };
        let _counted = Counted::new(&reporter.metrics.connections);
        // Tokens of its own, since each poll locks them and threads would contend.
        let (draining, cut) = (self.draining.child_token(), hosting.dismissed.child_token());
        let proxy = Arc::new(Self { reporter, proof, draining, ..self.clone() });
        let account = Arc::new(Account { memory: hosting.memory.clone(), cut: cut.clone() });
        let conversation =
            Account::charge(Some(account), connect::converse(proxy.clone(), wire, None));
        let conversation = hosting.lanes.run(conversation);
        tokio::select! {
            biased;
            () = revoked.cancelled() => {}
            () = cut.cancelled() => if !hosting.dismissed.is_cancelled() {
                let why = format!("a connection that fell behind was cut: {}", hosting.memory.exhausted());
                Failure::TenantAtLimit.because(why).record(&mut AuditEntry::new(proxy.reporter(), None));
            },
            () = conversation => {}
        }
    }

    /// A balancer that reuses a connection for another client must not get this one's tenant.
    pub(super) fn check_proof(&self, headers: &HeaderMap) -> Result<(), Stop> {
        let Some(proof) = &self.proof else { return Ok(()) };
        match headers.get(header::PROXY_AUTHORIZATION) {
            Some(sent) if sent.as_bytes().ct_eq(proof.as_bytes()).into() => Ok(()),
            _ => Err((Failure::ClientTokenRequired
                .because("this connection was opened with another token"))
            .mended_by("open a connection for each token")),
        }
    }

    /// Returns when a connection that has yet to send a request is to be given up.
    pub(super) async fn out_of_patience(&self) {
        self.draining.cancelled().await;
        if self.hosting.is_some() {
            tokio::time::sleep(PATIENCE).await;
        }
    }
}
