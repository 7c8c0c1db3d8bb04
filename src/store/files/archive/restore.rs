//! Unpacks a backup beside the state, and then swaps the two.

use std::collections::HashSet;
use std::fs;
use std::fs::{DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::collect;
use super::format::{Archive, CONTENTS, FOLDERS, Item};
use crate::model::Problem;
use crate::os::file;
use crate::os::file::{Access, At, FileError};
use crate::os::safe_path::Dir;
use crate::store::db;
use crate::store::db::Sled;
use crate::store::files::{StateDir, snapshot};

const STAGING: &str = ".restore";

/// Whether restoring would overwrite a key or a certificate.
pub fn is_in_use(state: &StateDir) -> Result<bool, FileError> {
    for name in FOLDERS {
        for part in collect::parts(state, name)? {
            if collect::has_files(state, &part)? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

impl Archive {
    /// Returns the folders that hold what was replaced. The caller holds the lock.
    pub async fn restore(&self, state: &StateDir) -> Result<Vec<PathBuf>, Problem> {
        let restore = Restore {
            state,
            volumes: volumes(state)?,
        };
        restore.clean_up();
        let staged = restore.stage(self).await;
        let swapped = staged.and_then(|()| Ok(restore.swap()?));
        restore.clean_up();
        swapped
    }
}

struct Restore<'a> {
    state: &'a StateDir,
    /// The folders that are symlinks or mount points. They stay, and their contents are swapped.
    volumes: Vec<&'static str>,
}

impl Restore<'_> {
    /// Nothing is synced until all is unpacked: one sync for each file would take most of the time.
    async fn stage(&self, archive: &Archive) -> Result<(), Problem> {
        let mut folders = HashSet::new();
        self.make_folder(Path::new(""), &mut folders)?;
        let export = archive.read(|name, item| self.unpack(name, item, &mut folders))?;
        db::import(&Sled::at(&self.staged(Path::new("store")))?, &export).await?;
        for top in self.volumes.iter().chain(&[""]) {
            let path = self.state.path().join(top);
            File::open(&path)
                .and_then(|folder| Ok(rustix::fs::syncfs(folder)?))
                .at("sync", &path)?;
        }
        Ok(())
    }

    fn unpack(
        &self,
        name: &Path,
        item: Item,
        folders: &mut HashSet<PathBuf>,
    ) -> Result<(), FileError> {
        name.parent()
            .map(|folder| self.make_folder(folder, folders))
            .transpose()?;
        let path = self.staged(name);
        match item {
            // A key's group is a number of the other host; the first pass gives it the declared one.
            Item::File { bytes, mode } => file::create(
                &path,
                &bytes,
                if mode & 0o004 == 0 {
                    Access::PRIVATE
                } else {
                    Access::PUBLIC
                },
            )
            .map(drop),
            Item::Link(target) => symlink(target, &path).at("create the link", &path),
        }
    }

    /// `made` holds the folders that are there already.
    fn make_folder(&self, name: &Path, made: &mut HashSet<PathBuf>) -> Result<(), FileError> {
        if made.contains(name) {
            return Ok(());
        }
        name.parent()
            .map(|parent| self.make_folder(parent, made))
            .transpose()?;
        let is_private =
            name.starts_with("accounts") || name.ends_with(".next") || name.ends_with("adopted");
        let (path, mode) = (self.staged(name), if is_private { 0o700 } else { 0o755 });
        let created = DirBuilder::new().mode(mode).create(&path);
        created
            .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(mode)))
            .at("create the folder", &path)?;
        made.insert(name.into());
        Ok(())
    }

    /// The old store goes first and the new one comes last, so that whatever a crash leaves is rebuilt from its files.
    fn swap(&self) -> Result<Vec<PathBuf>, FileError> {
        let (root, stamp, keeps) = (
            self.state.path(),
            crate::os::now().millis(),
            is_in_use(self.state)?,
        );
        let in_state = || {
            CONTENTS
                .into_iter()
                .filter(|name| !self.volumes.contains(name))
        };
        let mut replaced = vec![root.join(format!("replaced-{stamp}"))];
        file::create_folder(&replaced[0], 0o700)?;
        for name in ["store", "status.json", snapshot::CHANGES]
            .into_iter()
            .chain(in_state())
        {
            file::if_present(file::rename(&root.join(name), &replaced[0].join(name)))?;
        }
        for name in &self.volumes {
            let volume = root.join(name);
            let aside = volume.join(format!(".replaced-{stamp}"));
            file::create_folder(&aside, 0o700)?;
            let old = collect::parts(self.state, name)?
                .into_iter()
                .map(|part| root.join(part));
            move_into(old, &aside)?;
            let new = fs::read_dir(self.staged(Path::new(name)))
                .into_iter()
                .flatten()
                .flatten();
            move_into(new.map(|entry| entry.path()).collect::<Vec<_>>(), &volume)?;
            // It stays only if it holds something.
            if fs::remove_dir(&aside).is_err() {
                replaced.push(aside);
            }
        }
        for name in in_state().chain(["store"]) {
            file::if_present(file::rename(
                &self.staged(Path::new(name)),
                &root.join(name),
            ))?;
        }
        file::sync_folder(root)?;
        if !keeps {
            replaced
                .drain(..)
                .try_for_each(|folder| fs::remove_dir_all(&folder).at("delete", &folder))?;
        }
        Ok(replaced)
    }

    /// Where an entry is unpacked: on the file system that it is meant for.
    fn staged(&self, name: &Path) -> PathBuf {
        let root = self.state.path();
        let on_volume = |volume: &&str| {
            Some(
                root.join(volume)
                    .join(STAGING)
                    .join(name.strip_prefix(volume).ok()?),
            )
        };
        self.volumes
            .iter()
            .find_map(on_volume)
            .unwrap_or_else(|| root.join(STAGING).join(name))
            .components()
            .collect()
    }

    fn clean_up(&self) {
        for top in self.volumes.iter().chain(&[""]) {
            let _ = fs::remove_dir_all(self.staged(Path::new(top)));
        }
    }
}

fn volumes(state: &StateDir) -> Result<Vec<&'static str>, FileError> {
    let (root, mut volumes) = (Dir::open(state.path())?, Vec::new());
    for name in FOLDERS {
        if root
            .metadata(name)
            .is_ok_and(|found| found.is_symlink() || found.dev() != root.identity().0)
        {
            root.enter(name)?;
            volumes.push(name);
        }
    }
    Ok(volumes)
}

fn move_into(paths: impl IntoIterator<Item = PathBuf>, folder: &Path) -> Result<(), FileError> {
    for path in paths {
        file::rename(&path, &folder.join(path.file_name().unwrap_or_default()))?;
    }
    file::sync_folder(folder)
}
