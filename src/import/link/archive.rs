//! certbot's `archive/NAME/`, where each renewal adds files with the next number.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::paths::{new_file_like, original};
use crate::delivery::output::{self, Material};
use crate::import::copy;
use crate::import::tree::{Part, TreeEntry};
use crate::model::Problem;
use crate::os::file;

/// Stores the pair as certbot stores a renewal, and points certbot's own links there.
pub fn add_version(entry: &TreeEntry, archive: &Path, material: &Material) -> Result<(), Problem> {
    if let Some(all_archives) = archive.parent() {
        file::create_folder(all_archives, 0o700)?;
    }
    file::create_folder(archive, 0o755)?;

    let version = archive_versions(archive)
        .last()
        .map_or(1, |last| last.saturating_add(1));
    let file_name = |part: &Part| format!("{}{version}.pem", part.stem());
    for (path, part) in &entry.files {
        let model = original(path);
        let new = new_file_like(&archive.join(file_name(part)), &model, part.format());
        output::write(&new, &output::render(&new, material)?)?;
        copy::share_acl(&model, &new.path)?;
    }

    // certbot's links are relative, where that leads to the archive.
    let relative = Path::new("../../archive").join(archive.file_name().unwrap_or_default());
    for (path, part) in &entry.files {
        let reached = path.with_file_name(&relative).canonicalize().ok();
        let folder = if reached == archive.canonicalize().ok() {
            &relative
        } else {
            archive
        };
        file::link(&folder.join(file_name(part)), &original(path))?;
    }
    Ok(())
}

/// The numbers in the names of the archive's files.
pub fn archive_versions(archive: &Path) -> BTreeSet<u64> {
    let Ok(files) = fs::read_dir(archive) else {
        return BTreeSet::new();
    };
    files
        .flatten()
        .filter_map(|file| version_of(file.file_name().to_str()?))
        .collect()
}

/// 12 for `fullchain12.pem`.
fn version_of(file_name: &str) -> Option<u64> {
    let stem = file_name.strip_suffix(".pem")?;
    stem.trim_start_matches(char::is_alphabetic).parse().ok()
}
