//! Who may read an output's file.

use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::time::UNIX_EPOCH;

use crate::config::Output;
use crate::model::{Fingerprint, Problem};
use crate::os::users;

/// An output's owner, group and mode, as numbers.
#[derive(Clone, Copy)]
pub(super) struct Ownership {
    owner: Option<u32>,
    group: Option<u32>,
    mode: u32,
}

impl Ownership {
    pub fn of(output: &Output) -> Result<Self, Problem> {
        let cannot_write =
            |error| Problem::from(error).context(format!("cannot write {}", output.path.display()));
        let owner = output.owner.as_deref().map(users::user_id);
        let owner = owner.transpose().map_err(cannot_write)?;
        let group = output.group.as_deref().map(users::group_id);
        let group = group.transpose().map_err(cannot_write)?;

        Ok(Self {
            owner,
            group,
            mode: output.mode,
        })
    }

    /// For a file that is written in place. As with a new file, whoever owned it before does not
    /// get the key unless the config says so.
    pub fn taking_over(mut self) -> Self {
        if self.owner.is_none() && users::is_root() {
            self.owner = Some(0);
        }
        self
    }

    pub fn fits(self, file: &Metadata) -> bool {
        file.mode() & 0o7777 == self.mode && self.has_owner_and_group(file)
    }

    /// Whether a file in a shared folder may get the content. Whoever has it open would read that,
    /// whatever its mode is by then. `inode` is that of the file which we last wrote.
    pub fn is_our_file(self, file: &Metadata, inode: Option<Fingerprint>) -> bool {
        let has_our_owner =
            file.uid() == users::effective_user_id() || Some(file.uid()) == self.owner;
        let Some(inode) = inode else {
            return has_our_owner && !self.admits_others(file);
        };

        // Without a time of birth, a new file can pass for a deleted one whose number it got.
        inode == inode_of(file) && (has_our_owner || file.created().is_ok())
    }

    /// Whether the file lets in someone whom the output does not.
    fn admits_others(self, file: &Metadata) -> bool {
        let has_wider_mode = file.mode() & 0o066 & !self.mode != 0;

        // What the output allows everybody, it allows any group.
        let group_only_rights = file.mode() & 0o060 & !(self.mode << 3);
        let our_group = self.group.unwrap_or_else(users::effective_group_id);
        has_wider_mode || (group_only_rights != 0 && file.gid() != our_group)
    }

    fn has_owner_and_group(self, file: &Metadata) -> bool {
        self.owner.is_none_or(|owner| owner == file.uid())
            && self.group.is_none_or(|group| group == file.gid())
    }

    pub fn apply(self, file: &File) -> io::Result<()> {
        let before = file.metadata()?;
        if self.fits(&before) {
            return Ok(());
        }

        if !self.has_owner_and_group(&before) {
            // The file is private while it changes hands, so that no third group can ever open it.
            file.set_permissions(Permissions::from_mode(0o600))?;
            if let Err(error) = fchown(file, self.owner, self.group) {
                // A file that is in use must stay readable.
                let _ = file.set_permissions(before.permissions());
                return Err(error);
            }
        }
        file.set_permissions(Permissions::from_mode(self.mode))
    }
}

/// Identifies a file across runs. The device is left out, since its number can change with a
/// reboot.
pub(super) fn inode_of(file: &Metadata) -> Fingerprint {
    let born = file.created().unwrap_or(UNIX_EPOCH);
    let born = born.duration_since(UNIX_EPOCH).unwrap_or_default();
    Fingerprint::of(format!("{} {}", file.ino(), born.as_nanos()))
}
