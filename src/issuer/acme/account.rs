//! The account at the CA, and what an operator can do with it.

mod files;
mod key_change;
mod recovery;
mod registration;
mod session;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use self::recovery::Diagnosis;
use self::registration::Lookup;
pub use self::session::{Session, SessionCache};
use super::transport::LibraryCall;
use super::{Acme, jws};
use crate::model::Problem;
use crate::model::order::{IssuerError, IssuerErrorKind};
use crate::model::text::one_line;
use crate::store::files::accounts::AccountFiles;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AccountSummary {
    pub directory: String,
    pub url: String,
    pub status: String,
    pub contact: Vec<String>,
    pub thumbprint: String,
    pub key_file: PathBuf,
}

/// What the CA says about the stored account.
pub enum AccountStatus {
    Valid,
    /// Deactivated or revoked.
    Ended,
    /// The CA has no account for the key.
    Missing,
}

impl Acme {
    /// The thumbprint that a stateless HTTP-01 answer ends in. Makes the key if need be, but asks
    /// no CA.
    pub async fn thumbprint(&self) -> Result<String, Problem> {
        let _files = self.files.lock().await;
        let key = self.on_disk(AccountFiles::key_or_new).await?;
        jws::thumbprint(&key)
    }

    /// The account as the CA has it. If the CA cannot be asked: what is on disk, and why.
    pub async fn show(&self) -> Result<(AccountSummary, Option<IssuerError>), IssuerError> {
        let answer = self.fetch_contact().await;
        let saved = self.saved_account().await?.ok_or_else(missing)?;

        let mut summary = AccountSummary {
            directory: saved.registration.directory,
            url: one_line(&saved.registration.url, 500),
            status: "unknown".into(),
            contact: saved.registration.contact.unwrap_or_default(),
            thumbprint: jws::thumbprint(&saved.key).map_err(IssuerError::local)?,
            key_file: self.files.key_file(),
        };
        match answer {
            Ok(contact) => {
                summary.status = "valid".into();
                summary.contact = contact;
                Ok((summary, None))
            }
            Err(error) => Ok((summary, Some(error))),
        }
    }

    /// Asks about the stored key, and changes nothing here or at the CA. `None` if no key is
    /// stored.
    pub async fn account_status(&self) -> Result<Option<AccountStatus>, IssuerError> {
        let _files = self.files.lock().await;
        let Some(key) = self.saved_key().await? else {
            return Ok(None);
        };

        // After a key change that was cut off, the CA may have either key.
        if let Some(next) = self.on_disk(AccountFiles::next_key).await?
            && matches!(self.look_up(&next).await?, Lookup::Found { .. })
        {
            return Ok(Some(AccountStatus::Valid));
        }

        Ok(Some(match self.look_up(&key).await? {
            Lookup::Found { .. } => AccountStatus::Valid,
            Lookup::Unknown => AccountStatus::Missing,
            Lookup::Deactivated | Lookup::Revoked => AccountStatus::Ended,
        }))
    }

    /// Sends the declared contact if it differs from what was last sent, and says whether it did.
    pub async fn update_contact(&self) -> Result<bool, IssuerError> {
        let declared = &self.settings.contact;

        // A key that cannot be read is reported by the first order that needs it.
        let Ok(Some(saved)) = self.saved_account().await else {
            return Ok(false);
        };
        if saved.registration.contact.unwrap_or_default() == *declared {
            return Ok(false);
        }

        let session = self.required_session().await?;
        let addresses: Vec<&str> = declared.iter().map(String::as_str).collect();
        let result = LibraryCall::Other
            .run(|| session.account.update_contacts(&addresses))
            .await;
        if let Err(error) = result {
            return match self.diagnose(&session, &error).await {
                Diagnosis::Gone => Ok(false),
                _ => Err(error.into()),
            };
        }

        self.save_registration(&session.key, &session.url, Some(declared.clone()))
            .await?;
        Ok(true)
    }

    /// RFC 8555, section 7.3.6. The next order makes a new account.
    pub async fn deactivate(&self) -> Result<(), IssuerError> {
        let session = self.required_session().await?;
        let result = LibraryCall::Other
            .run(|| session.account.clone().deactivate())
            .await;

        match result {
            Ok(_) => self.sessions.lock().await.close(),
            Err(error) => match self.diagnose(&session, &error).await {
                Diagnosis::Gone => return Ok(()),
                Diagnosis::Revoked => {}
                Diagnosis::Unrelated | Diagnosis::KeyChanged(_) => return Err(error.into()),
            },
        }

        self.on_disk(AccountFiles::retire).await?;
        Ok(())
    }

    /// The contact of a valid account. It is asked for by the key, since Vault takes a request to
    /// the account's URL for an update that clears its contacts.
    async fn fetch_contact(&self) -> Result<Vec<String>, IssuerError> {
        let session = self.required_session().await?;
        match self.look_up(&session.key).await? {
            Lookup::Found { contact, .. } => Ok(contact),
            Lookup::Revoked => Err(revoked()),
            Lookup::Deactivated => {
                Err(refused("it is deactivated; the next order makes a new one"))
            }
            Lookup::Unknown => Err(refused(
                "it has no account for this key; the next order makes one",
            )),
        }
    }
}

pub fn gone() -> IssuerError {
    IssuerError::new(
        IssuerErrorKind::AccountGone,
        "the CA no longer has the account that placed the order",
    )
}

fn revoked() -> IssuerError {
    refused(
        "the CA has revoked or barred this account; ask it why. To go on with a new account, run \
         `certkeeper account deactivate ISSUER`",
    )
}

fn missing() -> IssuerError {
    IssuerError::local("there is no account at this CA yet; the first order creates one")
}

fn refused(message: impl Into<String>) -> IssuerError {
    IssuerError::new(IssuerErrorKind::Refused, message)
}
