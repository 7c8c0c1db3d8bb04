//! What `certkeeper pause` stores.

use serde::{Deserialize, Serialize};

use crate::model::Timestamp;

/// While it lasts, the certificate is neither ordered nor delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pause {
    pub since: Timestamp,
    /// Without an end, it lasts until `certkeeper resume`.
    pub until: Option<Timestamp>,
}

impl Pause {
    pub fn lasts(self, now: Timestamp) -> bool {
        self.until.is_none_or(|until| until > now)
    }
}
