//! The one function from the stored facts and the clock to a certificate's health:
//! [`View::report`]. `status`, exit codes, metrics and alerts all come from it.

mod certificate;
mod details;
mod judge;
mod notes;
mod report;
mod targets;
#[cfg(test)]
mod tests;
mod view;

use std::borrow::Cow;

pub use self::certificate::{Health, HealthState, Severity};
pub use self::report::Report;
pub use self::targets::TargetHealth;
pub use self::view::{CertificateFacts, Conditions, FleetHealth, Keeper, View};
use crate::model::{CertificateName, Timestamp};
use crate::plan::{Facts, PlanOptions, delivery};

impl View {
    pub fn report(&self, now: Timestamp) -> Report {
        let certificates = self
            .certificates
            .iter()
            .map(|(name, entry)| self.judge(name, entry, now))
            .collect();
        Report::new(certificates, &self.conditions, now)
    }

    fn judge(&self, name: &CertificateName, entry: &CertificateFacts, now: Timestamp) -> Health {
        // A reload window goes by the zone of the process that reloads, which need not be ours.
        let config_status = if self.conditions.has_daemon() {
            Cow::Borrowed(&entry.config_status)
        } else {
            delivery::in_zone_of_last_run(&entry.config_status, &entry.record)
        };

        let facts = Facts {
            name,
            config_status: &config_status,
            record: &entry.record,
            limits: &self.limits,
            revocations: &self.revocations,
            now,
            options: PlanOptions::default(),
        };
        judge::certificate(&facts, &self.conditions)
    }
}
