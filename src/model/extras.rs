//! What a record holds about optional names, the next key, given files and a pause.

use serde::{Deserialize, Serialize};

use super::{Fingerprint, Revision, Timestamp, Wait};

/// Why an optional name cannot be validated.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Absence {
    pub(crate) error: String,
    pub(crate) since: Timestamp,
    /// While our own test fails for it: until the next test.
    pub(crate) test: Option<Wait>,
    /// The CA's refusals in a row, and the back-off after the last.
    pub(crate) refusals: u32,
    pub(crate) order: Option<Wait>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NextKey {
    /// As a `3 1 1` TLSA record has it.
    pub(crate) digest: String,
    /// The revision that was current at the last check, and the settings then.
    pub(crate) revision: Revision,
    pub(crate) settings: Fingerprint,
    /// From when all `tlsa` names announced it, until no cache can be without it.
    pub(crate) announced: Option<Wait>,
    /// Why it does not count as announced.
    pub(crate) lack: Option<String>,
    /// Until the next check.
    pub(crate) pause: Wait,
}

/// What `cert_file` and `key_file` hold, where that is not the current revision.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Offer {
    New(Fingerprint),
    Unfit(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pause {
    pub(crate) since: Timestamp,
    pub(crate) until: Option<Timestamp>,
}
