//! Keeping the list of revocations: in its file first, and then in the store.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use crate::jobs::Context;
use crate::model::{CertificateName, Draft, EventKind, Problem, Record, Revocations};
use crate::os::file;
use crate::store::db::Durability;
use crate::store::files::RevocationFile;

/// Reads the list when the state is opened. What a CA was asked to revoke before a crash counts as
/// revoked, since it may be.
pub async fn load(cx: &Context) -> Result<(), Problem> {
    let reconciled = reconcile(cx).await;

    let state = cx.state.clone();
    let read = move || Ok(state.unanswered_revocations()?);
    let (asked, paths) = cx.read_blocking(read).await?;
    add(
        cx,
        asked,
        "`revoke` was cut off, so its CA may not have heard",
    )
    .await?;
    for path in paths {
        end_request(cx, path).await?;
    }
    reconciled
}

/// Deletes a file of `StateDir::begin_revoking`.
pub async fn end_request(cx: &Context, path: PathBuf) -> Result<(), Problem> {
    cx.write_blocking(move || Ok(file::remove(&path)?)).await?;
    Ok(())
}

/// Leaves the file and the store each with all that either has, which repairs a file that was lost
/// or could not be written.
pub async fn reconcile(cx: &Context) -> Result<(), Problem> {
    let lock = cx.store.lock_revocations().await;
    let state = cx.state.clone();
    let found = cx
        .read_blocking(move || Ok(state.revocation_file()?))
        .await?;

    let mut list = found.list.clone();
    list.merge(&cx.store.revocations());
    if found.is_complete && list == found.list {
        cx.store.set_revocations(list);
        return Ok(());
    }

    let state = cx.state.clone();
    let records = records(cx);
    let now = cx.now();
    let complete = move || {
        state.complete_revocations(&mut list, &records, now);
        let file = complete(list);
        let saved = state.save_revocations(&file);
        Ok((file.list, saved, lock))
    };
    let (list, saved, _lock) = cx.write_blocking(complete).await?;
    cx.store.set_revocations(list);
    Ok(saved?)
}

/// Enters `news`, and every kept certificate that has a key which it bars. `cause` is for the
/// histories. After an error, this process still goes by all of it.
pub async fn add(cx: &Context, news: Revocations, cause: &str) -> Result<(), Problem> {
    let mut news = news.without(&cx.store.revocations());
    news.drop_expired(cx.now());
    if news.is_empty() {
        return Ok(());
    }

    let must_search = !news.keys.is_empty();
    extend(cx, &news, must_search, cause).await
}

/// For certificates that have come from outside, whose keys may be barred.
pub async fn search(cx: &Context) -> Result<(), Problem> {
    if cx.store.revocations().keys.is_empty() {
        return Ok(());
    }
    extend(cx, &Revocations::default(), true, "its key is barred").await
}

/// The certificates whose current revision is on this list.
pub fn concerned(cx: &Context, list: &Revocations) -> Vec<CertificateName> {
    let mut records = records(cx);
    records.retain(|_, record| list.has_current(record));
    records.into_keys().collect()
}

async fn extend(
    cx: &Context,
    news: &Revocations,
    must_search: bool,
    cause: &str,
) -> Result<(), Problem> {
    let lock = cx.store.lock_revocations().await;
    let before = cx.store.revocations();
    let mut list = Revocations::clone(&before);
    list.merge(news);

    let state = cx.state.clone();
    let now = cx.now();
    let save = move || {
        let mut file = RevocationFile {
            list,
            is_complete: false,
        };
        if must_search {
            // The key is barred first, so that it gets no certificate behind the search. The second
            // write reports a failure.
            let _ = state.save_revocations(&file);
            state.revoke_barred(&mut file.list);
        }

        file.list.drop_expired(now);
        file.is_complete = true;
        let saved = state.save_revocations(&file);
        Ok((file.list, saved, lock))
    };
    let (list, saved, lock) = cx.write_blocking(save).await?;

    // Named before the list is set, since their replacements follow at once.
    let added = list.clone().without(&before);
    let revisions: Vec<_> = concerned(cx, &added)
        .into_iter()
        .filter_map(|name| Some((cx.store.record(&name).current.as_ref()?.revision, name)))
        .collect();
    cx.store.set_revocations(list);
    drop(lock);

    for (revision, name) in revisions {
        let message = format!("revoked revision {revision} ({cause})");
        let tell = |draft: &mut Draft| draft.tell(EventKind::Revoked, &message);
        cx.store.update(&name, Durability::Soon, tell).await?;
    }
    cx.store.save_revocations().await?;
    Ok(saved?)
}

fn complete(list: Revocations) -> RevocationFile {
    RevocationFile {
        list,
        is_complete: true,
    }
}

fn records(cx: &Context) -> BTreeMap<CertificateName, Arc<Record>> {
    cx.store.records().into_iter().collect()
}
