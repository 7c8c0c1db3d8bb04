//! `renew --force`: the wish for a new revision.

use super::happened_since;
use crate::model::{Draft, Record, Timestamp};
use crate::plan::Declaration;
use crate::plan::issuance::wishes::waive_windows;

#[derive(Clone, Copy)]
pub struct ForcedRenewal {
    pub asked_at: Timestamp,
    /// For a revision that is to be revoked once it is replaced. Its key is not used again, and
    /// its services do not wait for their windows.
    pub new_key: bool,
}

pub fn force(draft: &mut Draft, declaration: Option<&Declaration>, wish: ForcedRenewal) {
    if !is_met(draft, wish.asked_at, draft.now) {
        draft.forced = true;
    }

    if draft.forced {
        draft.forced_at = Some(wish.asked_at);
        draft.wants_new_key |= wish.new_key;
    }
    if wish.new_key {
        waive_windows(draft, declaration);
    }
}

/// Whether the record has a revision that arrived after the command began.
pub fn is_met(record: &Record, asked_at: Timestamp, now: Timestamp) -> bool {
    let current = record.current.as_ref();
    current.is_some_and(|current| happened_since(current.obtained_at, asked_at, now))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::command::fixtures::{draft, is_window_waived, scene};
    use crate::plan::tests::HOUR;

    #[test]
    fn a_revision_that_arrived_since_the_command_began_meets_it() {
        let scene = scene();
        let start = scene.start;
        let cases = [
            (
                "obtained before the command",
                start + HOUR / 2,
                start + HOUR,
                true,
            ),
            ("obtained since", start, start + HOUR, false),
            (
                "obtained in the future",
                start - HOUR * 2,
                start - HOUR,
                true,
            ),
        ];

        for (case, asked_at, now, is_forced) in cases {
            let mut draft = Draft::new(scene.record.clone(), now);
            let wish = ForcedRenewal {
                asked_at,
                new_key: true,
            };
            force(&mut draft, None, wish);

            assert_eq!(draft.forced, is_forced, "{case}");
            assert_eq!(draft.forced_at.is_some(), is_forced, "{case}");
            assert_eq!(draft.wants_new_key, is_forced, "{case}");
        }
    }

    #[test]
    fn the_wish_for_a_new_key_comes_with_the_force_and_outlasts_a_plain_one() {
        let scene = scene();
        let cases: [(&[bool], bool); 4] = [
            (&[false], false),
            (&[true], true),
            (&[true, false], true),
            (&[false, true], true),
        ];

        for (commands, wants_new_key) in cases {
            let mut draft = draft(&scene);
            let asked_at = draft.now;
            for &new_key in commands {
                let wish = ForcedRenewal { asked_at, new_key };
                force(&mut draft, Some(scene.declaration()), wish);
            }

            assert!(draft.forced);
            assert_eq!(draft.wants_new_key, wants_new_key, "{commands:?}");
            assert_eq!(is_window_waived(&draft), wants_new_key, "{commands:?}");
        }
    }
}
