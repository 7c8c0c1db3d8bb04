//! What a config would do to the state, by the decisions that the engine makes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;

use super::certificate_set::CertificateSet;
use super::delivery::FileStep;
use super::issuance::Step;
use super::{ConfigStatus, Declaration, Facts, Next, PlanOptions, delivery, issuance};
use crate::config::well_known;
use crate::model::text::some_of;
use crate::model::{CertificateName, Identifier, Limits, Record, TargetId, Timestamp};

/// Let's Encrypt's limits: an account's orders in three hours, and a week's certificates for one domain or set of names.
const ORDERS: usize = 300;
const PER_DOMAIN: usize = 50;
const PER_NAME_SET: usize = 5;

/// The JSON of `check --plan --json`.
#[derive(Debug, Default, Serialize)]
pub struct Forecast {
    pub order: Vec<Item>,
    /// Certificates that take over from a retired one.
    pub adopt: Vec<Item>,
    pub retire: Vec<Item>,
    pub delete: Vec<Item>,
    pub reload: Vec<Item>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Item {
    /// A certificate, a path or a service.
    pub name: String,
    pub reason: String,
}

pub struct Before<'a> {
    pub records: &'a BTreeMap<CertificateName, Arc<Record>>,
    pub standings: &'a BTreeMap<CertificateName, ConfigStatus>,
    pub limits: &'a Limits,
}

pub fn forecast(certificate_set: &CertificateSet, before: &Before<'_>, now: Timestamp) -> Forecast {
    let (mut forecast, mut reloads, mut orders) =
        (Forecast::default(), BTreeMap::new(), Vec::new());
    let record_of = |name: &CertificateName| before.records.get(name).cloned().unwrap_or_default();
    for (name, managed) in &certificate_set.managed {
        let item = |reason: &str| Item {
            name: name.to_string(),
            reason: reason.into(),
        };
        let (config_status, mut record) = (&managed.config_status, record_of(name));
        let earlier = before
            .standings
            .get(name)
            .and_then(ConfigStatus::declaration);
        let mut reload = |services: &Declaration, only: Option<&str>| {
            for service in services
                .services()
                .filter(|service| only.is_none_or(|only| only == *service))
            {
                reloads
                    .entry(service.to_owned())
                    .or_insert_with(BTreeSet::new)
                    .insert(name.clone());
            }
        };
        if config_status.is_retired() && earlier.is_some() {
            forecast.retire.push(item("it is no longer declared"));
        }
        if let Some((old, from)) = certificate_set.predecessor(managed, &record, record_of, now) {
            forecast.adopt.push(item(&format!(
                "it asks for what {old} had, so it takes that over with no order"
            )));
            config_status
                .declaration()
                .into_iter()
                .for_each(|declaration| reload(declaration, None));
            record = Arc::new(Record {
                current: from.current.clone(),
                renewal_info: from.renewal_info.clone(),
                ..Record::default()
            });
        }
        let facts = Facts {
            name,
            config_status,
            record: &record,
            limits: before.limits,
            now,
            options: PlanOptions::default(),
        };
        let paths = deleted(&facts)
            .into_iter()
            .filter(|path| certificate_set.claimant(path).is_none());
        for path in paths {
            let reason =
                format!("it has left the config with {name}, and has on_retire = \"delete\"");
            forecast.delete.push(Item {
                name: path.display().to_string(),
                reason,
            });
            config_status
                .declaration()
                .or(earlier)
                .into_iter()
                .for_each(|declaration| reload(declaration, None));
        }
        let Some(declaration) = config_status
            .declaration()
            .filter(|_| facts.pause().is_none())
        else {
            continue;
        };
        if let Some(reason) = order(&facts, declaration) {
            let list = if declaration.is_external || declaration.receives() {
                &mut forecast.adopt
            } else {
                &mut forecast.order
            };
            list.push(item(&reason));
            orders.push((&**declaration, record.current.is_none()));
            reload(declaration, None);
        }
        for pending in delivery::owed(declaration, &record)
            .iter()
            .filter(|_| record.usable().is_some())
        {
            match &pending.target {
                TargetId::Service(service) => reload(declaration, Some(service)),
                TargetId::Output(path) if is_rewritten(managed, &record, path) => {
                    reload(declaration, None)
                }
                _ => {}
            }
        }
    }
    let reload = |(name, certificates)| Item {
        name,
        reason: format!("for {}", some_of(certificates, 5)),
    };
    Forecast {
        reload: reloads.into_iter().map(reload).collect(),
        warnings: past_limits(&orders),
        ..forecast
    }
}

/// Our own back-off and a CA's hold only delay it.
fn order(facts: &Facts<'_>, declaration: &Declaration) -> Option<String> {
    let need = issuance::due(facts, declaration);
    let is_open = facts
        .record
        .attempt
        .as_ref()
        .filter(|_| !matches!(issuance::next(facts), Next::Do(Step::Abandon { .. })));
    let reason = is_open
        .map(|attempt| &*attempt.reason)
        .or((need.at <= facts.now).then_some(need.reason))?;
    Some(
        issuance::gate(facts, declaration).map_or(reason.into(), |gate| {
            format!("{reason}; but first {}", gate.reason)
        }),
    )
}

fn deleted(facts: &Facts<'_>) -> Vec<PathBuf> {
    match delivery::retirement(facts) {
        Next::Do(FileStep::Retire(paths)) if facts.pause().is_none() => paths,
        _ => Vec::new(),
    }
}

/// A change of `on_retire` alone leaves the file as it is.
fn is_rewritten(
    managed: &super::certificate_set::ManagedCertificate,
    record: &Record,
    path: &PathBuf,
) -> bool {
    let declared = managed
        .certificate
        .iter()
        .flat_map(|it| &it.outputs)
        .find(|output| output.path == *path);
    record
        .owned
        .outputs
        .get(path)
        .zip(declared)
        .is_none_or(|(owned, output)| owned.delete_on_retire == output.delete_on_retire)
}

/// Each order comes with whether it is a first one. A domain is taken to be a name's last two labels.
fn past_limits(orders: &[(&Declaration, bool)]) -> Vec<String> {
    let mut counts = BTreeMap::<(usize, String), usize>::new();
    for (declaration, is_first) in orders {
        let directory = declaration
            .sources
            .first()
            .map_or("", |source| &source.directory);
        if well_known::by_directory(directory).is_none_or(|known| known.name != "letsencrypt") {
            continue;
        }
        let domain = |name: &Identifier| {
            let base = name.base();
            let start = base
                .rmatch_indices('.')
                .nth(1)
                .filter(|_| matches!(name, Identifier::Dns(_)))
                .map_or(0, |(at, _)| at + 1);
            (
                PER_DOMAIN,
                format!(
                    "new certificates under {} in a week",
                    base.get(start..).unwrap_or_default()
                ),
            )
        };
        let names: BTreeSet<_> = declaration.names().iter().collect();
        let mut limits: BTreeSet<_> = names
            .iter()
            .filter(|_| *is_first)
            .map(|name| domain(name))
            .collect();
        limits.insert((ORDERS, "new orders in three hours".into()));
        limits.insert((
            PER_NAME_SET,
            format!("certificates for {} in a week", some_of(names, 100)),
        ));
        limits
            .into_iter()
            .for_each(|limit| *counts.entry(limit).or_default() += 1);
    }
    let passed = counts
        .into_iter()
        .filter(|((limit, _), count)| count > limit);
    passed
        .map(|((limit, what), count)| {
            format!("{count} orders would pass Let's Encrypt's limit of {limit} {what}; the rest would have to wait")
        })
        .collect()
}
