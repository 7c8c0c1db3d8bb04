//! Holding an order back while our own test fails as the CA's last validation did. That spares the
//! CA's limit on failed validations.

use std::time::Duration;

use super::HOUR;
use crate::model::preflight::{FailedValidation, Symptom};
use crate::model::{
    CertificateName, Draft, EventKind, Fingerprint, Outdated, Problem, Record, Timestamp, Wait,
};
use crate::plan::PlanOptions;

/// Our own test costs the CA nothing, so it is repeated this soon.
const RETEST_PAUSE: Duration = Duration::from_secs(10);

pub struct HoldFacts<'a> {
    pub name: &'a CertificateName,
    pub record: &'a Record,
    /// The declaration's settings.
    pub settings: Fingerprint,
    /// The config's `preflight`.
    pub is_enabled: bool,
    pub has_fallback_issuer: bool,
    pub options: PlanOptions,
    pub now: Timestamp,
}

/// A retry that is tested on this host first.
pub struct Retest<'a> {
    facts: &'a HoldFacts<'a>,
    refusal: &'a FailedValidation,
    blind_checks: &'a [String],
    /// From then on the CA is asked, whatever our own test says.
    until: Timestamp,
}

/// An error of our own test of a name.
pub struct TestFailure {
    /// See `Check::key`.
    pub key: String,
    pub symptom: Symptom,
    pub problem: Problem,
}

/// The decision to put the order off.
pub struct Hold {
    error: String,
    wait: Wait,
    settings: Fingerprint,
}

pub fn record_refusal(record: &mut Record, refusal: &FailedValidation) {
    record.preflight.get_or_insert_default().refusal = Some(refusal.clone());
}

/// `None` if the order goes to the CA untested.
pub fn retest<'a>(facts: &'a HoldFacts<'a>) -> Option<Retest<'a>> {
    if !facts.is_enabled || facts.has_fallback_issuer || facts.options.ignore_budget {
        return None;
    }

    let record = facts.record;
    let is_retry = record.failure.is_some() && record.attempt.is_none();
    let preflight = record.preflight.as_deref()?;
    let refusal = preflight.refusal.as_ref()?;
    if !is_retry || refusal.revision != record.counter.next() {
        return None;
    }

    // A refusal that lies in the future means that the clock was set back.
    let until = refusal.at + longest_hold(record.lifetime());
    if !(refusal.at..until).contains(&facts.now) {
        return None;
    }

    Some(Retest {
        facts,
        refusal,
        blind_checks: &preflight.blind,
        until,
    })
}

/// Three tries an hour are within every CA's limit.
fn longest_hold(lifetime: Option<Duration>) -> Duration {
    lifetime.map_or(HOUR / 3, |lifetime| (lifetime / 30).min(HOUR / 3))
}

impl Retest<'_> {
    /// `None` unless a check that can tell from this host has failed in the same way as the CA.
    pub fn judge(&self, failures: &[TestFailure]) -> Option<Hold> {
        let Self {
            facts,
            refusal,
            until,
            ..
        } = self;
        let failure = failures.iter().find(|failure| {
            failure.symptom == refusal.symptom && !self.blind_checks.contains(&failure.key)
        })?;

        let error = format!(
            "not sent to the CA again, because our own test fails as the CA's did at {}: {}. The \
             CA tries again after {until} in any case, or now with `certkeeper renew \
             --ignore-budget {}`. It said: {}",
            refusal.at, failure.problem, facts.name, refusal.error
        );
        Some(Hold {
            error,
            wait: Wait::new(facts.now, RETEST_PAUSE.min(until.since(facts.now))),
            settings: facts.settings,
        })
    }
}

/// Puts off the next try after a failure, and counts no new failure.
pub fn record_hold(draft: &mut Draft, hold: &Hold) -> Result<(), Outdated> {
    let retry = &mut draft.failure.as_mut().ok_or(Outdated)?.retry;
    retry.wait = hold.wait;
    retry.inputs = hold.settings;

    if retry.error != hold.error {
        retry.error.clone_from(&hold.error);
        draft.tell(EventKind::Error, &hold.error);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Revision;
    use crate::plan::tests::{DAY, Scene};

    const MINUTE: Duration = Duration::from_secs(60);

    /// The CA could not connect, an hour after the issuance.
    fn refused() -> Scene {
        let mut scene = Scene::new(90 * DAY, "");
        scene.fail(HOUR);
        let refusal = FailedValidation {
            at: scene.start + HOUR,
            revision: Revision(2),
            symptom: Symptom::NoConnection,
            error: "timeout".into(),
        };
        record_refusal(&mut scene.record, &refusal);
        scene
    }

    fn facts(scene: &Scene) -> HoldFacts<'_> {
        HoldFacts {
            name: &scene.name,
            record: &scene.record,
            settings: scene.declaration().settings,
            is_enabled: true,
            has_fallback_issuer: false,
            options: PlanOptions::default(),
            now: scene.start + HOUR + MINUTE,
        }
    }

    fn hold(scene: &Scene, key: &str, symptom: Symptom) -> Option<Hold> {
        let failure = TestFailure {
            key: key.into(),
            symptom,
            problem: Problem::new("it fails").with_fix("mend it"),
        };
        retest(&facts(scene))?.judge(&[failure])
    }

    #[test]
    fn a_retry_is_tested_first_only_for_a_while_and_with_no_other_way_out() {
        type Edit = fn(&mut HoldFacts<'_>);
        let cases: [(&str, Edit, bool); 6] = [
            ("a plain retry", |_| (), true),
            ("turned off", |facts| facts.is_enabled = false, false),
            (
                "a fallback",
                |facts| facts.has_fallback_issuer = true,
                false,
            ),
            (
                "--ignore-budget",
                |facts| facts.options.ignore_budget = true,
                false,
            ),
            (
                "20 minutes later",
                |facts| facts.now = facts.now + 19 * MINUTE,
                false,
            ),
            (
                "a clock set back",
                |facts| facts.now = Timestamp::default(),
                false,
            ),
        ];
        let scene = refused();
        for (case, edit, expected) in cases {
            let mut facts = facts(&scene);
            edit(&mut facts);
            assert_eq!(retest(&facts).is_some(), expected, "{case}");
        }
    }

    #[test]
    fn only_a_retry_of_the_refused_revision_is_tested() {
        let edits: [fn(&mut Scene); 4] = [
            |scene| scene.record.failure = None,
            |scene| scene.record.preflight = None,
            |scene| scene.record.counter = Revision(2),
            |scene| scene.record.attempt = Some(scene.attempt().into()),
        ];
        for (case, edit) in edits.into_iter().enumerate() {
            let mut scene = refused();
            edit(&mut scene);
            assert!(retest(&facts(&scene)).is_none(), "case {case}");
        }
    }

    #[test]
    fn only_the_same_symptom_from_a_check_that_can_tell_holds_the_order() {
        let mut scene = refused();
        scene.record.preflight.as_mut().unwrap().blind = vec!["http-01 b.test".into()];

        let cases = [
            ("http-01 a.test", Symptom::NoConnection, true),
            ("http-01 a.test", Symptom::WrongAnswer, false),
            ("http-01 b.test", Symptom::NoConnection, false),
        ];
        for (key, symptom, expected) in cases {
            assert_eq!(
                hold(&scene, key, symptom).is_some(),
                expected,
                "{key} {symptom:?}"
            );
        }
    }

    #[test]
    fn a_hold_is_reported_once_and_is_no_new_failure() {
        let mut scene = refused();
        let hold = hold(&scene, "http-01 a.test", Symptom::NoConnection).unwrap();

        for expected_events in [1, 0] {
            let events = scene.change(HOUR, |draft| {
                record_hold(draft, &hold).unwrap();
                draft.new_events().len()
            });
            assert_eq!(events, expected_events);
        }
        let retry = &scene.record.failure.as_ref().unwrap().retry;
        assert_eq!(retry.count, 1);
        assert_eq!(retry.wait.until.since(retry.wait.since), RETEST_PAUSE);

        scene.record.failure = None;
        assert_eq!(
            scene.change(HOUR, |draft| record_hold(draft, &hold)),
            Err(Outdated)
        );
    }
}
