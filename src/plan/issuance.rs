//! Whether a certificate must be issued, from whom, and what becomes of an attempt that is open.

use super::backoff::CLEANUP_TRIES;
use super::budget::Blocker;
use super::optional::Choice;
use super::{ConfigStatus, Declaration, Facts, Next, Source, budget, delivery, optional, renewal};
use crate::model::extras::ExternalFiles;
use crate::model::{
    Attempt, ChallengeResponse, Fingerprint, Issued, Published, ReissueReason, Removal, RetryState,
    Revision, Timestamp,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Open the attempt at `revision` with the issuer at this place in the declaration.
    Open {
        revision: Revision,
        source: usize,
        need: Need,
    },
    /// Take the open attempt as far as it goes.
    Continue {
        source: usize,
    },
    Abandon {
        reason: String,
    },
    Withdraw(Vec<ChallengeResponse>),
    /// Nothing needs issuing any more, so an old failure no longer counts.
    DropFailure,
    Remove(Removal),
}

/// Why a new revision is needed, and from when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Need {
    pub at: Timestamp,
    pub reason: &'static str,
    pub early: u32,
    /// Whether the current certificate is fine until it expires.
    pub is_renewal: bool,
}

pub fn next(facts: &Facts<'_>) -> Next<Step> {
    if let Some(until) = facts
        .pause()
        .filter(|_| facts.record.owned.removal.is_none())
    {
        return withdrawal(facts).or(|| until.map_or(Next::Nothing, Next::At));
    }
    if let Some(reason) = facts
        .record
        .attempt
        .as_ref()
        .and_then(|attempt| obsolete(facts, attempt))
    {
        return Next::Do(Step::Abandon { reason });
    }
    withdrawal(facts).or(|| {
        match (
            facts.record.owned.removal,
            facts.config_status.declaration(),
        ) {
            (Some(removal), None) if !delivery::is_retiring(facts) => {
                Next::Do(Step::Remove(removal))
            }
            (_, None) => Next::Nothing,
            (_, Some(declaration)) if declaration.receives() => Next::Nothing,
            (_, Some(declaration)) => issuance(facts, declaration),
        }
    })
}

/// It is put off while an order would drop an optional name too early, or could have no name at all.
pub fn need(facts: &Facts<'_>, declaration: &Declaration) -> Need {
    let need = plain_need(facts, declaration);
    match optional::choose(facts, declaration) {
        Choice::Without(_) => need,
        Choice::NotBefore(at) => Need {
            at: need.at.max(at),
            ..need
        },
        Choice::Nothing => Need {
            at: Timestamp::MAX,
            ..need
        },
    }
}

/// Like `need`, with an order that only adds an optional name. Nothing is wrong while that one is late.
pub fn due(facts: &Facts<'_>, declaration: &Declaration) -> Need {
    match need(facts, declaration) {
        need if need.at > facts.now && optional::has_returned(facts, declaration) => Need {
            at: facts.now,
            reason: "an optional name can be added",
            early: 0,
            is_renewal: true,
        },
        need => need,
    }
}

/// The checks run in order, and the first that fires gives the reason.
fn plain_need(facts: &Facts<'_>, declaration: &Declaration) -> Need {
    let record = facts.record;
    let now = |reason, is_renewal| Need {
        at: facts.now,
        reason,
        early: 0,
        is_renewal,
    };
    let Some(current) = &record.current else {
        return now("there is none yet", false);
    };
    match record.reissue_reason {
        Some(ReissueReason::KeyLost) => return now("its private key is lost", false),
        Some(ReissueReason::RootLost) => {
            return now("the root that signed it is no longer its issuer's", false);
        }
        None => {}
    }
    if record.is_revoked() {
        return now("it is revoked", false);
    }
    let difference = declaration.difference(&current.directory, &current.request);
    if let Some(difference) = difference.filter(|_| !renewal::is_held(declaration, record)) {
        return now(difference, false);
    }
    if declaration.receives() {
        return Need {
            at: if record.forced {
                facts.now
            } else {
                Timestamp::MAX
            },
            ..now("a renewal was forced", true)
        };
    }
    match &record.external {
        Some(ExternalFiles::New(_)) if !renewal::is_held(declaration, record) => {
            return now("its given files have changed", true);
        }
        _ if declaration.is_external => {
            return Need {
                at: Timestamp::MAX,
                ..now("its given files have changed", true)
            };
        }
        _ => {}
    }
    // A CA would only issue the like again, but a local issuer goes by this host's clock.
    if current.not_before.is_ahead_of(facts.now) && declaration.sources.iter().all(Source::is_local)
    {
        return now(
            "it was signed while the clock was ahead, and is not valid yet",
            false,
        );
    }
    let renewal::Renewal { at, reason, early } =
        renewal::schedule(declaration, record, current, facts.now);
    let is_begun = record
        .fleet
        .as_ref()
        .is_some_and(|fleet| fleet.attempt.is_some());
    match at > facts.now {
        true if record.forced => now("a renewal was forced", true),
        true if is_begun && !renewal::is_held(declaration, record) => {
            now("another host has begun its renewal", true)
        }
        _ => Need {
            at,
            reason,
            early,
            is_renewal: true,
        },
    }
}

/// The limit that keeps a needed issuance from going on, if every issuer that may be used has one.
pub fn gate(facts: &Facts<'_>, declaration: &Declaration) -> Option<Blocker> {
    match facts.record.attempt.as_deref() {
        Some(attempt) if attempt.order.is_some() => budget::open_order(facts, attempt),
        _ => choose(facts, declaration, &need(facts, declaration))
            .err()
            .map(|(gate, _)| gate),
    }
}

/// The issuers that have failed in this round with `failed`, if another is to be tried at once.
pub fn fallback(facts: &Facts<'_>, declaration: &Declaration, failed: &str) -> Option<Vec<String>> {
    let mut round = tried(facts, declaration).to_vec();
    round.retain(|directory| directory != failed);
    round.push(failed.to_owned());
    let since = facts
        .record
        .failure
        .as_ref()
        .map_or(facts.now, |failure| failure.retry.since);
    let is_left = |source: &Source| {
        !round.contains(&source.directory) && budget::new_order(facts, source).is_none()
    };
    (fallback_at(facts, since) <= facts.now && declaration.sources.iter().any(is_left))
        .then_some(round)
}

/// Whether clean-up has been given up, and is left to a person.
pub fn is_leftover(published: &Published) -> bool {
    published
        .retry
        .as_ref()
        .is_some_and(|trouble| trouble.count >= CLEANUP_TRIES)
}

fn issuance(facts: &Facts<'_>, declaration: &Declaration) -> Next<Step> {
    let record = facts.record;
    let backoff = facts.backoff(
        record.failure.as_ref().map(|failure| &failure.retry),
        declaration.settings,
    );
    if let Some(attempt) = &record.attempt {
        let Some((index, source)) = declaration
            .sources
            .iter()
            .enumerate()
            .find(|(_, it)| is_for(declaration, it, attempt))
        else {
            return Next::Nothing;
        };
        let gate = if attempt.order.is_some() {
            budget::open_order(facts, attempt)
        } else {
            budget::new_order(facts, source)
        };
        let step = Next::after(backoff.max(gate.map(|gate| gate.until)), || {
            Step::Continue { source: index }
        });
        return step.or(|| later_fallback(facts, declaration, attempt));
    }

    let need = due(facts, declaration);
    if need.at > facts.now {
        let at = optional::next_order(facts)
            .into_iter()
            .chain([need.at])
            .min()
            .filter(|at| *at != Timestamp::MAX);
        return if record.failure.is_some() {
            Next::Do(Step::DropFailure)
        } else {
            at.map_or(Next::Nothing, Next::At)
        };
    }
    match (choose(facts, declaration, &need), backoff) {
        (Ok(source), None) => Next::Do(Step::Open {
            revision: record.counter.next(),
            source,
            need,
        }),
        (Ok(_), Some(end)) => Next::At(end),
        (Err((_, until)), _) => Next::At(backoff.map_or(until, |end| end.max(until))),
    }
}

/// The first issuer that may be used and has no limit in the way; else the limit, and when to look again.
fn choose(
    facts: &Facts<'_>,
    declaration: &Declaration,
    need: &Need,
) -> Result<usize, (Blocker, Timestamp)> {
    let tried = tried(facts, declaration);
    let mut sources: Vec<_> = declaration.sources.iter().enumerate().collect();
    sources.sort_by_key(|(_, source)| tried.contains(&source.directory));
    let mut blocked: Option<Blocker> = None;
    for (index, source) in sources {
        let Some(gate) = budget::new_order(facts, source) else {
            return Ok(index);
        };
        if index == 0 && declaration.sources.len() > 1 {
            let since = facts
                .record
                .failure
                .as_ref()
                .map_or(gate.since.max(need.at), |failure| failure.retry.since);
            let fallback = fallback_at(facts, since);
            if fallback > facts.now {
                let again = gate.until.min(fallback);
                return Err((gate, again));
            }
        }
        blocked = blocked
            .into_iter()
            .chain([gate])
            .min_by_key(|gate| gate.until);
    }
    blocked.map_or(Ok(0), |gate| Err((gate.clone(), gate.until)))
}

/// An edit starts the round again with the first issuer.
fn tried<'a>(facts: &Facts<'a>, declaration: &Declaration) -> &'a [String] {
    let failure = facts
        .record
        .failure
        .as_ref()
        .filter(|failure| failure.retry.inputs == declaration.settings);
    failure.map_or(&[], |failure| &failure.tried)
}

/// At once if there is no valid certificate, else when half of the time that remained has gone.
fn fallback_at(facts: &Facts<'_>, since: Timestamp) -> Timestamp {
    let record = facts.record;
    let as_declared = |current: &&Issued| {
        facts.config_status.declaration().is_some_and(|it| {
            it.difference(&current.directory, &current.request)
                .is_none()
        })
    };
    match record
        .usable()
        .filter(as_declared)
        .filter(|_| !record.is_revoked())
    {
        Some(current) if current.not_after > facts.now => {
            since + current.not_after.since(since) / 2
        }
        _ => facts.now,
    }
}

/// An attempt that is held up by a long `Retry-After` must not also hold up the fallback.
fn later_fallback(facts: &Facts<'_>, declaration: &Declaration, attempt: &Attempt) -> Next<Step> {
    let is_held = |source: &Source| match attempt.order {
        Some(_) => budget::open_order(facts, attempt).is_some(),
        None => budget::new_order(facts, source).is_some(),
    };
    let is_free = |source: &Source| {
        source.directory != attempt.directory && budget::new_order(facts, source).is_none()
    };
    let sources = &declaration.sources;
    if !sources.iter().any(is_free)
        || !sources
            .iter()
            .any(|source| is_for(declaration, source, attempt) && is_held(source))
    {
        return Next::Nothing;
    }
    let since = facts
        .record
        .failure
        .as_ref()
        .map_or(attempt.opened_at, |failure| failure.retry.since);
    let at = Some(fallback_at(facts, since)).filter(|at| *at > facts.now);
    Next::after(at, || Step::Abandon {
        reason: "it is still unanswered, and a fallback issuer is due".into(),
    })
}

pub fn obsolete(facts: &Facts<'_>, attempt: &Attempt) -> Option<String> {
    let record = facts.record;
    if attempt.revision != record.counter.next() {
        return Some(format!(
            "it contradicts the revision counter, which is at {}",
            record.counter
        ));
    }
    let declaration = match facts.config_status {
        ConfigStatus::Retired => return Some("the certificate is no longer declared".into()),
        // A finalized order is kept for when the file is mended, since its certificate may already exist.
        ConfigStatus::SetAside {
            last_good: None, ..
        } if attempt.finalized_at.is_none() => {
            return Some("its config file is set aside".into());
        }
        config_status => config_status.declaration()?,
    };
    if declaration.receives() {
        return Some("the certificate is only received now".into());
    }
    if let Some(difference) = declaration.difference(&attempt.directory, &attempt.request) {
        return Some(difference.into());
    }
    let rolled_back = record
        .owned
        .rollback
        .is_some_and(|rollback| rollback.at >= attempt.opened_at);
    let is_unwanted =
        rolled_back && attempt.finalized_at.is_none() && need(facts, declaration).at > facts.now;
    is_unwanted.then(|| "the certificate was rolled back".into())
}

/// Answers that no open attempt needs. A leftover is tried only when a command asks.
fn withdrawal(facts: &Facts<'_>) -> Next<Step> {
    let attempt = facts.record.attempt.as_ref().map(|attempt| attempt.number);
    let mut due = Vec::new();
    let mut later = Next::Nothing;
    for published in facts
        .record
        .owned
        .published
        .iter()
        .filter(|published| Some(published.attempt) != attempt)
    {
        match facts.backoff(published.retry.as_ref(), Fingerprint::default()) {
            _ if is_leftover(published)
                && !published
                    .retry
                    .as_ref()
                    .is_some_and(RetryState::is_backoff_cleared) => {}
            None => due.push(published.response.clone()),
            Some(end) => later = later.or(|| Next::At(end)),
        }
    }
    if due.is_empty() {
        later
    } else {
        Next::Do(Step::Withdraw(due))
    }
}

fn is_for(declaration: &Declaration, source: &Source, attempt: &Attempt) -> bool {
    source.directory == attempt.directory && declaration.lack(&attempt.request, source).is_none()
}
