//! `certkeeper revoke`.

use super::{CliError, Exit, Invocation, output, renew};
use crate::command::{Renew, Request};
use crate::health::State;
use crate::model::CertificateName;
use crate::model::order::RevocationReason;

/// Where the reason says that the key is safe, the certificate stays valid until its replacement is in use.
pub async fn run(
    name: CertificateName,
    reason: RevocationReason,
    invocation: &Invocation,
) -> Result<Exit, CliError> {
    let may_have_leaked = matches!(
        reason,
        RevocationReason::KeyCompromise | RevocationReason::Unspecified
    );
    let status = invocation.status(std::slice::from_ref(&name), true).await?;
    let in_use = status
        .report
        .iter()
        .flat_map(|report| &report.certificates)
        .next();
    let in_use = in_use
        .filter(|it| it.serial.is_some() && !matches!(it.state, State::Retired | State::Revoked));
    let Some(revision) = in_use
        .filter(|_| !may_have_leaked)
        .map(|health| health.revision)
    else {
        return renew::conclude(
            invocation.ask(Request::Revoke { name, reason }).await?,
            invocation,
        );
    };
    let renew = Renew {
        names: vec![name.clone()],
        force: true,
        new_key: true,
        ..Renew::default()
    };
    let mut outcome = invocation.ask(Request::Renew(renew)).await?;
    let mut health = outcome
        .report
        .iter()
        .flat_map(|report| &report.certificates);
    if !health.any(|it| it.revision > revision && it.delivered) {
        outcome.problems.push(format!("{name}: revision {revision} was not revoked, since no replacement is in use; to revoke it now, leave out --reason"));
        return Ok(output::conclude(&outcome));
    }
    let revoked = invocation
        .ask(Request::RevokeReplaced {
            name,
            revision,
            reason,
        })
        .await?;
    outcome.lines.extend(revoked.lines);
    outcome.problems.extend(revoked.problems);
    renew::conclude(outcome, invocation)
}
