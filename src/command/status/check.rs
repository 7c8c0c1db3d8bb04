//! Brings a view up to date with what a reader can see for itself. Nothing here writes.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::{StreamExt, stream};

use crate::health::{CertificateFacts, Conditions, View};
use crate::jobs::Effects;
use crate::jobs::reconcile::batch::{self, Inspection, Subject};
use crate::jobs::reconcile::inspector::Inspector;
use crate::model::{CertificateName, Record, Timestamp};
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::reconcile::rename::{RetiredIndex, needs_predecessor};

/// How many batches are read at once: as many as a daemon reads at most.
const THREADS: usize = 8;

type Certificates = BTreeMap<CertificateName, Arc<ManagedCertificate>>;

/// Lets the files correct the view, as a daemon's inspection would correct the store. Returns
/// whether they differed.
///
/// A renamed section first gets the facts that it is about to take over. Its predecessor is looked
/// for among `all`, whose records `record_of` knows.
pub async fn check_files(
    view: &mut View,
    selected: &[Arc<ManagedCertificate>],
    all: &Certificates,
    record_of: impl Fn(&CertificateName) -> Arc<Record>,
    effects: &Arc<dyn Effects>,
    inspector: &Inspector,
) -> bool {
    let mut subjects = subjects(view, selected);
    let sections: Vec<_> = subjects
        .iter()
        .map(|subject| subject.managed.clone())
        .collect();
    let mut differs = follow_renames(view, &mut subjects, all, record_of, effects.now());

    let batches: Vec<_> = subjects
        .chunks(batch::SIZE)
        .map(|chunk| batch::inspect(effects, inspector, chunk))
        .collect();
    let results: Vec<Vec<Inspection>> = stream::iter(batches).buffered(THREADS).collect().await;

    for (managed, inspection) in sections.iter().zip(results.into_iter().flatten()) {
        differs |= reconcile(view, managed, inspection);
    }
    differs
}

/// Returns whether there is a rename that no run has handled yet.
fn follow_renames(
    view: &mut View,
    subjects: &mut [Subject],
    all: &Certificates,
    record_of: impl Fn(&CertificateName) -> Arc<Record>,
    now: Timestamp,
) -> bool {
    let mut retired = None;
    let mut has_renames = false;
    for subject in subjects {
        let managed = subject.managed.clone();
        let Some(declaration) = managed.config_status.declaration() else {
            continue;
        };
        if !needs_predecessor(declaration, &subject.record) {
            continue;
        }
        let retired = retired.get_or_insert_with(|| retired_among(all));
        let Some(old) = retired.find(declaration, &subject.record, &record_of, now) else {
            continue;
        };
        let Some(record) = old.successor_record(&subject.record, declaration, &view.revocations)
        else {
            continue;
        };

        // Its files still lie in the old folder.
        subject.managed = Arc::new(ManagedCertificate {
            name: old.name,
            ..ManagedCertificate::clone(&managed)
        });
        subject.record = Arc::new(record);
        let entry = CertificateFacts {
            config_status: managed.config_status.clone(),
            record: subject.record.clone(),
        };
        view.certificates.insert(managed.name.clone(), entry);
        has_renames = true;
    }
    has_renames
}

fn retired_among(all: &Certificates) -> RetiredIndex {
    let retired = all
        .values()
        .filter(|managed| managed.config_status.is_retired());
    RetiredIndex::new(retired.map(|managed| managed.name.clone()).collect())
}

/// Adds the errors that the reader has found in the config, unless they are known.
pub fn add_config_errors(conditions: &mut Conditions, mut errors: Vec<String>) {
    errors.retain(|error| !conditions.config_errors.contains(error));
    conditions.config_errors.extend(errors);
}

fn subjects(view: &View, selected: &[Arc<ManagedCertificate>]) -> Vec<Subject> {
    let conditions = &view.conditions;
    let mut subjects = Vec::with_capacity(selected.len());
    for managed in selected {
        // What a running engine already knows to be stuck gets no second thread.
        if conditions.keeper.is_some() && conditions.unchecked.contains_key(&managed.name) {
            continue;
        }
        let entry = view.certificates.get(&managed.name);
        let record = entry.map(|entry| entry.record.clone()).unwrap_or_default();
        subjects.push(Subject {
            managed: managed.clone(),
            record,
        });
    }
    subjects
}

/// Returns whether the view has changed.
fn reconcile(view: &mut View, managed: &ManagedCertificate, inspection: Inspection) -> bool {
    let name = || managed.name.clone();
    let unchecked = &mut view.conditions.unchecked;
    match inspection {
        Inspection::Matches => return false,
        Inspection::Differs(finding) => {
            let entry = CertificateFacts {
                config_status: managed.config_status.clone(),
                record: Arc::new(finding.record),
            };
            view.certificates.insert(name(), entry);
        }
        Inspection::Failed(problem) => {
            unchecked.insert(name(), problem.to_string());
        }
        Inspection::Hung(_) => {
            unchecked.insert(name(), batch::no_answer(managed).to_string());
        }
    }
    true
}
