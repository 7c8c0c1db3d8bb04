//! The config's files as they are now, and the places where a change to them would show.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use crate::config::{conf_d, is_config_file, limits};

/// As many links as Linux follows in one path.
const LINKS: usize = 40;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Survey {
    /// Differs when a file that would be read has come, gone, or been changed or replaced.
    pub files: u64,
    /// Of those files, since 1970.
    pub last_change: Duration,
    pub places: BTreeSet<Place>,
}

/// Things are watched themselves, not through their folder, so that a busy `/etc` or `/tmp` wakes nobody.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// No link lies before its last part.
    pub path: PathBuf,
    pub role: Role,
    /// A watch stays with the inode, so a place that was replaced needs a new one.
    inode: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// A folder on the way, which may be moved away.
    Passage,
    /// A file or a link.
    Entry,
    /// `conf.d/` itself.
    Listing,
    /// A folder where this name is missing.
    Awaiting(OsString),
}

impl Survey {
    pub fn take(config: &Path) -> Self {
        let mut survey = Self::default();
        let config = std::path::absolute(config).unwrap_or_else(|_| config.to_owned());
        survey.trace("/".into(), &config, &mut 0);
        survey.count(&config);

        let folder = conf_d(&config);
        let resolved = survey
            .trace("/".into(), &folder, &mut 0)
            .filter(|resolved| resolved.is_dir());
        if let Some(resolved) = &resolved {
            survey.mark(resolved, Role::Listing);
        }
        let (Some(resolved), Ok(entries)) = (resolved, fs::read_dir(&folder)) else {
            // Unlike an absent one, a `conf.d` that cannot be listed is a problem to report.
            if fs::symlink_metadata(&folder).is_ok() {
                survey.count(&folder);
            }
            return survey;
        };
        for entry in entries
            .flatten()
            .filter(|entry| is_config_file(&entry.file_name()))
            .take(limits::FILES + 1)
        {
            if entry.file_type().is_ok_and(|kind| kind.is_symlink())
                && let Ok(target) = fs::read_link(entry.path())
            {
                survey.trace(resolved.clone(), &target, &mut 1);
            }
            survey.count(&entry.path());
        }
        survey
    }

    /// Resolves `path` as the kernel would from the folder `at`, and marks each step.
    fn trace(&mut self, mut at: PathBuf, path: &Path, links: &mut usize) -> Option<PathBuf> {
        for component in path.components() {
            let name = match component {
                Component::Normal(name) => name,
                Component::RootDir => {
                    at = "/".into();
                    continue;
                }
                Component::ParentDir => {
                    at.pop();
                    continue;
                }
                Component::CurDir | Component::Prefix(_) => continue,
            };
            let next = at.join(name);
            let Ok(found) = fs::symlink_metadata(&next) else {
                self.mark(&at, Role::Awaiting(name.into()));
                return None;
            };
            let role = if found.is_dir() {
                Role::Passage
            } else {
                Role::Entry
            };
            self.places.insert(Place {
                path: next.clone(),
                role,
                inode: found.ino(),
            });
            at = if found.is_symlink() {
                *links += 1;
                let target = fs::read_link(&next).ok().filter(|_| *links <= LINKS)?;
                self.trace(at, &target, links)?
            } else {
                next
            };
        }
        Some(at)
    }

    fn mark(&mut self, path: &Path, role: Role) {
        let inode = fs::symlink_metadata(path).map_or(0, |found| found.ino());
        self.places.insert(Place {
            path: path.into(),
            role,
            inode,
        });
    }

    /// A sum, as the order of a folder's entries means nothing.
    fn count(&mut self, file: &Path) {
        let mut hasher = DefaultHasher::new();
        file.hash(&mut hasher);
        // Unlike the time of modification, the time of change cannot be set back, as `rsync -t` does.
        let stamp = fs::metadata(file)
            .map_err(|error| error.kind())
            .map(|found| {
                let changed = Duration::new(
                    found.ctime().try_into().unwrap_or(0),
                    found.ctime_nsec().try_into().unwrap_or(0),
                );
                self.last_change = self.last_change.max(changed);
                (found.dev(), found.ino(), found.size(), changed)
            });
        stamp.hash(&mut hasher);
        self.files = self.files.wrapping_add(hasher.finish());
    }
}
