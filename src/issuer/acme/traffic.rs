//! What may go to one CA side by side: an order's authorizations, and a poll behind the request that it is about.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::{Response, StatusCode};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tokio::time::Instant;

use crate::model::load::{Answered, RequestKind};
use crate::net::http::{Delay, HttpError};
use crate::os::open_files;
use crate::os::sync::locked;

/// With these, 100 authorizations take four round trips.
const MOST_SPARE: usize = 32;
/// A nearer CA is not worth a second connection.
const FAR: Duration = Duration::from_millis(40);
/// For so long after a sign of overload, each order makes one request at a time.
const CAUTION: Duration = Duration::from_secs(60);

pub type Listener = Box<dyn Fn(Answered) + Send + Sync>;

pub struct Traffic {
    /// The least time between two requests.
    spacing: Option<Duration>,
    /// Requests beyond one for each order. All orders share them.
    spare: Semaphore,
    /// The one connection for early polls.
    second_connection: Arc<Semaphore>,
    seen: Mutex<Seen>,
    listener: OnceLock<Listener>,
}

#[derive(Default)]
struct Seen {
    round_trip: Option<Duration>,
    overloaded_at: Option<Instant>,
}

impl Traffic {
    pub fn new(spacing: Option<Duration>, concurrency: usize) -> Self {
        // Whoever allows one order at a time wants one request at a time.
        let spare = concurrency
            .saturating_sub(1)
            .saturating_mul(2)
            .min(MOST_SPARE)
            .min(open_files::limit() / 32);
        Self {
            spacing,
            spare: Semaphore::new(spare),
            second_connection: Semaphore::new(spare.min(1)).into(),
            seen: Mutex::default(),
            listener: OnceLock::new(),
        }
    }

    pub fn report_to(&self, listener: Listener) {
        let _ = self.listener.set(listener);
    }

    pub fn note(&self, kind: Option<RequestKind>, result: &Result<Response<Bytes>, HttpError>) {
        let is_busy = |status| {
            matches!(
                status,
                StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE
            )
        };
        let mut seen = locked(&self.seen);
        let answered = match result {
            Ok(response) if response.status().is_success() => {
                let Some(&Delay(delay)) = response.extensions().get() else {
                    return;
                };
                seen.round_trip = Some(seen.round_trip.map_or(delay, |least| least.min(delay)));
                kind.map(|kind| Answered::After(kind, delay))
            }
            Ok(response) => is_busy(response.status()).then_some(Answered::Overloaded),
            Err(error) => matches!(error, HttpError::TimedOut(_)).then_some(Answered::Overloaded),
        };
        if answered == Some(Answered::Overloaded) {
            seen.overloaded_at = Some(Instant::now());
        }
        drop(seen);
        if let (Some(listener), Some(answered)) = (self.listener.get(), answered) {
            listener(answered);
        }
    }

    /// Leave for as many of `requests` to go side by side as is of use. The first needs none.
    pub fn spare_for(&self, requests: usize) -> Option<SemaphorePermit<'_>> {
        let round_trip = self.calm_round_trip()?;
        // More would only queue for the pace, and each would cost a request for its nonce.
        let useful = self.spacing.map_or(usize::MAX, |spacing| {
            round_trip.div_duration_f64(spacing) as usize
        });
        let count = requests
            .saturating_sub(1)
            .min(useful)
            .min(self.spare.available_permits());
        self.spare.try_acquire_many(u32::try_from(count).ok()?).ok()
    }

    /// The time of one round trip, if it is worth an early poll. A CA with a pace limit gets no request that may be
    /// in vain.
    pub fn distance(&self) -> Option<Duration> {
        self.calm_round_trip()
            .filter(|round_trip| *round_trip >= FAR && self.spacing.is_none())
    }

    /// At a slower pace, a request in vain would cost more than the round trip that it might save.
    pub fn may_scout(&self) -> bool {
        self.second_connection.available_permits() > 0
            && self
                .spacing
                .is_none_or(|it| it <= Duration::from_millis(100))
    }

    pub fn second_connection(&self) -> Option<OwnedSemaphorePermit> {
        self.distance()
            .and_then(|_| self.second_connection.clone().try_acquire_owned().ok())
    }

    fn calm_round_trip(&self) -> Option<Duration> {
        let seen = locked(&self.seen);
        seen.round_trip
            .filter(|_| seen.overloaded_at.is_none_or(|at| at.elapsed() > CAUTION))
    }
}
