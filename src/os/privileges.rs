//! Root acting on a state directory that another user owns.
//!
//! Root becomes that user first, so that it leaves nothing behind which the daemon could not use,
//! and cannot be misled by what that user has put there.
//!
//! In Linux, ids and capabilities belong to a thread, and a new thread inherits those of the one
//! that starts it. So the whole process can give up root only while it has a single thread.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io, panic, thread};

use rustix::thread::{
    CapabilitySet, CapabilitySets, Gid, Uid, set_capabilities, set_keep_capabilities,
    set_thread_groups, set_thread_res_gid, set_thread_res_uid,
};

use super::file::{At, FileError};
use super::users::Groups;
use super::{procfs, users};
use crate::model::Problem;

/// The kernel still counts a thread for a moment after it has been joined.
const THREAD_EXIT_TIME: Duration = Duration::from_secs(2);

/// The owner of a state directory, who is not root.
#[derive(Clone, Copy, Debug)]
pub struct StateOwner {
    user: u32,
    group: u32,
}

/// The state's owner, if we are root and it is not.
pub fn foreign_owner(state_dir: &Path) -> Option<StateOwner> {
    let metadata = fs::metadata(state_dir).ok()?;
    if metadata.uid() == 0 || !users::is_root() {
        return None;
    }

    Some(StateOwner {
        user: metadata.uid(),
        group: metadata.gid(),
    })
}

/// Makes the whole process the state's owner for good, if we are root and the owner is not. Of
/// root's rights, only that to bind port 80 is kept.
///
/// Call it before any thread is started, the log's included. Otherwise it refuses.
pub fn become_owner(state_dir: &Path) -> Result<(), PrivilegeError> {
    let Some(owner) = foreign_owner(state_dir) else {
        return Ok(());
    };

    // The user database may be a plug-in that starts threads, so it is asked before the count.
    let groups = owner.groups();
    require_single_thread()?;

    let _ = set_keep_capabilities(true);
    switch_thread(owner.user, &groups).map_err(|source| PrivilegeError::Switch {
        user: owner.user,
        source,
    })?;

    // Root in a container may itself lack the right to bind low ports.
    keep_only(CapabilitySet::NET_BIND_SERVICE)
        .or_else(|_| keep_only(CapabilitySet::empty()))
        .map_err(PrivilegeError::Capabilities)
}

/// Runs `work` with no more rights than the state's owner has, while the rest of the process keeps
/// its own.
pub fn as_owner<T: Send>(
    state_dir: &Path,
    work: impl FnOnce() -> Result<T, FileError> + Send,
) -> Result<T, FileError> {
    const ACTION: &str = "act as the owner of";

    let Some(owner) = foreign_owner(state_dir) else {
        return work();
    };
    let switch_and_work = || {
        switch_thread(owner.user, &owner.groups()).at(ACTION, state_dir)?;
        work()
    };

    thread::scope(|scope| {
        let worker = thread::Builder::new()
            .spawn_scoped(scope, switch_and_work)
            .at(ACTION, state_dir)?;
        worker
            .join()
            .unwrap_or_else(|payload| panic::resume_unwind(payload))
    })
}

impl StateOwner {
    /// A user that has no entry on this host gets the group of the state directory.
    fn groups(self) -> Groups {
        users::groups_of(self.user).unwrap_or_else(|| Groups {
            primary: self.group,
            all: vec![self.group],
        })
    }
}

/// Without `/proc` there is no count, and only the order of the calls in `main` ensures this.
fn require_single_thread() -> Result<(), PrivilegeError> {
    let deadline = Instant::now() + THREAD_EXIT_TIME;
    while let Some(threads @ 2..) = procfs::own_thread_count() {
        if Instant::now() > deadline {
            return Err(PrivilegeError::SeveralThreads { threads });
        }
        thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

/// The user changes last, since that takes away the right to change the groups.
fn switch_thread(user: u32, groups: &Groups) -> io::Result<()> {
    let all: Vec<Gid> = groups.all.iter().copied().map(Gid::from_raw).collect();
    set_thread_groups(&all)?;

    let group = Gid::from_raw(groups.primary);
    set_thread_res_gid(group, group, group)?;

    let user = Uid::from_raw(user);
    Ok(set_thread_res_uid(user, user, user)?)
}

fn keep_only(kept: CapabilitySet) -> io::Result<()> {
    let sets = CapabilitySets {
        effective: kept,
        permitted: kept,
        inheritable: CapabilitySet::empty(),
    };
    Ok(set_capabilities(None, sets)?)
}

#[derive(Debug, thiserror::Error)]
pub enum PrivilegeError {
    #[error("cannot give up root, because the process already has {threads} threads")]
    SeveralThreads { threads: u64 },
    #[error("cannot act as user {user}, who owns the state directory: {source}")]
    Switch { user: u32, source: io::Error },
    #[error("cannot give up root's capabilities: {0}")]
    Capabilities(io::Error),
}

impl From<PrivilegeError> for Problem {
    fn from(error: PrivilegeError) -> Self {
        Self::new(error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_with_another_thread_may_not_give_up_root() {
        let checked = thread::spawn(require_single_thread).join().unwrap();
        assert!(matches!(
            checked,
            Err(PrivilegeError::SeveralThreads { .. })
        ));
    }
}
