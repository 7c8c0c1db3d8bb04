//! The jobs for the host as a whole: local roots, account contacts, the held port, and the store.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::Context;
use crate::challenge::{Lease, Port, Solvers};
use crate::config::{Config, Http01, Issuer, IssuerKind};
use crate::issuer::Registry;
use crate::issuer::local::Tended;
use crate::model::{Fingerprint, Problem, TargetId};
use crate::os::sync::locked;
use crate::plan::certificate_set::CertificateSet;
use crate::plan::delivery;

/// How soon roots that could not be read or written are tried again.
pub const ROOTS_RETRY: Duration = Duration::from_secs(5);

/// Keeps the HTTP port bound, for `redirect` and `stateless`.
#[derive(Default)]
pub struct HeldPort(Mutex<Option<(Http01, Lease)>>);

impl HeldPort {
    pub async fn follow(&self, cx: &Context, settings: &Http01) -> Result<(), Problem> {
        locked(&self.0).take_if(|(held_for, _)| held_for != settings);
        if (settings.redirect || settings.stateless) && locked(&self.0).is_none() {
            let lease = cx.solver.listen(Port::Http).await;
            let lease = lease.map_err(|reason| {
                format!("cannot hold the HTTP port for `redirect` or `stateless`: {reason}")
            })?;
            *locked(&self.0) = Some((settings.clone(), lease));
        }
        Ok(())
    }

    pub fn release(&self) {
        locked(&self.0).take();
    }
}

/// `None` if the roster has no such local issuer.
pub async fn rotate_roots(
    cx: &Context,
    registry: &Registry,
    certificate_set: &CertificateSet,
    name: &str,
) -> Option<Result<Tended, Problem>> {
    let issuer = certificate_set.config.issuers.get(name)?;
    let IssuerKind::Local(settings) = &issuer.kind else {
        return None;
    };
    let rotated = registry
        .local(name, settings)
        .rotate_roots(has_delivered_roots(cx, certificate_set, issuer).await)
        .await;
    Some(
        rotated
            .map_err(|error| format!("issuer {name}: {error}"))
            .map_err(Problem::from),
    )
}

pub async fn update_contact(cx: &Context, config: &Config, name: &str) -> Result<(), Problem> {
    let Some(issuer) = config.issuers.get(name) else {
        return Ok(());
    };
    let sent = cx.issuers.issuer(issuer).update_contact().await;
    if sent.map_err(|fault| {
        format!("issuer {name}: the new contact has not reached the CA: {fault}")
    })? {
        tracing::info!("issuer {name}: sent the new contact to the CA");
    }
    Ok(())
}

/// Hosts behind one load balancer share the account that has an `account_key_file`.
pub async fn set_stateless(
    registry: &Registry,
    solvers: &Solvers,
    config: &Config,
) -> Result<(), Problem> {
    let issuers = config
        .issuers
        .values()
        .filter_map(|issuer| issuer.acme())
        .filter(|_| config.http01.stateless);
    let thumbprint = match issuers.min_by_key(|issuer| issuer.endpoint.account_key_file.is_none()) {
        Some(issuer) => registry.acme(issuer).thumbprint().await.map(Some),
        None => Ok(None),
    };
    solvers.set_stateless(thumbprint.clone().ok().flatten());
    thumbprint.map(drop)
}

/// An idle store writes nothing, and would never find out that its disk has recovered.
pub async fn repair_store(cx: &Context) -> Result<(), Problem> {
    if cx.store.trouble().is_some() {
        cx.store.probe().await?;
    }
    cx.store.refill().await?;
    Ok(cx.store.drop_spent_limits().await?)
}

/// A declared certificate's own installation repairs its folder.
pub async fn repair_modes(
    cx: &Context,
    certificate_set: Arc<CertificateSet>,
) -> Result<(), Problem> {
    let state = cx.state.clone();
    cx.write_blocking(move || {
        Ok(state
            .repair_modes(|name| certificate_set.config.certificates.contains_key(name))
            .map(drop)?)
    })
    .await
}

/// Whether every output and service of the issuer's certificates has had its trust bundle as it is now.
async fn has_delivered_roots(
    cx: &Context,
    certificate_set: &CertificateSet,
    issuer: &Arc<Issuer>,
) -> bool {
    let (state, settings) = (cx.state.clone(), issuer.clone());
    let bundle = cx
        .read_blocking(move || Ok(state.trust_bundle(&settings)?))
        .await
        .ok()
        .flatten()
        .map(Fingerprint::of);
    let directory = issuer.directory();
    certificate_set.managed.values().all(|managed| {
        let record = cx.store.record(&managed.name);
        let is_signed_here = record
            .current
            .as_ref()
            .is_some_and(|current| current.directory == directory);
        let takes_trust =
            |consumer: &TargetId| matches!(consumer, TargetId::Output(_) | TargetId::Service(_));
        managed
            .config_status
            .declaration()
            .filter(|_| is_signed_here)
            .is_none_or(|declaration| {
                record.trust == bundle
                    && !delivery::owed(declaration, &record)
                        .iter()
                        .any(|pending| takes_trust(&pending.target))
            })
    })
}
