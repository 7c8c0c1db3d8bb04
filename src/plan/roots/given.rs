//! A root that the operator gave, and its change: trust the new one everywhere, sign with it, then
//! drop the old one.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{Fingerprint, Timestamp, text};
use crate::pki::{Leaf, Root};
use crate::plan::backoff::DAY;

pub struct GivenRoot {
    pub signer: Root,
    /// All that `root_cert_file` holds besides.
    pub others: Vec<Leaf>,
    pub leaf_lifetime: Duration,
}

/// What is stored in `given.json`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RootHistory {
    /// The roots in the bundle that have signed on this host.
    signers: BTreeSet<Fingerprint>,
}

impl GivenRoot {
    /// The trust bundle that follows the `published` one. It holds what the file does and no more,
    /// since a root may have left the file because its key has leaked.
    pub fn bundle(&self, published: &[Leaf], history: &mut RootHistory) -> String {
        let listed: Vec<_> = self.signer.certificates().chain(&self.others).collect();

        // A bundle begins with the root that signs.
        history
            .signers
            .extend(published.first().map(|root| root.fingerprint));
        history.signers.insert(self.signer.leaf().fingerprint);
        history
            .signers
            .retain(|signer| listed.iter().any(|root| root.fingerprint == *signer));

        listed.iter().map(|root| root.to_pem()).collect()
    }

    /// When the warning changes next.
    pub fn next_change(&self, now: Timestamp) -> Option<Timestamp> {
        let times = [self.warn_at(), self.signer.not_after()];
        times.into_iter().filter(|time| *time > now).min()
    }

    pub fn warning(&self, issuer: &str, history: &RootHistory, now: Timestamp) -> Option<String> {
        match (
            self.expiry_warning(issuer, now),
            self.next_step(issuer, history),
        ) {
            (Some(expiry), Some(step)) => Some(format!("{expiry}. Also: {step}")),
            (expiry, step) => expiry.or(step),
        }
    }

    fn expiry_warning(&self, issuer: &str, now: Timestamp) -> Option<String> {
        if self.warn_at() > now {
            return None;
        }

        let end = self.signer.not_after();
        let verb = if end <= now { "expired" } else { "expires" };
        Some(format!(
            "the given root of issuer {issuer} {verb} at {end}, and does not roll over; \
             first append a new root to `root_cert_file` on every node, \
             and `status` then names each next step"
        ))
    }

    /// Replacing a given root takes a person, on every node, so the warning comes early.
    fn warn_at(&self) -> Timestamp {
        let end = self.signer.not_after();
        let lifetime = end.since(self.signer.leaf().not_before);
        let notice = (lifetime / 5).clamp(30 * DAY, 180 * DAY);
        end - notice.max(self.leaf_lifetime * 2)
    }

    /// The operator's next step, while a change of root is under way.
    fn next_step(&self, issuer: &str, history: &RootHistory) -> Option<String> {
        let signing_key = self.signer.leaf().key_fingerprint();
        let other_roots: Vec<_> = self
            .others
            .iter()
            .filter(|root| root.key_fingerprint() != signing_key)
            .collect();
        if other_roots.is_empty() {
            return None;
        }

        if other_roots
            .iter()
            .any(|root| history.signers.contains(&root.fingerprint))
        {
            return Some(format!(
                "issuer {issuer} signs with its new root; next, once every node has renewed \
                 (within {}), take the old root out of `root_cert_file`",
                text::span(self.leaf_lifetime)
            ));
        }
        Some(format!(
            "issuer {issuer} trusts a second root; next, once every node does, \
             put the new root's key into `root_key_file`"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pki;

    #[test]
    fn a_change_of_root_names_each_step_and_trusts_only_what_the_file_holds() {
        let start = Timestamp::from_seconds(1_800_000_000);
        let old = Root::generate("old", start, 999 * DAY).unwrap();
        let new = Root::generate("new", start, 999 * DAY).unwrap();
        let old_leaf = old.leaf().clone();
        let new_leaf = new.leaf().clone();
        let leaf_lifetime = 10 * DAY;
        let mut given = [old, new].map(|signer| GivenRoot {
            signer,
            others: vec![],
            leaf_lifetime,
        });
        // The day, the signer, the file's other root, the roots in the bundle, and the warning.
        let stages = [
            (0, 0, None, 1, ""),
            (1, 0, Some(&new_leaf), 2, "trusts a second root"),
            (2, 1, Some(&old_leaf), 2, "signs with its new root"),
            (3, 1, None, 1, ""),
            (900, 1, None, 1, "does not roll over"),
        ];

        let mut history = RootHistory::default();
        let mut published = Vec::new();
        for (day, signer, other, roots, expected) in stages {
            let now = start + day * DAY;
            let given = &mut given[signer];
            given.others = other.into_iter().cloned().collect();
            published = pki::bundle(given.bundle(&published, &mut history).as_bytes()).unwrap();

            let warning = given.warning("ca", &history, now).unwrap_or_default();
            assert_eq!(published.len(), roots, "day {day}");
            assert!(warning.contains(expected), "day {day}: {warning}");
            assert_eq!(
                warning.is_empty(),
                expected.is_empty(),
                "day {day}: {warning}"
            );
        }
    }
}
