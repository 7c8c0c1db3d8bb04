//! The archive's entries, and how they are written and read.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::io::{BufReader, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use tar::{EntryType, Header};

use crate::model::Fingerprint;
use crate::model::text::one_line;
use crate::os::file::{At, FileError};
use crate::store::db::{Export, FORMAT, StoreError};
use crate::store::files::invalid;

const EXPORT: &str = "store.json";
const MANIFEST: &str = "manifest.json";
/// What a backup holds of the state directory. The rest is rebuilt.
pub const CONTENTS: [&str; 6] = [
    "format",
    "accounts",
    "ca",
    "certs",
    "created.json",
    "alerts.json",
];
/// Those that hold keys, in the order in which they are read: a certificate's root and account are older than it is.
pub const FOLDERS: [&str; 3] = ["certs", "ca", "accounts"];
/// Room for the export of 100,000 certificates with their history.
pub const ENTRY_LIMIT: u64 = 2 << 30;
/// For all that comes before an entry's content. The tar library reads a long name whole, whatever size it claims.
const HEADER_LIMIT: u64 = 64 << 10;
/// The first bytes of a compressed file, and the program that unpacks it.
const COMPRESSIONS: [(&[u8], &str); 4] = [
    (b"\x1f\x8b", "gzip"),
    (b"\xfd7zXZ", "xz"),
    (b"\x28\xb5\x2f\xfd", "zstd"),
    (b"BZh", "bzip2"),
];

/// An open backup, which can still be read after the process has changed its user.
pub struct Archive {
    file: File,
    path: PathBuf,
}

pub struct Writer<W: io::Write> {
    tar: tar::Builder<W>,
    manifest: Manifest,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    /// Of each entry's mode and content, or a link's target.
    entries: BTreeMap<PathBuf, Fingerprint>,
}

pub enum Item {
    File { bytes: Vec<u8>, mode: u32 },
    Link(PathBuf),
}

impl<W: io::Write> Writer<W> {
    pub fn new(to: W) -> Self {
        Self {
            tar: tar::Builder::new(to),
            manifest: Manifest {
                format: FORMAT,
                entries: BTreeMap::new(),
            },
        }
    }

    pub fn add(&mut self, name: &Path, item: &Item) -> io::Result<()> {
        self.manifest
            .entries
            .insert(name.to_owned(), item.fingerprint());
        item.append_to(&mut self.tar, name)
    }

    /// Also says how many entries there are.
    pub fn finish(mut self, export: Vec<u8>) -> io::Result<(usize, W)> {
        self.add(
            Path::new(EXPORT),
            &Item::File {
                bytes: export,
                mode: 0o600,
            },
        )?;
        let manifest = Item::File {
            bytes: serde_json::to_vec(&self.manifest)?,
            mode: 0o600,
        };
        manifest.append_to(&mut self.tar, Path::new(MANIFEST))?;
        Ok((self.manifest.entries.len(), self.tar.into_inner()?))
    }
}

impl Archive {
    pub fn open(path: &Path) -> Result<Self, FileError> {
        Ok(Self {
            file: File::open(path).at("read", path)?,
            path: path.into(),
        })
    }

    /// Reads the whole archive, and refuses one that is damaged, is too new or points outside.
    pub fn check(&self) -> Result<(), FileError> {
        self.read(|_, _| Ok(())).map(drop)
    }

    /// Whether any release of certkeeper wrote it, going by its entries' names.
    pub fn is_a_backup(&self) -> bool {
        let has_both = || -> io::Result<bool> {
            let (mut tar, mut missing) =
                (tar::Archive::new(self.rewound()?), vec![EXPORT, MANIFEST]);
            for entry in tar.entries_with_seek()?.raw(true) {
                let name = without_dots(&entry?.path()?);
                missing.retain(|wanted| name != Path::new(wanted));
            }
            Ok(missing.is_empty())
        };
        has_both().unwrap_or(false)
    }

    pub(super) fn read(
        &self,
        mut take: impl FnMut(&Path, Item) -> Result<(), FileError>,
    ) -> Result<Export, FileError> {
        if let Some(program) = self.compression() {
            return Err(self.refuse(&format!(
                "it is compressed with {program}; run `{program} -d` on it first"
            )));
        }
        let allowed = Cell::new(HEADER_LIMIT);
        let file = BufReader::with_capacity(1 << 16, self.rewound().at("read", &self.path)?);
        let mut tar = tar::Archive::new(Metered {
            file,
            allowed: &allowed,
        });
        let (mut seen, mut manifest, mut export) =
            (BTreeMap::new(), None::<Manifest>, None::<Export>);
        for entry in tar.entries().map_err(|_| self.damaged())? {
            let mut entry = entry.map_err(|_| self.damaged())?;
            allowed.set(ENTRY_LIMIT);
            let read = self.read_entry(&mut entry)?;
            allowed.set(HEADER_LIMIT);
            let Some((name, item)) = read else { continue };
            if !name.starts_with(MANIFEST) {
                seen.insert(name.clone(), item.fingerprint());
            }
            match (name.to_str(), item) {
                (Some(MANIFEST), Item::File { bytes, .. }) => {
                    manifest = serde_json::from_slice(&bytes).ok()
                }
                (Some(EXPORT), Item::File { bytes, .. }) => {
                    export = serde_json::from_slice(&bytes).ok()
                }
                (_, item) => take(&name, item)?,
            }
        }
        let Manifest { format, entries } = manifest.ok_or_else(|| self.damaged())?;
        if format > FORMAT {
            return Err(self.refuse(&StoreError::Newer { found: format }.to_string()));
        }
        match entries.keys().chain(seen.keys()).find(|name| entries.get(*name) != seen.get(*name)) {
            None => export.ok_or_else(|| self.damaged()),
            Some(name) => Err(self.refuse(&format!(
                "it is damaged: \"{}\" is missing, was added, or has another content or mode than its manifest says",
                shown(name)
            ))),
        }
    }

    /// `None` for a folder, which `tar` adds when a backup is packed again.
    fn read_entry(
        &self,
        entry: &mut tar::Entry<'_, impl Read>,
    ) -> Result<Option<(PathBuf, Item)>, FileError> {
        let damaged = |_| self.damaged();
        let name = without_dots(&entry.path().map_err(damaged)?);
        let outside = || {
            self.refuse(&format!(
                "its entry \"{}\" points outside the state directory",
                shown(&name)
            ))
        };
        let item = match entry.header().entry_type() {
            _ if !stays_inside(&name) => return Err(outside()),
            EntryType::Directory => return Ok(None),
            EntryType::Regular if is_known(&name) && entry.size() <= ENTRY_LIMIT => {
                let (mut bytes, mode) =
                    (Vec::new(), entry.header().mode().map_err(damaged)? & 0o777);
                entry.read_to_end(&mut bytes).map_err(damaged)?;
                Item::File { bytes, mode }
            }
            EntryType::Symlink if is_known(&name) => Item::Link(
                entry
                    .link_name()
                    .map_err(damaged)?
                    .filter(|it| stays_inside(it))
                    .ok_or_else(outside)?
                    .into_owned(),
            ),
            _ => {
                return Err(self.refuse(&format!(
                    "its entry \"{}\" does not belong in a backup",
                    shown(&name)
                )));
            }
        };
        Ok(Some((name, item)))
    }

    fn compression(&self) -> Option<&'static str> {
        let mut start = [0; 8];
        self.file.read_exact_at(&mut start, 0).ok()?;
        COMPRESSIONS
            .into_iter()
            .find(|(magic, _)| start.starts_with(magic))
            .map(|(_, program)| program)
    }

    fn damaged(&self) -> FileError {
        self.refuse("it is damaged or cut short, or is not a certkeeper backup")
    }

    fn refuse(&self, reason: &str) -> FileError {
        invalid(
            "restore from",
            &self.path,
            format!("{reason}; nothing was changed"),
        )
    }

    fn rewound(&self) -> io::Result<&File> {
        (&self.file).rewind().map(|()| &self.file)
    }
}

/// A reader that fails once more is asked of it than `allowed`, which its owner refills.
struct Metered<'a, R> {
    file: R,
    allowed: &'a Cell<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read(buffer)?;
        self.allowed.set(
            self.allowed
                .get()
                .checked_sub(length as u64)
                .ok_or(io::ErrorKind::FileTooLarge)?,
        );
        Ok(length)
    }
}

fn without_dots(name: &Path) -> PathBuf {
    name.components()
        .filter(|part| *part != Component::CurDir)
        .collect()
}

fn shown(name: &Path) -> String {
    one_line(&name.to_string_lossy(), 200)
}

fn is_known(name: &Path) -> bool {
    CONTENTS
        .into_iter()
        .chain([EXPORT, MANIFEST])
        .any(|top| name.starts_with(top))
}

/// With no `..` and no root in any path or link, nothing can be reached but what lies below.
pub fn stays_inside(path: &Path) -> bool {
    path.components()
        .all(|part| matches!(part, Component::Normal(_)))
}

impl Item {
    fn fingerprint(&self) -> Fingerprint {
        match self {
            Self::File { bytes, mode } => Fingerprint::of_parts([&mode.to_be_bytes()[..], bytes]),
            Self::Link(target) => Fingerprint::of(target.as_os_str().as_encoded_bytes()),
        }
    }

    fn append_to(&self, tar: &mut tar::Builder<impl io::Write>, name: &Path) -> io::Result<()> {
        let mut header = Header::new_gnu();
        header.set_mtime(crate::os::now().seconds().unsigned_abs());
        header.set_uid(0);
        header.set_gid(0);
        match self {
            Self::File { bytes, mode } => {
                header.set_mode(*mode);
                header.set_size(bytes.len() as u64);
                tar.append_data(&mut header, name, bytes.as_slice())
            }
            Self::Link(target) => {
                header.set_entry_type(EntryType::Symlink);
                header.set_mode(0o777);
                header.set_size(0);
                tar.append_link(&mut header, name, target)
            }
        }
    }
}
