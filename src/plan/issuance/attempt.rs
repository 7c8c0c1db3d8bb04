//! The life of an attempt, as changes to a record. Each is one transaction, and their comparisons
//! with the counter and the attempt's ID are what makes it one issuance for each revision.

use std::path::Path;

use crate::model::{
    Attempt, Draft, EventKind, Fingerprint, Issued, OrderRef, Outdated, Record, Revision,
};

/// After so many failures in a row, an attempt is no longer announced. A long run of retries would
/// drown the log, and push its own cause out of the history.
const ANNOUNCED_RETRIES: u32 = 3;

/// Opens the attempt, if it is for the next revision and no other is open.
pub fn open(draft: &mut Draft, attempt: &Attempt, config_file: &Path) -> Result<(), Outdated> {
    if draft.attempt.is_some() || attempt.revision != draft.counter.next() {
        return Err(Outdated);
    }

    draft.attempts = attempt.number;
    draft.attempt = Some(Box::new(attempt.clone()));
    draft.source = Some(config_file.to_owned());

    if draft
        .failure
        .as_ref()
        .is_none_or(|failure| failure.retry.count < ANNOUNCED_RETRIES)
    {
        let Attempt {
            revision,
            issuer,
            reason,
            ..
        } = attempt;
        let message = format!("requesting revision {revision} from {issuer}: {reason}");
        draft.tell(EventKind::Attempt, message);
    }
    Ok(())
}

/// Gives the attempt its order. It never gets a second one.
pub fn set_order(record: &mut Record, number: u64, order: &OrderRef) -> Result<(), Outdated> {
    let attempt = still_open(record, number)?;
    if attempt.order.as_ref().is_some_and(|other| other != order) {
        return Err(Outdated);
    }

    attempt.order = Some(order.clone());
    Ok(())
}

/// Notes that the CSR is about to be sent.
pub fn finalize(draft: &mut Draft, number: u64) -> Result<(), Outdated> {
    let now = draft.now;
    still_open(draft, number)?.finalized_at.get_or_insert(now);
    Ok(())
}

/// Notes when the CA was first seen at work on the CSR.
pub fn note_processing(draft: &mut Draft, number: u64) {
    if draft.processing.is_none_or(|(noted, _)| noted != number) {
        draft.processing = Some((number, draft.now));
    }
}

/// Commits a revision, if the `planned` one is still the next. `issued` has a higher number than
/// that if the planned one's folder was taken.
pub fn commit(
    draft: &mut Draft,
    planned: Revision,
    issued: &Issued,
    trust: Option<Fingerprint>,
) -> Result<(), Outdated> {
    if planned != draft.counter.next() {
        return Err(Outdated);
    }

    let now = draft.now;
    draft.advance_to(issued.clone(), now);
    draft.trust = trust;

    let Issued {
        revision,
        issuer,
        serial,
        not_after,
        ..
    } = issued;
    let message =
        format!("got revision {revision} from {issuer}, serial {serial}, valid until {not_after}");
    draft.tell(EventKind::Issued, message);
    Ok(())
}

/// Closes an attempt that did not fail, but cannot go on.
pub fn abandon(draft: &mut Draft, number: u64, reason: &str) -> Result<(), Outdated> {
    let revision = still_open(draft, number)?.revision;

    let message = format!("gave up an attempt at revision {revision}: {reason}");
    draft.tell(EventKind::Abandoned, message);
    draft.attempt = None;
    Ok(())
}

/// Closes an attempt that another host goes on with, or has ended.
pub fn leave_to_fleet(draft: &mut Draft, number: u64) -> Result<(), Outdated> {
    leave_to(draft, number, "the fleet")
}

/// Closes an attempt that `successor` goes on with.
pub fn leave_to(draft: &mut Draft, number: u64, successor: &str) -> Result<(), Outdated> {
    let revision = still_open(draft, number)?.revision;

    let message = format!("left the attempt at revision {revision} to {successor}");
    draft.tell(EventKind::Attempt, message);
    draft.attempt = None;
    Ok(())
}

pub(super) fn still_open(record: &mut Record, number: u64) -> Result<&mut Attempt, Outdated> {
    record.attempt_mut(number).ok_or(Outdated)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::tests::{DAY, Scene};

    fn open_in(scene: &mut Scene, attempt: &Attempt) -> Result<(), Outdated> {
        scene.change(DAY, |draft| {
            open(draft, attempt, Path::new("/etc/config.toml"))
        })
    }

    #[test]
    fn only_the_next_revision_gets_an_attempt_or_a_commit() {
        for (revision, is_next) in [(1, false), (2, true), (3, false)] {
            let mut scene = Scene::new(90 * DAY, "");
            let revision = Revision(revision);
            let attempt = Attempt {
                revision,
                ..scene.attempt()
            };
            let issued = Issued {
                revision,
                ..scene.current().clone()
            };

            assert_eq!(open_in(&mut scene, &attempt).is_ok(), is_next);
            let committed = scene.change(DAY, |draft| commit(draft, revision, &issued, None));
            assert_eq!(committed.is_ok(), is_next);
        }
    }

    #[test]
    fn a_revision_gets_one_attempt_one_order_and_one_commit() {
        let mut scene = Scene::new(90 * DAY, "");
        let attempt = scene.attempt();
        let order = scene.placed_attempt().order.unwrap();
        let other_order = OrderRef {
            url: "another".into(),
            ..order.clone()
        };
        let issued = Issued {
            revision: attempt.revision,
            ..scene.current().clone()
        };

        assert!(open_in(&mut scene, &attempt).is_ok());
        assert!(open_in(&mut scene, &attempt).is_err());
        for (order, is_taken) in [(&order, true), (&order, true), (&other_order, false)] {
            assert_eq!(
                set_order(&mut scene.record, attempt.number, order).is_ok(),
                is_taken
            );
        }
        for is_taken in [true, false] {
            let result = scene.change(DAY, |draft| commit(draft, issued.revision, &issued, None));
            assert_eq!(result.is_ok(), is_taken);
        }
        assert_eq!(scene.record.attempt, None);
        assert!(open_in(&mut scene, &attempt).is_err());
    }

    #[test]
    fn a_change_to_another_attempt_is_refused() {
        type Rule = fn(&mut Draft, u64) -> Result<(), Outdated>;
        let rules: [Rule; 3] = [finalize, leave_to_fleet, |draft, number| {
            abandon(draft, number, "a test")
        }];

        for rule in rules {
            let mut scene = Scene::new(90 * DAY, "");
            let attempt = scene.attempt();
            open_in(&mut scene, &attempt).unwrap();

            assert!(
                scene
                    .change(DAY, |draft| rule(draft, attempt.number + 1))
                    .is_err()
            );
            assert_eq!(scene.record.attempt.as_deref(), Some(&attempt));
            assert!(
                scene
                    .change(DAY, |draft| rule(draft, attempt.number))
                    .is_ok()
            );
        }
    }

    #[test]
    fn the_first_time_of_a_csr_and_of_its_processing_is_kept() {
        let mut scene = Scene::new(90 * DAY, "");
        let attempt = scene.placed_attempt();
        open_in(&mut scene, &attempt).unwrap();

        for elapsed in [DAY, 2 * DAY] {
            scene
                .change(elapsed, |draft| finalize(draft, attempt.number))
                .unwrap();
            scene.change(elapsed, |draft| note_processing(draft, attempt.number));
        }

        assert_eq!(
            scene.record.processing,
            Some((attempt.number, scene.start + DAY))
        );
        assert_eq!(
            scene.record.attempt.unwrap().finalized_at,
            Some(scene.start + DAY)
        );
    }
}
