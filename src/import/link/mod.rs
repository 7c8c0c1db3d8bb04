//! Takes over an old client's paths, and hands them back. Both can be repeated after a crash.
//!
//! A linked path holds a real file, which an output of `[link.NAME]` keeps up to date, and its
//! original lies beside it. The first release put a symlink into the state directory there. Hosts
//! still have such links, so they are read and undone too.

mod archive;
mod pair;
mod paths;
mod undo;

use std::path::{Path, PathBuf};

pub(super) use self::archive::archive_versions;
use self::pair::RENEW_FIRST;
pub use self::pair::current_pair;
pub use self::paths::{KEPT, is_linked, kept, original};
use self::paths::{
    exists, has_original, new_file_like, rename_durably, renewed_files, settings_file,
};
pub use self::undo::{Undone, undo_from};
use super::copy::{self, SIZE_LIMIT};
use super::tree::TreeEntry;
use crate::config::Output;
use crate::delivery::output;
use crate::model::Problem;
use crate::os::{self, file};

/// Keeps the originals, makes each path a real file, and has the old client skip the certificate.
/// `our_folder` is the certificate's folder under `certs/`.
pub fn link(entry: &TreeEntry, our_folder: &Path) -> Result<(), Problem> {
    check(entry, our_folder)?;
    keep_originals(entry)?;

    for (path, format) in renewed_files(entry) {
        // A link that leads nowhere is left to the output.
        if path.is_symlink()
            && let Ok(bytes) = file::read(path, SIZE_LIMIT)
        {
            output::write(&new_file_like(path, &kept(path), format), &bytes)?;
        }
    }
    for (path, _) in renewed_files(entry) {
        copy::share_acl(&kept(path), path)?;
    }

    if let Some(path) = settings_file(entry)
        && exists(path)
    {
        rename_durably(path, &kept(path))?;
    }
    Ok(())
}

/// Fails with the reason if the entry cannot be linked to `our_folder`.
pub fn check(entry: &TreeEntry, our_folder: &Path) -> Result<(), Problem> {
    let (_, chain) = current_pair(our_folder)?;
    let now = os::now();
    if chain.leaf().not_after < now
        && let Ok(old) = &entry.found
        && old.chain.leaf().not_after > now
    {
        let what = "certkeeper's certificate has expired and the old one has not";
        return Err(Problem::new(what).with_fix(RENEW_FIRST));
    }

    if let Some(other) = symlinked_folder(entry)
        && other != our_folder
    {
        let what = format!("its paths already lead to {}", other.display());
        return Err(Problem::new(what).with_fix("run the import with --undo first"));
    }

    if let Some(path) = settings_file(entry)
        && exists(path)
        && has_original(path)
    {
        let what = format!("{} is in the way", kept(path).display());
        return Err(Problem::new(what).with_fix("move it elsewhere"));
    }
    Ok(())
}

/// Copies each original aside. The paths stay, so that none is missing for a server that starts.
pub fn keep_originals(entry: &TreeEntry) -> Result<(), Problem> {
    for (path, format) in renewed_files(entry) {
        if has_original(path) {
            continue;
        }

        if let Ok(target) = path.read_link() {
            file::link(&target, &kept(path))?;
            file::sync_parent(path)?;
        } else {
            let original = new_file_like(&kept(path), path, format);
            output::write(&original, &output::read(path)?)?;
        }
    }
    Ok(())
}

/// The folder of ours that the first release made the entry's paths symlinks into, if it did.
pub(super) fn symlinked_folder(entry: &TreeEntry) -> Option<PathBuf> {
    for (path, _) in &entry.files {
        if has_original(path)
            && let Ok(target) = path.read_link()
            && is_in_a_certificate_folder(&target)
        {
            return target.parent().map(Path::to_owned);
        }
    }
    None
}

/// Whether the path has the shape `/…/certs/NAME/FILE`.
fn is_in_a_certificate_folder(path: &Path) -> bool {
    let grandparent = path.parent().and_then(Path::parent);
    path.is_absolute() && grandparent.is_some_and(|folder| folder.ends_with("certs"))
}

/// The files and kept originals that [`link`] makes.
pub fn created_paths(entry: &TreeEntry) -> Vec<PathBuf> {
    let files = renewed_files(entry).flat_map(|(path, _)| [path.to_owned(), kept(path)]);
    files.chain(settings_file(entry).map(kept)).collect()
}

/// The outputs that keep the entry's paths up to date.
pub(super) fn outputs(entry: &TreeEntry) -> impl Iterator<Item = Output> {
    renewed_files(entry).map(|(path, format)| copy::like(path, &original(path), format))
}
