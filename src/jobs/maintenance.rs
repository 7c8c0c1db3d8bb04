//! The jobs for the host as a whole: local roots, account contacts, the held port, and the store.

use std::sync::{Arc, Mutex};

use super::Context;
use super::reconcile::revocations;
use crate::challenge::{Lease, Port, Solvers};
use crate::config::{Config, Http01, Issuer, IssuerKind};
use crate::issuer::Registry;
use crate::issuer::local::RootStatus;
use crate::model::{Fingerprint, Problem, Record, Stage};
use crate::os::sync::locked;
use crate::plan::certificate_set::CertificateSet;
use crate::plan::{Declaration, delivery};

/// Keeps the HTTP port bound, for `redirect` and `stateless`.
#[derive(Default)]
pub struct HeldPort(Mutex<Option<Hold>>);

struct Hold {
    settings: Http01,
    _lease: Lease,
}

impl HeldPort {
    /// Binds the port, binds it anew or releases it, as these settings ask.
    pub async fn follow(&self, cx: &Context, settings: &Http01) -> Result<(), Problem> {
        locked(&self.0).take_if(|hold| hold.settings != *settings);
        let is_wanted = settings.redirect || settings.stateless;
        if !is_wanted || locked(&self.0).is_some() {
            return Ok(());
        }

        let lease = cx.solver.listen(Port::Http).await.map_err(|error| {
            Problem::from(error).context("cannot hold the HTTP port for `redirect` or `stateless`")
        })?;
        *locked(&self.0) = Some(Hold {
            settings: settings.clone(),
            _lease: lease,
        });
        Ok(())
    }

    pub fn release(&self) {
        locked(&self.0).take();
    }
}

/// `None` if the config has no such local issuer.
pub async fn rotate_roots(
    cx: &Context,
    registry: &Registry,
    certificate_set: &CertificateSet,
    name: &str,
) -> Result<Option<RootStatus>, Problem> {
    let Some(issuer) = certificate_set.config.issuers.get(name) else {
        return Ok(None);
    };
    let IssuerKind::Local(settings) = &issuer.kind else {
        return Ok(None);
    };

    let is_delivered = has_delivered_roots(cx, certificate_set, issuer).await;
    let local = registry.local(name, settings);
    match local.rotate_roots(is_delivered).await {
        Ok(status) => Ok(Some(status)),
        Err(problem) => Err(problem.context(format!("issuer {name}"))),
    }
}

/// Whether all of the issuer's certificates have had its trust bundle as it is now.
async fn has_delivered_roots(
    cx: &Context,
    certificate_set: &CertificateSet,
    issuer: &Arc<Issuer>,
) -> bool {
    let state = cx.state.clone();
    let settings = issuer.clone();
    let bundle = cx
        .read_blocking(move || Ok(state.trust_bundle(&settings)?))
        .await;
    let bundle = bundle.ok().flatten().map(Fingerprint::of);

    let directory = issuer.directory();
    certificate_set.managed.values().all(|managed| {
        let Some(declaration) = managed.config_status.declaration() else {
            return true;
        };
        let record = cx.store.record(&managed.name);
        let current = record.current.as_ref();
        let is_signed_here = current.is_some_and(|current| current.directory == directory);
        !is_signed_here || has_bundle(declaration, &record, bundle)
    })
}

/// Outputs hold the bundle, and services read it when they are reloaded.
fn has_bundle(declaration: &Declaration, record: &Record, bundle: Option<Fingerprint>) -> bool {
    record.trust == bundle
        && delivery::pending(declaration, record)
            .iter()
            .all(|pending| !matches!(pending.target.stage(), Stage::Write | Stage::Reload))
}

/// Sends the issuer's contact to its CA, if it has changed.
pub async fn update_contact(cx: &Context, config: &Config, name: &str) -> Result<(), Problem> {
    let Some(issuer) = config.issuers.get(name).and_then(|issuer| issuer.acme()) else {
        return Ok(());
    };

    match cx.issuers.client(issuer).update_contact().await {
        Ok(true) => tracing::info!("issuer {name}: sent the new contact to the CA"),
        Ok(false) => {}
        Err(error) => {
            let context = format!("issuer {name}: the new contact has not reached the CA");
            return Err(Problem::from(error).context(context));
        }
    }
    Ok(())
}

/// Tells the HTTP listener which account `stateless` answers for.
pub async fn set_stateless(
    registry: &Registry,
    solvers: &Solvers,
    config: &Config,
) -> Result<(), Problem> {
    let thumbprint = stateless_thumbprint(registry, config).await;
    solvers.set_stateless(thumbprint.clone().unwrap_or(None));
    thumbprint.map(drop)
}

async fn stateless_thumbprint(
    registry: &Registry,
    config: &Config,
) -> Result<Option<String>, Problem> {
    if !config.http01.stateless {
        return Ok(None);
    }

    // Hosts behind one load balancer share the account that has an `account_key_file`.
    let issuers = || config.issuers.values().filter_map(|issuer| issuer.acme());
    let shared = issuers().find(|issuer| issuer.endpoint.account_key_file.is_some());
    let Some(issuer) = shared.or_else(|| issuers().next()) else {
        return Ok(None);
    };
    Ok(Some(registry.acme(issuer).thumbprint().await?))
}

pub async fn repair_store(cx: &Context) -> Result<(), Problem> {
    // An idle store writes nothing, and would never find out that its disk has recovered.
    if cx.store.write_error().is_some() {
        cx.store.probe().await?;
    }
    cx.store.refill().await?;
    cx.store.drop_spent_limits().await?;
    Ok(())
}

/// Leaves out the folders of declared certificates, which their own installation repairs. It also
/// writes the list of revocations again, if that is lost.
pub async fn repair_modes(
    cx: &Context,
    certificate_set: Arc<CertificateSet>,
) -> Result<(), Problem> {
    let state = cx.state.clone();
    cx.write_blocking(move || {
        state.repair_modes(|name| certificate_set.config.certificates.contains_key(name))?;
        Ok(())
    })
    .await?;
    revocations::reconcile(cx).await
}
