//! Revocations and barred keys count for the whole fleet, whatever each host declares.
//!
//! Each has a key of its own in etcd. Hosts of release 0.1.0 know only those in a certificate's
//! document, so they are read from there and written there too.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use crate::fleet::{Unconfirmed, WatchCache, layout};
use crate::jobs::reconcile::revocations;
use crate::jobs::{Context, JobError};
use crate::model::fleet::Document;
use crate::model::{CertificateName, Fingerprint, Problem, Revocations, Timestamp};
use crate::pki::Chain;
use crate::plan::fleet::document;

const CAUSE: &str = "as another host of the fleet has told";
/// How long a process that is ending tries to tell what the fleet lacks.
const LAST_OFFER_LIMIT: Duration = Duration::from_secs(1);

/// How far the exchange has got on one connection, so that nothing is read twice.
#[derive(Default)]
pub struct Exchange {
    /// The version of the latest change in etcd that was taken in.
    taken: i64,
    /// The list with which all documents were compared.
    offered: Arc<Revocations>,
}

impl Exchange {
    /// Leaves this host and the fleet each with what either had.
    pub async fn run(&mut self, cx: &Context) -> Result<(), JobError> {
        let taken = take(cx, self.taken).await;

        let list = cx.store.revocations();
        offer(cx, &list).await?;
        let compared = if list == self.offered { self.taken } else { 0 };
        mark_documents(cx, &list, compared).await?;

        *self = Self {
            taken,
            offered: list,
        };
        Ok(())
    }
}

/// A command may be over before its first regular exchange.
pub async fn exchange_before_leaving(cx: &Context) {
    if !cx.fleet.link().is_up() {
        return;
    }

    take(cx, 0).await;
    let _ = timeout(LAST_OFFER_LIMIT, Exchange::default().run(cx)).await;
}

/// Tells the fleet at once what `revoke` has added for this certificate.
pub async fn tell(
    cx: &Context,
    name: &CertificateName,
    news: &Revocations,
) -> Result<(), Unconfirmed> {
    if cx.fleet.settings().is_none() {
        return Ok(());
    }
    cx.fleet.connected().await?;

    let list = cx.store.revocations();
    offer(cx, &list).await?;

    let prefix = layout::documents_of(name);
    let keys: Vec<_> = cx
        .fleet
        .read_cache(|cache| cache.under(&prefix).map(|(key, _)| key.clone()).collect());
    for key in keys {
        let tell = |latest: &mut Document| document::tell_revocations(latest, news);
        cx.fleet.edit(&key, tell).await?;
    }
    mark_documents(cx, &list, 0).await
}

/// Takes in what one document says, after the fleet's own list, which knows more about each entry.
pub(super) async fn take_from(cx: &Context, document: &Document) -> Result<(), Problem> {
    let mut news = cx.fleet.read_cache(|cache| listed_since(cache, 0));
    news.merge(&document::revocations(document, cx.now()));
    revocations::add(cx, news, CAUSE).await
}

/// The keys whose certificates have long expired.
pub(super) fn garbage(cache: &WatchCache, now: Timestamp) -> Vec<String> {
    let mut garbage = Vec::new();
    for (key, value) in cache.under(layout::REVOCATIONS) {
        let Some(mut entry) = value.read::<Revocations>() else {
            continue;
        };
        entry.drop_expired(now);
        if entry.is_empty() {
            garbage.push(key.clone());
        }
    }
    garbage
}

/// Takes in what has changed after version `since`, and returns the version that it has got to.
async fn take(cx: &Context, since: i64) -> i64 {
    let now = cx.now();
    let (news, version) = cx.fleet.read_cache(|cache| {
        let mut news = listed_since(cache, since);
        for (_, document) in documents_since(cache, since) {
            news.merge(&document::revocations(&document, now));
        }
        (news, cache.version())
    });

    if let Err(error) = revocations::add(cx, news, CAUSE).await {
        tracing::warn!("cannot save what the fleet has revoked: {error}");
        return since;
    }
    version
}

async fn offer(cx: &Context, list: &Revocations) -> Result<(), Unconfirmed> {
    let theirs = cx.fleet.read_cache(|cache| listed_since(cache, 0));
    let mut missing = list.clone().without(&theirs);
    missing.drop_expired(cx.now());

    for (key, at) in missing.keys {
        let bar = |entry: &mut Revocations| entry.bar(key, at);
        cx.fleet.edit(&layout::revocation(key), bar).await?;
    }
    for (certificate, revocation) in missing.certificates {
        let revoke = |entry: &mut Revocations| {
            entry.revoke(certificate, revocation.not_after, revocation.at);
        };
        cx.fleet
            .edit(&layout::revocation(certificate), revoke)
            .await?;
    }
    Ok(())
}

/// Says in each document that has changed after version `since` whether its certificate is revoked.
async fn mark_documents(cx: &Context, list: &Revocations, since: i64) -> Result<(), Unconfirmed> {
    if list.is_empty() {
        return Ok(());
    }

    let mark = |latest: &mut Document| {
        let key = public_key(latest);
        document::mark_if_revoked(latest, key, list);
    };
    let outdated: Vec<String> = cx.fleet.read_cache(|cache| {
        let is_outdated = |(_, document): &(&String, Document)| {
            let mut marked = document.clone();
            mark(&mut marked);
            marked != *document
        };
        let outdated = documents_since(cache, since).filter(is_outdated);
        outdated.map(|(key, _)| key.clone()).collect()
    });

    for key in outdated {
        cx.fleet.edit(&key, mark).await?;
    }
    Ok(())
}

pub(super) fn public_key(document: &Document) -> Option<Fingerprint> {
    let chain = Chain::from_pem(document.current.as_ref()?.chain.as_bytes()).ok()?;
    Some(chain.leaf().key_fingerprint())
}

fn listed_since(cache: &WatchCache, since: i64) -> Revocations {
    let mut list = Revocations::default();
    for (_, value) in cache.under(layout::REVOCATIONS) {
        if value.version > since {
            list.merge(&value.read().unwrap_or_default());
        }
    }
    list
}

fn documents_since(cache: &WatchCache, since: i64) -> impl Iterator<Item = (&String, Document)> {
    cache
        .under(layout::DOCUMENTS)
        .filter(move |(_, value)| value.version > since)
        .filter_map(|(key, value)| Some((key, value.read()?)))
}
