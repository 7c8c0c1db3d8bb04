//! Wall-clock time. Deadlines use it because the monotonic clock stops during a suspend.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// Milliseconds since 1970. Arithmetic saturates, so no date from a CA can overflow it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Timestamp(i64);

impl Timestamp {
    /// The last second that RFC 3339 can spell.
    pub const MAX: Self = Self(253_402_300_799_000);

    pub fn from_millis(millis: i64) -> Self {
        Self(millis.clamp(0, Self::MAX.0))
    }

    pub fn from_seconds(seconds: i64) -> Self {
        Self::from_millis(seconds.saturating_mul(1000))
    }

    pub fn millis(self) -> i64 {
        self.0
    }

    pub fn seconds(self) -> i64 {
        self.0 / 1000
    }

    /// Whether it lies further ahead of `now` than two working clocks can differ.
    pub fn is_ahead_of(self, now: Self) -> bool {
        self > now + Duration::from_secs(300)
    }

    /// The time from `earlier` to this one; zero if it is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(0) + time.duration_since(UNIX_EPOCH).unwrap_or_default()
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self::from_millis(self.0.saturating_add(millis(span)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self::from_millis(self.0.saturating_sub(millis(span)))
    }
}

/// RFC 3339 in UTC, to the second.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = UNIX_EPOCH + Self::from_millis(self.0).since(Self(0));
        humantime::format_rfc3339_seconds(time).fmt(f)
    }
}

/// A pause that remembers when it began, so that a clock set back cannot stretch it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Wait {
    pub since: Timestamp,
    pub until: Timestamp,
}

impl Wait {
    /// Corrections smaller than this are ordinary NTP steps, and end no wait.
    const CLOCK_SLACK: Duration = Duration::from_secs(30);

    pub fn new(now: Timestamp, span: Duration) -> Self {
        Self {
            since: now,
            until: now + span,
        }
    }

    /// When the wait ends, or `None` if it is over.
    pub fn end(self, now: Timestamp) -> Option<Timestamp> {
        (now < self.until && now + Self::CLOCK_SLACK >= self.since).then_some(self.until)
    }
}

/// For `#[serde(with)]` in output that people and scripts read: a date, or `null`.
pub mod rfc3339 {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::Timestamp;

    pub fn serialize<S: Serializer>(
        time: &Option<Timestamp>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        match time {
            Some(time) => serializer.collect_str(time),
            None => serializer.serialize_none(),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<Timestamp>, D::Error> {
        let text = Option::<String>::deserialize(deserializer)?;
        text.map(|text| {
            humantime::parse_rfc3339(&text)
                .map(Timestamp::from)
                .map_err(serde::de::Error::custom)
        })
        .transpose()
    }
}

fn millis(span: Duration) -> i64 {
    i64::try_from(span.as_millis()).unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn absurd_times_saturate_and_still_print() {
        let far = Timestamp::from_seconds(i64::MAX) + Duration::MAX;
        assert_eq!(far.to_string(), "9999-12-31T23:59:59Z");
        assert_eq!((far - Duration::MAX).to_string(), "1970-01-01T00:00:00Z");
    }

    #[test]
    fn a_clock_set_back_ends_a_wait() {
        let now = Timestamp::from_seconds(1_000_000);
        let wait = Wait::new(now, Duration::from_secs(60));
        assert_eq!(wait.end(now - Duration::from_secs(1)), Some(wait.until));
        assert_eq!(wait.end(now - Duration::from_secs(86_400)), None);
        assert_eq!(wait.end(wait.until), None);
    }
}
