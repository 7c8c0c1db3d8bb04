//! Wall-clock time, and durations as people write them. Deadlines use the wall clock because the
//! monotonic one stops during a suspend.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::civil::{self, DateTime};
use serde::{Deserialize, Serialize};

/// Dates are converted as civil times in UTC, since `jiff::Timestamp` ends a day before
/// [`Timestamp::MAX`].
const EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);

/// Milliseconds since 1970. Arithmetic saturates, so no date from a CA can overflow it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Timestamp(i64);

impl Timestamp {
    /// The last second that RFC 3339 can spell.
    pub const MAX: Self = Self(253_402_300_799_000);

    /// The most that two working clocks differ by.
    const CLOCK_SKEW: Duration = Duration::from_mins(5);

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
        self > now + Self::CLOCK_SKEW
    }

    /// The time from `earlier` to this one; zero if it is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        let millis = self.0.saturating_sub(earlier.0).max(0);
        Duration::from_millis(millis.unsigned_abs())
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
        Self::from_millis(self.0.saturating_add(saturating_millis(span)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self::from_millis(self.0.saturating_sub(saturating_millis(span)))
    }
}

/// RFC 3339 in UTC, to the second.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let since_epoch = Self::from_seconds(self.seconds()).since(Self(0));
        write!(f, "{}Z", EPOCH.saturating_add(since_epoch))
    }
}

fn saturating_millis(span: Duration) -> i64 {
    i64::try_from(span.as_millis()).unwrap_or(i64::MAX)
}

/// For `#[serde(with)]` in output that people and scripts read: a date, or `null`.
pub mod rfc3339 {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{DateTime, EPOCH, Timestamp};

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
        let Some(text) = Option::<String>::deserialize(deserializer)? else {
            return Ok(None);
        };
        let Some(in_utc) = text.strip_suffix('Z') else {
            return Err(Error::custom("a time must be in UTC, and end in `Z`"));
        };

        let time: DateTime = in_utc.parse().map_err(Error::custom)?;
        let millis = i64::try_from(time.duration_since(EPOCH).as_millis());
        Ok(Some(Timestamp::from_millis(millis.map_err(Error::custom)?)))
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
        let clock_was_set_back = now + Self::CLOCK_SLACK < self.since;
        if now >= self.until || clock_was_set_back {
            return None;
        }
        Some(self.until)
    }
}

/// Why a text is not a duration.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct DurationError(humantime::DurationError);

/// Reads a duration such as `90d`, `1h30m` or `2 Weeks`. Case matters only in `M`, a month.
///
/// This is not left to jiff, which gives months and years no fixed length, and refuses fractions
/// of a day and units out of order.
pub fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    match humantime::parse_duration(text) {
        Ok(duration) => Ok(duration),
        Err(error) => {
            humantime::parse_duration(&text.to_lowercase()).map_err(|_| DurationError(error))
        }
    }
}

/// A duration exactly, as [`parse_duration`] reads it: `1h 30m`. `text::span` rounds instead.
pub fn format_duration(duration: Duration) -> impl fmt::Display {
    humantime::format_duration(duration)
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: u64 = 86_400;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Printed(#[serde(with = "rfc3339")] Option<Timestamp>);

    #[test]
    fn timestamps_keep_their_stored_and_printed_forms() {
        for (millis, printed) in [
            (0, "1970-01-01T00:00:00Z"),
            (951_782_400_000, "2000-02-29T00:00:00Z"),
            (1_798_761_599_999, "2026-12-31T23:59:59Z"),
            (Timestamp::MAX.0, "9999-12-31T23:59:59Z"),
        ] {
            let time = Timestamp::from_millis(millis);
            assert_eq!(serde_json::to_string(&time).unwrap(), millis.to_string());
            assert_eq!(time.to_string(), printed);

            let json = serde_json::to_string(&Printed(Some(time))).unwrap();
            assert_eq!(json, format!("\"{printed}\""));
            let read: Printed = serde_json::from_str(&json).unwrap();
            assert_eq!(read.0, Some(Timestamp::from_seconds(time.seconds())));
        }
    }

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
        assert_eq!(wait.end(now - Duration::from_secs(DAY)), None);
        assert_eq!(wait.end(wait.until), None);
    }

    #[test]
    fn every_spelling_of_a_duration_keeps_its_value() {
        for (written, seconds) in [
            ("0", 0),
            ("0s", 0),
            ("90s", 90),
            ("5m", 300),
            ("12h", 12 * 3600),
            ("1h30m", 5400),
            ("1h 30m", 5400),
            ("30m 1h", 5400),
            ("90d", 90 * DAY),
            ("90D", 90 * DAY),
            ("1.5d", 36 * 3600),
            ("2w", 14 * DAY),
            ("2 weeks", 14 * DAY),
            ("2 WEEKS", 14 * DAY),
            ("1M", 2_630_016),
            ("3months", 3 * 2_630_016),
            ("1y", 31_557_600),
            ("10y", 315_576_000),
        ] {
            let read = parse_duration(written).unwrap();
            assert_eq!(read, Duration::from_secs(seconds), "{written}");
        }
        assert_eq!(parse_duration("500ms").unwrap(), Duration::from_millis(500));

        for written in ["", "90", "-1s", "soon", "1 fortnight"] {
            assert!(parse_duration(written).is_err(), "{written}");
        }
    }

    #[test]
    fn a_duration_is_printed_exactly() {
        for (millis, printed) in [
            (0, "0s"),
            (1500, "1s 500ms"),
            (90_000, "1m 30s"),
            (2000 * DAY, "2days"),
        ] {
            let duration = Duration::from_millis(millis);
            assert_eq!(format_duration(duration).to_string(), printed);
            assert_eq!(parse_duration(printed).unwrap(), duration);
        }
    }
}
