//! The time zone that reload windows go by.

use std::hash::{Hash, Hasher};

use jiff::fmt::temporal::{DateTimeParser, DateTimePrinter};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

/// A time zone that can be handed to another process, whatever that one's `TZ` is.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "String", from = "String")]
pub struct Zone {
    /// Such as `Europe/Berlin`, or a POSIX rule such as `CET-1CEST,M3.5.0,M10.5.0/3`.
    name: String,
    rules: TimeZone,
}

impl Zone {
    /// `None` for a zone without a name, as when `/etc/localtime` is a copy and not a link.
    pub fn named(rules: TimeZone) -> Option<Self> {
        let name = DateTimePrinter::new().time_zone_to_string(&rules).ok()?;
        Some(Self { name, rules })
    }

    /// The zone of a TZif file, by the rule for present and future times in its last line
    /// (RFC 9636, section 3.3). A window is only ever judged for the coming week.
    pub fn from_tzif(file: &[u8]) -> Option<Self> {
        let mut lines = file.strip_suffix(b"\n")?.rsplit(|byte| *byte == b'\n');
        let rule = str::from_utf8(lines.next()?).ok()?;
        Self::named(TimeZone::posix(rule).ok()?)
    }

    pub(super) fn rules(&self) -> &TimeZone {
        &self.rules
    }
}

/// UTC, which the C library also takes when it cannot tell the zone.
impl Default for Zone {
    fn default() -> Self {
        Self {
            name: "UTC".to_owned(),
            rules: TimeZone::UTC,
        }
    }
}

/// A name that this host does not know counts as UTC: it must not make a record unreadable.
impl From<String> for Zone {
    fn from(name: String) -> Self {
        let rules = DateTimeParser::new().parse_time_zone(&name);
        Self {
            rules: rules.unwrap_or(TimeZone::UTC),
            name,
        }
    }
}

impl From<Zone> for String {
    fn from(zone: Zone) -> Self {
        zone.name
    }
}

impl PartialEq for Zone {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Zone {}

impl Hash for Zone {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.name.hash(hasher);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zone_keeps_its_offsets_on_the_way_to_another_process() {
        let summer: jiff::Timestamp = "2027-07-01T00:00Z".parse().unwrap();
        for (zone, hours) in [
            (Some(Zone::default()), 0),
            (Zone::named(TimeZone::posix("EET-2").unwrap()), 2),
            (
                Zone::from_tzif(b"TZif2\0\n\0\nEST5EDT,M3.2.0,M11.1.0\n"),
                -4,
            ),
            (Some(Zone::from("No/Such_Place".to_owned())), 0),
        ] {
            let json = serde_json::to_string(&zone.unwrap()).unwrap();
            let read: Zone = serde_json::from_str(&json).unwrap();
            assert_eq!(
                read.rules.to_offset(summer).seconds(),
                hours * 3600,
                "{json}"
            );
        }
    }
}
