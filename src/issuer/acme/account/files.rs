//! The account's files, which are read and written on another thread.

use crate::issuer::acme::error::AcmeError;
use crate::issuer::acme::{Acme, with_file_timeout};
use crate::os::file::FileError;
use crate::os::sync::{blocking, blocking_at};
use crate::pki::Key;
use crate::store::files::accounts::{AccountFiles, Registration};

pub struct SavedAccount {
    pub key: Key,
    pub registration: Registration,
}

impl Acme {
    pub(super) async fn saved_key(&self) -> Result<Option<Key>, AcmeError> {
        self.read_key_file(AccountFiles::key).await
    }

    /// `None` until there is both a key and the URL of its account.
    pub(super) async fn saved_account(&self) -> Result<Option<SavedAccount>, AcmeError> {
        self.read_key_file(read_account).await
    }

    /// `contact` is what the CA has, if we know that.
    pub(super) async fn save_registration(
        &self,
        key: &Key,
        url: &str,
        contact: Option<Vec<String>>,
    ) -> Result<(), AcmeError> {
        let key = key.clone();
        let registration = Registration {
            directory: self.settings.endpoint.directory.clone(),
            url: url.to_owned(),
            contact,
        };
        self.on_disk(move |files| files.save_registration(&key, &registration))
            .await
    }

    pub(super) async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&AccountFiles) -> Result<T, FileError> + Send + 'static,
    ) -> Result<T, AcmeError> {
        let files = self.files.clone();
        Ok(blocking(move || Ok(work(&files)?)).await?)
    }

    async fn read_key_file<T: Send + 'static>(
        &self,
        read: fn(&AccountFiles) -> Result<T, FileError>,
    ) -> Result<T, AcmeError> {
        let Some(path) = self.files.external_key() else {
            return self.on_disk(read).await;
        };

        let files = self.files.clone();
        let read = async { Ok(blocking_at(path, move || Ok(read(&files)?)).await?) };
        with_file_timeout("`account_key_file`", read).await
    }
}

fn read_account(files: &AccountFiles) -> Result<Option<SavedAccount>, FileError> {
    let Some(key) = files.key()? else {
        return Ok(None);
    };
    let registration = files.registration(&key)?;
    Ok(registration.map(|registration| SavedAccount { key, registration }))
}
