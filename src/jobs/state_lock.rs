//! Making sure that the state directory is still the one that was locked, and that it is this config's. It blocks.

use std::fs::OpenOptions;
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::config;
use crate::model::Problem;
use crate::os::file::{At, FileError};
use crate::store::files::StateDir;

/// The kernel's limit for a path.
const PATH_LIMIT: u64 = 4096;

/// The very file that this process has locked. A copy at the same path has no lock on it.
#[derive(Clone, Debug)]
pub struct LockFile {
    path: Arc<Path>,
    inode: Option<Inode>,
}

pub type Inode = (u64, u64);

#[derive(Debug, thiserror::Error)]
#[error(
    "{} belongs to the config {}, and each config would retire the other's certificates, so nothing was changed; \
     use that config, give this one another `state_dir`, or delete the other if this one replaces it",
    state.display(),
    config.display()
)]
pub struct OtherConfig {
    state: PathBuf,
    config: PathBuf,
}

impl LockFile {
    pub fn of(state: &StateDir) -> Self {
        let path = lock_path(state);
        Self {
            inode: inode(&path),
            path: path.into(),
        }
    }

    pub fn check(&self) -> Result<(), Problem> {
        match inode(&self.path) == self.inode {
            true => Ok(()),
            false => Err(Problem::from(format!(
                "{} was deleted or replaced, so the state is no longer locked",
                self.path.display()
            ))),
        }
    }
}

pub fn inode(path: &Path) -> Option<Inode> {
    path.symlink_metadata()
        .ok()
        .map(|found| (found.dev(), found.ino()))
}

/// Notes in the lock file whose state it is, unless another config that still names it has done so.
pub fn claim(state: &StateDir, config: &Path) -> Result<(), OtherConfig> {
    // A full or read-only disk is reported by the steps that need to write.
    let Ok((file, recorded)) = open(state) else {
        return Ok(());
    };
    if recorded == config {
        return Ok(());
    }
    if !is_same(&recorded, config) && recorded.is_file() {
        let named = config::load(&recorded)
            .map_or_else(|rejected| rejected.state_dir, |other| Some(other.state_dir));
        if named.is_some_and(|named| is_same(&named, state.path())) {
            return Err(OtherConfig {
                state: state.path().to_owned(),
                config: recorded,
            });
        }
    }
    let _ = file
        .set_len(0)
        .and_then(|()| file.write_all_at(config.as_os_str().as_bytes(), 0));
    Ok(())
}

/// Whether two paths lead to one file.
pub fn is_same(one: &Path, other: &Path) -> bool {
    one == other
        || one
            .canonicalize()
            .is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

fn open(state: &StateDir) -> Result<(std::fs::File, PathBuf), FileError> {
    let path = lock_path(state);
    let file = OpenOptions::new()
        .read(true)
        .write(true)
        .custom_flags(nix::libc::O_NOFOLLOW)
        .open(&path)
        .at("open", &path)?;
    let mut bytes = Vec::new();
    (&file)
        .take(PATH_LIMIT)
        .read_to_end(&mut bytes)
        .at("read", &path)?;
    Ok((file, std::ffi::OsString::from_vec(bytes).into()))
}

fn lock_path(state: &StateDir) -> PathBuf {
    state.path().join("lock")
}
