//! Filling an etcd that was wiped, restored or altered from what a running host remembers of it.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::layout::{ACCOUNTS, Account, DOCUMENTS};
use super::member::{Fleet, Unconfirmed};
use super::watch_cache::{Entry, WatchCache};
use crate::model::fleet::Document;
use crate::pki::Key;

const AT_ONCE: usize = 16;

/// Adds to `lost` what `known` had and `found` has not, in this form.
pub(super) fn remember(lost: &mut BTreeMap<String, Entry>, known: WatchCache, found: &WatchCache) {
    for (key, entry) in known.entries {
        let lasts = key.starts_with(DOCUMENTS) || key.starts_with(ACCOUNTS);
        if lasts
            && entry.plain.is_some()
            && found
                .entries
                .get(&key)
                .is_none_or(|it| it.plain != entry.plain)
        {
            lost.entry(key).or_insert(entry);
        }
    }
}

/// What is merely out of date here causes no write.
pub(super) async fn put_back(fleet: &Fleet) -> Result<(), Unconfirmed> {
    let lost = fleet.state().lost.clone();
    let writes = stream::iter(lost)
        .map(|(key, known)| async move { put_back_one(fleet, &key, &known).await });
    let written: Vec<bool> = writes.buffer_unordered(AT_ONCE).try_collect().await?;
    fleet.state().lost.clear();
    if written.contains(&true) {
        tracing::warn!("etcd had lost some of the fleet's keys; wrote them again");
    }
    Ok(())
}

async fn put_back_one(fleet: &Fleet, key: &str, known: &Entry) -> Result<bool, Unconfirmed> {
    if key.starts_with(DOCUMENTS) {
        let known: Document = known.read().unwrap_or_default();
        return fleet
            .edit(key, |document: &mut Document| document.recover(&known))
            .await;
    }
    let known: Account = known.read().unwrap_or_default();
    let recover = |account: &mut Account| {
        let key = account
            .key
            .as_ref()
            .and_then(|pem| Key::from_pem(pem.as_bytes()).ok());
        let is_older = match key {
            Some(key) => known.former.contains(&key.fingerprint()),
            None => account.former.is_empty(),
        };
        if is_older {
            account.clone_from(&known);
        }
    };
    fleet.edit(key, recover).await
}
