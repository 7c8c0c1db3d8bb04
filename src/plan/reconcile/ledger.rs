//! Changes to a certificate's ledger: what it owns outside its folder.
//!
//! Store them with `Durability::Now`, unless a function says otherwise.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::model::{
    ChallengeResponse, Draft, EventKind, Fingerprint, NeededBy, OwnedOutput, OwnedResources,
    PublishedResponse, Record, RetryState, Revision, TargetId,
};

/// Failed clean-ups that are kept for each certificate; with many names, two for each name.
const KEPT_LEFTOVERS: usize = 10;

/// Enters many at once, since each write costs as much as the record is long.
pub fn own_outputs(record: &mut Record, outputs: &[(PathBuf, OwnedOutput)]) {
    record.owned.outputs.extend(outputs.iter().cloned());
}

/// `message` says for the history what became of the file.
pub fn release_output(draft: &mut Draft, path: &Path, message: &str) {
    if draft.owned.outputs.remove(path).is_some() {
        draft.deliveries.remove(&TargetId::Output(path.to_owned()));
        draft.tell(EventKind::Output, message);
    }
}

/// Enters challenge responses before they are published. `jobs::reconcile::owned` stores this.
pub fn enter_responses(record: &mut Record, needed_by: NeededBy, responses: &[ChallengeResponse]) {
    if let (Some(preflight), NeededBy::Attempt(_)) = (&mut record.preflight, needed_by) {
        preflight.has_validated = true;
    }

    withdrawn(record, responses);
    for response in responses {
        record.owned.published.push(PublishedResponse {
            attempt: needed_by,
            response: response.clone(),
            retry: None,
        });
    }
}

/// `Durability::Soon` will do, since withdrawing a response twice does no harm.
pub fn withdrawn(record: &mut Record, responses: &[ChallengeResponse]) {
    let published = &mut record.owned.published;
    published.retain(|published| !responses.contains(&published.response));
}

/// `pause` turns the number of failures in a row into the back-off.
pub fn withdrawal_failed(
    draft: &mut Draft,
    response: &ChallengeResponse,
    error: &str,
    pause: impl Fn(u32) -> Duration,
) {
    let now = draft.now;
    let mut entered = draft.owned.published.iter_mut();
    let Some(published) = entered.find(|published| published.response == *response) else {
        return;
    };

    let earlier = published.retry.take();
    let retry = RetryState::after(earlier.as_ref(), error, Fingerprint::default(), now, pause);
    published.retry = Some(retry.clone());

    draft.count_failure(earlier.as_ref(), &retry, true);
    drop_oldest_leftovers(draft);
}

/// Adds what `ledger.json` holds. Whatever either side owns is owned. The file is written before
/// the action that it records, so it decides the rest.
pub fn merge(owned: &mut OwnedResources, in_file: &OwnedResources, counter: Revision) {
    owned.revoked.extend(&in_file.revoked);
    if owned.outputs.is_empty() {
        owned.services.clone_from(&in_file.services);
    }
    owned.outputs.extend(in_file.outputs.clone());
    add_responses(owned, in_file);

    owned.rollback = in_file
        .rollback
        .filter(|rollback| rollback.counter == counter);
    owned.removal = owned.removal.or(in_file.removal);
    owned.pause = in_file.pause;
    owned.renamed_to.clone_from(&in_file.renamed_to);
    if owned.received_from.is_none() {
        owned.received_from.clone_from(&in_file.received_from);
    }
}

pub fn add_responses(owned: &mut OwnedResources, in_file: &OwnedResources) {
    for published in &in_file.published {
        let mut entered = owned.published.iter();
        if !entered.any(|known| known.response == published.response) {
            owned.published.push(published.clone());
        }
    }
}

/// What `ledger.json` is to hold, given the `highest` revision in the folder. A record that knows
/// less than the folder, because the store was lost or fell back in time, takes nothing out of it.
pub fn for_file(record: &Record, in_file: &OwnedResources, highest: Revision) -> OwnedResources {
    let mut owned = record.owned.lasting();
    if highest > record.counter || *record == Record::default() {
        merge(&mut owned, in_file, highest);
        owned.outputs.extend(record.owned.outputs.clone());
    }
    owned
}

/// A clean-up that always fails would otherwise add to the ledger with each renewal.
fn drop_oldest_leftovers(draft: &mut Draft) {
    let current = draft.current.iter().map(|current| &current.request);
    let ordered = draft.attempt.iter().map(|attempt| &attempt.request);
    let limit = current
        .chain(ordered)
        .map(|request| 2 * request.names.len())
        .fold(KEPT_LEFTOVERS, usize::max);

    let mut leftovers: Vec<PublishedResponse> = draft.owned.published.clone();
    leftovers.retain(|published| published.retry.is_some());
    leftovers.sort_by_key(|leftover| leftover.retry.as_ref().map(|retry| retry.since));

    for PublishedResponse { response, .. } in leftovers.into_iter().rev().skip(limit) {
        let message = format!(
            "too many clean-ups have failed, so {response} is no longer listed; delete it by hand"
        );
        withdrawn(draft, &[response]);
        draft.tell(EventKind::Abandoned, message);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Removal, Rollback};
    use crate::plan::reconcile::samples::{DAY, now};

    fn response(number: u32) -> ChallengeResponse {
        ChallengeResponse::Webroot {
            path: format!("/www/{number}").into(),
            key_authorization: String::new(),
            folders: Vec::new(),
        }
    }

    fn owning(path: &str) -> OwnedResources {
        OwnedResources {
            outputs: [(path.into(), OwnedOutput::default())].into(),
            ..OwnedResources::default()
        }
    }

    #[test]
    fn a_response_is_entered_once_and_only_an_attempts_counts_as_a_validation() {
        for (needed_by, has_validated) in
            [(NeededBy::Attempt(7), true), (NeededBy::NoAttempt, false)]
        {
            let mut record = Record {
                preflight: Some(Box::default()),
                ..Record::default()
            };

            enter_responses(&mut record, needed_by, &[response(1)]);
            enter_responses(&mut record, needed_by, &[response(1), response(2)]);

            assert_eq!(record.owned.published.len(), 2);
            assert_eq!(record.preflight.unwrap().has_validated, has_validated);
        }
    }

    #[test]
    fn only_the_latest_leftovers_are_kept() {
        let mut draft = Draft::new(Record::default(), now());
        for number in 1..=20 {
            draft.now = now() + number * DAY;
            enter_responses(&mut draft, NeededBy::NoAttempt, &[response(number)]);
            withdrawal_failed(&mut draft, &response(number), "it is down", |_| DAY);
        }

        assert_eq!(draft.owned.published.len(), KEPT_LEFTOVERS);
        assert_eq!(draft.owned.published[0].response, response(11));
    }

    #[test]
    fn releasing_a_path_that_is_not_owned_tells_nothing() {
        for (path, events) in [("/owned", 1), ("/other", 0)] {
            let mut draft = Draft::new(Record::default(), now());
            draft.owned = owning("/owned");

            release_output(&mut draft, Path::new(path), "deleted it");

            assert_eq!(draft.new_events().len(), events);
            assert_eq!(draft.owned.outputs.len(), 1 - events);
        }
    }

    #[test]
    fn a_merge_keeps_what_either_side_owns_and_a_rollback_only_at_its_counter() {
        let mut in_file = owning("/in-file");
        in_file.removal = Some(Removal { force: false });
        in_file.rollback = Some(Rollback {
            to: Revision(1),
            counter: Revision(2),
            at: now(),
            declared: Fingerprint::default(),
        });

        for (counter, rollback) in [(2, in_file.rollback), (3, None)] {
            let mut owned = owning("/in-store");

            merge(&mut owned, &in_file, Revision(counter));

            assert_eq!(owned.outputs.len(), 2);
            assert_eq!(owned.removal, in_file.removal);
            assert_eq!(owned.rollback, rollback);
        }
    }

    #[test]
    fn only_a_record_that_is_up_to_date_takes_something_out_of_the_file() {
        for (counter, highest, outputs) in [(2, 2, 0), (1, 2, 1), (0, 0, 1)] {
            let record = Record {
                counter: Revision(counter),
                ..Record::default()
            };
            let saved = for_file(&record, &owning("/in-file"), Revision(highest));
            assert_eq!(saved.outputs.len(), outputs, "{counter} of {highest}");
        }
    }
}
