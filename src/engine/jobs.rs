//! Which step each job runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::{BoxFuture, join_all};
use tokio_util::sync::CancellationToken;

use super::{Handle, Shared, config};
use crate::command::status::Board;
use crate::engine::scheduler::{Event, HostJob, Inspected, Job, JobOutcome, Pace, Subject, Work};
use crate::jobs::issue::ports;
use crate::jobs::maintenance::HeldPort;
use crate::jobs::reconcile::inspect;
use crate::jobs::reconcile::inspect::Look;
use crate::jobs::reconcile::inspector::Inspector;
use crate::jobs::{Context, Control, JobError, Messages, maintenance, preflight};
use crate::model::{CertificateName, Command, Problem};
use crate::plan::PlanOptions;
use crate::plan::certificate_set::ManagedCertificate;
use crate::store::db::StoreError;
use crate::{command, jobs};

/// A step that the fleet has overtaken is planned again at once. This keeps hosts that disagree from spinning.
const OVERTAKEN_PAUSE: std::time::Duration = std::time::Duration::from_millis(10);

/// Inspections that their batch had to leave behind.
pub(super) type Hung = Vec<(CertificateName, BoxFuture<'static, ()>)>;

pub(super) struct Runner {
    handle: Handle,
    is_config_fresh: AtomicBool,
    held_port: HeldPort,
}

impl Runner {
    pub(super) fn new(handle: Handle, is_config_fresh: bool) -> Self {
        Self {
            handle,
            is_config_fresh: is_config_fresh.into(),
            held_port: HeldPort::default(),
        }
    }

    pub(super) fn send(&self, event: Event) {
        self.handle.send(event);
    }

    /// Each kind is boxed, so that a job is no larger than its own kind needs.
    pub(super) async fn run(
        &self,
        subject: &Subject,
        job: Job,
        cancel: &CancellationToken,
        hung: &mut Hung,
    ) -> JobOutcome {
        let shared = self.handle.shared();
        let cx = &*shared.cx;
        match job {
            Job::Step(work, managed, options) => {
                let (handle, subject) = (self.handle.clone(), subject.clone());
                let step_aside =
                    Arc::new(move || handle.send(Event::Pace(subject.clone(), Pace::Waiting)));
                let (control, config) = (
                    Control {
                        options,
                        cancel: cancel.clone(),
                        step_aside,
                    },
                    self.handle.config(),
                );
                let is_held = match work {
                    Work::Issue => {
                        let before_order = async {
                            jobs::issue::optional::test(&shared.cx, &config, &managed, &control)
                                .await?;
                            preflight::holds_back(&shared.cx, &config, &managed, &control).await
                        };
                        Box::pin(before_order).await
                    }
                    _ => Ok(false),
                };
                let result = match is_held {
                    Ok(false) => step(cx, work, &managed, &control).await,
                    held => held.map(|_| Messages::default()),
                };
                if matches!(result, Err(JobError::Cancelled)) && !cancel.is_cancelled() {
                    tokio::time::sleep(OVERTAKEN_PAUSE).await;
                }
                JobOutcome::Step(result)
            }
            Job::Checks(certificates, is_awaited) => {
                let (control, config) = (
                    Control {
                        cancel: cancel.clone(),
                        ..Control::new(PlanOptions::default())
                    },
                    self.handle.config(),
                );
                JobOutcome::Checked(
                    Box::pin(preflight::check(
                        &shared.cx,
                        &config,
                        certificates,
                        is_awaited,
                        &control,
                    ))
                    .await,
                )
            }
            Job::Inspect(certificates) => {
                JobOutcome::Inspected(Box::pin(inspect(cx, certificates, hung)).await)
            }
            Job::Reload(service, deliveries_due) => {
                let unsaved =
                    Box::pin(jobs::deliver::services::reload(cx, service, deliveries_due)).await;
                JobOutcome::Reloaded(
                    unsaved
                        .into_iter()
                        .map(|(name, error)| (name, error.to_string()))
                        .collect(),
                )
            }
            Job::Command(asked, selected) => {
                let config = self.handle.config();
                let (outcome, skipped) = Box::pin(command::store_change(
                    cx,
                    &shared.registry,
                    &config,
                    *asked,
                    selected,
                ))
                .await;
                JobOutcome::Stored(outcome.into(), skipped)
            }
            Job::HostJob(host_job) => Box::pin(self.host_job(shared, host_job)).await,
            Job::Close(owed) => {
                Box::pin(self.close(shared, owed)).await;
                JobOutcome::HostJob {
                    problem: None,
                    again_at: None,
                }
            }
        }
    }

    async fn host_job(&self, shared: &Shared, host_job: HostJob) -> JobOutcome {
        let (
            Shared {
                cx,
                board,
                registry,
                solvers,
                ..
            },
            certificate_set,
        ) = (shared, shared.certificate_set());
        let as_error = |subject: &str, result: Result<(), Problem>| {
            board.set_error(subject, result.clone().err().map(String::from));
            result
        };
        let mut again_at = None;
        let result = match host_job {
            HostJob::Config => {
                return JobOutcome::Config(
                    config::read(shared, self.is_config_fresh.swap(false, Ordering::SeqCst)).await,
                );
            }
            HostJob::Roots(issuer) => {
                let rotated = maintenance::rotate_roots(cx, registry, &certificate_set, &issuer)
                    .await
                    .transpose();
                let warning = rotated.as_ref().map_or_else(
                    |error| Some(error.clone()),
                    |it| it.as_ref()?.warning.clone().map(Problem::from),
                );
                board.set_warning(
                    &format!("{}{issuer}", Board::ROOT),
                    warning.map(String::from),
                );
                again_at = rotated.map_or(Some(cx.now() + maintenance::ROOTS_RETRY), |it| it?.next);
                Ok(())
            }
            HostJob::Store => maintenance::repair_store(cx).await,
            HostJob::Modes => {
                board.set_warning(
                    "modes",
                    maintenance::repair_modes(cx, certificate_set)
                        .await
                        .err()
                        .map(String::from),
                );
                Ok(())
            }
            HostJob::Stateless => as_error(
                "stateless",
                maintenance::set_stateless(registry, solvers, &certificate_set.config).await,
            ),
            HostJob::Port => as_error(
                "port",
                self.held_port
                    .follow(cx, &certificate_set.config.http01)
                    .await,
            ),
            HostJob::After(fingerprint) => {
                let owed = cx
                    .store
                    .pending_commands()
                    .into_iter()
                    .find(|command| command.fingerprint() == fingerprint);
                match owed {
                    Some(command) => run_pending(shared, &command).await,
                    None => Ok(()),
                }
            }
            HostJob::Contact(issuer) => {
                let result =
                    maintenance::update_contact(cx, &certificate_set.config, &issuer).await;
                board.set_warning(
                    &format!("{}{issuer}", Board::CONTACT),
                    result.clone().err().map(String::from),
                );
                result
            }
        };
        JobOutcome::HostJob {
            problem: result.err().map(String::from),
            again_at,
        }
    }

    async fn close(&self, shared: &Shared, owed: Vec<Command>) {
        let cx = &shared.cx;
        super::fleet::sign_off(shared).await;
        self.held_port.release();
        shared.solvers.closed().await;
        for command in &owed {
            let _ = run_pending(shared, command).await;
        }
        // A state directory that was replaced is another owner's.
        if cx.write_blocking(|| Ok(())).await.is_ok()
            && let Err(error) = cx.store.flush().await.and(cx.store.refill().await)
        {
            tracing::error!("{error}");
        }
        shared.board.end_work(cx.now());
        self.handle.publish().await;
    }
}

async fn step(
    cx: &Context,
    work: Work,
    managed: &ManagedCertificate,
    control: &Control,
) -> Result<Messages, JobError> {
    let silently = |result: Result<(), JobError>| result.map(|()| Messages::default());
    match work {
        Work::Issue => silently(Box::pin(jobs::issue::attempt::issue(cx, managed, control)).await),
        Work::DryRun => Box::pin(jobs::issue::attempt::dry_run(cx, managed, control)).await,
        Work::CleanUp => Box::pin(jobs::issue::attempt::tidy(cx, managed, control)).await,
        Work::RenewalInfo => {
            silently(Box::pin(jobs::issue::renewal_info::ask(cx, managed, control)).await)
        }
        Work::Sync => silently(Box::pin(jobs::fleet::sync::sync(cx, managed, control)).await),
        Work::Answer => silently(Box::pin(jobs::fleet::relay::serve(cx, managed, control)).await),
        Work::Files => {
            silently(Box::pin(jobs::deliver::install::files(cx, managed, control)).await)
        }
        Work::Hook => silently(Box::pin(jobs::deliver::services::hook(cx, managed, control)).await),
        Work::Verify => {
            silently(Box::pin(jobs::deliver::verify::verify(cx, managed, control)).await)
        }
    }
}

/// Lets the files correct these certificates' records.
async fn inspect(
    cx: &Context,
    certificates: Vec<Arc<ManagedCertificate>>,
    hung: &mut Hung,
) -> Vec<(CertificateName, Inspected)> {
    let subjects: Vec<_> = certificates
        .into_iter()
        .map(|managed| (cx.store.record(&managed.name), managed))
        .collect();
    let looks = inspect::examine(
        &cx.effects,
        &Inspector::new(cx.state.clone(), true, cx.now()),
        &subjects,
    )
    .await;
    let (mut results, mut corrections) = (Vec::with_capacity(subjects.len()), Vec::new());
    for ((seen, managed), look) in subjects.iter().zip(looks) {
        let name = managed.name.clone();
        match look {
            Look::Seen(None) => results.push((name, Inspected::Done)),
            Look::Seen(Some(finding)) => corrections.push(async move {
                let result = match cx
                    .store
                    .reconcile(&name, seen, &finding.record, &finding.repairs)
                    .await
                {
                    Ok(()) => Inspected::Done,
                    Err(StoreError::Outdated) => Inspected::Outdated,
                    Err(error) => Inspected::Failed(error.to_string()),
                };
                (name, result)
            }),
            Look::Failed(error) => results.push((name, Inspected::Failed(error))),
            Look::Hung(thread) => {
                hung.push((name.clone(), thread));
                results.push((name, Inspected::Hung));
            }
        }
    }
    results.extend(join_all(corrections).await);
    results
}

async fn run_pending(shared: &Shared, command: &Command) -> Result<(), Problem> {
    shared.solvers.closed().await;
    let result = ports::run_pending(&shared.cx, command).await;
    shared.board.set_error(
        &format!("{} {}", Board::AFTER, command.fingerprint()),
        result.clone().err().map(String::from),
    );
    result
}
