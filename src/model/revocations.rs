//! The state's one list of revoked certificates.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Fingerprint, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Revocations {
    certificates: BTreeMap<Fingerprint, Timestamp>,
}

impl Revocations {
    pub fn revoked_at(&self, certificate: Fingerprint) -> Option<Timestamp> {
        self.certificates.get(&certificate).copied()
    }
}
