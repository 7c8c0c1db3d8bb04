//! Changing an account's key (RFC 8555, section 7.3.5), also from and to another client's.

use serde_json::json;

use super::{AccountFiles, IssuerError, Lookup, everything};
use crate::issuer::acme::failure::AcmeError;
use crate::issuer::acme::jws::Signer;
use crate::issuer::acme::{Acme, jws};
use crate::pki::Key;

impl Acme {
    /// Says whether it had to. Our key is saved first, so after a crash the next order finds the account by it.
    pub async fn take_over(&self, account: &str, theirs: &Key) -> Result<bool, IssuerError> {
        let (mut sessions, _lock) = (self.sessions.lock().await, self.lock_files().await);
        let take = async {
            match self.saved().await? {
                Some((_, known)) if known.url == account => return Ok(false),
                Some(_) => {
                    return Err(AcmeError::Local(
                        "certkeeper has another account at this CA".into(),
                    ));
                }
                None => {}
            }
            let ours = self.on_disk(AccountFiles::key_or_new).await?;
            self.ensure_key(account, theirs, &ours).await?;
            self.save(&ours, account, None).await?;
            self.on_disk(AccountFiles::note_key_change)
                .await
                .map(|()| true)
        };
        sessions.open = None;
        take.await.map_err(everything)
    }

    /// Says whether it had to. certkeeper is left without an account, and keeps the key that it had.
    pub async fn hand_back(&self, account: &str, theirs: &Key) -> Result<bool, IssuerError> {
        let (mut sessions, _lock) = (self.sessions.lock().await, self.lock_files().await);
        let give = async {
            self.resolve_rollover().await?;
            let Some(ours) = self.on_disk(AccountFiles::key).await? else {
                return Ok(false);
            };
            let has_it = match self.saved().await? {
                Some((_, known)) => known.url == account,
                None => self.has_key(account, &ours).await?,
            };
            if !has_it || ours.pkcs8_der() == theirs.pkcs8_der() {
                return Ok(false);
            }
            self.ensure_key(account, &ours, theirs).await?;
            self.on_disk(AccountFiles::retire).await.map(|()| true)
        };
        sessions.open = None;
        give.await.map_err(everything)
    }

    pub(super) async fn change_key(
        &self,
        account: &str,
        old: &Key,
        new: &Key,
    ) -> Result<(), AcmeError> {
        let directory = self.transport.directory().await?;
        let url = directory.key_change.as_deref();
        let url =
            url.ok_or_else(|| AcmeError::Local("this CA does not offer key changes".into()))?;
        let change = json!({ "account": account, "oldKey": jws::jwk(old).map_err(String::from).map_err(AcmeError::Local)? });
        let inner = Signer::by_key(new)
            .sign(url, None, Some(&change))
            .map_err(String::from)
            .map_err(AcmeError::Local)?;
        self.transport
            .post(url, &Signer::by_account(old, account), Some(&inner))
            .await
            .map(drop)
    }

    /// A refusal may mean that an earlier request got through.
    async fn ensure_key(&self, account: &str, old: &Key, new: &Key) -> Result<(), AcmeError> {
        match self.change_key(account, old, new).await {
            Err(_) if self.has_key(account, new).await? => Ok(()),
            changed => changed,
        }
    }

    async fn has_key(&self, account: &str, key: &Key) -> Result<bool, AcmeError> {
        Ok(matches!(self.look_up(key).await?, Lookup::Found { url, .. } if url == account))
    }
}
