//! When a service may be reloaded, in local time.

use std::str::FromStr;

use jiff::ToSpan;
use jiff::civil::Time;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::Timestamp;

const DAYS: [&str; 7] = [
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
];
const DAY_MINUTES: u16 = 24 * 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ReloadWindow {
    /// A bit for each day on which it opens, from Monday.
    days: u8,
    /// Minutes after midnight. An end that is not after the start is on the next day.
    start: u16,
    end: u16,
}

impl ReloadWindow {
    /// When the window that is open at `now` opened, or else when the next one opens.
    pub fn opening(self, now: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let today = zone
            .to_datetime(jiff::Timestamp::from_second(now.seconds()).ok()?)
            .date();
        let length = i64::from((self.end + DAY_MINUTES - self.start - 1) % DAY_MINUTES + 1);
        let dates = (-1..=7).filter_map(|offset: i32| today.checked_add(offset.days()).ok());
        dates
            .filter(|date| self.days >> date.weekday().to_monday_zero_offset() & 1 == 1)
            .find_map(|date| {
                let opens = date
                    .to_datetime(Time::midnight())
                    .checked_add(i64::from(self.start).minutes())
                    .ok()?;
                let start = zone.to_timestamp(opens).ok()?.as_second();
                let end = zone
                    .to_timestamp(opens.checked_add(length.minutes()).ok()?)
                    .ok()?
                    .as_second();
                // A window that daylight saving skips is held right after the gap.
                let end = if end > start {
                    end
                } else {
                    start + 60 * length
                };
                (end > now.seconds()).then(|| Timestamp::from_seconds(start))
            })
    }
}

/// `02:00-04:00`, or that after days such as `Sat,Sun` or `Mon-Fri`.
impl FromStr for ReloadWindow {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let text = text.to_lowercase().replace('–', "-");
        let (days, times) = text.split_at(text.find(|c: char| c.is_ascii_digit()).ok_or(())?);
        let (start, end) = times.split_once('-').ok_or(())?;
        let (start, end) = (
            minutes(start).filter(|it| *it < DAY_MINUTES).ok_or(())?,
            minutes(end).ok_or(())?,
        );
        let mut bits = if days.trim().is_empty() { 0x7f } else { 0 };
        for range in days.split(',').filter(|_| !days.trim().is_empty()) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last) = day(first).zip(day(last)).ok_or(())?;
            (0..=(last + 7 - first) % 7).for_each(|offset| bits |= 1 << ((first + offset) % 7));
        }
        if start == end {
            Err(())
        } else {
            Ok(Self {
                days: bits,
                start,
                end: end % DAY_MINUTES,
            })
        }
    }
}

fn day(name: &str) -> Option<usize> {
    DAYS.iter()
        .position(|day| name.trim().len() >= 3 && day.starts_with(name.trim()))
}

fn minutes(time: &str) -> Option<u16> {
    let (hour, minute) = time
        .trim()
        .split_once(':')
        .filter(|(_, minute)| minute.len() == 2)?;
    let (hour, minute) = (
        u16::from(hour.parse::<u8>().ok()?),
        u16::from(minute.parse::<u8>().ok()?),
    );
    Some(hour * 60 + minute).filter(|total| minute < 60 && *total <= DAY_MINUTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_midnight_weekdays_and_daylight_saving() {
        let berlin = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let at = |text: &str| {
            Timestamp::from_seconds(text.parse::<jiff::Timestamp>().unwrap().as_second())
        };
        for (window, now, opening) in [
            ("02:00-04:00", "2027-01-05T12:00+01", "2027-01-06T02:00+01"),
            (
                "Fri 23:00-01:00",
                "2027-01-09T00:30+01",
                "2027-01-08T23:00+01",
            ),
            (
                "Sat, sunday 2:00-24:00",
                "2027-01-05T12:00+01",
                "2027-01-09T02:00+01",
            ),
            (
                "Fri-Mon 00:00-24:00",
                "2027-01-05T12:00+01",
                "2027-01-08T00:00+01",
            ),
            ("02:00-03:00", "2027-03-28T03:30+02", "2027-03-28T03:00+02"),
            ("02:00-04:00", "2027-10-31T03:30+01", "2027-10-31T02:00+02"),
        ] {
            assert_eq!(
                window
                    .parse::<ReloadWindow>()
                    .unwrap()
                    .opening(at(now), &berlin),
                Some(at(opening)),
                "{window}"
            );
        }
        for bad in [
            "",
            "2-4",
            "02:00-02:00",
            "25:00-26:00",
            "Sa 02:00-04:00",
            "02:00",
            "Sat, 02:00-04:00",
        ] {
            assert!(bad.parse::<ReloadWindow>().is_err(), "{bad}");
        }
    }
}
