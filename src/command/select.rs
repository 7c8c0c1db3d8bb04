//! Which certificates a request concerns.

use std::slice;
use std::sync::Arc;

use super::{CommandOutcome, Request, Submission, account, remove};
use crate::model::{CertificateName, Problem};
use crate::plan::certificate_set::{CertificateSet, ManagedCertificate};

/// The certificates, or the outcome that refuses the request.
pub(super) type Selection = Result<Vec<Arc<ManagedCertificate>>, Box<CommandOutcome>>;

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
        Request::Revoke { name, .. } | Request::RevokeReplaced { name, .. } => {
            known(set, slice::from_ref(name))
        }

        Request::Remove { names, .. } => remove::select_named(set, names, submission.is_resent),
        Request::Prune { .. } => remove::select_retired(set),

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
