//! Bringing a record and the fleet's document into step.

use crate::command::changes;
use crate::jobs::issue::interrupt::OrderInterrupt;
use crate::jobs::issue::revision;
use crate::jobs::reconcile::inspector;
use crate::jobs::{Context, Control, JobError};
use crate::model::fleet::{Document, Force, Pair, SharedAttempt, TxtRecord};
use crate::model::{Attempt, ChallengeResponse, Issued, Problem, Record};
use crate::pki::{Chain, Key};
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::fleet::{Exchange, Seen};
use crate::plan::{Facts, fleet};
use crate::store::files::Stored;

/// More than the kinds of `Exchange`, each of which is needed once.
const ROUNDS: usize = 12;

/// Ends as interrupted if it has written to etcd, which is progress that the record does not show.
pub async fn sync(
    cx: &Context,
    managed: &ManagedCertificate,
    control: &Control,
) -> Result<(), JobError> {
    let (mut has_written, mut has_read_files) = (false, false);
    cx.store.settle(&managed.name).await?;
    for _ in 0..ROUNDS {
        let Some(seen) = cx.fleet.seen(managed) else {
            break;
        };
        let Some(exchange) = cx.plan(managed, control.options, |facts| {
            fleet::exchange(facts, &seen)
        }) else {
            break;
        };
        // The files may know of a revision or an order that the store has lost.
        if exchange != Exchange::Follow && !std::mem::replace(&mut has_read_files, true) {
            inspector::reconcile_one(cx, managed).await?;
            continue;
        }
        has_written |= take(cx, managed, control, exchange, &seen).await?;
    }
    if has_written {
        Err(JobError::Cancelled)
    } else {
        Ok(())
    }
}

/// Says whether it wrote to etcd.
async fn take(
    cx: &Context,
    managed: &ManagedCertificate,
    control: &Control,
    exchange: Exchange,
    seen: &Seen,
) -> Result<bool, JobError> {
    let (name, record, document) = (
        &managed.name,
        cx.store.record(&managed.name),
        &seen.document,
    );
    let (folder, now) = (cx.state.folder(name), cx.now());
    let key = seen.key.as_deref().unwrap_or_default();
    match (exchange, &record.current, record.attempt.as_deref()) {
        (Exchange::OfferCertificate, Some(current), _) => {
            let pair = pair(cx, managed, current).await?;
            let offer = |document: &mut Document| {
                document.advance_to(&pair);
                if document.current.as_ref() == Some(&pair) {
                    document.omitted.clone_from(&record.omitted);
                    if record.is_revoked() {
                        document.revoke(current.fingerprint);
                    }
                }
            };
            return Ok(cx.fleet.edit(key, offer).await?);
        }
        (Exchange::TellRevocation, Some(current), _) => {
            let keys = cx
                .read_blocking(move || Ok(folder.compromised_keys()?))
                .await
                .map_err(String::from)
                .map_err(JobError::Disk)?;
            let tell = |document: &mut Document| {
                document.revoke(current.fingerprint);
                document.compromised.extend(keys.keys());
            };
            return Ok(cx.fleet.edit(key, tell).await?);
        }
        (Exchange::TellForce, ..) => {
            let force = Force {
                at: record.forced_at.unwrap_or(now),
                wants_new_key: record.wants_new_key,
            };
            let tell = |document: &mut Document| {
                let at = if document.last_force == Some(force.at) {
                    now
                } else {
                    force.at
                };
                document
                    .forced
                    .get_or_insert(Force { at, ..force })
                    .wants_new_key |= force.wants_new_key;
            };
            return Ok(cx.fleet.edit(key, tell).await?);
        }
        (Exchange::CancelForce, ..) => {
            let cancel = |document: &mut Document| {
                document.end_force();
                // An order whose CSR is sent goes on, since its certificate may exist already.
                if document
                    .attempt
                    .as_ref()
                    .is_some_and(|it| it.is_forced && it.finalized_at.is_none())
                {
                    document.close_attempt();
                }
            };
            return Ok(cx.fleet.edit(key, cancel).await?);
        }
        (Exchange::OfferAttempt, _, Some(attempt)) => {
            let pending = cx
                .read_blocking(move || Ok(folder.pending_key()?))
                .await
                .map_err(String::from)
                .map_err(JobError::Disk)?;
            let shared = share(cx, managed, attempt, pending.as_ref());
            let offer = |latest: &mut Document| {
                if latest.current == document.current
                    && latest.lacks_attempt(shared.number, shared.stage())
                {
                    latest.attempt = Some(shared.clone());
                }
            };
            return Ok(cx.fleet.edit(key, offer).await?);
        }
        (Exchange::Yield, _, Some(attempt)) => give_up(cx, managed, attempt, document).await?,
        (Exchange::Fetch, ..) => fetch(cx, managed, &record, document).await?,
        (Exchange::TakeRevocation, ..) => take_revocation(cx, managed, &record, document).await?,
        _ => {
            let (config_status, limits, options) =
                (&managed.config_status, cx.store.limits(), control.options);
            let facts = Facts {
                name,
                config_status,
                record: &record,
                limits: &limits,
                now,
                options,
            };
            cx.store
                .follow_fleet(name, |record| fleet::follow(record, document, &facts))
                .await?;
        }
    }
    Ok(false)
}

/// An attempt as the fleet keeps it.
pub fn share(
    cx: &Context,
    managed: &ManagedCertificate,
    attempt: &Attempt,
    key: Option<&Key>,
) -> SharedAttempt {
    let record = &cx.store.record(&managed.name);
    let Attempt {
        number,
        reason,
        opened_at,
        request,
        directory,
        early,
        order,
        finalized_at,
        ..
    } = attempt.clone();
    SharedAttempt {
        number,
        host: cx
            .fleet
            .settings()
            .map(|settings| settings.host.clone())
            .unwrap_or_default(),
        reason,
        opened_at,
        request,
        directory,
        early,
        is_forced: record.forced,
        key: key.map(Key::to_pem),
        order,
        finalized_at,
        claim: managed
            .sharing()
            .map(|sharing| sharing.names)
            .unwrap_or_default(),
        writes: 0,
        records: txt_records(record, number)
            .into_iter()
            .map(|(record, _)| record)
            .collect(),
    }
}

pub fn txt_records(record: &Record, attempt: u64) -> Vec<(TxtRecord, ChallengeResponse)> {
    let published = record
        .owned
        .published
        .iter()
        .filter(|published| published.attempt == attempt);
    let txt = |response: &ChallengeResponse| match response.clone() {
        ChallengeResponse::Txt {
            fqdn,
            zone,
            value,
            dns,
        } => Some(TxtRecord {
            section: dns.name.clone(),
            fqdn,
            zone,
            value,
        }),
        _ => None,
    };
    published
        .filter_map(|it| Some((txt(&it.response)?, it.response.clone())))
        .collect()
}

async fn pair(
    cx: &Context,
    managed: &ManagedCertificate,
    current: &Issued,
) -> Result<Pair, JobError> {
    let (folder, revision) = (cx.state.folder(&managed.name), current.revision);
    let stored = cx
        .read_blocking(move || Ok(folder.load(revision)?.filter(Stored::is_whole)))
        .await
        .map_err(String::from)
        .map_err(JobError::Disk)?;
    let Stored { chain, key, .. } = stored
        .ok_or_else(|| JobError::Disk(format!("the files of revision {revision} are lost")))?;
    let issued = Issued {
        revision: Default::default(),
        adopted: false,
        ..current.clone()
    };
    Ok(Pair {
        issued,
        chain: chain.fullchain_pem(),
        key: key.as_ref().map(Key::to_pem),
    })
}

/// Forgets an attempt, and tells neither the CA nor the DNS: whoever finishes it needs both as they are.
async fn give_up(
    cx: &Context,
    managed: &ManagedCertificate,
    attempt: &Attempt,
    document: &Document,
) -> Result<(), JobError> {
    let name = &managed.name;
    let records = txt_records(&cx.store.record(name), attempt.number).into_iter();
    let is_theirs = |record: &TxtRecord| {
        document
            .attempt
            .as_ref()
            .is_some_and(|it| it.records.contains(record))
    };
    let theirs: Vec<_> = records
        .filter(|(record, _)| is_theirs(record))
        .map(|(_, response)| response)
        .collect();
    if !theirs.is_empty() {
        changes::forget_published(cx, name, &theirs)
            .await
            .map_err(String::from)
            .map_err(JobError::Disk)?;
    }
    cx.store.leave_to_fleet(name, attempt.number).await?;
    revision::discard(cx, managed).await;
    Ok(())
}

async fn fetch(
    cx: &Context,
    managed: &ManagedCertificate,
    record: &Record,
    document: &Document,
) -> Result<(), JobError> {
    let (Some(pair), Some(certificate)) = (&document.current, &managed.certificate) else {
        return Ok(());
    };
    let name = &managed.name;
    if let Some(attempt) = &record.attempt {
        give_up(cx, managed, attempt, document).await?;
    }
    let refusal = match check(pair, document, certificate) {
        Err(reason) => reason,
        Ok((key, chain)) => {
            let folder = cx.state.folder(name);
            let begin = move || {
                Ok(key.map_or_else(|| folder.begin_without_key(), |key| folder.begin(&key))?)
            };
            cx.write_blocking(begin)
                .await
                .map_err(String::from)
                .map_err(JobError::Disk)?;
            let issued = Issued {
                revision: record.counter.next(),
                ..pair.issued.clone()
            };
            tracing::info!(
                certificate = name.as_str(),
                "taking the fleet's certificate, with no order"
            );
            match revision::store(cx, certificate, issued, chain).await {
                Ok(()) => return Ok(()),
                Err(OrderInterrupt::JobError(halt)) => return Err(halt),
                Err(OrderInterrupt::IssuerError(fault)) => {
                    return Err(JobError::Disk(fault.message));
                }
                Err(OrderInterrupt::End(_)) => "its key was revoked as compromised".into(),
            }
        }
    };
    revision::discard(cx, managed).await;
    Ok(cx
        .store
        .refuse_from_fleet(name, &pair.issued, &refusal.to_string())
        .await?)
}

/// The checks of a download, and that the document says of the certificate what that says itself.
fn check(
    pair: &Pair,
    document: &Document,
    declared: &crate::config::Certificate,
) -> Result<(Option<Key>, Chain), Problem> {
    let (
        chain,
        Issued {
            revision,
            request,
            issuer,
            directory,
            obtained_at,
            early,
            ranks_at,
            ..
        },
    ) = (Chain::from_pem(pair.chain.as_bytes())?, pair.issued.clone());
    let key = pair
        .key
        .as_ref()
        .map(|pem| Key::from_pem(pem.as_bytes()))
        .transpose()?;
    let public_key = key
        .as_ref()
        .map(Key::fingerprint)
        .or(request.external_key)
        .ok_or("it has no private key")?;
    chain.check_for(public_key, &request)?;
    if pair.issued
        != (Issued {
            early,
            ranks_at,
            ..chain
                .leaf()
                .issued(revision, request, issuer, directory, obtained_at)
        })
    {
        return Err("it is not the certificate that the fleet describes".into());
    }
    if document.compromised.contains(&public_key) {
        return Err("its key was revoked as compromised".into());
    }
    if key.is_none()
        && declared
            .outputs
            .iter()
            .any(|output| output.format.holds_key())
    {
        return Err("it was made from a `csr_file`, and an output needs its key".into());
    }
    Ok((key, chain))
}

async fn take_revocation(
    cx: &Context,
    managed: &ManagedCertificate,
    record: &Record,
    document: &Document,
) -> Result<(), JobError> {
    let (name, folder, keys) = (
        &managed.name,
        cx.state.folder(&managed.name),
        document.compromised.clone(),
    );
    let revision = record
        .current
        .as_ref()
        .map(|current| current.revision)
        .unwrap_or_default();
    if !keys.is_empty() {
        cx.write_blocking(move || Ok(folder.add_compromised(keys, revision)?))
            .await
            .map_err(String::from)
            .map_err(JobError::Disk)?;
    }
    if !record.is_revoked()
        && record
            .current
            .as_ref()
            .is_some_and(|it| document.revoked.contains(&it.fingerprint))
    {
        changes::waive_windows(cx, managed).await?;
        cx.store
            .revoked(name, revision, "as another host of the fleet has told")
            .await?;
        cx.save_owned(name)
            .await
            .map_err(String::from)
            .map_err(JobError::Disk)?;
    }
    let count = document.compromised.len();
    if count > 0 {
        cx.store
            .follow_fleet(name, |record| {
                record.fleet.get_or_insert_default().compromised = count
            })
            .await?;
    }
    Ok(())
}
