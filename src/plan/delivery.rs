//! Which deliveries are owed, and which of them may run now. One rule covers them all: a delivery is
//! owed while what a consumer was last given differs from what is current.

use std::path::PathBuf;

use super::backoff::CLEANUP_TRIES;
use super::{ConfigStatus, Declaration, Facts, Next, renewal};
use crate::model::{Fingerprint, Record, RetryState, TargetId, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FileStep {
    /// Make the certificate's own folder whole, and switch it to the current revision.
    Install(PendingDelivery),
    Outputs(Vec<PendingDelivery>),
    /// Delete outputs that have left the config and asked for that.
    Retire(Vec<PathBuf>),
}

/// A delivery that is owed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PendingDelivery {
    pub target: TargetId,
    pub content: Fingerprint,
    /// The content together with the settings; see `RetryState::about`.
    pub inputs: Fingerprint,
}

impl PendingDelivery {
    /// For clean-up after something that has left the config, which has no content.
    pub fn cleanup(consumer: TargetId) -> Self {
        Self {
            target: consumer,
            content: Fingerprint::default(),
            inputs: Fingerprint::default(),
        }
    }
}

/// The deliveries of one certificate, by what may run side by side.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Deliveries {
    pub files: Next<FileStep>,
    pub hook: Next<PendingDelivery>,
    /// Each with the end of its back-off, if it has to wait.
    pub reloads: Vec<(PendingDelivery, Option<Timestamp>)>,
    pub verify: Next<Vec<PendingDelivery>>,
}

pub fn next(facts: &Facts<'_>) -> Deliveries {
    let mut plan = Deliveries {
        files: retirement(facts),
        hook: Next::Nothing,
        reloads: Vec::new(),
        verify: Next::Nothing,
    };
    if let Some(until) = facts
        .pause()
        .filter(|_| facts.record.owned.removal.is_none())
    {
        return Deliveries {
            files: until.map_or(Next::Nothing, Next::At),
            ..plan
        };
    }
    let Some(declaration) = facts.config_status.declaration() else {
        plan.reloads = reloads_after_delete(facts);
        return plan;
    };
    let record = facts.record;
    let wanted = wanted(declaration, record);
    let owed = |is_kind: fn(&TargetId) -> bool| {
        wanted
            .iter()
            .filter(move |pending| is_kind(&pending.target) && is_pending(record, pending))
    };
    let backoff =
        |pending: &PendingDelivery| facts.backoff(trouble(record, &pending.target), pending.inputs);
    let when_due = |pending: &PendingDelivery| Next::after(backoff(pending), || pending.clone());

    if let Some(pending) = owed(|it| *it == TargetId::Files).next() {
        plan.files = when_due(pending)
            .map(FileStep::Install)
            .or(|| plan.files.clone());
        return plan;
    }

    // Outputs are written together, so that a key and its certificate never part.
    let outputs: Vec<PendingDelivery> = owed(|it| matches!(it, TargetId::Output(_)))
        .cloned()
        .collect();
    let holds_reloads = !outputs.is_empty() && !is_pressing(facts, declaration);
    if let Some(wait) = outputs.iter().map(backoff).min() {
        plan.files = plan
            .files
            .clone()
            .or(|| Next::after(wait, || FileStep::Outputs(outputs)));
    }
    if holds_reloads || matches!(plan.files, Next::Do(_)) {
        return plan;
    }

    // A hook may copy the files that a service reads, so services wait until each hook has had its try.
    let hooks = || owed(|it| matches!(it, TargetId::Hook(_)));
    plan.hook = hooks().fold(Next::Nothing, |next, pending| next.or(|| when_due(pending)));
    if hooks().any(|pending| {
        trouble(record, &pending.target).is_none_or(|trouble| trouble.inputs != pending.inputs)
    }) {
        return plan;
    }

    // A reload that is owed again because an old certificate was seen shares that verification's back-off.
    let verifications = || {
        wanted
            .iter()
            .filter(|pending| matches!(pending.target, TargetId::Verify(_)))
    };
    let seen_old = verifications().filter_map(backoff).min();
    let reloads = owed(|it| matches!(it, TargetId::Service(_)));
    let seen_old_by = |service: &TargetId| {
        let is_own = |pending: &&PendingDelivery| match (&pending.target, service) {
            (TargetId::Verify(address), TargetId::Service(service)) => {
                declaration.belongs_to(address, service)
            }
            _ => false,
        };
        verifications().filter(is_own).filter_map(backoff).min()
    };
    let closed =
        |service| window(facts, declaration, service).filter(|opening| *opening > facts.now);
    plan.reloads = reloads
        .map(|pending| {
            (
                pending.clone(),
                backoff(pending)
                    .max(seen_old_by(&pending.target))
                    .max(closed(&pending.target)),
            )
        })
        .collect();
    if !plan.reloads.is_empty() || hooks().next().is_some() {
        return plan;
    }

    let due = |pending: &&PendingDelivery| {
        if is_pending(record, pending) {
            backoff(pending).is_none()
        } else {
            facts.options.recheck
        }
    };
    let targets: Vec<PendingDelivery> = verifications().filter(due).cloned().collect();
    plan.verify = if targets.is_empty() {
        seen_old.map_or(Next::Nothing, Next::At)
    } else {
        Next::Do(targets)
    };
    plan
}

/// When the window that a service's reload goes by opens, or has opened. `None` if it need not or cannot wait for one.
pub fn window(
    facts: &Facts<'_>,
    declaration: &Declaration,
    service: &TargetId,
) -> Option<Timestamp> {
    let (TargetId::Service(name), record) = (service, facts.record) else {
        return None;
    };
    let (window, delivery) = (
        declaration.windows.get(name)?,
        record.deliveries.get(service),
    );
    let served_until = delivery
        .and_then(|it| it.in_use_until)
        .or(record.adopted_until)?;
    // The zone is cached, as a locale would be.
    let opening = window.opening(
        facts.now,
        &crate::model::window::Zone::named(jiff::tz::TimeZone::system())?,
    )?;
    let margin = (record.lifetime()? / 20).min(std::time::Duration::from_secs(86_400));
    Some(opening).filter(|at| {
        (*at).max(facts.now) + margin < served_until && !delivery.is_some_and(|it| it.is_urgent)
    })
}

/// What each consumer should have. A placeholder goes only into files.
pub fn wanted(declaration: &Declaration, record: &Record) -> Vec<PendingDelivery> {
    let (revision, is_real) = match (record.usable(), declaration.sources.first()) {
        (Some(current), _) => (
            current
                .fingerprint
                .and(Fingerprint::of(current.revision.0.to_be_bytes())),
            true,
        ),
        (None, Some(source)) if declaration.placeholder && record.current.is_none() => (
            Fingerprint::of_parts(
                source
                    .request
                    .name_set()
                    .into_iter()
                    .map(ToString::to_string),
            ),
            false,
        ),
        _ => return Vec::new(),
    };
    let with_trust = record.trust.map_or(revision, |trust| revision.and(trust));
    let deliveries_due = declaration
        .targets
        .iter()
        .filter_map(|(consumer, settings)| {
            let content = match consumer {
                TargetId::Files => revision.and(*settings),
                TargetId::Output(_) => with_trust.and(*settings),
                TargetId::Service(_) if is_real => with_trust,
                TargetId::Hook(_) | TargetId::Verify(_) if is_real => revision,
                _ => return None,
            };
            Some(PendingDelivery {
                target: consumer.clone(),
                content,
                inputs: content.and(declaration.settings),
            })
        });
    deliveries_due.collect()
}

/// In the order of delivery.
pub fn owed(declaration: &Declaration, record: &Record) -> Vec<PendingDelivery> {
    let mut deliveries_due = wanted(declaration, record);
    deliveries_due.retain(|pending| is_pending(record, pending));
    deliveries_due
}

pub fn is_pending(record: &Record, pending: &PendingDelivery) -> bool {
    match (record.deliveries.get(&pending.target), &pending.target) {
        (None, TargetId::Hook(_) | TargetId::Service(_)) => {
            !record.current.as_ref().is_some_and(|it| it.adopted)
        }
        (delivery, _) => delivery.and_then(|delivery| delivery.done) != Some(pending.content),
    }
}

/// Whether a retired certificate has an output to delete or a reload to make right now.
pub fn is_retiring(facts: &Facts<'_>) -> bool {
    matches!(retirement(facts), Next::Do(_))
        || reloads_after_delete(facts)
            .iter()
            .any(|(_, wait)| wait.is_none())
}

/// The end of the oldest certificate that is in use anywhere.
pub fn in_use_until(record: &Record, owed: &[PendingDelivery]) -> Option<Timestamp> {
    let behind = owed
        .iter()
        .filter_map(|pending| record.deliveries.get(&pending.target)?.in_use_until);
    Some(behind.fold(record.usable()?.not_after, Timestamp::min))
}

pub fn trouble<'a>(record: &'a Record, consumer: &TargetId) -> Option<&'a RetryState> {
    record.deliveries.get(consumer)?.retry.as_deref()
}

/// An output that keeps failing holds the reloads back, but not until the servers' certificate expires:
/// they may not read that output at all.
fn is_pressing(facts: &Facts<'_>, declaration: &Declaration) -> bool {
    let until = in_use_until(facts.record, &owed(declaration, facts.record));
    let margin = facts
        .record
        .lifetime()
        .map(|lifetime| renewal::critical_before(None, lifetime) / 2);
    until
        .zip(margin)
        .is_some_and(|(until, margin)| until.since(facts.now) < margin)
}

pub fn retirement(facts: &Facts<'_>) -> Next<FileStep> {
    let mut due = Vec::new();
    let mut later = Next::Nothing;
    for (path, _) in facts
        .record
        .owned
        .outputs
        .iter()
        .filter(|(_, owned)| owned.delete_on_retire)
    {
        let consumer = TargetId::Output(path.clone());
        let has_left = match facts.config_status {
            ConfigStatus::Declared(declaration) => !declaration.has(&consumer),
            ConfigStatus::SetAside { .. } => false,
            ConfigStatus::Retired => true,
        };
        match cleanup(facts, consumer) {
            Next::Do(_) if has_left => due.push(path.clone()),
            Next::At(time) if has_left => later = later.or(|| Next::At(time)),
            _ => {}
        }
    }
    if due.is_empty() {
        later
    } else {
        Next::Do(FileStep::Retire(due))
    }
}

/// The reloads that a retired certificate owes for the outputs that it took away.
fn reloads_after_delete(facts: &Facts<'_>) -> Vec<(PendingDelivery, Option<Timestamp>)> {
    if !facts.config_status.is_retired() || matches!(retirement(facts), Next::Do(_)) {
        return Vec::new();
    }
    let owed = facts
        .record
        .deliveries
        .iter()
        .filter(|(_, delivery)| delivery.reload_after_delete);
    let plan = |consumer: &TargetId| match cleanup(facts, consumer.clone()) {
        Next::Do(pending) => Some((pending, None)),
        Next::At(end) => Some((PendingDelivery::cleanup(consumer.clone()), Some(end))),
        Next::Nothing => None,
    };
    owed.filter_map(|(consumer, _)| plan(consumer)).collect()
}

/// Work for something that has left the config is tried for a bounded time, and then only when a command asks.
fn cleanup(facts: &Facts<'_>, consumer: TargetId) -> Next<PendingDelivery> {
    let pending = PendingDelivery::cleanup(consumer);
    match trouble(facts.record, &pending.target).filter(|trouble| trouble.inputs == pending.inputs)
    {
        Some(trouble) if trouble.count >= CLEANUP_TRIES && !trouble.is_backoff_cleared() => {
            Next::Nothing
        }
        trouble => Next::after(facts.backoff(trouble, pending.inputs), || pending),
    }
}
