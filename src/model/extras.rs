//! What a record holds about optional names, the next key, given files and a pause.

use serde::{Deserialize, Serialize};

use super::{Fingerprint, Revision, Timestamp, Wait};

/// Why an optional name cannot be validated.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OmittedName {
    pub error: String,
    pub since: Timestamp,
    /// While our own test fails for it: until the next test.
    pub test: Option<Wait>,
    /// The CA's refusals in a row, and the back-off after the last.
    pub refusals: u32,
    pub order: Option<Wait>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NextKey {
    /// As a `3 1 1` TLSA record has it.
    pub digest: String,
    /// The revision that was current at the last check, and the settings then.
    pub revision: Revision,
    pub settings: Fingerprint,
    /// From when all `tlsa` names announced it, until no cache can be without it.
    pub announced: Option<Wait>,
    /// Why it does not count as announced.
    pub lack: Option<String>,
    /// Until the next check.
    pub pause: Wait,
}

/// What `cert_file` and `key_file` hold, where that is not the current revision.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExternalFiles {
    New(Fingerprint),
    Unfit(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pause {
    pub since: Timestamp,
    pub until: Option<Timestamp>,
}
