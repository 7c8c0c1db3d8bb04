//! A pass: the engine working on some certificates for a command, until nothing more can be done now.

use std::collections::HashSet;
use std::sync::Arc;

use super::handle::Caller;
use super::queue::Lane;
use super::request::{Asked, Outcome, Progress, Request};
use super::schedule::PANICKED;
use super::{Done, Engine, commands};
use crate::health::State;
use crate::model::{CertificateName, Revision};
use crate::steps::{Managed, Said};

/// A request whose own change is made. The ordinary steps do the rest.
pub(super) struct Prepared {
    asked: Asked,
    caller: Caller,
    /// Each with its revision counter from before.
    certificates: Vec<(Arc<Managed>, Revision)>,
    outcome: Outcome,
}

pub(super) struct Pass {
    prepared: Prepared,
    unsettled: HashSet<CertificateName>,
    is_dry: bool,
}

impl Engine {
    /// A command that changes something has the config and the files read again first.
    pub(super) async fn take_request(&mut self, asked: Asked, caller: Caller) {
        if matches!(asked.request, Request::Reload) {
            let outcome = self.reload().await;
            return drop(caller.outcome.send(outcome));
        }
        let selected = match self.read_config().await {
            Ok(()) => commands::select(&self.handle.shared.roster(), &asked),
            Err(outcome) => Err(outcome),
        };
        let selected = match selected {
            Ok(selected) => selected,
            Err(outcome) => return drop(caller.outcome.send(*outcome)),
        };
        selected.iter().for_each(|managed| self.clear_snag(&managed.name));
        self.inspect(selected.clone()).await;

        let certificates =
            selected.iter().map(|managed| (managed.clone(), self.cx.store.record(&managed.name).counter)).collect();
        let (shared, request) = (self.handle.shared.clone(), asked.clone());
        self.preparing += 1;
        self.spawn(async move { commands::prepare(&shared, request, selected).await }, move |prepared| {
            let (outcome, skipped) = prepared.unwrap_or_else(|| (Outcome::problem(PANICKED), HashSet::new()));
            let mut prepared = Prepared { asked, caller, certificates, outcome };
            prepared.certificates.retain(|(managed, _)| !skipped.contains(&managed.name));
            Done::Prepared(Box::new(prepared))
        });
    }

    pub(super) async fn begin_pass(&mut self, mut prepared: Prepared) {
        self.preparing -= 1;
        let renew = if let Request::Renew(renew) = &prepared.asked.request { Some(renew.clone()) } else { None };
        let is_dry = renew.as_ref().is_some_and(|renew| renew.dry_run);
        let orders = !is_dry && !prepared.asked.request.only_delivers();
        match &prepared.asked.request {
            Request::Adopt { .. } => self.enrol(self.handle.config()).await,
            Request::Account { .. } => self.set_stateless().await,
            Request::Renew(_) if !is_dry => self.upkeep.retry_now(),
            _ => {}
        }

        prepared.certificates.retain(|(managed, _)| self.entries.contains_key(&managed.name));
        let names: Vec<_> = prepared.certificates.iter().map(|(managed, _)| managed.name.clone()).collect();
        for name in &names {
            let Some(entry) = self.entries.get_mut(name) else { continue };
            if matches!(prepared.asked.request, Request::Rollback { .. }) {
                entry.cancel(Lane::Issuance);
            }
            entry.passes += 1;
            entry.ordering_passes += usize::from(orders);
            entry.dry_passes += usize::from(is_dry);
            entry.wants_rehearsal |= is_dry;
            if let Some(renew) = renew.as_ref().filter(|_| !is_dry) {
                entry.urges.ignore_budget |= renew.ignore_budget;
                (entry.urges.recheck, entry.urges.advice) = (true, true);
            }
        }
        prepared.caller.progress.send_replace(Progress { done: 0, total: names.len() });
        self.passes.push(Pass { prepared, unsettled: names.iter().cloned().collect(), is_dry });
        names.iter().for_each(|name| self.consider(name));
    }

    /// Nothing more can be done for this certificate now.
    pub(super) fn settle(&mut self, name: &CertificateName) {
        for Pass { prepared, unsettled, .. } in &mut self.passes {
            if unsettled.remove(name) {
                let total = prepared.certificates.len();
                prepared.caller.progress.send_replace(Progress { done: total - unsettled.len(), total });
            }
        }
        if let Some(entry) = self.entries.get_mut(name) {
            (entry.passes, entry.dry_passes, entry.ordering_passes) = (0, 0, 0);
            (entry.urges.ignore_budget, entry.urges.advice) = (false, false);
        }
        if self.is_daemon {
            self.consider(name);
        }
    }

    /// Passes on what a step said to the commands that wait for its certificate.
    pub(super) fn tell(&mut self, name: &CertificateName, said: Said) {
        for pass in self.passes.iter_mut().filter(|pass| pass.unsettled.contains(name)) {
            pass.prepared.outcome.lines.extend(said.lines.iter().cloned());
            pass.prepared.outcome.problems.extend(said.problems.iter().cloned());
        }
    }

    pub(super) fn tell_renewals(&mut self, said: &Said) {
        for pass in self
            .passes
            .iter_mut()
            .filter(|pass| matches!(pass.prepared.asked.request, Request::Renew(_)) && !pass.is_dry)
        {
            pass.prepared.outcome.problems.extend(said.problems.iter().cloned());
        }
    }

    pub(super) fn finish_passes(&mut self) {
        if self.is_upkeep_due_for_passes() {
            return;
        }
        let finished: Vec<_> = self.passes.extract_if(.., |pass| pass.unsettled.is_empty()).collect();
        for Pass { prepared: Prepared { asked, caller, certificates, mut outcome }, is_dry, .. } in finished {
            let judges = matches!(
                asked.request,
                Request::Renew(_) | Request::Deploy { .. } | Request::Rollback { .. } | Request::Revoke { .. }
            );
            let was_refused = certificates.is_empty() && !outcome.problems.is_empty();
            if judges && !is_dry && !was_refused {
                self.judge(&asked.request, &certificates, &mut outcome);
            } else if is_dry {
                outcome.problems.extend(self.handle.shared.conditions.borrow().errors.get("after").cloned());
            }
            let mut seen = HashSet::new();
            outcome.problems.retain(|problem| seen.insert(problem.clone()));
            let _ = caller.outcome.send(outcome);
        }
    }

    /// A command's exit code comes from the same verdicts as `status`.
    fn judge(&self, request: &Request, certificates: &[(Arc<Managed>, Revision)], outcome: &mut Outcome) {
        let current = |(managed, _): &(Arc<Managed>, Revision)| {
            self.entries.get(&managed.name).map(|entry| entry.managed.clone())
        };
        let mut view = self.handle.shared.view(&certificates.iter().filter_map(current).collect::<Vec<_>>());
        // A one-shot is about to end, and whatever is still owed then has nobody working on it.
        view.conditions.keeper = view.conditions.keeper.filter(|keeper| keeper.daemon);
        let is_whole_host = matches!(request, Request::Renew(renew) if renew.names.is_empty());
        let config_errors = view.conditions.config_errors.clone();
        let mut report = view.report(self.cx.now());
        report.errors.retain(|error| is_whole_host || !config_errors.contains(error));
        outcome.problems.extend(report.errors.iter().cloned());
        outcome.warnings.extend(view.conditions.warnings.into_values());

        let delivers_only = request.only_delivers();
        for health in
            report.certificates.iter().filter(|health| !health.state.is_healthy() && health.state != State::Retired)
        {
            if !(delivers_only && health.delivered) {
                let (name, state, why) = (&health.name, health.state, health.error.as_ref().or(health.next.as_ref()));
                outcome.problems.retain(|problem| why.is_none_or(|why| *problem != format!("{name}: {why}")));
                outcome.problems.push(format!("{name} is {state}: {}", why.map(String::as_str).unwrap_or_default()));
            }
        }
        let is_renewed =
            |(managed, before): &&(Arc<Managed>, Revision)| self.cx.store.record(&managed.name).counter > *before;
        outcome.renewed = certificates.iter().filter(is_renewed).map(|(managed, _)| managed.name.clone()).collect();
        outcome.report = Some(report);
    }
}
