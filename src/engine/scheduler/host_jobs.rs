//! The jobs for the host as a whole. Each runs once at a time, and backs off in memory when it fails.

use std::collections::BTreeMap;
use std::time::Duration;

use super::event::{HostJob, Pace};
use crate::model::{Timestamp, Wait};
use crate::plan::backoff;
use crate::plan::backoff::Cost;

/// How soon a port, a disk or a root that failed is tried again.
const RETRY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct HostJobs(BTreeMap<HostJob, State>);

#[derive(Default)]
struct State {
    is_wanted: bool,
    /// `Pace::Resumed` while it runs as it should.
    running: Option<Pace>,
    failures: u32,
    backoff: Option<Wait>,
}

impl HostJobs {
    /// It runs once more from now on, whatever its back-off.
    pub(super) fn request(&mut self, host_job: HostJob) {
        let state = self.0.entry(host_job).or_default();
        (state.is_wanted, state.backoff) = (true, None);
    }

    /// For a chore that is called for by a fact: it runs unless it is running, or backing off.
    pub(super) fn need(&mut self, host_job: HostJob, now: Timestamp) {
        let state = self.0.entry(host_job).or_default();
        state.is_wanted |=
            state.running.is_none() && state.backoff.is_none_or(|wait| wait.end(now).is_none());
    }

    pub(super) fn clear_backoff(&mut self) {
        self.0.values_mut().for_each(|state| state.backoff = None);
    }

    /// The chores to start now. A one-shot `retries` nothing.
    pub(super) fn start_due(&mut self, retries: bool, now: Timestamp) -> Vec<HostJob> {
        // The port answers for the account that `stateless` has found.
        let holds_port = self.is_awaited(&HostJob::Stateless);
        let mut due = Vec::new();
        for (host_job, state) in self
            .0
            .iter_mut()
            .filter(|(host_job, _)| !(holds_port && **host_job == HostJob::Port))
        {
            let may_start = state
                .backoff
                .is_none_or(|wait| retries && wait.end(now).is_none());
            if state.is_wanted && state.running.is_none() && may_start {
                (state.is_wanted, state.running, state.backoff) =
                    (false, Some(Pace::Resumed), None);
                due.push(host_job.clone());
            }
        }
        due
    }

    pub(super) fn set_pace(&mut self, host_job: &HostJob, pace: Pace) {
        if let Some(running) = self
            .0
            .get_mut(host_job)
            .and_then(|state| state.running.as_mut())
        {
            *running = pace;
        }
    }

    /// Returns how often it has now failed in a row.
    pub(super) fn ended(&mut self, host_job: &HostJob, has_failed: bool, now: Timestamp) -> u32 {
        let Some(state) = self.0.get_mut(host_job) else {
            return 0;
        };
        state.running = None;
        state.failures = if has_failed {
            state.failures.saturating_add(1)
        } else {
            0
        };
        if has_failed && !state.is_wanted {
            let pause = backoff::pause(Cost::Free, state.failures, None, 0.0);
            let is_outside = matches!(host_job, HostJob::After(_) | HostJob::Contact(_));
            state.backoff = Some(Wait::new(
                now,
                if is_outside { pause } else { pause.min(RETRY) },
            ));
            // An owed command is asked for again by the fact that it is owed, when its turn has come.
            state.is_wanted = !matches!(host_job, HostJob::After(_));
        }
        state.failures
    }

    pub(super) fn pace(&self, host_job: &HostJob) -> Option<Pace> {
        self.0.get(host_job)?.running
    }

    pub(super) fn is_failing(&self, host_job: &HostJob) -> bool {
        self.0
            .get(host_job)
            .is_some_and(|state| state.backoff.is_some())
    }

    /// Whether it is about to run or running, and has not stalled.
    pub(super) fn is_awaited(&self, host_job: &HostJob) -> bool {
        self.0.get(host_job).is_some_and(|state| {
            state
                .running
                .map_or(state.is_due(), |pace| pace == Pace::Resumed)
        })
    }

    /// Those that a command may wait for.
    pub(super) fn pending(&self) -> impl Iterator<Item = &HostJob> {
        let is_pending = |state: &State| {
            state
                .running
                .map_or(state.is_due(), |pace| pace != Pace::GivenUp)
        };
        self.0
            .iter()
            .filter(move |(_, state)| is_pending(state))
            .map(|(host_job, _)| host_job)
    }

    pub(super) fn next_retry(&self, now: Timestamp) -> Option<Timestamp> {
        self.0
            .values()
            .filter_map(|state| state.backoff?.end(now))
            .min()
    }
}

impl State {
    fn is_due(&self) -> bool {
        self.is_wanted && self.backoff.is_none()
    }
}
