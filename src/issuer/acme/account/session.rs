//! The open account, which all orders of an issuer share.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use instant_acme::Account;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::time::Instant;

use super::missing;
use crate::issuer::acme::Acme;
use crate::issuer::acme::error::AcmeError;
use crate::issuer::acme::jws::Signer;
use crate::model::order::{IssuerError, IssuerErrorKind};
use crate::pki::Key;

/// How long the CA's word that an account is fine, or its refusal to make one, stands for other
/// orders too. A burst of orders then asks once.
pub const SHARED_FOR: Duration = Duration::from_secs(1);

pub struct Session {
    pub account: Account,
    pub url: String,
    pub(super) key: Key,
    pub(super) last_check: Mutex<AccountCheck>,
}

/// What came of the last time that the CA was asked about the account.
#[derive(Default)]
pub struct AccountCheck {
    pub at: Option<Instant>,
    pub is_revoked: bool,
}

#[derive(Default)]
pub struct SessionCache {
    open: Option<Arc<Session>>,
    last_failure: Option<SharedFailure>,
}

/// Orders that queued behind a failure share it, rather than each meet it in turn.
struct SharedFailure {
    error: IssuerError,
    /// It stands for all who asked before this time.
    until: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum IfMissing {
    Register,
    DoWithout,
}

impl Session {
    pub fn signer(&self) -> Signer<'_> {
        Signer::by_account(&self.key, &self.url)
    }
}

impl SessionCache {
    /// The next session is read from disk again.
    pub(super) fn close(&mut self) {
        self.open = None;
    }

    pub(super) fn holds(&self, session: &Arc<Session>) -> bool {
        self.open
            .as_ref()
            .is_some_and(|open| Arc::ptr_eq(open, session))
    }
}

impl SharedFailure {
    fn new(error: IssuerError) -> Self {
        let lasts = match error.kind {
            IssuerErrorKind::Refused | IssuerErrorKind::TimedOut => SHARED_FOR,
            _ => Duration::ZERO,
        };
        Self {
            error,
            until: Instant::now() + lasts,
        }
    }
}

impl Acme {
    /// Makes the account if there is none.
    pub(in crate::issuer::acme) async fn session(&self) -> Result<Arc<Session>, IssuerError> {
        let session = self.open_session(IfMissing::Register).await?;
        session.ok_or_else(missing)
    }

    pub(in crate::issuer::acme) async fn existing_session(
        &self,
    ) -> Result<Option<Arc<Session>>, IssuerError> {
        self.open_session(IfMissing::DoWithout).await
    }

    /// Fails if there is no account.
    pub(super) async fn required_session(&self) -> Result<Arc<Session>, IssuerError> {
        self.existing_session().await?.ok_or_else(missing)
    }

    async fn open_session(
        &self,
        if_missing: IfMissing,
    ) -> Result<Option<Arc<Session>>, IssuerError> {
        let asked_at = Instant::now();
        let mut sessions = self.sessions.lock().await;
        if let Some(session) = &sessions.open {
            return Ok(Some(session.clone()));
        }
        if if_missing == IfMissing::Register
            && let Some(failure) = &sessions.last_failure
            && asked_at < failure.until
        {
            return Err(failure.error.clone());
        }

        let _files = self.files.lock().await;
        match self.load_session(if_missing).await {
            Ok(session) => {
                sessions.open = session.map(Arc::new);
                Ok(sessions.open.clone())
            }
            Err(error) => {
                let error = IssuerError::from(error);
                sessions.last_failure = Some(SharedFailure::new(error.clone()));
                Err(error)
            }
        }
    }

    async fn load_session(&self, if_missing: IfMissing) -> Result<Option<Session>, AcmeError> {
        self.resolve_key_change().await?;
        let (key, url) = match self.saved_account().await? {
            Some(saved) => (saved.key, saved.registration.url),
            None if if_missing == IfMissing::Register => self.register().await?,
            None => return Ok(None),
        };

        if let Some(at) = self.on_disk(|files| Ok(files.key_changed_at())).await? {
            self.transport.note_key_change(at);
        }

        let der = PrivatePkcs8KeyDer::from(key.pkcs8_der());
        let directory = self.settings.endpoint.directory.clone();
        let account = Account::builder_with_http(self.transport.for_library())
            .from_parts(url.clone(), der, directory)
            .await?;

        Ok(Some(Session {
            account,
            url,
            key,
            last_check: Mutex::default(),
        }))
    }
}
