//! Whether a certificate needs a new revision, why, and from when.

use super::chain;
use crate::model::{ExternalFiles, Issued, Record, ReissueReason};
use crate::plan::optional::NameChoice;
use crate::plan::{Declaration, Due, Facts, Source, optional, renewal};

const FORCED: &str = "a renewal was forced";
const FILES_CHANGED: &str = "its given files have changed";
const ROLLBACK_ENDED: &str = "its rollback has ended";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Need {
    /// Its time may lie in the past.
    pub due: Due,
    pub reason: &'static str,
    /// How many early renewals in a row there will have been with this one.
    pub early: u32,
    /// Whether the current certificate is fine until it expires.
    pub is_renewal: bool,
}

impl Need {
    fn replacement(reason: &'static str) -> Self {
        Self {
            is_renewal: false,
            ..Self::renewal(Due::Now, reason)
        }
    }

    fn renewal(due: Due, reason: &'static str) -> Self {
        Self {
            due,
            reason,
            early: 0,
            is_renewal: true,
        }
    }
}

/// The need for the next revision. It is put off while an order would drop an optional name too
/// early, or could have no name at all.
pub fn need(facts: &Facts<'_>, declaration: &Declaration) -> Need {
    let mut need = match &facts.record.current {
        None => Need::replacement("there is none yet"),
        Some(current) => match defect(facts, declaration, current) {
            Some(reason) => Need::replacement(reason),
            None => renewal_need(facts, declaration, current),
        },
    };

    let earliest = match optional::choose(facts, declaration) {
        NameChoice::Without(_) => Due::Now,
        NameChoice::NotBefore(time) => Due::At(time),
        NameChoice::Nothing => Due::Never,
    };
    need.due = need.due.max(earliest);
    need
}

/// Like `need`, but also for an order that only adds an optional name. Nothing is wrong while that
/// one is late.
pub fn due(facts: &Facts<'_>, declaration: &Declaration) -> Need {
    let need = need(facts, declaration);
    if !need.due.is_reached(facts.now) && optional::has_returned(facts, declaration) {
        return Need::renewal(Due::Now, "an optional name can be added");
    }

    need
}

/// Why the current revision has to be replaced now. The first check that fires gives the reason.
fn defect(facts: &Facts<'_>, declaration: &Declaration, current: &Issued) -> Option<&'static str> {
    let record = facts.record;
    match record.reissue_reason {
        Some(ReissueReason::KeyLost) => return Some("its private key is lost"),
        Some(ReissueReason::RootLost) => {
            return Some("the root that signed it is no longer its issuer's");
        }
        None => {}
    }
    if facts.revocations.has_current(record) {
        return Some("it is revoked");
    }
    if let Some(difference) = declaration.difference(&current.directory, &current.request)
        && !renewal::is_held(declaration, record)
    {
        return Some(difference);
    }

    None
}

fn renewal_need(facts: &Facts<'_>, declaration: &Declaration, current: &Issued) -> Need {
    let record = facts.record;
    let is_held = || renewal::is_held(declaration, record);
    if declaration.receives() {
        let due = if record.forced { Due::Now } else { Due::Never };
        return Need::renewal(due, FORCED);
    }
    if declaration.is_external {
        return external_need(declaration, record, current);
    }
    if matches!(record.external, Some(ExternalFiles::New(_))) && !is_held() {
        return Need::renewal(Due::Now, FILES_CHANGED);
    }
    // A CA would only issue the like again, but a local issuer goes by this host's clock.
    if current.not_before.is_ahead_of(facts.now) && declaration.sources.iter().all(Source::is_local)
    {
        return Need::replacement("it was signed while the clock was ahead, and is not valid yet");
    }

    let by_leaf = renewal::schedule(declaration, record, current, facts.now);
    let scheduled = chain::renewal(declaration, record, current)
        .filter(|by_chain| by_chain.at < by_leaf.at)
        .unwrap_or(by_leaf);
    if scheduled.at > facts.now {
        if record.forced {
            return Need::renewal(Due::Now, FORCED);
        }
        let has_fleet_begun = record
            .fleet
            .as_ref()
            .is_some_and(|fleet| fleet.attempt.is_some());
        // That attempt may only be to add an optional name, which this host would leave out again.
        let may_only_add_a_name = optional::missing(declaration, record).next().is_some();
        if has_fleet_begun && !may_only_add_a_name && !is_held() {
            return Need::renewal(Due::Now, "another host has begun its renewal");
        }
    }

    Need {
        early: scheduled.early,
        ..Need::renewal(Due::At(scheduled.at), scheduled.reason)
    }
}

/// A rollback keeps out only the pair that it has taken out of use.
fn external_need(declaration: &Declaration, record: &Record, current: &Issued) -> Need {
    match record.external {
        Some(ExternalFiles::New(_)) => Need::renewal(Due::Now, FILES_CHANGED),
        Some(ExternalFiles::RolledBack) if record.forced => Need::renewal(Due::Now, FORCED),
        Some(ExternalFiles::RolledBack) if renewal::is_held(declaration, record) => {
            Need::renewal(Due::At(renewal::end_of_hold(current)), ROLLBACK_ENDED)
        }
        Some(ExternalFiles::RolledBack) => Need::renewal(Due::Now, ROLLBACK_ENDED),
        Some(ExternalFiles::Unfit(_)) | None => Need::renewal(Due::Never, FILES_CHANGED),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::tests::{DAY, Scene};

    type Prepare = fn(&mut Scene);

    #[test]
    fn each_cause_makes_a_revision_due_at_once() {
        let cases: [(Prepare, &str); 6] = [
            (|scene| scene.record.current = None, "there is none yet"),
            (
                |scene| scene.record.reissue_reason = Some(ReissueReason::KeyLost),
                "its private key is lost",
            ),
            (Scene::revoke, "it is revoked"),
            (
                |scene| scene.current().request.names.clear(),
                "the names changed",
            ),
            (
                |scene| scene.current().directory.clear(),
                "the issuer changed",
            ),
            (|scene| scene.record.forced = true, FORCED),
        ];
        for (prepare, reason) in cases {
            let mut scene = Scene::new(90 * DAY, "");
            prepare(&mut scene);

            let need = need(&scene.facts(DAY), scene.declaration());
            assert_eq!(need.due, Due::Now, "{reason}");
            assert_eq!(need.reason, reason);
            assert_eq!(need.is_renewal, reason == FORCED);
        }
    }

    #[test]
    fn adding_a_preferred_profile_changes_no_need() {
        let mut scene = Scene::new(90 * DAY, "");
        scene.config_status = Scene::new(90 * DAY, "preferred_profile = 'short'").config_status;

        let need = need(&scene.facts(DAY), scene.declaration());
        assert_eq!(need.due, Due::At(scene.start + 60 * DAY));
    }
}
