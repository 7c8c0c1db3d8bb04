//! `renew --cancel`.

use super::CommandOutcome;
use crate::jobs::Context;
use crate::model::Problem;
use crate::plan::PlanOptions;
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::command::cancel;
use crate::store::db::Durability;

pub(super) async fn cancel(
    cx: &Context,
    managed: &ManagedCertificate,
) -> Result<CommandOutcome, Problem> {
    let name = &managed.name;
    let was_forced = cx.store.record(name).forced;
    let is_due_anyway = cx.plan(managed, PlanOptions::default(), cancel::is_due_anyway);
    cx.store
        .try_update(name, Durability::Now, |draft| {
            cancel::cancel(draft, is_due_anyway)
        })
        .await?;

    let result = if was_forced {
        "the forced renewal is cancelled"
    } else {
        "no forced renewal was waiting"
    };
    Ok(CommandOutcome::line(format!("{name}: {result}")))
}
