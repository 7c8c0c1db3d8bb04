//! Finding and repairing modes in the state directory that allow too much, as after `chmod -R a+rX`.
//! A mode that is stricter than ours is the operator's choice, and stays.

use std::fs::{Metadata, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use super::compromised::COMPROMISED;
use super::layout::{KEY, LINKED, META};
use super::{Folder, StateDir};
use crate::model::{CertificateName, text};
use crate::os::file;
use crate::os::file::{At, FileError};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WrongMode {
    pub path: PathBuf,
    pub found: u32,
    pub wanted: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Public,
    Private,
    /// Private, but a group may have been given access, by `group` or by a hook.
    CertificateKey,
}

/// What a search has found so far.
#[derive(Default)]
struct Search(Vec<WrongMode>);

impl StateDir {
    /// Of the whole state, as far as the caller may look.
    pub fn wrong_modes(&self) -> Result<Vec<WrongMode>, FileError> {
        self.wrong_modes_outside(|_| false)
    }

    /// Returns what it repaired. `skip` names the certificates whose own installation repairs their folder.
    pub fn repair_modes(
        &self,
        skip: impl Fn(&CertificateName) -> bool,
    ) -> Result<Vec<WrongMode>, FileError> {
        let wrong = self.wrong_modes_outside(skip)?;
        let results: Vec<_> = wrong.iter().map(WrongMode::repair).collect();
        let repaired: Vec<_> = wrong
            .iter()
            .zip(&results)
            .filter(|(_, it)| it.is_ok())
            .map(|(it, _)| it)
            .collect();
        if !repaired.is_empty() {
            let paths = text::some_of(repaired.iter().map(|it| it.path.display()), 5);
            tracing::warn!("other users had too much access to {paths}; repaired the modes");
        }
        results
            .into_iter()
            .collect::<Result<(), _>>()
            .map(|()| wrong)
    }

    fn wrong_modes_outside(
        &self,
        skip: impl Fn(&CertificateName) -> bool,
    ) -> Result<Vec<WrongMode>, FileError> {
        let mut search = Search::default();
        for path in entries(self.path())? {
            let name = path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned();
            match name.as_str() {
                "accounts" => search.tree(&path, |_| Class::Private)?,
                "ca" => search.tree(&path, |path| {
                    match path.extension().is_some_and(|it| it == "key") {
                        true => Class::Private,
                        false => Class::Public,
                    }
                })?,
                "certs" | "format" | "status.json" | super::snapshot::CHANGES => {
                    search.one(&path, Class::Public)?
                }
                "lock" | "control.sock" | "alerts.json" | "created.json" | "store"
                | "store.damaged" => search.one(&path, Class::Private)?,
                _ if ["store-format-", "replaced-"]
                    .iter()
                    .any(|prefix| name.starts_with(prefix)) =>
                {
                    search.one(&path, Class::Private)?
                }
                _ => {}
            }
        }
        for name in self.folders()?.iter().filter(|name| !skip(name)) {
            search.0.extend(self.folder(name).wrong_modes()?);
        }
        Ok(search.0)
    }
}

impl Folder {
    pub(super) fn wrong_modes(&self) -> Result<Vec<WrongMode>, FileError> {
        let mut search = Search::default();
        search.one(self.path(), Class::Public)?;
        for folder in self
            .revisions()?
            .into_iter()
            .map(|revision| self.revision(revision))
        {
            search.one(&folder, Class::Public)?;
            for name in LINKED.into_iter().chain([META]) {
                search.one(
                    &folder.join(name),
                    if name == KEY {
                        Class::CertificateKey
                    } else {
                        Class::Public
                    },
                )?;
            }
        }
        search.one(&self.path().join(COMPROMISED), Class::Public)?;
        search.one(&self.ledger_file(), Class::Private)?;
        search.tree(&self.adopted(), |_| Class::Private)?;

        // A pending revision that has its `meta.json` is opened to all just before its rename.
        let mut pending = Search::default();
        pending.tree(&self.next(), |_| Class::Private)?;
        if !self.next().join(META).exists() && self.next().exists() {
            pending.0.retain(|wrong| {
                wrong.path.ends_with(KEY) || !LINKED.iter().any(|it| wrong.path.ends_with(it))
            });
            search.0.extend(pending.0);
        }
        Ok(search.0)
    }
}

impl WrongMode {
    /// Whether it lets others read what only the state's user should.
    pub fn exposes_secret(&self) -> bool {
        self.found & !self.wanted & 0o044 != 0
    }

    pub(super) fn repair(&self) -> Result<(), FileError> {
        let repaired = fs::set_permissions(&self.path, Permissions::from_mode(self.wanted));
        file::if_present(repaired.at("set the mode of", &self.path)).map(drop)
    }
}

impl fmt::Display for WrongMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} has mode {:04o} instead of {:04o}",
            self.path.display(),
            self.found,
            self.wanted
        )
    }
}

impl Search {
    fn one(&mut self, path: &Path, class: Class) -> Result<(), FileError> {
        let Some(found) = if_visible(fs::symlink_metadata(path).at("read", path))? else {
            return Ok(());
        };
        let (mode, wanted) = (
            found.mode() & 0o7777,
            found.mode() & allowed_bits(path, &found, class),
        );
        if !found.is_symlink() && mode != wanted {
            self.0.push(WrongMode {
                path: path.to_owned(),
                found: mode,
                wanted,
            });
        }
        Ok(())
    }

    /// Links are not followed.
    fn tree(&mut self, top: &Path, class: impl Fn(&Path) -> Class) -> Result<(), FileError> {
        let mut pending = vec![top.to_owned()];
        while let Some(path) = pending.pop() {
            self.one(&path, class(&path))?;
            if fs::symlink_metadata(&path).is_ok_and(|found| found.is_dir()) {
                pending.extend(entries(&path)?);
            }
        }
        Ok(())
    }
}

fn allowed_bits(path: &Path, found: &Metadata, class: Class) -> u32 {
    let has_own_group = || {
        path.parent()
            .and_then(|it| it.metadata().ok())
            .is_some_and(|it| it.gid() != found.gid())
    };
    match class {
        // The set-group-ID bit of a folder gives nobody access.
        Class::Public if found.is_dir() => 0o7755,
        _ if found.is_dir() => 0o7700,
        Class::Public => 0o644,
        // On a key that is open to all, the group's bit was only meant if the group was chosen too.
        Class::CertificateKey if found.mode() & 0o007 == 0 || has_own_group() => 0o640,
        Class::CertificateKey | Class::Private => 0o600,
    }
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>, FileError> {
    let entries = if_visible(fs::read_dir(folder).at("list", folder))?;
    Ok(entries
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect())
}

fn if_visible<T>(result: Result<T, FileError>) -> Result<Option<T>, FileError> {
    match result {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(None),
        result => file::if_present(result),
    }
}
