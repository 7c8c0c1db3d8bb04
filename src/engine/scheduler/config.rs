//! Taking on a config that has been read again.

use std::collections::BTreeSet;
use std::sync::Arc;

use tracing::Level;

use super::certificate::CertificateState;
use super::event::Action;
use super::job::{HostJob, Lane, Subject};
use super::{Scheduler, Turn};
use crate::command::CommandOutcome;
use crate::jobs::issue::{order_hooks, ports};
use crate::model::{Fingerprint, text};
use crate::plan::certificate_set::{CertificateSet, Edit, ManagedCertificate};

/// What takes a scan of all certificates to find, and so is worked out once for each config.
pub(super) struct ConfigSummary {
    /// How many ACME issuers are some certificate's first choice. They share the places for
    /// orders.
    pub acme_issuers: usize,
    /// The `after` commands that are known not to start a web server.
    harmless_commands: BTreeSet<Fingerprint>,
}

impl ConfigSummary {
    pub(super) fn of(certificate_set: &CertificateSet) -> Self {
        let certificates = || {
            let all = certificate_set.managed.values();
            all.filter_map(|managed| managed.certificate.as_deref())
        };

        let acme_issuers: BTreeSet<_> = certificates()
            .filter_map(|certificate| certificate.issuers.first())
            .filter(|issuer| issuer.acme().is_some())
            .map(|issuer| &issuer.name)
            .collect();

        let mut harmless_commands: BTreeSet<_> = certificates()
            .flat_map(order_hooks::closing_commands)
            .map(|command| command.fingerprint())
            .collect();
        for command in certificates().flat_map(ports::restart_commands) {
            harmless_commands.remove(&command.fingerprint());
        }

        Self {
            acme_issuers: acme_issuers.len(),
            harmless_commands,
        }
    }

    /// A pending command that is no longer in the config may do so, for all that is known.
    pub(super) fn may_start_server(&self, command: Fingerprint) -> bool {
        !self.harmless_commands.contains(&command)
    }
}

impl Scheduler {
    pub(super) fn reload_config(&mut self) {
        self.is_reloading_config = true;
        self.host_jobs.request(HostJob::Config);
    }

    /// A bad main file leaves the last good config at work.
    pub(super) fn config_read(
        &mut self,
        result: Result<Arc<CertificateSet>, Box<CommandOutcome>>,
        turn: &mut Turn<'_>,
    ) {
        self.host_jobs.ended(&HostJob::Config, false, turn.now);
        self.repeat_overtaken_survey();
        // If another reading is wanted, the reload may have come after this one began.
        let is_reloading = self.is_reloading_config;
        if !self.host_jobs.is_awaited(&HostJob::Config) {
            self.is_reloading_config = false;
        }

        let certificate_set = match result {
            Ok(certificate_set) => certificate_set,
            Err(refusal) => return self.refuse_rejected_config(&refusal, turn),
        };
        self.apply(&certificate_set, turn);
        if is_reloading {
            self.look_at_everything(turn);
            turn.actions
                .push(Action::Log(Level::INFO, None, self.describe_config()));
        }
        self.select_certificates(turn);
    }

    pub(super) fn describe_config(&self) -> String {
        let declared = self.certificate_set.config.certificates.len();
        format!(
            "read the config again: {}",
            text::count(declared, "certificate")
        )
    }

    pub(super) fn log_new_config_errors(&self, known: &[String], turn: &mut Turn<'_>) {
        for error in self.certificate_set.config_errors() {
            if !known.contains(&error) {
                let message = format!("a config file is set aside: {error}");
                turn.actions.push(Action::Log(Level::ERROR, None, message));
            }
        }
    }

    pub(super) fn apply(&mut self, certificate_set: &Arc<CertificateSet>, turn: &mut Turn<'_>) {
        if Arc::ptr_eq(&self.certificate_set, certificate_set) {
            return;
        }
        let earlier = std::mem::replace(&mut self.certificate_set, certificate_set.clone());
        self.summary = ConfigSummary::of(certificate_set);
        self.log_new_config_errors(&earlier.config_errors(), turn);

        self.host_jobs.request(HostJob::Stateless);
        if self.is_daemon {
            self.host_jobs.request(HostJob::Port);
        }

        for managed in certificate_set.managed.values() {
            self.apply_to_certificate(managed, turn);
        }
        for name in earlier.managed.keys() {
            if !certificate_set.managed.contains_key(name) {
                self.consider(name, turn);
            }
        }
    }

    /// A certificate that the config does not change is not touched.
    fn apply_to_certificate(&mut self, managed: &Arc<ManagedCertificate>, turn: &mut Turn<'_>) {
        let name = &managed.name;
        let mut is_in_pass = false;
        if let Some(certificate) = self.certificates.get_mut(name) {
            let Some(edit) = Edit::between(&certificate.managed, managed) else {
                return;
            };
            take_edit(certificate, managed, edit, turn);
            is_in_pass = certificate.is_in_pass();
        } else {
            self.certificates
                .insert(name.clone(), CertificateState::new(managed.clone()));
        }

        if self.is_daemon || is_in_pass {
            self.request_inspection(name, None, turn);
            self.consider(name, turn);
        }
    }
}

fn take_edit(
    certificate: &mut CertificateState,
    managed: &Arc<ManagedCertificate>,
    edit: Edit,
    turn: &mut Turn<'_>,
) {
    let name = &managed.name;
    certificate.managed = managed.clone();
    certificate.inspection.is_required = true;
    certificate.inspection.done_at = None;
    certificate.inspection.is_outdated = certificate.inspection.is_running;

    let outdated_lanes: &[Lane] = match edit {
        Edit::Retired => &[Lane::Issuance, Lane::Verify, Lane::Answers],
        Edit::Order => &[Lane::Issuance, Lane::Verify],
        Edit::Other => &[Lane::Verify],
    };
    for &lane in outdated_lanes {
        if certificate.running(lane).is_some() {
            turn.actions
                .push(Action::Cancel(Subject::Step(name.clone(), lane)));
        }
    }

    if edit == Edit::Retired {
        let message = "retired: it has left the config, and its files stay";
        turn.actions
            .push(Action::Log(Level::INFO, Some(name.clone()), message.into()));
    }
}
