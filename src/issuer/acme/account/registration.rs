//! Making an account, and finding the one that a key has (RFC 8555, section 7.3).

use bytes::Bytes;
use http::{Response, StatusCode, header};
use serde_json::{Value, json};

use crate::issuer::acme::directory::Directory;
use crate::issuer::acme::error::{AcmeError, Refusal, parse_json};
use crate::issuer::acme::jws::{self, Signer};
use crate::issuer::acme::problem_document::{Detail, ProblemType};
use crate::issuer::acme::{Acme, with_file_timeout};
use crate::model::text::one_line;
use crate::model::{Problem, Secret};
use crate::os::secret;
use crate::os::sync::{blocking, blocking_at};
use crate::pki::Key;
use crate::store::files::accounts::AccountFiles;

/// What the CA knows about a key.
pub enum Lookup {
    Found {
        url: String,
        contact: Vec<String>,
    },
    Unknown,
    Deactivated,
    /// The CA has ended the account. A new one would go round that decision, so it is the
    /// operator's to make.
    Revoked,
}

impl Acme {
    /// Returns the account's key and URL, which are both saved.
    pub(super) async fn register(&self) -> Result<(Key, String), AcmeError> {
        // A key that is already there may have an account, made by another host or before a crash.
        // That is asked first, since an EAB may be good for one use, and its secret may be gone.
        if let Some(key) = self.saved_key().await?
            && let Some(url) = self.adopt_account_of(&key).await?
        {
            return Ok((key, url));
        }

        let (key, directory) = tokio::try_join!(
            self.on_disk(AccountFiles::key_or_new),
            self.transport.directory()
        )?;

        let contact = &self.settings.contact;
        let mut payload = json!({ "termsOfServiceAgreed": true, "contact": contact });
        if let Some(binding) = self.external_binding(&key, &directory).await? {
            payload["externalAccountBinding"] = binding;
        }

        let response = self
            .transport
            .post(
                &directory.new_account,
                &Signer::by_key(&key),
                Some(&payload),
            )
            .await?;
        let url = account_url(&response)?;
        self.save_registration(&key, &url, Some(contact.clone()))
            .await?;

        tracing::info!("created the account {}", one_line(&url, 300));
        Ok((key, url))
    }

    /// RFC 8555, section 7.3.1.
    pub(super) async fn look_up(&self, key: &Key) -> Result<Lookup, AcmeError> {
        let directory = self.transport.directory().await?;
        let payload = json!({ "onlyReturnExisting": true });
        let result = self
            .transport
            .post(&directory.new_account, &Signer::by_key(key), Some(&payload))
            .await;

        match result {
            Ok(response) => Lookup::from_answer(&response),
            Err(error) => error.refusal().and_then(Lookup::from_refusal).ok_or(error),
        }
    }

    /// Saves and returns the URL of the key's account. `None` if a new account is to be made.
    async fn adopt_account_of(&self, key: &Key) -> Result<Option<String>, AcmeError> {
        let is_external = self.files.is_external();

        match self.look_up(key).await? {
            Lookup::Found { url, contact } => {
                // The contact of an account that hosts share is left alone, unless this host
                // declares one.
                let contact = if is_external { None } else { Some(contact) };
                self.save_registration(key, &url, contact).await?;
                Ok(Some(url))
            }
            Lookup::Unknown => Ok(None),
            Lookup::Deactivated if is_external => {
                let problem = Problem::new("the account of `account_key_file` is deactivated");
                Err(problem.with_fix("put a new key there").into())
            }
            Lookup::Deactivated => {
                self.on_disk(AccountFiles::retire).await?;
                Ok(None)
            }
            Lookup::Revoked => {
                let problem = Problem::new(format!(
                    "the CA has revoked the account of {}",
                    self.files.key_file().display()
                ));
                let fix = "ask it why, then move that file away";
                Err(problem.with_fix(fix).into())
            }
        }
    }

    /// `None` if the issuer has no EAB, and the CA requires none.
    async fn external_binding(
        &self,
        key: &Key,
        directory: &Directory,
    ) -> Result<Option<Value>, AcmeError> {
        let Some(eab) = &self.settings.eab else {
            if directory.meta.external_account_required {
                return Err(eab_required().into());
            }
            return Ok(None);
        };

        let source = eab.hmac_key.clone();
        let work = move || Ok(secret::read(&source)?);
        let read = async {
            Ok(match &eab.hmac_key {
                Secret::File(path) => blocking_at(path, work).await?,
                // These are in memory, and cannot hang.
                Secret::Env(_) | Secret::Credential(_) => blocking(work).await?,
            })
        };
        let secret = with_file_timeout("the EAB's `hmac_key`", read).await?;

        let binding = jws::external_binding(&eab.key_id, &secret, key, &directory.new_account)?;
        Ok(Some(binding))
    }
}

impl Lookup {
    fn from_answer(response: &Response<Bytes>) -> Result<Self, AcmeError> {
        let account: Value = parse_json(response.body())?;

        match account["status"].as_str() {
            Some("deactivated") => Ok(Self::Deactivated),
            Some("revoked") => Ok(Self::Revoked),
            _ => Ok(Self::Found {
                url: account_url(response)?,
                contact: contact_of(&account),
            }),
        }
    }

    /// `None` if the refusal says nothing about the key.
    fn from_refusal(refusal: &Refusal) -> Option<Self> {
        if refusal.is(ProblemType::AccountDoesNotExist)
            || refusal.is(ProblemType::ExternalAccountRequired)
        {
            return Some(Self::Unknown);
        }
        if !refusal.is(ProblemType::Unauthorized) {
            return None;
        }

        // RFC 8555, section 7.3.6 has 401 for a deactivated account. Boulder and Pebble answer 403,
        // and say which it is.
        if refusal.status == StatusCode::UNAUTHORIZED || refusal.detail == Some(Detail::Deactivated)
        {
            return Some(Self::Deactivated);
        }
        Some(Self::Revoked)
    }
}

fn eab_required() -> Problem {
    Problem::new("the CA requires an external account binding (EAB)").with_fix(
        "add `eab = { key_id = \"…\", hmac_key_file = \"…\" }` to the issuer \
         (`staging_eab` for its staging directory)",
    )
}

fn account_url(response: &Response<Bytes>) -> Result<String, AcmeError> {
    let location = response.headers().get(header::LOCATION);
    match location.and_then(|url| url.to_str().ok()) {
        Some(url) => Ok(url.to_owned()),
        None => Err(AcmeError::Malformed("it gave no account URL".into())),
    }
}

fn contact_of(account: &Value) -> Vec<String> {
    let urls = account["contact"].as_array().into_iter().flatten();
    urls.filter_map(Value::as_str)
        .map(|url| one_line(url, 300))
        .collect()
}
