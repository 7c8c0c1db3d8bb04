//! Proving that each `verify` address serves the current revision.

mod recent_reloads;

use std::time::Duration;

use futures_util::future::join_all;

pub(super) use self::recent_reloads::RecentReloads;
use super::{Context, Control, Halt, Managed, delivered};
use crate::config::{Certificate, VerifyTarget};
use crate::model::{Consumer, Issued, Revision, text};
use crate::pki::Leaf;
use crate::plan::Next;
use crate::plan::delivery::{self, Debt};
use crate::store::Delivered;

/// During a graceful reload, old and new workers both answer for a moment. One match proves little then.
const MATCHES_AFTER_RELOAD: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

enum Seen {
    Current,
    Stopped,
    Other(Box<Leaf>),
    Nothing(String),
    /// Another revision has become current, and will have its own verification.
    Overtaken,
}

pub async fn verify(cx: &Context, managed: &Managed, control: &Control) -> Result<(), Halt> {
    cx.store.settle(&managed.name).await?;
    let record = cx.store.record(&managed.name);
    let next = cx.plan(managed, control.urges, |facts| delivery::next(facts).verify);
    let (Next::Do(debts), Some(certificate), Some(current)) = (next, &managed.certificate, &record.current) else {
        return Ok(());
    };
    let checks = certificate.verify.iter().filter_map(|target| {
        let debt = debts.iter().find(|debt| debt.consumer == Consumer::Verify(target.to_string()))?;
        Some(check(cx, certificate, control, current, target, debt))
    });
    join_all(checks.collect::<Vec<_>>()).await.into_iter().collect()
}

async fn check(
    cx: &Context,
    certificate: &Certificate,
    control: &Control,
    current: &Issued,
    target: &VerifyTarget,
    debt: &Debt,
) -> Result<(), Halt> {
    let (name, revision) = (&certificate.name, current.revision);
    let record = cx.store.record(name);
    let is_recheck = !delivery::is_owed(&record, debt);
    let was_seen = is_recheck && record.deliveries.get(&debt.consumer).is_some_and(|delivery| !delivery.stopped);
    let matches = if is_recheck { 1 } else { MATCHES_AFTER_RELOAD };
    let done =
        |stopped, message| Delivered { in_use_until: Some(current.not_after), stopped, message, ..delivered(debt) };

    let (error, serves) = match control.unless_cancelled(watch(cx, certificate, current, target, matches)).await? {
        Seen::Overtaken => return Ok(()),
        Seen::Stopped => return Ok(cx.store.delivered(name, &done(true, None)).await?),
        Seen::Current => {
            let message = (!was_seen).then(|| format!("{target} serves revision {revision}"));
            return Ok(cx.store.delivered(name, &done(false, message)).await?);
        }
        Seen::Nothing(error) if error.contains(&target.to_string()) => {
            (format!("cannot verify revision {revision}: {error}"), None)
        }
        Seen::Nothing(error) => (format!("cannot verify revision {revision} at {target}: {error}"), None),
        Seen::Other(leaf) => {
            let services = text::some_of(certificate.services.iter().map(|service| &service.name), 5);
            let when = match certificate.services.len() {
                0 if certificate.deploy_hooks.is_empty() => "and the certificate has no `services` to reload".into(),
                0 => "after the deploy hook ran".into(),
                1 => format!("after {services} was reloaded"),
                _ => format!("after {services} were reloaded"),
            };
            let served = describe(cx, certificate, &leaf).await;
            (format!("{target} still serves {served} instead of revision {revision}, {when}"), Some(leaf.not_after))
        }
    };
    // A server that has fallen back on an old certificate gets its reload at once.
    let (pause, is_news) = (cx.delivery_pause(name, debt, cx.effects.jitter()), is_recheck && serves.is_some());
    let pause = |count| if is_news && !certificate.services.is_empty() { Duration::ZERO } else { pause(count) };
    Ok(cx.store.delivery_failed(name, &debt.consumer, (&error, debt.about), serves, pause).await?)
}

/// Probes until the revision has been seen often enough in a row, or `verify_timeout` is over.
async fn watch(cx: &Context, certificate: &Certificate, current: &Issued, target: &VerifyTarget, matches: u32) -> Seen {
    let (mut spent, mut matched, mut other) = (Duration::ZERO, 0, None);
    loop {
        let (began, left) = (cx.now(), certificate.verify_timeout.saturating_sub(spent));
        let probe = cx.effects.served(target, &current.request, left.max(LONGEST_PAUSE)).await;
        if cx.store.record(&certificate.name).current.as_ref().is_none_or(|now| now.revision != current.revision) {
            return Seen::Overtaken;
        }
        matched =
            if probe.as_ref().is_ok_and(|leaf| leaf.fingerprint == current.fingerprint) { matched + 1 } else { 0 };
        let is_over = left.is_zero();
        match probe {
            Ok(_) if matched >= matches => return Seen::Current,
            Ok(_) if matched > 0 => {}
            Ok(leaf) if is_over => return Seen::Other(Box::new(leaf)),
            Ok(leaf) => other = Some(Box::new(leaf)),
            Err(_) if (spent.is_zero() || is_over) && is_stopped(cx, certificate).await => return Seen::Stopped,
            Err(error) if is_over => return other.map_or(Seen::Nothing(error), Seen::Other),
            Err(_) => {}
        }
        let pause = if matched > 0 { FIRST_PAUSE } else { (spent / 2).clamp(FIRST_PAUSE, LONGEST_PAUSE).min(left) };
        cx.effects.sleep(pause).await;
        spent += pause.max(cx.now().since(began));
    }
}

/// Which service is behind an address is not known, so any that is stopped excuses its silence.
async fn is_stopped(cx: &Context, certificate: &Certificate) -> bool {
    for service in &certificate.services {
        if cx.effects.is_stopped(service).await {
            return true;
        }
    }
    false
}

async fn describe(cx: &Context, certificate: &Certificate, leaf: &Leaf) -> String {
    let (folder, fingerprint) = (cx.state.folder(&certificate.name), leaf.fingerprint);
    let find = move || {
        let is_served = |revision: &Revision| {
            folder.load_public(*revision).ok().flatten().is_some_and(|it| it.chain.leaf().fingerprint == fingerprint)
        };
        Ok(folder.revisions()?.into_iter().find(is_served))
    };
    // Its files may be gone by now, but the history has its serial.
    let history = cx.store.history(&certificate.name).await.unwrap_or_default();
    let remembered = history
        .iter()
        .find(|event| event.message.contains(&format!("serial {},", leaf.serial)))
        .map(|event| event.revision);
    match cx.look(find).await.ok().flatten().or(remembered) {
        Some(Revision::PLACEHOLDER) => "the placeholder".into(),
        Some(revision) => format!("revision {revision}"),
        None => {
            format!("another certificate ({}, serial {}, valid until {})", leaf.subject, leaf.serial, leaf.not_after)
        }
    }
}
