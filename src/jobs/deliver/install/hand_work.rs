//! The end of a pause, for the files that were put into the certificate's folder by hand.

use crate::jobs::deliver::mark_pending;
use crate::jobs::{Context, JobError};
use crate::model::TargetId;
use crate::plan::PlanOptions;
use crate::plan::certificate_set::ManagedCertificate;

/// Puts our own files back once a pause has ended, so that a key which was written over is not
/// taken for lost.
pub async fn undo(cx: &Context, managed: &ManagedCertificate) -> Result<(), JobError> {
    let Some(declaration) = managed.config_status.declaration() else {
        return Ok(());
    };
    if cx.plan(managed, PlanOptions::default(), |facts| facts.is_paused()) {
        return Ok(());
    }

    let name = &managed.name;
    let folder = cx.state.folder(name);
    let look = folder.clone();
    let has_hand_work = move || {
        Ok(look
            .has_originals()
            .then(|| look.has_hand_work())
            .transpose()?)
    };
    let Some(has_hand_work) = cx.read_blocking(has_hand_work).await? else {
        return Ok(());
    };

    // First, so that a crash loses no reload of a service that has read the operator's files.
    if has_hand_work {
        let mut targets: Vec<TargetId> = declaration.target_ids().cloned().collect();
        targets.retain(|target| *target == TargetId::Files || target.stage().notifies());
        mark_pending(cx, name, &targets).await?;
    }

    let now = cx.now();
    cx.write_blocking(move || Ok(folder.put_originals_back(now)?))
        .await?;
    Ok(())
}
