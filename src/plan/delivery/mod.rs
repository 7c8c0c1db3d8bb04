//! Which deliveries may run now.
//!
//! A certificate goes through the [`Stage`]s in their order, and a stage with pending deliveries
//! usually holds back those after it. No rule here depends on the kind of a target.

pub mod change;
pub mod overwrite;
mod pending;
mod retire;
#[cfg(test)]
pub mod tests;
pub mod verification;
mod window;

use std::path::PathBuf;

pub use self::pending::{
    PendingDelivery, PendingReload, in_use_until, is_pending, pending, retry_state, wanted,
};
pub use self::retire::is_retiring;
pub use self::window::{ReloadTime, in_zone_of_last_run, reload_time};
use super::{Declaration, Due, Facts, Next, renewal};
use crate::model::Stage;

/// The deliveries of one certificate, by what may run side by side.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Deliveries {
    pub files: Next<FileStep>,
    pub hook: Next<PendingDelivery>,
    pub reloads: Vec<PendingReload>,
    pub verify: Next<Vec<PendingDelivery>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FileStep {
    /// Make the certificate's own folder whole, and switch it to the current revision.
    Install(PendingDelivery),
    Outputs(Vec<PendingDelivery>),
    /// Delete outputs that have left the config and asked for that.
    Retire(Vec<PathBuf>),
}

impl Deliveries {
    fn only_files(files: Next<FileStep>) -> Self {
        Self {
            files,
            hook: Next::Nothing,
            reloads: Vec::new(),
            verify: Next::Nothing,
        }
    }
}

pub fn next(facts: &Facts<'_>) -> Deliveries {
    if facts.is_paused() && facts.record.owned.removal.is_none() {
        return Deliveries::only_files(wake_at(facts.resumes()));
    }

    let Some(declaration) = facts.config_status.declaration() else {
        return Deliveries {
            reloads: retire::reloads_after_delete(facts),
            ..Deliveries::only_files(retirement(facts))
        };
    };

    let planner = Planner {
        facts,
        declaration,
        wanted: wanted(declaration, facts.record),
    };
    planner.plan()
}

/// The deletion of outputs that have left the config.
pub fn retirement(facts: &Facts<'_>) -> Next<FileStep> {
    retire::outputs_to_delete(facts).map(FileStep::Retire)
}

struct Planner<'a> {
    facts: &'a Facts<'a>,
    declaration: &'a Declaration,
    /// What each target should have, whether it has it or not.
    wanted: Vec<PendingDelivery>,
}

impl Planner<'_> {
    fn plan(&self) -> Deliveries {
        let retirement = retirement(self.facts);
        if let Some(install) = self.pending_at(Stage::Install).next() {
            let install = self.when_due(install).map(FileStep::Install);
            return Deliveries::only_files(install.or(|| retirement));
        }

        let mut plan = Deliveries::only_files(retirement.or(|| self.outputs()));
        if matches!(plan.files, Next::Do(_)) || self.waits_for_outputs() {
            return plan;
        }

        plan.hook = self.hook();
        if self.has_untried_hook() {
            return plan;
        }

        plan.reloads = self.reloads();
        if !plan.reloads.is_empty() || self.has_pending(Stage::Hook) {
            return plan;
        }

        plan.verify = self.verifications();
        plan
    }

    /// Outputs are written together, so that a key and its certificate never part.
    fn outputs(&self) -> Next<FileStep> {
        let outputs = || self.pending_at(Stage::Write);
        let due = outputs().map(|output| self.retry_due(output)).min();
        Next::when(due.unwrap_or(Due::Never), || {
            FileStep::Outputs(outputs().cloned().collect())
        })
    }

    /// An output that keeps failing holds the reloads back, but not until the servers' certificate
    /// expires: they may not read that output at all.
    fn waits_for_outputs(&self) -> bool {
        if !self.has_pending(Stage::Write) {
            return false;
        }

        let record = self.facts.record;
        let end = in_use_until(record, &pending(self.declaration, record));
        let (Some(end), Some(lifetime)) = (end, record.lifetime()) else {
            return true;
        };
        end.since(self.facts.now) >= renewal::critical_before(None, lifetime) / 2
    }

    fn hook(&self) -> Next<PendingDelivery> {
        self.pending_at(Stage::Hook)
            .fold(Next::Nothing, |next, hook| next.or(|| self.when_due(hook)))
    }

    /// A hook may copy the files that a service reads, so services wait until each has had its try.
    fn has_untried_hook(&self) -> bool {
        self.pending_at(Stage::Hook)
            .any(|hook| hook.failures(self.facts.record).is_none())
    }

    fn reloads(&self) -> Vec<PendingReload> {
        self.pending_at(Stage::Reload)
            .map(|reload| PendingReload {
                delivery: reload.clone(),
                due: self.reload_due(reload),
            })
            .collect()
    }

    fn reload_due(&self, reload: &PendingDelivery) -> Due {
        // A reload that is pending because an old certificate was seen shares the back-off of that
        // verification.
        let own_addresses = self.wanted_at(Stage::Verify).filter(|check| {
            self.declaration
                .is_address_of(&check.target, &reload.target)
        });
        let after_verification = self.first_backoff_end(own_addresses).unwrap_or(Due::Now);
        let window = reload_time(self.facts, self.declaration, &reload.target);

        self.retry_due(reload)
            .max(after_verification)
            .max(window.due(self.facts.now))
    }

    fn verifications(&self) -> Next<Vec<PendingDelivery>> {
        let checks = || self.wanted_at(Stage::Verify);
        let due: Vec<_> = checks()
            .filter(|check| self.is_verification_due(check))
            .cloned()
            .collect();
        if due.is_empty() {
            return wake_at(self.first_backoff_end(checks()).unwrap_or(Due::Never));
        }
        Next::Do(due)
    }

    fn is_verification_due(&self, check: &PendingDelivery) -> bool {
        if is_pending(self.facts.record, check) {
            self.retry_due(check) == Due::Now
        } else {
            self.facts.options.recheck
        }
    }

    /// `None` if none of these is in a back-off.
    fn first_backoff_end<'d>(
        &self,
        deliveries: impl Iterator<Item = &'d PendingDelivery>,
    ) -> Option<Due> {
        deliveries
            .map(|delivery| self.retry_due(delivery))
            .filter(|due| *due != Due::Now)
            .min()
    }

    fn when_due(&self, delivery: &PendingDelivery) -> Next<PendingDelivery> {
        Next::when(self.retry_due(delivery), || delivery.clone())
    }

    fn retry_due(&self, delivery: &PendingDelivery) -> Due {
        let retry = retry_state(self.facts.record, &delivery.target);
        self.facts.retry_due(retry, delivery.inputs)
    }

    fn has_pending(&self, stage: Stage) -> bool {
        self.pending_at(stage).next().is_some()
    }

    fn pending_at(&self, stage: Stage) -> impl Iterator<Item = &PendingDelivery> {
        self.wanted_at(stage)
            .filter(|delivery| is_pending(self.facts.record, delivery))
    }

    fn wanted_at(&self, stage: Stage) -> impl Iterator<Item = &PendingDelivery> {
        self.wanted
            .iter()
            .filter(move |delivery| delivery.target.stage() == stage)
    }
}

/// Nothing to do, but a time to plan again.
fn wake_at<T>(due: Due) -> Next<T> {
    match due {
        Due::At(time) => Next::At(time),
        Due::Now | Due::Never => Next::Nothing,
    }
}
