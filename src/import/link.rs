//! Points an old client's paths at our files, and hands them back. Both can be repeated after a crash.

use std::fs;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use super::tree::{Entry, Layout, Part};
use crate::host::file::{self, Access, At, FileError};
use crate::pki::{self, Chain, Key};

/// Added to the name of an original while its path is ours.
pub const KEPT: &str = "before-certkeeper";

/// As large as a chain may be.
const LIMIT: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Undone {
    /// The originals were still current.
    Restored,
    /// The old client now has the pair that certkeeper got since.
    HandedBack,
}

/// Where the old client's own content for `path` is.
pub fn original(path: &Path) -> PathBuf {
    if is_linked(path) { kept(path) } else { path.to_owned() }
}

pub fn kept(path: &Path) -> PathBuf {
    path.with_added_extension(KEPT)
}

/// The folder of ours that the entry's paths lead to, if any does.
pub fn linked_to(entry: &Entry) -> Option<PathBuf> {
    let (path, _) = entry.files.iter().find(|(path, _)| is_linked(path))?;
    Some(fs::read_link(path).ok()?.parent()?.to_owned())
}

/// The links and kept originals that [`link`] makes.
pub fn created_paths(entry: &Entry) -> Vec<PathBuf> {
    let links = present(entry).flat_map(|(path, _)| [path.clone(), kept(path)]);
    links.chain(settings(entry).map(|path| kept(path))).collect()
}

/// `ours` is the certificate's folder under `certs/`.
pub fn link(entry: &Entry, ours: &Path) -> Result<(), String> {
    let (_, chain) = current_pair(ours)?;
    let now = crate::host::now();
    if chain.leaf().not_after < now && entry.found.as_ref().is_ok_and(|old| old.chain.leaf().not_after > now) {
        return Err("certkeeper's certificate has expired and the old one has not; run `certkeeper renew` first".into());
    }
    if let Some(other) = linked_to(entry).filter(|other| other != ours) {
        return Err(format!("its paths already lead to {}; run the import with --undo first", other.display()));
    }
    let files: Vec<_> = present(entry).filter(|(path, _)| !is_linked(path)).collect();
    let originals = files.iter().map(|(path, _)| path).chain(settings(entry).filter(|path| exists(path)));
    if let Some(path) = originals.into_iter().find(|path| exists(&kept(path)) && !is_same_file(path, &kept(path))) {
        return Err(format!("{} is in the way, and may hold a key; move it elsewhere", kept(path).display()));
    }
    replace_paths(entry, &files, ours).map_err(|error| error.to_string())
}

/// `None` if nothing was linked.
pub fn undo(entry: &Entry) -> Result<Option<Undone>, String> {
    let linked: Vec<_> = entry.files.iter().filter(|(path, _)| is_linked(path)).collect();
    let mut undone = settings(entry).filter(|path| !exists(path) && exists(&kept(path))).map(|_| Undone::Restored);
    if let Some(ours) = linked_to(entry) {
        undone = Some(Undone::Restored);
        // Once ours is removed, the originals are all that there is.
        if file::if_present(fs::metadata(ours.join("current")).at("read", &ours)).map_err(|e| e.to_string())?.is_some()
        {
            let (key, chain) = current_pair(&ours)?;
            let is_newer = entry.found.as_ref().is_ok_and(|old| old.chain.leaf().not_before > chain.leaf().not_before);
            if !is_newer && !linked.iter().all(|(path, part)| holds(&kept(path), *part, &key, &chain)) {
                update_originals(entry, &linked, &key, &chain).map_err(|error| error.to_string())?;
                undone = Some(Undone::HandedBack);
            }
        }
    }
    restore_paths(entry).map(|()| undone).map_err(|error| error.to_string())
}

/// The key and chain in a folder under `certs/`, both of one revision.
pub fn current_pair(ours: &Path) -> Result<(Key, Chain), String> {
    let current = ours.join("current");
    let revision = current.canonicalize().at("read", &current).map_err(|error| error.to_string())?;
    let read = |part: Part| file::read(&revision.join(part.file_name()), LIMIT).map_err(|error| error.to_string());
    let (key, chain) = (Key::from_pem(&read(Part::Key)?), Chain::from_pem(&read(Part::Fullchain)?));
    key.ok().zip(chain.ok()).filter(|(key, chain)| chain.leaf().matches(key)).ok_or_else(|| {
        format!("{} holds no matching key and certificate; run `certkeeper renew` first", revision.display())
    })
}

fn replace_paths(entry: &Entry, files: &[&(PathBuf, Part)], ours: &Path) -> Result<(), FileError> {
    // First, or the old client could renew through the links, into our folder.
    if let Some(path) = settings(entry).filter(|path| exists(path)) {
        file::rename(path, &kept(path))?;
    }
    for (path, part) in files {
        // A second name for the original, so that the path is never missing for a server that starts.
        if !exists(&kept(path)) {
            fs::hard_link(path, kept(path)).at("keep the original of", path)?;
            file::sync_parent(path)?;
        }
        file::link(&ours.join(part.file_name()), path)?;
        file::sync_parent(path)?;
    }
    Ok(())
}

fn restore_paths(entry: &Entry) -> Result<(), FileError> {
    for path in entry.files.iter().map(|(path, _)| path).chain(settings(entry)).filter(|path| exists(&kept(path))) {
        if is_same_file(path, &kept(path)) {
            file::remove(&kept(path))?;
        } else if is_linked(path) || !exists(path) {
            file::rename(&kept(path), path)?;
        }
        file::sync_parent(path)?;
    }
    Ok(())
}

/// Stores the pair as the old client would have stored a renewal, while the paths still lead to ours.
fn update_originals(entry: &Entry, linked: &[&(PathBuf, Part)], key: &Key, chain: &Chain) -> Result<(), FileError> {
    let Layout::Archive(archive) = &entry.layout else {
        return linked.iter().try_for_each(|(path, part)| write_like(&kept(path), &kept(path), *part, key, chain));
    };
    if let Some(all_archives) = archive.parent() {
        file::create_folder(all_archives, 0o700)?;
    }
    file::create_folder(archive, 0o755)?;
    let version = archive_versions(archive).last().map_or(1, |last| last.saturating_add(1));
    let file_name = |part: &Part| format!("{}{version}.pem", part.stem());
    for (path, part) in &entry.files {
        write_like(&archive.join(file_name(part)), &original(path), *part, key, chain)?;
    }
    let relative = Path::new("../../archive").join(archive.file_name().unwrap_or_default());
    for (path, part) in &entry.files {
        let is_in_reach = path.with_file_name(&relative).canonicalize().ok() == archive.canonicalize().ok();
        file::link(&(if is_in_reach { &relative } else { archive }).join(file_name(part)), &original(path))?;
    }
    Ok(())
}

/// The numbers in the names of the files in one of certbot's archive folders, lowest first.
pub(super) fn archive_versions(archive: &Path) -> Vec<u64> {
    let number = |name: &str| name.strip_suffix(".pem")?.trim_start_matches(char::is_alphabetic).parse().ok();
    let entries = fs::read_dir(archive).into_iter().flatten().flatten();
    let versions: std::collections::BTreeSet<u64> =
        entries.filter_map(|entry| number(entry.file_name().to_str()?)).collect();
    versions.into_iter().collect()
}

/// With the owner and mode of `model`, so that whoever could read that can read this.
fn write_like(path: &Path, model: &Path, part: Part, key: &Key, chain: &Chain) -> Result<(), FileError> {
    let model = fs::metadata(model).ok();
    let fallback = if part == Part::Key { 0o600 } else { 0o644 };
    let access = Access { mode: model.as_ref().map_or(fallback, |model| model.mode() & 0o777), group: None };
    let temporary = file::temporary_beside(path);
    let new = file::create(&temporary, render(part, key, chain).as_bytes(), Access::PRIVATE)?;
    let owned = model.map_or(Ok(()), |model| fchown(&new, Some(model.uid()), Some(model.gid())));
    let written = owned.and_then(|()| access.apply(&new)).and_then(|()| new.sync_all()).at("write", path);
    written.and_then(|()| file::rename(&temporary, path)).inspect_err(|_| drop(fs::remove_file(&temporary)))?;
    file::sync_parent(path)
}

fn render(part: Part, key: &Key, chain: &Chain) -> String {
    match part {
        Part::Cert => chain.cert_pem(),
        Part::Chain => chain.chain_pem(),
        Part::Fullchain => chain.fullchain_pem(),
        Part::Key => key.to_pem(),
    }
}

/// By content, since clients differ in blank lines and in the form of a key.
fn holds(path: &Path, part: Part, key: &Key, chain: &Chain) -> bool {
    let Ok(bytes) = file::read(path, LIMIT) else { return false };
    match part {
        Part::Key => Key::from_pem(&bytes).is_ok_and(|found| chain.leaf().matches(&found)),
        _ => pki::bundle(&bytes).ok() == pki::bundle(render(part, key, chain).as_bytes()).ok(),
    }
}

fn is_linked(path: &Path) -> bool {
    let is_ours =
        |target: PathBuf| target.is_absolute() && target.ancestors().nth(2).is_some_and(|up| up.ends_with("certs"));
    fs::read_link(path).is_ok_and(is_ours) && exists(&kept(path)) && !is_same_file(path, &kept(path))
}

fn present(entry: &Entry) -> impl Iterator<Item = &(PathBuf, Part)> {
    entry.files.iter().filter(|(path, _)| exists(path))
}

fn settings(entry: &Entry) -> Option<&PathBuf> {
    match &entry.layout {
        Layout::InPlace { settings } => settings.as_ref(),
        Layout::Archive(_) => None,
    }
}

fn exists(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok()
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path| fs::symlink_metadata(path).ok().map(|found| (found.dev(), found.ino()));
    identity(a).is_some_and(|a| Some(a) == identity(b))
}
