//! Copying a retired certificate's folder for the section that takes it over. Each file is copied
//! as it is, with what a hook or the operator has done to it. It can be cut off, and repeated.

use std::fs;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use crate::model::{Attempt, Revision};
use crate::os::file;
use crate::os::file::{Access, At, FileError};
use crate::store::files::layout::{CURRENT, Folder, KEY, LINKED, META, NEXT_KEY, NEXT_PLACEHOLDER};
use crate::store::files::obstacles::{self, read_if_present};

impl Folder {
    /// Whether `other` has each of this folder's certificates under the same number.
    pub fn is_part_of(&self, other: &Self) -> Result<bool, FileError> {
        for revision in self.revisions()? {
            let chain = |folder: &Self| {
                let stored = folder.load_public(revision);
                stored.map(|stored| stored.map(|stored| stored.chain))
            };
            if revision != Revision::PLACEHOLDER && chain(self)? != chain(other)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether nobody else has used the number of one of `other`'s revisions as a name here.
    pub fn has_room_for(&self, other: &Self) -> Result<bool, FileError> {
        let own = self.revisions()?;
        let is_free = |revision: &Revision| {
            own.contains(revision) || self.revision(*revision).symlink_metadata().is_err()
        };
        Ok(other.revisions()?.iter().all(is_free))
    }

    /// The key goes first, so that a crash never leaves the order without it.
    pub fn copy_order_from(&self, other: &Self, attempt: &Attempt) -> Result<(), FileError> {
        self.begin_without_key()?;
        copy_file(&other.next().join(KEY), &self.next().join(KEY))?;
        file::sync_folder(&self.next())?;
        self.keep_order(attempt)
    }

    /// All but the ledger, an open attempt, and the copies of other people's files.
    pub fn copy_from(&self, other: &Self) -> Result<(), FileError> {
        self.create()?;
        // The newest goes first, so that even a store that is lost now never finds an older one.
        for revision in other.revisions()?.into_iter().rev() {
            self.copy_revision(other, revision)?;
        }

        for name in [NEXT_KEY, CURRENT].into_iter().chain(LINKED) {
            if name == CURRENT && self.links_to_certificate() && !other.links_to_certificate() {
                continue;
            }

            let from = other.path().join(name);
            let to = self.path().join(name);
            match fs::read_link(&from) {
                Ok(target) => drop(obstacles::link(&target, &to)?),
                Err(_) => copy_file(&from, &to)?,
            }
        }
        file::sync_folder(self.path())?;
        self.copy_originals(other)
    }

    /// And not to a placeholder, or nowhere.
    fn links_to_certificate(&self) -> bool {
        let placeholder = Revision::PLACEHOLDER.to_string();
        let target = fs::read_link(self.path().join(CURRENT));
        target.is_ok_and(|target| target != Path::new(&placeholder))
    }

    fn copy_revision(&self, other: &Self, revision: Revision) -> Result<(), FileError> {
        let from = other.revision(revision);
        let place = self.revision(revision);
        let copy_into = |folder: &Path| {
            for name in LINKED.into_iter().chain([META]) {
                copy_file(&from.join(name), &folder.join(name))?;
            }
            file::sync_folder(folder)
        };
        if place.is_dir() {
            return copy_into(&place);
        }

        // Without its `meta.json`, half a revision would look like somebody else's folder.
        let fresh = self.path().join(NEXT_PLACEHOLDER);
        obstacles::clear_for_folder(&fresh)?;
        file::if_present(fs::remove_dir_all(&fresh).at("delete", &fresh))?;
        file::create_folder(&fresh, 0o755)?;
        copy_into(&fresh)?;
        file::rename(&fresh, &place)
    }
}

/// Does nothing if there is no such file. The caller syncs the folder.
fn copy_file(from: &Path, to: &Path) -> Result<(), FileError> {
    match read_if_present(from)? {
        Some(bytes) => write_like(from, to, &bytes),
        None => Ok(()),
    }
}

/// Replaces `path` with a file that has the owner, group and mode of `model`. The caller syncs the
/// folder.
pub(super) fn write_like(model: &Path, path: &Path, bytes: &[u8]) -> Result<(), FileError> {
    let model = fs::metadata(model).at("read", model)?;
    let temporary = file::temporary_beside(path);
    obstacles::clear_for_file(&temporary)?;
    let written = file::create(&temporary, bytes, Access::PRIVATE)?;

    // Whoever may not give a file away keeps it, and the next inspection judges that.
    if fchown(&written, Some(model.uid()), Some(model.gid())).is_ok() {
        let permissions = written.set_permissions(model.permissions());
        permissions.at("set the mode of", path)?;
    }
    written.sync_all().at("write", path)?;

    if !path.is_symlink() {
        obstacles::clear_for_file(path)?;
    }
    file::rename(&temporary, path)
}
