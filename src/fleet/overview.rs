//! The fleet's hosts and certificates, for `fleet`, `doctor` and the metrics.

use std::collections::BTreeMap;

use serde::Serialize;

use super::backend::Connector;
use super::etcd::EtcdConnector;
use super::layout;
use super::layout::{Declared, Host};
use super::watch_cache::WatchCache;
use crate::config;
use crate::model::fleet::Document;
use crate::model::{CertificateName, Identifier, Problem, Timestamp, rfc3339, text};

/// The JSON of `fleet --json`, so fields are only ever added.
#[derive(Serialize)]
pub struct Overview {
    pub name: String,
    pub hosts: Vec<HostSummary>,
    pub certificates: Vec<CertificateSummary>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct HostSummary {
    pub name: String,
    pub release: String,
    pub running: bool,
    #[serde(with = "rfc3339")]
    pub last_seen: Option<Timestamp>,
    pub lagging: Vec<Lag>,
}

#[derive(Serialize)]
pub struct Lag {
    pub certificate: CertificateName,
    pub reason: String,
}

#[derive(Serialize)]
pub struct CertificateSummary {
    pub name: CertificateName,
    pub generation: u64,
    pub names: Vec<Identifier>,
    pub serial: Option<String>,
    #[serde(with = "rfc3339")]
    pub not_after: Option<Timestamp>,
    /// The host that last worked on its open order.
    pub ordered_by: Option<String>,
    pub error: Option<String>,
}

/// Reads the fleet without joining it, from the first member that answers. Each that fails is a warning.
pub async fn inspect(settings: &config::Fleet, now: Timestamp) -> Result<Overview, Problem> {
    let (secrets, prefix) = (
        EtcdConnector.secrets(settings).await?,
        layout::prefix(&settings.name),
    );
    let connect = async |member: &String| {
        let backend = EtcdConnector.connect(settings, member).await?;
        backend
            .list(&format!("{prefix}{}", layout::LIVE))
            .await
            .map(|_| backend)
    };
    let tried = futures_util::future::join_all(settings.etcd.iter().map(connect)).await;
    let failed = settings
        .etcd
        .iter()
        .zip(&tried)
        .filter_map(|(member, it)| Some((member, it.as_ref().err()?)));
    let failed: Vec<_> = failed
        .map(|(member, error)| format!("etcd at {member}: {error}"))
        .collect();
    let backend = tried
        .into_iter()
        .flatten()
        .next()
        .ok_or_else(|| failed.first().cloned().unwrap_or_default())?;
    let cache = WatchCache::new(&prefix, &secrets, backend.list(&prefix).await?);
    let in_use = cache
        .secret(&secrets)
        .map_err(|unfit| unfit.to_string())?
        .unwrap_or(secrets.preferred());
    let documents = cache
        .under(layout::DOCUMENTS)
        .filter_map(|(key, entry)| Some((key, entry.read()?)));
    let documents: Vec<(&String, Document)> = documents.collect();
    let mut warnings = [failed, warnings(&cache)].concat();
    if in_use != secrets.preferred() {
        warnings.push(
            "the fleet still uses the old secret, until every running host has the new one".into(),
        );
    } else if cache.sealed_otherwise(in_use).next().is_some() {
        warnings.push(
            "some values still have the old secret; keep `old_secret_file` until a host has run"
                .into(),
        );
    }
    let hosts = cache
        .under(layout::HOSTS)
        .filter_map(|(key, entry)| Some((key.strip_prefix(layout::HOSTS)?, entry.read()?)));
    Ok(Overview {
        name: settings.name.clone(),
        hosts: hosts
            .map(|(name, host)| summarize(&cache, name, host, &documents, now))
            .collect(),
        certificates: documents
            .iter()
            .filter_map(|(key, document)| describe(key, document))
            .collect(),
        warnings,
    })
}

/// What is wrong with the fleet as a whole.
pub fn warnings(cache: &WatchCache) -> Vec<String> {
    let mut counts = BTreeMap::new();
    cache
        .processes()
        .for_each(|process| *counts.entry(layout::host_of(process)).or_insert(0) += 1);
    let twins = counts.into_iter().filter(|(_, count)| *count > 1);
    let twins = twins.map(|(host, count)| {
        format!("{count} hosts of the fleet are named {host}; give each its own `host`")
    });
    let refused = text::one_line(&text::some_of(cache.refused(), 3), 500);
    let refused = (!refused.is_empty()).then(|| {
        format!("etcd holds values that were altered or have another secret, and are refused: {refused}; delete them")
    });
    twins.chain(refused).collect()
}

fn summarize(
    cache: &WatchCache,
    name: &str,
    host: Host,
    documents: &[(&String, Document)],
    now: Timestamp,
) -> HostSummary {
    let running = cache
        .processes()
        .any(|process| layout::host_of(process) == name);
    let mut lagging = host.lagging;
    let declared = if running {
        Declared::default()
    } else {
        cache.declared_by(name)
    };
    for (key, document) in documents {
        let is_missed = document
            .issued()
            .is_some_and(|issued| issued.obtained_at > host.seen_at);
        let is_its =
            |name: &CertificateName| declared.has(key) || declared.has(&layout::documents_of(name));
        if let Some(certificate) =
            layout::certificate_of(key).filter(|name| is_missed && is_its(name))
        {
            lagging.insert(
                certificate,
                "it was issued after this host was last seen".into(),
            );
        }
    }
    HostSummary {
        name: name.into(),
        release: host.release,
        running,
        last_seen: Some(if running { now } else { host.seen_at }),
        lagging: lagging
            .into_iter()
            .map(|(certificate, reason)| Lag {
                certificate,
                reason,
            })
            .collect(),
    }
}

fn describe(key: &str, document: &Document) -> Option<CertificateSummary> {
    let (issued, attempt) = (document.issued(), document.attempt.as_ref());
    let request = issued
        .map(|it| &it.request)
        .or(attempt.map(|it| &it.request));
    Some(CertificateSummary {
        name: layout::certificate_of(key)?,
        generation: document.generation,
        names: request
            .map(|request| request.names.clone())
            .unwrap_or_default(),
        serial: issued.map(|it| it.serial.clone()),
        not_after: issued.map(|it| it.not_after),
        ordered_by: attempt.map(|it| it.host.clone()),
        error: document
            .failure
            .as_ref()
            .map(|failure| failure.retry.error.clone()),
    })
}
