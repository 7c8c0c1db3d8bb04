//! ACME accounts: one for each directory URL, so that renaming an issuer keeps its account.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{FILE_LIMIT, StateDir, invalid, obstacles, read_if_present, read_json, write_json};
use crate::model::{Endpoint, Fingerprint, KeyType, Problem};
use crate::os::file;
use crate::os::file::{Access, FileError};
use crate::pki::Key;

/// By account folder, since several issuers, and the fleet, may share one account.
static LOCKS: std::sync::LazyLock<crate::os::sync::KeyedMutex<PathBuf>> =
    std::sync::LazyLock::new(Default::default);

/// `account.json`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub directory: String,
    pub url: String,
    /// As last sent to the CA. `None` for an adopted account, whose contact is left as it is until one is declared.
    pub contact: Option<Vec<String>>,
}

#[derive(Clone, Debug)]
pub struct AccountFiles {
    folder: PathBuf,
    /// The operator's own key, which is never written to.
    given_key: Option<PathBuf>,
}

impl StateDir {
    pub fn account(&self, directory: &str, given_key: Option<&Path>) -> AccountFiles {
        let host = directory
            .split("://")
            .last()
            .unwrap_or_default()
            .split('/')
            .next()
            .unwrap_or_default();
        let host: String = host
            .chars()
            .map(|c| {
                if c.is_ascii_alphanumeric() || c == '.' {
                    c
                } else {
                    '-'
                }
            })
            .take(100)
            .collect();
        let digest = Fingerprint::of(directory).to_string();
        let suffix = if given_key.is_some() { "-given" } else { "" };
        let folder = self.path().join("accounts").join(format!(
            "{host}-{}{suffix}",
            digest.get(..8).unwrap_or_default()
        ));
        AccountFiles {
            folder,
            given_key: given_key.map(Path::to_owned),
        }
    }

    pub fn account_for(&self, endpoint: &Endpoint) -> AccountFiles {
        self.account(&endpoint.directory, endpoint.account_key_file.as_deref())
    }
}

impl AccountFiles {
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn key_file(&self) -> PathBuf {
        self.given_key
            .clone()
            .unwrap_or_else(|| self.folder.join("key.pem"))
    }

    /// Held while the files are read and changed together.
    pub async fn lock(&self) -> tokio::sync::OwnedMutexGuard<()> {
        LOCKS.lock(self.folder.clone()).await
    }

    pub fn is_external(&self) -> bool {
        self.given_key.is_some()
    }

    /// `None` if there is none of ours yet, or it is damaged. A given key that cannot be used is an error.
    pub fn key(&self) -> Result<Option<Key>, FileError> {
        let path = self.key_file();
        if !self.is_external() {
            return Ok(read_if_present(&path)?.and_then(|pem| account_key(&pem).ok()));
        }
        account_key(&file::read(&path, FILE_LIMIT)?)
            .map(Some)
            .map_err(|reason| invalid("use the account key", &path, reason))
    }

    /// The key is on disk before any CA hears of it, so a crash cannot lose an account or burn an EAB.
    pub fn key_or_new(&self) -> Result<Key, FileError> {
        if let Some(key) = self.key()? {
            return Ok(key);
        }
        self.retire()?;
        let key = self.generate()?;
        self.write_key(&self.key_file(), &key)?;
        Ok(key)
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
        obstacles::remove(&self.registration_file(key)).map(drop)
    }

    /// Takes over another client's account, unless there is one already, and says whether it did.
    pub fn adopt(&self, key: &Key, registration: &Registration) -> Result<bool, FileError> {
        match self.key()? {
            Some(ours)
                if ours.pkcs8_der() != key.pkcs8_der() || self.registration(key)?.is_some() =>
            {
                return Ok(false);
            }
            Some(_) => {}
            None => self.write_key(&self.key_file(), key)?,
        }
        self.save_registration(key, registration).map(|()| true)
    }

    /// The key of a rollover that has begun. The CA may or may not have taken it.
    pub fn next_key(&self) -> Result<Option<Key>, FileError> {
        Ok(read_if_present(&self.next_key_file())?.and_then(|pem| account_key(&pem).ok()))
    }

    pub fn begin_rollover(&self) -> Result<Key, FileError> {
        let key = self.generate()?;
        self.write_key(&self.next_key_file(), &key)?;
        Ok(key)
    }

    pub fn finish_rollover(&self) -> Result<(), FileError> {
        file::rename(&self.next_key_file(), &self.key_file())?;
        file::sync_folder(&self.folder)
    }

    /// When the account got its key, if that was after it was registered.
    pub fn key_changed_at(&self) -> Option<crate::model::Timestamp> {
        let modified = |name| {
            fs::metadata(self.folder.join(name))
                .and_then(|found| found.modified())
                .ok()
        };
        modified("key.pem")
            .filter(|key| modified("account.json").is_some_and(|it| it < *key))
            .map(Into::into)
    }

    pub fn note_key_change(&self) -> Result<(), FileError> {
        let (path, now) = (
            self.key_file(),
            std::time::SystemTime::now() + std::time::Duration::from_millis(10),
        );
        file::At::at(
            fs::File::open(&path).and_then(|key| key.set_modified(now)),
            "write",
            &path,
        )
    }

    pub fn cancel_rollover(&self) -> Result<(), FileError> {
        obstacles::remove(&self.next_key_file()).map(drop)
    }

    /// Moves a dead account out of the way. Its key is kept, since keys are deleted only on request.
    pub fn retire(&self) -> Result<(), FileError> {
        if fs::read_dir(&self.folder).is_ok_and(|mut entries| entries.next().is_some()) {
            let mut name = self.folder.clone().into_os_string();
            name.push(format!(".retired-{}", crate::os::now().millis()));
            file::rename(&self.folder, Path::new(&name))?;
        }
        Ok(())
    }

    /// Takes the fleet's account. Another key that was here is retired.
    pub fn replace_with(
        &self,
        key: Option<&Key>,
        registration: Option<&Registration>,
    ) -> Result<(), FileError> {
        if self.key()?.map(|ours| ours.fingerprint()) != key.map(Key::fingerprint) {
            self.retire()?;
            key.map(|key| self.write_key(&self.key_file(), key))
                .transpose()?;
        }
        key.zip(registration)
            .map(|(key, it)| self.save_registration(key, it))
            .transpose()
            .map(drop)
    }

    pub fn has_retired(&self, key: &Key) -> bool {
        let pattern = format!(
            "{}.retired-*/key.pem",
            glob::Pattern::escape(&self.folder.to_string_lossy())
        );
        let mut retired = glob::glob(&pattern).into_iter().flatten().flatten();
        retired.any(|path| {
            file::read(&path, FILE_LIMIT).is_ok_and(|pem| pem == key.to_pem().as_bytes())
        })
    }

    /// A given key can be replaced behind our back, so its registration is filed under the key itself.
    fn registration_file(&self, key: &Key) -> PathBuf {
        match self.is_external() {
            true => self
                .folder
                .join(format!("account-{}.json", Fingerprint::of(key.pkcs8_der()))),
            false => self.folder.join("account.json"),
        }
    }

    fn next_key_file(&self) -> PathBuf {
        self.folder.join("next-key.pem")
    }

    fn generate(&self) -> Result<Key, FileError> {
        Key::generate(KeyType::EcdsaP256)
            .map_err(|reason| invalid("create", &self.key_file(), reason))
    }

    fn write_key(&self, path: &Path, key: &Key) -> Result<(), FileError> {
        self.create_folder()?;
        obstacles::replace(path, key.to_pem().as_bytes(), Access::PRIVATE)
    }

    fn create_folder(&self) -> Result<(), FileError> {
        self.folder
            .ancestors()
            .take(2)
            .collect::<Vec<_>>()
            .into_iter()
            .rev()
            .try_for_each(|it| obstacles::create_folder(it, 0o700))
    }
}

pub fn account_key(pem: &[u8]) -> Result<Key, Problem> {
    let wrong = "it is not a P-256 key; make one with `openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256`";
    Some(Key::from_pem(pem)?)
        .filter(|key| key.key_type() == Some(KeyType::EcdsaP256))
        .ok_or_else(|| wrong.into())
}
