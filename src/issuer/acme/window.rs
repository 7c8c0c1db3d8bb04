//! How many orders are begun at a CA whose `concurrency` is not fixed.
//!
//! An order in progress takes about 200 KiB, and more of them help only while they wait for the CA.
//! So there are as many places as its distance calls for, and an order that takes long gives its
//! place to the next.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::os::sync::locked;

/// Enough to keep this host busy with a nearby CA.
const FEWEST_PLACES: usize = 24;
/// A host can make about one request in this time.
const HOST_INTERVAL: Duration = Duration::from_micros(500);
/// An order that has taken this long is waiting for a validation, a slow CA or a hung disk.
const SLOW: Duration = Duration::from_secs(1);
/// The same while requests queue for the issuer's pace, where more orders would only queue too.
const SLOW_WHILE_PACED: Duration = Duration::from_secs(60);
/// How often the first in line looks for a place that time or a measurement has made.
const LOOK_AGAIN: Duration = Duration::from_millis(20);

/// What is known of the way to the CA.
#[derive(Clone, Copy, Default)]
pub struct Link {
    /// The shortest so far, which no queue has lengthened.
    pub round_trip: Duration,
    /// The least time between two requests.
    pub interval: Duration,
    /// How long a new request would wait for its turn.
    pub backlog: Duration,
}

#[derive(Default)]
pub struct OrderWindow {
    /// Held by the first in line.
    line: tokio::sync::Mutex<()>,
    /// The places that are taken, each with the time since when.
    taken: Mutex<Vec<(Weak<Place>, Instant)>>,
    place_freed: Arc<Notify>,
}

/// One order's place, which is freed when this is dropped.
pub struct Place(Arc<Notify>);

impl OrderWindow {
    pub async fn enter(&self, link: impl Fn() -> Link) -> Arc<Place> {
        let _first_in_line = self.line.lock().await;
        loop {
            if let Some(place) = self.try_enter(link()) {
                return place;
            }
            let _ = timeout(LOOK_AGAIN, self.place_freed.notified()).await;
        }
    }

    fn try_enter(&self, link: Link) -> Option<Arc<Place>> {
        let slow = link.slow_after();
        let mut taken = locked(&self.taken);
        taken.retain(|(place, since)| place.strong_count() > 0 && since.elapsed() < slow);
        if taken.len() >= link.places() {
            return None;
        }

        let place = Arc::new(Place(self.place_freed.clone()));
        taken.push((Arc::downgrade(&place), Instant::now()));
        Some(place)
    }
}

impl Link {
    /// One more for each request that can be made while another is under way.
    fn places(self) -> usize {
        let interval = self.interval.max(HOST_INTERVAL);
        FEWEST_PLACES.saturating_add(self.round_trip.div_duration_f64(interval) as usize)
    }

    fn slow_after(self) -> Duration {
        if self.backlog > SLOW {
            SLOW_WHILE_PACED
        } else {
            SLOW
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    const MILLISECOND: Duration = Duration::from_millis(1);

    fn fill(window: &OrderWindow, link: Link) -> Vec<Arc<Place>> {
        iter::from_fn(|| window.try_enter(link)).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn a_distant_ca_gets_more_orders_unless_its_pace_makes_them_useless() {
        for (round_trip, interval, places) in
            [(0, 0, 24), (1, 0, 26), (100, 0, 224), (100, 100, 25)]
        {
            let link = Link {
                round_trip: round_trip * MILLISECOND,
                interval: interval * MILLISECOND,
                ..Link::default()
            };
            assert_eq!(fill(&OrderWindow::default(), link).len(), places);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_next_order_begins_when_one_ends_or_is_slow() {
        for (ended, backlog, expected) in [
            (1, Duration::ZERO, Duration::ZERO),
            (0, Duration::ZERO, SLOW),
            (1, 2 * SLOW, Duration::ZERO),
            (0, 2 * SLOW, SLOW_WHILE_PACED),
        ] {
            let link = Link {
                backlog,
                ..Link::default()
            };
            let window = OrderWindow::default();
            let mut places = fill(&window, link);

            let began = Instant::now();
            let end_some = async { places.truncate(FEWEST_PLACES - ended) };
            tokio::join!(biased; window.enter(|| link), end_some);
            assert_eq!(began.elapsed(), expected, "{ended} {backlog:?}");
        }
    }
}
