//! Copies bytes both ways, for tunnels and WebSockets, for as long as the policy allows them.

use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional_with_sizes};
use tokio_util::io::{InspectReader, InspectWriter};

use super::Proxy;
use crate::{
    http::wire::Wire,
    report::{AuditEntry, Traffic},
    tenant::authorize::UnderWay,
    upstream::Switched,
    usage::SocketMeter,
};

/// What one TLS record holds.
const BUFFER: usize = 16 << 10;

pub struct Relay {
    pub upstream: Switched,
    /// Dropped before the entry, which must hear of a call that is cut short.
    pub meter: Option<Box<SocketMeter>>,
    pub entry: Box<AuditEntry>,
    pub under_way: Box<UnderWay>,
}

impl Relay {
    /// For a client whose bytes pass as they are.
    pub async fn run_unopened(self, proxy: &Arc<Proxy>, client: Wire) {
        match self.upstream {
            #[cfg(target_os = "linux")]
            Switched::Left(crate::upstream::Link::Left(mut upstream))
                if client.socket().is_some() =>
            {
                let (mut client, traffic) = (client, [self.entry.up.clone(), Traffic::default()]);
                let counts = traffic.each_ref().map(|traffic| |moved| traffic.add(moved));
                let moved = crate::http::splice::join(&mut client, &mut upstream, counts);
                follow(proxy, moved, self.entry, &traffic[1], self.under_way).await;
            }
            _ => Box::pin(self.run(proxy, client)).await,
        }
    }

    pub async fn run(self, proxy: &Arc<Proxy>, client: impl AsyncRead + AsyncWrite + Unpin) {
        let Self { upstream, mut meter, entry, under_way } = self;
        let (up, down) = (entry.up.clone(), Traffic::default());
        let client = InspectReader::new(client, |bytes: &[u8]| up.add(bytes.len()));
        let mut client = InspectWriter::new(client, |bytes: &[u8]| down.add(bytes.len()));
        let mut upstream = InspectReader::new(upstream, move |bytes: &[u8]| {
            meter.iter_mut().for_each(|meter| meter.push(bytes))
        });
        let copied = async move {
            copy_bidirectional_with_sizes(&mut client, &mut upstream, BUFFER, BUFFER).await
        };
        follow(proxy, copied, entry, &down, under_way).await;
    }
}

/// Each direction's end is passed on by itself, and only a persona has an idle limit.
async fn follow(
    proxy: &Arc<Proxy>,
    copied: impl Future,
    entry: Box<AuditEntry>,
    down: &Traffic,
    under_way: Box<UnderWay>,
) {
    let up = entry.up.clone();
    let mut tally = Tally { entry, down };
    let idle = async {
        match &proxy.persona {
            Some(persona) => persona.idle(|| up.total() + down.total()).await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        _ = copied => {}
        () = idle => {}
        stop = under_way.withdrawn(proxy.tenant.clone()) => stop.record(&mut tally.entry),
    }
}

/// Completes the entry even if the relay is cut short.
struct Tally<'a> {
    entry: Box<AuditEntry>,
    down: &'a Traffic,
}

impl Drop for Tally<'_> {
    fn drop(&mut self) {
        self.entry.bytes_down = self.down.total();
    }
}
