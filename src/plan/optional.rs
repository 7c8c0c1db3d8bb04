//! Which optional names an order leaves out, and when one that is missing is tried again.

use std::collections::BTreeMap;
use std::time::Duration;

use super::backoff::{DAY, HOUR, MINUTE, SECOND};
use super::{Declaration, Facts, Next, renewal};
use crate::model::{
    Draft, EventKind, Identifier, Issued, OmittedName, Problem, Record, Timestamp, Wait,
};

/// What the optional names allow an order to be.
#[derive(Debug, PartialEq, Eq)]
pub enum NameChoice<'a> {
    /// It leaves out these names, which may be none.
    Without(Vec<&'a Identifier>),
    /// It would take a name off a certificate that can still wait until then.
    NotBefore(Timestamp),
    /// There is no certificate, and none of its names can be validated.
    Nothing,
}

pub fn choose<'a>(facts: &Facts<'a>, declaration: &Declaration) -> NameChoice<'a> {
    let record = facts.record;
    let mut failing = Vec::new();
    for (name, omitted) in &record.omitted {
        if declaration.optional.contains(name) && is_failing(omitted, facts.now) {
            failing.push(name);
        }
    }
    if failing.is_empty() {
        return NameChoice::Without(failing);
    }

    if declaration
        .names()
        .iter()
        .all(|name| failing.contains(&name))
    {
        // An order needs a name, so one that has to be placed tries them all.
        if record.current.is_some() || record.forced {
            return NameChoice::Without(Vec::new());
        }
        return NameChoice::Nothing;
    }

    let Some(current) = record.usable() else {
        return NameChoice::Without(failing);
    };
    let is_certified = |name: &Identifier| current.request.names.contains(name);
    let drop_at = drop_at(declaration, record, current);
    let can_wait = !record.is_revoked() && drop_at > facts.now;
    if can_wait && failing.iter().any(|name| is_certified(name)) {
        if !record.forced {
            return NameChoice::NotBefore(drop_at);
        }
        // A forced renewal does not wait, but it is no reason to lose a name either.
        failing.retain(|name| !is_certified(name));
    }

    NameChoice::Without(failing)
}

/// The names that an order would leave out now.
pub fn omitted<'a>(facts: &Facts<'a>, declaration: &Declaration) -> Vec<&'a Identifier> {
    match choose(facts, declaration) {
        NameChoice::Without(names) => names,
        NameChoice::NotBefore(_) | NameChoice::Nothing => Vec::new(),
    }
}

/// The optional names that the current revision lacks.
pub fn missing<'a>(
    declaration: &'a Declaration,
    record: &'a Record,
) -> impl Iterator<Item = &'a Identifier> {
    let certified = record
        .current
        .as_ref()
        .map_or(&[][..], |current| &current.request.names);
    declaration
        .optional
        .iter()
        .filter(|name| !certified.contains(name))
}

/// Whether an order now would add a name, and lose none.
pub fn has_returned(facts: &Facts<'_>, declaration: &Declaration) -> bool {
    let record = facts.record;
    let may_pass = |name| {
        record
            .omitted
            .get(name)
            .is_none_or(|omitted| !is_failing(omitted, facts.now))
    };

    missing(declaration, record).any(may_pass)
        && !renewal::is_held(declaration, record)
        && matches!(choose(facts, declaration), NameChoice::Without(_))
}

/// When the first back-off after a refusal ends.
pub fn next_order(facts: &Facts<'_>) -> Option<Timestamp> {
    let omitted = facts.record.omitted.values();
    omitted
        .filter_map(|omitted| omitted.order?.end(facts.now))
        .min()
}

/// When our own test is due for a name that has failed it.
pub fn test_due(facts: &Facts<'_>) -> Next<()> {
    let Some(declaration) = facts.config_status.declaration() else {
        return Next::Nothing;
    };
    if facts.is_paused() {
        return Next::Nothing;
    }

    let mut next = Next::Nothing;
    for (name, omitted) in &facts.record.omitted {
        if let Some(interval) = omitted.test
            && declaration.optional.contains(name)
        {
            next = next.or(|| Next::when(facts.repeat_due(interval), || ()));
        }
    }
    next
}

/// The results of our own test. A name that could not be tested has none.
pub type TestResults = BTreeMap<Identifier, Result<(), Problem>>;

/// Stores the results of our own test of these optional names.
pub fn record_tests<'a>(
    draft: &mut Draft,
    names: impl IntoIterator<Item = &'a Identifier>,
    results: &TestResults,
) {
    for name in names {
        let earlier = draft.omitted.get(name);
        let error = match results.get(name) {
            Some(result) => result.as_ref().err().map(Problem::to_string),
            // The last result stands.
            None => earlier
                .filter(|earlier| earlier.test.is_some())
                .map(|earlier| earlier.error.clone()),
        };

        let omitted = match error {
            Some(error) => Some(after_failed_test(
                earlier,
                error,
                draft.lifetime(),
                draft.now,
            )),
            None => earlier.and_then(after_passed_test),
        };
        match omitted {
            Some(omitted) => omit(draft, name, omitted),
            None => drop(draft.omitted.remove(name)),
        }
    }
}

/// A name that the CA could not validate.
#[derive(Clone, Copy, Debug)]
pub struct FailedName<'a> {
    pub name: &'a Identifier,
    pub reason: &'a str,
}

/// What may have made a validation fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureOrigin {
    /// It lay in the name's DNS, or another name has just been validated.
    TheName,
    /// It may be an outage of this host.
    Unknown,
}

/// Those of the failed names that are to be left out. An outage of this host must not cost the
/// certificate a name that it has.
pub fn to_omit<'a>(
    declaration: &Declaration,
    record: &Record,
    failed: &[FailedName<'a>],
    origin: FailureOrigin,
) -> Vec<FailedName<'a>> {
    let is_new = |name| {
        record
            .usable()
            .is_some_and(|current| !current.request.names.contains(name))
    };
    let may_omit = |failed: &FailedName<'a>| {
        declaration.optional.contains(failed.name)
            && (origin == FailureOrigin::TheName || is_new(failed.name))
    };
    failed.iter().copied().filter(may_omit).collect()
}

/// Stores that the CA has refused these optional names.
pub fn record_refusals(draft: &mut Draft, refused: &[FailedName<'_>]) {
    for FailedName { name, reason } in refused {
        let error = format!("it failed validation: {reason}");
        let omitted = after_refusal(draft.omitted.get(*name), error, draft.lifetime(), draft.now);
        omit(draft, name, omitted);
    }
}

/// Whether the next order would not ask for any of these names again.
pub fn avoids(facts: &Facts<'_>, declaration: &Declaration, failed: &[FailedName<'_>]) -> bool {
    match choose(facts, declaration) {
        NameChoice::Without(omitted) => failed.iter().all(|failed| omitted.contains(&failed.name)),
        NameChoice::NotBefore(_) | NameChoice::Nothing => true,
    }
}

fn omit(draft: &mut Draft, name: &Identifier, omitted: OmittedName) {
    if !draft.omitted.contains_key(name) {
        let message = format!(
            "the optional name {name} cannot be validated: {}",
            omitted.error
        );
        draft.tell(EventKind::Attempt, message);
    }
    draft.omitted.insert(name.clone(), omitted);
}

/// Only the count of the CA's refusals is worth keeping.
fn after_passed_test(earlier: &OmittedName) -> Option<OmittedName> {
    if earlier.refusals == 0 {
        return None;
    }

    let mut omitted = earlier.clone();
    if omitted.test.take().is_some() {
        // Something has changed for the better, so the CA's last word no longer counts.
        omitted.order = None;
    }
    Some(omitted)
}

fn after_failed_test(
    earlier: Option<&OmittedName>,
    error: String,
    lifetime: Option<Duration>,
    now: Timestamp,
) -> OmittedName {
    let mut omitted = with_error(earlier, error, now);
    let interval = match lifetime {
        Some(lifetime) => (lifetime / 50).clamp(SECOND, HOUR / 2),
        None => (now.since(omitted.since) / 4).clamp(2 * SECOND, 10 * MINUTE),
    };

    omitted.test = Some(Wait::new(now, interval));
    omitted
}

/// The back-off starts above what a CA's hourly limit needs, and ends at a third of the lifetime.
fn after_refusal(
    earlier: Option<&OmittedName>,
    error: String,
    lifetime: Option<Duration>,
    now: Timestamp,
) -> OmittedName {
    let mut omitted = with_error(earlier, error, now);
    let first = lifetime.map_or(HOUR / 2, |lifetime| (lifetime / 2).min(HOUR));
    let longest = lifetime.map_or(DAY, |lifetime| (lifetime / 3).max(HOUR));
    let pause = first
        .saturating_mul(2u32.saturating_pow(omitted.refusals))
        .min(longest);

    omitted.refusals = omitted.refusals.saturating_add(1);
    omitted.order = Some(Wait::new(now, pause));
    omitted
}

fn with_error(earlier: Option<&OmittedName>, error: String, now: Timestamp) -> OmittedName {
    match earlier {
        Some(earlier) => OmittedName { error, ..*earlier },
        None => OmittedName {
            error,
            since: now,
            test: None,
            refusals: 0,
            order: None,
        },
    }
}

/// Whether it fails our own test, or the back-off after the CA's refusal is still running.
fn is_failing(omitted: &OmittedName, now: Timestamp) -> bool {
    omitted.test.is_some() || omitted.order.is_some_and(|wait| wait.end(now).is_some())
}

/// When the renewal can wait no longer: the CA's window ends, or a failure would be critical.
fn drop_at(declaration: &Declaration, record: &Record, current: &Issued) -> Timestamp {
    let declared_margin = renewal::critical_before(Some(declaration), current.lifetime());
    let default_margin = renewal::critical_before(None, current.lifetime());
    let critical_at = current.not_after - declared_margin.max(default_margin);

    match record.renewal_info.as_ref().and_then(|info| info.window) {
        Some(window) => critical_at.min(window.end),
        None => critical_at,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::tests::Scene;

    type Prepare = fn(&mut Scene);

    const NAMES: &[&str] = &["example.org", "www.example.org"];

    /// A certificate that has both its names, and the optional one of them.
    fn scene() -> (Scene, Identifier) {
        let scene = Scene::with_names(90 * DAY, NAMES, "optional = 'www.example.org'");
        let name = scene.declaration().optional.first().unwrap().clone();
        (scene, name)
    }

    fn test(scene: &mut Scene, name: &Identifier, result: Result<(), Problem>) {
        let results = TestResults::from([(name.clone(), result)]);
        scene.change(DAY, |draft| record_tests(draft, [name], &results));
    }

    #[test]
    fn a_failing_name_is_dropped_only_when_the_renewal_cannot_wait() {
        let (scene_now, name) = scene();
        let critical_at = scene_now.start + 76 * DAY;
        let cases: [(Prepare, u32, NameChoice<'_>); 5] = [
            (|_| (), 60, NameChoice::NotBefore(critical_at)),
            (|_| (), 76, NameChoice::Without(vec![&name])),
            (
                |scene| scene.record.forced = true,
                60,
                NameChoice::Without(vec![]),
            ),
            (Scene::revoke, 60, NameChoice::Without(vec![&name])),
            (
                |scene| scene.record.current = None,
                60,
                NameChoice::Without(vec![&name]),
            ),
        ];
        for (row, (prepare, day, expected)) in cases.into_iter().enumerate() {
            let (mut scene, name) = scene();
            test(&mut scene, &name, Err(Problem::new("NXDOMAIN")));
            prepare(&mut scene);

            assert_eq!(
                choose(&scene.facts(day * DAY), scene.declaration()),
                expected,
                "row {row}"
            );
        }
    }

    #[test]
    fn a_refusal_counts_until_our_own_test_shows_a_change() {
        let (mut scene, name) = scene();
        let refused = [FailedName {
            name: &name,
            reason: "no route",
        }];
        scene.change(DAY, |draft| record_refusals(draft, &refused));

        test(&mut scene, &name, Ok(()));
        assert_eq!(
            next_order(&scene.facts(DAY)),
            Some(scene.start + DAY + HOUR)
        );

        test(&mut scene, &name, Err(Problem::new("NXDOMAIN")));
        test(&mut scene, &name, Ok(()));
        assert_eq!(next_order(&scene.facts(DAY)), None);
    }

    #[test]
    fn an_outage_of_this_host_costs_no_certified_name() {
        let (scene, name) = scene();
        let failed = [FailedName {
            name: &name,
            reason: "no route",
        }];
        for (origin, count) in [(FailureOrigin::Unknown, 0), (FailureOrigin::TheName, 1)] {
            assert_eq!(
                to_omit(scene.declaration(), &scene.record, &failed, origin).len(),
                count
            );
        }
    }
}
