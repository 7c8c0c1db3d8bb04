//! Inspecting many certificates, so that files which do not answer cost only their own.

use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{mem, slice};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tokio::time::timeout;

use super::inspector::{Finding, Inspector};
use crate::jobs::Effects;
use crate::model::{Problem, Record, text};
use crate::os::sync::locked;
use crate::plan::certificate_set::ManagedCertificate;

/// Certificates that share a thread. Handing work to one costs more than inspecting a certificate.
pub const SIZE: usize = 64;
/// When one certificate has taken this long, the rest of its batch go on without it.
pub const SPLIT_AFTER: Duration = Duration::from_millis(150);
/// How much longer it then has. Together they keep `status` under three seconds.
const PATIENCE: Duration = Duration::from_millis(1700);

/// A certificate, and the record that its files are compared with.
#[derive(Clone)]
pub struct Subject {
    pub managed: Arc<ManagedCertificate>,
    pub record: Arc<Record>,
}

/// How one certificate's files compare with its record.
pub enum Inspection {
    Matches,
    Differs(Box<Finding>),
    Failed(Problem),
    /// Its thread is stuck. The future ends when it no longer is.
    Hung(BoxFuture<'static, ()>),
}

/// One inspection for each subject, in their order. It changes nothing.
pub async fn inspect(
    effects: &Arc<dyn Effects>,
    inspector: &Inspector,
    subjects: &[Subject],
) -> Vec<Inspection> {
    let mut batch = Batch::start(effects, inspector, subjects);
    if let Some(ending) = batch.run_until_slow().await {
        return batch.results(ending);
    }

    let rest = subjects.iter().skip(batch.count);
    let rest = rest.map(|subject| Batch::start(effects, inspector, slice::from_ref(subject)));
    let rest = join_all(rest.map(Batch::finish));
    let (mut inspections, rest) = tokio::join!(batch.finish(), rest);

    inspections.extend(rest.into_iter().flatten());
    inspections
}

/// What `status` says of a certificate whose files hang.
pub fn no_answer(managed: &ManagedCertificate) -> Problem {
    let declaration = managed.config_status.declaration().into_iter();
    let targets = declaration.flat_map(|declaration| declaration.target_ids());
    let outputs = targets.filter_map(|target| Some(target.path()?.display().to_string()));
    let places = text::some_of(outputs.chain(["the state directory".into()]), 5);

    Problem::new("its files could not be checked, because a file system does not answer")
        .with_fix(format!("check the mounts of {places}"))
}

impl Inspection {
    /// It blocks.
    pub fn of(subject: &Subject, inspector: &mut Inspector) -> Self {
        match inspector.inspect(&subject.managed, &subject.record) {
            Ok(None) => Self::Matches,
            Ok(Some(finding)) => Self::Differs(Box::new(finding)),
            Err(problem) => Self::failed(problem),
        }
    }

    fn failed(problem: Problem) -> Self {
        Self::Failed(problem.context("its files could not be checked"))
    }
}

/// A thread that inspects subjects one after another.
struct Batch {
    thread: BoxFuture<'static, Result<(), Problem>>,
    progress: Arc<Mutex<Progress>>,
    /// How many results it is to give.
    count: usize,
}

#[derive(Default)]
struct Progress {
    inspections: Vec<Inspection>,
    /// The thread is to stop after the subject that it is at.
    is_split: bool,
}

impl Batch {
    fn start(effects: &Arc<dyn Effects>, inspector: &Inspector, subjects: &[Subject]) -> Self {
        let count = subjects.len();
        let progress = Arc::<Mutex<Progress>>::default();

        let work = {
            let mut inspector = inspector.clone();
            let subjects = subjects.to_vec();
            let progress = progress.clone();
            move || {
                for subject in &subjects {
                    let inspection = Inspection::of(subject, &mut inspector);
                    let mut progress = locked(&progress);
                    progress.inspections.push(inspection);
                    if progress.is_split {
                        break;
                    }
                }
            }
        };

        let effects = effects.clone();
        Self {
            thread: async move { effects.offload(Box::new(work)).await }.boxed(),
            progress,
            count,
        }
    }

    /// Returns how the thread ended. If one subject is slow, that becomes the batch's last, and the
    /// result is `None`.
    async fn run_until_slow(&mut self) -> Option<Result<(), Problem>> {
        let mut done_before = 0;
        loop {
            if let Ok(ending) = timeout(SPLIT_AFTER, &mut self.thread).await {
                return Some(ending);
            }

            let mut progress = locked(&self.progress);
            let done = progress.inspections.len();
            if done == done_before {
                progress.is_split = true;
                self.count = self.count.min(done + 1);
                return None;
            }
            done_before = done;
        }
    }

    /// Waits a while for the last subject.
    async fn finish(mut self) -> Vec<Inspection> {
        if let Ok(ending) = timeout(PATIENCE, &mut self.thread).await {
            return self.results(ending);
        }

        let mut inspections = mem::take(&mut locked(&self.progress).inspections);
        if inspections.len() < self.count {
            inspections.push(Inspection::Hung(self.thread.map(drop).boxed()));
        }
        inspections
    }

    /// A thread that failed has not reached all of its subjects.
    fn results(&self, ending: Result<(), Problem>) -> Vec<Inspection> {
        let mut inspections = mem::take(&mut locked(&self.progress).inspections);
        if let Err(problem) = ending {
            inspections.resize_with(self.count, || Inspection::failed(problem.clone()));
        }
        inspections
    }
}
