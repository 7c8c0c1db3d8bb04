//! Certificate revocation lists, for CAs without renewal information. Certificates that share a list share its download.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::failure::AcmeError;
use super::transport::Transport;
use crate::model::{Fingerprint, Wait};
use crate::os::sync::{KeyedMutex, blocking, locked};
use crate::pki::{Chain, Crl};

/// About 300,000 entries. Public CAs split their lists to stay below 10 MB.
const LIMIT: usize = 16 << 20;
const LONGEST_LIFE: Duration = Duration::from_secs(3600);

/// The list's URL, and the issuer that must have signed it.
type Source = (String, Fingerprint);
type Fetched = (Wait, Result<Arc<Crl>, AcmeError>);

#[derive(Default)]
pub struct Crls {
    fetching: KeyedMutex<Source>,
    fetched: Mutex<HashMap<Source, Fetched>>,
}

impl Crls {
    /// False if it names no list, or comes without the issuer that could vouch for one.
    pub async fn lists(&self, transport: &Transport, chain: &Chain) -> Result<bool, AcmeError> {
        let (leaf, issuer) = (chain.leaf(), chain.certificates().nth(1));
        let (Some(url), Some(issuer)) = (Crl::url_for(leaf), issuer.cloned()) else {
            return Ok(false);
        };
        let source = (url, issuer.fingerprint);
        let _turn = self.fetching.lock(source.clone()).await;
        let now = crate::os::now();
        locked(&self.fetched).retain(|_, (fresh, _)| fresh.end(now).is_some());
        let known = locked(&self.fetched)
            .get(&source)
            .map(|(_, crl)| crl.clone());
        let crl = match known {
            Some(crl) => crl,
            None => {
                let crl = match transport.download(&source.0, LIMIT).await {
                    Ok(bytes) => blocking(move || Ok(Crl::read(&bytes, &issuer)?))
                        .await
                        .map(Arc::new)
                        .map_err(String::from)
                        .map_err(AcmeError::Local),
                    Err(failure) => Err(failure),
                };
                let life = (leaf.not_after.since(leaf.not_before) / 24).min(LONGEST_LIFE);
                locked(&self.fetched).insert(source, (Wait::new(now, life), crl.clone()));
                crl
            }
        };
        Ok(crl?.lists(leaf))
    }
}
