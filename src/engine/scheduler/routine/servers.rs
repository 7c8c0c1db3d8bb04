//! The survey of the web servers that name our files. It is part of the routine, and a reader waits
//! for one as for an inspection.

use std::mem;

use crate::engine::scheduler::event::JobOutcome;
use crate::engine::scheduler::job::{CommandId, HostJob};
use crate::engine::scheduler::{Scheduler, Turn};

#[derive(Default)]
pub(super) struct SurveyReaders {
    /// A survey that began before a reader came may have missed an edit.
    next: Vec<CommandId>,
    running: Vec<CommandId>,
    /// The last survey ended while the config was being read, and what it found was not taken.
    is_overtaken: bool,
}

impl Scheduler {
    /// Returns how many surveys the reader has to wait for: none while one is slow.
    pub(in crate::engine::scheduler) fn request_survey(&mut self, reader: CommandId) -> usize {
        let job = HostJob::Servers;
        let is_slow = self.host_jobs.is_running(&job) && !self.host_jobs.is_awaited(&job);
        self.host_jobs.request(job);
        if is_slow {
            return 0;
        }

        self.routine.survey.next.push(reader);
        1
    }

    pub(in crate::engine::scheduler) fn survey_began(&mut self) {
        let readers = &mut self.routine.survey;
        readers.running.append(&mut readers.next);
    }

    pub(in crate::engine::scheduler) fn survey_ended(
        &mut self,
        outcome: JobOutcome,
        turn: &mut Turn<'_>,
    ) {
        self.host_jobs.ended(&HostJob::Servers, false, turn.now);

        // Which of the two jobs has the newer set is not known.
        if self.host_jobs.is_running(&HostJob::Config) {
            self.routine.survey.is_overtaken = true;
        } else if let JobOutcome::Config(Ok(certificate_set)) = outcome {
            self.apply(&certificate_set, turn);
        }

        for reader in mem::take(&mut self.routine.survey.running) {
            self.commands.inspected(reader);
        }
    }

    pub(in crate::engine::scheduler) fn repeat_overtaken_survey(&mut self) {
        if mem::take(&mut self.routine.survey.is_overtaken) {
            self.host_jobs.request(HostJob::Servers);
        }
    }
}
