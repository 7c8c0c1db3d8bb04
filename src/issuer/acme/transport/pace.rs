//! What an issuer's `requests_per_second` and `concurrency` mean for its requests.

use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use super::Transport;
use crate::config::Concurrency;
use crate::issuer::acme::window::Link;
use crate::os::open_files;
use crate::os::sync::locked;

/// With so many beside an order's own request, 100 authorizations take four round trips.
const MAX_EXTRA_REQUESTS: usize = 32;

pub struct Pace {
    /// The least time between two requests.
    interval: Option<Duration>,
    next_turn: Mutex<Instant>,
    /// The requests that may go beyond one for each order. All orders share them.
    extra_requests: Semaphore,
    shortest_round_trip: Mutex<Option<Duration>>,
}

/// Permission for some of an order's requests to go side by side.
pub struct Batch<'a> {
    extra: Option<SemaphorePermit<'a>>,
}

impl Pace {
    pub fn new(requests_per_second: Option<u32>, concurrency: Concurrency) -> Self {
        let wanted = match concurrency {
            // Whoever allows one order at a time wants one request at a time.
            Concurrency::Fixed(orders) => orders.saturating_sub(1).saturating_mul(2),
            Concurrency::Adaptive => MAX_EXTRA_REQUESTS,
        };
        let extra_requests = wanted
            .min(MAX_EXTRA_REQUESTS)
            .min(open_files::EXTRA_REQUESTS.at_once());

        Self {
            interval: requests_per_second.map(|rate| Duration::from_secs(1) / rate.max(1)),
            next_turn: Mutex::new(Instant::now()),
            extra_requests: Semaphore::new(extra_requests),
            shortest_round_trip: Mutex::default(),
        }
    }

    pub async fn wait_for_turn(&self) {
        if let Some(interval) = self.interval {
            tokio::time::sleep_until(self.take_turn(interval)).await;
        }
    }

    pub fn note_round_trip(&self, took: Duration) {
        let mut shortest = locked(&self.shortest_round_trip);
        *shortest = Some(shortest.unwrap_or(took).min(took));
    }

    /// Takes as many extra requests as are free and of use. It never waits.
    pub fn reserve_batch(&self, requests: usize) -> Batch<'_> {
        let mut extra = requests
            .saturating_sub(1)
            .min(self.extra_requests.available_permits());

        if let Some(interval) = self.interval {
            // More would only queue for their turn, and each would cost a request for its nonce.
            let round_trip = locked(&self.shortest_round_trip).unwrap_or_default();
            extra = extra.min(round_trip.div_duration_f64(interval) as usize);
        }

        let extra = u32::try_from(extra).unwrap_or_default();
        Batch {
            extra: self.extra_requests.try_acquire_many(extra).ok(),
        }
    }

    fn take_turn(&self, interval: Duration) -> Instant {
        let mut next_turn = locked(&self.next_turn);
        let turn = Instant::now().max(*next_turn);
        *next_turn = turn + interval;
        turn
    }
}

impl Transport {
    pub fn link(&self) -> Link {
        let pace = &self.pace;
        Link {
            round_trip: locked(&pace.shortest_round_trip).unwrap_or_default(),
            interval: pace.interval.unwrap_or_default(),
            backlog: locked(&pace.next_turn).saturating_duration_since(Instant::now()),
        }
    }
}

impl Batch<'_> {
    /// How many requests may go at once.
    pub fn width(&self) -> usize {
        1 + self.extra.as_ref().map_or(0, SemaphorePermit::num_permits)
    }
}
