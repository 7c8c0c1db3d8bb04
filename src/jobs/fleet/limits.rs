//! The waits that CAs demand, and the budgets of failures, count for the whole fleet.

use crate::fleet::layout;
use crate::jobs::{Context, JobError};
use crate::model::{Limit, LimitKey, Limits, Timestamp};
use crate::plan::budget;

/// A limit as etcd holds it. The key is repeated there, since etcd's own is only a digest of it.
pub type SharedLimit = (LimitKey, Limit);

/// Leaves the store and the fleet each with what either had.
pub async fn exchange(cx: &Context) -> Result<(), JobError> {
    let now = cx.now();
    let ours = cx.store.limits();

    offer_ours(cx, &ours, now).await?;
    take_theirs(cx, &ours, now).await
}

async fn offer_ours(cx: &Context, ours: &Limits, now: Timestamp) -> Result<(), JobError> {
    for (key, limit) in ours {
        if limit.is_spent(now) {
            continue;
        }

        let merge = |shared: &mut Option<SharedLimit>| {
            let theirs = shared.as_ref().map(|(_, theirs)| theirs);
            if let Some(merged) = budget::merged(theirs, limit, now) {
                *shared = Some((key.clone(), merged));
            }
        };
        cx.fleet.edit(&layout::limit(key), merge).await?;
    }
    Ok(())
}

async fn take_theirs(cx: &Context, ours: &Limits, now: Timestamp) -> Result<(), JobError> {
    let theirs: Vec<SharedLimit> = cx.fleet.read_cache(|cache| {
        cache
            .under(layout::LIMITS)
            .filter_map(|(_, entry)| entry.read())
            .collect()
    });

    for (key, limit) in theirs {
        if budget::merged(ours.get(&key), &limit, now).is_none() {
            continue;
        }

        // The store's limit may have changed since `ours` was read.
        let merge = |own: Option<&Limit>| {
            budget::merged(own, &limit, now).unwrap_or_else(|| own.unwrap_or(&limit).clone())
        };
        cx.store.set_limit(key, merge).await?;
    }
    Ok(())
}
