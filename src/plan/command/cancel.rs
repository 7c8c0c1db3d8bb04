//! `renew --cancel`: forgetting a forced renewal that is not met.

use crate::model::{Draft, EventKind, Outdated, Record};
use crate::plan::Facts;
use crate::plan::issuance::{self, attempt};

/// Whether a new revision would be due even without the force.
pub fn is_due_anyway(facts: &Facts<'_>) -> bool {
    let Some(declaration) = facts.config_status.declaration() else {
        return false;
    };

    let mut record = facts.record.clone();
    forget_force(&mut record);
    let unforced = Facts {
        record: &record,
        ..*facts
    };
    issuance::need(&unforced, declaration)
        .due
        .is_reached(facts.now)
}

/// Also closes the attempt that only the force has caused.
pub fn cancel(draft: &mut Draft, is_due_anyway: bool) -> Result<(), Outdated> {
    let was_forced = draft.forced;
    forget_force(draft);
    if !was_forced {
        return Ok(());
    }
    draft.tell(EventKind::Abandoned, "a forced renewal was cancelled");

    let Some(open) = &draft.attempt else {
        return Ok(());
    };
    // An order whose CSR is sent goes on, since its certificate may exist already.
    if is_due_anyway || open.finalized_at.is_some() {
        return Ok(());
    }
    let number = open.number;
    attempt::abandon(draft, number, "it was cancelled")
}

fn forget_force(record: &mut Record) {
    record.forced = false;
    record.forced_at = None;
    record.wants_new_key = false;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::command::fixtures::{draft, open_attempt, scene};

    #[test]
    fn only_an_unfinalized_attempt_that_nothing_else_needs_is_closed() {
        let scene = scene();
        let finalized = Some(scene.start);
        // Forced, due anyway, finalized, and whether the attempt stays.
        let cases = [
            (true, false, None, false),
            (true, true, None, true),
            (true, false, finalized, true),
            (false, false, None, true),
        ];

        for case @ (is_forced, is_due_anyway, finalized_at, stays_open) in cases {
            let mut draft = draft(&scene);
            draft.forced = is_forced;
            draft.wants_new_key = true;
            open_attempt(&mut draft, finalized_at);

            cancel(&mut draft, is_due_anyway).unwrap();

            assert!(!draft.forced && !draft.wants_new_key, "{case:?}");
            assert_eq!(draft.attempt.is_some(), stays_open, "{case:?}");
            assert_eq!(draft.new_events().is_empty(), !is_forced, "{case:?}");
        }
    }
}
