//! The key of an attempt, and its CSR. `plan::keys` says which key that is.

use super::interrupt::OrderInterrupt;
use super::job::IssueJob;
use super::{external, next_key};
use crate::config::Certificate;
use crate::jobs::reconcile::revocations;
use crate::model::order::IssuerError;
use crate::model::{Fingerprint, Problem, Record, Request, Revocations, Timestamp};
use crate::pki::Key;
use crate::plan::keys::{self, KeyChoice, OldKey};
use crate::plan::order::outcome::{OrderOutcome, RestartCause};
use crate::store::files::Folder;

const NOT_ANNOUNCED: &str = "the zone has not announced the next key for long enough";

/// Puts the attempt's key into `.next`, and returns it. There is none with a `csr_file`.
///
/// It is on disk before there is an order, which also shows that the certificate could be stored.
pub async fn begin(job: IssueJob<'_>, is_old_key_refused: bool) -> Result<Option<Key>, Problem> {
    let revocations = job.cx.store.revocations();
    if !revocations.keys.is_empty() {
        // The folder goes by the list's file, which may be lost or behind.
        revocations::reconcile(job.cx).await?;
    }

    let next = next_key::check(job.cx, job.managed).await?;
    let certificate = job.certificate.clone();
    let record = job.record();
    let folder = job.folder();
    let now = job.cx.now();

    let begin = move || {
        if let Some(csr) = &certificate.csr {
            folder.refuse_compromised(csr.key, "csr_file")?;
            folder.begin_without_key()?;
            return Ok(None);
        }

        let old = if is_old_key_refused {
            None
        } else {
            old_key(&record, &folder)?
        };
        let key = match &certificate.key_file {
            Some(path) => {
                let key = external::read_key(path)?;
                folder.refuse_compromised(key.fingerprint(), "key_file")?;
                key
            }
            None => own_key(&certificate, &record, &revocations, old, next, now)?,
        };
        folder.begin(&key)?;
        Ok(Some(key))
    };
    job.cx.write_blocking(begin).await
}

/// The current revision's key, unless it is lost or compromised.
fn old_key(record: &Record, folder: &Folder) -> Result<Option<Key>, Problem> {
    match record.usable() {
        Some(current) => Ok(folder.reusable_key(current.revision)?),
        None => Ok(None),
    }
}

fn own_key(
    certificate: &Certificate,
    record: &Record,
    revocations: &Revocations,
    old: Option<Key>,
    next: Option<Key>,
    now: Timestamp,
) -> Result<Key, Problem> {
    let name = &certificate.name;
    let key_type = certificate.request.key_type;
    let old_state = match &old {
        Some(old) => OldKey::of_type(old.key_type(), key_type),
        None => OldKey::Unusable,
    };

    let existing = match keys::choose(certificate, record, revocations, old_state, now) {
        KeyChoice::New => None,
        KeyChoice::Next => next,
        KeyChoice::Reuse => old,
        KeyChoice::KeepUntilAnnounced => {
            tracing::warn!(
                certificate = name.as_str(),
                "renewing on the old key, since {NOT_ANNOUNCED}; see `certkeeper tlsa {name}`"
            );
            old
        }
        KeyChoice::NoneUntilAnnounced => {
            let what = format!("the new `key_type` needs a new key, and {NOT_ANNOUNCED}");
            let fix = format!("publish what `certkeeper tlsa {name}` prints");
            return Err(Problem::new(what).with_fix(fix));
        }
    };

    match existing {
        Some(key) => Ok(key),
        None => Ok(Key::generate(key_type)?),
    }
}

/// The `csr_file`, or else a CSR that is signed with the attempt's key.
pub fn csr(
    certificate: &Certificate,
    key: Option<&Key>,
    request: &Request,
) -> Result<Vec<u8>, OrderInterrupt> {
    match &certificate.csr {
        Some(csr) => Ok(csr.der.clone()),
        None => Ok(key
            .ok_or_else(key_lost)?
            .csr(request)
            .map_err(IssuerError::local)?),
    }
}

/// The public key that the attempt's certificate has to be for.
pub fn public_key(key: Option<&Key>, request: &Request) -> Result<Fingerprint, OrderOutcome> {
    request
        .external_key
        .or(key.map(Key::fingerprint))
        .ok_or_else(key_lost)
}

fn key_lost() -> OrderOutcome {
    OrderOutcome::restart(RestartCause::KeyLost, "the key for its order is lost")
}
