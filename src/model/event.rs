//! One thing that happened to a certificate: a line of the log, and an entry of `history`.

use serde::{Deserialize, Serialize};

use super::{Revision, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// Its place in the certificate's history.
    pub number: u64,
    pub at: Timestamp,
    pub kind: EventKind,
    pub revision: Revision,
    pub message: String,
}

impl Event {
    /// Whether both tell of the same thing, whatever their places in two histories.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.at == other.at && self.kind == other.kind && self.message == other.message
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    Attempt,
    Issued,
    Abandoned,
    Error,
    Installed,
    Output,
    Hook,
    Reload,
    Verified,
    Rollback,
    Revoked,
    Repair,
    Paused,
}
