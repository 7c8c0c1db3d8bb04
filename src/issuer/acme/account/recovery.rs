//! Finding out whether a request failed because of the account, and putting its files right.

use std::sync::Arc;

use tokio::time::Instant;

use super::files::SavedAccount;
use super::registration::Lookup;
use super::session::{SHARED_FOR, Session};
use super::{gone, refused, revoked};
use crate::issuer::acme::Acme;
use crate::issuer::acme::error::AcmeError;
use crate::model::order::{IssuerError, IssuerErrorKind, RateLimitScope};
use crate::os::sync::locked;
use crate::store::files::accounts::AccountFiles;

/// What a failed request says about the session that signed it.
pub enum Diagnosis {
    /// The failure has another cause.
    Unrelated,
    /// The account has a new key. Its orders go on with this session.
    KeyChanged(Arc<Session>),
    /// The next session has a new account.
    Gone,
    /// The CA has ended the account, and no new one is made unasked.
    Revoked,
}

#[derive(PartialEq, Eq)]
enum SessionStatus {
    Current,
    /// The files or the CA disagree with the session.
    Outdated,
}

impl Diagnosis {
    /// The error to report for a failed request about an order.
    pub fn explain(&self, error: &AcmeError) -> IssuerError {
        match self {
            Self::Unrelated => error.to_issuer_error(RateLimitScope::Request),
            Self::KeyChanged(_) => IssuerError::new(
                IssuerErrorKind::KeyChanged,
                "the account's key was changed during the order",
            ),
            Self::Gone => gone(),
            Self::Revoked => refused(format!("{error}; {}", revoked())),
        }
    }
}

impl Acme {
    /// CAs report a lost account or a wrong key in many ways, so the CA is asked about the key
    /// instead.
    pub(in crate::issuer::acme) async fn diagnose(
        &self,
        session: &Arc<Session>,
        error: &AcmeError,
    ) -> Diagnosis {
        if !error.may_concern_account() {
            return Diagnosis::Unrelated;
        }

        if self.check_session(session).await == SessionStatus::Current {
            if locked(&session.last_check).is_revoked {
                return Diagnosis::Revoked;
            }
            return Diagnosis::Unrelated;
        }

        match self.existing_session().await {
            Ok(None) => Diagnosis::Gone,
            Ok(Some(new)) if new.url != session.url => Diagnosis::Gone,
            Ok(Some(new)) if new.key.pkcs8_der() != session.key.pkcs8_der() => {
                Diagnosis::KeyChanged(new)
            }
            // An order is never given up on a guess, since its certificate may already exist.
            Ok(Some(_)) | Err(_) => Diagnosis::Unrelated,
        }
    }

    /// Closes the session if it is outdated. One that cannot be checked counts as current.
    async fn check_session(&self, session: &Arc<Session>) -> SessionStatus {
        let mut sessions = self.sessions.lock().await;
        if !sessions.holds(session) {
            return SessionStatus::Outdated;
        }
        let checked_at = locked(&session.last_check).at;
        if checked_at.is_some_and(|at| at.elapsed() < SHARED_FOR) {
            return SessionStatus::Current;
        }

        let _files = self.files.lock().await;
        if let Ok(SessionStatus::Outdated) = self.reconcile_files(session).await {
            sessions.close();
            return SessionStatus::Outdated;
        }

        locked(&session.last_check).at = Some(Instant::now());
        SessionStatus::Current
    }

    /// Brings the files into line with what the CA knows.
    async fn reconcile_files(&self, session: &Session) -> Result<SessionStatus, AcmeError> {
        let Some(SavedAccount { key, registration }) = self.saved_account().await? else {
            return Ok(SessionStatus::Outdated);
        };
        if registration.url != session.url
            || key.pkcs8_der() != session.key.pkcs8_der()
            || self.resolve_key_change().await?
        {
            return Ok(SessionStatus::Outdated);
        }

        let lookup = self.look_up(&key).await?;
        locked(&session.last_check).is_revoked = matches!(lookup, Lookup::Revoked);

        let directory = &self.settings.endpoint.directory;
        match lookup {
            Lookup::Revoked => return Ok(SessionStatus::Current),
            Lookup::Found { url, .. } if url == session.url => return Ok(SessionStatus::Current),
            Lookup::Found { url, .. } => {
                self.save_registration(&key, &url, registration.contact)
                    .await?;
            }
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
        Ok(SessionStatus::Outdated)
    }
}
