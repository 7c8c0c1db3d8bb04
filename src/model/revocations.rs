//! The one list of revoked certificates and barred keys. A change to these types is a change of the
//! state's format, and of the fleet's.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Fingerprint, Record, Timestamp};

/// An entry outlasts its certificate by this much, so that a clock that is ahead drops none.
const KEPT_AFTER_EXPIRY: Duration = Duration::from_secs(30 * 86_400);

/// It only grows, so any two lists can be merged, in any order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Revocations {
    /// By the fingerprint of the leaf.
    pub certificates: BTreeMap<Fingerprint, Revocation>,
    /// When each key was barred, by the fingerprint of its public half. It stays barred for ever.
    pub keys: BTreeMap<Fingerprint, Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Revocation {
    pub at: Timestamp,
    /// The certificate has expired by then.
    pub not_after: Timestamp,
}

impl Revocations {
    pub fn revoked_at(&self, certificate: Fingerprint) -> Option<Timestamp> {
        Some(self.certificates.get(&certificate)?.at)
    }

    pub fn is_revoked(&self, certificate: Fingerprint) -> bool {
        self.certificates.contains_key(&certificate)
    }

    /// Whether the record's current revision is revoked.
    pub fn has_current(&self, record: &Record) -> bool {
        let current = record.current.as_ref();
        current.is_some_and(|current| self.is_revoked(current.fingerprint))
    }

    pub fn is_barred(&self, key: Fingerprint) -> bool {
        self.keys.contains_key(&key)
    }

    pub fn is_empty(&self) -> bool {
        self.certificates.is_empty() && self.keys.is_empty()
    }

    pub fn revoke(&mut self, certificate: Fingerprint, not_after: Timestamp, at: Timestamp) {
        let revocation = Revocation { at, not_after };
        self.certificates.entry(certificate).or_insert(revocation);
    }

    pub fn bar(&mut self, key: Fingerprint, at: Timestamp) {
        self.keys.entry(key).or_insert(at);
    }

    /// An entry that both have stays as it is here.
    pub fn merge(&mut self, other: &Self) {
        for (&certificate, revocation) in &other.certificates {
            self.revoke(certificate, revocation.not_after, revocation.at);
        }
        for (&key, &at) in &other.keys {
            self.bar(key, at);
        }
    }

    /// The entries that `known` lacks.
    pub fn without(mut self, known: &Self) -> Self {
        self.certificates
            .retain(|certificate, _| !known.is_revoked(*certificate));
        self.keys.retain(|key, _| !known.is_barred(*key));
        self
    }

    pub fn drop_expired(&mut self, now: Timestamp) {
        self.certificates
            .retain(|_, revocation| revocation.not_after + KEPT_AFTER_EXPIRY > now);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn day(number: i64) -> Timestamp {
        Timestamp::from_seconds(number * 86_400)
    }

    fn list(name: &str, at: Timestamp) -> Revocations {
        let mut list = Revocations::default();
        list.revoke(Fingerprint::of(name), day(90), at);
        list.bar(Fingerprint::of(name), at);
        list
    }

    #[test]
    fn a_merge_loses_nothing_and_keeps_the_time_that_was_known() {
        let mut merged = list("a", day(1));
        merged.merge(&list("b", day(2)));
        merged.merge(&list("a", day(3)));

        assert_eq!(merged.revoked_at(Fingerprint::of("a")), Some(day(1)));
        assert_eq!(merged.without(&list("a", day(4))), list("b", day(2)));
    }

    #[test]
    fn a_certificate_is_dropped_long_after_its_end_and_a_key_never() {
        for (now, is_listed) in [(day(89), true), (day(119), true), (day(120), false)] {
            let mut list = list("a", day(1));
            list.drop_expired(now);

            assert_eq!(list.is_revoked(Fingerprint::of("a")), is_listed);
            assert!(list.is_barred(Fingerprint::of("a")));
        }
    }

    #[test]
    fn the_stored_form_does_not_change() {
        let stored = json!({
            "certificates": { "0000000000000000000000000000000a": { "at": 1, "not_after": 2 } },
            "keys": { "0000000000000000000000000000000b": 3 },
        });
        let list: Revocations = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(json!(list), stored);
    }
}
