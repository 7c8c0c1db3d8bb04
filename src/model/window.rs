//! When a service may be reloaded, in local time.

mod zone;

use std::str::FromStr;
use std::time::Duration;

use jiff::ToSpan;
use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

pub use self::zone::Zone;
use super::Timestamp;

const WEEKDAYS: [&str; 7] = [
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
];
const EVERY_DAY: u8 = 0b111_1111;
const MINUTES_PER_DAY: u16 = 24 * 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ReloadWindow {
    /// A bit for each day on which it opens, from Monday.
    days: u8,
    /// Minutes after midnight. An end that is not after the start is on the next day.
    start: u16,
    end: u16,
}

/// A window on one date, in seconds since 1970.
struct Occurrence {
    opens: i64,
    closes: i64,
}

impl ReloadWindow {
    /// When the window that is open at `now` opened, or else when the next one opens. `None` only
    /// at the ends of the calendar.
    pub fn opening(self, now: Timestamp, zone: &Zone) -> Option<Timestamp> {
        let zone = zone.rules();
        let instant = jiff::Timestamp::from_second(now.seconds()).ok()?;
        let today = zone.to_datetime(instant).date();

        // Yesterday's window may still be open, and a weekly one may be seven days away.
        (-1..=7)
            .filter_map(|offset: i32| today.checked_add(offset.days()).ok())
            .filter_map(|date| self.on(date, zone))
            .find(|occurrence| occurrence.closes > now.seconds())
            .map(|occurrence| Timestamp::from_seconds(occurrence.opens))
    }

    pub fn length(self) -> Duration {
        Duration::from_secs(60 * self.length_in_minutes().unsigned_abs())
    }

    fn on(self, date: Date, zone: &TimeZone) -> Option<Occurrence> {
        let day_bit = 1 << date.weekday().to_monday_zero_offset();
        if self.days & day_bit == 0 {
            return None;
        }

        let midnight = date.to_datetime(Time::midnight());
        let after_midnight = |minutes: i64| {
            let local = midnight.checked_add(minutes.minutes()).ok()?;
            Some(zone.to_timestamp(local).ok()?.as_second())
        };
        let start = i64::from(self.start);
        let opens = after_midnight(start)?;
        let mut closes = after_midnight(start + self.length_in_minutes())?;
        if closes <= opens {
            // Daylight saving skips this window, so it is held right after the gap.
            closes = opens + 60 * self.length_in_minutes();
        }

        Some(Occurrence { opens, closes })
    }

    fn length_in_minutes(self) -> i64 {
        let length = i64::from(self.end) - i64::from(self.start);
        if length > 0 {
            length
        } else {
            length + i64::from(MINUTES_PER_DAY)
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("this is not a window such as \"02:00-04:00\" or \"Sat,Sun 22:00-01:00\"")]
pub struct InvalidWindow;

/// `02:00-04:00`, or that after days such as `Sat,Sun` or `Mon-Fri`.
impl FromStr for ReloadWindow {
    type Err = InvalidWindow;

    fn from_str(text: &str) -> Result<Self, InvalidWindow> {
        parse_window(&text.to_lowercase().replace('–', "-")).ok_or(InvalidWindow)
    }
}

fn parse_window(text: &str) -> Option<ReloadWindow> {
    let first_digit = text.find(|c: char| c.is_ascii_digit())?;
    let (days, times) = text.split_at(first_digit);
    let (start, end) = times.split_once('-')?;

    let start = parse_time(start)?;
    let end = parse_time(end)?;
    if start == MINUTES_PER_DAY || start == end {
        return None;
    }

    Some(ReloadWindow {
        days: parse_days(days)?,
        start,
        end: end % MINUTES_PER_DAY,
    })
}

fn parse_days(text: &str) -> Option<u8> {
    if text.trim().is_empty() {
        return Some(EVERY_DAY);
    }

    let mut days = 0;
    for range in text.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let first = parse_weekday(first)?;
        let last = parse_weekday(last)?;
        // A range may run over the weekend, as `Fri-Mon` does.
        for offset in 0..=(last + 7 - first) % 7 {
            days |= 1 << ((first + offset) % 7);
        }
    }
    Some(days)
}

/// A day's name, or at least its first three letters.
fn parse_weekday(name: &str) -> Option<usize> {
    let name = name.trim();
    if name.len() < 3 {
        return None;
    }
    WEEKDAYS.iter().position(|day| day.starts_with(name))
}

/// The minutes after midnight, up to `24:00`.
fn parse_time(time: &str) -> Option<u16> {
    let (hour, minute) = time.trim().split_once(':')?;
    if minute.len() != 2 {
        return None;
    }

    let hour = u16::from(hour.parse::<u8>().ok()?);
    let minute = u16::from(minute.parse::<u8>().ok()?);
    let total = hour * 60 + minute;
    if minute >= 60 || total > MINUTES_PER_DAY {
        return None;
    }
    Some(total)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Timestamp {
        Timestamp::from_seconds(text.parse::<jiff::Timestamp>().unwrap().as_second())
    }

    #[test]
    fn a_window_follows_midnight_weekdays_and_daylight_saving() {
        let berlin = Zone::from("CET-1CEST,M3.5.0,M10.5.0/3".to_owned());
        let tuesday = "2027-01-05T12:00+01";
        for (window, now, opening) in [
            ("02:00-04:00", tuesday, "2027-01-06T02:00+01"),
            ("Sat, sunday 2:00-24:00", tuesday, "2027-01-09T02:00+01"),
            ("Fri-Mon 00:00-24:00", tuesday, "2027-01-08T00:00+01"),
            (
                "Fri 23:00-01:00",
                "2027-01-09T00:30+01",
                "2027-01-08T23:00+01",
            ),
            ("02:00-03:00", "2027-03-28T03:30+02", "2027-03-28T03:00+02"),
            ("02:00-04:00", "2027-10-31T03:30+01", "2027-10-31T02:00+02"),
        ] {
            let parsed: ReloadWindow = window.parse().unwrap();
            assert_eq!(
                parsed.opening(at(now), &berlin),
                Some(at(opening)),
                "{window}"
            );
        }
    }

    #[test]
    fn a_malformed_window_is_refused() {
        for text in [
            "",
            "2-4",
            "02:00-02:00",
            "24:00-02:00",
            "25:00-26:00",
            "Sa 02:00-04:00",
            "02:00",
            "Sat, 02:00-04:00",
        ] {
            assert!(text.parse::<ReloadWindow>().is_err(), "{text}");
        }
    }
}
