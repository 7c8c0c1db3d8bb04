//! What the state's owner does for a `web_server`'s sites. Their config is only read here.

use std::fs::File;

use serde::{Deserialize, Serialize};

use crate::config::{Certificate, own_webroot};
use crate::jobs::Context;
use crate::model::{
    CertificateName, Fingerprint, Problem, Record, RetryState, TargetId, Timestamp, Wait,
};
use crate::os::file;
use crate::os::file::Access;
use crate::pki::{Chain, Key};
use crate::plan::certificate_set::ManagedCertificate;
use crate::store::files::StateDir;
use crate::web_server;
use crate::web_server::TEST_TOKEN;

/// The pair that a site serves now. It stands in for the certificate until the first issuance, so that the site can
/// be pointed at our files without showing a self-signed one.
#[derive(Clone, Serialize, Deserialize)]
pub struct StandIn {
    pub name: CertificateName,
    pub key_pem: String,
    pub chain_pem: String,
}

/// Makes our webroot, with the token that `attach` tests the route with.
pub async fn create_webroot(cx: &Context) -> Result<(), Problem> {
    let (token, webroot) = (
        web_server::test_token_path(cx.state.path()),
        own_webroot(cx.state.path()),
    );
    let create = move || {
        let folders: Vec<_> = token
            .ancestors()
            .skip(1)
            .take_while(|folder| folder.starts_with(&webroot))
            .collect();
        folders
            .into_iter()
            .rev()
            .try_for_each(|folder| file::create_folder(folder, 0o755))?;
        if !token.exists() {
            file::replace(&token, TEST_TOKEN.as_bytes(), Access::PUBLIC)?;
        }
        Ok(())
    };
    cx.write_blocking(create).await
}

pub async fn stand_in(
    cx: &Context,
    managed: &ManagedCertificate,
    pair: &StandIn,
) -> Result<(), Problem> {
    if cx.store.record(&managed.name).current.is_some() {
        return Ok(());
    }
    let (key, chain) = (
        Key::from_pem(pair.key_pem.as_bytes())?,
        Chain::from_pem(pair.chain_pem.as_bytes())?,
    );
    let folder = cx.state.folder(&managed.name);
    cx.write_blocking(move || Ok(folder.write_placeholder(&key, &chain)?))
        .await?;
    Ok(cx.store.owe(&managed.name, &[TargetId::Files]).await?)
}

/// `add` holds a lock on the declaration between the order and the site's TLS lines.
pub fn is_being_attached(certificate: &Certificate) -> bool {
    File::open(&certificate.file).is_ok_and(|file| {
        matches!(
            file.try_lock_shared(),
            Err(std::fs::TryLockError::WouldBlock)
        )
    })
}

/// A site may have been written again without our lines. The running server shows that only after its next reload.
pub fn correct(record: &mut Record, certificate: &Certificate, state: &StateDir, now: Timestamp) {
    let attachment = web_server::attachment(certificate, state.path());
    if attachment.is_none() && certificate.web_server.is_some() {
        return;
    }
    let attachment = attachment.unwrap_or_default();
    if record
        .preflight
        .as_ref()
        .and_then(|it| it.unrouted.as_ref())
        != attachment.missing_route.as_ref()
    {
        record.preflight.get_or_insert_default().unrouted = attachment.missing_route;
    }
    let (Some(error), Some(server)) = (attachment.missing_tls, certificate.web_server) else {
        return;
    };
    let verified = record
        .deliveries
        .get_mut(&TargetId::Verify(server.name().into()))
        .filter(|it| it.done.is_some());
    if let Some(delivery) = verified.filter(|_| !is_being_attached(certificate)) {
        let wait = Wait::new(now, std::time::Duration::ZERO);
        delivery.done = None;
        delivery.retry = Some(
            RetryState {
                error,
                count: 1,
                since: now,
                wait,
                inputs: Fingerprint::default(),
            }
            .into(),
        );
    }
}
