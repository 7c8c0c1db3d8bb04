//! The steps that write a certificate's files: its own folder here, its outputs in `outputs`.

use super::outputs;
use crate::config::Certificate;
use crate::jobs::reconcile::{inspector, removal};
use crate::jobs::{Context, Control, Halt, delivered};
use crate::model::{Consumer, Revision, Timestamp};
use crate::pki;
use crate::plan::certificate_set::Managed;
use crate::plan::delivery::{Debt, FileStep};
use crate::plan::{Next, delivery};
use crate::store::db::Delivered;
use crate::store::files::Folder;

/// Takes the file steps that are due, one after another, so that no reload sees them half done.
pub async fn files(cx: &Context, managed: &Managed, control: &Control) -> Result<(), Halt> {
    cx.store.settle(&managed.name).await?;
    let mut urges = control.urges;
    for _ in 0..4 {
        match (cx.plan(managed, urges, |facts| delivery::next(facts).files), &managed.certificate) {
            (Next::Do(FileStep::Install(debt)), Some(certificate)) => install(cx, managed, certificate, &debt).await?,
            (Next::Do(FileStep::Outputs(debts)), Some(certificate)) => {
                outputs::write(cx, managed, certificate, &debts).await?
            }
            (Next::Do(FileStep::Retire(paths)), _) => removal::retire(cx, managed, &paths).await?,
            _ => break,
        }
        urges.once = true;
    }
    Ok(())
}

async fn install(
    cx: &Context,
    managed: &Managed,
    certificate: &std::sync::Arc<Certificate>,
    debt: &Debt,
) -> Result<(), Halt> {
    let (name, now) = (&managed.name, cx.now());
    let (record, folder, certificate) = (cx.store.record(name), cx.state.folder(name), certificate.clone());
    // A store that was lost knows no revision, and would put a placeholder over a valid certificate.
    let (files, counter) = (folder.clone(), record.counter);
    if cx.look(move || Ok(files.highest_revision()? > counter)).await == Ok(true) {
        return inspector::reconcile_one(cx, managed).await;
    }
    let current = record.current.clone();
    // A new revision clears `done`. If it is still there, `group` has changed, and a former group loses its access.
    let group_changed = record.deliveries.get(&Consumer::Files).is_some_and(|files| files.done.is_some());
    let place = folder.path().display().to_string();
    let install = move || {
        if current.is_none() {
            ensure_placeholder(&folder, &certificate, now)?;
        }
        // An unknown group must not keep a renewed certificate from those who need no group.
        let access = inspector::key_access(&certificate);
        let exact = access.clone().ok().filter(|_| group_changed || !inspector::hooks_decide_key_access(&certificate));
        folder.install(current.as_ref(), exact)?;
        access
            .map(|_| folder.lasting_stamp())
            .map_err(|error| format!("cannot share the key with its `group`: {error}"))
    };
    let installed = match cx.save_ledger(name).await {
        Ok(()) => cx.disk(install).await,
        Err(error) => Err(error),
    };
    let stamp = match installed {
        Ok(stamp) => stamp,
        Err(error) => {
            cx.delivery_failed(name, debt, &error).await?;
            // The cause may be a key that is lost, which no retry would fix.
            return inspector::reconcile_one(cx, managed).await;
        }
    };
    let (what, in_use_until) = match &record.current {
        Some(current) => (format!("revision {}", current.revision), Some(current.not_after)),
        None => ("a placeholder".into(), None),
    };
    let message = Some(format!("installed {what} in {place}"));
    Ok(cx.store.delivered(name, &Delivered { in_use_until, message, stamp, ..delivered(debt) }).await?)
}

fn ensure_placeholder(folder: &Folder, certificate: &Certificate, now: Timestamp) -> Result<(), String> {
    let stored = folder.load(Revision::PLACEHOLDER)?;
    let fits = stored.is_some_and(|it| {
        // `attach` may have put the pair that a site had there.
        let is_stand_in = certificate.web_server.is_some() && !pki::is_placeholder(it.chain.leaf());
        it.key.is_some_and(|key| is_stand_in || it.chain.check(&key, &certificate.request).is_ok())
    });
    if !fits {
        let (key, chain) = pki::placeholder(&certificate.request, now)?;
        folder.write_placeholder(&key, &chain)?;
    }
    Ok(())
}
