//! A shared certificate's record against the fleet's document: what each lacks of the other, and whose turn it is.

use std::time::Duration;

use serde::Serialize;

use super::declaration::Sharing;
use super::{Declaration, Facts, issuance, renewal};
use crate::model::fleet::{AloneBefore, Begun, Document, Followed, Force, Stage};
use crate::model::{Fingerprint, Issued, Record, ReissueReason, TargetId, Timestamp, Wait};

/// News that seems no older than this is taken to be from just now, so that clocks which differ agree on a wait.
const RECENT: Duration = Duration::from_secs(600);
/// How long a finalized order is left to the hosts that declare its CA, if this one does not.
const FOREIGN_ORDER: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Link {
    #[default]
    Connecting,
    /// While it is `settling`, the other hosts may still be offering what etcd has lost.
    Up { settling: Wait },
    /// During its `grace`, even a host with no time left waits for etcd to come back.
    Down { grace: Wait },
}

/// The fleet's facts about one certificate.
pub struct Seen {
    pub link: Link,
    /// The document's. `None` for one that is received, while no host shares it.
    pub key: Option<String>,
    pub document: Document,
    /// By any host, this one included.
    pub is_claimed: bool,
    pub is_claimed_by_another: bool,
    /// Another host's order needs its challenges answered here too.
    pub is_asked: bool,
}

/// One step that brings the record and the document closer. The first that applies comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exchange {
    OfferCertificate,
    TellRevocation,
    Fetch,
    TakeRevocation,
    TellForce,
    CancelForce,
    OfferAttempt,
    /// Another host has this one's attempt now, or has ended it.
    Yield,
    Follow,
}

/// Who may ask the CA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// This host, if it gets the claim.
    Claim,
    /// This host, without the fleet.
    Alone,
    /// Nobody here. A command waits for one that `is_brief`.
    Wait {
        until: Option<Timestamp>,
        is_brief: bool,
    },
}

pub fn exchange(facts: &Facts<'_>, seen: &Seen) -> Option<Exchange> {
    let (record, document, declaration) = (
        facts.record,
        &seen.document,
        facts.config_status.declaration()?,
    );
    if !matches!(seen.link, Link::Up { .. }) || facts.pause().is_some() || seen.key.is_none() {
        return None;
    }
    let (own, was) = (
        record.current.as_ref(),
        record.fleet.as_deref().cloned().unwrap_or_default(),
    );
    let is_known_revoked = own.is_some_and(|own| document.revoked.contains(&own.fingerprint));
    let is_offered = |own: &Issued| {
        own.not_after > facts.now
            && document.issued().is_none_or(|theirs| own.follows(theirs))
            && !declaration.receives()
    };
    let lacks_force = match document.forced {
        None => was.forced.is_none() || was.forced != document.last_force,
        Some(force) => record.wants_new_key && !force.wants_new_key,
    };
    let attempt = record
        .attempt
        .as_deref()
        .filter(|it| declaration.difference(&it.directory, &it.request).is_none());
    let is_behind = newer(facts, document).is_some();
    let is_lost = |number, stage: Stage| {
        !document.has_attempt(number) || document.stage() > stage || seen.is_claimed_by_another
    };
    let steps = [
        (
            Exchange::OfferCertificate,
            fit(record, declaration).is_some_and(is_offered),
        ),
        (
            Exchange::TellRevocation,
            record.is_revoked() && !is_known_revoked && document.current.is_some(),
        ),
        (
            Exchange::Fetch,
            newer(facts, document).is_some_and(|theirs| arrives_at(facts, theirs).is_none()),
        ),
        (
            Exchange::TakeRevocation,
            (is_known_revoked && !record.is_revoked())
                || document.compromised.len() > was.compromised,
        ),
        (Exchange::TellForce, record.forced && lacks_force),
        (
            Exchange::CancelForce,
            !record.forced && was.forced.is_some() && was.forced == document.forced.map(|it| it.at),
        ),
        (
            Exchange::OfferAttempt,
            attempt.is_some_and(|it| document.lacks_attempt(it.number, it.stage())) && !is_behind,
        ),
        (
            Exchange::Yield,
            attempt.is_some_and(|it| is_lost(it.number, it.stage())),
        ),
        (Exchange::Follow, followed(record, document) != was),
    ];
    steps
        .into_iter()
        .find(|(_, applies)| *applies)
        .map(|(step, _)| step)
}

/// For an order. It holds only while there is nothing to `exchange`.
pub fn turn(facts: &Facts<'_>, seen: &Seen) -> Turn {
    let (now, Some(declaration)) = (facts.now, facts.config_status.declaration()) else {
        return Turn::Alone;
    };
    let (brief, long) = (
        |until| Turn::Wait {
            until,
            is_brief: true,
        },
        |until| Turn::Wait {
            until,
            is_brief: false,
        },
    );
    let is_foreign = |it: &&crate::model::fleet::SharedAttempt| {
        it.finalized_at.is_some() && declaration.difference(&it.directory, &it.request).is_some()
    };
    match seen.link {
        Link::Connecting => brief(None),
        Link::Down { grace } => match alone_at(facts, declaration) {
            Some(at) if at <= now => grace.end(now).map_or(Turn::Alone, |end| brief(Some(end))),
            later => long(later),
        },
        Link::Up { .. } if seen.is_claimed => brief(None),
        Link::Up { settling } => {
            let foreign = seen.document.attempt.as_ref().filter(is_foreign);
            let foreign =
                foreign.and_then(|attempt| Wait::new(attempt.opened_at, FOREIGN_ORDER).end(now));
            match arrival(facts, &seen.document).or(foreign) {
                Some(at) => long(Some(at)),
                None => settling
                    .end(now)
                    .map_or(Turn::Claim, |end| brief(Some(end))),
            }
        }
    }
}

/// For renewal information, which costs nothing that is rationed, and may tell of a revocation.
pub fn turn_to_ask(facts: &Facts<'_>, seen: &Seen) -> Turn {
    match seen.link {
        Link::Down { .. } => Turn::Alone,
        Link::Up { .. } if !has_same(facts.record, &seen.document) => Turn::Alone,
        Link::Up { .. } if !seen.is_claimed => Turn::Claim,
        _ => Turn::Wait {
            until: None,
            is_brief: false,
        },
    }
}

/// When a host without etcd orders for itself. Never for a first certificate: nothing would expire.
pub fn alone_at(facts: &Facts<'_>, declaration: &Declaration) -> Option<Timestamp> {
    let (record, sharing) = (facts.record, declaration.sharing.as_deref()?);
    let current = record
        .current
        .as_ref()
        .filter(|_| !declaration.receives())?;
    let span = match sharing.alone_before {
        AloneBefore::Never => return None,
        _ if record.is_revoked() || record.reissue_reason == Some(ReissueReason::KeyLost) => {
            return Some(Timestamp::default());
        }
        AloneBefore::Span(span) => span,
        AloneBefore::ByLifetime => current.lifetime() / 6,
    };
    // Each host draws its own point, so that one's success can still reach the others. Half is left for retries.
    Some(current.not_after - span.mul_f64(draw(sharing, current.fingerprint)))
}

/// Whether a command on a host that only receives has a certificate to wait for.
pub fn is_on_its_way(facts: &Facts<'_>, seen: &Seen) -> bool {
    let is_needed = facts
        .config_status
        .declaration()
        .is_some_and(|it| it.receives() && issuance::need(facts, it).at <= facts.now);
    let is_ordered = seen.document.attempt.is_some() || seen.document.forced.is_some();
    is_needed
        && is_ordered
        && seen.document.failure.is_none()
        && matches!(seen.link, Link::Up { .. })
}

/// The fleet's certificate, if it is to take the place of this host's.
pub fn newer<'a>(facts: &Facts<'_>, document: &'a Document) -> Option<&'a Issued> {
    let (record, declaration, theirs) = (
        facts.record,
        facts.config_status.declaration()?,
        document.issued()?,
    );
    let was = record.fleet.as_deref();
    let is_unfit = document.revoked.contains(&theirs.fingerprint)
        || was.and_then(|it| it.refused) == Some(theirs.fingerprint)
        || theirs.not_after <= facts.now
        || declaration
            .difference(&theirs.directory, &theirs.request)
            .is_some();
    let is_wanted = match record.usable().filter(|own| own.not_after > facts.now) {
        // What a rollback has set aside must not meet a `--force`, which is for a new certificate.
        Some(own) if renewal::is_held(declaration, record) => {
            let is_force_open = document.forced.is_some()
                || (record.forced && was.is_none_or(|it| it.forced.is_none()));
            theirs.follows(own)
                && !is_force_open
                && issuance::need(facts, declaration).at <= facts.now
        }
        Some(own) => theirs.follows(own) || fit(record, declaration).is_none(),
        None => true,
    };
    (is_wanted && !is_unfit).then_some(theirs)
}

/// When the fleet's certificate can be fetched, if that has to wait.
pub fn arrival(facts: &Facts<'_>, document: &Document) -> Option<Timestamp> {
    arrives_at(facts, newer(facts, document)?)
}

/// Why this host's services do not have the fleet's certificate, if they do not.
pub fn lag(facts: &Facts<'_>, document: &Document) -> Option<String> {
    let (record, declaration, theirs) = (
        facts.record,
        facts.config_status.declaration()?,
        document.issued()?,
    );
    if has_same(record, document) {
        let consumer = super::delivery::owed(declaration, record)
            .into_iter()
            .next()?
            .target;
        let has_failed = super::delivery::trouble(record, &consumer).is_some();
        // Neither a path nor a command's output goes to etcd.
        let what = match &consumer {
            TargetId::Service(_) => consumer.to_string(),
            TargetId::Hook(_) => "its deploy hook".into(),
            TargetId::Verify(_) => "its verification".into(),
            _ => "writing its files".into(),
        };
        return Some(format!(
            "{what} {}",
            if has_failed { "fails" } else { "is owed" }
        ));
    }
    let reason = match record.fleet.as_ref().and_then(|it| it.refused) {
        _ if facts.pause().is_some() => "it is paused",
        _ if renewal::is_held(declaration, record) => "it is rolled back",
        Some(refused) if refused == theirs.fingerprint => "it has refused the fleet's certificate",
        _ => newer(facts, document).map(|_| "it has not fetched the fleet's certificate")?,
    };
    Some(reason.into())
}

/// Takes over what has changed in the document since the record last followed it.
pub fn follow(record: &mut Record, document: &Document, facts: &Facts<'_>) {
    let (was, new, now) = (
        record.fleet.as_deref().cloned().unwrap_or_default(),
        followed(record, document),
        facts.now,
    );
    match document.forced.filter(|_| new.forced.is_some()) {
        Some(Force { at, wants_new_key }) if was.forced != new.forced => {
            (record.forced, record.forced_at) = (true, record.forced_at.or(Some(at)));
            record.wants_new_key |= wants_new_key;
        }
        None if was.forced.is_some() && was.forced == document.last_force => {
            (record.forced, record.forced_at, record.wants_new_key) = (false, None, false);
        }
        _ => {}
    }
    let is_news = |it: &&crate::model::IssuanceFailure| {
        new.failure != was.failure && record.failure.as_deref() != Some(*it)
    };
    if let (Some(failure), Some(declaration)) = (
        document.failure.as_ref().filter(is_news),
        facts.config_status.declaration(),
    ) {
        let mut failure = failure.clone();
        (failure.retry.inputs, failure.retry.wait) =
            (declaration.settings, by_our_clock(failure.retry.wait, now));
        // `renew` ends a back-off that began before it.
        if facts.options.once && failure.retry.wait.since < now {
            failure.retry.clear_backoff();
        }
        record.failure = Some(failure.into());
    }
    if let Some(mut advice) = document
        .renewal_info
        .clone()
        .filter(|_| new.renewal_info.is_some() && new.renewal_info != was.renewal_info)
    {
        if record.renewal_info.as_ref() != Some(&advice) {
            // The host that has asked is the first to ask again, so that not all rush for the claim.
            let Wait { since, until } = by_our_clock(advice.fresh, now);
            let sharing = facts
                .config_status
                .declaration()
                .and_then(|it| it.sharing.as_deref());
            let delay = (until.since(since) / 10)
                .mul_f64(sharing.map_or(1.0, |it| draw(it, digest(&advice))));
            advice.fresh = Wait {
                since,
                until: until + delay,
            };
        }
        record.renewal_info = Some(advice);
    }
    if new.omitted != was.omitted {
        record.omitted.clone_from(&document.omitted);
    }
    record.fleet = (new != Followed::default()).then(|| new.into());
}

/// A host that has another certificate than the fleet, as after a rollback, shares no wish and no window with it.
fn followed(record: &Record, document: &Document) -> Followed {
    let (is_same, was) = (has_same(record, document), record.fleet.as_deref());
    let begun = |it: &crate::model::fleet::SharedAttempt| Begun {
        number: it.number,
        host: it.host.clone(),
        opened_at: it.opened_at,
    };
    Followed {
        attempt: document.attempt.as_ref().map(begun),
        forced: document
            .forced
            .filter(|_| is_same || record.forced)
            .map(|force| force.at),
        failure: document.failure.as_ref().map(digest),
        renewal_info: document
            .renewal_info
            .as_ref()
            .filter(|_| is_same)
            .map(digest),
        omitted: (!document.omitted.is_empty()).then(|| digest(&document.omitted)),
        compromised: was.map_or(0, |was| was.compromised.min(document.compromised.len())),
        refused: was.and_then(|was| was.refused),
    }
}

fn has_same(record: &Record, document: &Document) -> bool {
    record
        .current
        .as_ref()
        .zip(document.issued())
        .is_some_and(|(own, theirs)| own.fingerprint == theirs.fingerprint)
}

fn fit<'a>(record: &'a Record, declaration: &Declaration) -> Option<&'a Issued> {
    record.usable().filter(|own| {
        declaration
            .difference(&own.directory, &own.request)
            .is_none()
    })
}

/// As with a download, one that is not valid yet by our clock waits, while ours is.
fn arrives_at(facts: &Facts<'_>, theirs: &Issued) -> Option<Timestamp> {
    super::order::untimely(
        theirs.not_before,
        theirs.not_after,
        facts.record.usable(),
        facts.now,
    )
    .map(|_| theirs.not_before)
}

/// From a half to one. It differs from host to host, and is the same each time.
fn draw(sharing: &Sharing, subject: Fingerprint) -> f64 {
    0.5 + f64::from(sharing.phase.and(subject).short()) / f64::from(u32::MAX) / 2.0
}

fn by_our_clock(wait: Wait, now: Timestamp) -> Wait {
    if wait.since + RECENT > now {
        Wait::new(now, wait.until.since(wait.since))
    } else {
        wait
    }
}

fn digest(value: &impl Serialize) -> Fingerprint {
    Fingerprint::of(serde_json::to_vec(value).unwrap_or_default())
}
