//! Hands linked paths back to the old client, with the newest pair.

use std::path::Path;

use super::archive;
use super::pair::{current_pair, parse_pair};
use super::paths::{
    exists, has_original, is_linked, kept, rename_durably, renewed_files, settings_file,
};
use crate::config::Format;
use crate::delivery::output::{self, Material};
use crate::import::copy::{self, SIZE_LIMIT};
use crate::import::tree::{Layout, Part, TreeEntry};
use crate::model::Problem;
use crate::os::file;
use crate::pki::{Chain, Key};

/// What the old client has after an undo.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Undone {
    /// The originals were still current.
    Restored,
    /// The old client now has the pair that certkeeper got since.
    HandedBack,
}

/// Returns `None` if nothing was linked. Without `our_folder`, or once that is removed, the pair at
/// the linked paths is the one to hand back.
pub fn undo_from(entry: &TreeEntry, our_folder: Option<&Path>) -> Result<Option<Undone>, Problem> {
    if !is_linked(entry) {
        return Ok(None);
    }

    let linked: Vec<_> = renewed_files(entry)
        .filter(|(path, _)| has_original(path))
        .collect();
    let renewed = our_folder
        .and_then(|folder| current_pair(folder).ok())
        .or_else(|| pair_at_linked_paths(entry))
        .filter(|(_, chain)| replaces_originals(chain, entry, &linked))
        .map(|(key, chain)| Material::of(key, chain));

    if let Some(material) = &renewed
        && let Layout::Archive(folder) = &entry.layout
    {
        archive::add_version(entry, folder, material)?;
    }
    for (path, format) in linked.into_iter().rev() {
        hand_back(path, format, &entry.layout, renewed.as_ref())?;
    }
    if let Some(path) = settings_file(entry)
        && !exists(path)
        && has_original(path)
    {
        rename_durably(&kept(path), path)?;
    }

    match renewed {
        Some(_) => Ok(Some(Undone::HandedBack)),
        None => Ok(Some(Undone::Restored)),
    }
}

fn pair_at_linked_paths(entry: &TreeEntry) -> Option<(Key, Chain)> {
    let read = |part| file::read(entry.path_of(part)?, SIZE_LIMIT).ok();
    let chain = match read(Part::Fullchain) {
        Some(chain) => chain,
        None => [read(Part::Cert)?, read(Part::Chain)?].join(&b'\n'),
    };
    parse_pair(&read(Part::Key)?, &chain)
}

/// Whether this pair differs from the kept originals, and is not older than they are.
fn replaces_originals(chain: &Chain, entry: &TreeEntry, linked: &[(&Path, Format)]) -> bool {
    if let Ok(old) = &entry.found
        && old.chain.leaf().not_before > chain.leaf().not_before
    {
        return false;
    }
    linked
        .iter()
        .any(|(path, format)| format.is_half() && !copy::holds(&kept(path), *format, chain))
}

/// Puts the original back at `path`, or the renewed pair in the original's form.
fn hand_back(
    path: &Path,
    format: Format,
    layout: &Layout,
    renewed: Option<&Material>,
) -> Result<(), Problem> {
    let original = kept(path);
    let mut target = copy::like(path, &original, format);
    if path.is_symlink() {
        target.in_place = false;
    }

    // In an archive, the kept links already lead to the renewed pair.
    let is_original_current = renewed.is_none() || matches!(layout, Layout::Archive(_));
    if original.is_symlink() && is_original_current {
        file::rename(&original, path)?;
    } else {
        match renewed {
            None => output::write(&target, &output::read(&original)?)?,
            Some(material) if format.is_half() => {
                output::write(&target, &output::render(&target, material)?)?;
            }
            // A bundle stays as its output last wrote it.
            Some(_) => {}
        }
    }

    file::remove(&original)?;
    Ok(file::sync_parent(path)?)
}
