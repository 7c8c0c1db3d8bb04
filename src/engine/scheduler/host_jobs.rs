//! Starting the jobs for the host as a whole, and taking their outcomes.

use tracing::Level;

use super::event::{Action, JobOutcome, Pace, internal_error};
use super::job::{HostJob, Job, Subject};
use super::{Scheduler, Turn};
use crate::command::CommandOutcome;
use crate::model::Problem;

impl Scheduler {
    /// Tries at once what has failed, and sends the contacts that have changed.
    pub(super) fn retry_host_jobs(&mut self) {
        self.host_jobs.clear_backoff();
        for (name, issuer) in &self.certificate_set.config.issuers {
            if issuer.acme().is_some() {
                self.host_jobs.request(HostJob::Contact(name.clone()));
            }
        }
    }

    pub(super) fn start_host_jobs(&mut self, turn: &mut Turn<'_>) {
        self.queue_after_commands(turn);
        if self.is_daemon && turn.facts.store_needs_repair() {
            self.host_jobs.need(HostJob::Store, turn.now);
        }

        for job in self.host_jobs.start_due(self.is_daemon, turn.now) {
            match job {
                HostJob::Config => self.commands.config_is_being_read(),
                HostJob::Servers => self.survey_began(),
                _ => {}
            }
            self.start(Subject::HostJob(job.clone()), Job::Host(job), turn);
        }
    }

    /// Those that are due together run one after another, in the order in which they were
    /// declared.
    fn queue_after_commands(&mut self, turn: &Turn<'_>) {
        for command in turn.facts.pending_commands() {
            let command = command.fingerprint();
            let job = HostJob::After(command);

            // A command that starts the server needs the port back too.
            let must_wait = self.web_server.is_delayed(command)
                || (self.summary.may_start_server(command) && self.web_server.is_port_in_use());
            let may_try = self.is_daemon || !self.host_jobs.is_failing(&job);
            if may_try && !must_wait {
                self.host_jobs.need(job.clone(), turn.now);
            }
            if self.host_jobs.is_awaited(&job) {
                return;
            }
        }
    }

    /// Whether a server waits for its `after` command, which has not just failed.
    pub(super) fn is_server_stopped(&self, turn: &Turn<'_>) -> bool {
        turn.facts.pending_commands().iter().any(|command| {
            let command = command.fingerprint();
            self.summary.may_start_server(command)
                && !self.host_jobs.is_failing(&HostJob::After(command))
        })
    }

    pub(super) fn host_job_paced(&mut self, job: &HostJob, pace: Pace, turn: &mut Turn<'_>) {
        self.host_jobs.set_pace(job, pace);
        // Inspections do not wait for roots that have stalled.
        self.requeue_after_roots(turn);

        match pace {
            Pace::Stuck(cause) => {
                let problem = cause.explain(&job.describe());
                turn.actions
                    .push(Action::SetStuck(job.clone(), Some(problem)));
            }
            Pace::Normal => turn.actions.push(Action::SetStuck(job.clone(), None)),
            Pace::GivenUp if *job == HostJob::Config => self.refuse_without_config(turn),
            _ => {}
        }
    }

    pub(super) fn host_job_ended(
        &mut self,
        job: &HostJob,
        outcome: JobOutcome,
        turn: &mut Turn<'_>,
    ) {
        turn.actions.push(Action::SetStuck(job.clone(), None));

        match outcome {
            outcome if *job == HostJob::Servers => self.survey_ended(outcome, turn),
            JobOutcome::Config(result) => self.config_read(result, turn),
            JobOutcome::HostJob { problem, again_at } => {
                if let Some(at) = again_at {
                    self.routine.run_by(at);
                }
                self.take_host_result(job, problem, turn);
            }
            _ if *job == HostJob::Config => {
                self.config_read(Err(CommandOutcome::failure(internal_error()).into()), turn);
            }
            _ => self.take_host_result(job, Some(internal_error()), turn),
        }
    }

    fn take_host_result(&mut self, job: &HostJob, problem: Option<Problem>, turn: &mut Turn<'_>) {
        let failures = self.host_jobs.ended(job, problem.is_some(), turn.now);

        match (job, problem) {
            (HostJob::Roots(_), _) => self.requeue_after_roots(turn),
            (HostJob::Contact(_), Some(problem)) => {
                self.commands
                    .report_to_renewals(&problem, |renew| !renew.dry_run);
                if failures == 1 {
                    turn.actions
                        .push(Action::Log(Level::ERROR, None, problem.to_string()));
                }
            }
            (HostJob::After(_), Some(problem)) => {
                self.commands.report_to_renewals(&problem, |_| true);
            }
            _ => {}
        }
    }
}
