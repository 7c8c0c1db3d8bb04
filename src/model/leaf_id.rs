//! Names one certificate, for certkeeper and for people.

use std::fmt;
use std::num::ParseIntError;

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::Fingerprint;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LeafId {
    /// What revisions and revocations go by.
    pub fingerprint: Fingerprint,
    pub sha256: Sha256,
}

impl LeafId {
    pub fn of(der: &[u8]) -> Self {
        Self {
            fingerprint: Fingerprint::of(der),
            sha256: Sha256::of(der),
        }
    }
}

/// A certificate's fingerprint as other tools show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Sha256 {
    high: u128,
    low: u128,
}

impl Sha256 {
    pub fn of(der: &[u8]) -> Self {
        let digest = digest(&SHA256, der);
        let bytes = digest.as_ref();
        Self {
            high: u128::from_be_bytes(bytes.first_chunk().copied().unwrap_or_default()),
            low: u128::from_be_bytes(bytes.last_chunk().copied().unwrap_or_default()),
        }
    }
}

impl fmt::Display for Sha256 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:032x}{:032x}", self.high, self.low))
    }
}

impl From<Sha256> for String {
    fn from(digest: Sha256) -> Self {
        digest.to_string()
    }
}

impl TryFrom<String> for Sha256 {
    type Error = ParseIntError;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        let (high, low) = hex.split_at_checked(32).unwrap_or_default();
        Ok(Self {
            high: u128::from_str_radix(high, 16)?,
            low: u128::from_str_radix(low, 16)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_is_spelled_as_sha256sum_does() {
        let hex = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        assert_eq!(Sha256::of(b"abc").to_string(), hex);
        assert_eq!(Sha256::try_from(hex.to_owned()), Ok(Sha256::of(b"abc")));
        assert!(Sha256::try_from("ba78".to_owned()).is_err());
    }
}
