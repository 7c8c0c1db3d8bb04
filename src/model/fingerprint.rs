//! A short digest that stands for some content.

use std::fmt;
use std::num::ParseIntError;

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

/// The first 128 bits of a SHA-256. Fingerprints are stored, so the way that they are made must
/// never change.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(into = "String", try_from = "String")]
pub struct Fingerprint(u128);

impl Fingerprint {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self::of_parts([bytes])
    }

    /// Each part's length is hashed too, so that moving a boundary changes the result.
    pub fn of_parts(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        // In one call, which costs half as much as a context does for so few bytes.
        let mut bytes = Vec::with_capacity(256);
        for part in parts {
            let part = part.as_ref();
            bytes.extend_from_slice(&(part.len() as u64).to_be_bytes());
            bytes.extend_from_slice(part);
        }

        let digest = digest(&SHA256, &bytes);
        let head = digest.as_ref().first_chunk().copied().unwrap_or_default();
        Self(u128::from_be_bytes(head))
    }

    /// Its last 32 bits.
    pub fn short(self) -> u32 {
        self.0 as u32
    }

    /// Stands for both contents, in this order.
    pub fn and(self, other: Self) -> Self {
        Self::of_parts([self.0.to_be_bytes(), other.0.to_be_bytes()])
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl From<Fingerprint> for String {
    fn from(fingerprint: Fingerprint) -> Self {
        fingerprint.to_string()
    }
}

impl TryFrom<String> for Fingerprint {
    type Error = ParseIntError;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        u128::from_str_radix(&hex, 16).map(Self)
    }
}
