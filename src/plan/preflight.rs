//! When a certificate's next renewal is checked, and which findings count against it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::model::preflight::{Preflight, Refusal, Risk};
use crate::model::{Fingerprint, Issued, Record, Timestamp, Wait};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Right after an issuance, which has just shown that all else works: only what this host sees of its names.
    Baseline,
    Full {
        writes_dns: bool,
    },
}

/// What one check found. Its key names the check, and the name that it is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Observed {
    Passed(Weight),
    /// It was not tried, so the last result stands.
    Skipped,
    Failed {
        message: String,
        fix: String,
        weight: Weight,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weight {
    /// A host may not reach its own address, or see an inner view of DNS. So it counts only against the baseline.
    Relative,
    Certain,
}

/// What a round of checks was made for.
pub struct Round<'a> {
    pub current: &'a Issued,
    pub settings: Fingerprint,
    pub depth: Depth,
    /// Whether all checks ended in time.
    pub is_complete: bool,
    pub now: Timestamp,
    /// The host's own number. With it, a host's certificates come due together, and hosts do not.
    pub phase: u64,
}

/// When the next check is due; `None` for now.
pub fn due_at(
    record: &Record,
    current: &Issued,
    settings: Fingerprint,
    now: Timestamp,
) -> Option<Timestamp> {
    let is_up_to_date = |it: &&Preflight| it.settings == settings && it.checked == current.revision;
    record
        .preflight
        .as_deref()
        .filter(is_up_to_date)?
        .pause?
        .end(now)
}

pub fn depth(earlier: &Preflight, current: &Issued, now: Timestamp) -> Depth {
    let lifetime = lifetime(current);
    let is_fresh = !current.adopted
        && now.since(current.obtained_at) < (lifetime / 16).min(HOUR).max(5 * SECOND);
    if is_fresh && earlier.checked != current.revision && earlier.risks.is_empty() {
        return Depth::Baseline;
    }
    let last_write = earlier
        .wrote_dns_at
        .into_iter()
        .chain((!current.adopted).then_some(current.obtained_at))
        .max();
    let is_due = last_write.is_none_or(|last| now.since(last) + routine(lifetime) > lifetime / 16);
    Depth::Full {
        writes_dns: is_due || earlier.risks.keys().any(|key| key.starts_with("dns-01")),
    }
}

pub fn judge(
    earlier: &Preflight,
    observed: &BTreeMap<String, Observed>,
    round: &Round<'_>,
) -> Preflight {
    let Round {
        current,
        settings,
        now,
        ..
    } = *round;
    let mut next = Preflight {
        settings,
        checked: current.revision,
        ..earlier.clone()
    };
    if earlier.revision != current.revision {
        take_baseline(&mut next, observed, round);
    }
    let is_edited = earlier.settings != settings;
    let counts = |key: &String, weight| match weight {
        Weight::Relative => next.baseline.binary_search(key).is_ok(),
        Weight::Certain => true,
    };
    let (mut risks, mut blind) = (BTreeMap::new(), Vec::new());
    for (key, result) in observed {
        let known = earlier.risks.get(key);
        match result {
            Observed::Passed(_) => {}
            Observed::Skipped => risks.extend(known.map(|risk| (key.clone(), risk.clone()))),
            Observed::Failed { weight, .. } if !counts(key, *weight) => blind.push(key.clone()),
            Observed::Failed {
                message,
                fix,
                weight,
            } => {
                // What an edit or an import has left wrong is no glitch.
                let is_confirmed = known.is_some() || (is_edited && *weight == Weight::Certain);
                let since = known.map_or(now, |risk| risk.since);
                risks.insert(
                    key.clone(),
                    Risk {
                        message: message.clone(),
                        fix: fix.clone(),
                        since,
                        is_confirmed,
                    },
                );
            }
        }
    }
    if !round.is_complete {
        let unasked = earlier
            .risks
            .iter()
            .filter(|(key, _)| !observed.contains_key(*key));
        risks.extend(unasked.map(|(key, risk)| (key.clone(), risk.clone())));
    }
    if round.depth == (Depth::Full { writes_dns: true }) {
        next.wrote_dns_at = Some(now);
    }
    next.refusal = next
        .refusal
        .filter(|refusal| refusal.revision > current.revision);
    next.pause = Some(pause(&risks, round));
    blind.shrink_to_fit();
    Preflight {
        risks,
        blind,
        ..next
    }
}

/// A CA that has reused its authorizations has shown nothing, so the old baseline stays.
fn take_baseline(next: &mut Preflight, observed: &BTreeMap<String, Observed>, round: &Round<'_>) {
    if std::mem::take(&mut next.has_validated) {
        next.baseline.clear();
    }
    let passed = observed
        .iter()
        .filter(|(_, result)| **result == Observed::Passed(Weight::Relative));
    let keys: BTreeSet<_> = next
        .baseline
        .drain(..)
        .chain(passed.map(|(key, _)| key.clone()))
        .collect();
    next.baseline = keys.into_iter().collect();
    if round.is_complete {
        next.revision = round.current.revision;
    }
}

/// A routine check and the one that confirms it fit into a tenth of the lifetime.
fn pause(risks: &BTreeMap<String, Risk>, round: &Round<'_>) -> Wait {
    let (lifetime, now) = (lifetime(round.current), round.now);
    if !risks.is_empty() || !round.is_complete {
        let most = if risks.values().all(|risk| risk.is_confirmed) {
            HOUR / 2
        } else {
            HOUR / 12
        };
        return Wait::new(now, (lifetime / 50).clamp(SECOND / 2, most));
    }
    let longest = routine(lifetime);
    let grid = (longest / 4).as_millis() as u64;
    let end = (now + longest).since(Timestamp::default()).as_millis() as u64;
    Wait::new(
        now,
        longest - Duration::from_millis((end + round.phase % grid) % grid),
    )
}

/// For how long our own failing test keeps the CA from trying. Three tries an hour are within every CA's limit.
pub fn holds_until(refusal: &Refusal, lifetime: Option<Duration>) -> Timestamp {
    refusal.at + lifetime.map_or(HOUR / 3, |lifetime| (lifetime / 30).min(HOUR / 3))
}

fn routine(lifetime: Duration) -> Duration {
    (lifetime / 16).clamp(SECOND, 12 * HOUR)
}

fn lifetime(current: &Issued) -> Duration {
    current.not_after.since(current.not_before)
}
