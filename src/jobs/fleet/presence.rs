//! What a host keeps up in its fleet besides certificates: accounts, limits, its own entry, and deleting what nobody
//! needs any more.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{accounts, limits};
use crate::fleet::layout::Host;
use crate::fleet::{WatchCache, layout};
use crate::jobs::{Context, JobError};
use crate::model::fleet::Document;
use crate::model::{CertificateName, Limit, LimitKey, Timestamp, Wait};
use crate::plan::certificate_set::CertificateSet;
use crate::plan::fleet;
use crate::plan::fleet::Link;

const HOUR: Duration = Duration::from_secs(3600);
/// A host that has not been seen for this long has gone for good.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(30 * 24 * 3600);
/// Longer than any order lasts.
const ABANDONED_AFTER: Duration = Duration::from_secs(8 * 24 * 3600);
/// All hosts notice a departure within this time, and only the first writes it down.
const NOTICE: Duration = Duration::from_secs(2);
/// A host's entry lists no more, so that it stays small.
const LISTED: usize = 200;

/// What was last done, so that an idle host does nothing.
#[derive(Default)]
pub struct Presence {
    /// By directory, the version of the fleet's account that this host has.
    accounts: BTreeMap<String, i64>,
    entry: Option<Host>,
    /// The hosts that were running at the last look.
    running: BTreeSet<String>,
    sweep: Option<Wait>,
    link: Link,
}

impl Presence {
    /// Says whether an account has changed on this host.
    pub async fn keep_up(
        &mut self,
        cx: &Context,
        certificate_set: &CertificateSet,
    ) -> Result<bool, JobError> {
        let (Some(settings), link @ Link::Up { settling }) = (cx.fleet.settings(), cx.fleet.link())
        else {
            return Ok(false);
        };
        if self.link != link {
            *self = Self {
                link,
                ..Self::default()
            };
        }
        let mut has_new_account = false;
        let endpoints = certificate_set
            .config
            .issuers
            .values()
            .filter_map(|issuer| Some(&issuer.acme()?.endpoint));
        for endpoint in endpoints.filter(|endpoint| endpoint.account_key_file.is_none()) {
            let version = cx
                .fleet
                .look(|cache| cache.version_of(&layout::account(&endpoint.directory)));
            if self.accounts.get(&endpoint.directory) != Some(&version) {
                // An order meets the same error, and reports it.
                has_new_account |= accounts::exchange(cx, endpoint, None)
                    .await
                    .unwrap_or(false);
                self.accounts.insert(endpoint.directory.clone(), version);
            }
        }
        limits::exchange(cx).await?;

        let (entry, key, now) = (
            entry(cx, certificate_set),
            format!("{}{}", layout::HOSTS, settings.host),
            cx.now(),
        );
        let is_told = |told: &Host| {
            told.lagging == entry.lagging && Wait::new(told.seen_at, HOUR).end(now).is_some()
        };
        if !self.entry.as_ref().is_some_and(is_told)
            || cx.fleet.look(|cache| cache.version_of(&key)) == 0
        {
            cx.fleet
                .edit(&key, |host: &mut Host| host.clone_from(&entry))
                .await?;
            self.entry = Some(entry);
        }
        self.note_departures(cx, now - settings.takeover_after)
            .await?;
        if settling.end(now).is_none() && self.sweep.is_none_or(|pause| pause.end(now).is_none()) {
            cx.fleet
                .delete(cx.fleet.look(|cache| garbage(cache, now)))
                .await?;
            self.sweep = Some(Wait::new(now, HOUR));
        }
        Ok(has_new_account)
    }

    /// A running host tells its time only once an hour, and one that dies cannot, so the others do.
    async fn note_departures(&mut self, cx: &Context, seen_at: Timestamp) -> Result<(), JobError> {
        let running = cx.fleet.look(|cache| {
            cache
                .processes()
                .map(|it| layout::host_of(it).to_owned())
                .collect()
        });
        for host in std::mem::replace(&mut self.running, running).difference(&self.running) {
            let note = |host: &mut Host| {
                if *host != Host::default() && host.seen_at + NOTICE < seen_at {
                    host.seen_at = seen_at;
                }
            };
            cx.fleet
                .edit(&format!("{}{host}", layout::HOSTS), note)
                .await?;
        }
        Ok(())
    }
}

pub fn entry(cx: &Context, certificate_set: &CertificateSet) -> Host {
    let lag = |managed: &crate::plan::certificate_set::ManagedCertificate| {
        let seen = cx.fleet.seen(managed)?;
        Some((
            managed.name.clone(),
            cx.plan(managed, Default::default(), |facts| {
                fleet::lag(facts, &seen.document)
            })?,
        ))
    };
    let lagging: BTreeMap<CertificateName, String> = certificate_set
        .managed
        .values()
        .filter_map(|it| lag(it))
        .take(LISTED)
        .collect();
    Host {
        release: env!("CARGO_PKG_VERSION").into(),
        seen_at: cx.now(),
        lagging,
    }
}

fn garbage(cache: &WatchCache, now: Timestamp) -> Vec<(String, i64)> {
    let running: BTreeSet<_> = cache.processes().map(layout::host_of).collect();
    let (mut garbage, mut declared) = (Vec::new(), Vec::new());
    for (key, _) in cache.under(layout::DECLARED) {
        let host = key.trim_start_matches(layout::DECLARED);
        let entry = format!("{}{host}", layout::HOSTS);
        match running.contains(host)
            || cache
                .get::<Host>(&entry)
                .is_some_and(|it| it.seen_at + FORGOTTEN_AFTER > now)
        {
            true => declared.push(cache.declared_by(host)),
            false => garbage.extend([key.clone(), entry]),
        }
    }
    let has_ended = |document: Document| {
        document
            .issued()
            .is_none_or(|issued| issued.not_after <= now)
            && document
                .attempt
                .is_none_or(|attempt| attempt.opened_at + ABANDONED_AFTER <= now)
    };
    let undeclared = cache
        .under(layout::DOCUMENTS)
        .filter(|(key, _)| !declared.iter().any(|it| it.has(key)));
    garbage.extend(
        undeclared
            .filter(|(_, entry)| entry.read().is_some_and(has_ended))
            .map(|(key, _)| key.clone()),
    );
    let is_spent = |(_, limit): (LimitKey, Limit)| limit.is_spent(now - HOUR);
    garbage.extend(
        cache
            .under(layout::LIMITS)
            .filter(|(_, it)| it.read().is_some_and(is_spent))
            .map(|(key, _)| key.clone()),
    );
    garbage
        .into_iter()
        .map(|key| (key.clone(), cache.version_of(&key)))
        .filter(|(_, version)| *version != 0)
        .collect()
}
