//! The rollover of a local issuer's own root.

pub mod given;

use std::time::Duration;

use super::Next;
use crate::model::Timestamp;

/// The shortest pause between two looks at whether the bundle is delivered.
const SHORTEST_RECHECK: Duration = Duration::from_millis(200);

/// One generation of the root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generation {
    pub number: u64,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RootStep {
    /// Make the next root, and add it to the trust bundle.
    Introduce,
    /// Sign with this one from now on.
    Activate(u64),
}

/// What the rollover goes by.
pub struct RootFacts<'a> {
    /// The roots that have not expired, oldest first. No leaf outlives its root, so none needs
    /// the others.
    pub roots: &'a [Generation],
    /// The number of the root that signs.
    pub active: Option<u64>,
    pub leaf_lifetime: Duration,
    /// Whether every certificate has had the present bundle.
    pub is_delivered: bool,
    pub now: Timestamp,
}

pub fn next(facts: &RootFacts<'_>) -> Next<RootStep> {
    let Some(signer) = facts.valid().find(|root| Some(root.number) == facts.active) else {
        return Next::Do(match facts.valid().next() {
            Some(oldest) => RootStep::Activate(oldest.number),
            None => RootStep::Introduce,
        });
    };

    // A root has to leave the bundle when it expires.
    let first_end = facts.roots.iter().map(|root| root.not_after).min();
    rollover(facts, signer).or(|| first_end.map_or(Next::Nothing, Next::At))
}

/// Whether a rotation that has `taken` these steps would go on for ever with this one. It needs at
/// most two new roots, a signer and its successor, unless each is due as soon as it is made.
pub fn is_futile(step: RootStep, taken: &[RootStep]) -> bool {
    let repeats = taken.iter().filter(|earlier| **earlier == step).count();
    match step {
        RootStep::Introduce => repeats >= 2,
        RootStep::Activate(_) => repeats >= 1,
    }
}

/// The successor joins the bundle about halfway through a root's life, and takes over as late as it
/// can: hosts that got the bundle by hand have all that time to get it again.
fn rollover(facts: &RootFacts<'_>, signer: &Generation) -> Next<RootStep> {
    let leaf = facts.leaf_lifetime;
    let spare = signer
        .not_after
        .since(signer.not_before)
        .saturating_sub(leaf);

    let Some(successor) = facts.valid().find(|root| root.number > signer.number) else {
        let introduce_at = signer.not_after - (leaf + spare / 2);
        if introduce_at > facts.now {
            return Next::At(introduce_at);
        }
        return Next::Do(RootStep::Introduce);
    };

    let activate_at = signer.not_after - (leaf + spare / 10);
    if activate_at > facts.now {
        return Next::At(activate_at);
    }

    // The wait for the delivery has an end: one service that cannot be reloaded must not leave all
    // the others with expired certificates.
    let last_moment = signer.not_after - leaf / 10;
    if !facts.is_delivered && last_moment > facts.now {
        let recheck_at = facts.now + (leaf / 20).max(SHORTEST_RECHECK);
        return Next::At(recheck_at.min(last_moment));
    }

    Next::Do(RootStep::Activate(successor.number))
}

impl RootFacts<'_> {
    fn valid(&self) -> impl Iterator<Item = &Generation> {
        self.roots
            .iter()
            .filter(|root| !root.not_before.is_ahead_of(self.now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::tests::DAY;

    fn day(number: u32) -> Timestamp {
        Timestamp::from_seconds(1_800_000_000) + number * DAY
    }

    #[test]
    fn a_new_root_signs_only_once_it_is_delivered_or_nothing_else_is_left() {
        let old = Generation {
            number: 1,
            not_before: day(0),
            not_after: day(110),
        };
        let new = Generation {
            number: 2,
            not_before: day(50),
            not_after: day(160),
        };
        // The roots, the active one, the day, whether the bundle is delivered, and the step.
        let cases = [
            (vec![], 1, 0, true, Next::Do(RootStep::Introduce)),
            (vec![old], 1, 1, true, Next::At(day(50))),
            (vec![old], 1, 50, true, Next::Do(RootStep::Introduce)),
            (vec![old, new], 1, 50, true, Next::At(day(90))),
            (vec![old, new], 1, 90, true, Next::Do(RootStep::Activate(2))),
            (vec![old, new], 1, 100, false, Next::At(day(100) + DAY / 2)),
            (
                vec![old, new],
                1,
                109,
                false,
                Next::Do(RootStep::Activate(2)),
            ),
            (vec![old, new], 2, 95, true, Next::At(day(100))),
            (vec![new], 1, 110, false, Next::Do(RootStep::Activate(2))),
        ];
        for (roots, active, today, is_delivered, expected) in cases {
            let facts = RootFacts {
                roots: &roots,
                active: Some(active),
                leaf_lifetime: 10 * DAY,
                is_delivered,
                now: day(today),
            };
            assert_eq!(next(&facts), expected, "day {today}");
        }
    }
}
