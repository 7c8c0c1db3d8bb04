//! The steps of `revoke`. Where the reason says that the key is safe, the certificate stays valid
//! until its replacement is in use.

use std::slice;

use super::{Invocation, Locking};
use crate::command::{CommandError, CommandOutcome, Renew, Request};
use crate::health::{Health, HealthState};
use crate::model::order::RevocationReason;
use crate::model::{CertificateName, Problem, Revision};
use crate::plan::command::revoke::key_may_have_leaked;

pub async fn revoke(
    invocation: &Invocation,
    name: CertificateName,
    reason: RevocationReason,
) -> Result<CommandOutcome, CommandError> {
    let status = invocation
        .status(slice::from_ref(&name), Locking::IfFree)
        .await?;

    match status.health_of(&name) {
        Some(health) if is_in_use(health) && !key_may_have_leaked(reason) => {
            replace_then_revoke(invocation, name, health.revision, reason).await
        }
        _ => invocation.ask(Request::Revoke { name, reason }).await,
    }
}

fn is_in_use(health: &Health) -> bool {
    health.serial.is_some() && !matches!(health.state, HealthState::Retired | HealthState::Revoked)
}

async fn replace_then_revoke(
    invocation: &Invocation,
    name: CertificateName,
    revision: Revision,
    reason: RevocationReason,
) -> Result<CommandOutcome, CommandError> {
    let renew = Renew {
        names: vec![name.clone()],
        force: true,
        new_key: true,
        ..Renew::default()
    };
    let mut outcome = invocation.ask(Request::Renew(renew)).await?;

    let is_replaced = outcome
        .health_of(&name)
        .is_some_and(|health| health.revision > revision && health.delivered);
    if !is_replaced {
        let problem = Problem::new(format!(
            "{name}: revision {revision} was not revoked, since no replacement is in use"
        ));
        let fix = "to revoke it now, leave out --reason";
        outcome.problems.push(problem.with_fix(fix));
        // A replacement that is not in use is not announced as one.
        outcome.renewed.clear();
        return Ok(outcome);
    }

    let request = Request::RevokeReplaced {
        name,
        revision,
        reason,
    };
    outcome.append(invocation.ask(request).await?);
    Ok(outcome)
}
