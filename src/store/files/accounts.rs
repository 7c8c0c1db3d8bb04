//! ACME accounts: one for each directory URL, so that renaming an issuer keeps its account.

use std::fs;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;

use super::layout::{ACCOUNTS, FILE_LIMIT};
use super::obstacles::read_if_present;
use super::{StateDir, invalid, names_in, obstacles, read_json, write_json};
use crate::model::{Endpoint, Fingerprint, KeyType, Problem, Timestamp};
use crate::os;
use crate::os::file;
use crate::os::file::{Access, At, FileError};
use crate::os::sync::KeyedMutex;
use crate::pki::Key;

const KEY: &str = "key.pem";
const NEXT_KEY: &str = "next-key.pem";
const REGISTRATION: &str = "account.json";
/// Between an account folder's name and the time at which it was retired.
const RETIRED: &str = ".retired-";

/// The characters of a host's name that go into a folder's name.
const HOST_LIMIT: usize = 100;
/// The kernel stamps files by a clock that is this coarse.
const FILE_TIME_STEP: Duration = Duration::from_millis(10);

/// By account folder, since several issuers, and the fleet, may share one account.
static LOCKS: LazyLock<KeyedMutex<PathBuf>> = LazyLock::new(KeyedMutex::default);

/// `account.json`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub directory: String,
    pub url: String,
    /// As last sent to the CA. `None` for an adopted account, whose contact is left as it is until
    /// one is declared.
    pub contact: Option<Vec<String>>,
}

#[derive(Clone, Debug)]
pub struct AccountFiles {
    folder: PathBuf,
    /// The operator's own key, which is never written to.
    external_key: Option<PathBuf>,
}

impl StateDir {
    pub fn account(&self, directory: &str, external_key: Option<&Path>) -> AccountFiles {
        let mut name = folder_name(directory);
        if external_key.is_some() {
            name.push_str("-given");
        }

        AccountFiles {
            folder: self.path().join(ACCOUNTS).join(name),
            external_key: external_key.map(Path::to_owned),
        }
    }

    pub fn account_for(&self, endpoint: &Endpoint) -> AccountFiles {
        self.account(&endpoint.directory, endpoint.account_key_file.as_deref())
    }
}

/// The key and its registration.
impl AccountFiles {
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn key_file(&self) -> PathBuf {
        let external = self.external_key.clone();
        external.unwrap_or_else(|| self.folder.join(KEY))
    }

    pub fn external_key(&self) -> Option<&Path> {
        self.external_key.as_deref()
    }

    pub fn is_external(&self) -> bool {
        self.external_key.is_some()
    }

    /// Held while the files are read and changed together.
    pub async fn lock(&self) -> OwnedMutexGuard<()> {
        LOCKS.lock(self.folder.clone()).await
    }

    /// `None` if there is none of ours yet, or it is damaged. An external key that cannot be used
    /// is an error.
    pub fn key(&self) -> Result<Option<Key>, FileError> {
        let Some(path) = &self.external_key else {
            return read_own_key(&self.key_file());
        };

        let key = account_key(&file::read(path, FILE_LIMIT)?)
            .map_err(|problem| invalid("use the account key", path, problem))?;
        Ok(Some(key))
    }

    /// The key is on disk before any CA hears of it, so a crash cannot lose an account or burn an
    /// EAB.
    pub fn key_or_new(&self) -> Result<Key, FileError> {
        if let Some(key) = self.key()? {
            return Ok(key);
        }
        self.retire()?;
        self.create_key(&self.key_file())
    }

    /// The registration, if it was made with this key.
    pub fn registration(&self, key: &Key) -> Result<Option<Registration>, FileError> {
        read_json(&self.registration_file(key))
    }

    pub fn save_registration(
        &self,
        key: &Key,
        registration: &Registration,
    ) -> Result<(), FileError> {
        self.create_folder()?;
        write_json(&self.registration_file(key), registration, Access::PRIVATE)
    }

    pub fn forget_registration(&self, key: &Key) -> Result<(), FileError> {
        obstacles::remove(&self.registration_file(key))?;
        Ok(())
    }

    /// An external key can be replaced behind our back, so its registration is filed under the key
    /// itself.
    fn registration_file(&self, key: &Key) -> PathBuf {
        if self.is_external() {
            let fingerprint = Fingerprint::of(key.pkcs8_der());
            self.folder.join(format!("account-{fingerprint}.json"))
        } else {
            self.folder.join(REGISTRATION)
        }
    }

    fn create_key(&self, path: &Path) -> Result<Key, FileError> {
        let key = Key::generate(KeyType::EcdsaP256)
            .map_err(|error| invalid("create", &self.key_file(), error.into()))?;
        self.write_key(path, &key)?;
        Ok(key)
    }

    fn write_key(&self, path: &Path, key: &Key) -> Result<(), FileError> {
        self.create_folder()?;
        obstacles::write_key(path, key)
    }

    fn create_folder(&self) -> Result<(), FileError> {
        if let Some(accounts) = self.folder.parent() {
            obstacles::create_folder(accounts, 0o700)?;
        }
        obstacles::create_folder(&self.folder, 0o700)
    }
}

/// A new key for the same account.
impl AccountFiles {
    /// The key of a rollover that has begun. The CA may or may not have taken it.
    pub fn next_key(&self) -> Result<Option<Key>, FileError> {
        read_own_key(&self.folder.join(NEXT_KEY))
    }

    pub fn begin_rollover(&self) -> Result<Key, FileError> {
        self.create_key(&self.folder.join(NEXT_KEY))
    }

    pub fn finish_rollover(&self) -> Result<(), FileError> {
        file::rename(&self.folder.join(NEXT_KEY), &self.key_file())?;
        file::sync_folder(&self.folder)
    }

    pub fn cancel_rollover(&self) -> Result<(), FileError> {
        obstacles::remove(&self.folder.join(NEXT_KEY))?;
        Ok(())
    }

    /// Makes the key's file newer than the registration's, which is what
    /// [`Self::key_changed_at`] goes by.
    pub fn note_key_change(&self) -> Result<(), FileError> {
        let path = self.key_file();
        let time = SystemTime::now() + FILE_TIME_STEP;
        File::open(&path)
            .and_then(|key| key.set_modified(time))
            .at("write", &path)
    }

    /// When the account got its key, if that was after it was registered.
    pub fn key_changed_at(&self) -> Option<Timestamp> {
        let modified = |name| fs::metadata(self.folder.join(name)).ok()?.modified().ok();
        let changed_at = modified(KEY)?;
        if changed_at <= modified(REGISTRATION)? {
            return None;
        }
        Some(changed_at.into())
    }
}

/// Another account in this one's place.
impl AccountFiles {
    /// Takes over another client's account, unless there is one already, and says whether it did.
    pub fn adopt(&self, key: &Key, registration: &Registration) -> Result<bool, FileError> {
        match self.key()? {
            None => self.write_key(&self.key_file(), key)?,
            Some(ours) if ours.pkcs8_der() != key.pkcs8_der() => return Ok(false),
            Some(_) if self.registration(key)?.is_some() => return Ok(false),
            // An earlier adoption was cut off.
            Some(_) => {}
        }

        self.save_registration(key, registration)?;
        Ok(true)
    }

    /// Takes the fleet's account. Another key that was here is retired.
    pub fn replace_with(
        &self,
        key: Option<&Key>,
        registration: Option<&Registration>,
    ) -> Result<(), FileError> {
        if self.key()?.map(|ours| ours.fingerprint()) != key.map(Key::fingerprint) {
            self.retire()?;
            if let Some(key) = key {
                self.write_key(&self.key_file(), key)?;
            }
        }

        if let (Some(key), Some(registration)) = (key, registration) {
            self.save_registration(key, registration)?;
        }
        Ok(())
    }

    /// Moves a dead account out of the way. Its key is kept, since keys are deleted only on
    /// request.
    pub fn retire(&self) -> Result<(), FileError> {
        let has_files = names_in(&self.folder).is_ok_and(|mut names| names.next().is_some());
        if !has_files {
            return Ok(());
        }

        let mut aside = self.folder.clone().into_os_string();
        aside.push(format!("{RETIRED}{}", os::now().millis()));
        file::rename(&self.folder, Path::new(&aside))
    }

    /// Whether this key belongs to an account that was retired here.
    pub fn has_retired(&self, key: &Key) -> bool {
        let folder = glob::Pattern::escape(&self.folder.to_string_lossy());
        let Ok(retired) = glob::glob(&format!("{folder}{RETIRED}*/{KEY}")) else {
            return false;
        };

        let pem = key.to_pem();
        retired
            .flatten()
            .any(|path| file::read(&path, FILE_LIMIT).is_ok_and(|found| found == pem.as_bytes()))
    }
}

/// The ACME library signs with P-256 only.
pub fn account_key(pem: &[u8]) -> Result<Key, Problem> {
    let key = Key::from_pem(pem)?;
    if key.key_type() != Some(KeyType::EcdsaP256) {
        return Err(Problem::new("it is not a P-256 key").with_fix(
            "make one with `openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256`",
        ));
    }
    Ok(key)
}

/// A damaged key counts as none.
fn read_own_key(path: &Path) -> Result<Option<Key>, FileError> {
    Ok(read_if_present(path)?.and_then(|pem| account_key(&pem).ok()))
}

/// The host, for people to read, and a digest of the whole URL.
fn folder_name(directory: &str) -> String {
    let without_scheme = directory.split("://").last().unwrap_or_default();
    let host = without_scheme.split('/').next().unwrap_or_default();
    let is_unsafe = |character: char| !character.is_ascii_alphanumeric() && character != '.';

    let host = host.replace(is_unsafe, "-");
    let digest = Fingerprint::of(directory).to_string();
    format!("{host:.HOST_LIMIT$}-{digest:.8}")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These are the folders in `tests/fixtures/format-1-d26359a`.
    #[test]
    fn an_accounts_folder_is_the_same_in_every_release() {
        let mut names = ["dir", "dir#dry-run"]
            .map(|path| folder_name(&format!("https://127.0.0.1:14000/{path}")));
        names.sort();
        assert_eq!(
            names,
            ["127.0.0.1-14000-08e59492", "127.0.0.1-14000-82032741"]
        );
    }
}
