//! Copies bytes both ways, for tunnels and WebSockets, for as long as the policy allows them.

use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::{InspectReader, InspectWriter};

use super::Proxy;
use crate::{
    report::{AuditEntry, Traffic},
    tenant::authorize::UnderWay,
    upstream::Switched,
    usage::SocketMeter,
};

const BUFFER: usize = 64 << 10;

pub struct Relay {
    pub upstream: Switched,
    /// Dropped before the entry, which must hear of a call that is cut short.
    pub meter: Option<Box<SocketMeter>>,
    pub entry: Box<AuditEntry>,
    pub under_way: Box<UnderWay>,
}

impl Relay {
    /// Each direction's end is passed on by itself, and only a persona has an idle limit.
    pub async fn run(mut self, proxy: &Arc<Proxy>, client: impl AsyncRead + AsyncWrite + Unpin) {
        let (up, down) = (self.entry.up.clone(), Traffic::default());
        let client = InspectReader::new(client, |bytes: &[u8]| up.add(bytes.len()));
        let mut client = InspectWriter::new(client, |bytes: &[u8]| down.add(bytes.len()));
        let mut tally = Tally { entry: self.entry, down: &down };
        let mut meter = self.meter;
        let mut upstream = InspectReader::new(&mut self.upstream, |bytes: &[u8]| {
            meter.iter_mut().for_each(|meter| meter.push(bytes))
        });
        let copied =
            tokio::io::copy_bidirectional_with_sizes(&mut client, &mut upstream, BUFFER, BUFFER);
        let idle = async {
            match &proxy.persona {
                Some(persona) => persona.idle(|| up.total() + down.total()).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            _ = copied => {}
            () = idle => {}
            stop = self.under_way.withdrawn(proxy.tenant.clone()) => stop.record(&mut tally.entry),
        }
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
