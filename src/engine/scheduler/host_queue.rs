//! The queue of jobs for the host as a whole. Each runs once at a time, and backs off in memory
//! when it fails.

use std::collections::BTreeMap;
use std::time::Duration;

use super::event::Pace;
use super::job::HostJob;
use crate::model::{Timestamp, Wait};
use crate::plan::backoff::{self, Cost};

/// How soon a port, a disk or a root that failed is tried again. Such a try bothers nobody.
const LOCAL_RETRY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct HostQueue {
    jobs: BTreeMap<HostJob, HostJobState>,
}

#[derive(Default)]
struct HostJobState {
    is_wanted: bool,
    running: Option<Pace>,
    /// In a row.
    failures: u32,
    backoff: Option<Wait>,
}

impl HostQueue {
    /// The job runs once more from now on, whatever its back-off.
    pub(super) fn request(&mut self, job: HostJob) {
        let state = self.jobs.entry(job).or_default();
        state.is_wanted = true;
        state.backoff = None;
    }

    /// For a job that a fact calls for: it runs unless it is running, or backing off.
    pub(super) fn need(&mut self, job: HostJob, now: Timestamp) {
        let state = self.jobs.entry(job).or_default();
        let is_backing_off = state.backoff.is_some_and(|wait| wait.end(now).is_some());
        if state.running.is_none() && !is_backing_off {
            state.is_wanted = true;
        }
    }

    pub(super) fn clear_backoff(&mut self) {
        for state in self.jobs.values_mut() {
            state.backoff = None;
        }
    }

    /// The jobs to start now. Without `retries`, as in a one-shot, no back-off ever ends.
    pub(super) fn start_due(&mut self, retries: bool, now: Timestamp) -> Vec<HostJob> {
        // The port answers for the account that `stateless` has found.
        let port_must_wait = self.is_awaited(&HostJob::Stateless);

        let mut due = Vec::new();
        for (job, state) in &mut self.jobs {
            let is_backing_off = state
                .backoff
                .is_some_and(|wait| !retries || wait.end(now).is_some());
            let must_wait = is_backing_off || (*job == HostJob::Port && port_must_wait);
            if !state.is_wanted || state.running.is_some() || must_wait {
                continue;
            }

            state.is_wanted = false;
            state.running = Some(Pace::Normal);
            state.backoff = None;
            due.push(job.clone());
        }
        due
    }

    pub(super) fn set_pace(&mut self, job: &HostJob, pace: Pace) {
        if let Some(state) = self.jobs.get_mut(job)
            && state.running.is_some()
        {
            state.running = Some(pace);
        }
    }

    /// Returns how often the job has now failed in a row.
    pub(super) fn ended(&mut self, job: &HostJob, has_failed: bool, now: Timestamp) -> u32 {
        let Some(state) = self.jobs.get_mut(job) else {
            return 0;
        };
        state.running = None;
        if !has_failed {
            state.failures = 0;
            return 0;
        }

        state.failures = state.failures.saturating_add(1);
        if !state.is_wanted {
            state.backoff = Some(Wait::new(now, pause(job, state.failures)));
            // An `after` command is asked for again by the fact that it is pending, when its turn
            // has come.
            state.is_wanted = !matches!(job, HostJob::After(_));
        }
        state.failures
    }

    pub(super) fn is_running(&self, job: &HostJob) -> bool {
        let state = self.jobs.get(job);
        state.is_some_and(|state| state.running.is_some())
    }

    pub(super) fn is_given_up(&self, job: &HostJob) -> bool {
        let state = self.jobs.get(job);
        state.is_some_and(|state| state.running == Some(Pace::GivenUp))
    }

    pub(super) fn is_failing(&self, job: &HostJob) -> bool {
        let state = self.jobs.get(job);
        state.is_some_and(|state| state.backoff.is_some())
    }

    /// Whether the job is about to run, or is running and has not stalled.
    pub(super) fn is_awaited(&self, job: &HostJob) -> bool {
        self.jobs.get(job).is_some_and(|state| match state.running {
            Some(pace) => pace == Pace::Normal,
            None => state.is_due(),
        })
    }

    /// The jobs that a command may wait for.
    pub(super) fn unfinished(&self) -> impl Iterator<Item = &HostJob> {
        self.jobs
            .iter()
            .filter(|(_, state)| match state.running {
                Some(pace) => pace != Pace::GivenUp,
                None => state.is_due(),
            })
            .map(|(job, _)| job)
    }

    pub(super) fn next_retry(&self, now: Timestamp) -> Option<Timestamp> {
        self.jobs
            .values()
            .filter_map(|state| state.backoff?.end(now))
            .min()
    }
}

impl HostJobState {
    fn is_due(&self) -> bool {
        self.is_wanted && self.backoff.is_none()
    }
}

fn pause(job: &HostJob, failures: u32) -> Duration {
    let pause = backoff::pause(Cost::Free, failures, None, 0.0);
    match job {
        HostJob::After(_) | HostJob::Contact(_) => pause,
        _ => pause.min(LOCAL_RETRY),
    }
}
