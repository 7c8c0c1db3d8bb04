//! Root acting on a state directory that another user owns. It becomes that user first, so that it leaves
//! nothing behind which the daemon could not use, and cannot be led astray by what that user has put there.

use std::ffi::CString;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;

use nix::unistd::{self, Gid, Uid, User};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_keep_capabilities};

use crate::host::file::{At, FileError};

#[derive(Clone, Copy, Debug)]
pub struct Foreign {
    user: Uid,
    group: Gid,
}

/// The state's owner, if we are root and it is not.
pub fn foreign_owner(state_dir: &Path) -> Option<Foreign> {
    let found = std::fs::metadata(state_dir).ok().filter(|found| found.uid() != 0 && unistd::geteuid().is_root())?;
    Some(Foreign { user: found.uid().into(), group: found.gid().into() })
}

impl Foreign {
    /// Keeps only the right to bind port 80. Capabilities belong to a thread, so call it before any other starts.
    pub fn assume(self) -> Result<(), String> {
        let user = User::from_uid(self.user).ok().flatten();
        let group = user.as_ref().map_or(self.group, |user| user.gid);
        let groups = user
            .and_then(|user| unistd::getgrouplist(&CString::new(user.name).ok()?, group).ok())
            .unwrap_or(vec![group]);
        let _ = set_keep_capabilities(true);
        let switched =
            unistd::setgroups(&groups).and_then(|()| unistd::setgid(group)).and_then(|()| unistd::setuid(self.user));
        switched.map_err(|error| format!("cannot act as user {}, who owns the state directory: {error}", self.user))?;
        let only = |kept| {
            set_capabilities(
                None,
                CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
            )
        };
        let dropped = only(CapabilitySet::NET_BIND_SERVICE).or_else(|_| only(CapabilitySet::empty()));
        dropped.map_err(|error| format!("cannot give up root's capabilities: {error}"))
    }

    /// Gives a tree that root has just made to the user, innermost first. Links are not followed.
    pub fn hand_over(self, path: &Path) -> Result<(), FileError> {
        if std::fs::symlink_metadata(path).at("read", path)?.is_dir() {
            for entry in std::fs::read_dir(path).at("list", path)? {
                self.hand_over(&entry.at("list", path)?.path())?;
            }
        }
        lchown(path, Some(self.user.as_raw()), Some(self.group.as_raw())).at("set the owner of", path)
    }
}
