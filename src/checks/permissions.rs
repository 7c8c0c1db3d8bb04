//! What a user may do to a path: by trying it where that is the caller, and by the modes where it is not.

use std::ffi::CString;
use std::fs::{File, OpenOptions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::{fmt, fs, io};

use nix::libc::O_TMPFILE;
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd;
use nix::unistd::geteuid;

use crate::model::Problem;
use crate::model::text::one_line;
use crate::store::files::StateDir;

pub const READ: u32 = 4;
pub const WRITE: u32 = 2;
pub const ENTER: u32 = 1;

/// Bits of `CapEff`, from capabilities(7).
const CAP_DAC_OVERRIDE: u64 = 1 << 1;
const CAP_DAC_READ_SEARCH: u64 = 1 << 2;
const CAP_NET_BIND_SERVICE: u64 = 1 << 10;

#[derive(Clone, Debug)]
pub struct User {
    pub id: u32,
    /// Or the number, if it has none.
    pub name: String,
    /// Its own first.
    pub groups: Vec<u32>,
    capabilities: u64,
}

/// Whom renewals run as.
pub struct Keeper {
    pub user: User,
    /// The process that owns the state now.
    pub pid: Option<u32>,
    pub is_caller: bool,
    /// The caller is neither that user nor root.
    pub is_out_of_reach: bool,
    pub may_bind_low_ports: bool,
}

/// The least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Allowed {
    No,
    /// An access control list has a say, or the caller cannot see.
    Perhaps,
    Yes,
}

#[derive(Clone)]
pub struct Refusal {
    pub reason: String,
    pub fix: String,
    pub is_certain: bool,
}

impl Keeper {
    /// Root acts as the owner of the state directory. Anyone else is taken to be the one, until a lock file says otherwise.
    pub fn of(state: &StateDir) -> Self {
        let (caller, pid) = (geteuid(), state.lock_holder());
        let witness = if caller.is_root() {
            state.path().to_owned()
        } else {
            state.path().join("lock")
        };
        let id = fs::metadata(witness).map_or(caller.as_raw(), |found| found.uid());
        let running = pid.and_then(User::of_process);
        let may_bind_low_ports = running
            .as_ref()
            .is_some_and(|user| user.capabilities & CAP_NET_BIND_SERVICE != 0);
        let own = || User::of_process(std::process::id()).filter(|user| user.id == id);
        let user = running.or_else(own).unwrap_or_else(|| User::by_id(id));
        let is_caller = user.id == caller.as_raw();
        Self {
            user,
            pid,
            is_caller,
            is_out_of_reach: !is_caller && !caller.is_root(),
            may_bind_low_ports,
        }
    }

    pub fn try_folder(&self, folder: &Path) -> Result<(), Refusal> {
        let is_there = |path: &&Path| {
            !path.symlink_metadata().is_err_and(|it| {
                matches!(it.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
            })
        };
        let nearest = folder.ancestors().find(is_there).unwrap_or(folder);
        let shown = nearest.display();
        let allow = format!("let {} write in {shown}, or choose another path", self.user);
        let refuse = |reason, fix: &str, is_certain| {
            Err(Refusal {
                reason,
                fix: fix.to_owned(),
                is_certain,
            })
        };
        match try_writing(nearest) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied && self.is_out_of_reach => {}
            Err(error) => {
                let fix = match error.kind() {
                    ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space",
                    ErrorKind::PermissionDenied => &allow,
                    ErrorKind::ReadOnlyFilesystem => "mount it for writing, or choose another path",
                    _ => "make it a folder that takes files, or choose another path",
                };
                return refuse(
                    format!("cannot create a file in {shown}: {error}"),
                    fix,
                    true,
                );
            }
            Ok(()) => {}
        }
        let as_daemon_sees_it = self.pid.map(|pid| format!("/proc/{pid}/root{shown}"));
        if as_daemon_sees_it
            .and_then(|path| statvfs(&*path).ok())
            .is_some_and(|it| it.flags().contains(FsFlags::ST_RDONLY))
        {
            let fix = format!(
                "run `systemctl edit certkeeper`, add `[Service]` and `ReadWritePaths={shown}`, and restart it"
            );
            return refuse(
                format!("{shown} is read-only in the sandbox of the running certkeeper"),
                &fix,
                true,
            );
        }
        match if self.is_caller {
            Allowed::Yes
        } else {
            self.user.may(nearest, WRITE | ENTER)
        } {
            Allowed::Yes => Ok(()),
            Allowed::Perhaps => refuse(
                format!(
                    "the mode of {shown} does not tell whether {} may write",
                    self.user
                ),
                &allow,
                false,
            ),
            Allowed::No => refuse(
                format!(
                    "certkeeper runs as {}, who may not write in {shown}",
                    self.user
                ),
                &allow,
                true,
            ),
        }
    }
}

impl User {
    /// With the groups that the user database gives it.
    pub fn by_id(id: u32) -> Self {
        let entry = unistd::User::from_uid(id.into()).ok().flatten();
        let groups = entry.as_ref().and_then(|entry| {
            let listed = unistd::getgrouplist(&CString::new(&*entry.name).ok()?, entry.gid)
                .unwrap_or_default();
            Some(
                [entry.gid]
                    .into_iter()
                    .chain(listed)
                    .map(|group| group.as_raw())
                    .collect(),
            )
        });
        Self {
            id,
            name: entry.map_or(id.to_string(), |entry| one_line(&entry.name, 64)),
            groups: groups.unwrap_or_default(),
            capabilities: if id == 0 { u64::MAX } else { 0 },
        }
    }

    pub fn of_process(pid: u32) -> Option<Self> {
        let status =
            String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/status")).ok()?).into_owned();
        let field = |key: &str| {
            Some(
                status
                    .lines()
                    .find_map(|line| line.strip_prefix(key))?
                    .split_whitespace(),
            )
        };
        // The fourth is the one that counts for files.
        let (id, group) = (
            field("Uid:")?.nth(3)?.parse().ok()?,
            field("Gid:")?.nth(3)?.parse().ok()?,
        );
        let groups = [group]
            .into_iter()
            .chain(field("Groups:")?.filter_map(|group| group.parse().ok()))
            .collect();
        let capabilities = u64::from_str_radix(field("CapEff:")?.next()?, 16).ok()?;
        Some(Self {
            groups,
            capabilities,
            ..Self::by_id(id)
        })
    }

    /// Whether it gets to the path, and has these rights there.
    pub fn may(&self, path: &Path, rights: u32) -> Allowed {
        path.parent()
            .map_or(Allowed::Yes, |parent| self.may_enter(parent))
            .min(self.may_at(path, rights))
    }

    /// Folders that are not there yet will be made for everyone to enter.
    pub fn may_enter(&self, folder: &Path) -> Allowed {
        let real = folder
            .ancestors()
            .find_map(|folder| folder.canonicalize().ok())
            .unwrap_or_default();
        let on_the_way = folder
            .ancestors()
            .chain(real.ancestors())
            .filter(|it| !matches!(it.try_exists(), Ok(false)));
        on_the_way
            .map(|folder| self.may_at(folder, ENTER))
            .min()
            .unwrap_or(Allowed::Yes)
    }

    /// Whether a file with this owner, group and mode gives it these rights.
    pub fn has(&self, rights: u32, owner: u32, group: Option<u32>, mode: u32) -> bool {
        let overriding = if rights & WRITE == 0 {
            CAP_DAC_OVERRIDE | CAP_DAC_READ_SEARCH
        } else {
            CAP_DAC_OVERRIDE
        };
        let is_member = group.is_some_and(|group| self.groups.contains(&group));
        let shift = if owner == self.id {
            6
        } else {
            3 * u32::from(is_member)
        };
        self.capabilities & overriding != 0 || (mode >> shift) & rights == rights
    }

    fn may_at(&self, path: &Path, rights: u32) -> Allowed {
        match fs::metadata(path) {
            Ok(found) if self.has(rights, found.uid(), Some(found.gid()), found.mode()) => {
                Allowed::Yes
            }
            Ok(_) if !has_acl(path) => Allowed::No,
            _ => Allowed::Perhaps,
        }
    }
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "user {}", self.name)
    }
}

pub fn has_acl(path: &Path) -> bool {
    rustix::fs::getxattr(path, "system.posix_acl_access", &mut [0u8; 4096][..]).is_ok()
}

/// With a file that has no name, or where the file system has no such files, one that loses its name at once.
fn try_writing(folder: &Path) -> io::Result<()> {
    let unnamed = OpenOptions::new()
        .write(true)
        .custom_flags(O_TMPFILE)
        .mode(0o600)
        .open(folder);
    let named = |_| {
        // The dot and the ending keep servers from loading it, as with an output's temporary file.
        let path = folder.join(format!(".{}.issuer", super::answers::new_token()));
        File::create_new(&path).and_then(|file| fs::remove_file(&path).map(|()| file))
    };
    unnamed.or_else(named)?.write_all(b"\n")
}

/// Who reads a service's key, or why that is not known.
pub type Reader = Result<User, Problem>;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_class_that_fits_counts() {
        let user = User {
            id: 7,
            name: "7".into(),
            groups: vec![8],
            capabilities: 0,
        };
        assert!(user.has(READ, 0, Some(8), 0o640) && user.has(READ, 0, None, 0o604));
        assert!(
            !user.has(READ, 0, Some(9), 0o640)
                && !user.has(READ, 0, Some(8), 0o604)
                && !user.has(READ, 7, Some(8), 0o044)
        );
        let reader = User {
            capabilities: CAP_DAC_READ_SEARCH,
            ..user
        };
        assert!(reader.has(READ, 0, None, 0) && !reader.has(WRITE, 0, None, 0));
    }
}
