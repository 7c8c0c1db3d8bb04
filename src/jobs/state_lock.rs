//! Checks that the state directory is still the one that was locked, and that it belongs to this
//! config. Everything here blocks.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags};

use crate::config;
use crate::model::Problem;
use crate::store::files::StateDir;

/// The kernel's limit for the length of a path.
const PATH_LIMIT: u64 = 4096;

/// The very file that this process has locked. A copy at the same path has no lock on it.
#[derive(Clone, Debug)]
pub struct LockFile {
    path: Arc<Path>,
    inode: Option<Inode>,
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
        if inode(&self.path) == self.inode {
            return Ok(());
        }
        Err(Problem::new(format!(
            "{} was deleted or replaced, so the state is no longer locked",
            self.path.display()
        )))
    }
}

/// Tells one file from another that has taken its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inode {
    device: u64,
    number: u64,
}

pub fn inode(path: &Path) -> Option<Inode> {
    let metadata = path.symlink_metadata().ok()?;
    Some(Inode {
        device: metadata.dev(),
        number: metadata.ino(),
    })
}

/// Writes the config's path into the lock file, unless that names another config which still
/// uses this state.
pub fn claim(state: &StateDir, config: &Path) -> Result<(), Problem> {
    // A full or read-only disk is reported by the jobs that need to write.
    let Ok((file, owner)) = read_owner(state) else {
        return Ok(());
    };
    if owner == config {
        return Ok(());
    }

    if !is_same(&owner, config) && uses_state(&owner, state) {
        let problem = Problem::new(format!(
            "{} belongs to the config {}, and each config would retire the other's certificates, \
             so nothing was changed",
            state.path().display(),
            owner.display()
        ));
        return Err(problem.with_fix(
            "use that config, give this one another `state_dir`, or delete the other if this one \
             replaces it",
        ));
    }

    if file.set_len(0).is_ok() {
        let _ = file.write_all_at(config.as_os_str().as_bytes(), 0);
    }
    Ok(())
}

/// Whether two paths lead to one file.
pub fn is_same(one: &Path, other: &Path) -> bool {
    if one == other {
        return true;
    }
    one.canonicalize()
        .is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

/// Opens the lock file, and reads the path of the config that claimed it last.
fn read_owner(state: &StateDir) -> io::Result<(File, PathBuf)> {
    let flags = OFlags::RDWR | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(lock_path(state), flags, Mode::empty())?);

    let mut bytes = Vec::new();
    (&file).take(PATH_LIMIT).read_to_end(&mut bytes)?;
    Ok((file, OsString::from_vec(bytes).into()))
}

/// Whether the config at this path names the state, even if it has mistakes.
fn uses_state(config: &Path, state: &StateDir) -> bool {
    if !config.is_file() {
        return false;
    }
    let state_dir = match config::load(config) {
        Ok(config) => Some(config.state_dir),
        Err(rejected) => rejected.state_dir,
    };
    state_dir.is_some_and(|state_dir| is_same(&state_dir, state.path()))
}

fn lock_path(state: &StateDir) -> PathBuf {
    state.path().join("lock")
}
