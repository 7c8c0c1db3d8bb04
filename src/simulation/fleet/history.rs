//! What must hold of each host from one round to the next.

use std::collections::BTreeMap;

use super::audit::Group;
use super::machine::Machine;
use crate::health::HealthState;
use crate::model::Timestamp;
use crate::model::fleet::AloneBefore;
use crate::pki::Leaf;
use crate::simulation::operator::{Role, Section};

/// A host that could have got a certificate for so many rounds must have one.
const GRACE_ROUNDS: usize = 6;
/// A host must have noticed within so many rounds that nobody orders for it.
const ROUNDS_TO_NOTICE: usize = 2;

/// One host, with what earlier rounds saw of it.
pub(super) struct HostHistory<'a> {
    machine: &'a Machine,
    /// By the names of the sections that it declares.
    certificates: BTreeMap<String, CertificateHistory>,
}

#[derive(Default)]
struct CertificateHistory {
    installed: Option<Leaf>,
    /// For how many rounds in a row the host could have got a new one.
    able_rounds: usize,
    /// For how many rounds in a row it could have seen that no host sends it.
    forsaken_rounds: usize,
}

impl<'a> HostHistory<'a> {
    pub fn new(machine: &'a Machine) -> Self {
        Self {
            machine,
            certificates: BTreeMap::new(),
        }
    }

    pub fn check_round(&mut self) {
        let machine = self.machine;
        let mut certificates = BTreeMap::new();
        for section in machine.sections() {
            let mut history = self.certificates.remove(&section.name).unwrap_or_default();
            history.check_has_not_gone_back(machine, &section);
            history.check_has_not_expired(machine, &section);
            history.check_misses_its_sender(machine, &section);
            certificates.insert(section.name, history);
        }
        self.certificates = certificates;

        let mut state = machine.state();
        if state.report.is_some() && state.commands.is_empty() {
            state.may_go_back.clear();
        }
    }

    /// When the first certificate expires that it could have replaced in the last round.
    pub fn first_avoidable_expiry(&self) -> Option<Timestamp> {
        let histories = self.certificates.values();
        let able = histories.filter(|history| history.able_rounds > 0);
        able.map(CertificateHistory::expiry).min()
    }
}

impl CertificateHistory {
    fn expiry(&self) -> Timestamp {
        let installed = self.installed.as_ref();
        installed.map_or(Timestamp::default(), |leaf| leaf.not_after)
    }

    fn check_has_not_gone_back(&mut self, machine: &Machine, section: &Section) {
        let previous = self.installed.take();
        self.installed = machine.installed(section);
        let (Some(old), Some(new)) = (previous, &self.installed) else {
            return;
        };
        if old.not_after <= new.not_after || old.names != new.names {
            return;
        }

        let is_asked_for = machine.state().may_go_back.contains(section.site);
        assert!(
            is_asked_for || machine.fleet.audit().is_void(machine, &old),
            "{machine} has put an older {} back: {} after {}",
            section.name,
            new.serial,
            old.serial
        );
    }

    fn check_has_not_expired(&mut self, machine: &Machine, section: &Section) {
        count(&mut self.able_rounds, can_get(machine, section));
        assert!(
            self.able_rounds < GRACE_ROUNDS || self.expiry() > machine.fleet.world.now(),
            "{machine} has no valid {}: {:#?}",
            section.name,
            machine.health(section)
        );
    }

    fn check_misses_its_sender(&mut self, machine: &Machine, section: &Section) {
        // A host that is away cannot say that it has left.
        let is_linked = |other: &Machine| other.state().linked_rounds > 0;
        let is_forsaken = section.receives()
            && machine.fleet.machines().iter().all(is_linked)
            && senders(machine, section).is_empty();
        count(&mut self.forsaken_rounds, is_forsaken);
        if self.forsaken_rounds < ROUNDS_TO_NOTICE {
            return;
        }

        machine.fleet.world.count("receiver with no sender");
        let health = machine.health(section).unwrap();
        assert!(
            health.state != HealthState::Ok,
            "{machine} calls {} ok, though no host can order it: {health:#?}",
            section.name
        );
    }
}

fn count(rounds_in_a_row: &mut usize, holds: bool) {
    *rounds_in_a_row = if holds { *rounds_in_a_row + 1 } else { 0 };
}

/// Whether it is at work, and reaches the CA or a host that does.
fn can_get(machine: &Machine, section: &Section) -> bool {
    if can_order(machine, section) {
        return true;
    }
    if !machine.reaches_etcd() || machine.is_paused(section) {
        return false;
    }

    let senders = senders(machine, section);
    let is_supplied = |group: &Option<Group>| {
        senders.iter().any(|(other, theirs)| {
            Group::of(other, theirs) == *group && other.reaches_etcd() && can_order(other, theirs)
        })
    };
    if !section.receives() {
        return is_supplied(&Group::of(machine, section));
    }

    // While the senders disagree, it may follow any of them.
    let mut groups = senders
        .iter()
        .map(|(other, theirs)| Group::of(other, theirs));
    !senders.is_empty() && groups.all(|group| is_supplied(&group))
}

fn can_order(machine: &Machine, section: &Section) -> bool {
    let is_at_work = machine.responsive_handle().is_some() && !machine.is_paused(section);
    if !is_at_work || machine.state().lacks_ca || section.receives() {
        return false;
    }

    let may_act_alone =
        machine.fleet.alone_before != AloneBefore::Never && machine.installed(section).is_some();
    section.role == Role::KeepsOwn || machine.reaches_etcd() || may_act_alone
}

/// The hosts that share the certificate that is meant by this section's name.
fn senders<'a>(machine: &'a Machine, section: &Section) -> Vec<(&'a Machine, Section)> {
    let shared_by = |other: &'a Machine| {
        let theirs = other.section(section.site)?;
        (theirs.name == section.name && theirs.role == Role::Shares).then_some((other, theirs))
    };
    let machines = machine.fleet.machines().iter();
    machines.filter_map(shared_by).collect()
}
