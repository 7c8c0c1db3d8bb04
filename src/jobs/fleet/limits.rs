//! The CAs' holds and the budgets of failures count for the whole fleet.

use crate::fleet::layout;
use crate::jobs::{Context, JobError};
use crate::model::{Limit, LimitKey};
use crate::plan::budget;

/// Leaves the store and the fleet each with what either had.
pub async fn exchange(cx: &Context) -> Result<(), JobError> {
    let (now, ours) = (cx.now(), cx.store.limits());
    for (key, limit) in ours.iter().filter(|(_, limit)| !limit.is_spent(now)) {
        let merge = |shared: &mut Option<(LimitKey, Limit)>| {
            if let Some(merged) =
                budget::merged(shared.as_ref().map(|(_, limit)| limit), limit, now)
            {
                *shared = Some((key.clone(), merged));
            }
        };
        cx.fleet.edit(&layout::limit(key), merge).await?;
    }
    let theirs: Vec<(LimitKey, Limit)> = cx.fleet.look(|cache| {
        cache
            .under(layout::LIMITS)
            .filter_map(|(_, entry)| entry.read())
            .collect()
    });
    for (key, limit) in theirs {
        if budget::merged(ours.get(&key), &limit, now).is_some() {
            let merge = |own: Option<&Limit>| {
                budget::merged(own, &limit, now)
                    .or(own.cloned())
                    .unwrap_or(limit.clone())
            };
            cx.store.set_limit(key, merge).await?;
        }
    }
    Ok(())
}
