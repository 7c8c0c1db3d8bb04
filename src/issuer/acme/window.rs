//! How many orders are begun at a CA whose `concurrency` is not fixed.
//!
//! An order in progress takes about 200 KiB, and more of them help only while they wait for the CA.
//! So there are as many places as its distance calls for, and more are made only while no order
//! ends. How long an order takes is no guide: on a busy host, each further one makes all slower.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::os::sync::locked;

/// Enough to keep this host busy with a nearby CA.
const FEWEST_PLACES: usize = 24;
/// A host can make about one request in this time.
const HOST_INTERVAL: Duration = Duration::from_micros(500);
/// If no order ends for this long, they are waiting for validations, a slow CA or a hung disk.
const STANDSTILL: Duration = Duration::from_secs(1);
/// An order that has taken this long gives up its place, even while others end.
const LONGEST_STAY: Duration = Duration::from_secs(60);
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
    places: Mutex<Places>,
    place_freed: Notify,
}

#[derive(Default)]
struct Places {
    /// Since when each is taken, by its number.
    taken: BTreeMap<u64, Instant>,
    last_number: u64,
    /// Those that standstills have added, until no order is left.
    added: usize,
    /// When an order last began or ended.
    moved_at: Option<Instant>,
}

/// One order's place, which is freed when this is dropped.
pub struct Place {
    window: Arc<OrderWindow>,
    number: u64,
}

impl OrderWindow {
    pub async fn enter(self: &Arc<Self>, link: impl Fn() -> Link) -> Place {
        let _first_in_line = self.line.lock().await;
        loop {
            if let Some(place) = self.try_enter(link()) {
                return place;
            }
            let _ = timeout(LOOK_AGAIN, self.place_freed.notified()).await;
        }
    }

    fn try_enter(self: &Arc<Self>, link: Link) -> Option<Place> {
        let number = locked(&self.places).take(link, Instant::now())?;
        Some(Place {
            window: self.clone(),
            number,
        })
    }
}

impl Places {
    fn take(&mut self, link: Link, now: Instant) -> Option<u64> {
        self.taken.retain(|_, since| now - *since < LONGEST_STAY);
        if self.taken.is_empty() {
            self.added = 0;
        }

        if self.taken.len() >= link.places().saturating_add(self.added) {
            let is_standstill = self.moved_at.is_some_and(|at| now - at >= STANDSTILL);
            // While requests queue for the issuer's pace, those of more orders would only queue too.
            if !is_standstill || link.backlog > STANDSTILL {
                return None;
            }
            self.added += FEWEST_PLACES;
        }

        self.last_number += 1;
        self.taken.insert(self.last_number, now);
        self.moved_at = Some(now);
        Some(self.last_number)
    }
}

impl Link {
    /// One more for each request that can be made while another is under way.
    fn places(self) -> usize {
        let interval = self.interval.max(HOST_INTERVAL);
        FEWEST_PLACES.saturating_add(self.round_trip.div_duration_f64(interval) as usize)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut places = locked(&self.window.places);
        places.taken.remove(&self.number);
        places.moved_at = Some(Instant::now());
        self.window.place_freed.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use tokio::time::sleep;

    use super::*;

    const MILLISECOND: Duration = Duration::from_millis(1);

    fn fill(window: &Arc<OrderWindow>, link: Link) -> Vec<Place> {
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
            assert_eq!(fill(&Arc::default(), link).len(), places);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_next_order_begins_when_one_ends_or_none_does() {
        for (ended, backlog, expected) in [
            (1, Duration::ZERO, Duration::ZERO),
            (0, Duration::ZERO, STANDSTILL),
            (1, 2 * STANDSTILL, Duration::ZERO),
            (0, 2 * STANDSTILL, LONGEST_STAY),
        ] {
            let link = Link {
                backlog,
                ..Link::default()
            };
            let window = Arc::default();
            let mut places = fill(&window, link);

            let began = Instant::now();
            let end_some = async { places.truncate(FEWEST_PLACES - ended) };
            tokio::join!(biased; window.enter(|| link), end_some);
            assert_eq!(began.elapsed(), expected, "{ended} {backlog:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn slow_orders_that_keep_ending_add_no_places() {
        let window = Arc::default();
        let mut places = fill(&window, Link::default());
        for _ in 0..100 {
            sleep(STANDSTILL / 2).await;
            places.remove(0);
            places.extend(fill(&window, Link::default()));
            assert_eq!(places.len(), FEWEST_PLACES);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn each_standstill_adds_places_until_no_order_is_left() {
        let window = Arc::default();
        let mut places = Vec::new();
        for round in 1..=3 {
            places.extend(fill(&window, Link::default()));
            assert_eq!(places.len(), round * FEWEST_PLACES);
            sleep(STANDSTILL).await;
        }

        drop(places);
        assert_eq!(fill(&window, Link::default()).len(), FEWEST_PLACES);
    }
}
