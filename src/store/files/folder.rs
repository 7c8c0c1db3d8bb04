//! The only ways in which a certificate's folder changes.

use std::fs;
use std::fs::{File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::layout::{Folder, KEPT_REVISIONS, KEY, LINKED, META, ORDER};
use super::revision::{contents, read_key};
use super::{invalid, obstacles, read_if_present, read_json, write_json};
use crate::model::{Attempt, Issued, Revision};
use crate::os::file::{Access, At, FileError};
use crate::os::{crash, file};
use crate::pki::{Chain, Key};

impl Folder {
    pub(super) fn new(path: PathBuf) -> Self {
        Self(path)
    }

    /// The chain that is in use, if it can be read.
    pub fn installed_chain(&self) -> Option<Chain> {
        Chain::from_pem(&file::read(&self.path().join("fullchain.pem"), 1 << 20).ok()?).ok()
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Puts the key for the next revision on disk, in place of whatever an earlier attempt left.
    pub fn begin(&self, key: &Key) -> Result<(), FileError> {
        self.begin_without_key()?;
        obstacles::replace(
            &self.next().join(KEY),
            key.to_pem().as_bytes(),
            Access::PRIVATE,
        )
    }

    pub fn begin_without_key(&self) -> Result<(), FileError> {
        let next = self.next();
        self.create()?;
        obstacles::clear_for_folder(&next)?;
        file::create_folder(&next, 0o700)?;
        obstacles::remove(&next.join(ORDER))?;
        obstacles::remove(&next.join(KEY)).map(drop)
    }

    /// Keeps the order's URL beside its key, so that a lost store does not lose the order.
    pub fn keep_order(&self, attempt: &Attempt) -> Result<(), FileError> {
        write_json(&self.next().join(ORDER), attempt, Access::PRIVATE)
    }

    /// `None` if it is lost, or was reported as compromised in the meantime.
    pub fn pending_key(&self) -> Result<Option<Key>, FileError> {
        self.unless_compromised(read_key(&self.next())?)
    }

    pub fn pending_attempt(&self) -> Result<Option<Attempt>, FileError> {
        read_json(&self.next().join(ORDER))
    }

    pub fn discard_pending(&self) -> Result<(), FileError> {
        let next = self.next();
        obstacles::clear_for_folder(&next)?;
        obstacles::remove(&next.join(ORDER))?;
        file::if_present(fs::remove_dir_all(&next).at("delete", &next)).map(drop)
    }

    /// Completes the pending revision and gives it its number, in one rename. That fails if the number is taken.
    pub fn seal(&self, issued: &Issued, chain: &Chain) -> Result<(), FileError> {
        let next = self.next();
        let contents = contents(&next, Some(issued), chain)?;
        contents
            .iter()
            .try_for_each(|(path, _)| obstacles::clear_for_file(path))?;
        // Written first and synced afterwards, so that the file system can commit them together.
        let files = contents
            .iter()
            .map(|(path, bytes)| Ok((path, file::create(path, bytes, Access::PUBLIC)?)));
        for (path, file) in files.collect::<Result<Vec<_>, FileError>>()? {
            file.sync_all().at("write", path)?;
        }
        fs::set_permissions(&next, Permissions::from_mode(0o755)).at("set the mode of", &next)?;
        file::sync_folder(&next)?;
        let sealed = self.revision(issued.revision);
        file::rename(&next, &sealed)?;
        file::sync_folder(&self.0)?;
        obstacles::remove(&sealed.join(ORDER)).map(drop)
    }

    /// Writes revision 0, unless one for these names is there. `current` never points at half of one.
    pub fn write_placeholder(&self, key: &Key, chain: &Chain) -> Result<(), FileError> {
        let (fresh, place) = (
            self.0.join(".placeholder"),
            self.revision(Revision::PLACEHOLDER),
        );
        self.create()?;
        obstacles::clear_for_folder(&fresh)?;
        obstacles::clear_for_folder(&place)?;
        file::create_folder(&fresh, 0o755)?;
        obstacles::replace(&fresh.join(KEY), key.to_pem().as_bytes(), Access::PRIVATE)?;
        for (path, bytes) in contents(&fresh, None, chain)? {
            obstacles::replace(&path, &bytes, Access::PUBLIC)?;
        }
        if !place.exists() {
            return file::rename(&fresh, &place);
        }
        file::exchange(&fresh, &place)?;
        fs::remove_dir_all(&fresh).at("delete", &fresh)
    }

    /// Repairs the revision's files and the links, and then switches `current`. `issued` is `None` for the placeholder.
    /// Without `key_access`, a group that may read the keys keeps that right.
    pub fn install(
        &self,
        issued: Option<&Issued>,
        key_access: Option<Access>,
    ) -> Result<(), FileError> {
        let revision = issued.map_or(Revision::PLACEHOLDER, |issued| issued.revision);
        let folder = self.revision(revision);
        let stored = self.load(revision)?.filter(|stored| stored.is_whole());
        let stored = stored.ok_or_else(|| {
            invalid(
                "install",
                &folder,
                "it holds no matching key and certificate",
            )
        })?;
        for (path, bytes) in contents(&folder, issued, &stored.chain)? {
            if read_if_present(&path)?.as_ref() != Some(&bytes) {
                obstacles::replace(&path, &bytes, Access::PUBLIC)?;
            }
        }
        let revisions = self.revisions()?;
        if let Some(access) = key_access {
            self.share_keys(&revisions, access)?;
        }
        // A file system that refuses this must not hold back the certificate. `doctor` lists what is left.
        for wrong in self.wrong_modes()? {
            let _ = wrong.repair();
        }

        let mut changed = false;
        for name in LINKED {
            self.keep_if_replaced(name, &folder)?;
            if name == KEY && stored.key.is_none() {
                changed |= obstacles::remove(&self.0.join(name))?;
                continue;
            }
            changed |= obstacles::link(&Path::new("current").join(name), &self.0.join(name))?;
        }
        crash::point();
        if obstacles::link(Path::new(&revision.to_string()), &self.0.join("current"))? || changed {
            file::sync_folder(&self.0)?;
        }

        let old = revisions
            .iter()
            .rev()
            .enumerate()
            .filter(|(age, old)| *age >= KEPT_REVISIONS || **old == Revision::PLACEHOLDER);
        for (_, old) in old.filter(|(_, old)| **old != revision) {
            self.delete_revision(*old)?;
        }
        Ok(())
    }

    pub(super) fn create(&self) -> Result<(), FileError> {
        obstacles::create_folder(&self.0, 0o755)
    }

    pub(super) fn revision(&self, revision: Revision) -> PathBuf {
        self.0.join(revision.to_string())
    }

    pub(super) fn next(&self) -> PathBuf {
        self.0.join(".next")
    }

    /// A regular file in the place of a link is about to be replaced. It may be someone's only copy.
    fn keep_if_replaced(&self, name: &str, revision: &Path) -> Result<(), FileError> {
        let path = self.0.join(name);
        if !path.is_symlink()
            && let Some(bytes) = read_if_present(&path)?
            && read_if_present(&revision.join(name))?.as_ref() != Some(&bytes)
        {
            let copy = self.keep_replacement(&path, &bytes, crate::os::now())?;
            tracing::warn!(
                "{} was replaced by another file; kept that as {}",
                path.display(),
                copy.display()
            );
        }
        Ok(())
    }

    /// Gives every kept key this access, and lets a group's members reach it.
    fn share_keys(&self, revisions: &[Revision], access: Access) -> Result<(), FileError> {
        for revision in revisions {
            let path = self.revision(*revision).join(KEY);
            if fs::metadata(&path).is_ok_and(|found| found.is_file() && !has_access(&found, access))
            {
                File::open(&path)
                    .and_then(|key| access.apply(&key))
                    .at("set the group and mode of", &path)?;
            }
        }
        let ours = self
            .0
            .ancestors()
            .take(3)
            .map(Path::to_owned)
            .chain(revisions.iter().map(|it| self.revision(*it)));
        for folder in ours.filter(|_| access.group.is_some()) {
            let mode = fs::metadata(&folder).at("read", &folder)?.mode();
            if mode & 0o011 != 0o011 {
                fs::set_permissions(&folder, Permissions::from_mode(mode | 0o011))
                    .at("set the mode of", &folder)?;
            }
        }
        Ok(())
    }

    /// A file that someone else put there stays, and so does its folder.
    fn delete_revision(&self, revision: Revision) -> Result<(), FileError> {
        let folder = self.revision(revision);
        for name in LINKED.into_iter().chain([ORDER]) {
            obstacles::remove(&folder.join(name))?;
        }
        self.delete_revision_folder(revision).map(drop)
    }

    /// `meta.json` goes last, since it is what marks the folder as ours. Says whether that file was there.
    pub(super) fn delete_revision_folder(&self, revision: Revision) -> Result<bool, FileError> {
        let (folder, meta) = (self.revision(revision), self.revision(revision).join(META));
        obstacles::clear_for_file(&meta)?;
        let was_there = file::if_present(fs::remove_file(&meta).at("delete", &meta))?.is_some();
        let _ = fs::remove_dir(&folder);
        crash::point();
        Ok(was_there)
    }
}

pub(super) fn has_access(found: &fs::Metadata, access: Access) -> bool {
    found.mode() & 0o7777 == access.mode && access.group.is_none_or(|group| found.gid() == group)
}
