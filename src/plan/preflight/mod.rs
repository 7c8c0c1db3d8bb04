//! The early warning: when a certificate's next renewal is checked, and how deeply.

pub mod hold;
pub mod pid_files;
pub mod results;
pub mod round;

use std::time::Duration;

use crate::model::preflight::{Check, Preflight};
use crate::model::{Fingerprint, Issued, Record, Timestamp};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Only what this host sees of the certificate's names. That is enough right after an
    /// issuance, which has just shown that all else works.
    Baseline,
    /// Every check, but no test record is written to DNS.
    WithoutDnsWrite,
    Full,
}

/// When the next check is due, or `None` if that is now.
pub fn due_at(
    record: &Record,
    current: &Issued,
    settings: Fingerprint,
    now: Timestamp,
) -> Option<Timestamp> {
    let last = record.preflight.as_deref()?;
    if last.settings != settings || last.checked != current.revision {
        return None;
    }

    last.pause?.end(now)
}

pub fn depth(earlier: &Preflight, current: &Issued, now: Timestamp) -> Depth {
    let is_first_check = earlier.checked != current.revision;
    if is_first_check && is_just_issued(current, now) && earlier.risks.is_empty() {
        return Depth::Baseline;
    }

    let has_dns_risk = earlier.risks.keys().any(|key| Check::Dns01.has_key(key));
    if has_dns_risk || is_dns_write_due(earlier, current, now) {
        Depth::Full
    } else {
        Depth::WithoutDnsWrite
    }
}

fn is_just_issued(current: &Issued, now: Timestamp) -> bool {
    let recently = (current.lifetime() / 16).clamp(5 * SECOND, HOUR);
    !current.adopted && now.since(current.obtained_at) < recently
}

/// DNS is written once in a sixteenth of the lifetime, by the last routine check that falls into
/// it. An issuance of our own counts as a write.
fn is_dns_write_due(earlier: &Preflight, current: &Issued, now: Timestamp) -> bool {
    let mut last_write = earlier.wrote_dns_at;
    if !current.adopted {
        last_write = last_write.max(Some(current.obtained_at));
    }

    let lifetime = current.lifetime();
    last_write.is_none_or(|last| now.since(last) + routine_interval(lifetime) > lifetime / 16)
}

/// A routine check and the one that confirms it fit into a tenth of the lifetime.
fn routine_interval(lifetime: Duration) -> Duration {
    (lifetime / 16).clamp(SECOND, 12 * HOUR)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::preflight::Risk;
    use crate::model::{Revision, Wait};
    use crate::plan::tests::{DAY, Scene};

    #[test]
    fn a_check_is_due_after_its_pause_an_edit_or_a_renewal() {
        let mut scene = Scene::new(90 * DAY, "");
        let start = scene.start;
        let current = scene.current().clone();
        let settings = Fingerprint::of("settings");
        assert_eq!(due_at(&scene.record, &current, settings, start), None);

        let cases = [
            ("settings", 1, SECOND, Some(start + HOUR)),
            ("settings", 1, HOUR, None),
            ("other settings", 1, SECOND, None),
            ("settings", 0, SECOND, None),
        ];
        for (checked_settings, checked, elapsed, expected) in cases {
            scene.record.preflight = Some(Box::new(Preflight {
                settings: Fingerprint::of(checked_settings),
                checked: Revision(checked),
                pause: Some(Wait::new(start, HOUR)),
                ..Preflight::default()
            }));
            let due = due_at(&scene.record, &current, settings, start + elapsed);
            assert_eq!(due, expected, "{checked_settings} {checked} {elapsed:?}");
        }
    }

    #[test]
    fn the_depth_goes_by_what_is_known_to_work() {
        let cases = [
            (SECOND, false, None, Depth::Baseline),
            (SECOND, true, None, Depth::Full),
            (SECOND, false, Some("hook"), Depth::WithoutDnsWrite),
            (SECOND, false, Some("dns-01"), Depth::Full),
            (HOUR, false, None, Depth::WithoutDnsWrite),
            (5 * DAY, false, None, Depth::WithoutDnsWrite),
            (5 * DAY + 4 * HOUR, false, None, Depth::Full),
        ];
        for (elapsed, adopted, risk_key, expected) in cases {
            let mut scene = Scene::new(90 * DAY, "");
            let now = scene.start + elapsed;
            scene.current().adopted = adopted;

            let mut earlier = Preflight::default();
            if let Some(key) = risk_key {
                let risk = Risk {
                    message: "it fails".into(),
                    fix: "mend it".into(),
                    since: now,
                    is_confirmed: true,
                };
                earlier.risks.insert(key.into(), risk);
            }

            let found = depth(&earlier, scene.current(), now);
            assert_eq!(found, expected, "{elapsed:?} {adopted} {risk_key:?}");
        }
    }
}
