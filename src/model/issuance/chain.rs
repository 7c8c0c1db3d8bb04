//! What a record knows of the certificates above its leaf.

use serde::{Deserialize, Serialize};

use crate::model::{Fingerprint, Timestamp};

/// Read from the current revision's files once, so that neither a verification nor a verdict has
/// to read them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ChainFacts {
    /// Stands for all that a server has to send besides the leaf.
    pub intermediates: Fingerprint,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flaw: Option<Box<ChainFlaw>>,
}

/// Why clients may refuse a leaf that is valid.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChainFlaw {
    /// This issuer ends before the leaf does.
    EndsEarly { subject: String, at: Timestamp },
    /// It lacks this issuer, which is no root that this host trusts.
    MissingIssuer { subject: String },
}
