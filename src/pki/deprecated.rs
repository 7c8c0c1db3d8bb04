//! Wrappers for callers that do not take typed errors yet. Delete this file once none is left.

use super::chain::{Chain, ChainError};
use super::csr::CsrError;
use super::key::{Key, KeyError};
use super::leaf::{Leaf, X509Error};
use super::root::RootError;
use super::signing::SigningError;
use crate::model::{KeyType, Problem};

impl Key {
    #[deprecated(note = "use Key::generate_v2: its error is typed, and `?` converts it")]
    pub fn generate(key_type: KeyType) -> Result<Self, Problem> {
        Ok(Self::generate_v2(key_type)?)
    }

    #[deprecated(note = "use Key::from_pem_v2: its error is typed, and `?` converts it")]
    pub fn from_pem(text: &[u8]) -> Result<Self, Problem> {
        Ok(Self::from_pem_v2(text)?)
    }
}

impl Chain {
    #[deprecated(note = "use Chain::of_key_v2: its error is typed, and `?` converts it")]
    pub fn of_key(candidates: Vec<Leaf>, key: &Key) -> Result<Self, Problem> {
        Ok(Self::of_key_v2(candidates, key)?)
    }
}

impl From<ChainError> for String {
    fn from(error: ChainError) -> Self {
        error.to_string()
    }
}

impl From<CsrError> for String {
    fn from(error: CsrError) -> Self {
        error.to_string()
    }
}

impl From<KeyError> for String {
    fn from(error: KeyError) -> Self {
        error.to_string()
    }
}

impl From<RootError> for String {
    fn from(error: RootError) -> Self {
        error.to_string()
    }
}

impl From<SigningError> for String {
    fn from(error: SigningError) -> Self {
        error.to_string()
    }
}

impl From<X509Error> for String {
    fn from(error: X509Error) -> Self {
        error.to_string()
    }
}
