//! The archive's entries, and how they are written.

use std::collections::BTreeMap;
use std::io;
use std::io::Write;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use tar::{EntryType, Header};

use crate::model::Fingerprint;
use crate::os;
use crate::store::db::FORMAT;
use crate::store::files::layout::{ACCOUNTS, ALERTS, CA, CERTS, CREATED, FORMAT_FILE, REVOCATIONS};

pub const EXPORT: &str = "store.json";
pub const MANIFEST: &str = "manifest.json";
/// What a backup holds of the state directory. The rest is rebuilt.
pub const CONTENTS: [&str; 7] = [
    FORMAT_FILE,
    ACCOUNTS,
    CA,
    CERTS,
    CREATED,
    ALERTS,
    REVOCATIONS,
];
/// Those that hold keys, in the order in which they are read: a certificate's root and account are
/// older than it is.
pub const FOLDERS: [&str; 3] = [CERTS, CA, ACCOUNTS];
/// Room for the export of 100,000 certificates with their history.
pub const ENTRY_LIMIT: u64 = 2 << 30;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    /// Each with its [`Item::fingerprint`].
    pub entries: BTreeMap<PathBuf, Fingerprint>,
}

pub enum Item {
    File { bytes: Vec<u8>, mode: u32 },
    Link(PathBuf),
}

pub struct Writer<W: Write> {
    tar: tar::Builder<W>,
    manifest: Manifest,
}

impl<W: Write> Writer<W> {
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
        let entries = &mut self.manifest.entries;
        entries.insert(name.to_owned(), item.fingerprint());
        self.append(name, item)
    }

    /// Also says how many entries there are.
    pub fn finish(mut self, export: Vec<u8>) -> io::Result<(usize, W)> {
        let private = |bytes| Item::File { bytes, mode: 0o600 };
        self.add(Path::new(EXPORT), &private(export))?;

        let manifest = serde_json::to_vec(&self.manifest)?;
        self.append(Path::new(MANIFEST), &private(manifest))?;
        Ok((self.manifest.entries.len(), self.tar.into_inner()?))
    }

    fn append(&mut self, name: &Path, item: &Item) -> io::Result<()> {
        let mut header = Header::new_gnu();
        header.set_mtime(os::now().seconds().unsigned_abs());
        header.set_uid(0);
        header.set_gid(0);

        match item {
            Item::File { bytes, mode } => {
                header.set_mode(*mode);
                header.set_size(bytes.len() as u64);
                self.tar.append_data(&mut header, name, bytes.as_slice())
            }
            Item::Link(target) => {
                header.set_entry_type(EntryType::Symlink);
                header.set_mode(0o777);
                header.set_size(0);
                self.tar.append_link(&mut header, name, target)
            }
        }
    }
}

impl Item {
    /// Of a file's mode and content, or a link's target.
    pub fn fingerprint(&self) -> Fingerprint {
        match self {
            Self::File { bytes, mode } => Fingerprint::of_parts([&mode.to_be_bytes()[..], bytes]),
            Self::Link(target) => Fingerprint::of(target.as_os_str().as_encoded_bytes()),
        }
    }
}

/// With no `..` and no root in any path or link, nothing can be reached but what lies below.
pub fn stays_inside(path: &Path) -> bool {
    path.components()
        .all(|part| matches!(part, Component::Normal(_)))
}
