//! Checking that each `verify` address, and each site of a `web_server`, serves the current revision.

mod explain;
mod judge;
mod watch;

use std::time::Duration;

use futures_util::future::join_all;

use self::judge::Question;
use self::watch::{Fault, Seen, Watcher};
use crate::jobs::{Context, Control, Halt, delivered};
use crate::model::{Consumer, Record, Timestamp};
use crate::plan::certificate_set::Managed;
use crate::plan::delivery::Debt;
use crate::plan::{Next, delivery};
use crate::store::db::Delivered;

/// During a graceful reload, old and new workers both answer for a moment. One match says little then.
const MATCHES_AFTER_RELOAD: u32 = 3;
/// A service that is found stopped this soon after a renewal, and has not served it, probably died of the reload.
const RELOAD_SUSPECT_FOR: Duration = Duration::from_secs(600);
/// An address that several services share may belong to none of them. They are reloaded after one failure in so many.
const SHARED_RELOAD_EVERY: u32 = 8;

/// One `verify` address, or all TLS addresses of a web server's sites.
struct Check<'a> {
    debt: &'a Debt,
    questions: Vec<Question>,
    /// Those that are reloaded again if it serves an old certificate.
    services: Vec<String>,
    timeout: Duration,
}

pub async fn verify(cx: &Context, managed: &Managed, control: &Control) -> Result<(), Halt> {
    cx.store.settle(&managed.name).await?;
    let record = cx.store.record(&managed.name);
    let next = cx.plan(managed, control.urges, |facts| delivery::next(facts).verify);
    let (Next::Do(debts), Some(certificate), Some(current)) = (next, &managed.certificate, &record.current) else {
        return Ok(());
    };
    let watcher = Watcher::new(cx, certificate, current);
    let debt_at =
        |address: &str| debts.iter().find(|debt| matches!(&debt.consumer, Consumer::Verify(it) if it == address));
    let checks = certificate.verify.iter().filter_map(|target| {
        let check = Check {
            debt: debt_at(&target.to_string())?,
            questions: judge::questions(target, &current.request.names),
            services: target.services.clone(),
            timeout: certificate.verify_timeout,
        };
        Some(run(&watcher, control, check))
    });
    let sites = certificate.web_server.and_then(|server| debt_at(server.name()));
    let sites = join_all(sites.map(|debt| run_for_sites(&watcher, control, debt, managed)));
    let (addresses, sites) = tokio::join!(join_all(checks.collect::<Vec<_>>()), sites);
    addresses.into_iter().chain(sites).collect()
}

/// The server's config says where to look.
async fn run_for_sites(watcher: &Watcher<'_>, control: &Control, debt: &Debt, managed: &Managed) -> Result<(), Halt> {
    let (cx, Some(certificate)) = (watcher.cx, managed.certificate.clone()) else { return Ok(()) };
    let state = cx.state.clone();
    let read = move || {
        let attachment = crate::web_server::attachment(&certificate, state.path());
        Ok(attachment.filter(|it| it.missing_tls.is_none() || !super::sites::is_being_attached(&certificate)))
    };
    let attachment = cx.look(read).await.map_err(Halt::Disk)?.unwrap_or_default();
    if let Some(error) = attachment.missing_tls {
        return Ok(cx.delivery_failed(&managed.name, debt, &error).await?);
    }
    if attachment.targets.is_empty() {
        return unverified(watcher, debt).await;
    }
    let questions = attachment.targets.into_iter().map(|target| Question { target, is_known_name: true }).collect();
    let services = watcher.certificate.web_server.iter().map(|server| server.name().to_owned()).collect();
    run(watcher, control, Check { debt, questions, services, timeout: watcher.certificate.verify_timeout }).await
}

async fn run(watcher: &Watcher<'_>, control: &Control, check: Check<'_>) -> Result<(), Halt> {
    let Check { debt, questions, services, timeout } = check;
    let (cx, name, revision) = (watcher.cx, &watcher.certificate.name, watcher.current.revision);
    let record = cx.store.record(name);
    let is_recheck = !delivery::is_owed(&record, debt);
    let was_seen = is_recheck && record.deliveries.get(&debt.consumer).is_some_and(|delivery| !delivery.stopped);
    let matches = if is_recheck { 1 } else { MATCHES_AFTER_RELOAD };
    let may_be_stopped: Vec<_> =
        services.iter().filter(|service| !is_reload_suspect(&record, debt, service, cx.now())).cloned().collect();

    let fault = match control.unless_cancelled(watcher.watch(&questions, matches, timeout, &may_be_stopped)).await? {
        Seen::Overtaken => return Ok(()),
        Seen::Stopped => return unverified(watcher, debt).await,
        Seen::Current => {
            let (Consumer::Verify(address), in_use_until) = (&debt.consumer, Some(watcher.current.not_after)) else {
                return Ok(());
            };
            let message = (!was_seen).then(|| format!("{address} serves revision {revision}"));
            return Ok(cx.store.delivered(name, &Delivered { in_use_until, message, ..delivered(debt) }).await?);
        }
        Seen::Fault(fault) => fault,
    };
    let error = explain::fault(watcher, &fault, &services, questions.len() == 1).await;
    let Fault::OtherCertificate(_, served) = fault else { return Ok(cx.delivery_failed(name, debt, &error).await?) };

    let is_reload_due = services.len() == 1 || failures(&record, debt).is_multiple_of(SHARED_RELOAD_EVERY);
    let to_reload = if is_reload_due { &services[..] } else { &[] };
    // A server that has fallen back on an old certificate gets its reload at once.
    let pause = cx.delivery_pause(name, debt, cx.effects.jitter());
    let pause = |count| if is_recheck && !to_reload.is_empty() { Duration::ZERO } else { pause(count) };
    let failure = (error.as_str(), debt.about);
    Ok(cx.store.old_certificate_seen(name, &debt.consumer, failure, served.not_after, to_reload, pause).await?)
}

/// Stores that there is nothing to look at for now. The next inspection looks again.
async fn unverified(watcher: &Watcher<'_>, debt: &Debt) -> Result<(), Halt> {
    let done = Delivered { in_use_until: Some(watcher.current.not_after), stopped: true, ..delivered(debt) };
    Ok(watcher.cx.store.delivered(&watcher.certificate.name, &done).await?)
}

/// Whether the service was running when we reloaded it, and has not been seen serving since.
fn is_reload_suspect(record: &Record, debt: &Debt, service: &str, now: Timestamp) -> bool {
    let reload = record.deliveries.get(&Consumer::Service(service.into()));
    delivery::is_owed(record, debt)
        && reload.is_some_and(|reload| reload.done.is_some() && !reload.stopped)
        && (now.since(record.changed_at) < RELOAD_SUSPECT_FOR || failures(record, debt) > 0)
}

/// In a row, for this revision and these settings.
fn failures(record: &Record, debt: &Debt) -> u32 {
    let trouble = delivery::trouble(record, &debt.consumer).filter(|trouble| trouble.about == debt.about);
    trouble.map_or(0, |trouble| trouble.count)
}
