//! What a host that only receives a certificate has last learnt of those that share it.

use serde::{Deserialize, Serialize};

use super::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reception {
    /// The hosts that can order the next certificate.
    pub senders: Senders,
    /// Describes another certificate that is shared under the same name, and is not taken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clash: Option<String>,
}

/// The hosts that declare one of the fleet's documents. The greater is the more reliable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Senders {
    None,
    /// None of them runs at the moment, which is usual for `renew` from a timer.
    LastSeen(Timestamp),
    Running,
}
