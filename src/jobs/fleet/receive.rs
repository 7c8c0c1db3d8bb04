//! A host that only receives: choosing its document, and storing that choice.

use crate::jobs::issue::job::IssueJob;
use crate::jobs::reconcile::{inspector, rename};
use crate::jobs::{Context, JobError};
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::fleet::{FleetView, receive};
use crate::store::db::Durability;

/// The fleet's facts about a certificate, also if it is only received.
pub fn seen(cx: &Context, managed: &ManagedCertificate) -> Option<FleetView> {
    let view = cx.fleet.seen(managed)?;
    let declaration = managed.config_status.declaration()?;
    if !declaration.receives() {
        return Some(view);
    }

    let record = cx.store.record(&managed.name);
    let offers = cx
        .fleet
        .offers(&managed.name, record.owned.received_from.as_deref());
    let (chosen, reception) = receive::choose(declaration, &record, offers, cx.now());

    let (key, document) = chosen.map(|offer| (offer.key, offer.document)).unzip();
    Some(FleetView {
        key,
        document: document.unwrap_or_default(),
        reception: Some(reception),
        ..view
    })
}

/// A renamed section learns which retired one it continues only when its document is noted.
pub(super) async fn follow_rename(job: IssueJob<'_>) -> Result<(), JobError> {
    if !job.declaration.receives() {
        return Ok(());
    }

    let before = job.record();
    rename::inherit(job.cx, job.managed).await?;
    if job.record() != before {
        inspector::reconcile_one(job.cx, job.managed).await?;
    }
    Ok(())
}

pub(super) async fn note(job: IssueJob<'_>, seen: &FleetView) -> Result<(), JobError> {
    let is_new_source = receive::new_source(&job.record(), seen).is_some();
    job.cx
        .store
        .update(job.name(), Durability::Soon, |draft| {
            receive::note(draft, seen);
        })
        .await?;

    if is_new_source {
        job.cx.save_owned(job.name()).await?;
    }
    Ok(())
}
