//! Reads the state's files while a daemon may be changing them.

use std::fs;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::format::{CONTENTS, ENTRY_LIMIT, FOLDERS, Item, stays_inside};
use crate::os::file;
use crate::os::file::{At, FileError};
use crate::store::files::{StateDir, invalid};

/// A folder is read in a millisecond, and a renewal changes it a few dozen times.
const TRIES: u32 = 200;
const PAUSE: Duration = Duration::from_millis(10);

type Take<'a> = dyn FnMut(&Path, Item) -> Result<(), FileError> + 'a;

/// Each certificate, issuer and account is read as it was at one moment, which a restore treats like a crash.
pub fn each_file(state: &StateDir, take: &mut Take<'_>) -> Result<(), FileError> {
    let files = CONTENTS.into_iter().filter(|name| !FOLDERS.contains(name));
    for name in files.chain(FOLDERS) {
        for part in parts(state, name)? {
            for (name, item) in read_unchanged(state, &part)? {
                take(&name, item)?;
            }
        }
    }
    Ok(())
}

/// What `name` consists of: the entries of a folder, or else itself. It may be a symlink to a volume.
pub fn parts(state: &StateDir, name: &str) -> Result<Vec<PathBuf>, FileError> {
    let path = state.path().join(name);
    match followed(&path)? {
        Some(found) if found.is_dir() => {
            let is_part = |part: &PathBuf| {
                let part = part.to_string_lossy();
                !["lost+found", ".restore"].contains(&&*part) && !part.starts_with(".replaced-")
            };
            Ok(list(&path)?
                .into_iter()
                .filter(is_part)
                .map(|part| Path::new(name).join(part))
                .collect())
        }
        found => Ok(found.map(|_| name.into()).into_iter().collect()),
    }
}

/// Whether there is any file or link in this part.
pub fn has_files(state: &StateDir, part: &Path) -> Result<bool, FileError> {
    Ok(!survey(state, part)?.is_empty())
}

#[derive(PartialEq)]
enum Seen {
    File {
        mode: u32,
        version: (u64, u64, i64, i64),
    },
    Link(PathBuf),
}

fn read_unchanged(state: &StateDir, part: &Path) -> Result<Vec<(PathBuf, Item)>, FileError> {
    for _ in 0..TRIES {
        let before = survey(state, part)?;
        let items = before.iter().map(|(name, seen)| match seen {
            Seen::File { mode, .. } => Ok((
                name.clone(),
                Item::File {
                    bytes: file::read(&state.path().join(name), ENTRY_LIMIT)?,
                    mode: *mode,
                },
            )),
            Seen::Link(target) => Ok((name.clone(), Item::Link(target.clone()))),
        });
        // A single file is replaced in one step, so any version of it will do.
        let is_single = matches!(&before[..], [(name, _)] if name == part);
        match file::if_present(items.collect())? {
            Some(items) if is_single || survey(state, part)? == before => return Ok(items),
            _ => std::thread::sleep(PAUSE),
        }
    }
    Err(invalid(
        "back up",
        &state.path().join(part),
        "it keeps changing; try again",
    ))
}

/// Every file and link at or under `part`, in order.
fn survey(state: &StateDir, part: &Path) -> Result<Vec<(PathBuf, Seen)>, FileError> {
    let (mut seen, mut pending) = (Vec::new(), vec![part.to_owned()]);
    while let Some(name) = pending.pop() {
        let path = state.path().join(&name);
        let Some(mut found) = file::if_present(fs::symlink_metadata(&path).at("read", &path))?
        else {
            continue;
        };
        if found.is_symlink() {
            let Some(target) = file::if_present(fs::read_link(&path).at("read", &path))? else {
                continue;
            };
            if name != part && stays_inside(&target) {
                seen.push((name, Seen::Link(target)));
                continue;
            }
            // A part may lie on a volume, and so may a key. Any other link to a folder is not ours.
            let behind = if name == part {
                followed(&path)?
            } else {
                path.metadata().ok().filter(Metadata::is_file)
            };
            let Some(behind) = behind else { continue };
            found = behind;
        }
        if found.is_dir() {
            pending.extend(
                list(&path)?
                    .into_iter()
                    .filter(|it| it != "lost+found")
                    .map(|it| name.join(it))
                    .rev(),
            );
        } else if found.is_file() {
            let version = (found.ino(), found.len(), found.ctime(), found.ctime_nsec());
            seen.push((
                name,
                Seen::File {
                    mode: found.mode() & 0o777,
                    version,
                },
            ));
        }
    }
    Ok(seen)
}

/// A link that leads nowhere is an error: a backup without what is behind it would look complete.
fn followed(path: &Path) -> Result<Option<Metadata>, FileError> {
    match file::if_present(path.metadata().at("read", path))? {
        None if path.is_symlink() => Err(invalid(
            "read",
            path,
            "it is a symlink to something that does not exist; mount its volume, or delete it",
        )),
        found => Ok(found),
    }
}

fn list(folder: &Path) -> Result<Vec<PathBuf>, FileError> {
    let names = fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.file_name().into())).collect());
    let mut names: Vec<PathBuf> = file::if_present(names.at("list", folder))?.unwrap_or_default();
    names.sort();
    Ok(names)
}
