//! The rollover of a local issuer's own root.

use std::time::Duration;

use super::Next;
use crate::model::Timestamp;

/// One generation of the root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generation {
    pub number: u64,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Make the next root, and add it to the trust bundle.
    Introduce,
    /// Sign with this one from now on.
    Activate(u64),
    /// Take this one out of the bundle. No leaf outlives its root, so none needs it.
    Drop(u64),
}

/// `roots` is in order of age. `is_delivered` tells whether every certificate has had the present bundle.
///
/// The successor joins the bundle about halfway through a root's life, and takes over as late as it can:
/// hosts that got the bundle by hand have all that time to get it again.
pub fn next(
    roots: &[Generation],
    active: Option<u64>,
    leaf: Duration,
    now: Timestamp,
    is_delivered: impl FnOnce() -> bool,
) -> Next<Step> {
    let valid = || {
        roots
            .iter()
            .filter(|root| root.not_after > now && !root.not_before.is_ahead_of(now))
    };
    let Some(signer) = valid().find(|root| Some(root.number) == active) else {
        return Next::Do(
            valid()
                .next()
                .map_or(Step::Introduce, |root| Step::Activate(root.number)),
        );
    };
    if let Some(expired) = roots.iter().find(|root| root.not_after <= now) {
        return Next::Do(Step::Drop(expired.number));
    }

    let spare = signer
        .not_after
        .since(signer.not_before)
        .saturating_sub(leaf);
    let left = |span: Duration| Some(signer.not_after - span).filter(|at| *at > now);
    let rollover = match valid().find(|root| root.number > signer.number) {
        None => Next::after(left(leaf + spare / 2), || Step::Introduce),
        // One service that cannot be reloaded must not leave all the others with expired certificates.
        Some(successor) => match (left(leaf + spare / 10), left(leaf / 10)) {
            (Some(at), _) => Next::At(at),
            (None, Some(last)) if !is_delivered() => {
                Next::At(last.min(now + (leaf / 20).max(Duration::from_millis(200))))
            }
            _ => Next::Do(Step::Activate(successor.number)),
        },
    };
    rollover.or(|| {
        roots
            .iter()
            .map(|root| root.not_after)
            .min()
            .map_or(Next::Nothing, Next::At)
    })
}
