//! Which deliveries are owed, and which of them may run now. One rule covers them all: a delivery is
//! owed while what a consumer was last given differs from what is current.

use std::path::PathBuf;

use super::backoff::CLEANUP_TRIES;
use super::{Declaration, Facts, Next, Standing, renewal};
use crate::model::{Consumer, Fingerprint, Record, Timestamp, Trouble};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FileStep {
    /// Make the certificate's own folder whole, and switch it to the current revision.
    Install(Debt),
    Outputs(Vec<Debt>),
    /// Delete outputs that have left the config and asked for that.
    Retire(Vec<PathBuf>),
}

/// A delivery that is owed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Debt {
    pub consumer: Consumer,
    pub content: Fingerprint,
    /// The content together with the settings; see `Trouble::about`.
    pub about: Fingerprint,
}

impl Debt {
    /// For clean-up after something that has left the config, which has no content.
    pub fn cleanup(consumer: Consumer) -> Self {
        Self { consumer, content: Fingerprint::default(), about: Fingerprint::default() }
    }
}

/// The deliveries of one certificate, by what may run side by side.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Deliveries {
    pub files: Next<FileStep>,
    pub hook: Next<Debt>,
    /// Each with the end of its back-off, if it has to wait.
    pub reloads: Vec<(Debt, Option<Timestamp>)>,
    pub verify: Next<Vec<Debt>>,
}

pub fn next(facts: &Facts<'_>) -> Deliveries {
    let mut plan =
        Deliveries { files: retirement(facts), hook: Next::Nothing, reloads: Vec::new(), verify: Next::Nothing };
    if let Some(until) = facts.pause().filter(|_| facts.record.ledger.removal.is_none()) {
        return Deliveries { files: until.map_or(Next::Nothing, Next::At), ..plan };
    }
    let Some(declaration) = facts.standing.declaration() else {
        plan.reloads = farewells(facts);
        return plan;
    };
    let record = facts.record;
    let wanted = wanted(declaration, record);
    let owed = |is_kind: fn(&Consumer) -> bool| {
        wanted.iter().filter(move |debt| is_kind(&debt.consumer) && is_owed(record, debt))
    };
    let backoff = |debt: &Debt| facts.backoff(trouble(record, &debt.consumer), debt.about);
    let when_due = |debt: &Debt| Next::after(backoff(debt), || debt.clone());

    if let Some(debt) = owed(|it| *it == Consumer::Files).next() {
        plan.files = when_due(debt).map(FileStep::Install).or(|| plan.files.clone());
        return plan;
    }

    // Outputs are written together, so that a key and its certificate never part.
    let outputs: Vec<Debt> = owed(|it| matches!(it, Consumer::Output(_))).cloned().collect();
    let holds_reloads = !outputs.is_empty() && !is_pressing(facts, declaration);
    if let Some(wait) = outputs.iter().map(backoff).min() {
        plan.files = plan.files.clone().or(|| Next::after(wait, || FileStep::Outputs(outputs)));
    }
    if holds_reloads || matches!(plan.files, Next::Do(_)) {
        return plan;
    }

    // A hook may copy the files that a service reads, so services wait until each hook has had its try.
    let hooks = || owed(|it| matches!(it, Consumer::Hook(_)));
    plan.hook = hooks().fold(Next::Nothing, |next, debt| next.or(|| when_due(debt)));
    if hooks().any(|debt| trouble(record, &debt.consumer).is_none_or(|trouble| trouble.about != debt.about)) {
        return plan;
    }

    // A reload that is owed again because an old certificate was seen shares that verification's back-off.
    let verifications = || wanted.iter().filter(|debt| matches!(debt.consumer, Consumer::Verify(_)));
    let seen_old = verifications().filter_map(backoff).min();
    let reloads = owed(|it| matches!(it, Consumer::Service(_)));
    let seen_old_by = |service: &Consumer| {
        let is_own = |debt: &&Debt| match (&debt.consumer, service) {
            (Consumer::Verify(address), Consumer::Service(service)) => declaration.belongs_to(address, service),
            _ => false,
        };
        verifications().filter(is_own).filter_map(backoff).min()
    };
    let closed = |service| window(facts, declaration, service).filter(|opening| *opening > facts.now);
    plan.reloads = reloads
        .map(|debt| (debt.clone(), backoff(debt).max(seen_old_by(&debt.consumer)).max(closed(&debt.consumer))))
        .collect();
    if !plan.reloads.is_empty() || hooks().next().is_some() {
        return plan;
    }

    let due = |debt: &&Debt| if is_owed(record, debt) { backoff(debt).is_none() } else { facts.urges.recheck };
    let targets: Vec<Debt> = verifications().filter(due).cloned().collect();
    plan.verify = if targets.is_empty() { seen_old.map_or(Next::Nothing, Next::At) } else { Next::Do(targets) };
    plan
}

/// When the window that a service's reload goes by opens, or has opened. `None` if it need not or cannot wait for one.
pub fn window(facts: &Facts<'_>, declaration: &Declaration, service: &Consumer) -> Option<Timestamp> {
    let (Consumer::Service(name), record) = (service, facts.record) else { return None };
    let (window, delivery) = (declaration.windows.get(name)?, record.deliveries.get(service));
    let served_until = delivery.and_then(|it| it.in_use_until).or(record.adopted_until)?;
    // The zone is cached, as a locale would be.
    let opening = window.opening(facts.now, &jiff::tz::TimeZone::system())?;
    let margin = (record.lifetime()? / 20).min(std::time::Duration::from_secs(86_400));
    Some(opening).filter(|at| (*at).max(facts.now) + margin < served_until && !delivery.is_some_and(|it| it.is_urgent))
}

/// What each consumer should have. A placeholder goes only into files.
pub fn wanted(declaration: &Declaration, record: &Record) -> Vec<Debt> {
    let (revision, is_real) = match (record.usable(), declaration.sources.first()) {
        (Some(current), _) => (current.fingerprint.and(Fingerprint::of(current.revision.0.to_be_bytes())), true),
        (None, Some(source)) if declaration.placeholder && record.current.is_none() => {
            (Fingerprint::of_parts(source.request.name_set().into_iter().map(ToString::to_string)), false)
        }
        _ => return Vec::new(),
    };
    let with_trust = record.trust.map_or(revision, |trust| revision.and(trust));
    let debts = declaration.consumers.iter().filter_map(|(consumer, settings)| {
        let content = match consumer {
            Consumer::Files => revision.and(*settings),
            Consumer::Output(_) => with_trust.and(*settings),
            Consumer::Service(_) if is_real => with_trust,
            Consumer::Hook(_) | Consumer::Verify(_) if is_real => revision,
            _ => return None,
        };
        Some(Debt { consumer: consumer.clone(), content, about: content.and(declaration.settings) })
    });
    debts.collect()
}

/// In the order of delivery.
pub fn owed(declaration: &Declaration, record: &Record) -> Vec<Debt> {
    let mut debts = wanted(declaration, record);
    debts.retain(|debt| is_owed(record, debt));
    debts
}

pub fn is_owed(record: &Record, debt: &Debt) -> bool {
    match (record.deliveries.get(&debt.consumer), &debt.consumer) {
        (None, Consumer::Hook(_) | Consumer::Service(_)) => !record.current.as_ref().is_some_and(|it| it.adopted),
        (delivery, _) => delivery.and_then(|delivery| delivery.done) != Some(debt.content),
    }
}

/// Whether a retired certificate has an output to delete or a reload to make right now.
pub fn is_retiring(facts: &Facts<'_>) -> bool {
    matches!(retirement(facts), Next::Do(_)) || farewells(facts).iter().any(|(_, wait)| wait.is_none())
}

/// The end of the oldest certificate that is in use anywhere.
pub fn in_use_until(record: &Record, owed: &[Debt]) -> Option<Timestamp> {
    let behind = owed.iter().filter_map(|debt| record.deliveries.get(&debt.consumer)?.in_use_until);
    Some(behind.fold(record.usable()?.not_after, Timestamp::min))
}

pub fn trouble<'a>(record: &'a Record, consumer: &Consumer) -> Option<&'a Trouble> {
    record.deliveries.get(consumer)?.trouble.as_deref()
}

/// An output that keeps failing holds the reloads back, but not until the servers' certificate expires:
/// they may not read that output at all.
fn is_pressing(facts: &Facts<'_>, declaration: &Declaration) -> bool {
    let until = in_use_until(facts.record, &owed(declaration, facts.record));
    let margin = facts.record.lifetime().map(|lifetime| renewal::critical_before(None, lifetime) / 2);
    until.zip(margin).is_some_and(|(until, margin)| until.since(facts.now) < margin)
}

pub(super) fn retirement(facts: &Facts<'_>) -> Next<FileStep> {
    let mut due = Vec::new();
    let mut later = Next::Nothing;
    for (path, _) in facts.record.ledger.outputs.iter().filter(|(_, owned)| owned.delete_on_retire) {
        let consumer = Consumer::Output(path.clone());
        let has_left = match facts.standing {
            Standing::Declared(declaration) => !declaration.has(&consumer),
            Standing::SetAside { .. } => false,
            Standing::Retired => true,
        };
        match cleanup(facts, consumer) {
            Next::Do(_) if has_left => due.push(path.clone()),
            Next::At(time) if has_left => later = later.or(|| Next::At(time)),
            _ => {}
        }
    }
    if due.is_empty() { later } else { Next::Do(FileStep::Retire(due)) }
}

/// The reloads that a retired certificate owes for the outputs that it took away.
fn farewells(facts: &Facts<'_>) -> Vec<(Debt, Option<Timestamp>)> {
    if !facts.standing.is_retired() || matches!(retirement(facts), Next::Do(_)) {
        return Vec::new();
    }
    let owed = facts.record.deliveries.iter().filter(|(_, delivery)| delivery.farewell);
    let plan = |consumer: &Consumer| match cleanup(facts, consumer.clone()) {
        Next::Do(debt) => Some((debt, None)),
        Next::At(end) => Some((Debt::cleanup(consumer.clone()), Some(end))),
        Next::Nothing => None,
    };
    owed.filter_map(|(consumer, _)| plan(consumer)).collect()
}

/// Work for something that has left the config is tried for a bounded time, and then only when a command asks.
fn cleanup(facts: &Facts<'_>, consumer: Consumer) -> Next<Debt> {
    let debt = Debt::cleanup(consumer);
    match trouble(facts.record, &debt.consumer).filter(|trouble| trouble.about == debt.about) {
        Some(trouble) if trouble.count >= CLEANUP_TRIES && !trouble.is_hurried() => Next::Nothing,
        trouble => Next::after(facts.backoff(trouble, debt.about), || debt),
    }
}
