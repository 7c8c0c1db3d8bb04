//! The view for a user who may open neither the store nor the socket: from the snapshot, the public files, and the
//! config if it can be read.

use std::sync::Arc;

use super::{add_config_errors, check_files, correct, subjects};
use crate::command::Outcome;
use crate::config::Config;
use crate::health::{Entry, Report, View};
use crate::jobs::reconcile::inspect::Look;
use crate::jobs::reconcile::inspector::Inspector;
use crate::jobs::{Effects, RealEffects};
use crate::model::{CertificateName, Problem, Record, Timestamp};
use crate::plan::certificate_set;
use crate::plan::certificate_set::{CertificateSet, ManagedCertificate};
use crate::store::files::{StateDir, snapshot};

/// `errors` are the config's and the store's, as far as the caller knows them.
pub async fn view_from_outside(
    state: &StateDir,
    config: Option<Arc<Config>>,
    names: &[CertificateName],
    errors: (Vec<String>, Option<String>),
) -> Result<View, Box<Outcome>> {
    let (mut view, selected) = from_snapshot(state, config, names, errors)?;
    let effects: Arc<dyn Effects> = Arc::new(RealEffects);
    check_files(
        &mut view,
        &selected,
        &effects,
        &Inspector::new(state.clone(), false, effects.now()),
    )
    .await;
    Ok(view)
}

/// `status` without the store. It blocks, for as long as the files take to answer.
pub fn status_from_outside(
    state: &StateDir,
    config: Option<Arc<Config>>,
    names: &[CertificateName],
    errors: (Vec<String>, Option<String>),
    now: Timestamp,
) -> Result<Report, Box<Outcome>> {
    let (mut view, selected) = from_snapshot(state, config, names, errors)?;
    let mut examiner = Inspector::new(state.clone(), false, now);
    for subject in subjects(&view, &selected) {
        correct(&mut view, &subject.1, Look::at(&mut examiner, &subject));
    }
    Ok(view.report(now))
}

/// What `config` would do. It needs neither the lock nor the daemon, and writes nothing.
pub async fn forecast(
    state: &StateDir,
    config: Arc<Config>,
) -> Result<crate::plan::forecast::Forecast, Problem> {
    let mut view: View = snapshot::read_latest(state)?.unwrap_or_default();
    let (certificate_set, effects) = (
        roster_for(state, config, &view),
        Arc::new(RealEffects) as Arc<dyn Effects>,
    );
    let standings = view
        .certificates
        .iter()
        .map(|(name, entry)| (name.clone(), entry.config_status.clone()))
        .collect();
    let (selected, now) = (
        certificate_set
            .managed
            .values()
            .cloned()
            .collect::<Vec<_>>(),
        effects.now(),
    );
    check_files(
        &mut view,
        &selected,
        &effects,
        &Inspector::new(state.clone(), false, now),
    )
    .await;
    let records = view
        .certificates
        .into_iter()
        .map(|(name, entry)| (name, entry.record))
        .collect();
    let before = crate::plan::forecast::Before {
        records: &records,
        standings: &standings,
        limits: &view.limits,
    };
    Ok(crate::plan::forecast::forecast(
        &certificate_set,
        &before,
        now,
    ))
}

fn roster_for(state: &StateDir, mut config: Arc<Config>, view: &View) -> CertificateSet {
    let folders = state.folders().unwrap_or_default().into_iter();
    let unknown = folders
        .filter(|name| !view.certificates.contains_key(name))
        .map(|name| (name, Arc::default()));
    let undeclared = view
        .certificates
        .iter()
        .filter(|(name, _)| !config.certificates.contains_key(*name));
    let in_force = undeclared.filter(|(_, entry)| !entry.config_status.is_retired());
    let sources: Vec<_> = in_force
        .filter_map(|(_, entry)| entry.record.source.as_deref())
        .collect();
    crate::config::guard_folder(&mut config, |folder| {
        sources.iter().any(|source| source.starts_with(folder))
    });
    let known = view
        .certificates
        .iter()
        .map(|(name, entry)| (name.clone(), entry.record.clone()));
    CertificateSet::new(config, unknown.chain(known), None)
}

fn from_snapshot(
    state: &StateDir,
    config: Option<Arc<Config>>,
    names: &[CertificateName],
    (config_errors, store_error): (Vec<String>, Option<String>),
) -> Result<(View, Vec<Arc<ManagedCertificate>>), Box<Outcome>> {
    let mut view: View = snapshot::read_latest(state)
        .map_err(Outcome::problem)?
        .unwrap_or_default();
    view.conditions.looked_at = snapshot::written_at(state);
    view.conditions.keeper = view
        .conditions
        .keeper
        .filter(|keeper| state.lock_holder() == Some(keeper.pid));

    // A running daemon goes by its last good config, which the snapshot has.
    let managed = match config.filter(|_| view.conditions.keeper.is_none()) {
        Some(config) => {
            let certificate_set = roster_for(state, config, &view);
            view.conditions.config_errors = certificate_set.config_errors();
            certificate_set.managed
        }
        None => {
            let managed = |(name, entry): (&CertificateName, &Entry)| {
                (
                    name.clone(),
                    Arc::new(ManagedCertificate {
                        name: name.clone(),
                        config_status: entry.config_status.clone(),
                        certificate: None,
                    }),
                )
            };
            view.certificates.iter().map(managed).collect()
        }
    };
    let selected = certificate_set::select(&managed, names).map_err(Outcome::misuse)?;
    let mut stored = std::mem::take(&mut view.certificates);
    for managed in &selected {
        let record = stored
            .remove(&managed.name)
            .map(|entry| entry.record)
            .unwrap_or_default();
        if !managed.config_status.is_retired() || *record != Record::default() {
            view.certificates.insert(
                managed.name.clone(),
                Entry {
                    config_status: managed.config_status.clone(),
                    record,
                },
            );
        }
    }
    add_config_errors(&mut view.conditions, config_errors);
    view.conditions.store_error = store_error.or(view.conditions.store_error.take());
    Ok((view, selected))
}
