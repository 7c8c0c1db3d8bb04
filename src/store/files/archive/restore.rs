//! Unpacking a backup beside the state, and then swapping the two.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::fs::{DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::collect::{REPLACED_ON_VOLUME, STAGING};
use super::format::{CONTENTS, FOLDERS, Item};
use super::{Archive, collect};
use crate::model::Problem;
use crate::os;
use crate::os::file;
use crate::os::file::{Access, At, FileError};
use crate::os::safe_path::Dir;
use crate::store::db;
use crate::store::db::Sled;
use crate::store::files::layout::{ACCOUNTS, ADOPTED, NEXT, REVOCATIONS, STORE};
use crate::store::files::{StateDir, names_in, snapshot};

/// The name of the state directory itself, among names that are relative to it.
const TOP: &str = "";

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
        let mut restore = Restore {
            state,
            volumes: volumes(state)?,
            made: HashSet::new(),
        };

        restore.clean_up();
        let replaced = restore.run(self).await;
        restore.clean_up();
        replaced
    }
}

struct Restore<'a> {
    state: &'a StateDir,
    /// The folders that are symlinks or mount points. They stay, and their contents are swapped.
    volumes: Vec<&'static str>,
    /// The folders that have been staged.
    made: HashSet<PathBuf>,
}

impl Restore<'_> {
    async fn run(&mut self, archive: &Archive) -> Result<Vec<PathBuf>, Problem> {
        self.make_folder(Path::new(TOP))?;
        let export = archive.read(|name, item| self.unpack(name, item))?;
        db::import(&Sled::at(&self.staged(STORE))?, &export).await?;

        // Nothing was synced so far: one sync for each file would take most of the time.
        for top in self.file_systems() {
            let path = self.state.path().join(top);
            let folder = File::open(&path).at("sync", &path)?;
            rustix::fs::syncfs(folder).at("sync", &path)?;
        }

        self.merge_revocations()?;
        Ok(self.swap()?)
    }

    /// The list is the one file that is added to, and not replaced. The next to open the state
    /// searches the restored folders for what else belongs on it.
    fn merge_revocations(&self) -> Result<(), FileError> {
        let mut merged = self.state.revocation_file()?;
        if !merged.is_complete {
            let records = BTreeMap::new();
            self.state
                .complete_revocations(&mut merged.list, &records, os::now());
        }

        let restored = StateDir::new(&self.staged(TOP)).revocation_file()?;
        merged.list.merge(&restored.list);
        merged.is_complete = false;
        self.state.save_revocations(&merged)
    }

    fn unpack(&mut self, name: &Path, item: Item) -> Result<(), FileError> {
        if let Some(folder) = name.parent() {
            self.make_folder(folder)?;
        }

        let path = self.staged(name);
        match item {
            Item::File { bytes, mode } => {
                // A key's group is a number of the other host. The first pass gives it the
                // declared one.
                let is_public = mode & 0o004 != 0;
                let access = if is_public {
                    Access::PUBLIC
                } else {
                    Access::PRIVATE
                };
                file::create(&path, &bytes, access)?;
                Ok(())
            }
            Item::Link(target) => symlink(target, &path).at("create the link", &path),
        }
    }

    /// It fails on what is there already, so that no link of the archive's is ever followed.
    fn make_folder(&mut self, name: &Path) -> Result<(), FileError> {
        if self.made.contains(name) {
            return Ok(());
        }
        if let Some(parent) = name.parent() {
            self.make_folder(parent)?;
        }

        let is_private =
            name.starts_with(ACCOUNTS) || name.ends_with(NEXT) || name.ends_with(ADOPTED);
        let mode = if is_private { 0o700 } else { 0o755 };
        let path = self.staged(name);
        DirBuilder::new()
            .mode(mode)
            .create(&path)
            .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(mode)))
            .at("create the folder", &path)?;

        self.made.insert(name.into());
        Ok(())
    }

    /// The old store goes first and the new one comes last, so that whatever a crash leaves is
    /// rebuilt from its files.
    fn swap(&self) -> Result<Vec<PathBuf>, FileError> {
        let root = self.state.path();
        let time = os::now().millis();
        let was_in_use = is_in_use(self.state)?;
        let not_on_volumes = CONTENTS
            .into_iter()
            .filter(|name| !self.volumes.contains(name) && *name != REVOCATIONS);

        let aside = root.join(format!("replaced-{time}"));
        file::create_folder(&aside, 0o700)?;
        for name in [STORE]
            .into_iter()
            .chain(snapshot::FILES)
            .chain(not_on_volumes.clone())
        {
            file::if_present(file::rename(&root.join(name), &aside.join(name)))?;
        }

        let mut replaced = vec![aside];
        for volume in &self.volumes {
            let aside = root
                .join(volume)
                .join(format!("{REPLACED_ON_VOLUME}{time}"));
            self.swap_contents(volume, &aside)?;
            // It stays only if it holds something.
            if fs::remove_dir(&aside).is_err() {
                replaced.push(aside);
            }
        }

        for name in not_on_volumes.chain([STORE]) {
            file::if_present(file::rename(&self.staged(name), &root.join(name)))?;
        }
        file::sync_folder(root)?;

        if !was_in_use {
            for folder in replaced.drain(..) {
                fs::remove_dir_all(&folder).at("delete", &folder)?;
            }
        }
        Ok(replaced)
    }

    fn swap_contents(&self, volume: &str, aside: &Path) -> Result<(), FileError> {
        let root = self.state.path();
        file::create_folder(aside, 0o700)?;
        let old = collect::parts(self.state, volume)?;
        move_into(old.iter().map(|part| root.join(part)).collect(), aside)?;

        let staged = self.staged(volume);
        let new = names_in(&staged)?.map(|name| staged.join(name));
        move_into(new.collect(), &root.join(volume))
    }

    /// Where an entry is unpacked: on the file system that it is meant for.
    fn staged(&self, name: impl AsRef<Path>) -> PathBuf {
        let name = name.as_ref();
        let mut volumes = self.volumes.iter();
        let top = volumes
            .find(|volume| name.starts_with(volume))
            .unwrap_or(&TOP);

        let mut path = self.state.path().join(top).join(STAGING);
        path.extend(name.strip_prefix(top).unwrap_or(name));
        path
    }

    fn file_systems(&self) -> impl Iterator<Item = &'static str> {
        self.volumes.iter().copied().chain([TOP])
    }

    fn clean_up(&self) {
        for top in self.file_systems() {
            let _ = fs::remove_dir_all(self.staged(top));
        }
    }
}

fn volumes(state: &StateDir) -> Result<Vec<&'static str>, FileError> {
    let root = Dir::open(state.path())?;
    let device = root.identity().0;

    let mut volumes = Vec::new();
    for name in FOLDERS {
        let found = root.metadata(name);
        if found.is_ok_and(|found| found.is_symlink() || found.dev() != device) {
            // This refuses a link that leads nowhere, or that is not to be trusted.
            root.enter(name)?;
            volumes.push(name);
        }
    }
    Ok(volumes)
}

fn move_into(paths: Vec<PathBuf>, folder: &Path) -> Result<(), FileError> {
    for path in paths {
        file::rename(&path, &folder.join(path.file_name().unwrap_or_default()))?;
    }
    file::sync_folder(folder)
}
