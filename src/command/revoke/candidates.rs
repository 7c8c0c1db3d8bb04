//! Finding the certificates that `revoke` can choose from.

use std::collections::BTreeMap;

use crate::fleet::overview;
use crate::jobs::Context;
use crate::model::{Issued, Problem, Record, Revision};
use crate::pki::{Chain, Key};
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::command::revoke::{Candidate, Role, role};
use crate::plan::reconcile::folder::guess_issued;
use crate::store::files::Folder;

/// A candidate, with what its CA needs to see.
pub struct Found {
    pub candidate: Candidate,
    pub chain: Chain,
    pub key: Option<Key>,
}

/// The kept revisions, and the fleet's certificate.
pub async fn find(cx: &Context, managed: &ManagedCertificate) -> Result<Vec<Found>, Problem> {
    if managed.sharing().is_some() {
        // A host that is cut off goes by what it last heard.
        let _ = cx.fleet.connected().await;
    }

    let record = cx.store.record(&managed.name);
    let folder = cx.state.folder(&managed.name);
    let has_lagging_host = !lagging_hosts(cx, managed).is_empty();
    let read = move || kept(&folder, &record, has_lagging_host);
    let mut found = cx.read_blocking(read).await?;

    let Some(shared) = of_fleet(cx, managed) else {
        return Ok(found);
    };
    match found
        .iter_mut()
        .find(|kept| kept.chain.leaf() == shared.chain.leaf())
    {
        Some(kept) => kept.candidate.role = kept.candidate.role.min(Role::Held),
        None => found.push(shared),
    }
    Ok(found)
}

/// The other hosts that lack the fleet's certificate, each with the reason.
pub fn lagging_hosts(cx: &Context, managed: &ManagedCertificate) -> BTreeMap<String, String> {
    let (Some(settings), Some(_)) = (cx.fleet.settings(), managed.sharing()) else {
        return BTreeMap::new();
    };

    let now = cx.now();
    let mut hosts = cx
        .fleet
        .read_cache(|cache| overview::lagging_hosts(cache, &managed.name, now));
    hosts.remove(settings.host.as_str());
    hosts
}

impl Found {
    fn new(issued: Issued, role: Role, chain: Chain, key: Option<Key>) -> Self {
        let candidate = Candidate {
            issued,
            key: chain.leaf().key_fingerprint(),
            role,
        };
        Self {
            candidate,
            chain,
            key,
        }
    }

    /// `None` for a certificate that only the fleet has.
    pub fn revision(&self) -> Option<Revision> {
        let Candidate { issued, role, .. } = &self.candidate;
        (*role != Role::Fleet).then_some(issued.revision)
    }
}

fn kept(folder: &Folder, record: &Record, has_lagging_host: bool) -> Result<Vec<Found>, Problem> {
    let mut found = Vec::new();
    for revision in folder.revisions()? {
        if revision == Revision::PLACEHOLDER {
            continue;
        }
        let Some(stored) = folder.load(revision)? else {
            continue;
        };

        let leaf = stored.chain.leaf();
        let issued = match &record.current {
            Some(current) if current.revision == revision => Some(current.clone()),
            _ => stored.issued,
        };
        let issued = issued.unwrap_or_else(|| guess_issued(leaf, revision, None));
        let role = role(record, &issued, has_lagging_host);
        found.push(Found::new(issued, role, stored.chain, stored.key));
    }
    Ok(found)
}

fn of_fleet(cx: &Context, managed: &ManagedCertificate) -> Option<Found> {
    let shared = cx.fleet.seen(managed)?.document.current?;
    let chain = Chain::from_pem(shared.chain.as_bytes()).ok()?;
    let key = shared
        .key
        .and_then(|pem| Key::from_pem(pem.as_bytes()).ok());
    Some(Found::new(shared.issued, Role::Fleet, chain, key))
}
