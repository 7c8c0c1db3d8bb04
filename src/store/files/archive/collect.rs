//! Reading the state's files while a daemon may be changing them.
//!
//! A part is one certificate's, issuer's or account's folder, or a file at the top. Its name, like
//! every name here, is relative to the state directory.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io, thread};

use super::format::{CONTENTS, ENTRY_LIMIT, FOLDERS, Item, stays_inside};
use crate::model::Problem;
use crate::os::file;
use crate::os::file::{At, FileError};
use crate::store::files::{StateDir, invalid};

/// A folder is read in a millisecond, and a renewal changes it a few dozen times.
const TRIES: u32 = 200;
const PAUSE: Duration = Duration::from_millis(10);

/// Where a restore unpacks, in the state directory and on each volume.
pub const STAGING: &str = ".restore";
/// How the folder begins in which a restore keeps what it has replaced on a volume.
pub const REPLACED_ON_VOLUME: &str = ".replaced-";

/// A file or link, described well enough to notice any change to it.
#[derive(PartialEq)]
struct Listed {
    name: PathBuf,
    version: Version,
}

#[derive(PartialEq)]
enum Version {
    File {
        mode: u32,
        inode: u64,
        size: u64,
        changed_at: [i64; 2],
    },
    Link(PathBuf),
}

/// Each part is read as it was at one moment, which a restore treats like a crash.
pub fn each_file(
    state: &StateDir,
    mut take: impl FnMut(&Path, &Item) -> Result<(), FileError>,
) -> Result<(), FileError> {
    let files = CONTENTS.into_iter().filter(|name| !FOLDERS.contains(name));
    for top in files.chain(FOLDERS) {
        for part in parts(state, top)? {
            for (name, item) in read_unchanged(state, &part)? {
                take(&name, &item)?;
            }
        }
    }
    Ok(())
}

/// What `top` consists of: the entries of a folder, or else itself. It may be a symlink to a
/// volume.
pub fn parts(state: &StateDir, top: &str) -> Result<Vec<PathBuf>, FileError> {
    let path = state.path().join(top);
    let Some(found) = followed(&path)? else {
        return Ok(Vec::new());
    };
    if !found.is_dir() {
        return Ok(vec![top.into()]);
    }

    let mut names = sorted_names(&path)?;
    names.retain(|name| {
        name != Path::new(STAGING) && !name.to_string_lossy().starts_with(REPLACED_ON_VOLUME)
    });
    Ok(names.iter().map(|name| Path::new(top).join(name)).collect())
}

/// Whether there is any file or link in this part.
pub fn has_files(state: &StateDir, part: &Path) -> Result<bool, FileError> {
    Ok(!list(state, part)?.is_empty())
}

fn read_unchanged(state: &StateDir, part: &Path) -> Result<Vec<(PathBuf, Item)>, FileError> {
    for _ in 0..TRIES {
        let before = list(state, part)?;
        let items = before.iter().map(|listed| listed.read(state)).collect();

        // A single file is replaced in one step, so any version of it will do.
        let is_single = matches!(&before[..], [only] if only.name == part);
        match file::if_present(items)? {
            Some(items) if is_single || list(state, part)? == before => return Ok(items),
            _ => thread::sleep(PAUSE),
        }
    }

    let problem = Problem::new("it keeps changing").with_fix("try again");
    Err(invalid("back up", &state.path().join(part), problem))
}

/// Every file and link at or under `part`, in order.
fn list(state: &StateDir, part: &Path) -> Result<Vec<Listed>, FileError> {
    let mut listed = Vec::new();
    let mut pending = vec![part.to_owned()];
    while let Some(name) = pending.pop() {
        let path = state.path().join(&name);
        let mut found = file::if_present(fs::symlink_metadata(&path).at("read", &path))?;

        // A part may lie on a volume, and so may a key. Any other link to a folder is not ours.
        if found.as_ref().is_some_and(Metadata::is_symlink) {
            found = match file::if_present(fs::read_link(&path).at("read", &path))? {
                None => None,
                Some(_) if name == part => followed(&path)?,
                Some(target) if stays_inside(&target) => {
                    let version = Version::Link(target);
                    listed.push(Listed { name, version });
                    continue;
                }
                Some(_) => path.metadata().ok().filter(Metadata::is_file),
            };
        }

        match found {
            Some(folder) if folder.is_dir() => {
                let children = sorted_names(&path)?.into_iter().rev();
                pending.extend(children.map(|child| name.join(child)));
            }
            Some(file) if file.is_file() => listed.push(Listed::file(name, &file)),
            _ => {}
        }
    }
    Ok(listed)
}

impl Listed {
    fn file(name: PathBuf, found: &Metadata) -> Self {
        let version = Version::File {
            mode: found.mode() & 0o777,
            inode: found.ino(),
            size: found.len(),
            changed_at: [found.ctime(), found.ctime_nsec()],
        };
        Self { name, version }
    }

    fn read(&self, state: &StateDir) -> Result<(PathBuf, Item), FileError> {
        let item = match &self.version {
            Version::File { mode, .. } => Item::File {
                bytes: file::read(&state.path().join(&self.name), ENTRY_LIMIT)?,
                mode: *mode,
            },
            Version::Link(target) => Item::Link(target.clone()),
        };
        Ok((self.name.clone(), item))
    }
}

/// A link that leads nowhere is an error: a backup without what is behind it would look complete.
fn followed(path: &Path) -> Result<Option<Metadata>, FileError> {
    let found = file::if_present(path.metadata().at("read", path))?;
    if found.is_none() && path.is_symlink() {
        let problem = Problem::new("it is a symlink to something that does not exist")
            .with_fix("mount its volume, or delete it");
        return Err(invalid("read", path, problem));
    }
    Ok(found)
}

/// An entry that cannot be read is an error here. A volume's `lost+found` is left out.
fn sorted_names(folder: &Path) -> Result<Vec<PathBuf>, FileError> {
    let read = || -> io::Result<Vec<PathBuf>> {
        let entries = fs::read_dir(folder)?;
        entries.map(|entry| Ok(entry?.file_name().into())).collect()
    };

    let mut names = file::if_present(read().at("list", folder))?.unwrap_or_default();
    names.retain(|name| name != Path::new("lost+found"));
    names.sort();
    Ok(names)
}
