//! Root acting on a state directory that another user owns. It becomes that user first, so that it leaves
//! nothing behind which the daemon could not use, and cannot be misled by what that user has put there.

use std::ffi::CString;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;

use nix::unistd;
use nix::unistd::{Gid, Uid, User};
use rustix::thread;
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_keep_capabilities};

use super::file::{At, FileError};
use crate::model::Problem;

#[derive(Clone, Copy, Debug)]
pub struct Foreign {
    user: Uid,
    group: Gid,
}

/// The state's owner, if we are root and it is not.
pub fn foreign_owner(state_dir: &Path) -> Option<Foreign> {
    let found = std::fs::metadata(state_dir)
        .ok()
        .filter(|found| found.uid() != 0 && unistd::geteuid().is_root())?;
    Some(Foreign {
        user: found.uid().into(),
        group: found.gid().into(),
    })
}

/// Runs `work` with no more rights than the state's owner has, while the rest of the process keeps its own.
pub fn as_owner<T: Send>(
    state_dir: &Path,
    work: impl FnOnce() -> Result<T, FileError> + Send,
) -> Result<T, FileError> {
    const ACTION: &str = "act as the owner of";
    let Some(owner) = foreign_owner(state_dir) else {
        return work();
    };
    std::thread::scope(|scope| {
        let switched = || {
            owner
                .assume_in_thread()
                .at(ACTION, state_dir)
                .and_then(|()| work())
        };
        let thread = std::thread::Builder::new()
            .spawn_scoped(scope, switched)
            .at(ACTION, state_dir)?;
        thread
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

impl Foreign {
    /// Keeps only the right to bind port 80. That right belongs to this thread, and to those that it starts afterwards.
    pub fn assume(self) -> Result<(), Problem> {
        let (group, groups) = self.groups();
        let _ = set_keep_capabilities(true);
        let switched = unistd::setgroups(&groups)
            .and_then(|()| unistd::setgid(group))
            .and_then(|()| unistd::setuid(self.user));
        switched.map_err(|error| {
            format!(
                "cannot act as user {}, who owns the state directory: {error}",
                self.user
            )
        })?;
        let only = |kept| {
            set_capabilities(
                None,
                CapabilitySets {
                    effective: kept,
                    permitted: kept,
                    inheritable: CapabilitySet::empty(),
                },
            )
        };
        let dropped =
            only(CapabilitySet::NET_BIND_SERVICE).or_else(|_| only(CapabilitySet::empty()));
        dropped
            .map_err(|error| format!("cannot give up root's capabilities: {error}"))
            .map_err(Problem::from)
    }

    /// Gives a tree that root has just made to the user, innermost first. Links are not followed.
    pub fn hand_over(self, path: &Path) -> Result<(), FileError> {
        if std::fs::symlink_metadata(path).at("read", path)?.is_dir() {
            for entry in std::fs::read_dir(path).at("list", path)? {
                self.hand_over(&entry.at("list", path)?.path())?;
            }
        }
        lchown(path, Some(self.user.as_raw()), Some(self.group.as_raw()))
            .at("set the owner of", path)
    }

    fn assume_in_thread(self) -> rustix::io::Result<()> {
        let (user, (group, groups)) = (thread::Uid::from_raw(self.user.as_raw()), self.groups());
        let raw = |group: Gid| thread::Gid::from_raw(group.as_raw());
        thread::set_thread_groups(&groups.into_iter().map(raw).collect::<Vec<_>>())?;
        thread::set_thread_res_gid(raw(group), raw(group), raw(group))?;
        thread::set_thread_res_uid(user, user, user)
    }

    /// The user's primary group, and all groups.
    fn groups(self) -> (Gid, Vec<Gid>) {
        let user = User::from_uid(self.user).ok().flatten();
        let group = user.as_ref().map_or(self.group, |user| user.gid);
        let groups =
            user.and_then(|user| unistd::getgrouplist(&CString::new(user.name).ok()?, group).ok());
        (group, groups.unwrap_or(vec![group]))
    }
}
