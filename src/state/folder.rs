//! One certificate's folder, and the only ways in which it changes.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{invalid, read_if_present, read_json, to_json, write_json};
use crate::host::crash;
use crate::host::file::{self, Access, At, FileError};
use crate::model::{Attempt, Fingerprint, Issued, Ledger, Revision, Timestamp};
use crate::pki::{Chain, Key};

pub(super) const KEY: &str = "privkey.pem";
pub(super) const META: &str = "meta.json";
pub(super) const ORDER: &str = "order.json";
pub(super) const LINKED: [&str; 4] = ["cert.pem", "chain.pem", "fullchain.pem", KEY];
/// The current revision and two to roll back to.
const KEPT_REVISIONS: usize = 3;

#[derive(Clone, Debug)]
pub struct Folder(PathBuf);

/// A revision as it lies on disk.
#[derive(Clone, Debug)]
pub struct Stored {
    /// `None` if `meta.json` is lost.
    pub issued: Option<Issued>,
    pub chain: Chain,
    /// `None` if the key is lost, or is not this certificate's.
    pub key: Option<Key>,
}

/// `meta.json`. It holds the chain too, so that the certificate files can be repaired.
#[derive(Serialize, Deserialize)]
struct Meta {
    #[serde(flatten)]
    issued: Issued,
    chain: String,
}

impl Folder {
    pub(super) fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Puts the key for the next revision on disk, in place of whatever an earlier attempt left.
    pub fn begin(&self, key: &Key) -> Result<(), FileError> {
        let next = self.next();
        file::create_folder(&self.0, 0o755)?;
        file::create_folder(&next, 0o700)?;
        file::remove(&next.join(ORDER))?;
        file::replace(&next.join(KEY), key.to_pem().as_bytes(), Access::PRIVATE)
    }

    /// Keeps the order's URL beside its key, so that a lost store does not lose the order.
    pub fn keep_order(&self, attempt: &Attempt) -> Result<(), FileError> {
        write_json(&self.next().join(ORDER), attempt, Access::PRIVATE)
    }

    pub fn pending_key(&self) -> Result<Option<Key>, FileError> {
        read_key(&self.next())
    }

    pub fn pending_attempt(&self) -> Result<Option<Attempt>, FileError> {
        read_json(&self.next().join(ORDER))
    }

    pub fn discard_pending(&self) -> Result<(), FileError> {
        let next = self.next();
        file::remove(&next.join(ORDER))?;
        file::if_present(fs::remove_dir_all(&next).at("delete", &next)).map(drop)
    }

    /// Completes the pending revision and gives it its number, in one rename. That fails if the number is taken.
    pub fn seal(&self, issued: &Issued, chain: &Chain) -> Result<(), FileError> {
        let next = self.next();
        let contents = contents(&next, Some(issued), chain)?;
        // Written first and synced afterwards, so that the file system can commit them together.
        let files = contents.iter().map(|(path, bytes)| Ok((path, file::create(path, bytes, Access::PUBLIC)?)));
        for (path, file) in files.collect::<Result<Vec<_>, FileError>>()? {
            file.sync_all().at("write", path)?;
        }
        fs::set_permissions(&next, Permissions::from_mode(0o755)).at("set the mode of", &next)?;
        file::sync_folder(&next)?;
        let sealed = self.revision(issued.revision);
        file::rename(&next, &sealed)?;
        file::sync_folder(&self.0)?;
        file::remove(&sealed.join(ORDER)).map(drop)
    }

    /// Writes revision 0, unless one for these names is there. `current` never points at half of one.
    pub fn write_placeholder(&self, key: &Key, chain: &Chain) -> Result<(), FileError> {
        let (fresh, place) = (self.0.join(".placeholder"), self.revision(Revision::PLACEHOLDER));
        file::create_folder(&self.0, 0o755)?;
        file::create_folder(&fresh, 0o755)?;
        file::replace(&fresh.join(KEY), key.to_pem().as_bytes(), Access::PRIVATE)?;
        for (path, bytes) in contents(&fresh, None, chain)? {
            file::replace(&path, &bytes, Access::PUBLIC)?;
        }
        if !place.exists() {
            return file::rename(&fresh, &place);
        }
        file::exchange(&fresh, &place)?;
        fs::remove_dir_all(&fresh).at("delete", &fresh)
    }

    /// Repairs the revision's files and the links, and then switches `current`. `issued` is `None` for the placeholder.
    pub fn install(&self, issued: Option<&Issued>, key_access: Option<Access>) -> Result<(), FileError> {
        let revision = issued.map_or(Revision::PLACEHOLDER, |issued| issued.revision);
        let folder = self.revision(revision);
        let stored = self.load(revision)?.filter(|stored| stored.key.is_some());
        let stored = stored.ok_or_else(|| invalid("install", &folder, "it holds no matching key and certificate"))?;
        for (path, bytes) in contents(&folder, issued, &stored.chain)? {
            if read_if_present(&path)?.as_ref() != Some(&bytes) {
                file::replace(&path, &bytes, Access::PUBLIC)?;
            }
        }
        let revisions = self.revisions()?;
        if let Some(access) = key_access {
            self.share_keys(&revisions, access)?;
        }

        let current = self.0.join("current");
        let mut changed = false;
        for name in LINKED {
            changed |= file::link(&Path::new("current").join(name), &self.0.join(name))?;
        }
        // A copy that followed links leaves a folder here, which no rename could replace.
        if fs::symlink_metadata(&current).is_ok_and(|found| found.is_dir()) {
            file::rename(&current, &self.0.join(format!("current.copied-{}", crate::host::now().seconds())))?;
        }
        crash::point();
        if file::link(Path::new(&revision.to_string()), &current)? || changed {
            file::sync_folder(&self.0)?;
        }

        let old = revisions
            .iter()
            .rev()
            .enumerate()
            .filter(|(age, old)| *age >= KEPT_REVISIONS || **old == Revision::PLACEHOLDER);
        for (_, old) in old.filter(|(_, old)| **old != revision) {
            self.delete_revision(*old)?;
        }
        Ok(())
    }

    /// The certificate comes from whichever of its files is left. `None` if none is.
    pub fn load(&self, revision: Revision) -> Result<Option<Stored>, FileError> {
        self.load_with(revision, read_key(&self.revision(revision))?)
    }

    /// For a user who may not read the key.
    pub fn load_public(&self, revision: Revision) -> Result<Option<Stored>, FileError> {
        self.load_with(revision, None)
    }

    /// The numbers that have a folder, lowest first.
    pub fn revisions(&self) -> Result<Vec<Revision>, FileError> {
        let Some(entries) = file::if_present(fs::read_dir(&self.0).at("list", &self.0))? else { return Ok(Vec::new()) };
        let mut revisions: Vec<Revision> =
            entries.flatten().filter_map(|entry| number(Path::new(&entry.file_name()))).collect();
        revisions.sort();
        Ok(revisions)
    }

    pub fn ledger(&self) -> Result<Option<Ledger>, FileError> {
        read_json(&self.ledger_file())
    }

    pub fn save_ledger(&self, ledger: &Ledger) -> Result<(), FileError> {
        if ledger.is_empty() {
            return if file::remove(&self.ledger_file())? { file::sync_folder(&self.0) } else { Ok(()) };
        }
        file::create_folder(&self.0, 0o755)?;
        write_json(&self.ledger_file(), ledger, Access::PRIVATE)
    }

    /// Keeps what was at an adopted output's path, where no server will load it.
    pub fn keep_copy(&self, of: &Path, bytes: &[u8], now: Timestamp) -> Result<PathBuf, FileError> {
        let name = of.file_name().unwrap_or_default().to_string_lossy().chars().take(50).collect::<String>();
        let digest = Fingerprint::of(bytes).to_string();
        let copy = self.adopted().join(format!("{name}.{}.{}", now.seconds(), digest.get(..8).unwrap_or_default()));
        file::create_folder(&self.0, 0o755)?;
        file::create_folder(&self.adopted(), 0o700)?;
        file::replace(&copy, bytes, Access::PRIVATE)?;
        Ok(copy)
    }

    pub(super) fn revision(&self, revision: Revision) -> PathBuf {
        self.0.join(revision.to_string())
    }

    pub(super) fn next(&self) -> PathBuf {
        self.0.join(".next")
    }

    pub(super) fn adopted(&self) -> PathBuf {
        self.0.join("adopted")
    }

    pub(super) fn ledger_file(&self) -> PathBuf {
        self.0.join("ledger.json")
    }

    fn load_with(&self, revision: Revision, key: Option<Key>) -> Result<Option<Stored>, FileError> {
        let folder = self.revision(revision);
        let meta = read_json::<Meta>(&folder.join(META))?.filter(|meta| meta.issued.revision == revision);
        let kept = meta.and_then(|meta| Some((Chain::from_pem(meta.chain.as_bytes()).ok()?, meta.issued)));
        let (chain, issued) = match kept.filter(|(chain, issued)| chain.leaf().fingerprint == issued.fingerprint) {
            Some((chain, issued)) => (chain, Some(issued)),
            None => {
                let read = |name: &str| read_if_present(&folder.join(name)).map(Option::unwrap_or_default);
                let texts = [read("fullchain.pem")?, [read("cert.pem")?, read("chain.pem")?].concat()];
                let chains = texts.iter().filter_map(|text| Chain::from_pem(text).ok());
                let Some(chain) = chains.min_by_key(|chain| !key.as_ref().is_some_and(|key| chain.leaf().matches(key)))
                else {
                    return Ok(None);
                };
                (chain, None)
            }
        };
        let key = key.filter(|key| chain.leaf().matches(key));
        Ok(Some(Stored { issued, chain, key }))
    }

    /// Gives every kept key this access, and lets a group's members reach it.
    fn share_keys(&self, revisions: &[Revision], access: Access) -> Result<(), FileError> {
        for revision in revisions {
            let path = self.revision(*revision).join(KEY);
            if fs::metadata(&path).is_ok_and(|found| !has_access(&found, access)) {
                File::open(&path).and_then(|key| access.apply(&key)).at("set the group and mode of", &path)?;
            }
        }
        let ours = self.0.ancestors().take(3).map(Path::to_owned).chain(revisions.iter().map(|it| self.revision(*it)));
        for folder in ours.filter(|_| access.group.is_some()) {
            let mode = fs::metadata(&folder).at("read", &folder)?.mode();
            if mode & 0o011 != 0o011 {
                fs::set_permissions(&folder, Permissions::from_mode(mode | 0o011)).at("set the mode of", &folder)?;
            }
        }
        Ok(())
    }

    /// A file that someone else put there stays, and so does its folder.
    fn delete_revision(&self, revision: Revision) -> Result<(), FileError> {
        let folder = self.revision(revision);
        for name in LINKED.into_iter().chain([META, ORDER]) {
            file::remove(&folder.join(name))?;
        }
        let _ = fs::remove_dir(&folder);
        Ok(())
    }
}

pub(super) fn has_access(found: &fs::Metadata, access: Access) -> bool {
    found.mode() & 0o7777 == access.mode && access.group.is_none_or(|group| found.gid() == group)
}

/// The revision that a folder's name, or the target of `current`, stands for.
pub(super) fn number(name: &Path) -> Option<Revision> {
    let name = name.to_str()?;
    name.parse().ok().map(Revision).filter(|revision| revision.to_string() == name)
}

/// The public files of a revision, as they should be.
pub(super) fn contents(
    folder: &Path,
    issued: Option<&Issued>,
    chain: &Chain,
) -> Result<Vec<(PathBuf, Vec<u8>)>, FileError> {
    let texts =
        [("cert.pem", chain.cert_pem()), ("chain.pem", chain.chain_pem()), ("fullchain.pem", chain.fullchain_pem())];
    let mut files: Vec<_> = texts.into_iter().map(|(name, text)| (folder.join(name), text.into_bytes())).collect();
    if let Some(issued) = issued {
        let path = folder.join(META);
        files.push((path.clone(), to_json(&path, &Meta { issued: issued.clone(), chain: chain.fullchain_pem() })?));
    }
    Ok(files)
}

/// A key that cannot be read is an error, not a lost key: only a lost one is worth a new order.
fn read_key(folder: &Path) -> Result<Option<Key>, FileError> {
    Ok(read_if_present(&folder.join(KEY))?.and_then(|pem| Key::from_pem(&pem).ok()))
}
