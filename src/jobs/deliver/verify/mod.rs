//! The job that checks that each `verify` address, and each site of a `web_server`, serves the
//! current revision.

mod explain;
mod watch;

use futures_util::future::join_all;

use self::watch::{VerifyFailure, Watched, Watcher};
use super::{record_deliveries, record_failure, sites};
use crate::config::WebServer;
use crate::jobs::{Context, Control, JobError};
use crate::model::Record;
use crate::plan::Next;
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::delivery::change::{self, Delivered, FailedDelivery};
use crate::plan::delivery::verification::{self, Polling, Probe};
use crate::plan::delivery::{self, PendingDelivery};
use crate::store::db::Durability;
use crate::web_server;

/// One `verify` address, or all TLS addresses of a web server's sites.
struct Check<'a> {
    pending: &'a PendingDelivery,
    probes: Vec<Probe>,
    /// Those that are reloaded again if it serves an old certificate.
    services: Vec<String>,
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
    let (Next::Do(due), Some(certificate), Some(current)) =
        (next, &managed.certificate, &record.current)
    else {
        return Ok(());
    };
    let due_at = |address: &str| {
        due.iter()
            .find(|check| check.target.address() == Some(address))
    };
    let watcher = Watcher::new(cx, certificate, current);

    let mut addresses = Vec::new();
    for address in &certificate.verify {
        if let Some(pending) = due_at(&address.to_string()) {
            let check = Check {
                pending,
                probes: verification::probes(address, &current.request.names),
                services: address.services.clone(),
            };
            addresses.push(run(&watcher, control, check));
        }
    }

    let mut sites = Vec::new();
    if let Some(server) = certificate.web_server
        && let Some(pending) = due_at(server.name())
    {
        sites.push(run_for_sites(&watcher, control, server, pending));
    }

    let (addresses, sites) = tokio::join!(join_all(addresses), join_all(sites));
    addresses.into_iter().chain(sites).collect()
}

/// The server's config says where to look.
async fn run_for_sites(
    watcher: &Watcher<'_>,
    control: &Control,
    server: WebServer,
    pending: &PendingDelivery,
) -> Result<(), JobError> {
    let cx = watcher.cx;
    let state = cx.state.clone();
    let certificate = watcher.certificate.clone();
    let read = move || {
        let attachment = web_server::attachment(&certificate, state.path()).unwrap_or_default();
        if attachment.missing_tls.is_some() && sites::is_being_attached(&certificate) {
            // The lines are about to be written, so there is nothing to look at yet.
            return Ok(Default::default());
        }
        Ok(attachment)
    };
    let attachment = cx.read_blocking(read).await?;

    if let Some(error) = attachment.missing_tls {
        let name = &watcher.certificate.name;
        return Ok(record_failure(cx, name, pending, &error).await?);
    }
    if attachment.targets.is_empty() {
        return record_unverified(watcher, pending).await;
    }

    let check = Check {
        pending,
        probes: attachment
            .targets
            .into_iter()
            .map(Probe::for_known_name)
            .collect(),
        services: vec![server.name().to_owned()],
    };
    run(watcher, control, check).await
}

async fn run(watcher: &Watcher<'_>, control: &Control, check: Check<'_>) -> Result<(), JobError> {
    let cx = watcher.cx;
    let record = cx.store.record(&watcher.certificate.name);

    let polling = Polling::new(&record, check.pending, watcher.certificate.verify_timeout);
    let mut may_be_stopped = check.services.clone();
    may_be_stopped
        .retain(|service| verification::may_be_stopped(&record, check.pending, service, cx.now()));

    let watch = watcher.watch(&check.probes, polling, &may_be_stopped);
    match control.unless_cancelled(watch).await? {
        Watched::Current => record_seen(watcher, check.pending, &record).await,
        Watched::Stopped => record_unverified(watcher, check.pending).await,
        Watched::Overtaken => Ok(()),
        Watched::Failed(failure) => record_unserved(watcher, &check, &record, &failure).await,
    }
}

/// `record` is from before the check began.
async fn record_seen(
    watcher: &Watcher<'_>,
    pending: &PendingDelivery,
    record: &Record,
) -> Result<(), JobError> {
    let mut done = Delivered::new(pending, Some(watcher.current.not_after));
    if let Some(address) = pending.target.address()
        && !verification::was_seen(record, pending)
    {
        done.message = Some(format!(
            "{address} serves revision {}",
            watcher.current.revision
        ));
    }
    Ok(record_deliveries(watcher.cx, &watcher.certificate.name, &[done]).await?)
}

/// Stores that there is nothing to look at for now. The next inspection looks again.
async fn record_unverified(
    watcher: &Watcher<'_>,
    pending: &PendingDelivery,
) -> Result<(), JobError> {
    let done = Delivered {
        stopped: true,
        ..Delivered::new(pending, Some(watcher.current.not_after))
    };
    Ok(record_deliveries(watcher.cx, &watcher.certificate.name, &[done]).await?)
}

/// `record` is from before the check began.
async fn record_unserved(
    watcher: &Watcher<'_>,
    check: &Check<'_>,
    record: &Record,
    failure: &VerifyFailure<'_>,
) -> Result<(), JobError> {
    let cx = watcher.cx;
    let name = &watcher.certificate.name;
    let problem = explain::failure(watcher, failure, &check.probes, &check.services).await;
    let VerifyFailure::OtherCertificate { served, .. } = failure else {
        return Ok(record_failure(cx, name, check.pending, &problem).await?);
    };

    let stale =
        verification::stale_address(record, check.pending, &check.services, served.not_after);
    let failure = FailedDelivery {
        pending: check.pending,
        error: &problem.to_string(),
        jitter: cx.effects.jitter(),
    };
    cx.store
        .update(name, Durability::Now, |draft| {
            change::saw_stale(draft, failure, &stale);
        })
        .await?;
    Ok(())
}
