//! Changing an account's key (RFC 8555, section 7.3.5), also from and to another client's.

use serde_json::json;

use super::registration::Lookup;
use crate::issuer::acme::Acme;
use crate::issuer::acme::error::AcmeError;
use crate::issuer::acme::jws::{self, Signer};
use crate::model::order::IssuerError;
use crate::pki::Key;
use crate::store::files::accounts::AccountFiles;

impl Acme {
    /// The new key is saved first. If the answer is lost, the CA is asked which key it has.
    pub async fn rotate_key(&self) -> Result<(), IssuerError> {
        if self.files.is_external() {
            return Err(IssuerError::local(
                "this account's key is your `account_key_file`, which other hosts may share; \
                 certkeeper does not replace it",
            ));
        }

        let session = self.required_session().await?;
        let mut sessions = self.sessions.lock().await;
        let _files = self.files.lock().await;
        sessions.close();

        let next = self.on_disk(AccountFiles::begin_rollover).await?;
        match self.change_key(&session.url, &session.key, &next).await {
            Ok(()) => Ok(self.on_disk(AccountFiles::finish_rollover).await?),
            Err(_) if self.resolve_key_change().await? => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Moves another client's account to our key, and says whether that was still to do. Our key
    /// is saved first, so after a crash the next order finds the account by it.
    pub async fn take_over(&self, account: &str, theirs: &Key) -> Result<bool, IssuerError> {
        let mut sessions = self.sessions.lock().await;
        let _files = self.files.lock().await;
        sessions.close();

        if let Some(saved) = self.saved_account().await? {
            if saved.registration.url == account {
                return Ok(false);
            }
            return Err(IssuerError::local(
                "certkeeper has another account at this CA",
            ));
        }

        let ours = self.on_disk(AccountFiles::key_or_new).await?;
        self.ensure_key(account, theirs, &ours).await?;
        self.save_registration(&ours, account, None).await?;
        self.on_disk(AccountFiles::note_key_change).await?;
        Ok(true)
    }

    /// Undoes [`Self::take_over`], and says whether that was still to do. certkeeper is left
    /// without an account, and keeps the key that it had.
    pub async fn hand_back(&self, account: &str, theirs: &Key) -> Result<bool, IssuerError> {
        let mut sessions = self.sessions.lock().await;
        let _files = self.files.lock().await;
        sessions.close();

        self.resolve_key_change().await?;
        let Some(ours) = self.saved_key().await? else {
            return Ok(false);
        };
        let is_our_account = match self.saved_account().await? {
            Some(saved) => saved.registration.url == account,
            None => self.has_key(account, &ours).await?,
        };
        if !is_our_account || ours.pkcs8_der() == theirs.pkcs8_der() {
            return Ok(false);
        }

        self.ensure_key(account, &ours, theirs).await?;
        self.on_disk(AccountFiles::retire).await?;
        Ok(true)
    }

    /// Ends a key change that was cut off, and says whether the CA had taken the new key.
    pub(super) async fn resolve_key_change(&self) -> Result<bool, AcmeError> {
        let Some(next) = self.on_disk(AccountFiles::next_key).await? else {
            return Ok(false);
        };

        let is_taken = matches!(self.look_up(&next).await?, Lookup::Found { .. });
        if is_taken {
            self.on_disk(AccountFiles::finish_rollover).await?;
        } else {
            self.on_disk(AccountFiles::cancel_rollover).await?;
        }
        Ok(is_taken)
    }

    /// Changes the key. A refusal may mean that an earlier request got through, which will do.
    async fn ensure_key(&self, account: &str, old: &Key, new: &Key) -> Result<(), AcmeError> {
        match self.change_key(account, old, new).await {
            Err(_) if self.has_key(account, new).await? => Ok(()),
            result => result,
        }
    }

    async fn change_key(&self, account: &str, old: &Key, new: &Key) -> Result<(), AcmeError> {
        let directory = self.transport.directory().await?;
        let Some(url) = &directory.key_change else {
            return Err(AcmeError::local("this CA does not offer key changes"));
        };

        let change = json!({ "account": account, "oldKey": jws::jwk(old)? });
        let inner = Signer::by_key(new).sign(url, None, Some(&change))?;
        self.transport
            .post(url, &Signer::by_account(old, account), Some(&inner))
            .await?;
        Ok(())
    }

    async fn has_key(&self, account: &str, key: &Key) -> Result<bool, AcmeError> {
        Ok(matches!(self.look_up(key).await?, Lookup::Found { url, .. } if url == account))
    }
}
