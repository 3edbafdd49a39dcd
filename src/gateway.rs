//! One listener for many tenants. The door says whose a connection is, and that tenant's own
//! proxy serves it from then on.

pub mod door;
mod lobby;
mod tenants;

use std::{io, net::IpAddr, sync::Arc, time::Duration};

use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::lobby::{Lobby, Seat};
pub use self::{
    door::{Door, DoorOptions},
    tenants::Tenants,
};
use crate::{
    http::{turns::Lanes, wire::Wire},
    proxy::{Access, Listener, Workers, health::Health},
};

/// For a client to say who it is.
const DOOR_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Gateway {
    pub tenants: Tenants,
    pub door: Arc<Door>,
    /// Cancelled to have clients move to another replica.
    pub draining: CancellationToken,
    access: Access,
    lobby: Arc<Lobby>,
    /// Strangers take turns with the tenants, as if they were one more.
    lanes: Lanes,
    closed: CancellationToken,
    connections: TaskTracker,
}

impl Gateway {
    pub fn new(tenants: Tenants, door: Arc<Door>, access: Access) -> Arc<Self> {
        let (draining, lobby, lanes, closed, connections) = Default::default();
        Arc::new(Self { tenants, door, draining, access, lobby, lanes, closed, connections })
    }

    /// Serves until [`drain`](Self::drain) closes the listener. An error means that it is dead.
    pub async fn serve(
        self: Arc<Self>,
        listener: Listener,
        workers: Arc<Workers>,
    ) -> io::Result<()> {
        let _accepting = self.connections.token();
        while let Some((socket, peer)) = listener.next(&self.closed).await? {
            let (gateway, tracked) = (self.clone(), self.connections.token());
            let seat = self.lobby.enter().await;
            workers.hand(socket, async move |wire| {
                gateway.converse(wire, peer, seat).await;
                drop(tracked);
            });
        }
        Ok(())
    }

    async fn converse(&self, wire: Wire, peer: Option<IpAddr>, seat: Seat) {
        let admit = async {
            if let Err(stop) = self.access.check_peer(peer) {
                self.tenants.turn_away(wire, stop).await;
                return None;
            }
            self.door.admit(wire, &self.tenants).await
        };
        let admit = tokio::time::timeout(DOOR_TIMEOUT, self.lanes.run(admit));
        let admitted = Box::pin(seat.evicted.run_until_cancelled(admit)).await;
        drop(seat);
        if let Some(Ok(Some((wire, proxy, client)))) = admitted {
            Box::pin(proxy.serve_client(wire, client)).await;
        }
    }

    /// Reports that it is not ready, goes on accepting for `delay` while balancers notice, and
    /// returns when every connection has ended.
    pub async fn drain(&self, delay: Duration) {
        self.draining.cancel();
        tokio::time::sleep(delay).await;
        self.closed.cancel();
        self.connections.close();
        self.connections.wait().await;
    }
}

impl Health for Gateway {
    fn unreadiness(&self) -> Option<String> {
        match self.draining.is_cancelled() {
            true => Some("draining".to_owned()),
            false => (self.tenants.reporter.audit.is_stuck())
                .then(|| "the audit log cannot be written".to_owned()),
        }
    }

    /// A thousand tenants take long enough to hold up new connections.
    async fn metrics(self: Arc<Self>) -> String {
        tokio::task::spawn_blocking(move || self.tenants.metrics()).await.unwrap_or_default()
    }
}
