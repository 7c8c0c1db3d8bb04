//! `pause` and `resume`, and what a pause means for other commands.

use std::time::Duration;

use super::CommandOutcome;
use crate::jobs::Context;
use crate::jobs::reconcile::{inspector, owned};
use crate::model::{CertificateName, Pause, Problem, Timestamp};
use crate::plan::PlanOptions;
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::command::pause::set_pause;
use crate::store::db::Durability;

pub(super) async fn pause(
    cx: &Context,
    name: &CertificateName,
    span: Option<Duration>,
    asked_at: Timestamp,
) -> Result<CommandOutcome, Problem> {
    let pause = Pause {
        since: asked_at,
        until: span.map(|span| asked_at + span),
    };
    store_pause(cx, name, Some(pause)).await?;
    let folder = cx.state.folder(name);
    cx.write_blocking(move || Ok(folder.save_originals()?))
        .await
        .map_err(|problem| problem.context("it is paused, but its key has no spare copy"))?;

    let end = match pause.until {
        Some(until) => until.to_string(),
        None => format!("`certkeeper resume {name}`"),
    };
    Ok(CommandOutcome::line(format!(
        "{name}: paused until {end}; its files, outputs and services are left alone"
    )))
}

pub(super) async fn resume(
    cx: &Context,
    managed: &ManagedCertificate,
) -> Result<CommandOutcome, Problem> {
    let name = &managed.name;
    store_pause(cx, name, None).await?;

    // Finds the files that were put in by hand, so that this very command replaces them.
    inspector::reconcile_one(cx, managed).await?;
    Ok(CommandOutcome::line(format!("{name}: resumed")))
}

pub(super) fn is_paused(cx: &Context, managed: &ManagedCertificate) -> bool {
    cx.plan(managed, PlanOptions::default(), |facts| facts.is_paused())
}

pub(super) fn refuse_if_paused(cx: &Context, managed: &ManagedCertificate) -> Result<(), Problem> {
    if !is_paused(cx, managed) {
        return Ok(());
    }

    let fix = format!("first run `certkeeper resume {}`", managed.name);
    Err(Problem::new("it is paused, so nothing was changed").with_fix(fix))
}

async fn store_pause(
    cx: &Context,
    name: &CertificateName,
    pause: Option<Pause>,
) -> Result<(), Problem> {
    let in_store = cx
        .store
        .update(name, Durability::Now, |draft| set_pause(draft, pause));
    owned::change_ledger(cx, name, |ledger| ledger.pause = pause, in_store).await
}
