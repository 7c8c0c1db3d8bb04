//! Which key an order is for: a new one, the old one, one that was made ahead, or the operator's.

use std::sync::Arc;
use std::time::Duration;

use super::external;
use crate::config::Certificate;
use crate::jobs::{Context, JobError, Messages};
use crate::model::extras::NextKey;
use crate::model::{Problem, Record, Revision};
use crate::pki::Key;
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::keys;

/// Makes the next key if there is none, and looks for it in DNS.
pub async fn check(cx: &Context, managed: &ManagedCertificate) -> Result<Option<Key>, JobError> {
    let certificate = managed
        .certificate
        .as_ref()
        .filter(|certificate| certificate.next_key);
    let Some((certificate, declaration)) = certificate.zip(managed.config_status.declaration())
    else {
        return Ok(None);
    };
    let _turn = cx.next_keys.lock(managed.name.clone()).await;
    let (record, folder, key_type) = (
        cx.store.record(&managed.name),
        cx.state.folder(&managed.name),
        certificate.request.key_type,
    );
    let revision = record
        .current
        .as_ref()
        .map_or(Revision::PLACEHOLDER, |current| current.revision);
    let key = cx
        .write_blocking(move || folder.next_key(key_type))
        .await
        .map_err(String::from)
        .map_err(JobError::Disk)?;
    let (digest, earlier) = (key.tlsa_digest(), record.next_key.as_deref());
    let (announced, lack) = match look_up(cx, certificate, &digest).await {
        Ok(Ok(ttl)) => (Some(keys::announced(earlier, &digest, ttl, cx.now())), None),
        Ok(Err(lack)) => (None, Some(lack)),
        // A lookup that fails says nothing about the zone.
        Err(error) => (
            earlier
                .filter(|it| it.digest == digest)
                .and_then(|it| it.announced),
            Some(error),
        ),
    };
    let announced = announced.filter(|_| !certificate.tlsa.is_empty());
    let pause = keys::pause(record.lifetime(), cx.now());
    cx.store
        .next_key_checked(
            &managed.name,
            &NextKey {
                digest,
                revision,
                settings: declaration.settings,
                announced,
                lack: lack.map(String::from),
                pause,
            },
        )
        .await?;
    Ok(Some(key))
}

/// The longest TTL if every `tlsa` name has the key, or which one lacks it.
async fn look_up(
    cx: &Context,
    certificate: &Certificate,
    digest: &str,
) -> Result<Result<Duration, Problem>, Problem> {
    let resolvers = certificate
        .challenge
        .dns
        .as_ref()
        .map_or(&[][..], |dns| &dns.resolvers);
    let mut longest = Duration::ZERO;
    for name in &certificate.tlsa {
        let records = cx
            .effects
            .tlsa(resolvers, name)
            .await
            .map_err(|error| format!("{name} cannot be looked up: {error}"))?;
        match records.iter().find(|(announced, _)| announced == digest) {
            Some((_, ttl)) => longest = longest.max(*ttl),
            None => {
                return Ok(Err(Problem::from(format!(
                    "{name} has no TLSA record for it"
                ))));
            }
        }
    }
    Ok(Ok(longest))
}

/// The key for an order, on disk before there is one. `None` with a `csr_file`.
pub async fn begin(
    cx: &Context,
    managed: &ManagedCertificate,
    certificate: &Arc<Certificate>,
    is_refused: bool,
) -> Result<Option<Key>, Problem> {
    let next = check(cx, managed).await.map_err(|halt| halt.to_string())?;
    let (record, folder, certificate) = (
        cx.store.record(&managed.name),
        cx.state.folder(&managed.name),
        certificate.clone(),
    );
    let is_announced = keys::is_announced(&record, cx.now())
        && record
            .next_key
            .as_ref()
            .is_some_and(|key| key.lack.is_none());
    let make = move || {
        if let Some(csr) = &certificate.csr {
            folder.refuse_compromised(csr.key, "csr_file")?;
            return Ok(folder.begin_without_key().map(|()| None)?);
        }
        let old = record
            .usable()
            .filter(|_| !is_refused)
            .map(|current| folder.reusable_key(current.revision))
            .transpose()?
            .flatten();
        let key = match &certificate.key_file {
            Some(path) => external::key(path).and_then(|key| {
                folder
                    .refuse_compromised(key.fingerprint(), "key_file")
                    .map(|()| key)
            })?,
            None => choose(&certificate, &record, (old, next), is_announced)?,
        };
        folder.begin(&key)?;
        Ok(Some(key))
    };
    cx.write_blocking(make).await
}

/// `old` is `None` if it is lost, compromised or refused.
fn choose(
    certificate: &Certificate,
    record: &Record,
    (old, next): (Option<Key>, Option<Key>),
    is_announced: bool,
) -> Result<Key, Problem> {
    let key_type = certificate.request.key_type;
    let fits = |key: &Key| key.key_type() == Some(key_type);
    match (old, next) {
        (Some(old), Some(_)) if !certificate.tlsa.is_empty() && !is_announced => {
            let (name, lack) = (
                &certificate.name,
                "the zone has not announced the next key for long enough",
            );
            if !fits(&old) {
                return Err(Problem::from(format!(
                    "the new `key_type` needs a new key, and {lack}; publish what `certkeeper tlsa {name}` prints"
                )));
            }
            tracing::warn!(
                certificate = name.as_str(),
                "renewing on the old key, since {lack}; see `certkeeper tlsa {name}`"
            );
            Ok(old)
        }
        (_, Some(next)) => Ok(next),
        (Some(old), None)
            if certificate.reuse_key
                && fits(&old)
                && !record.is_revoked()
                && !record.wants_new_key =>
        {
            Ok(old)
        }
        _ => Key::generate(key_type),
    }
}

/// The lines of `certkeeper tlsa`.
pub async fn records(cx: &Context, managed: &ManagedCertificate) -> Result<Messages, Problem> {
    let next = check(cx, managed).await.map_err(|halt| halt.to_string())?;
    let (folder, current) = (
        cx.state.folder(&managed.name),
        cx.store
            .record(&managed.name)
            .current
            .as_ref()
            .map(|it| it.revision),
    );
    let stored = cx
        .read_blocking(move || {
            Ok(current
                .map(|revision| folder.load_public(revision))
                .transpose()?
                .flatten())
        })
        .await?;
    let digests = [
        ("current", stored.map(|it| it.chain.leaf().tlsa_digest())),
        ("next", next.map(|key| key.tlsa_digest())),
    ];
    let names = managed
        .certificate
        .iter()
        .flat_map(|certificate| &certificate.tlsa);
    let mut owners: Vec<_> = names.map(|name| format!("{name}. IN TLSA ")).collect();
    owners.extend(owners.is_empty().then(String::new));
    let line = |owner: &str, (which, digest): &(&str, Option<String>)| {
        Some(format!("{owner}3 1 1 {} ; {which}", digest.as_ref()?))
    };
    let lines: Vec<_> = owners
        .iter()
        .flat_map(|owner| digests.iter().filter_map(|digest| line(owner, digest)))
        .collect();
    if lines.is_empty() {
        Err("it has no key yet; set `next_key = true`, or renew it first".into())
    } else {
        Ok(Messages {
            lines,
            problems: Vec::new(),
        })
    }
}
