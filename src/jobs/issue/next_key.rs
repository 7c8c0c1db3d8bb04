//! The key that is made ahead of time, and its TLSA records.

use std::time::Duration;

use crate::config::Certificate;
use crate::jobs::{Context, JobError, Messages};
use crate::model::Problem;
use crate::pki::Key;
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::keys::{self, TlsaLookup};
use crate::store::db::Durability;

/// Makes the next key if there is none, and looks for it in DNS. `None` without `next_key`.
pub async fn check(cx: &Context, managed: &ManagedCertificate) -> Result<Option<Key>, JobError> {
    let (Some(certificate), Some(declaration)) =
        (&managed.certificate, managed.config_status.declaration())
    else {
        return Ok(None);
    };
    if !certificate.next_key {
        return Ok(None);
    }

    let name = &managed.name;
    let _turn = cx.next_keys.lock(name.clone()).await;
    let record = cx.store.record(name);
    let folder = cx.state.folder(name);
    let key_type = certificate.request.key_type;
    let key = cx.write_blocking(move || folder.next_key(key_type)).await?;

    let digest = key.tlsa_digest();
    let lookup = look_up(cx, certificate, &digest).await;
    let checked = keys::after_lookup(&record, declaration.settings, digest, lookup, cx.now());
    cx.store
        .update(name, Durability::Soon, |draft| {
            draft.next_key = Some(checked.clone().into());
        })
        .await?;
    Ok(Some(key))
}

async fn look_up(cx: &Context, certificate: &Certificate, digest: &str) -> TlsaLookup {
    if certificate.tlsa.is_empty() {
        return TlsaLookup::NotDeclared;
    }

    let resolvers = certificate
        .challenge
        .dns
        .as_ref()
        .map_or(&[][..], |dns| &dns.resolvers);
    let mut longest_ttl = Duration::ZERO;
    for name in &certificate.tlsa {
        let records = match cx.effects.tlsa(resolvers, name).await {
            Ok(records) => records,
            Err(problem) => {
                return TlsaLookup::Failed(problem.context(format!("{name} cannot be looked up")));
            }
        };
        let Some((_, ttl)) = records.iter().find(|(announced, _)| announced == digest) else {
            return TlsaLookup::Missing { name: name.clone() };
        };
        longest_ttl = longest_ttl.max(*ttl);
    }

    TlsaLookup::Found { longest_ttl }
}

/// The lines that `certkeeper tlsa` prints.
pub async fn tlsa_records(cx: &Context, managed: &ManagedCertificate) -> Result<Messages, Problem> {
    let next = check(cx, managed).await?;

    let mut records = Vec::new();
    if let Some(digest) = current_digest(cx, managed).await? {
        records.push(format!("3 1 1 {digest} ; current"));
    }
    if let Some(key) = next {
        records.push(format!("3 1 1 {} ; next", key.tlsa_digest()));
    }
    if records.is_empty() {
        let problem = Problem::new("it has no key yet");
        return Err(problem.with_fix("set `next_key = true`, or renew it first"));
    }

    let names = managed
        .certificate
        .as_ref()
        .map_or(&[][..], |certificate| &certificate.tlsa);
    let mut messages = Messages::default();
    for name in names {
        messages.lines.extend(
            records
                .iter()
                .map(|record| format!("{name}. IN TLSA {record}")),
        );
    }
    if names.is_empty() {
        messages.lines = records;
    }
    Ok(messages)
}

async fn current_digest(
    cx: &Context,
    managed: &ManagedCertificate,
) -> Result<Option<String>, Problem> {
    let record = cx.store.record(&managed.name);
    let Some(revision) = record.current.as_ref().map(|current| current.revision) else {
        return Ok(None);
    };

    let folder = cx.state.folder(&managed.name);
    let stored = cx
        .read_blocking(move || Ok(folder.load_public(revision)?))
        .await?;
    Ok(stored.map(|stored| stored.chain.leaf().tlsa_digest()))
}
