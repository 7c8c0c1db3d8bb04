//! Taking the chain that an issuer has sent.

use super::interrupt::OrderInterrupt;
use super::job::IssueJob;
use crate::jobs::chains;
use crate::model::order::{IssuerError, IssuerErrorKind};
use crate::model::{Fingerprint, Request, Revision, Timestamp};
use crate::pki::{Chain, Leaf, Path};
use crate::store::files::Folder;

/// Puts the certificate for this key and request first, and a valid path after it. A chain that
/// does not hold that certificate comes back as it is, for the caller to refuse.
pub async fn arrange(
    job: IssueJob<'_>,
    sent: Chain,
    public_key: Fingerprint,
    request: &Request,
) -> Result<Chain, OrderInterrupt> {
    let is_ours = |leaf: &Leaf| {
        let alone = Chain::of(leaf.clone());
        alone.check_for(public_key, request).is_ok()
    };
    let mut candidates: Vec<Leaf> = sent.certificates().cloned().collect();
    let Some(position) = candidates.iter().position(is_ours) else {
        return Ok(sent);
    };
    let leaf = candidates.remove(position);

    let state = job.cx.state.clone();
    let certificate = job.certificate.clone();
    let folder = job.folder();
    let in_use = job
        .record()
        .current
        .as_ref()
        .map(|current| current.revision);
    let now = job.cx.now();
    let find = move || {
        if candidates.is_empty()
            && let Some(path) = through_issuers_in_use(&leaf, &folder, in_use, now)
        {
            return Ok(path);
        }
        let path = chains::find_path(&state, &certificate, &leaf, &candidates, now);
        Ok(path.without_lapsed_cross_signature(now))
    };
    let found = job.cx.read_blocking(find).await;
    let path = found.map_err(IssuerError::local)?;

    // The certificate itself is right, and would be wasted by a new order.
    if let Err(error) = path.check() {
        let message = format!(
            "the CA sent a wrong chain, which was not installed, and is asked again: {error}"
        );
        return Err(IssuerError::new(IssuerErrorKind::Garbled, message).into());
    }
    Ok(path.into_chain())
}

/// A leaf that comes alone needs the intermediates of the one before it, if they fit. It blocks.
fn through_issuers_in_use(
    leaf: &Leaf,
    folder: &Folder,
    in_use: Option<Revision>,
    now: Timestamp,
) -> Option<Path> {
    let stored = folder.load_public(in_use?).ok()??;
    let path = Path::find(leaf, stored.chain.issuers(), now, Vec::new);
    path.check().is_ok().then_some(path)
}
