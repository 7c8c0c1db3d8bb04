//! Writes an output in two phases, so that a key and its certificate are both ready before either shows.

use std::ffi::OsString;
use std::fs::{File, Metadata, Permissions};
use std::io;
use std::io::{ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, FallocateFlags, OFlag, fallocate, renameat};
use nix::unistd::{getegid, geteuid, linkat};
use rustix::fs::{StatxAttributes, StatxFlags, statx};

use crate::config::Output;
use crate::model::{Fingerprint, Problem, text};
use crate::os::file::{At, FileError, if_present};
use crate::os::safe_path::{Entry, Place};
use crate::os::{crash, users};

/// An output that is ready but not yet at its path. Dropping it leaves nothing behind.
pub struct Staged {
    place: Place,
    content: Content,
    inode: Option<Fingerprint>,
}

/// Does all that is likely to fail, and creates missing folders. The path itself is not changed.
pub fn stage(output: &Output, bytes: &[u8]) -> Result<Staged, Problem> {
    stage_over(output, bytes, None)
}

/// Like `stage`. `inode` is what `Staged::inode` said when this path was last written.
pub fn stage_over(
    output: &Output,
    bytes: &[u8],
    inode: Option<Fingerprint>,
) -> Result<Staged, Problem> {
    let ownership = Ownership::of(output)?;
    let staged = Place::make(&output.path).and_then(|place| {
        match (if_present(place.entry().at("write", &place.path))?, output.in_place) {
            (Some(Entry::File), true) => {
                let (file, found) = open_for_writing(&place).at("write", &place.path)?;
                if !place.folder.is_shared() || is_mount_point(&file) || ownership.is_our_file(&found, inode) {
                    return Staged::in_place(place, (file, found), ownership, bytes);
                }
                tracing::warn!(
                    "{} is not the file that certkeeper wrote, and another user may have it open, so it is replaced \
                     despite `in_place`; restart any container that mounts it",
                    text::path(&output.path)
                );
            }
            (None | Some(Entry::File), _) | (Some(Entry::Other(Entry::SYMLINK)), false) => {}
            (Some(Entry::Other(what)), _) => {
                let reason = format!("it is {what}; move it away, or choose another path");
                return Err(io::Error::other(reason)).at("write", &output.path);
            }
        }
        Staged::beside(place, ownership, bytes, Path::new(OWN_FILES).is_dir())
    });
    let mut staged = staged.map_err(explain)?;
    staged.inode = staged.inode.filter(|_| output.in_place);
    Ok(staged)
}

/// The name that a new output has for the moment before its rename. It is fixed, so that crashes pile nothing up.
///
/// The dot hides it from nginx's `*` and from the `crt` folder of HAProxy 2.6 and later. Older HAProxy loads
/// hidden files too, but skips those that end in `.issuer`.
pub fn temporary_beside(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default();
    let mut temporary = OsString::from(".");
    match name.len() {
        // The affixes must fit in 255 bytes too.
        0..=220 => temporary.push(name),
        _ => temporary.push(Fingerprint::of(name.as_encoded_bytes()).to_string()),
    }
    temporary.push(".certkeeper-tmp.issuer");
    path.with_file_name(temporary)
}

pub(super) fn temporary_name(place: &Place) -> OsString {
    temporary_beside(Path::new(&place.name)).into_os_string()
}

impl Staged {
    /// Identifies the file of an `in_place` output, for the next `stage_over`.
    pub fn inode(&self) -> Option<Fingerprint> {
        self.inode
    }

    /// Puts it at its path, durably. A symlink there is replaced, not followed.
    pub fn commit(mut self) -> Result<(), Problem> {
        crash::point();
        self.publish().map_err(explain)?;
        crash::point();
        self.place.sync().map_err(explain).map_err(Problem::from)
    }

    pub(super) fn beside(
        place: Place,
        ownership: Ownership,
        bytes: &[u8],
        unnamed: bool,
    ) -> Result<Self, FileError> {
        let temporary = temporary_name(&place);
        place.remove(&temporary)?;
        let create =
            |name: &Path, how: OFlag| place.folder.open_entry(name, how | OFlag::O_WRONLY, 0o600);
        // NFS and FUSE have no unnamed files. Any other failure comes again, and is reported then.
        let (mut file, content) = match unnamed.then(|| create(Path::new("."), OFlag::O_TMPFILE)) {
            Some(Ok(file)) => (
                file.try_clone().at("create", &place.path)?,
                Content::Unnamed(file),
            ),
            _ => (
                create(temporary.as_ref(), OFlag::O_CREAT | OFlag::O_EXCL)
                    .at("create", &place.path)?,
                Content::Named,
            ),
        };
        let staged = Self {
            place,
            content,
            inode: file.metadata().ok().as_ref().map(inode_of),
        };
        ownership.apply(&file).at(SET_ACCESS, &staged.place.path)?;
        file.write_all(bytes)
            .and_then(|()| file.sync_all())
            .at("write", &staged.place.path)?;
        Ok(staged)
    }

    fn in_place(
        place: Place,
        (file, found): (File, Metadata),
        mut ownership: Ownership,
        bytes: &[u8],
    ) -> Result<Self, FileError> {
        if found.nlink() > 1 {
            let reason = "it has other hard links, which would get the content too; remove them, or drop `in_place`";
            return Err(io::Error::other(reason)).at("write", &place.path);
        }
        // A full disk must show now, and not half-way through the file that is in use.
        let length = bytes.len().try_into().unwrap_or_default();
        if let Err(error @ (Errno::ENOSPC | Errno::EDQUOT)) =
            fallocate(&file, FallocateFlags::FALLOC_FL_KEEP_SIZE, 0, length)
        {
            return Err(error).at("write", &place.path);
        }
        // As with a new file, whoever owned it before does not get the key unless the config says so.
        ownership.owner = ownership.owner.or(geteuid().is_root().then_some(0));
        let content = Content::InPlace {
            file,
            ownership,
            bytes: bytes.to_vec(),
        };
        Ok(Self {
            place,
            content,
            inode: Some(inode_of(&found)),
        })
    }

    fn publish(&mut self) -> Result<(), FileError> {
        let Place { folder, name, path } = &self.place;
        let (name, temporary) = (name.as_os_str(), temporary_name(&self.place));
        match &self.content {
            Content::InPlace {
                file,
                ownership,
                bytes,
            } => {
                ownership.apply(file).at(SET_ACCESS, path)?;
                let written = file
                    .write_all_at(bytes, 0)
                    .and_then(|()| file.set_len(bytes.len() as u64));
                return written.and_then(|()| file.sync_all()).at("write", path);
            }
            Content::Unnamed(file) => {
                let own = format!("{OWN_FILES}/{}", file.as_raw_fd());
                linkat(
                    AT_FDCWD,
                    own.as_str(),
                    folder,
                    temporary.as_os_str(),
                    AtFlags::AT_SYMLINK_FOLLOW,
                )
                .at("create", path)?;
                self.content = Content::Named;
                crash::point();
            }
            Content::Named | Content::Published => {}
        }
        renameat(folder, temporary.as_os_str(), folder, name).at("replace", path)?;
        self.content = Content::Published;
        Ok(())
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if matches!(self.content, Content::Named) {
            let _ = self.place.remove(&temporary_name(&self.place));
        }
    }
}

/// Through here an unnamed file gets its name, with no privilege.
const OWN_FILES: &str = "/proc/self/fd";
const SET_ACCESS: &str = "set the owner, group and mode of";

enum Content {
    /// In the folder but without a name, so that a crash leaves nothing.
    Unnamed(File),
    /// Under the temporary name.
    Named,
    /// To be written over the file that is there.
    InPlace {
        file: File,
        ownership: Ownership,
        bytes: Vec<u8>,
    },
    Published,
}

/// An output's owner, group and mode, as numbers.
#[derive(Clone, Copy)]
pub(super) struct Ownership {
    owner: Option<u32>,
    group: Option<u32>,
    mode: u32,
}

impl Ownership {
    pub fn of(output: &Output) -> Result<Self, Problem> {
        let at_path = |error| format!("cannot write {}: {error}", output.path.display());
        Ok(Self {
            owner: output
                .owner
                .as_deref()
                .map(users::user_id)
                .transpose()
                .map_err(at_path)?,
            group: output
                .group
                .as_deref()
                .map(users::group_id)
                .transpose()
                .map_err(at_path)?,
            mode: output.mode,
        })
    }

    pub fn fits(self, found: &Metadata) -> bool {
        found.mode() & 0o7777 == self.mode && self.has_owners(found)
    }

    /// Whether a file in a shared folder may get the content. Whoever has it open would read it, whatever its
    /// mode is by then. With no `inode` to go by, it must admit nobody whom the output does not.
    fn is_our_file(self, found: &Metadata, inode: Option<Fingerprint>) -> bool {
        let has_our_owner = found.uid() == geteuid().as_raw() || Some(found.uid()) == self.owner;
        match inode {
            // Without a time of birth, a new file can pass for a deleted one whose number it got.
            Some(inode) => inode == inode_of(found) && (has_our_owner || found.created().is_ok()),
            None => {
                let is_other_group = found.mode() & 0o060 & !(self.mode << 3) != 0
                    && found.gid() != self.group.unwrap_or(getegid().as_raw());
                has_our_owner && found.mode() & 0o066 & !self.mode == 0 && !is_other_group
            }
        }
    }

    fn has_owners(self, found: &Metadata) -> bool {
        self.owner.is_none_or(|owner| owner == found.uid())
            && self.group.is_none_or(|group| group == found.gid())
    }

    /// The file is private while it changes hands, so that no third group can ever open it.
    fn apply(self, file: &File) -> io::Result<()> {
        let found = file.metadata()?;
        if !self.has_owners(&found) {
            file.set_permissions(Permissions::from_mode(0o600))?;
            if let Err(error) = fchown(file, self.owner, self.group) {
                // A file that is in use must stay readable.
                let _ = file.set_permissions(found.permissions());
                return Err(error);
            }
        }
        if self.fits(&found) {
            Ok(())
        } else {
            file.set_permissions(Permissions::from_mode(self.mode))
        }
    }
}

/// The device is left out, since its number can change with a reboot.
fn inode_of(found: &Metadata) -> Fingerprint {
    let born = found
        .created()
        .ok()
        .and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
    Fingerprint::of(format!(
        "{} {}",
        found.ino(),
        born.unwrap_or_default().as_nanos()
    ))
}

/// Only root can mount a file, and nobody can rename another over it.
fn is_mount_point(file: &File) -> bool {
    statx(
        file,
        "",
        rustix::fs::AtFlags::EMPTY_PATH,
        StatxFlags::empty(),
    )
    .is_ok_and(|found| found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

/// Only root may open a file of mode 0400 for writing, but its owner may lift that for a moment.
fn open_for_writing(place: &Place) -> io::Result<(File, Metadata)> {
    let refusal = match place.open(OFlag::O_WRONLY) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => error,
        opened => return opened,
    };
    let (file, found) = place.open(OFlag::O_RDONLY)?;
    file.set_permissions(Permissions::from_mode(found.mode() | 0o200))
        .map_err(|_| refusal)?;
    let opened = place.open(OFlag::O_WRONLY);
    file.set_permissions(found.permissions())?;
    opened
}

fn explain(error: FileError) -> String {
    let fix = match error.source.raw_os_error().map(Errno::from_raw) {
        Some(Errno::EBUSY) => "; if the file is a mount point, set `in_place = true`",
        Some(Errno::EPERM) if error.action == SET_ACCESS => {
            "; without root, `owner` must be certkeeper's own user, and `group` one of its groups"
        }
        Some(Errno::EACCES) => "; let the user that certkeeper runs as write there",
        _ => "",
    };
    format!("{error}{fix}")
}
