//! Who may read the state's files: sharing keys with a group, and repairing modes that allow too
//! much, as after `chmod -R a+rX`. A mode that is stricter than ours is the operator's choice, and
//! stays.

use std::fs::{File, Metadata, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use super::layout::{
    ACCOUNTS, ALERTS, CA, CERT, CERTS, CHAIN, COMPROMISED, CREATED, FORMAT_FILE, FULLCHAIN, KEY,
    LOCK, META, REVOCATIONS, SOCKET, STORE,
};
use super::{Folder, StateDir, snapshot};
use crate::model::{CertificateName, Revision, text};
use crate::os::file;
use crate::os::file::{Access, At, FileError};

const PERMISSIONS: u32 = 0o7777;
const OTHERS_MAY_READ: u32 = 0o044;
const OTHERS_MAY_ENTER: u32 = 0o011;

const CHAIN_FILES: [&str; 3] = [CERT, CHAIN, FULLCHAIN];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WrongMode {
    pub path: PathBuf,
    pub found: u32,
    pub wanted: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Secrecy {
    Public,
    Private,
    /// Private, but a group may have been given access, by `group` or by a hook.
    CertificateKey,
}

/// The wrong modes that a search has found so far.
#[derive(Default)]
struct Search(Vec<WrongMode>);

impl StateDir {
    /// Of the whole state, as far as the caller may see it.
    pub fn wrong_modes(&self) -> Result<Vec<WrongMode>, FileError> {
        self.wrong_modes_outside(|_| false)
    }

    /// Tries them all, and returns what it repaired or the first error. `skip` names the
    /// certificates whose own installation repairs their folder.
    pub fn repair_modes(
        &self,
        skip: impl Fn(&CertificateName) -> bool,
    ) -> Result<Vec<WrongMode>, FileError> {
        let mut repaired = Vec::new();
        let mut first_error = None;
        for wrong in self.wrong_modes_outside(skip)? {
            match wrong.repair() {
                Ok(()) => repaired.push(wrong),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }

        if !repaired.is_empty() {
            let paths = text::some_of(repaired.iter().map(|wrong| wrong.path.display()), 5);
            tracing::warn!("other users had too much access to {paths}; repaired the modes");
        }
        first_error.map_or(Ok(repaired), Err)
    }

    fn wrong_modes_outside(
        &self,
        skip: impl Fn(&CertificateName) -> bool,
    ) -> Result<Vec<WrongMode>, FileError> {
        let mut search = Search::default();
        for path in visible_entries(self.path())? {
            match &*path.file_name().unwrap_or_default().to_string_lossy() {
                ACCOUNTS => search.tree(&path, |_| Secrecy::Private)?,
                CA => search.tree(&path, secrecy_in_ca)?,
                CERTS | FORMAT_FILE | REVOCATIONS => search.one(&path, Secrecy::Public)?,
                name if snapshot::FILES.contains(&name) => search.one(&path, Secrecy::Public)?,
                name if is_private(name) => search.one(&path, Secrecy::Private)?,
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
        search.one(self.path(), Secrecy::Public)?;
        for revision in self.revisions()? {
            let folder = self.revision(revision);
            search.one(&folder, Secrecy::Public)?;
            for name in CHAIN_FILES {
                search.one(&folder.join(name), Secrecy::Public)?;
            }
            search.one(&folder.join(KEY), Secrecy::CertificateKey)?;
            search.one(&folder.join(META), Secrecy::Public)?;
        }

        search.one(&self.path().join(COMPROMISED), Secrecy::Public)?;
        search.one(&self.ledger_file(), Secrecy::Private)?;
        search.tree(&self.adopted(), |_| Secrecy::Private)?;
        search.0.extend(self.wrong_modes_of_attempt()?);
        Ok(search.0)
    }

    /// Gives every kept key this access, and lets a group's members reach it.
    pub(super) fn share_keys(
        &self,
        revisions: &[Revision],
        access: Access,
    ) -> Result<(), FileError> {
        for revision in revisions {
            let path = self.revision(*revision).join(KEY);
            let found = fs::metadata(&path);
            if found.is_ok_and(|found| found.is_file() && !has_access(&found, access)) {
                File::open(&path)
                    .and_then(|key| access.apply(&key))
                    .at("set the group and mode of", &path)?;
            }
        }
        if access.group.is_none() {
            return Ok(());
        }

        // This folder, `certs`, and the state directory.
        for folder in self.path().ancestors().take(3) {
            let_others_enter(folder)?;
        }
        for revision in revisions {
            let_others_enter(&self.revision(*revision))?;
        }
        Ok(())
    }

    fn wrong_modes_of_attempt(&self) -> Result<Vec<WrongMode>, FileError> {
        let next = self.next();
        let mut search = Search::default();
        search.tree(&next, |_| Secrecy::Private)?;

        // A revision that has its `meta.json` is opened to all just before its rename, which may
        // have happened during the search.
        if next.join(META).exists() || !next.exists() {
            return Ok(Vec::new());
        }
        let is_chain = |path: &Path| CHAIN_FILES.iter().any(|name| path.ends_with(name));
        search.0.retain(|wrong| !is_chain(&wrong.path));
        Ok(search.0)
    }
}

impl WrongMode {
    /// Whether it lets others read what only the state's user should.
    pub fn exposes_secret(&self) -> bool {
        self.found & !self.wanted & OTHERS_MAY_READ != 0
    }

    pub(super) fn repair(&self) -> Result<(), FileError> {
        file::if_present(set_mode(&self.path, self.wanted))?;
        Ok(())
    }
}

impl fmt::Display for WrongMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            path,
            found,
            wanted,
        } = self;
        write!(
            f,
            "{} has mode {found:04o} instead of {wanted:04o}",
            path.display()
        )
    }
}

impl Search {
    fn one(&mut self, path: &Path, secrecy: Secrecy) -> Result<(), FileError> {
        let metadata = if_visible(fs::symlink_metadata(path).at("read", path))?;
        let Some(metadata) = metadata.filter(|metadata| !metadata.is_symlink()) else {
            return Ok(());
        };

        let found = metadata.mode() & PERMISSIONS;
        let wanted = found & allowed_bits(path, &metadata, secrecy);
        if found != wanted {
            let path = path.to_owned();
            self.0.push(WrongMode {
                path,
                found,
                wanted,
            });
        }
        Ok(())
    }

    /// Links are not followed.
    fn tree(&mut self, top: &Path, secrecy: impl Fn(&Path) -> Secrecy) -> Result<(), FileError> {
        let mut pending = vec![top.to_owned()];
        while let Some(path) = pending.pop() {
            self.one(&path, secrecy(&path))?;
            if fs::symlink_metadata(&path).is_ok_and(|found| found.is_dir()) {
                pending.extend(visible_entries(&path)?);
            }
        }
        Ok(())
    }
}

pub(super) fn has_access(found: &Metadata, access: Access) -> bool {
    found.mode() & PERMISSIONS == access.mode
        && access.group.is_none_or(|group| found.gid() == group)
}

fn is_private(name_in_state: &str) -> bool {
    [LOCK, SOCKET, ALERTS, CREATED, STORE, "store.damaged"].contains(&name_in_state)
        || name_in_state.starts_with("store-format-")
        || name_in_state.starts_with("replaced-")
}

fn secrecy_in_ca(path: &Path) -> Secrecy {
    if path.extension().is_some_and(|extension| extension == "key") {
        Secrecy::Private
    } else {
        Secrecy::Public
    }
}

fn allowed_bits(path: &Path, found: &Metadata, secrecy: Secrecy) -> u32 {
    let has_own_group = || {
        let folder = path.parent().and_then(|folder| folder.metadata().ok());
        folder.is_some_and(|folder| folder.gid() != found.gid())
    };

    match secrecy {
        // The set-group-ID bit of a folder gives nobody access.
        Secrecy::Public if found.is_dir() => 0o7755,
        _ if found.is_dir() => 0o7700,
        Secrecy::Public => 0o644,
        // On a key that is open to all, the group's bit was only meant if the group was chosen too.
        Secrecy::CertificateKey if found.mode() & 0o007 == 0 || has_own_group() => 0o640,
        Secrecy::CertificateKey | Secrecy::Private => 0o600,
    }
}

fn let_others_enter(folder: &Path) -> Result<(), FileError> {
    let mode = fs::metadata(folder).at("read", folder)?.mode();
    if mode & OTHERS_MAY_ENTER != OTHERS_MAY_ENTER {
        set_mode(folder, mode | OTHERS_MAY_ENTER)?;
    }
    Ok(())
}

fn set_mode(path: &Path, mode: u32) -> Result<(), FileError> {
    fs::set_permissions(path, Permissions::from_mode(mode)).at("set the mode of", path)
}

fn visible_entries(folder: &Path) -> Result<Vec<PathBuf>, FileError> {
    let names = if_visible(super::names_in(folder))?.into_iter().flatten();
    Ok(names.map(|name| folder.join(name)).collect())
}

fn if_visible<T>(result: Result<T, FileError>) -> Result<Option<T>, FileError> {
    match result {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(None),
        result => file::if_present(result),
    }
}
