//! Filling an etcd that was wiped, restored or altered from what a running host remembers of it.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::layout::{ACCOUNTS, Account, DOCUMENTS};
use super::member::Fleet;
use super::watch_cache::{CachedValue, WatchCache};
use super::write::Unconfirmed;
use crate::model::fleet::Document;
use crate::pki::Key;

const WRITES_AT_ONCE: usize = 16;

/// Adds to `lost` the documents and accounts that `known` had, and `found` lacks or has otherwise.
pub(super) fn remember(
    lost: &mut BTreeMap<String, CachedValue>,
    known: WatchCache,
    found: &WatchCache,
) {
    for (key, value) in known.entries {
        let is_worth_keeping = key.starts_with(DOCUMENTS) || key.starts_with(ACCOUNTS);
        if !is_worth_keeping || !value.is_readable() {
            continue;
        }

        let found = found.entries.get(&key);
        if found.is_none_or(|found| found.plain != value.plain) {
            lost.entry(key).or_insert(value);
        }
    }
}

/// A remembered value that is merely out of date causes no write.
pub(super) async fn put_back(fleet: &Fleet) -> Result<(), Unconfirmed> {
    let lost = fleet.state().lost.clone();
    let written: Vec<bool> = stream::iter(lost)
        .map(|(key, known)| async move { put_back_one(fleet, &key, &known).await })
        .buffer_unordered(WRITES_AT_ONCE)
        .try_collect()
        .await?;

    fleet.state().lost.clear();
    if written.contains(&true) {
        tracing::warn!("etcd had lost some of the fleet's keys; wrote them again");
    }
    Ok(())
}

async fn put_back_one(fleet: &Fleet, key: &str, known: &CachedValue) -> Result<bool, Unconfirmed> {
    if key.starts_with(DOCUMENTS) {
        let known: Document = known.read().unwrap_or_default();
        let recover = |document: &mut Document| document.recover(&known);
        return fleet.edit(key, recover).await;
    }

    let known: Account = known.read().unwrap_or_default();
    let recover = |account: &mut Account| {
        if is_older(account, &known) {
            account.clone_from(&known);
        }
    };
    fleet.edit(key, recover).await
}

fn is_older(account: &Account, known: &Account) -> bool {
    let pem = account.key.as_ref();
    match pem.and_then(|pem| Key::from_pem(pem.as_bytes()).ok()) {
        Some(key) => known.former.contains(&key.fingerprint()),
        // With former keys and none in use, it was deactivated. With neither, it is missing.
        None => account.former.is_empty(),
    }
}
