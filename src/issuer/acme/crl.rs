//! Certificate revocation lists, for CAs without renewal information.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::error::AcmeError;
use super::transport::Transport;
use crate::model::{Fingerprint, Timestamp, Wait};
use crate::os;
use crate::os::sync::{KeyedMutex, blocking, locked};
use crate::pki::{Chain, Crl, Leaf};

/// About 300,000 entries. Public CAs split their lists to stay below 10 MB.
const MAX_BYTES: usize = 16 << 20;
/// Long enough to serve a round of checks of all certificates.
const MAX_AGE: Duration = Duration::from_secs(3600);

/// Lets the certificates that share a list share its download, or the failure of that.
#[derive(Default)]
pub struct CrlCache {
    downloading: KeyedMutex<CrlSource>,
    downloads: Mutex<HashMap<CrlSource, Download>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct CrlSource {
    url: String,
    /// Who must have signed the list.
    issuer: Fingerprint,
}

struct Download {
    fresh: Wait,
    result: Result<Arc<Crl>, AcmeError>,
}

impl CrlCache {
    /// False if the leaf names no list, or comes without the issuer that could vouch for one.
    pub async fn lists(&self, transport: &Transport, chain: &Chain) -> Result<bool, AcmeError> {
        let leaf = chain.leaf();
        let Some(url) = Crl::url_for(leaf) else {
            return Ok(false);
        };
        let Some(issuer) = chain.certificates().nth(1) else {
            return Ok(false);
        };
        let source = CrlSource {
            url,
            issuer: issuer.fingerprint,
        };

        let _turn = self.downloading.lock(source.clone()).await;
        let now = os::now();
        if let Some(cached) = self.cached(&source, now) {
            return Ok(cached?.lists(leaf));
        }

        let result = download(transport, &source.url, issuer.clone()).await;
        let lifetime = leaf.not_after.since(leaf.not_before);
        let download = Download {
            fresh: Wait::new(now, (lifetime / 24).min(MAX_AGE)),
            result: result.clone(),
        };
        locked(&self.downloads).insert(source, download);
        Ok(result?.lists(leaf))
    }

    /// Also drops all downloads that are stale, since a list can be large.
    fn cached(&self, source: &CrlSource, now: Timestamp) -> Option<Result<Arc<Crl>, AcmeError>> {
        let mut downloads = locked(&self.downloads);
        downloads.retain(|_, download| download.fresh.end(now).is_some());
        Some(downloads.get(source)?.result.clone())
    }
}

async fn download(transport: &Transport, url: &str, issuer: Leaf) -> Result<Arc<Crl>, AcmeError> {
    let bytes = transport.download(url, MAX_BYTES).await?;
    let crl = blocking(move || Ok(Crl::read(&bytes, &issuer)?)).await?;
    Ok(Arc::new(crl))
}
