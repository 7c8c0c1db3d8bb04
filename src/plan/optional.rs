//! Which optional names an order leaves out, and when one that is missing is tried again.

use std::time::Duration;

use super::{Declaration, Facts, Next, renewal};
use crate::model::extras::OmittedName;
use crate::model::{Identifier, Issued, Record, Timestamp, Wait};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

#[derive(Debug, PartialEq, Eq)]
pub enum Choice<'a> {
    Without(Vec<&'a Identifier>),
    /// An order would take a name off a certificate that can still wait until then.
    NotBefore(Timestamp),
    /// There is no certificate, and none of its names can be validated.
    Nothing,
}

pub fn choose<'a>(facts: &Facts<'a>, declaration: &Declaration) -> Choice<'a> {
    let (record, now) = (facts.record, facts.now);
    let absent = record
        .omitted
        .iter()
        .filter(|(name, it)| declaration.optional.contains(*name) && is_out(it, now));
    let mut absent: Vec<_> = absent.map(|(name, _)| name).collect();
    if absent.is_empty() {
        return Choice::Without(absent);
    }
    let kept = record
        .usable()
        .filter(|_| !record.is_revoked())
        .map(|current| (current, drop_at(declaration, record, current)));
    match kept.filter(|(current, at)| {
        *at > now
            && absent
                .iter()
                .any(|name| current.request.names.contains(name))
    }) {
        _ if declaration
            .names()
            .iter()
            .all(|name| absent.contains(&name)) =>
        {
            match record.current.is_some() || record.forced {
                true => absent.clear(),
                false => return Choice::Nothing,
            }
        }
        Some((current, _)) if record.forced => {
            absent.retain(|name| !current.request.names.contains(name))
        }
        Some((_, at)) => return Choice::NotBefore(at),
        None => {}
    }
    Choice::Without(absent)
}

pub fn omitted<'a>(facts: &Facts<'a>, declaration: &Declaration) -> Vec<&'a Identifier> {
    if let Choice::Without(names) = choose(facts, declaration) {
        names
    } else {
        Vec::new()
    }
}

/// The optional names that the current revision lacks.
pub fn missing<'a>(
    declaration: &'a Declaration,
    record: &'a Record,
) -> impl Iterator<Item = &'a Identifier> {
    declaration.optional.iter().filter(|name| {
        record
            .current
            .as_ref()
            .is_none_or(|it| !it.request.names.contains(name))
    })
}

/// Whether an order now would add a name, and lose none.
pub fn has_returned(facts: &Facts<'_>, declaration: &Declaration) -> bool {
    let is_in = |name| {
        facts
            .record
            .omitted
            .get(name)
            .is_none_or(|absence| !is_out(absence, facts.now))
    };
    missing(declaration, facts.record).any(is_in)
        && !renewal::is_held(declaration, facts.record)
        && matches!(choose(facts, declaration), Choice::Without(_))
}

/// When the first back-off after a refusal ends.
pub fn next_order(facts: &Facts<'_>) -> Option<Timestamp> {
    facts
        .record
        .omitted
        .values()
        .filter_map(|absence| absence.order?.end(facts.now))
        .min()
}

/// When our own test is due for a name that has failed it.
pub fn test_due(facts: &Facts<'_>) -> Next<()> {
    let Some(declaration) = facts
        .config_status
        .declaration()
        .filter(|_| facts.pause().is_none())
    else {
        return Next::Nothing;
    };
    let absences = facts
        .record
        .omitted
        .iter()
        .filter(|(name, _)| declaration.optional.contains(*name));
    absences
        .filter_map(|(_, absence)| absence.test)
        .fold(Next::Nothing, |next, wait| {
            next.or(|| facts.after_pause(wait))
        })
}

/// After our own test. `error` is why it failed.
pub fn tested(
    earlier: Option<&OmittedName>,
    error: Option<&str>,
    lifetime: Option<Duration>,
    now: Timestamp,
) -> Option<OmittedName> {
    let Some(error) = error else {
        // Something has changed for the better, so the CA's last word no longer counts.
        let earlier = earlier.filter(|earlier| earlier.refusals > 0)?;
        return Some(OmittedName {
            test: None,
            order: earlier.order.filter(|_| earlier.test.is_none()),
            ..earlier.clone()
        });
    };
    let since = earlier.map_or(now, |earlier| earlier.since);
    let pause = lifetime.map_or((now.since(since) / 4).clamp(2 * SECOND, HOUR / 6), |life| {
        (life / 50).clamp(SECOND, HOUR / 2)
    });
    let (refusals, order) = earlier.map_or((0, None), |earlier| (earlier.refusals, earlier.order));
    Some(OmittedName {
        error: error.into(),
        since,
        test: Some(Wait::new(now, pause)),
        refusals,
        order,
    })
}

/// After a failed validation. The back-off starts above what a CA's hourly limit needs, and ends at a third of a life.
pub fn refused(
    earlier: Option<&OmittedName>,
    error: &str,
    lifetime: Option<Duration>,
    now: Timestamp,
) -> OmittedName {
    let (since, test, count) = earlier.map_or((now, None, 0), |earlier| {
        (earlier.since, earlier.test, earlier.refusals)
    });
    let (first, longest) = lifetime.map_or((HOUR / 2, 24 * HOUR), |life| {
        ((life / 2).min(HOUR), (life / 3).max(HOUR))
    });
    let pause = first
        .saturating_mul(2u32.saturating_pow(count))
        .min(longest);
    OmittedName {
        error: error.into(),
        since,
        test,
        refusals: count.saturating_add(1),
        order: Some(Wait::new(now, pause)),
    }
}

fn is_out(absence: &OmittedName, now: Timestamp) -> bool {
    absence.test.is_some() || absence.order.is_some_and(|wait| wait.end(now).is_some())
}

/// When the renewal can wait no longer: a failure would then be critical.
fn drop_at(declaration: &Declaration, record: &Record, current: &Issued) -> Timestamp {
    let margins =
        [Some(declaration), None].map(|it| renewal::critical_before(it, current.lifetime()));
    let window = record
        .renewal_info
        .as_ref()
        .and_then(|advice| advice.window);
    margins
        .into_iter()
        .map(|margin| current.not_after - margin)
        .chain(window.map(|it| it.end))
        .min()
        .unwrap_or_default()
}
