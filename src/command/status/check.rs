//! Brings a view up to date with what a reader can see for itself. Nothing here writes.

use std::sync::Arc;

use futures_util::{StreamExt, stream};

use crate::health::{CertificateFacts, Conditions, View};
use crate::jobs::Effects;
use crate::jobs::reconcile::batch::{self, Inspection, Subject};
use crate::jobs::reconcile::inspector::Inspector;
use crate::plan::certificate_set::ManagedCertificate;

/// How many batches are read at once: as many as a daemon reads at most.
const THREADS: usize = 8;

/// Lets the files correct the view, as a daemon's inspection would correct the store. Returns
/// whether they differed.
pub async fn check_files(
    view: &mut View,
    selected: &[Arc<ManagedCertificate>],
    effects: &Arc<dyn Effects>,
    inspector: &Inspector,
) -> bool {
    let subjects = subjects(view, selected);
    let batches: Vec<_> = subjects
        .chunks(batch::SIZE)
        .map(|chunk| batch::inspect(effects, inspector, chunk))
        .collect();
    let results: Vec<Vec<Inspection>> = stream::iter(batches).buffered(THREADS).collect().await;

    let mut differs = false;
    for (subject, inspection) in subjects.iter().zip(results.into_iter().flatten()) {
        differs |= reconcile(view, &subject.managed, inspection);
    }
    differs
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
