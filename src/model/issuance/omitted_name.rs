//! An optional name that orders leave out.

use serde::{Deserialize, Serialize};

use crate::model::{Timestamp, Wait};

/// Why an optional name cannot be validated, and when it is tried again.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OmittedName {
    pub error: String,
    pub since: Timestamp,
    /// The wait for our own next test. It is set while that test fails for the name.
    pub test: Option<Wait>,
    /// How often in a row the CA has refused the name.
    pub refusals: u32,
    /// The back-off after the last refusal.
    pub order: Option<Wait>,
}
