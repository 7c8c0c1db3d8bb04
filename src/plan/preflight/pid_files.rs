//! Tells a wrong `pid_file` from that of a stopped service: only the second has ever existed.

use std::path::PathBuf;
use std::time::Duration;

use super::routine_interval;
use crate::model::preflight::PidFileHistory;
use crate::model::{Record, TargetId, Timestamp};

/// What a check has found at the pid file that a service is reloaded by.
#[derive(Clone, Debug)]
pub struct PidFileSighting {
    pub service: String,
    pub path: PathBuf,
    pub exists: bool,
}

pub fn history(record: &Record, seen: &PidFileSighting, now: Timestamp) -> PidFileHistory {
    let known = record
        .preflight
        .iter()
        .flat_map(|last| &last.pid_file_histories);
    let mut known = known.filter(|history| history.service == seen.service);

    // When the service was last reloaded, if it was running then.
    let reload = record
        .deliveries
        .get(&TargetId::Service(seen.service.clone()));
    let reloaded_at = reload
        .filter(|reload| reload.done.is_some() && !reload.stopped)
        .and_then(|reload| reload.checked_at);

    let missing_since = match known.next() {
        _ if seen.exists => None,
        None if reloaded_at.is_some() => None,
        Some(earlier) if earlier.path == seen.path => earlier
            .missing_since
            .filter(|since| reloaded_at.is_none_or(|at| at < *since)),
        _ => Some(now),
    };
    PidFileHistory {
        service: seen.service.clone(),
        path: seen.path.clone(),
        missing_since,
    }
}

/// When a pid file that has never existed becomes a fault. Until the next routine check, its
/// service may be one that could not start without the certificate.
pub fn overdue_at(history: &PidFileHistory, lifetime: Duration) -> Option<Timestamp> {
    Some(history.missing_since? + routine_interval(lifetime) / 2)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::preflight::Preflight;
    use crate::model::{Delivery, Fingerprint};

    #[test]
    fn a_file_counts_as_missing_only_until_it_has_existed_once() {
        let at = Timestamp::from_seconds;

        // What was known, when the service was reloaded, and whether `app.pid` exists at 9.
        for (earlier, reloaded, exists, expected) in [
            (None, None, true, None),
            (None, None, false, Some(9)),
            (None, Some(1), false, None),
            (Some(("app.pid", None)), None, false, None),
            (Some(("app.pid", Some(2))), None, false, Some(2)),
            (Some(("app.pid", Some(2))), None, true, None),
            (Some(("app.pid", Some(2))), Some(1), false, Some(2)),
            (Some(("app.pid", Some(2))), Some(3), false, None),
            (Some(("old.pid", None)), Some(1), false, Some(9)),
        ] {
            let known = earlier.map(|(path, since)| PidFileHistory {
                service: "app".into(),
                path: path.into(),
                missing_since: since.map(at),
            });
            let reload = Delivery {
                done: Some(Fingerprint::default()),
                stopped: reloaded.is_none(),
                checked_at: reloaded.map(at),
                ..Delivery::default()
            };
            let record = Record {
                preflight: Some(Box::new(Preflight {
                    pid_file_histories: known.into_iter().collect(),
                    ..Preflight::default()
                })),
                deliveries: [(TargetId::Service("app".into()), reload)].into(),
                ..Record::default()
            };
            let seen = PidFileSighting {
                service: "app".into(),
                path: "app.pid".into(),
                exists,
            };

            let found = history(&record, &seen, at(9)).missing_since;
            assert_eq!(found, expected.map(at), "{earlier:?} {reloaded:?} {exists}");
        }
    }
}
