//! Finding out whether a request failed because of the account, and putting the account's files right.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;

use super::{Lookup, SHARED_FOR, Session, everything, gone};
use crate::issuer::acme::Acme;
use crate::issuer::acme::failure::AcmeError;
use crate::model::order::{IssuerError, IssuerErrorKind, Scope};
use crate::os::sync::locked;
use crate::store::files::accounts::AccountFiles;

/// What a failed request says about the session that signed it.
pub enum Diagnosis {
    /// The failure has another cause.
    Fine,
    /// The account has a new key. Its orders go on with this session.
    KeyChanged(Arc<Session>),
    /// The next session has a new account.
    Gone,
    /// The CA has ended the account, and no new one is made unasked.
    Revoked,
}

impl Diagnosis {
    /// For a request about an order.
    pub fn fault(&self, failure: &AcmeError) -> IssuerError {
        match self {
            Self::Fine => failure.fault(Scope::Request),
            Self::KeyChanged(_) => IssuerError::new(
                IssuerErrorKind::KeyChanged,
                "the account's key was changed during the order",
            ),
            Self::Gone => gone(),
            Self::Revoked => IssuerError::new(
                IssuerErrorKind::Refused,
                format!("{failure}; {}", super::revoked()),
            ),
        }
    }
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
    /// Asks about the stored key, and changes nothing here or at the CA. `None` if no key is stored.
    pub async fn account_status(&self) -> Result<Option<AccountStatus>, IssuerError> {
        let _lock = self.lock_files().await;
        let ask = async {
            let Some(key) = self.on_disk(AccountFiles::key).await? else {
                return Ok(None);
            };
            // After a key change that was cut off, the CA may have either key.
            if let Some(next) = self.on_disk(AccountFiles::next_key).await?
                && matches!(self.look_up(&next).await?, Lookup::Found { .. })
            {
                return Ok(Some(AccountStatus::Valid));
            }
            Ok(Some(match self.look_up(&key).await {
                Ok(Lookup::Found { .. }) => AccountStatus::Valid,
                Ok(Lookup::Unknown) => AccountStatus::Missing,
                Ok(Lookup::Deactivated | Lookup::Revoked) => AccountStatus::Ended,
                Err(failure) => return Err(failure),
            }))
        };
        ask.await.map_err(everything)
    }

    /// CAs report a lost account or a wrong key in many ways, so the CA is asked about the key instead.
    pub(in crate::issuer::acme) async fn diagnose(
        &self,
        session: &Arc<Session>,
        failure: &AcmeError,
    ) -> Diagnosis {
        if !failure.may_concern_account() {
            return Diagnosis::Fine;
        }
        if self.is_current(session).await {
            return if session.is_revoked.load(Relaxed) {
                Diagnosis::Revoked
            } else {
                Diagnosis::Fine
            };
        }
        match self.existing_session().await {
            Ok(Some(new)) if new.url != session.url => Diagnosis::Gone,
            Ok(Some(new)) if new.key.pkcs8_der() != session.key.pkcs8_der() => {
                Diagnosis::KeyChanged(new)
            }
            // An order is never given up on a guess, since its certificate may already exist.
            Ok(Some(_)) | Err(_) => Diagnosis::Fine,
            Ok(None) => Diagnosis::Gone,
        }
    }

    pub(super) async fn is_gone(&self, session: &Arc<Session>, failure: &AcmeError) -> bool {
        matches!(self.diagnose(session, failure).await, Diagnosis::Gone)
    }

    /// Closes the session if the files or the CA disagree with it.
    async fn is_current(&self, session: &Arc<Session>) -> bool {
        let mut sessions = self.sessions.lock().await;
        if sessions
            .open
            .as_ref()
            .is_none_or(|open| !Arc::ptr_eq(open, session))
        {
            return false;
        }
        if locked(&session.confirmed_at).is_some_and(|at| at.elapsed() < SHARED_FOR) {
            return true;
        }
        let _lock = self.lock_files().await;
        match self.recover(session).await {
            Ok(true) => sessions.open = None,
            Ok(false) | Err(_) => *locked(&session.confirmed_at) = Some(Instant::now()),
        }
        sessions.open.is_some()
    }

    /// Brings the files into line with what the CA knows, and says whether the session is out of date.
    async fn recover(&self, session: &Session) -> Result<bool, AcmeError> {
        let Some((key, known)) = self.saved().await? else {
            return Ok(true);
        };
        if known.url != session.url
            || key.pkcs8_der() != session.key.pkcs8_der()
            || self.resolve_rollover().await?
        {
            return Ok(true);
        }
        let directory = &self.settings.endpoint.directory;
        let found = self.look_up(&key).await?;
        session
            .is_revoked
            .store(matches!(found, Lookup::Revoked), Relaxed);
        match found {
            Lookup::Revoked => return Ok(false),
            Lookup::Found { url, .. } if url == session.url => return Ok(false),
            Lookup::Found { url, .. } => self.save(&key, &url, known.contact).await?,
            Lookup::Unknown => {
                tracing::warn!("{directory} has no account for our key; creating a new account");
                self.on_disk(move |files| files.forget_registration(&key))
                    .await?;
            }
            Lookup::Deactivated => {
                tracing::warn!("our account at {directory} is deactivated; creating a new account");
                self.on_disk(AccountFiles::retire).await?;
            }
        }
        Ok(true)
    }
}
