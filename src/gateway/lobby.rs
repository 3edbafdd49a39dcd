//! Bounds the connections that have yet to say whose they are. The oldest makes room for the
//! newest, so those that stay silent cannot lock the others out.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

const SEATS: usize = 4096;
/// None is evicted sooner, so a burst of real clients waits in the listener's queue instead.
const LEAST_STAY: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Lobby(Mutex<Seated>);

#[derive(Default)]
struct Seated {
    by_arrival: BTreeMap<u64, (Instant, CancellationToken)>,
    arrivals: u64,
}

pub struct Seat {
    pub evicted: CancellationToken,
    lobby: Arc<Lobby>,
    arrival: u64,
}

impl Lobby {
    pub async fn enter(self: &Arc<Self>) -> Seat {
        loop {
            if let Some(seat) = self.try_enter() {
                return seat;
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    fn try_enter(self: &Arc<Self>) -> Option<Seat> {
        let Seated { by_arrival, arrivals } = &mut *self.0.lock();
        if by_arrival.len() >= SEATS {
            let oldest =
                by_arrival.first_entry().filter(|it| it.get().0.elapsed() >= LEAST_STAY)?;
            oldest.remove().1.cancel();
        }
        let evicted = CancellationToken::new();
        *arrivals += 1;
        by_arrival.insert(*arrivals, (Instant::now(), evicted.clone()));
        Some(Seat { evicted, lobby: self.clone(), arrival: *arrivals })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.lobby.0.lock().by_arrival.remove(&self.arrival);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn when_it_is_full_the_oldest_goes_once_it_has_had_its_time() {
        let (lobby, start) = (Arc::<Lobby>::default(), Instant::now());
        let mut seats = Vec::from_iter((0..SEATS).map(|_| lobby.try_enter().unwrap()));
        assert!(lobby.try_enter().is_none());
        seats.pop();
        seats.push(lobby.try_enter().unwrap());
        seats.push(lobby.enter().await);
        assert!(start.elapsed() >= LEAST_STAY);
        let evicted = seats.iter().enumerate().filter(|(_, seat)| seat.evicted.is_cancelled());
        assert_eq!(Vec::from_iter(evicted.map(|(at, _)| at)), [0]);
    }
}
