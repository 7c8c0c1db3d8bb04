//! The key that is made ahead of time, and when DNS has announced it for long enough (RFC 7671, section 8.1).

use std::time::Duration;

use super::{Facts, Next};
use crate::model::extras::NextKey;
use crate::model::{Record, Timestamp, Wait};

/// When the next key is to be made, or looked for in DNS.
pub fn check_due(facts: &Facts<'_>) -> Next<()> {
    let declaration = facts
        .config_status
        .declaration()
        .filter(|it| it.has_next_key && facts.pause().is_none());
    let Some((declaration, current)) = declaration.zip(facts.record.current.as_ref()) else {
        return Next::Nothing;
    };
    match &facts.record.next_key {
        Some(key) if (key.revision, key.settings) == (current.revision, declaration.settings) => {
            if declaration.has_tlsa {
                facts.after_pause(key.pause)
            } else {
                Next::Nothing
            }
        }
        _ => Next::Do(()),
    }
}

pub fn is_announced(record: &Record, now: Timestamp) -> bool {
    record
        .next_key
        .as_ref()
        .and_then(|key| key.announced)
        .is_some_and(|wait| wait.end(now).is_none())
}

/// Since when, and until when caches may lack it. `ttl` is the longest of the answers that hold the key.
pub fn announced(earlier: Option<&NextKey>, digest: &str, ttl: Duration, now: Timestamp) -> Wait {
    let earlier = earlier
        .filter(|key| key.digest == digest)
        .and_then(|key| key.announced);
    let since = earlier.map_or(now, |wait| wait.since.min(now));
    Wait {
        since,
        until: (since + 2 * ttl).max(earlier.map_or(since, |wait| wait.until)),
    }
}

pub fn pause(lifetime: Option<Duration>, now: Timestamp) -> Wait {
    Wait::new(
        now,
        (lifetime.unwrap_or_default() / 30)
            .clamp(Duration::from_secs(1), Duration::from_secs(3600)),
    )
}
