//! Telling by its content alone that a file is an output of ours.

use p12_keystore::{KeyStore, Pkcs12ImportPolicy};

use crate::config::{Format, Output};
use crate::delivery::output;
use crate::delivery::output::Material;
use crate::model::Problem;
use crate::os::secret;
use crate::store::files::{Folder, Stored};

impl Material {
    /// No output of a revision from a `csr_file` holds a key, so any key will do for it.
    pub fn of_stored(stored: Stored) -> Option<Self> {
        let is_whole = stored.is_whole();
        let key = stored
            .key
            .or_else(|| is_whole.then(|| crate::pki::Key::generate(Default::default()).ok())?)?;
        Some(Self::of(key, stored.chain))
    }
}

/// Whether `content` is what this output holds for one of the revisions that are kept. It blocks.
pub fn is_a_revision(
    output: &Output,
    content: &[u8],
    folder: &Folder,
    current: &Material,
) -> Result<bool, Problem> {
    // PKCS#12 is salted, so only what is inside can be compared.
    let is_keystore = matches!(output.format, Format::Pkcs12 | Format::Pkcs12Legacy);
    let sole_leaf = is_keystore.then(|| sole_leaf(output, content)).flatten();
    for revision in folder.revisions()?.into_iter().rev() {
        let Some(Material { key, chain, .. }) =
            folder.load(revision)?.and_then(Material::of_stored)
        else {
            continue;
        };
        let is_equal = match is_keystore {
            true => sole_leaf.as_ref() == Some(&chain.leaf().der),
            false => {
                output::render(
                    output,
                    &Material {
                        key,
                        chain,
                        ..current.clone()
                    },
                )? == content
            }
        };
        if is_equal {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The certificate of a keystore's only entry. One with more entries was made by someone else.
fn sole_leaf(output: &Output, content: &[u8]) -> Option<Vec<u8>> {
    let password = output
        .password
        .as_ref()
        .map(secret::read)
        .transpose()
        .ok()?
        .unwrap_or_default();
    let store = KeyStore::from_pkcs12(content, &password, Pkcs12ImportPolicy::Strict).ok()?;
    let (_, entry) = store
        .private_key_chain()
        .filter(|_| store.entries_len() == 1)?;
    Some(entry.certs().first()?.as_der().to_vec())
}
