//! `files --forget`: forgets the challenge responses that could not be cleaned up. The operator
//! deletes them by hand.

use super::CommandOutcome;
use crate::jobs::Context;
use crate::jobs::reconcile::owned;
use crate::model::{CertificateName, Problem};

pub(super) async fn forget_leftovers(
    cx: &Context,
    name: &CertificateName,
) -> Result<CommandOutcome, Problem> {
    let record = cx.store.record(name);
    let leftovers: Vec<_> = record
        .owned
        .published
        .iter()
        .filter(|published| published.retry.is_some())
        .map(|published| published.response.clone())
        .collect();
    if leftovers.is_empty() {
        return Ok(CommandOutcome::default());
    }

    owned::forget_responses(cx, name, &leftovers).await?;
    cx.store.flush().await?;

    let lines = leftovers
        .iter()
        .map(|leftover| format!("{name}: forgot {leftover}; delete it by hand"));
    Ok(CommandOutcome::lines(lines.collect()))
}
