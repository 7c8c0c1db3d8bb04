//! A job's deadlines. They go by the monotonic clock, so that a suspend or a clock jump is not taken for a hang.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::jobs::Runner;
use crate::engine::scheduler::{Cause, Event, HostJob, Job, JobOutcome, Pace, Subject, Work};
use crate::jobs::reconcile::inspect;
use crate::model::CertificateName;
use crate::os::sync::stall;

const MINUTE: Duration = Duration::from_secs(60);
/// A command or a probe that has taken this long lets another start beside it.
const SLOW: Duration = Duration::from_secs(1);
/// A blocking call that has taken this long makes its subject unhealthy. A busy disk can take seconds to sync.
const STUCK: Duration = Duration::from_secs(5);
/// How much longer a command waits for a call that is stuck, and for an inspection, which only reads.
const GIVE_UP: Duration = Duration::from_secs(20);
const GIVE_UP_READING: Duration = Duration::from_secs(8);

/// Runs a job to its end, and tells the scheduler how it goes.
pub(super) async fn run(runner: &Runner, subject: Subject, job: Job, cancel: CancellationToken) {
    let report = |pace| runner.send(Event::Pace(subject.clone(), pace));
    let (slow, deadline) = limits(&job);
    let (count, stalled) = watch::channel(0);
    let mut hung = Vec::new();
    let work = stall::counting(
        count,
        AssertUnwindSafe(runner.run(&subject, job, &cancel, &mut hung)).catch_unwind(),
    );
    let watch = async {
        let is_slow = async {
            if let Some(slow) = slow {
                sleep(slow).await;
                report(Pace::Slow);
            }
        };
        let _ = timeout(deadline, async {
            tokio::join!(is_slow, follow_stalls(stalled, &report))
        })
        .await;
        cancel.cancel();
        [Pace::Stuck(Cause::Deadline(deadline)), Pace::GivenUp]
            .into_iter()
            .for_each(&report);
        std::future::pending().await
    };
    let ending = tokio::select! {
        biased;
        // A job that panics is a bug, and must not take the bookkeeping of its subject with it.
        ending = work => ending.unwrap_or(JobOutcome::Panicked),
        never = watch => never,
    };
    runner.send(Event::Ended(subject.clone(), ending));
    join_all(
        hung.into_iter()
            .map(|(name, thread)| follow_hung_files(runner, name, thread)),
    )
    .await;
}

/// When a job counts as slow, and its deadline. Each wait inside it has a shorter one; this catches what they miss.
fn limits(job: &Job) -> (Option<Duration>, Duration) {
    match job {
        Job::Step(Work::Issue | Work::DryRun | Work::Answer, ..) => (None, 120 * MINUTE),
        Job::Step(Work::Files | Work::Sync, ..) => (None, 10 * MINUTE),
        Job::Step(Work::Hook | Work::Verify, managed, _) => {
            let own = managed
                .certificate
                .as_ref()
                .map(|it| it.hook_timeout.max(it.verify_timeout));
            (
                Some(SLOW),
                own.unwrap_or_default()
                    .saturating_mul(2)
                    .saturating_add(5 * MINUTE),
            )
        }
        Job::Step(..) => (Some(SLOW), 30 * MINUTE),
        Job::Reload(service, _) => {
            let own = service
                .as_ref()
                .map(|service| service.timeout)
                .unwrap_or_default();
            (Some(SLOW), own.saturating_mul(4).saturating_add(5 * MINUTE))
        }
        Job::Inspect(_) => (Some(2 * inspect::SPLIT_AFTER), 10 * MINUTE),
        Job::Command(..) | Job::HostJob(HostJob::After(_)) | Job::Close(_) => (None, 60 * MINUTE),
        Job::HostJob(_) | Job::Checks(..) => (None, 10 * MINUTE),
    }
}

/// It never returns.
async fn follow_stalls(mut stalled: watch::Receiver<usize>, report: &impl Fn(Pace)) {
    while stalled.wait_for(|count| *count > 0).await.is_ok() {
        report(Pace::Stalled);
        let worsen = async {
            sleep(STUCK - stall::AFTER).await;
            report(Pace::Stuck(Cause::FileSystem));
            sleep(GIVE_UP).await;
            report(Pace::GivenUp);
            std::future::pending::<()>().await;
        };
        tokio::select! {
            biased;
            () = stalled.wait_for(|count| *count == 0).map(drop) => report(Pace::Resumed),
            () = worsen => {}
        }
    }
    std::future::pending().await
}

async fn follow_hung_files(
    runner: &Runner,
    name: CertificateName,
    mut thread: BoxFuture<'static, ()>,
) {
    if timeout(GIVE_UP_READING, &mut thread).await.is_err() {
        runner.send(Event::Pace(Subject::HungFiles(name.clone()), Pace::GivenUp));
        thread.await;
    }
    runner.send(Event::Ended(
        Subject::HungFiles(name),
        JobOutcome::Inspected(Vec::new()),
    ));
}
