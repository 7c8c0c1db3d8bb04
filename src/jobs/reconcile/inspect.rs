//! Comparing many records with their files, so that files which do not answer cost only their own certificate.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tokio::time::timeout;

use super::inspector::{Finding, Inspector, Subject};
use crate::jobs::Effects;
use crate::model::{Problem, TargetId, text};
use crate::os::sync::locked;
use crate::plan::certificate_set::ManagedCertificate;

/// Certificates that share a thread.
pub const BATCH: usize = 64;
/// When one certificate has taken this long, the rest of its batch go on without it.
pub const SPLIT_AFTER: Duration = Duration::from_millis(150);
/// How much longer it then has. Together they keep `status` under three seconds.
const PATIENCE: Duration = Duration::from_millis(1700);

pub enum Look {
    /// `None` if the record is right.
    Seen(Option<Box<Finding>>),
    Failed(String),
    /// Its thread is stuck. This ends when it no longer is.
    Hung(BoxFuture<'static, ()>),
}

impl Look {
    /// It blocks.
    pub fn at(examiner: &mut Inspector, (record, managed): &Subject) -> Self {
        examiner
            .examine(managed, record)
            .map_or_else(failed, |finding| Self::Seen(finding.map(Box::new)))
    }
}

/// What a batch's thread has done so far.
#[derive(Default)]
struct Progress {
    looks: Vec<Look>,
    is_split: bool,
}

/// One result for each subject, in their order. It changes nothing.
pub async fn examine(
    effects: &Arc<dyn Effects>,
    examiner: &Inspector,
    subjects: &[Subject],
) -> Vec<Look> {
    let (mut thread, progress) = start(effects, examiner, subjects);
    let mut done = 0;
    let slow = loop {
        if let Ok(result) = timeout(SPLIT_AFTER, &mut thread).await {
            return results(&progress, subjects.len(), result);
        }
        let mut progress = locked(&progress);
        if std::mem::replace(&mut done, progress.looks.len()) == done {
            progress.is_split = true;
            break done;
        }
    };
    let rest = subjects.iter().skip(slow + 1).map(|subject| async move {
        let (thread, progress) = start(effects, examiner, std::slice::from_ref(subject));
        finish(thread, &progress, 1).await
    });
    let (mut looks, rest) = tokio::join!(
        finish(thread, &progress, subjects.len().min(slow + 1)),
        join_all(rest)
    );
    looks.extend(rest.into_iter().flatten());
    looks
}

/// What `status` says of a certificate whose files hang.
pub fn no_answer(managed: &ManagedCertificate) -> String {
    let outputs = managed
        .config_status
        .declaration()
        .into_iter()
        .flat_map(|declaration| &declaration.targets);
    let paths = outputs.filter_map(|(consumer, _)| match consumer {
        TargetId::Output(path) => Some(path.display().to_string()),
        _ => None,
    });
    let places = text::some_of(paths.chain(["the state directory".into()]), 5);
    format!(
        "its files could not be checked, because a file system does not answer; check the mounts of {places}"
    )
}

type Thread = BoxFuture<'static, Result<(), Problem>>;

fn start(
    effects: &Arc<dyn Effects>,
    examiner: &Inspector,
    subjects: &[Subject],
) -> (Thread, Arc<Mutex<Progress>>) {
    let progress = Arc::<Mutex<Progress>>::default();
    let (effects, mut examiner, subjects, shared) = (
        effects.clone(),
        examiner.clone(),
        subjects.to_vec(),
        progress.clone(),
    );
    let work = move || {
        for subject in &subjects {
            let look = Look::at(&mut examiner, subject);
            let mut progress = locked(&shared);
            progress.looks.push(look);
            if progress.is_split {
                break;
            }
        }
    };
    (
        async move { effects.offload(Box::new(work)).await }.boxed(),
        progress,
    )
}

/// Waits for the last of `count` results.
async fn finish(mut thread: Thread, progress: &Mutex<Progress>, count: usize) -> Vec<Look> {
    if let Ok(result) = timeout(PATIENCE, &mut thread).await {
        return results(progress, count, result);
    }
    let mut looks = std::mem::take(&mut locked(progress).looks);
    if looks.len() < count {
        looks.push(Look::Hung(thread.map(drop).boxed()));
    }
    looks
}

fn results(progress: &Mutex<Progress>, count: usize, ending: Result<(), Problem>) -> Vec<Look> {
    let mut looks = std::mem::take(&mut locked(progress).looks);
    looks.resize_with(count, || {
        failed(ending.clone().err().map(String::from).unwrap_or_default())
    });
    looks
}

fn failed(error: impl std::fmt::Display) -> Look {
    Look::Failed(format!("its files could not be checked: {error}"))
}
