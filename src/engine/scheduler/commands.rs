//! A command's way through the scheduler: the config is read again, its certificates' files are
//! inspected, and its own change is stored. Then comes its pass (see `passes`).

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::event::{Action, Answer, Cause};
use super::job::{CommandId, HostJob, Job, Subject};
use super::{Scheduler, Turn};
use crate::command::{self, CommandOutcome, Renew, Request, Submission};
use crate::jobs::Messages;
use crate::model::{CertificateName, Problem, Revision};
use crate::plan::certificate_set::ManagedCertificate;

#[derive(Default)]
pub(super) struct Commands {
    pub taken: BTreeMap<CommandId, TakenCommand>,
    /// The readers, each with the number of inspections that it waits for.
    readers: BTreeMap<CommandId, usize>,
}

pub(super) struct TakenCommand {
    pub asked: Box<Submission>,
    pub stage: CommandStage,
    /// Each with its revision counter from before the change.
    pub certificates: Vec<(CertificateName, Revision)>,
    pub outcome: CommandOutcome,
}

pub(super) enum CommandStage {
    /// A reading that began before the command came may have missed an edit.
    AwaitingConfig,
    ReadingConfig,
    Inspecting {
        left: usize,
        selected: Vec<Arc<ManagedCertificate>>,
    },
    Storing,
    /// Its caller has had an error, but its job may still end.
    GivenUp,
    Pass {
        unfinished: BTreeSet<CertificateName>,
    },
}

impl Scheduler {
    pub(super) fn take_command(
        &mut self,
        id: CommandId,
        asked: Box<Submission>,
        turn: &mut Turn<'_>,
    ) {
        if matches!(asked.request, Request::Reload) {
            self.reload_config();
        } else {
            self.host_jobs.request(HostJob::Config);
        }

        let command = TakenCommand {
            asked,
            stage: CommandStage::AwaitingConfig,
            certificates: Vec::new(),
            outcome: CommandOutcome::default(),
        };
        self.commands.taken.insert(id, command);

        if self.host_jobs.is_given_up(&HostJob::Config) {
            self.refuse_without_config(turn);
        }
    }

    /// For when the job that reads the config is stuck.
    pub(super) fn refuse_without_config(&mut self, turn: &mut Turn<'_>) {
        let problem = Cause::FileSystem
            .explain(&HostJob::Config.describe())
            .context("nothing was changed");
        let waiting = self.commands.at_stage(|stage| {
            matches!(
                stage,
                CommandStage::AwaitingConfig | CommandStage::ReadingConfig
            )
        });
        for id in waiting {
            self.commands
                .answer(id, CommandOutcome::failure(problem.clone()), turn);
        }
    }

    pub(super) fn refuse_rejected_config(&mut self, refusal: &CommandOutcome, turn: &mut Turn<'_>) {
        for id in self.commands.reading_config() {
            self.commands.answer(id, refusal.clone(), turn);
        }
    }

    /// Moves on the commands that the config was read for.
    pub(super) fn select_certificates(&mut self, turn: &mut Turn<'_>) {
        for id in self.commands.reading_config() {
            let Some(command) = self.commands.taken.get_mut(&id) else {
                continue;
            };
            if matches!(command.asked.request, Request::Reload) {
                self.commands.answer(id, self.reload_outcome(), turn);
                continue;
            }
            let selected = match command::select(&self.certificate_set, &command.asked) {
                Ok(selected) => selected,
                Err(refusal) => {
                    self.commands.answer(id, *refusal, turn);
                    continue;
                }
            };

            command.stage = CommandStage::Inspecting {
                left: selected.len(),
                selected: selected.clone(),
            };
            for managed in &selected {
                self.clear_unsaved(&managed.name, turn);
                self.request_inspection(&managed.name, Some(id), turn);
            }
        }
    }

    fn reload_outcome(&self) -> CommandOutcome {
        let set_aside = &self.certificate_set.config.set_aside;
        let diagnostics = set_aside.iter().flat_map(|file| &file.problems);

        let mut outcome = CommandOutcome::line(self.describe_config());
        outcome.problems = diagnostics
            .map(|diagnostic| Problem::new(diagnostic.summary()))
            .collect();
        outcome
    }

    /// Moves on the readers and commands whose inspections are over.
    pub(super) fn advance_commands(&mut self, turn: &mut Turn<'_>) {
        for (id, _) in self.commands.readers.extract_if(.., |_, left| *left == 0) {
            turn.actions.push(Action::Refreshed(id));
        }

        let inspected = self
            .commands
            .at_stage(|stage| matches!(stage, CommandStage::Inspecting { left: 0, .. }));
        for id in inspected {
            self.store_change(id, turn);
        }
    }

    fn store_change(&mut self, id: CommandId, turn: &mut Turn<'_>) {
        let Some(command) = self.commands.taken.get_mut(&id) else {
            return;
        };
        let stage = std::mem::replace(&mut command.stage, CommandStage::Storing);
        let CommandStage::Inspecting { selected, .. } = stage else {
            return;
        };

        for managed in &selected {
            let counter = turn.facts.record(&managed.name).counter;
            command.certificates.push((managed.name.clone(), counter));
            if let Some(certificate) = self.certificates.get_mut(&managed.name) {
                certificate.changing += 1;
            }
        }
        let job = Job::Command(command.asked.clone(), selected);
        self.start(Subject::Command(id), job, turn);
    }

    /// For when the job that stores the command's change is stuck.
    pub(super) fn give_up_command(&mut self, id: CommandId, turn: &mut Turn<'_>) {
        let Some(command) = self.commands.taken.get_mut(&id) else {
            return;
        };
        if matches!(command.stage, CommandStage::GivenUp) {
            return;
        }
        command.stage = CommandStage::GivenUp;

        let problem = Problem::new("the command is stuck, and may still take effect")
            .with_fix("check the disks and mounts");
        let answer = Answer {
            asked: command.asked.clone(),
            outcome: CommandOutcome::failure(problem),
            judged: None,
        };
        turn.actions.push(Action::Answer(id, answer.into()));

        let names = command.names();
        command.certificates.clear();
        self.stop_changing(&names, turn);
    }

    pub(super) fn stop_changing(&mut self, names: &[CertificateName], turn: &mut Turn<'_>) {
        for name in names {
            if let Some(certificate) = self.certificates.get_mut(name) {
                certificate.changing = certificate.changing.saturating_sub(1);
            }
            self.consider(name, turn);
        }
    }
}

impl TakenCommand {
    pub(super) fn names(&self) -> Vec<CertificateName> {
        let certificates = self.certificates.iter();
        certificates.map(|(name, _)| name.clone()).collect()
    }
}

impl Commands {
    /// Whether any caller waits for a change.
    pub(super) fn has_callers(&self) -> bool {
        self.taken
            .values()
            .any(|command| !matches!(command.stage, CommandStage::GivenUp))
    }

    pub(super) fn config_is_being_read(&mut self) {
        for command in self.taken.values_mut() {
            if matches!(command.stage, CommandStage::AwaitingConfig) {
                command.stage = CommandStage::ReadingConfig;
            }
        }
    }

    pub(super) fn add_reader(&mut self, id: CommandId, inspections: usize) {
        self.readers.insert(id, inspections);
    }

    pub(super) fn is_reader(&self, id: CommandId) -> bool {
        self.readers.contains_key(&id)
    }

    /// One of the inspections that this command or reader waits for is over.
    pub(super) fn inspected(&mut self, id: CommandId) {
        let left = match self.taken.get_mut(&id).map(|command| &mut command.stage) {
            Some(CommandStage::Inspecting { left, .. }) => Some(left),
            _ => self.readers.get_mut(&id),
        };
        if let Some(left) = left {
            *left = left.saturating_sub(1);
        }
    }

    /// Passes on a step's messages to the commands that wait for its certificate.
    pub(super) fn report(&mut self, name: &CertificateName, messages: &Messages) {
        for outcome in self.outcomes_awaiting(name) {
            outcome.lines.extend_from_slice(&messages.lines);
            outcome.problems.extend_from_slice(&messages.problems);
        }
    }

    pub(super) fn report_problem(&mut self, name: &CertificateName, problem: &Problem) {
        for outcome in self.outcomes_awaiting(name) {
            outcome.problems.push(problem.clone().context(name));
        }
    }

    /// Passes on a problem of the whole host to the `renew` commands that it concerns.
    pub(super) fn report_to_renewals(&mut self, problem: &Problem, concerns: fn(&Renew) -> bool) {
        for command in self.taken.values_mut() {
            if matches!(&command.asked.request, Request::Renew(renew) if concerns(renew)) {
                command.outcome.problems.push(problem.clone());
            }
        }
    }

    fn outcomes_awaiting(
        &mut self,
        name: &CertificateName,
    ) -> impl Iterator<Item = &mut CommandOutcome> {
        self.taken
            .values_mut()
            .filter(|command| match &command.stage {
                CommandStage::Pass { unfinished } => unfinished.contains(name),
                _ => false,
            })
            .map(|command| &mut command.outcome)
    }

    fn reading_config(&self) -> Vec<CommandId> {
        self.at_stage(|stage| matches!(stage, CommandStage::ReadingConfig))
    }

    fn at_stage(&self, is_chosen: fn(&CommandStage) -> bool) -> Vec<CommandId> {
        self.taken
            .iter()
            .filter(|(_, command)| is_chosen(&command.stage))
            .map(|(id, _)| *id)
            .collect()
    }

    /// Ends a command that has no certificates to be judged by.
    fn answer(&mut self, id: CommandId, outcome: CommandOutcome, turn: &mut Turn<'_>) {
        if let Some(command) = self.taken.remove(&id) {
            let answer = Answer {
                asked: command.asked,
                outcome,
                judged: None,
            };
            turn.actions.push(Action::Answer(id, answer.into()));
        }
    }
}
