//! The user that renewals run as, who need not be the one that runs the checks.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::process;

use rustix::fs::{OFlags, StatVfsMountFlags, statvfs};

use super::permissions::{Allowed, ENTER, User, WRITE};
use super::responses::new_token;
use crate::model::Problem;
use crate::os::users;
use crate::store::files::StateDir;

pub struct Renewer {
    pub user: User,
    /// The process that owns the state now.
    pub pid: Option<u32>,
    /// Only known of a running process.
    pub may_bind_low_ports: bool,
    pub caller: Caller,
}

/// Who runs the checks, compared with the renewer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    SameUser,
    Root,
    /// It may be refused where the renewer is not.
    OtherUser,
}

#[derive(Clone)]
pub enum FolderError {
    NotWritable(Problem),
    /// The modes do not tell.
    InDoubt {
        reason: String,
        fix: String,
    },
}

impl Renewer {
    /// It blocks.
    pub fn of(state: &StateDir) -> Self {
        let pid = state.lock_holder();
        let running = pid.and_then(User::of_process);
        let may_bind_low_ports = running.as_ref().is_some_and(User::may_bind_low_ports);
        let user = running.unwrap_or_else(|| expected_user(state));

        let caller = if user.id == users::effective_user_id() {
            Caller::SameUser
        } else if users::is_root() {
            Caller::Root
        } else {
            Caller::OtherUser
        };
        Self {
            user,
            pid,
            may_bind_low_ports,
            caller,
        }
    }

    /// Whether it can create files in `folder`, or create that first. It blocks.
    pub fn try_folder(&self, folder: &Path) -> Result<(), FolderError> {
        let nearest = folder
            .ancestors()
            .find(|path| may_exist(path))
            .unwrap_or(folder);
        self.try_as_caller(nearest)
            .map_err(FolderError::NotWritable)?;
        self.check_sandbox(nearest)
            .map_err(FolderError::NotWritable)?;
        if self.caller == Caller::SameUser {
            return Ok(());
        }

        let user = &self.user;
        let shown = nearest.display();
        let fix = self.how_to_allow(nearest);
        match user.may(nearest, WRITE | ENTER) {
            Allowed::Yes => Ok(()),
            Allowed::Perhaps => {
                let reason = format!("the mode of {shown} does not tell whether {user} may write");
                Err(FolderError::InDoubt { reason, fix })
            }
            Allowed::No => {
                let reason = format!("certkeeper runs as {user}, who may not write in {shown}");
                Err(FolderError::NotWritable(Problem::new(reason).with_fix(fix)))
            }
        }
    }

    fn try_as_caller(&self, folder: &Path) -> Result<(), Problem> {
        let Err(error) = try_writing(folder) else {
            return Ok(());
        };

        let fix = match error.kind() {
            ErrorKind::PermissionDenied if self.caller == Caller::OtherUser => return Ok(()),
            ErrorKind::PermissionDenied => &self.how_to_allow(folder),
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space",
            ErrorKind::ReadOnlyFilesystem => "mount it for writing, or choose another path",
            _ => "make it a folder that takes files, or choose another path",
        };
        let action = format!("cannot create a file in {}", folder.display());
        Err(Problem::new(error).context(action).with_fix(fix))
    }

    /// The running certkeeper may have other mounts than the caller.
    fn check_sandbox(&self, folder: &Path) -> Result<(), Problem> {
        let Some(pid) = self.pid else {
            return Ok(());
        };

        let folder = folder.display();
        let mount = statvfs(format!("/proc/{pid}/root{folder}"));
        if !mount.is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY)) {
            return Ok(());
        }

        let what = format!("{folder} is read-only in the sandbox of the running certkeeper");
        let fix = format!(
            "run `systemctl edit certkeeper`, add `[Service]` and `ReadWritePaths={folder}`, and \
             restart it"
        );
        Err(Problem::new(what).with_fix(fix))
    }

    fn how_to_allow(&self, folder: &Path) -> String {
        format!(
            "let {} write in {}, or choose another path",
            self.user,
            folder.display()
        )
    }
}

/// Root acts as the owner of the state directory. Anyone else is taken to be the renewer, until a
/// lock file says otherwise.
fn expected_user(state: &StateDir) -> User {
    let owned_path = if users::is_root() {
        state.path().to_owned()
    } else {
        state.path().join("lock")
    };
    let id = fs::metadata(owned_path).map_or(users::effective_user_id(), |found| found.uid());

    match User::of_process(process::id()) {
        Some(caller) if caller.id == id => caller,
        _ => User::by_id(id),
    }
}

fn may_exist(path: &Path) -> bool {
    match path.symlink_metadata() {
        Ok(_) => true,
        Err(error) => !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
    }
}

/// Writes to a file that has no name, so that nothing is left behind.
fn try_writing(folder: &Path) -> io::Result<()> {
    let unnamed = OpenOptions::new()
        .write(true)
        .custom_flags(OFlags::TMPFILE.bits().cast_signed())
        .mode(0o600)
        .open(folder);
    unnamed
        .or_else(|_| create_and_unlink(folder))?
        .write_all(b"\n")
}

/// For a file system that has no unnamed files.
fn create_and_unlink(folder: &Path) -> io::Result<File> {
    // The dot and the ending keep servers from loading it, as with an output's temporary file.
    let path = folder.join(format!(".{}.issuer", new_token()));
    let file = File::create_new(&path)?;
    fs::remove_file(&path)?;
    Ok(file)
}
