//! Wrappers around `batch`.
#![allow(deprecated)]

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::batch;
use super::batch::Inspection;
use super::inspector::{Finding, Inspector, Subject};
use crate::jobs::Effects;
use crate::plan::certificate_set::ManagedCertificate;

#[deprecated(note = "use reconcile::batch::SIZE")]
pub const BATCH: usize = batch::SIZE;
#[deprecated(note = "use reconcile::batch::SPLIT_AFTER")]
pub const SPLIT_AFTER: Duration = batch::SPLIT_AFTER;

#[deprecated(note = "use reconcile::batch::Inspection::{Matches, Differs, Failed(Problem), Hung}")]
pub enum Look {
    Seen(Option<Box<Finding>>),
    Failed(String),
    Hung(BoxFuture<'static, ()>),
}

impl Look {
    pub fn at(inspector: &mut Inspector, subject: &Subject) -> Self {
        look(Inspection::of(&named(subject), inspector))
    }
}

#[deprecated(note = "use reconcile::batch::inspect, with batch::Subject { managed, record }")]
pub async fn examine(
    effects: &Arc<dyn Effects>,
    inspector: &Inspector,
    subjects: &[Subject],
) -> Vec<Look> {
    let subjects: Vec<_> = subjects.iter().map(named).collect();
    let inspections = batch::inspect(effects, inspector, &subjects).await;
    inspections.into_iter().map(look).collect()
}

#[deprecated(note = "use reconcile::batch::no_answer, which gives a Problem")]
pub fn no_answer(managed: &ManagedCertificate) -> String {
    batch::no_answer(managed).to_string()
}

fn named((record, managed): &Subject) -> batch::Subject {
    batch::Subject {
        managed: managed.clone(),
        record: record.clone(),
    }
}

fn look(inspection: Inspection) -> Look {
    match inspection {
        Inspection::Matches => Look::Seen(None),
        Inspection::Differs(finding) => Look::Seen(Some(finding)),
        Inspection::Failed(problem) => Look::Failed(problem.to_string()),
        Inspection::Hung(thread) => Look::Hung(thread),
    }
}
