//! The steps that write a certificate's files: its own folder here, its outputs in `outputs`.

use super::outputs;
use crate::config::Certificate;
use crate::jobs::reconcile::{inspector, removal};
use crate::jobs::{Context, Control, JobError, delivered};
use crate::model::{Problem, Revision, TargetId, Timestamp};
use crate::pki;
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::delivery::{FileStep, PendingDelivery};
use crate::plan::{Next, delivery};
use crate::store::db::Delivered;
use crate::store::files::Folder;

/// Takes the file steps that are due, one after another, so that no reload sees them half done.
pub async fn files(
    cx: &Context,
    managed: &ManagedCertificate,
    control: &Control,
) -> Result<(), JobError> {
    cx.store.settle(&managed.name).await?;
    let mut options = control.options;
    for _ in 0..4 {
        match (
            cx.plan(managed, options, |facts| delivery::next(facts).files),
            &managed.certificate,
        ) {
            (Next::Do(FileStep::Install(pending)), Some(certificate)) => {
                install(cx, managed, certificate, &pending).await?
            }
            (Next::Do(FileStep::Outputs(deliveries_due)), Some(certificate)) => {
                outputs::write(cx, managed, certificate, &deliveries_due).await?
            }
            (Next::Do(FileStep::Retire(paths)), _) => removal::retire(cx, managed, &paths).await?,
            _ => break,
        }
        options.once = true;
    }
    Ok(())
}

async fn install(
    cx: &Context,
    managed: &ManagedCertificate,
    certificate: &std::sync::Arc<Certificate>,
    pending: &PendingDelivery,
) -> Result<(), JobError> {
    let (name, now) = (&managed.name, cx.now());
    let (record, folder, certificate) = (
        cx.store.record(name),
        cx.state.folder(name),
        certificate.clone(),
    );
    // A store that was lost knows no revision, and would put a placeholder over a valid certificate.
    let (files, counter) = (folder.clone(), record.counter);
    if cx
        .read_blocking(move || Ok(files.highest_revision()? > counter))
        .await
        == Ok(true)
    {
        return inspector::reconcile_one(cx, managed).await;
    }
    let current = record.current.clone();
    // A new revision clears `done`. If it is still there, `group` has changed, and a former group loses its access.
    let group_changed = record
        .deliveries
        .get(&TargetId::Files)
        .is_some_and(|files| files.done.is_some());
    let place = folder.path().display().to_string();
    let install = move || {
        if current.is_none() {
            ensure_placeholder(&folder, &certificate, now)?;
        }
        // An unknown group must not keep a renewed certificate from those who need no group.
        let access = inspector::key_access(&certificate);
        let exact = access
            .clone()
            .ok()
            .filter(|_| group_changed || !inspector::hooks_decide_key_access(&certificate));
        folder.install(current.as_ref(), exact)?;
        access
            .map(|_| folder.lasting_stamp())
            .map_err(|error| format!("cannot share the key with its `group`: {error}"))
            .map_err(Problem::from)
    };
    let installed = match cx.save_owned(name).await {
        Ok(()) => cx.write_blocking(install).await,
        Err(error) => Err(error),
    };
    let stamp = match installed {
        Ok(stamp) => stamp,
        Err(error) => {
            cx.delivery_failed(name, pending, &error.to_string())
                .await?;
            // The cause may be a key that is lost, which no retry would fix.
            return inspector::reconcile_one(cx, managed).await;
        }
    };
    let (what, in_use_until) = match &record.current {
        Some(current) => (
            format!("revision {}", current.revision),
            Some(current.not_after),
        ),
        None => ("a placeholder".into(), None),
    };
    let message = Some(format!("installed {what} in {place}"));
    Ok(cx
        .store
        .delivered(
            name,
            &Delivered {
                in_use_until,
                message,
                stamp,
                ..delivered(pending)
            },
        )
        .await?)
}

fn ensure_placeholder(
    folder: &Folder,
    certificate: &Certificate,
    now: Timestamp,
) -> Result<(), Problem> {
    let stored = folder.load(Revision::PLACEHOLDER)?;
    let fits = stored.is_some_and(|it| {
        // `attach` may have put the pair that a site had there.
        let is_stand_in = certificate.web_server.is_some() && !pki::is_placeholder(it.chain.leaf());
        it.key
            .is_some_and(|key| is_stand_in || it.chain.check(&key, &certificate.request).is_ok())
    });
    if !fits {
        let (key, chain) = pki::placeholder(&certificate.request, now)?;
        folder.write_placeholder(&key, &chain)?;
    }
    Ok(())
}
