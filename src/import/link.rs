//! Takes over an old client's paths, and hands them back. Both can be repeated after a crash.
//!
//! A linked path holds a real file, which an output of `[link.NAME]` keeps up to date, and its original lies beside it.
//! Earlier releases put a symlink into the state directory there; those are understood too.

use std::fs;
use std::path::{Path, PathBuf};

use super::copy;
use super::copy::LIMIT;
use super::tree::{Entry, Layout, Part};
use crate::config::{Format, Output};
use crate::delivery::output;
use crate::delivery::output::Material;
use crate::model::Problem;
use crate::os::file;
use crate::os::file::At;
use crate::pki::{Chain, Key};

/// Added to the name of an original while its path is ours.
pub const KEPT: &str = "before-certkeeper";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Undone {
    /// The originals were still current.
    Restored,
    /// The old client now has the pair that certkeeper got since.
    HandedBack,
}

/// Where the old client's own content for `path` is.
pub fn original(path: &Path) -> PathBuf {
    Some(kept(path))
        .filter(|kept| exists(kept))
        .unwrap_or_else(|| path.into())
}

pub fn kept(path: &Path) -> PathBuf {
    path.with_added_extension(KEPT)
}

/// The folder of ours that the entry's paths are symlinks into, if any is.
pub fn linked_to(entry: &Entry) -> Option<PathBuf> {
    let is_ours = |to: &PathBuf| {
        to.is_absolute()
            && to
                .ancestors()
                .nth(2)
                .is_some_and(|up| up.ends_with("certs"))
    };
    let targets = entry
        .files
        .iter()
        .filter(|(path, _)| exists(&kept(path)))
        .filter_map(|(it, _)| it.read_link().ok());
    Some(targets.into_iter().find(is_ours)?.parent()?.to_owned())
}

pub fn is_linked(entry: &Entry) -> bool {
    paths(entry)
        .map(|(path, _)| path)
        .chain(settings(entry))
        .any(|path| exists(&kept(path)))
}

/// The files and kept originals that [`link`] makes.
pub fn created_paths(entry: &Entry) -> Vec<PathBuf> {
    let files = paths(entry).flat_map(|(path, _)| [path.to_owned(), kept(path)]);
    files.chain(settings(entry).map(kept)).collect()
}

/// The outputs that keep the entry's paths up to date.
pub(super) fn outputs(entry: &Entry) -> impl Iterator<Item = Output> {
    paths(entry).map(|(path, format)| copy::like(path, &original(path), format))
}

/// Why the entry cannot be linked to `ours`, the certificate's folder under `certs/`.
pub fn check(entry: &Entry, ours: &Path) -> Result<(), Problem> {
    let (_, chain) = current_pair(ours)?;
    let now = crate::os::now();
    if chain.leaf().not_after < now
        && entry
            .found
            .as_ref()
            .is_ok_and(|old| old.chain.leaf().not_after > now)
    {
        return Err("certkeeper's certificate has expired and the old one has not; run `certkeeper renew` first".into());
    }
    if let Some(other) = linked_to(entry).filter(|other| other != ours) {
        return Err(Problem::from(format!(
            "its paths already lead to {}; run the import with --undo first",
            other.display()
        )));
    }
    match settings(entry).filter(|path| exists(path) && exists(&kept(path))) {
        Some(path) => Err(Problem::from(format!(
            "{} is in the way; move it elsewhere",
            kept(path).display()
        ))),
        None => Ok(()),
    }
}

/// Keeps the originals, makes each path a real file, and has the old client skip the certificate.
pub fn link(entry: &Entry, ours: &Path) -> Result<(), Problem> {
    check(entry, ours)?;
    keep_originals(entry)?;
    for (path, format) in paths(entry).filter(|(path, _)| path.is_symlink()) {
        // A link that leads nowhere is left to the output.
        if let Ok(bytes) = file::read(path, LIMIT) {
            write(
                &Output {
                    in_place: false,
                    ..copy::like(path, &kept(path), format)
                },
                &bytes,
            )?;
        }
    }
    paths(entry).try_for_each(|(path, _)| copy::share_acl(&kept(path), path))?;
    if let Some(path) = settings(entry).filter(|path| exists(path)) {
        file::rename(path, &kept(path)).and_then(|()| file::sync_parent(path))?;
    }
    Ok(())
}

/// The paths themselves stay, so that none is ever missing for a server that starts.
pub fn keep_originals(entry: &Entry) -> Result<(), Problem> {
    for (path, format) in paths(entry).filter(|(path, _)| !exists(&kept(path))) {
        match path.read_link() {
            Ok(target) => file::link(&target, &kept(path)).and_then(|_| file::sync_parent(path))?,
            Err(_) => write(
                &Output {
                    in_place: false,
                    ..copy::like(&kept(path), path, format)
                },
                &output::read(path)?,
            )?,
        }
    }
    Ok(())
}

/// `None` if nothing was linked.
pub fn undo(entry: &Entry) -> Result<Option<Undone>, Problem> {
    undo_from(entry, linked_to(entry).as_deref())
}

/// Without `ours`, or once that is removed, the pair at the paths is the one to hand back.
pub fn undo_from(entry: &Entry, ours: Option<&Path>) -> Result<Option<Undone>, Problem> {
    if !is_linked(entry) {
        return Ok(None);
    }
    let linked: Vec<_> = paths(entry)
        .filter(|(path, _)| exists(&kept(path)))
        .collect();
    let is_news = |(_, chain): &(Key, Chain)| {
        let is_older = entry
            .found
            .as_ref()
            .is_ok_and(|old| old.chain.leaf().not_before > chain.leaf().not_before);
        let mut pem = linked.iter().filter(|(_, format)| format.is_half());
        !is_older && pem.any(|(path, format)| !copy::holds(&kept(path), *format, chain))
    };
    let pair = ours
        .and_then(|ours| current_pair(ours).ok())
        .or_else(|| pair_in_place(entry))
        .filter(is_news);
    let material = pair.map(|(key, chain)| Material::of(key, chain));
    if let (Some(material), Layout::Archive(archive)) = (&material, &entry.layout) {
        add_to_archive(entry, archive, material)?;
    }
    for (path, format) in linked.into_iter().rev() {
        let (kept, like) = (kept(path), copy::like(path, &kept(path), format));
        let like = Output {
            in_place: like.in_place && !path.is_symlink(),
            ..like
        };
        match &material {
            _ if kept.is_symlink()
                && (material.is_none() || matches!(entry.layout, Layout::Archive(_))) =>
            {
                file::rename(&kept, path)?
            }
            None => write(&like, &output::read(&kept)?)?,
            Some(_) if !format.is_half() => {}
            Some(material) => write(&like, &output::render(&like, material)?)?,
        }
        file::remove(&kept).and_then(|_| file::sync_parent(path))?;
    }
    if let Some(path) = settings(entry).filter(|path| !exists(path) && exists(&kept(path))) {
        file::rename(&kept(path), path).and_then(|()| file::sync_parent(path))?;
    }
    Ok(Some(if material.is_some() {
        Undone::HandedBack
    } else {
        Undone::Restored
    }))
}

/// The key and chain in a folder under `certs/`, both of one revision.
pub fn current_pair(ours: &Path) -> Result<(Key, Chain), Problem> {
    let current = ours.join("current");
    let revision = current.canonicalize().at("read", &current)?;
    let read = |part: Part| file::read(&revision.join(part.file_name()), LIMIT);
    matching(&read(Part::Key)?, &read(Part::Fullchain)?)
        .ok_or_else(|| {
            format!(
                "{} holds no matching key and certificate; run `certkeeper renew` first",
                revision.display()
            )
        })
        .map_err(Problem::from)
}

fn pair_in_place(entry: &Entry) -> Option<(Key, Chain)> {
    let read = |part| file::read(entry.path_of(part)?, LIMIT).ok();
    let chain = read(Part::Fullchain)
        .or_else(|| Some([read(Part::Cert)?, read(Part::Chain)?].join(&b'\n')))?;
    matching(&read(Part::Key)?, &chain)
}

fn matching(key: &[u8], chain: &[u8]) -> Option<(Key, Chain)> {
    Key::from_pem(key)
        .ok()
        .zip(Chain::from_pem(chain).ok())
        .filter(|(key, chain)| chain.leaf().matches(key))
}

/// Stores the pair as certbot stores a renewal, and points its own links there.
fn add_to_archive(entry: &Entry, archive: &Path, material: &Material) -> Result<(), Problem> {
    if let Some(all_archives) = archive.parent() {
        file::create_folder(all_archives, 0o700)?;
    }
    file::create_folder(archive, 0o755)?;
    let version = archive_versions(archive)
        .last()
        .map_or(1, |last| last.saturating_add(1));
    let file_name = |part: &Part| format!("{}{version}.pem", part.stem());
    for (path, part) in &entry.files {
        let (new, model) = (archive.join(file_name(part)), original(path));
        let like = Output {
            in_place: false,
            ..copy::like(&new, &model, part.format())
        };
        write(&like, &output::render(&like, material)?)?;
        copy::share_acl(&model, &new)?;
    }
    let relative = Path::new("../../archive").join(archive.file_name().unwrap_or_default());
    for (path, part) in &entry.files {
        let is_in_reach =
            path.with_file_name(&relative).canonicalize().ok() == archive.canonicalize().ok();
        file::link(
            &(if is_in_reach { &relative } else { archive }).join(file_name(part)),
            &original(path),
        )?;
    }
    Ok(())
}

/// The numbers in the names of the files in one of certbot's archive folders, lowest first.
pub(super) fn archive_versions(archive: &Path) -> Vec<u64> {
    let number = |name: &str| {
        name.strip_suffix(".pem")?
            .trim_start_matches(char::is_alphabetic)
            .parse()
            .ok()
    };
    let entries = fs::read_dir(archive).into_iter().flatten().flatten();
    let versions: std::collections::BTreeSet<u64> = entries
        .filter_map(|entry| number(entry.file_name().to_str()?))
        .collect();
    versions.into_iter().collect()
}

fn write(like: &Output, bytes: &[u8]) -> Result<(), Problem> {
    output::stage(like, bytes)?.commit()
}

/// The files that the old client renews in its folder.
fn paths(entry: &Entry) -> impl Iterator<Item = (&Path, Format)> {
    let files = entry
        .files
        .iter()
        .map(|(path, part)| (path.as_path(), part.format()));
    let bundles = entry
        .bundles()
        .iter()
        .map(|bundle| (bundle.path.as_path(), bundle.format));
    files
        .chain(bundles)
        .filter(|(path, _)| exists(path) || exists(&kept(path)))
}

/// Without this file, the old client leaves the certificate alone.
fn settings(entry: &Entry) -> Option<&Path> {
    match &entry.layout {
        Layout::InPlace { settings } => settings.as_deref(),
        Layout::Archive(_) => Some(&entry.source),
    }
}

fn exists(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok()
}
