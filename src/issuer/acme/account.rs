//! The account: made once, reused, found again when the CA has lost it, and kept up.

mod recovery;
mod transfer;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use instant_acme::Account;
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

pub use self::recovery::{AccountStatus, Diagnosis};
use super::failure::{AcmeError, Detail};
use super::jws::Signer;
use super::transport::observed;
use super::{Acme, failure, jws};
use crate::model::Problem;
use crate::model::order::{IssuerError, IssuerErrorKind, Scope};
use crate::model::text::one_line;
use crate::os::file::FileError;
use crate::os::secret;
use crate::os::sync::blocking;
use crate::pki::Key;
use crate::store::files::accounts::{AccountFiles, Registration};

/// How long the CA's word that an account is fine, or its refusal to make one, stands for other orders too.
const SHARED_FOR: Duration = Duration::from_secs(1);

pub struct Session {
    pub account: Account,
    pub url: String,
    key: Key,
    confirmed_at: Mutex<Option<Instant>>,
    is_revoked: std::sync::atomic::AtomicBool,
}

#[derive(Default)]
pub struct Sessions {
    open: Option<Arc<Session>>,
    failed: Option<(Instant, IssuerError)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AccountSummary {
    pub directory: String,
    pub url: String,
    pub status: String,
    pub contact: Vec<String>,
    pub thumbprint: String,
    pub key_file: PathBuf,
}

enum Lookup {
    Found {
        url: String,
        contact: Vec<String>,
    },
    Unknown,
    Deactivated,
    /// The CA has ended it. A new account would go round that decision, so it is the operator's to make.
    Revoked,
}

impl Session {
    pub fn signer(&self) -> Signer<'_> {
        Signer::by_account(&self.key, &self.url)
    }
}

impl Acme {
    /// The thumbprint that a stateless HTTP-01 answer ends in. Makes the key if need be, but asks no CA.
    pub async fn thumbprint(&self) -> Result<String, Problem> {
        let _lock = self.lock_files().await;
        let key = self
            .on_disk(AccountFiles::key_or_new)
            .await
            .map_err(|failure| failure.to_string())?;
        jws::thumbprint(&key)
    }

    /// Sends the declared contact if it differs from what was last sent, and says whether it did.
    pub async fn update_contact(&self) -> Result<bool, IssuerError> {
        let contact = &self.settings.contact;
        let is_current = |(_, known): &(Key, Registration)| {
            known
                .contact
                .as_ref()
                .map_or(contact.is_empty(), |it| it == contact)
        };
        // A key that cannot be read is reported by the first order that needs it.
        if self
            .saved()
            .await
            .ok()
            .flatten()
            .as_ref()
            .is_none_or(is_current)
        {
            return Ok(false);
        }
        let session = self.required_session().await?;
        let addresses: Vec<&str> = contact.iter().map(String::as_str).collect();
        match observed!(session.account.update_contacts(&addresses).await) {
            Ok(_) => self
                .save(&session.key, &session.url, Some(contact.clone()))
                .await
                .map_err(everything)
                .map(|()| true),
            Err(failure) if self.is_gone(&session, &failure).await => Ok(false),
            Err(failure) => Err(everything(failure)),
        }
    }

    /// As the CA has it. If the CA cannot be asked, what is on disk, and why.
    pub async fn show(&self) -> Result<(AccountSummary, Option<IssuerError>), IssuerError> {
        let asked = async {
            let session = self.required_session().await?;
            // By its key, since Vault takes a request to the account's URL for an update that clears its contacts.
            match self.look_up(&session.key).await.map_err(everything)? {
                Lookup::Found { contact, .. } => {
                    Ok(json!({ "status": "valid", "contact": contact }))
                }
                Lookup::Revoked => Err(revoked()),
                Lookup::Deactivated => Err(IssuerError::new(
                    IssuerErrorKind::Refused,
                    "it is deactivated; the next order makes a new one",
                )),
                Lookup::Unknown => Err(IssuerError::new(
                    IssuerErrorKind::Refused,
                    "it has no account for this key; the next order makes one",
                )),
            }
        };
        let answer = asked.await;
        let (key, known) = self
            .saved()
            .await
            .map_err(everything)?
            .ok_or_else(missing)?;
        let summary = AccountSummary {
            directory: known.directory,
            url: one_line(&known.url, 500),
            status: one_line(
                answer
                    .as_ref()
                    .ok()
                    .and_then(|it| it["status"].as_str())
                    .unwrap_or("unknown"),
                40,
            ),
            contact: answer
                .as_ref()
                .map_or(known.contact.unwrap_or_default(), contact_of),
            thumbprint: jws::thumbprint(&key).map_err(IssuerError::local)?,
            key_file: self.files.key_file(),
        };
        Ok((summary, answer.err()))
    }

    /// RFC 8555, section 7.3.5. The new key is saved first; if the answer is lost, the CA is asked which key it has.
    pub async fn rotate_key(&self) -> Result<(), IssuerError> {
        if self.files.is_external() {
            return Err(IssuerError::local(
                "this account's key is your `account_key_file`, which other hosts may share; certkeeper does not replace it",
            ));
        }
        let session = self.required_session().await?;
        let mut sessions = self.sessions.lock().await;
        let _lock = self.lock_files().await;
        sessions.open = None;
        let rotation = async {
            let next = self.on_disk(AccountFiles::begin_rollover).await?;
            match self.change_key(&session.url, &session.key, &next).await {
                Ok(()) => self.on_disk(AccountFiles::finish_rollover).await,
                Err(_) if self.resolve_rollover().await? => Ok(()),
                Err(failure) => Err(failure),
            }
        };
        rotation.await.map_err(everything)
    }

    /// RFC 8555, section 7.3.6. The next order makes a new account.
    pub async fn deactivate(&self) -> Result<(), IssuerError> {
        let session = self.required_session().await?;
        match observed!(session.account.clone().deactivate().await) {
            Ok(_) => {
                self.sessions.lock().await.open = None;
                self.on_disk(AccountFiles::retire).await.map_err(everything)
            }
            Err(failure) => match self.diagnose(&session, &failure).await {
                Diagnosis::Gone => Ok(()),
                Diagnosis::Revoked => self.on_disk(AccountFiles::retire).await.map_err(everything),
                _ => Err(everything(failure)),
            },
        }
    }

    /// Makes the account if there is none.
    pub(super) async fn session(&self) -> Result<Arc<Session>, IssuerError> {
        self.open(true).await?.ok_or_else(missing)
    }

    pub(super) async fn existing_session(&self) -> Result<Option<Arc<Session>>, IssuerError> {
        self.open(false).await
    }

    async fn required_session(&self) -> Result<Arc<Session>, IssuerError> {
        self.existing_session().await?.ok_or_else(missing)
    }

    async fn open(&self, create: bool) -> Result<Option<Arc<Session>>, IssuerError> {
        let asked_at = Instant::now();
        let mut sessions = self.sessions.lock().await;
        if let Some(session) = &sessions.open {
            return Ok(Some(session.clone()));
        }
        // Orders that queued behind a failure share it, rather than each meet it in turn.
        if let Some((_, fault)) = sessions
            .failed
            .as_ref()
            .filter(|(until, _)| create && asked_at < *until)
        {
            return Err(fault.clone());
        }
        let _lock = self.lock_files().await;
        let opened = self.load(create).await.map_err(everything);
        match &opened {
            Ok(session) => sessions.open = session.clone(),
            Err(fault) => {
                let lasts = matches!(
                    fault.kind,
                    IssuerErrorKind::Refused | IssuerErrorKind::TimedOut
                );
                sessions.failed = Some((
                    Instant::now() + if lasts { SHARED_FOR } else { Duration::ZERO },
                    fault.clone(),
                ));
            }
        }
        opened
    }

    async fn load(&self, create: bool) -> Result<Option<Arc<Session>>, AcmeError> {
        self.resolve_rollover().await?;
        let (key, url) = match self.saved().await? {
            Some((key, registration)) => (key, registration.url),
            None if create => self.register().await?,
            None => return Ok(None),
        };
        if let Some(at) = self.on_disk(|files| Ok(files.key_changed_at())).await? {
            self.transport.key_was_changed(at);
        }
        let (der, directory) = (
            PrivatePkcs8KeyDer::from(key.pkcs8_der()),
            self.settings.endpoint.directory.clone(),
        );
        let account = Account::builder_with_http(self.transport.for_library())
            .from_parts(url.clone(), der, directory)
            .await?;
        Ok(Some(Arc::new(Session {
            account,
            url,
            key,
            confirmed_at: Mutex::default(),
            is_revoked: false.into(),
        })))
    }

    /// A key that was there before may have an account already, made by another host or before a crash.
    /// That is asked first, since an EAB may be good for one use, and its secret may be gone.
    async fn register(&self) -> Result<(Key, String), AcmeError> {
        if let Some(key) = self.on_disk(AccountFiles::key).await? {
            match self.look_up(&key).await? {
                Lookup::Found { url, contact } => {
                    // The contact of an account that hosts share is left alone, unless this one declares one.
                    let contact = Some(contact).filter(|_| !self.files.is_external());
                    return self.save(&key, &url, contact).await.map(|()| (key, url));
                }
                Lookup::Deactivated if self.files.is_external() => {
                    return Err(AcmeError::Local(
                        "the account of `account_key_file` is deactivated; put a new key there"
                            .into(),
                    ));
                }
                Lookup::Deactivated => self.on_disk(AccountFiles::retire).await?,
                Lookup::Revoked => {
                    let key = self.files.key_file();
                    return Err(AcmeError::Local(format!(
                        "the CA has revoked the account of {}; ask it why, then move that file away",
                        key.display()
                    )));
                }
                Lookup::Unknown => {}
            }
        }
        let (key, directory) = tokio::try_join!(
            self.on_disk(AccountFiles::key_or_new),
            self.transport.directory()
        )?;
        let mut payload = json!({ "termsOfServiceAgreed": true, "contact": self.settings.contact });
        match &self.settings.eab {
            Some(eab) => {
                let binding = secret::read(&eab.hmac_key).and_then(|it| {
                    jws::external_binding(&eab.key_id, &it, &key, &directory.new_account)
                });
                payload["externalAccountBinding"] =
                    binding.map_err(String::from).map_err(AcmeError::Local)?;
            }
            None if directory.meta.external_account_required => {
                let fix = "add `eab = { key_id = \"…\", hmac_key_file = \"…\" }` to the issuer (`staging_eab` for its staging directory)";
                return Err(AcmeError::Local(format!(
                    "the CA requires an external account binding (EAB); {fix}"
                )));
            }
            None => {}
        }
        let url = location(
            &self
                .transport
                .post(
                    &directory.new_account,
                    &Signer::by_key(&key),
                    Some(&payload),
                )
                .await?,
        )?;
        self.save(&key, &url, Some(self.settings.contact.clone()))
            .await?;
        tracing::info!("created the account {}", one_line(&url, 300));
        Ok((key, url))
    }

    /// RFC 8555, section 7.3.1.
    async fn look_up(&self, key: &Key) -> Result<Lookup, AcmeError> {
        let url = &self.transport.directory().await?.new_account;
        match self
            .transport
            .post(
                url,
                &Signer::by_key(key),
                Some(&json!({ "onlyReturnExisting": true })),
            )
            .await
        {
            Ok(response) => {
                let account: Value = failure::parse(response.body())?;
                match account["status"].as_str() {
                    Some("deactivated") => Ok(Lookup::Deactivated),
                    Some("revoked") => Ok(Lookup::Revoked),
                    _ => Ok(Lookup::Found {
                        url: location(&response)?,
                        contact: contact_of(&account),
                    }),
                }
            }
            Err(failure)
                if failure.is("accountDoesNotExist") || failure.is("externalAccountRequired") =>
            {
                Ok(Lookup::Unknown)
            }
            // RFC 8555, section 7.3.6 has 401 for a deactivated account. Boulder and Pebble answer 403, and say which it is.
            Err(failure) if failure.is("unauthorized") => {
                let is_deactivated =
                    failure.status() == Some(401) || failure.detail() == Some(Detail::Deactivated);
                Ok(if is_deactivated {
                    Lookup::Deactivated
                } else {
                    Lookup::Revoked
                })
            }
            Err(failure) => Err(failure),
        }
    }

    /// Ends a key change that was cut off, and says whether the CA had taken the new key.
    async fn resolve_rollover(&self) -> Result<bool, AcmeError> {
        let Some(next) = self.on_disk(AccountFiles::next_key).await? else {
            return Ok(false);
        };
        let is_taken = matches!(self.look_up(&next).await?, Lookup::Found { .. });
        self.on_disk(if is_taken {
            AccountFiles::finish_rollover
        } else {
            AccountFiles::cancel_rollover
        })
        .await?;
        Ok(is_taken)
    }

    async fn lock_files(&self) -> OwnedMutexGuard<()> {
        self.files.lock().await
    }

    async fn saved(&self) -> Result<Option<(Key, Registration)>, AcmeError> {
        self.on_disk(|files| match files.key()? {
            Some(key) => Ok(files
                .registration(&key)?
                .map(|registration| (key, registration))),
            None => Ok(None),
        })
        .await
    }

    async fn save(
        &self,
        key: &Key,
        url: &str,
        contact: Option<Vec<String>>,
    ) -> Result<(), AcmeError> {
        let registration = Registration {
            directory: self.settings.endpoint.directory.clone(),
            url: url.to_owned(),
            contact,
        };
        let key = key.clone();
        self.on_disk(move |files| files.save_registration(&key, &registration))
            .await
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&AccountFiles) -> Result<T, FileError> + Send + 'static,
    ) -> Result<T, AcmeError> {
        let files = self.files.clone();
        blocking(move || Ok(work(&files)?))
            .await
            .map_err(String::from)
            .map_err(AcmeError::Local)
    }
}

pub fn gone() -> IssuerError {
    IssuerError::new(
        IssuerErrorKind::AccountGone,
        "the CA no longer has the account that placed the order",
    )
}

fn revoked() -> IssuerError {
    let message = "the CA has revoked or barred this account; ask it why. To go on with a new account, run \
                   `certkeeper account deactivate ISSUER`";
    IssuerError::new(IssuerErrorKind::Refused, message)
}

fn missing() -> IssuerError {
    IssuerError::local("there is no account at this CA yet; the first order creates one")
}

fn everything(failure: AcmeError) -> IssuerError {
    failure.fault(Scope::Everything)
}

fn contact_of(account: &Value) -> Vec<String> {
    account["contact"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|url| Some(one_line(url.as_str()?, 300)))
        .collect()
}

fn location(response: &http::Response<bytes::Bytes>) -> Result<String, AcmeError> {
    let url = response
        .headers()
        .get(http::header::LOCATION)
        .and_then(|url| url.to_str().ok());
    url.map(str::to_owned)
        .ok_or_else(|| AcmeError::Malformed("it gave no account URL".into()))
}
