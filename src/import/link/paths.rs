//! The old client's paths, and the originals that lie beside them while they are linked.

use std::fs;
use std::path::{Path, PathBuf};

use crate::config::{Format, Output};
use crate::import::copy;
use crate::import::tree::{Layout, TreeEntry};
use crate::os::file::{self, FileError};

/// Added to the name of an original while its path is ours.
pub const KEPT: &str = "before-certkeeper";

/// Whether any of its paths is taken over. After a crash, only some may be.
pub fn is_linked(entry: &TreeEntry) -> bool {
    renewed_files(entry).any(|(path, _)| has_original(path))
        || settings_file(entry).is_some_and(has_original)
}

/// Where the old client's own content for `path` is now.
pub fn original(path: &Path) -> PathBuf {
    if has_original(path) {
        kept(path)
    } else {
        path.to_owned()
    }
}

/// Where the original of `path` lies while the path is ours.
pub fn kept(path: &Path) -> PathBuf {
    path.with_added_extension(KEPT)
}

/// The files that the old client renews in its folder.
pub fn renewed_files(entry: &TreeEntry) -> impl Iterator<Item = (&Path, Format)> {
    let parts = entry
        .files
        .iter()
        .map(|(path, part)| (path.as_path(), part.format()));
    let bundles = entry
        .bundles()
        .iter()
        .map(|bundle| (bundle.path.as_path(), bundle.format));
    parts
        .chain(bundles)
        .filter(|(path, _)| exists(path) || has_original(path))
}

/// Without this file, the old client leaves the certificate alone.
pub fn settings_file(entry: &TreeEntry) -> Option<&Path> {
    match &entry.layout {
        Layout::InPlace { settings } => settings.as_deref(),
        Layout::Archive(_) => Some(&entry.source),
    }
}

/// An output that imitates `model`, and replaces whatever is at `path`.
pub fn new_file_like(path: &Path, model: &Path, format: Format) -> Output {
    Output {
        in_place: false,
        ..copy::like(path, model, format)
    }
}

/// Both paths are in one folder.
pub fn rename_durably(from: &Path, to: &Path) -> Result<(), FileError> {
    file::rename(from, to)?;
    file::sync_parent(to)
}

pub fn has_original(path: &Path) -> bool {
    exists(&kept(path))
}

/// Unlike [`Path::exists`], this counts a link that leads nowhere.
pub fn exists(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok()
}
