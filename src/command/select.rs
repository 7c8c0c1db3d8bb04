//! Which certificates a request concerns.

use std::slice;
use std::sync::Arc;

use super::{CommandOutcome, Request, Submission, account};
use crate::model::{CertificateName, Problem};
use crate::plan::ConfigStatus;
use crate::plan::certificate_set::{CertificateSet, ManagedCertificate};

/// The certificates, or the outcome that refuses the request.
type Selection = Result<Vec<Arc<ManagedCertificate>>, Box<CommandOutcome>>;

/// Refuses a request that makes no sense, before anything is changed.
pub fn select(set: &CertificateSet, submission: &Submission) -> Selection {
    match &submission.request {
        Request::Renew(renew) => {
            let mut selected = declared(set, &renew.names)?;
            if renew.dry_run {
                selected.retain(|managed| !managed.config_status.is_retired());
            }
            Ok(selected)
        }
        Request::Cancel { names } | Request::Deploy { names } | Request::Deliver { names } => {
            declared(set, names)
        }
        Request::PrepareSites { names, .. } if !names.is_empty() => declared(set, names),
        Request::Rollback { name, .. } | Request::Tlsa { name } => {
            declared(set, slice::from_ref(name))
        }

        Request::Pause { names, .. }
        | Request::Resume { names }
        | Request::ForgetLeftovers { names } => known(set, names),
        Request::Revoke { name, .. } | Request::InUse { name } => known(set, slice::from_ref(name)),

        Request::Remove { names, .. } => to_remove(set, names, submission.is_resent),
        Request::Prune { .. } => to_prune(set),

        Request::Account { issuer, .. } | Request::AccountRecord { issuer, .. } => {
            account::check_issuer(&set.config, issuer).map_err(CommandOutcome::misuse)?;
            Ok(Vec::new())
        }
        _ => Ok(Vec::new()),
    }
}

/// Those that are declared or retired.
fn known(set: &CertificateSet, names: &[CertificateName]) -> Selection {
    Ok(set.select(names).map_err(CommandOutcome::misuse)?)
}

/// Refuses a retired certificate that is asked for by name.
fn declared(set: &CertificateSet, names: &[CertificateName]) -> Selection {
    let selected = known(set, names)?;
    if names.is_empty() {
        return Ok(selected);
    }
    let Some(retired) = selected
        .iter()
        .find(|managed| managed.config_status.is_retired())
    else {
        return Ok(selected);
    };

    let name = &retired.name;
    let problem = Problem::new(format!("{name} is no longer declared")).with_fix(format!(
        "put it back in the config, or `certkeeper remove {name}`"
    ));
    Err(CommandOutcome::misuse(problem).into())
}

/// The certificates of `remove`. When it is resent, an earlier owner may have removed some.
fn to_remove(set: &CertificateSet, names: &[CertificateName], is_resent: bool) -> Selection {
    let mut left = Vec::new();
    for name in names {
        if set.managed.contains_key(name) {
            left.push(name.clone());
        } else if !is_resent {
            // No other name is suggested to a command that deletes.
            let problem = Problem::new(format!("there is no certificate named {name}"));
            return Err(CommandOutcome::misuse(
                problem.with_fix("--if-exists makes that no error"),
            )
            .into());
        }
    }
    if left.is_empty() {
        return Ok(Vec::new());
    }

    let selected = set.select(&left).map_err(CommandOutcome::misuse)?;
    for managed in &selected {
        check_retired(managed).map_err(CommandOutcome::failure)?;
    }
    Ok(selected)
}

/// The certificates of `prune`.
fn to_prune(set: &CertificateSet) -> Selection {
    if let Some(error) = set.config_errors().first() {
        let problem = Problem::new(error).context(
            "nothing was pruned, because a config file is set aside and may declare some of them",
        );
        return Err(CommandOutcome::failure(problem).into());
    }

    let all = set.managed.values();
    Ok(all
        .filter(|managed| managed.config_status.is_retired())
        .cloned()
        .collect())
}

fn check_retired(managed: &ManagedCertificate) -> Result<(), Problem> {
    let name = &managed.name;
    match (&managed.config_status, &managed.certificate) {
        (ConfigStatus::Retired, _) => Ok(()),
        (ConfigStatus::Declared(_), Some(certificate)) => {
            let file = certificate.file.display();
            let what = format!("{name} is still declared in {file}, so nothing was deleted");
            Err(Problem::new(what).with_fix(format!(
                "take it out of the config first; if `add` or `import` wrote that file, run: \
                 certkeeper delete {name}"
            )))
        }
        _ => {
            let what = format!(
                "{name} may still be declared in a config file that is set aside, so nothing was \
                 deleted"
            );
            Err(Problem::new(what).with_fix("fix that file first"))
        }
    }
}
