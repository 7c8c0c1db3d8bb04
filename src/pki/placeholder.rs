//! A self-signed certificate that lets a server start before the real one is issued.

use std::time::Duration;

use super::chain::Chain;
use super::key::Key;
use super::leaf::Leaf;
use super::signing::{self, SigningError, Validity};
use crate::model::{Request, Timestamp};

const COMMON_NAME: &str = "certkeeper placeholder (not yet issued)";

/// Some servers refuse to start with an expired certificate, and a host can wait long for its DNS
/// name.
const LIFETIME: Duration = Duration::from_secs(365 * 86_400);

/// A placeholder with the declared names and key type.
pub fn placeholder(request: &Request, now: Timestamp) -> Result<(Key, Chain), SigningError> {
    let key = Key::generate(request.key_type)?;
    let params = signing::leaf_params(Validity::starting(now, LIFETIME), request, key.pair())?;
    let leaf = signing::self_sign(&params, COMMON_NAME, &key)?;
    Ok((key, Chain::of(leaf)))
}

pub fn is_placeholder(leaf: &Leaf) -> bool {
    leaf.issuer.contains(COMMON_NAME)
}
