//! Checking that each `verify` address, and each site of a `web_server`, serves the current revision.

mod explain;
mod judge;
mod watch;

use std::time::Duration;

use futures_util::future::join_all;

use self::judge::ServerName;
use self::watch::{Seen, VerifyFailure, Watcher};
use crate::jobs::{Context, Control, JobError, delivered};
use crate::model::{Record, TargetId, Timestamp};
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::delivery::PendingDelivery;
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
    pending: &'a PendingDelivery,
    questions: Vec<ServerName>,
    /// Those that are reloaded again if it serves an old certificate.
    services: Vec<String>,
    timeout: Duration,
}

pub async fn verify(
    cx: &Context,
    managed: &ManagedCertificate,
    control: &Control,
) -> Result<(), JobError> {
    cx.store.settle(&managed.name).await?;
    let record = cx.store.record(&managed.name);
    let next = cx.plan(managed, control.options, |facts| {
        delivery::next(facts).verify
    });
    let (Next::Do(deliveries_due), Some(certificate), Some(current)) =
        (next, &managed.certificate, &record.current)
    else {
        return Ok(());
    };
    let watcher = Watcher::new(cx, certificate, current);
    let debt_at = |address: &str| {
        deliveries_due
            .iter()
            .find(|pending| matches!(&pending.target, TargetId::Verify(it) if it == address))
    };
    let checks = certificate.verify.iter().filter_map(|target| {
        let check = Check {
            pending: debt_at(&target.to_string())?,
            questions: judge::questions(target, &current.request.names),
            services: target.services.clone(),
            timeout: certificate.verify_timeout,
        };
        Some(run(&watcher, control, check))
    });
    let sites = certificate
        .web_server
        .and_then(|server| debt_at(server.name()));
    let sites = join_all(sites.map(|pending| run_for_sites(&watcher, control, pending, managed)));
    let (addresses, sites) = tokio::join!(join_all(checks.collect::<Vec<_>>()), sites);
    addresses.into_iter().chain(sites).collect()
}

/// The server's config says where to look.
async fn run_for_sites(
    watcher: &Watcher<'_>,
    control: &Control,
    pending: &PendingDelivery,
    managed: &ManagedCertificate,
) -> Result<(), JobError> {
    let (cx, Some(certificate)) = (watcher.cx, managed.certificate.clone()) else {
        return Ok(());
    };
    let state = cx.state.clone();
    let read = move || {
        let attachment = crate::web_server::attachment(&certificate, state.path());
        Ok(attachment.filter(|it| {
            it.missing_tls.is_none() || !super::sites::is_being_attached(&certificate)
        }))
    };
    let attachment = cx
        .read_blocking(read)
        .await
        .map_err(String::from)
        .map_err(JobError::Disk)?
        .unwrap_or_default();
    if let Some(error) = attachment.missing_tls {
        return Ok(cx.delivery_failed(&managed.name, pending, &error).await?);
    }
    if attachment.targets.is_empty() {
        return unverified(watcher, pending).await;
    }
    let questions = attachment
        .targets
        .into_iter()
        .map(|target| ServerName {
            target,
            is_known_name: true,
        })
        .collect();
    let services = watcher
        .certificate
        .web_server
        .iter()
        .map(|server| server.name().to_owned())
        .collect();
    run(
        watcher,
        control,
        Check {
            pending,
            questions,
            services,
            timeout: watcher.certificate.verify_timeout,
        },
    )
    .await
}

async fn run(watcher: &Watcher<'_>, control: &Control, check: Check<'_>) -> Result<(), JobError> {
    let Check {
        pending,
        questions,
        services,
        timeout,
    } = check;
    let (cx, name, revision) = (
        watcher.cx,
        &watcher.certificate.name,
        watcher.current.revision,
    );
    let record = cx.store.record(name);
    let is_recheck = !delivery::is_pending(&record, pending);
    let was_seen = is_recheck
        && record
            .deliveries
            .get(&pending.target)
            .is_some_and(|delivery| !delivery.stopped);
    let matches = if is_recheck { 1 } else { MATCHES_AFTER_RELOAD };
    let may_be_stopped: Vec<_> = services
        .iter()
        .filter(|service| !is_reload_suspect(&record, pending, service, cx.now()))
        .cloned()
        .collect();

    let fault = match control
        .unless_cancelled(watcher.watch(&questions, matches, timeout, &may_be_stopped))
        .await?
    {
        Seen::Overtaken => return Ok(()),
        Seen::Stopped => return unverified(watcher, pending).await,
        Seen::Current => {
            let (TargetId::Verify(address), in_use_until) =
                (&pending.target, Some(watcher.current.not_after))
            else {
                return Ok(());
            };
            let message = (!was_seen).then(|| format!("{address} serves revision {revision}"));
            return Ok(cx
                .store
                .delivered(
                    name,
                    &Delivered {
                        in_use_until,
                        message,
                        ..delivered(pending)
                    },
                )
                .await?);
        }
        Seen::VerifyFailure(fault) => fault,
    };
    let error = explain::fault(watcher, &fault, &services, questions.len() == 1).await;
    let VerifyFailure::OtherCertificate(_, served) = fault else {
        return Ok(cx.delivery_failed(name, pending, &error).await?);
    };

    let is_reload_due =
        services.len() == 1 || failures(&record, pending).is_multiple_of(SHARED_RELOAD_EVERY);
    let to_reload = if is_reload_due { &services[..] } else { &[] };
    // A server that has fallen back on an old certificate gets its reload at once.
    let pause = cx.delivery_pause(name, pending, cx.effects.jitter());
    let pause = |count| {
        if is_recheck && !to_reload.is_empty() {
            Duration::ZERO
        } else {
            pause(count)
        }
    };
    let failure = (error.as_str(), pending.inputs);
    Ok(cx
        .store
        .old_certificate_seen(
            name,
            &pending.target,
            failure,
            served.not_after,
            to_reload,
            pause,
        )
        .await?)
}

/// Stores that there is nothing to look at for now. The next inspection looks again.
async fn unverified(watcher: &Watcher<'_>, pending: &PendingDelivery) -> Result<(), JobError> {
    let done = Delivered {
        in_use_until: Some(watcher.current.not_after),
        stopped: true,
        ..delivered(pending)
    };
    Ok(watcher
        .cx
        .store
        .delivered(&watcher.certificate.name, &done)
        .await?)
}

/// Whether the service was running when we reloaded it, and has not been seen serving since.
fn is_reload_suspect(
    record: &Record,
    pending: &PendingDelivery,
    service: &str,
    now: Timestamp,
) -> bool {
    let reload = record.deliveries.get(&TargetId::Service(service.into()));
    delivery::is_pending(record, pending)
        && reload.is_some_and(|reload| reload.done.is_some() && !reload.stopped)
        && (now.since(record.changed_at) < RELOAD_SUSPECT_FOR || failures(record, pending) > 0)
}

/// In a row, for this revision and these settings.
fn failures(record: &Record, pending: &PendingDelivery) -> u32 {
    let trouble = delivery::trouble(record, &pending.target)
        .filter(|trouble| trouble.inputs == pending.inputs);
    trouble.map_or(0, |trouble| trouble.count)
}
