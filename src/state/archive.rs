//! Backups: a plain tar of the state's files, the store's neutral export, and last a manifest of digests.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use tar::{EntryType, Header};

use super::{StateDir, invalid, walk};
use crate::host::file::{self, Access, At, FileError};
use crate::model::Fingerprint;
use crate::store::{self, Export, FORMAT, Sled, StoreError};

const EXPORT: &str = "store.json";
const MANIFEST: &str = "manifest.json";
/// What a backup holds of the state directory. The rest is rebuilt.
const CONTENTS: [&str; 6] = ["format", "accounts", "ca", "certs", "created.json", "alerts.json"];
/// Room for the export of 100,000 certificates with their history.
const ENTRY_LIMIT: u64 = 2 << 30;

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    /// Of each entry's mode and content, or a link's target.
    entries: BTreeMap<PathBuf, Fingerprint>,
}

enum Item {
    File { bytes: Vec<u8>, mode: u32 },
    Link(PathBuf),
}

/// Writes the archive and returns how many entries it has. The caller keeps the state from changing meanwhile,
/// and `stood_still` confirms it before the archive takes its place.
pub fn write(
    state: &StateDir,
    export: &Export,
    to: &Path,
    stood_still: impl FnOnce() -> bool,
) -> Result<usize, FileError> {
    let temporary = file::temporary_beside(to);
    let written = write_to(state, export, &temporary).and_then(|count| match stood_still() {
        true => file::rename(&temporary, to).map(|()| count),
        false => Err(invalid("write", to, "the running certkeeper went on before the backup was complete; try again")),
    });
    if written.is_err() {
        let _ = fs::remove_file(&temporary);
    }
    written.and_then(|count| file::sync_parent(to).map(|()| count))
}

/// Reads the whole archive, and refuses one that is damaged, is too new or points outside.
pub fn check(archive: &Path) -> Result<(), FileError> {
    read(archive, |_, _| Ok(())).map(drop)
}

/// Whether restoring would overwrite a key or a certificate.
pub fn is_in_use(state: &StateDir) -> Result<bool, FileError> {
    for name in ["accounts", "ca", "certs"] {
        if !walk(&state.path().join(name))?.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Unpacks beside the state and then swaps the two. Returns the folder that holds what was replaced, if
/// anything was. The caller holds the lock.
pub async fn restore(state: &StateDir, archive: &Path) -> Result<Option<PathBuf>, String> {
    let staging = state.path().join(".restore");
    let staged = stage(archive, &staging).await;
    let swapped = staged.and_then(|()| swap(state, &staging).map_err(|error| error.to_string()));
    let _ = fs::remove_dir_all(&staging);
    swapped
}

fn write_to(state: &StateDir, export: &Export, path: &Path) -> Result<usize, FileError> {
    let mut tar = tar::Builder::new(BufWriter::new(file::create(path, b"", Access::PRIVATE)?));
    let mut manifest = Manifest { format: FORMAT, entries: BTreeMap::new() };
    let mut add = |name: &Path, item: Item| {
        manifest.entries.insert(name.to_owned(), item.fingerprint());
        item.append_to(&mut tar, name).at("write", path)
    };
    for source in CONTENTS.iter().map(|name| walk(&state.path().join(name))).collect::<Result<Vec<_>, _>>()?.concat() {
        let name = source.strip_prefix(state.path()).unwrap_or(&source);
        let found = fs::symlink_metadata(&source).at("read", &source)?;
        if found.is_file() {
            add(name, Item::File { bytes: file::read(&source, ENTRY_LIMIT)?, mode: found.mode() & 0o777 })?;
        } else if let Some(target) = fs::read_link(&source).ok().filter(|target| stays_inside(target)) {
            add(name, Item::Link(target))?;
        }
    }
    add(Path::new(EXPORT), Item::File { bytes: serde_json::to_vec(export).at("write", path)?, mode: 0o600 })?;
    let bytes = serde_json::to_vec(&manifest).at("write", path)?;
    Item::File { bytes, mode: 0o600 }.append_to(&mut tar, Path::new(MANIFEST)).at("write", path)?;
    let file = tar.into_inner().and_then(|writer| writer.into_inner().map_err(io::IntoInnerError::into_error));
    file.and_then(|file| file.sync_all()).at("write", path)?;
    Ok(manifest.entries.len())
}

fn read(archive: &Path, mut take: impl FnMut(&Path, Item) -> Result<(), FileError>) -> Result<Export, FileError> {
    let refuse = |reason: &str| invalid("restore from", archive, format!("{reason}; nothing was changed"));
    let damaged = |_| refuse("it is damaged, or is not a certkeeper backup");
    let mut tar = tar::Archive::new(BufReader::new(File::open(archive).at("read", archive)?));
    let (mut seen, mut manifest, mut export) = (BTreeMap::new(), None::<Manifest>, None::<Export>);
    for entry in tar.entries().map_err(damaged)? {
        let mut entry = entry.map_err(damaged)?;
        let name = entry.path().map_err(damaged)?.into_owned();
        let is_known = CONTENTS.into_iter().chain([EXPORT, MANIFEST]).any(|top| name.starts_with(top));
        let shown = crate::model::text::one_line(&name.to_string_lossy(), 200);
        let outside = || refuse(&format!("its entry \"{shown}\" points outside the state directory"));
        let item = match entry.header().entry_type() {
            _ if !is_known || !stays_inside(&name) => return Err(outside()),
            EntryType::Regular if entry.size() <= ENTRY_LIMIT => {
                let (mut bytes, mode) = (Vec::new(), entry.header().mode().map_err(damaged)? & 0o777);
                entry.read_to_end(&mut bytes).map_err(damaged)?;
                Item::File { bytes, mode }
            }
            EntryType::Symlink => Item::Link(
                entry.link_name().map_err(damaged)?.filter(|it| stays_inside(it)).ok_or_else(outside)?.into_owned(),
            ),
            _ => return Err(refuse(&format!("its entry \"{shown}\" is not one that a backup holds"))),
        };
        if !name.starts_with(MANIFEST) {
            seen.insert(name.clone(), item.fingerprint());
        }
        match (name.to_str(), item) {
            (Some(MANIFEST), Item::File { bytes, .. }) => manifest = serde_json::from_slice(&bytes).ok(),
            (Some(EXPORT), Item::File { bytes, .. }) => export = serde_json::from_slice(&bytes).ok(),
            (_, item) => take(&name, item)?,
        }
    }
    match (manifest, export) {
        (Some(Manifest { format, .. }), _) if format > FORMAT => {
            Err(refuse(&StoreError::Newer { found: format }.to_string()))
        }
        (Some(manifest), Some(export)) if manifest.entries == seen => Ok(export),
        _ => Err(refuse("it is damaged or cut short: its contents do not match its manifest")),
    }
}

async fn stage(archive: &Path, staging: &Path) -> Result<(), String> {
    let _ = fs::remove_dir_all(staging);
    let unpack = |name: &Path, item: Item| {
        let path = staging.join(name);
        let is_private =
            |folder: &Path| folder.starts_with("accounts") || folder.ends_with(".next") || folder.ends_with("adopted");
        for folder in name.ancestors().skip(1).collect::<Vec<_>>().into_iter().rev() {
            file::create_folder(&staging.join(folder), if is_private(folder) { 0o700 } else { 0o755 })?;
        }
        match item {
            // A key's group is a number of the other host; the first pass gives it the declared one.
            Item::File { bytes, mode } => {
                file::replace(&path, &bytes, if mode & 0o004 == 0 { Access::PRIVATE } else { Access::PUBLIC })
            }
            Item::Link(target) => file::link(&target, &path).and_then(|_| file::sync_parent(&path)),
        }
    };
    let export = read(archive, unpack).map_err(|error| error.to_string())?;
    let store = Sled::at(&staging.join("store")).map_err(|error| error.to_string())?;
    store::import(&store, &export).await.map_err(|error| error.to_string())
}

/// The old store goes first and the new one comes last, so that whatever a crash leaves is rebuilt from its files.
fn swap(state: &StateDir, staging: &Path) -> Result<Option<PathBuf>, FileError> {
    let replaced = state.path().join(format!("replaced-{}", crate::host::now().millis()));
    let keeps = is_in_use(state)?;
    file::create_folder(&replaced, 0o700)?;
    for name in ["store", "status.json"].into_iter().chain(CONTENTS) {
        file::if_present(file::rename(&state.path().join(name), &replaced.join(name)))?;
    }
    for name in CONTENTS.into_iter().chain(["store"]) {
        file::if_present(file::rename(&staging.join(name), &state.path().join(name)))?;
    }
    file::sync_folder(state.path())?;
    if !keeps {
        fs::remove_dir_all(&replaced).at("delete", &replaced)?;
    }
    Ok(keeps.then_some(replaced))
}

/// With no `..` and no root in any path or link, nothing can be reached but what lies below.
fn stays_inside(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_)))
}

impl Item {
    fn fingerprint(&self) -> Fingerprint {
        match self {
            Self::File { bytes, mode } => Fingerprint::of_parts([&mode.to_be_bytes()[..], bytes]),
            Self::Link(target) => Fingerprint::of(target.as_os_str().as_encoded_bytes()),
        }
    }

    fn append_to(&self, tar: &mut tar::Builder<impl io::Write>, name: &Path) -> io::Result<()> {
        let mut header = Header::new_gnu();
        header.set_mtime(crate::host::now().seconds().unsigned_abs());
        header.set_uid(0);
        header.set_gid(0);
        match self {
            Self::File { bytes, mode } => {
                header.set_mode(*mode);
                header.set_size(bytes.len() as u64);
                tar.append_data(&mut header, name, bytes.as_slice())
            }
            Self::Link(target) => {
                header.set_entry_type(EntryType::Symlink);
                header.set_mode(0o777);
                header.set_size(0);
                tar.append_link(&mut header, name, target)
            }
        }
    }
}
