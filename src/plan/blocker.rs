//! The holds that a CA has stated in a refusal.

use super::Facts;
use crate::model::{Limit, LimitKey, RetryAfter, Timestamp};

/// Why no request may be made yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocker {
    pub since: Timestamp,
    pub until: Timestamp,
    pub reason: String,
}

/// What stands in the way of every request to a CA.
pub fn any_request(facts: &Facts<'_>, directory: &str) -> Option<Blocker> {
    if facts.limits.is_empty() {
        None
    } else {
        hold(facts, &LimitKey::everything(directory))
    }
}

pub fn hold(facts: &Facts<'_>, key: &LimitKey) -> Option<Blocker> {
    let Limit::Hold(RetryAfter { wait, reason }) = facts.limits.get(key)? else {
        return None;
    };
    let until = wait.end(facts.now)?;
    Some(Blocker {
        since: wait.since,
        until,
        reason: format!("the CA asked to wait until {until}: {reason}"),
    })
}
