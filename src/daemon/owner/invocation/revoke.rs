//! The steps of `revoke`. Where the reason says that the key is safe, the certificate stays valid
//! until its replacement is in use.

use std::mem;

use crate::command::{CommandError, CommandOutcome, InUse, Renew, Request};
use crate::model::order::RevocationReason;
use crate::model::{CertificateName, Problem, Revision};
use crate::plan::command::revoke::{Selection, key_may_have_leaked};

type Answer = Result<CommandOutcome, CommandError>;

/// `ask` sends a request to the owner of the state. A `revision` is revoked at once.
pub async fn revoke<F: Future<Output = Answer>>(
    ask: impl Fn(Request) -> F,
    name: CertificateName,
    reason: RevocationReason,
    revision: Option<Revision>,
) -> Answer {
    let mut outcome = match revision {
        Some(revision) => ask(request(&name, reason, Selection::Revision(revision))).await?,
        None if key_may_have_leaked(reason) => {
            ask(request(&name, reason, Selection::InUse)).await?
        }
        None => replace_then_revoke(&ask, &name, reason).await?,
    };

    // Without a daemon, nothing else would replace them now.
    let names = mem::take(&mut outcome.revoked_too);
    if !names.is_empty() {
        let renew = Renew {
            names,
            ..Renew::default()
        };
        outcome.append(ask(Request::Renew(renew)).await?);
    }
    Ok(outcome)
}

async fn replace_then_revoke<F: Future<Output = Answer>>(
    ask: &impl Fn(Request) -> F,
    name: &CertificateName,
    reason: RevocationReason,
) -> Answer {
    let listed = ask(Request::InUse { name: name.clone() }).await?;
    if !listed.problems.is_empty() {
        return Ok(listed);
    }
    if listed.in_use.is_empty() {
        return ask(request(name, reason, Selection::InUse)).await;
    }

    let renew = Renew {
        names: vec![name.clone()],
        force: true,
        new_key: true,
        ..Renew::default()
    };
    let mut outcome = ask(Request::Renew(renew)).await?;

    let old = listed.in_use.iter().map(|old| old.fingerprint).collect();
    let revoke_old = request(name, reason, Selection::Certificates(old));
    if is_replaced(&outcome, name, &listed.in_use) {
        let revoked = ask(revoke_old).await?;
        // Both answers have the verdict on the new certificate.
        outcome.problems.clear();
        outcome.append(revoked);
        return Ok(outcome);
    }
    if reason == RevocationReason::CessationOfOperation {
        // A name that is no longer ours gets no replacement, however long we wait.
        return ask(revoke_old).await;
    }

    outcome.problems.extend(
        listed
            .in_use
            .iter()
            .map(|old| not_replaced(name, reason, old)),
    );
    // A replacement that is not in use is not announced as one.
    outcome.renewed.clear();
    Ok(outcome)
}

fn request(name: &CertificateName, reason: RevocationReason, selection: Selection) -> Request {
    Request::Revoke {
        name: name.clone(),
        reason,
        selection,
    }
}

fn is_replaced(outcome: &CommandOutcome, name: &CertificateName, old: &[InUse]) -> bool {
    let Some(health) = outcome.health_of(name) else {
        return false;
    };
    let is_old = |old: &InUse| health.serial.as_ref() == Some(&old.serial);
    health.delivered && !old.iter().any(is_old)
}

fn not_replaced(name: &CertificateName, reason: RevocationReason, old: &InUse) -> Problem {
    let why = "was not revoked, since no replacement is in use";
    let Some(revision) = old.revision else {
        return Problem::new(format!("{name}: the fleet's certificate {why}"));
    };

    let reason = reason.name();
    Problem::new(format!("{name}: revision {revision} {why}")).with_fix(format!(
        "to revoke it now, run `certkeeper revoke {name} --revision {revision} --reason {reason}`"
    ))
}
