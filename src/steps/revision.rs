//! Making a certificate the next revision, wherever it comes from.

use std::sync::Arc;

use super::stop::Stop;
use super::{Context, Managed, audit};
use crate::config::Certificate;
use crate::model::Issued;
use crate::model::order::Fault;
use crate::pki::Chain;
use crate::plan::order::Ending;
use crate::store::StoreError;

/// For a checked certificate whose key is in `.next`: on disk first, then in the store.
pub(super) async fn store(
    cx: &Context,
    certificate: &Arc<Certificate>,
    issued: Issued,
    chain: Chain,
) -> Result<(), Stop> {
    let (name, planned) = (&certificate.name, issued.revision);
    let (state, folder, declared) = (cx.state.clone(), cx.state.folder(name), certificate.clone());
    let seal = move || {
        if folder.compromised_with(chain.leaf())?.is_some() {
            return Ok(None);
        }
        let issued = Issued { revision: folder.free_revision(planned)?, ..issued };
        folder.seal(&issued, &chain)?;
        Ok(Some((audit::trust(&state, &declared, &issued.directory), issued)))
    };
    let Some((trust, issued)) = cx.disk(seal).await.map_err(Fault::local)? else {
        return Err(Stop::End(Ending::Restart("its key was revoked as compromised".into())));
    };
    match cx.store.commit_in_place_of(name, planned, &issued, trust).await {
        // An inspection has found the revision on disk first.
        Err(StoreError::Outdated) if cx.store.record(name).counter == issued.revision => Ok(()),
        result => Ok(result?),
    }
}

/// Deletes `.next`. If this fails, the next attempt overwrites what is left.
pub(super) async fn discard(cx: &Context, managed: &Managed) {
    let folder = cx.state.folder(&managed.name);
    let _ = cx.disk(move || Ok(folder.discard_pending()?)).await;
}
