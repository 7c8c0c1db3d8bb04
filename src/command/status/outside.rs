//! The view for a user who may open neither the store nor the socket: from the snapshot, the
//! public files, and the config if it can be read.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::OptionFuture;

use super::check::{add_config_errors, check_files};
use super::retirement::guard_retirement;
use super::servers;
use crate::command::CommandOutcome;
use crate::config::Config;
use crate::health::{CertificateFacts, View};
use crate::jobs::reconcile::inspector::Inspector;
use crate::jobs::{Effects, RealEffects};
use crate::model::{CertificateName, Problem, Record};
use crate::os;
use crate::os::sync::blocking;
use crate::plan::certificate_set::{self, CertificateSet, DeclaredSet, ManagedCertificate};
use crate::plan::forecast::{self, Before, Forecast};
use crate::store::files::{StateDir, snapshot};
use crate::web_server::{QUICK_SURVEY_LIMIT, SURVEY_LIMIT};

type Certificates = BTreeMap<CertificateName, Arc<ManagedCertificate>>;

/// What the caller has found wrong on its way here.
#[derive(Default)]
pub struct KnownErrors {
    /// In the config's main file.
    pub config: Vec<String>,
    /// Why the store could not be opened.
    pub store: Option<String>,
}

/// The facts about the named certificates, or about all.
pub async fn view_from_outside(
    state: &StateDir,
    config: Option<Arc<Config>>,
    names: &[CertificateName],
    errors: KnownErrors,
) -> Result<View, Box<CommandOutcome>> {
    let (mut view, declared) = read_snapshot(state, config)
        .await
        .map_err(CommandOutcome::failure)?;
    let certificates = match declared {
        Some(declared) => {
            servers::add_to(declared, &mut view, QUICK_SURVEY_LIMIT)
                .await
                .managed
        }
        None => certificates_of(&view),
    };

    let selected = certificate_set::select(&certificates, names).map_err(CommandOutcome::misuse)?;
    let stored = keep_selected(&mut view, &selected);
    add_config_errors(&mut view.conditions, errors.config);
    if errors.store.is_some() {
        view.conditions.store_error = errors.store;
    }

    let record_of = |name: &CertificateName| {
        let entry = stored.get(name);
        entry.map(|entry| entry.record.clone()).unwrap_or_default()
    };
    check_public_files(state, &mut view, &selected, &certificates, record_of).await;
    Ok(view)
}

/// What `config` would do. It needs neither the lock nor the daemon, and writes nothing.
pub async fn forecast(state: &StateDir, config: Arc<Config>) -> Result<Forecast, Problem> {
    let folder = state.clone();
    let (view, declared) = tokio::try_join!(blocking(move || read_view(&folder)), declare(config))?;

    let folder = state.clone();
    let (mut view, certificate_set) = blocking(move || {
        let certificate_set = certificate_set_for(&folder, declared, &view);
        Ok((view, certificate_set))
    })
    .await?;
    let certificate_set = servers::add_to(certificate_set, &mut view, SURVEY_LIMIT).await;

    let config_statuses = view
        .certificates
        .iter()
        .map(|(name, entry)| (name.clone(), entry.config_status.clone()))
        .collect();

    let all: Vec<_> = certificate_set.managed.values().cloned().collect();
    // The forecast follows renames itself, since it lists them.
    check_public_files(state, &mut view, &all, &Certificates::new(), |_| {
        Arc::default()
    })
    .await;
    let records = view
        .certificates
        .into_iter()
        .map(|(name, entry)| (name, entry.record))
        .collect();

    let before = Before {
        records: &records,
        config_statuses: &config_statuses,
        limits: &view.limits,
        revocations: &view.revocations,
    };
    Ok(forecast::forecast(&certificate_set, &before, os::now()))
}

/// The stored view, and the config's certificates if they are to be gone by.
async fn read_snapshot(
    state: &StateDir,
    config: Option<Arc<Config>>,
) -> Result<(View, Option<CertificateSet>), Problem> {
    let folder = state.clone();
    let read = blocking(move || read_view(&folder));
    let (view, declared) = tokio::join!(read, OptionFuture::from(config.map(declare)));
    let view = view?;
    let declared = declared.transpose()?;

    let folder = state.clone();
    blocking(move || Ok(bring_up_to_date(&folder, view, declared))).await
}

async fn declare(config: Arc<Config>) -> Result<DeclaredSet, Problem> {
    blocking(move || Ok(DeclaredSet::of(config))).await
}

/// It blocks.
fn bring_up_to_date(
    state: &StateDir,
    mut view: View,
    declared: Option<DeclaredSet>,
) -> (View, Option<CertificateSet>) {
    let conditions = &mut view.conditions;
    conditions.looked_at = snapshot::written_at(state);
    // A process that was killed has left its name in the snapshot.
    conditions
        .keeper
        .take_if(|keeper| state.lock_holder() != Some(keeper.pid));

    // A running daemon goes by its last good config, which the snapshot has.
    let certificates = match declared {
        Some(declared) if view.conditions.keeper.is_none() => {
            let certificate_set = certificate_set_for(state, declared, &view);
            view.conditions.config_errors = certificate_set.config_errors();
            Some(certificate_set)
        }
        _ => None,
    };
    (view, certificates)
}

/// The snapshot may be missing or behind, and the list of revocations is not. It blocks.
fn read_view(state: &StateDir) -> Result<View, Problem> {
    let mut view: View = snapshot::read_latest(state)?.unwrap_or_default();
    let mut file = state.revocation_file().unwrap_or_default();
    file.list.merge(&view.revocations);
    let (asked, _) = state.unanswered_revocations().unwrap_or_default();
    file.list.merge(&asked);

    if !file.is_complete {
        let entries = view.certificates.iter();
        let records = entries.map(|(name, entry)| (name.clone(), entry.record.clone()));
        state.complete_revocations(&mut file.list, &records.collect(), os::now());
    }
    view.revocations = Arc::new(file.list);
    Ok(view)
}

/// The certificates of this config, and all that the snapshot and the folders know. It blocks.
fn certificate_set_for(state: &StateDir, declared: DeclaredSet, view: &View) -> CertificateSet {
    let mut known = Vec::new();
    for name in state.folders().unwrap_or_default() {
        if !view.certificates.contains_key(&name) {
            known.push((name, Arc::default()));
        }
    }
    for (name, entry) in &view.certificates {
        known.push((name.clone(), entry.record.clone()));
    }

    let mut config = declared.config().clone();
    guard_retirement(&mut config, state, &known);
    declared.complete(config, known)
}

fn certificates_of(view: &View) -> Certificates {
    view.certificates
        .iter()
        .map(|(name, entry)| {
            let managed = ManagedCertificate {
                name: name.clone(),
                config_status: entry.config_status.clone(),
                certificate: None,
            };
            (name.clone(), Arc::new(managed))
        })
        .collect()
}

/// Leaves the view with these certificates, as they are declared now. Returns all that it had.
fn keep_selected(
    view: &mut View,
    selected: &[Arc<ManagedCertificate>],
) -> BTreeMap<CertificateName, CertificateFacts> {
    let stored = std::mem::take(&mut view.certificates);
    for managed in selected {
        let entry = stored.get(&managed.name);
        let record = entry.map(|entry| entry.record.clone()).unwrap_or_default();
        if managed.config_status.is_retired() && *record == Record::default() {
            continue;
        }

        let entry = CertificateFacts {
            config_status: managed.config_status.clone(),
            record,
        };
        view.certificates.insert(managed.name.clone(), entry);
    }
    stored
}

async fn check_public_files(
    state: &StateDir,
    view: &mut View,
    selected: &[Arc<ManagedCertificate>],
    all: &Certificates,
    record_of: impl Fn(&CertificateName) -> Arc<Record>,
) {
    let effects: Arc<dyn Effects> = Arc::new(RealEffects);
    let inspector = Inspector::for_any_user(state.clone(), effects.now());
    check_files(view, selected, all, record_of, &effects, &inspector).await;
}
