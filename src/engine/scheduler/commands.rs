//! A command's way through the scheduler: the config is read again, its certificates' files are inspected, and its
//! own change is stored. Then comes its *pass*: the ordinary steps run until nothing more can be done now.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use super::certificate::PassCount;
use super::event::*;
use super::{Scheduler, Turn};
use crate::command;
use crate::command::{Asked, Outcome, Progress, Request};
use crate::jobs::Messages;
use crate::model::{CertificateName, Revision};
use crate::plan::certificate_set::ManagedCertificate;

#[derive(Default)]
pub(super) struct Commands {
    taken: BTreeMap<CommandId, Command>,
    /// Readers, each with the number of inspections that it waits for.
    refreshes: BTreeMap<CommandId, usize>,
}

struct Command {
    asked: Box<Asked>,
    stage: Stage,
    /// Each with its revision counter from before the change.
    certificates: Vec<(CertificateName, Revision)>,
    outcome: Outcome,
}

enum Stage {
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

impl Commands {
    /// Whether no caller waits for a change.
    pub(super) fn is_empty(&self) -> bool {
        self.taken
            .values()
            .all(|command| matches!(command.stage, Stage::GivenUp))
    }

    pub(super) fn config_is_being_read(&mut self) {
        for command in self
            .taken
            .values_mut()
            .filter(|command| matches!(command.stage, Stage::AwaitingConfig))
        {
            command.stage = Stage::ReadingConfig;
        }
    }

    pub(super) fn await_refresh(&mut self, id: CommandId, inspections: usize) {
        self.refreshes.insert(id, inspections);
    }

    pub(super) fn is_refresh(&self, id: CommandId) -> bool {
        self.refreshes.contains_key(&id)
    }

    pub(super) fn inspected(&mut self, id: CommandId) {
        match (
            self.taken.get_mut(&id).map(|command| &mut command.stage),
            self.refreshes.get_mut(&id),
        ) {
            (Some(Stage::Inspecting { left, .. }), _) | (_, Some(left)) => {
                *left = left.saturating_sub(1)
            }
            _ => {}
        }
    }

    /// Passes on what a step said to the commands that wait for its certificate.
    pub(super) fn report(&mut self, name: &CertificateName, said: &Messages) {
        for command in self.taken.values_mut() {
            if matches!(&command.stage, Stage::Pass { unfinished } if unfinished.contains(name)) {
                command.outcome.lines.extend_from_slice(&said.lines);
                command.outcome.problems.extend_from_slice(&said.problems);
            }
        }
    }

    pub(super) fn report_to_renewals(&mut self, problem: &str, also_dry_runs: bool) {
        for command in self.taken.values_mut() {
            if matches!(&command.asked.request, Request::Renew(renew) if also_dry_runs || !renew.dry_run)
            {
                command.outcome.problems.push(problem.into());
            }
        }
    }

    fn ids(&self, is_at: impl Fn(&Command) -> bool) -> Vec<CommandId> {
        self.taken
            .iter()
            .filter(|(_, command)| is_at(command))
            .map(|(id, _)| *id)
            .collect()
    }

    /// Ends a command that has no certificates to be judged by.
    fn answer(&mut self, id: CommandId, outcome: Outcome, turn: &mut Turn<'_>) {
        let answer = self.taken.remove(&id).map(|command| Answer {
            asked: command.asked,
            outcome,
            judged: None,
        });
        turn.actions
            .extend(answer.map(|answer| Action::Answer(id, answer.into())));
    }
}

impl Scheduler {
    pub(super) fn take_command(&mut self, id: CommandId, asked: Box<Asked>, turn: &mut Turn<'_>) {
        match asked.request {
            Request::Reload => self.reload_config(),
            _ => self.host_jobs.request(HostJob::Config),
        }
        let command = Command {
            asked,
            stage: Stage::AwaitingConfig,
            certificates: Vec::new(),
            outcome: Outcome::default(),
        };
        self.commands.taken.insert(id, command);
        if self.host_jobs.pace(&HostJob::Config) == Some(Pace::GivenUp) {
            self.refuse_without_config(turn);
        }
    }

    pub(super) fn refuse_without_config(&mut self, turn: &mut Turn<'_>) {
        let error = format!(
            "nothing was changed: {}",
            Cause::FileSystem.explain(&HostJob::Config.describe())
        );
        for id in self
            .commands
            .ids(|command| matches!(command.stage, Stage::AwaitingConfig | Stage::ReadingConfig))
        {
            self.commands.answer(id, Outcome::problem(&error), turn);
        }
    }

    /// For the commands that the config was read for. `refusal` says why it was rejected.
    pub(super) fn select_certificates(
        &mut self,
        refusal: Option<Box<Outcome>>,
        turn: &mut Turn<'_>,
    ) {
        for id in self
            .commands
            .ids(|command| matches!(command.stage, Stage::ReadingConfig))
        {
            let Some(command) = self.commands.taken.get(&id) else {
                continue;
            };
            let selected = match (&refusal, &command.asked.request) {
                (Some(refusal), _) => Err(refusal.clone()),
                (None, Request::Reload) => Err(self.reload_outcome().into()),
                (None, _) => command::select(&self.certificate_set, &command.asked),
            };
            let selected = match selected {
                Ok(selected) => selected,
                Err(outcome) => {
                    self.commands.answer(id, *outcome, turn);
                    continue;
                }
            };
            let stage = Stage::Inspecting {
                left: selected.len(),
                selected: selected.clone(),
            };
            self.commands
                .taken
                .entry(id)
                .and_modify(|command| command.stage = stage);
            for managed in &selected {
                self.clear_unsaved(&managed.name, turn);
                self.request_inspection(&managed.name, Some(id), turn);
            }
        }
    }

    /// Moves on those whose inspections are over.
    pub(super) fn advance_commands(&mut self, turn: &mut Turn<'_>) {
        let refreshed = self.commands.refreshes.extract_if(.., |_, left| *left == 0);
        turn.actions
            .extend(refreshed.map(|(id, _)| Action::Refreshed(id)));
        for id in self
            .commands
            .ids(|command| matches!(command.stage, Stage::Inspecting { left: 0, .. }))
        {
            let Some(command) = self.commands.taken.get_mut(&id) else {
                continue;
            };
            let Stage::Inspecting { selected, .. } =
                std::mem::replace(&mut command.stage, Stage::Storing)
            else {
                continue;
            };
            for ManagedCertificate { name, .. } in selected.iter().map(Arc::as_ref) {
                command
                    .certificates
                    .push((name.clone(), turn.facts.record(name).counter));
                self.certificates
                    .entry(name.clone())
                    .and_modify(|certificate| certificate.changing += 1);
            }
            let job = Job::Command(command.asked.clone(), selected);
            self.start(Subject::Command(id), job, turn);
        }
    }

    pub(super) fn command_paced(&mut self, id: CommandId, pace: Pace, turn: &mut Turn<'_>) {
        if let (Pace::GivenUp, Some(command)) = (pace, self.commands.taken.get_mut(&id)) {
            if matches!(
                std::mem::replace(&mut command.stage, Stage::GivenUp),
                Stage::GivenUp
            ) {
                return;
            }
            let outcome = Outcome::problem(
                "the command is stuck, and may still take effect; check the disks and mounts",
            );
            turn.actions.push(Action::Answer(
                id,
                Answer {
                    asked: command.asked.clone(),
                    outcome,
                    judged: None,
                }
                .into(),
            ));
            let names: Vec<_> = command
                .certificates
                .drain(..)
                .map(|(name, _)| name)
                .collect();
            self.stop_changing(&names, turn);
        }
    }

    pub(super) fn command_stored(
        &mut self,
        id: CommandId,
        ending: JobOutcome,
        turn: &mut Turn<'_>,
    ) {
        let Some(mut command) = self
            .commands
            .taken
            .remove(&id)
            .filter(|it| matches!(it.stage, Stage::Storing))
        else {
            return;
        };
        let selected: Vec<_> = command
            .certificates
            .iter()
            .map(|(name, _)| name.clone())
            .collect();
        let (outcome, skipped) = match ending {
            JobOutcome::Stored(outcome, skipped) => (*outcome, skipped),
            _ => (Outcome::problem(PANICKED), HashSet::new()),
        };
        command.outcome = outcome;
        command
            .certificates
            .retain(|(name, _)| !skipped.contains(name) && self.certificates.contains_key(name));
        let request = &command.asked.request;
        match request {
            // What was adopted is in no config yet, but has a folder.
            Request::Adopt { .. } => self.host_jobs.request(HostJob::Config),
            Request::Account { .. } | Request::TransferAccount { .. } => {
                self.host_jobs.request(HostJob::Stateless)
            }
            Request::Renew(renew) if !renew.dry_run => {
                self.retry_chores();
                self.host_jobs.request(HostJob::Modes);
            }
            _ => {}
        }
        let names: Vec<_> = command
            .certificates
            .iter()
            .map(|(name, _)| name.clone())
            .collect();
        names
            .iter()
            .for_each(|name| self.join_pass(name, request, turn));
        if !self.is_daemon && !request.is_dry_run() {
            turn.actions.push(Action::Attend {
                certificates: names.clone(),
                renews: matches!(request, Request::Renew(_)),
            });
        }
        turn.actions.push(Action::Progress(
            id,
            Progress {
                done: 0,
                total: names.len(),
            },
        ));
        command.stage = Stage::Pass {
            unfinished: names.into_iter().collect(),
        };
        self.commands.taken.insert(id, command);
        self.stop_changing(&selected, turn);
    }

    /// Nothing more can be done for this certificate now.
    pub(super) fn finish_for_passes(&mut self, name: &CertificateName, turn: &mut Turn<'_>) {
        let Some(certificate) = self.certificates.get_mut(name) else {
            return;
        };
        (certificate.passes, certificate.wants_dry_run) = (PassCount::default(), false);
        (
            certificate.options.ignore_budget,
            certificate.options.renewal_info,
        ) = (false, false);
        if let Some(error) = certificate.unchecked() {
            self.commands
                .report(name, &Messages::problem(format!("{name}: {error}")));
        }
        for (id, command) in &mut self.commands.taken {
            if let Stage::Pass { unfinished } = &mut command.stage
                && unfinished.remove(name)
            {
                let total = command.certificates.len();
                turn.actions.push(Action::Progress(
                    *id,
                    Progress {
                        done: total - unfinished.len(),
                        total,
                    },
                ));
            }
        }
        if self.is_daemon {
            self.consider(name, turn);
        }
    }

    /// A pass is not over while a web server waits for `after`, or a contact is on its way.
    pub(super) fn finish_passes(&mut self, turn: &mut Turn<'_>) {
        let waits_for = |command: &Command, host_job: &HostJob| match host_job {
            HostJob::Contact(_) => matches!(command.asked.request, Request::Renew(_)),
            HostJob::Config => matches!(command.asked.request, Request::Adopt { .. }),
            HostJob::Store | HostJob::Port | HostJob::Roots(_) => false,
            HostJob::After(_) | HostJob::Stateless | HostJob::Modes => true,
        };
        let is_over = |command: &Command| {
            matches!(&command.stage, Stage::Pass { unfinished } if unfinished.is_empty())
                && !self
                    .host_jobs
                    .pending()
                    .any(|host_job| waits_for(command, host_job))
        };
        for (
            id,
            Command {
                asked,
                certificates,
                outcome,
                ..
            },
        ) in self.commands.taken.extract_if(.., |_, it| is_over(it))
        {
            let was_refused = certificates.is_empty() && !outcome.problems.is_empty();
            let judged =
                (asked.request.is_judged_by_health() && !was_refused).then_some(certificates);
            turn.actions.push(Action::Answer(
                id,
                Answer {
                    asked,
                    outcome,
                    judged,
                }
                .into(),
            ));
        }
    }

    fn join_pass(&mut self, name: &CertificateName, request: &Request, turn: &mut Turn<'_>) {
        let Some(certificate) = self.certificates.get_mut(name) else {
            return;
        };
        if request.interrupts_orders() && certificate.running(Lane::Issuance).is_some() {
            turn.actions
                .push(Action::Cancel(Subject::Step(name.clone(), Lane::Issuance)));
        }
        let is_dry = request.is_dry_run();
        certificate.passes.all += 1;
        certificate.check.is_done_for_pass = false;
        certificate.passes.dry += usize::from(is_dry);
        certificate.passes.ordering += usize::from(!is_dry && !request.only_delivers());
        certificate.passes.with_fleet += usize::from(request.concerns_fleet());
        certificate.wants_dry_run |= is_dry;
        // An edit since its inspection has made that worthless.
        certificate.inspection.is_wanted |=
            certificate.inspection.is_required && certificate.unchecked().is_none();
        if let (Request::Renew(renew), false) = (request, is_dry) {
            certificate.options.ignore_budget |= renew.ignore_budget;
            (
                certificate.options.recheck,
                certificate.options.renewal_info,
            ) = (true, true);
        }
    }

    fn stop_changing(&mut self, names: &[CertificateName], turn: &mut Turn<'_>) {
        for name in names {
            self.certificates
                .entry(name.clone())
                .and_modify(|it| it.changing = it.changing.saturating_sub(1));
            self.consider(name, turn);
        }
    }

    fn reload_outcome(&self) -> Outcome {
        let problems = self
            .certificate_set
            .config
            .set_aside
            .iter()
            .flat_map(|file| &file.problems)
            .map(|it| it.summary());
        Outcome {
            lines: vec![self.describe_config()],
            problems: problems.collect(),
            ..Outcome::default()
        }
    }
}
