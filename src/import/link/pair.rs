//! Reads the key and chain that certkeeper has for a linked certificate.

use std::path::Path;

use crate::import::copy::SIZE_LIMIT;
use crate::import::tree::Part;
use crate::model::Problem;
use crate::os::file::{self, At};
use crate::pki::{Chain, Key};

pub const RENEW_FIRST: &str = "run `certkeeper renew` first";

/// The key and chain in a folder under `certs/`, both of one revision.
pub fn current_pair(our_folder: &Path) -> Result<(Key, Chain), Problem> {
    let current = our_folder.join("current");
    let revision = current.canonicalize().at("read", &current)?;
    let key = file::read(&revision.join(Part::Key.file_name()), SIZE_LIMIT)?;
    let chain = file::read(&revision.join(Part::Fullchain.file_name()), SIZE_LIMIT)?;

    parse_pair(&key, &chain).ok_or_else(|| {
        let what = format!(
            "{} holds no matching key and certificate",
            revision.display()
        );
        Problem::new(what).with_fix(RENEW_FIRST)
    })
}

/// `None` unless both are valid and belong together.
pub fn parse_pair(key: &[u8], chain: &[u8]) -> Option<(Key, Chain)> {
    let key = Key::from_pem(key).ok()?;
    let chain = Chain::from_pem(chain).ok()?;
    if !chain.leaf().matches(&key) {
        return None;
    }
    Some((key, chain))
}
