//! An issuer's trust bundle, as it is on disk.

use crate::config::{Certificate, Issuer};
use crate::model::{Fingerprint, Revision};
use crate::pki::{self, Chain};
use crate::plan::reconcile;
use crate::plan::reconcile::trust::SigningRoot;
use crate::store::files::{Folder, StateDir};

pub(super) struct Bundle {
    pub fingerprint: Fingerprint,
    pem: String,
}

impl Bundle {
    pub fn read(state: &StateDir, issuer: &Issuer) -> Option<Self> {
        let pem = state.trust_bundle(issuer).ok()??;
        Some(Self {
            fingerprint: Fingerprint::of(&pem),
            pem,
        })
    }

    /// `None` if the revision cannot be read.
    pub fn find_signing_root(&self, folder: &Folder, revision: Revision) -> Option<SigningRoot> {
        let stored = folder.load_public(revision).ok()??;
        if self.vouches_for(&stored.chain) {
            Some(SigningRoot::InBundle)
        } else {
            Some(SigningRoot::Missing)
        }
    }

    fn vouches_for(&self, chain: &Chain) -> bool {
        let leaf = chain.leaf();
        let roots = pki::bundle(self.pem.as_bytes()).unwrap_or_default();

        // A root that has left the bundle must leave the chain too.
        let is_listed = chain.issuers().iter().all(|issuer| roots.contains(issuer));
        is_listed && roots.iter().any(|root| leaf.is_issued_by(root))
    }
}

/// Whether a chain from `directory` has a root that has left its local issuer's bundle. It blocks.
pub fn has_lost_root(
    state: &StateDir,
    certificate: &Certificate,
    directory: &str,
    chain: &Chain,
) -> bool {
    let mut issuers = certificate.issuers.iter();
    let signer = issuers.find(|issuer| issuer.is_local() && issuer.directory() == directory);
    let bundle = signer.and_then(|issuer| Bundle::read(state, issuer));
    bundle.is_some_and(|bundle| !bundle.vouches_for(chain))
}

/// The fingerprint of the trust bundle that goes with a revision from `directory`. It blocks.
pub fn fingerprint(
    state: &StateDir,
    certificate: &Certificate,
    directory: &str,
) -> Option<Fingerprint> {
    let issuer = reconcile::trust::trusted_issuer(certificate, Some(directory))?;
    Some(Bundle::read(state, issuer)?.fingerprint)
}
