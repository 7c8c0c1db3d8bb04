//! The requests in flight to one CA. Those that the [`ConcurrencyLimit`] does not admit wait here.

use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::limit::{Admission, ConcurrencyLimit, WaitUntil};
use crate::issuer::acme::error::Refusal;
use crate::os::open_files::{EXTRA_REQUESTS, ORDERS, RENEWAL_INFO};
use crate::os::sync::locked;

/// Keeps the requests that were refused together from coming back together.
const RETRY_JITTER_MILLIS: Range<u64> = 100..500;

pub struct InFlight {
    limit: Mutex<ConcurrencyLimit>,
    place_freed: Notify,
}

/// One request's place, which is freed when this is dropped.
pub struct Place<'a> {
    in_flight: &'a InFlight,
    admission: Admission,
}

impl InFlight {
    pub fn new() -> Self {
        // Each request takes a connection.
        let ceiling = ORDERS.at_once() + RENEWAL_INFO.at_once() + EXTRA_REQUESTS.at_once();
        Self {
            limit: Mutex::new(ConcurrencyLimit::new(ceiling)),
            place_freed: Notify::new(),
        }
    }

    pub async fn enter(&self) -> Place<'_> {
        loop {
            let place_freed = self.place_freed.notified();
            let admitted = locked(&self.limit).admit(Instant::now());

            match admitted {
                Ok(admission) => {
                    return Place {
                        in_flight: self,
                        admission,
                    };
                }
                Err(WaitUntil(deadline)) => {
                    // Whichever comes first, the limit is asked again.
                    let _ = tokio::time::timeout_at(deadline, place_freed).await;
                }
            }
        }
    }

    /// The CA has done real work, and not only served a nonce or its directory.
    pub fn note_success(&self) {
        locked(&self.limit).note_success(Instant::now());
    }

    /// A request that timed out is not made again here, since it may have taken effect.
    pub fn note_timeout(&self, request: Admission) {
        locked(&self.limit).note_overload(request, Instant::now());
    }

    /// Takes in a 429 or a 503. If the request is to be made again, returns the pause before that.
    pub fn note_refusal(&self, request: Admission, refusal: &Refusal) -> Option<Duration> {
        let now = Instant::now();
        let mut limit = locked(&self.limit);
        limit.note_overload(request, now);
        if refusal.is_quota() {
            return None;
        }

        let pause = limit.pause_for_retry(request, refusal.retry_after, now)?;
        Some(pause + Duration::from_millis(fastrand::u64(RETRY_JITTER_MILLIS)))
    }
}

impl Place<'_> {
    pub fn leave(self) -> Admission {
        locked(&self.in_flight.limit).at_end(self.admission)
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        locked(&self.in_flight.limit).release();
        self.in_flight.place_freed.notify_waiters();
    }
}
