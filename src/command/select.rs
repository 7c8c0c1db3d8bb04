//! Which certificates a command concerns.

use std::sync::Arc;

use super::{Asked, Outcome, Request};
use crate::model::{CertificateName, text};
use crate::plan::ConfigStatus;
use crate::plan::certificate_set::{CertificateSet, ManagedCertificate};

/// Refuses a request that makes no sense, before anything is changed.
pub fn select(
    certificate_set: &CertificateSet,
    asked: &Asked,
) -> Result<Vec<Arc<ManagedCertificate>>, Box<Outcome>> {
    let named = |names: &[CertificateName]| {
        certificate_set
            .select(names)
            .map_err(|unknown| Box::new(Outcome::misuse(unknown)))
    };
    let declared = |names: &[CertificateName]| -> Result<_, Box<Outcome>> {
        let selected = named(names)?;
        match selected.iter().find(|managed| managed.config_status.is_retired() && !names.is_empty()).map(|it| &it.name)
        {
            Some(name) => Err(Outcome::misuse(format!(
                "{name} is no longer declared; put it back in the config, or `certkeeper remove {name}`"
            ))
            .into()),
            _ => Ok(selected),
        }
    };
    let selected = match &asked.request {
        Request::Renew(renew) if renew.dry_run => declared(&renew.names)?
            .into_iter()
            .filter(|it| !it.config_status.is_retired())
            .collect(),
        Request::Renew(renew) => declared(&renew.names)?,
        Request::Deploy { names } | Request::Deliver { names } | Request::Cancel { names } => {
            declared(names)?
        }
        Request::ForgetLeftovers { names }
        | Request::Pause { names, .. }
        | Request::Resume { names } => named(names)?,

        Request::PrepareSites { names, .. } if !names.is_empty() => declared(names)?,
        Request::Rollback { name } | Request::RollbackTo { name, .. } | Request::Tlsa { name } => {
            declared(std::slice::from_ref(name))?
        }
        Request::Revoke { name, .. } | Request::RevokeReplaced { name, .. } => {
            named(std::slice::from_ref(name))?
        }
        Request::Remove { names, .. } => {
            let left: Vec<_> = names
                .iter()
                .filter(|name| !asked.again || certificate_set.managed.contains_key(*name))
                .cloned()
                .collect();
            // No other name is suggested to a command that deletes.
            if let Some(name) = left
                .iter()
                .find(|name| !certificate_set.managed.contains_key(*name))
            {
                return Err(Outcome::misuse(format!(
                    "there is no certificate named {name}; --if-exists makes that no error"
                ))
                .into());
            }
            let selected = if left.is_empty() {
                Vec::new()
            } else {
                named(&left)?
            };
            if let Some(refusal) = selected.iter().find_map(|managed| refuse_removal(managed)) {
                return Err(Outcome::problem(refusal).into());
            }
            selected
        }
        Request::Prune { .. } => match certificate_set.config_errors().first() {
            Some(error) => {
                return Err(Outcome::problem(format!(
                    "nothing was pruned, because a config file is set aside and may declare some of them: {error}"
                ))
                .into());
            }
            None => named(&[])?
                .into_iter()
                .filter(|managed| managed.config_status.is_retired())
                .collect(),
        },
        Request::Account { issuer, .. } | Request::AccountRecord { issuer, .. }
            if certificate_set
                .config
                .issuers
                .get(issuer)
                .is_none_or(|issuer| issuer.acme().is_none()) =>
        {
            let acme = certificate_set
                .config
                .issuers
                .values()
                .filter(|issuer| issuer.acme().is_some())
                .map(|issuer| &issuer.name);
            let (issuer, known) = (text::one_line(issuer, 100), text::some_of(acme, 10));
            return Err(Outcome::misuse(format!(
                "no ACME issuer is named \"{issuer}\"; the config has: {known}"
            ))
            .into());
        }
        _ => Vec::new(),
    };
    Ok(selected)
}

fn refuse_removal(
    ManagedCertificate {
        name,
        config_status,
        certificate,
    }: &ManagedCertificate,
) -> Option<String> {
    match (config_status, certificate) {
        (ConfigStatus::Retired, _) => None,
        (ConfigStatus::Declared(_), Some(certificate)) => Some(format!(
            "{name} is still declared in {}, so nothing was deleted; take it out of the config first",
            certificate.file.display()
        )),
        _ => Some(format!(
            "{name} may still be declared in a config file that is set aside, so nothing was deleted; fix that file first"
        )),
    }
}
