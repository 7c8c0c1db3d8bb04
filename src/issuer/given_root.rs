//! A root that the operator gave, and its change: trust the new one everywhere, sign with it, then drop the old one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{Fingerprint, Timestamp};
use crate::pki::{Leaf, Root};

/// `given.json`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Memory {
    /// The roots in the bundle that have signed on this host.
    signers: BTreeSet<Fingerprint>,
    /// Roots that have left the file, each with the end of the last certificate that it can have signed.
    replaced: BTreeMap<Fingerprint, Timestamp>,
}

pub(super) struct Given {
    pub signer: Root,
    /// All that `root_cert_file` holds besides.
    pub others: Vec<Leaf>,
}

impl Given {
    /// The trust bundle, from the one that is `published`. A leaf lives for `validity`.
    pub fn bundle(
        &self,
        published: &[Leaf],
        memory: &mut Memory,
        validity: Duration,
        now: Timestamp,
    ) -> String {
        let listed: Vec<_> = self.signer.certificates().chain(&self.others).collect();
        let gone = published.iter().filter(|root| !listed.contains(root));
        let end = |root: &Leaf| {
            memory
                .replaced
                .get(&root.fingerprint)
                .copied()
                .unwrap_or(now + validity)
                .min(root.not_after)
        };
        let kept: Vec<_> = gone
            .map(|root| (root, end(root)))
            .filter(|(_, end)| *end > now)
            .collect();
        memory.replaced = kept
            .iter()
            .map(|(root, end)| (root.fingerprint, *end))
            .collect();
        memory.signers.extend(
            published
                .first()
                .into_iter()
                .chain([self.signer.leaf()])
                .map(|root| root.fingerprint),
        );
        memory
            .signers
            .retain(|signer| listed.iter().any(|root| root.fingerprint == *signer));
        listed
            .into_iter()
            .chain(kept.into_iter().map(|(root, _)| root))
            .map(Leaf::to_pem)
            .collect()
    }

    /// The operator's next step, while a change of root is under way.
    pub fn next_step(&self, issuer: &str, memory: &Memory, validity: Duration) -> Option<String> {
        let rivals: Vec<_> = self
            .others
            .iter()
            .filter(|root| root.key_fingerprint() != self.signer.leaf().key_fingerprint())
            .collect();
        let step = match rivals.iter().any(|root| memory.signers.contains(&root.fingerprint)) {
            _ if rivals.is_empty() => return None,
            false => {
                "trusts a second root; next, once every node does, put the new root's key into `root_key_file`".into()
            }
            true => format!(
                "signs with its new root; next, once every node has renewed (within {}), take the old root out of `root_cert_file`",
                crate::model::text::span(validity)
            ),
        };
        Some(format!("issuer {issuer} {step}"))
    }
}

impl Memory {
    pub fn next_end(&self) -> Option<Timestamp> {
        self.replaced.values().copied().min()
    }
}
