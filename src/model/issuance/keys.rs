//! What a record knows of keys that no revision holds yet: the next key, and external files.

use serde::{Deserialize, Serialize};

use crate::model::{Fingerprint, Revision, Wait};

/// The key that is made ahead of time, so that TLSA records can announce it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NextKey {
    /// As a `3 1 1` TLSA record has it.
    pub digest: String,
    /// The revision that was current at the last check.
    pub revision: Revision,
    /// The declaration's settings at the last check.
    pub settings: Fingerprint,
    /// From when all `tlsa` names announced it, until no cache can be without it.
    pub announced: Option<Wait>,
    /// Why it does not count as announced.
    pub lack: Option<String>,
    /// The wait for the next check.
    pub pause: Wait,
}

/// What `cert_file` and `key_file` hold, where that is not the current revision.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExternalFiles {
    New(Fingerprint),
    /// The pair that a rollback has taken out of use.
    RolledBack,
    /// Why they cannot be used.
    Unfit(String),
}
