//! The config's files as they are now, and the places where a change to them would show.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use crate::config::{conf_d, is_config_file, limits};

/// As many links as Linux follows in one path.
const MOST_LINKS: usize = 40;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Scan {
    /// A digest that differs when a file that would be read has come, gone, or been changed or
    /// replaced.
    pub files: u64,
    pub places: BTreeSet<Place>,
}

/// Things are watched themselves, not through their folder, so that a busy `/etc` or `/tmp` wakes
/// nobody.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    /// No link lies before its last part.
    pub path: PathBuf,
    pub role: Role,
    /// A watch stays with the inode, so a place that was replaced needs a new one.
    inode: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    /// A folder on the way, which may be moved away.
    Passage,
    /// A file or a link.
    File,
    /// `conf.d/` itself.
    Listing,
    /// A folder where this name is missing.
    Awaiting(OsString),
}

impl Scan {
    /// It blocks.
    pub(super) fn take(config: &Path) -> Self {
        let config = std::path::absolute(config).unwrap_or_else(|_| config.to_owned());

        let mut scan = Self::default();
        scan.trace("/".into(), &config, &mut 0);
        scan.add_file(&config);

        // Unlike an absent one, a `conf.d` that cannot be listed is a problem to report.
        let folder = conf_d(&config);
        if scan.add_folder(&folder).is_none() && fs::symlink_metadata(&folder).is_ok() {
            scan.add_file(&folder);
        }
        scan
    }

    /// `None` if the folder cannot be listed.
    fn add_folder(&mut self, folder: &Path) -> Option<()> {
        let resolved = self.trace("/".into(), folder, &mut 0)?;
        if !resolved.is_dir() {
            return None;
        }
        self.add_place(&resolved, Role::Listing);

        // One more than the limit, so that going over it is a change too.
        let entries = fs::read_dir(folder)
            .ok()?
            .flatten()
            .filter(|entry| is_config_file(&entry.file_name()))
            .take(limits::FILES + 1);
        for entry in entries {
            if entry.file_type().is_ok_and(|kind| kind.is_symlink())
                && let Ok(target) = fs::read_link(entry.path())
            {
                self.trace(resolved.clone(), &target, &mut 1);
            }
            self.add_file(&entry.path());
        }
        Some(())
    }

    /// Resolves `path` as the kernel would from the folder `at`, and adds each step as a place.
    /// `links` counts the links that have been followed.
    fn trace(&mut self, mut at: PathBuf, path: &Path, links: &mut usize) -> Option<PathBuf> {
        for component in path.components() {
            match component {
                Component::Normal(name) => at = self.step(at, name, links)?,
                Component::RootDir => at = "/".into(),
                Component::ParentDir => {
                    at.pop();
                }
                Component::CurDir | Component::Prefix(_) => {}
            }
        }
        Some(at)
    }

    fn step(&mut self, at: PathBuf, name: &OsStr, links: &mut usize) -> Option<PathBuf> {
        let next = at.join(name);
        let Ok(metadata) = fs::symlink_metadata(&next) else {
            self.add_place(&at, Role::Awaiting(name.into()));
            return None;
        };

        let role = if metadata.is_dir() {
            Role::Passage
        } else {
            Role::File
        };
        self.places.insert(Place {
            path: next.clone(),
            role,
            inode: Some(metadata.ino()),
        });
        if !metadata.is_symlink() {
            return Some(next);
        }

        *links += 1;
        if *links > MOST_LINKS {
            return None;
        }
        let target = fs::read_link(&next).ok()?;
        self.trace(at, &target, links)
    }

    fn add_place(&mut self, path: &Path, role: Role) {
        let metadata = fs::symlink_metadata(path).ok();
        self.places.insert(Place {
            path: path.into(),
            role,
            inode: metadata.map(|metadata| metadata.ino()),
        });
    }

    fn add_file(&mut self, file: &Path) {
        let mut hasher = DefaultHasher::new();
        file.hash(&mut hasher);
        match fs::metadata(file) {
            Ok(metadata) => {
                // Unlike the time of modification, this cannot be set back, as `rsync -t` does.
                let changed = (metadata.ctime(), metadata.ctime_nsec());
                (metadata.dev(), metadata.ino(), metadata.size(), changed).hash(&mut hasher);
            }
            Err(error) => error.kind().hash(&mut hasher),
        }

        // A sum, since the order of a folder's entries means nothing.
        self.files = self.files.wrapping_add(hasher.finish());
    }
}
