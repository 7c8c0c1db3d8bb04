//! The one builder of the view that `health` judges. `status` for any user, exit codes, `/healthz`, metrics and
//! alerts all start from `Board::view`: directly, or from the snapshot that is written of it.

mod board;
pub mod listing;
mod outside;
mod verdict;

use std::sync::Arc;

use futures_util::{StreamExt, stream};

pub use self::board::Board;
pub use self::outside::{forecast, status_from_outside, view_from_outside};
pub use self::verdict::judge_command;
use crate::health::{Conditions, Entry, View};
use crate::jobs::Effects;
use crate::jobs::reconcile::inspect;
use crate::jobs::reconcile::inspect::Look;
use crate::jobs::reconcile::inspector::{Inspector, Subject};
use crate::plan::certificate_set::ManagedCertificate;

/// Batches that are read at once.
const THREADS: usize = 8;

/// Lets the files correct the view, as a daemon's inspection would correct the store. It changes nothing, and says
/// whether they differed.
pub async fn check_files(
    view: &mut View,
    selected: &[Arc<ManagedCertificate>],
    effects: &Arc<dyn Effects>,
    examiner: &Inspector,
) -> bool {
    let subjects = subjects(view, selected);
    let batches: Vec<_> = subjects
        .chunks(inspect::BATCH)
        .map(|batch| inspect::examine(effects, examiner, batch))
        .collect();
    let looks: Vec<Vec<Look>> = stream::iter(batches).buffered(THREADS).collect().await;
    let mut differs = false;
    for ((_, managed), look) in subjects.iter().zip(looks.into_iter().flatten()) {
        differs |= correct(view, managed, look);
    }
    differs
}

pub fn add_config_errors(conditions: &mut Conditions, mut errors: Vec<String>) {
    errors.retain(|error| !conditions.config_errors.contains(error));
    conditions.config_errors.extend(errors);
}

/// What a running engine already knows to be stuck gets no second thread.
fn subjects(view: &View, selected: &[Arc<ManagedCertificate>]) -> Vec<Subject> {
    let is_known_stuck =
        |name| view.conditions.keeper.is_some() && view.conditions.unchecked.contains_key(name);
    let record = |name| {
        view.certificates
            .get(name)
            .map(|entry| entry.record.clone())
            .unwrap_or_default()
    };
    selected
        .iter()
        .filter(|it| !is_known_stuck(&it.name))
        .map(|it| (record(&it.name), it.clone()))
        .collect()
}

fn correct(view: &mut View, managed: &ManagedCertificate, look: Look) -> bool {
    let error = match look {
        Look::Seen(None) => return false,
        Look::Seen(Some(finding)) => {
            let entry = Entry {
                config_status: managed.config_status.clone(),
                record: Arc::new(finding.record),
            };
            view.certificates.insert(managed.name.clone(), entry);
            return true;
        }
        Look::Failed(error) => error,
        Look::Hung(_) => inspect::no_answer(managed),
    };
    view.conditions
        .unchecked
        .insert(managed.name.clone(), error);
    true
}
