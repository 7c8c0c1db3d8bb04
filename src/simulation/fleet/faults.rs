//! What befalls the hosts and their etcd, and how it is repaired.

use std::sync::Arc;

use tokio::task::JoinSet;

use super::machine::{Machine, NAMES};
use super::{HOSTS, Site};
use crate::os::sync::locked;
use crate::simulation::operator::{ask, forced_renewal};

/// Three hosts always stay whole, so that somebody knows what etcd has lost.
const MOST_IMPAIRED_HOSTS: usize = HOSTS - 3;

/// One is picked at random, so a host is killed twice as often as it meets another fault.
const FAULTS: [Fault; 10] = [
    Fault::Host(HostFault::Killed),
    Fault::Host(HostFault::Killed),
    Fault::Host(HostFault::Frozen),
    Fault::Host(HostFault::CutOff),
    Fault::Host(HostFault::WithoutCa),
    Fault::Etcd(EtcdFault::QuorumLost),
    Fault::Etcd(EtcdFault::Compaction),
    Fault::Etcd(EtcdFault::MemberLost),
    Fault::Etcd(EtcdFault::Wiped),
    Fault::Etcd(EtcdFault::Restored),
];

#[derive(Clone, Copy)]
enum Fault {
    Host(HostFault),
    Etcd(EtcdFault),
}

#[derive(Clone, Copy)]
enum HostFault {
    Killed,
    Frozen,
    /// It does not reach etcd.
    CutOff,
    WithoutCa,
}

#[derive(Clone, Copy)]
enum EtcdFault {
    QuorumLost,
    Compaction,
    MemberLost,
    Wiped,
    Restored,
}

impl Site {
    /// One round of whatever chance decides, for one host and for etcd.
    pub(super) async fn change_faults(&self, commands: &mut JoinSet<()>) {
        let index = self.world.facts().rng.usize(..HOSTS);
        let machine = &self.machines()[index];
        if machine.is_impaired() && self.world.strikes("host repaired", 2) {
            self.repair(machine).await;
        } else if self.world.strikes("fault at rest", 6) {
            self.strike(machine);
        }

        if self.is_etcd_down() && self.world.strikes("quorum back", 10) {
            self.end_outage();
        }
        if self.world.strikes("snapshot", 15) {
            locked(&self.etcd).take_snapshot();
        }

        let is_ready = !machine.is_impaired() && !self.is_etcd_down();
        if is_ready && self.world.strikes("forced renewal", 40) {
            self.force_renewal(machine, commands);
        }
    }

    /// One fault, of this host or of etcd.
    pub(super) fn strike(&self, machine: &Machine) {
        let event = match self.world.pick(&FAULTS) {
            Fault::Host(_) if !self.can_spare(machine) => return,
            Fault::Host(fault) => strike_host(machine, fault),
            Fault::Etcd(fault) => self.strike_etcd(fault),
        };

        tracing::info!("h{} meets a fault", machine.number);
        self.world.facts().count(event);
    }

    /// Ends all faults of this host. One that was killed may come back without its store.
    pub(super) async fn repair(&self, machine: &Machine) {
        tracing::info!("h{} is repaired", machine.number);
        machine.state().is_cut_off = false;
        machine.state().is_frozen = false;
        machine.state().lacks_ca = false;

        if machine.handle().is_none() {
            if self.world.strikes("store lost", 4) {
                machine.state().database = Arc::default();
            }
            machine.start().await;
        }
    }

    pub(super) fn end_outage(&self) {
        let mut etcd = locked(&self.etcd);
        etcd.restart();
        etcd.is_down = false;
    }

    fn force_renewal(&self, machine: &Machine, commands: &mut JoinSet<()>) {
        let handle = machine.handle().expect("the host is running");
        let name = NAMES[machine.number % NAMES.len()];
        locked(&self.issuances).forced.insert(name.to_owned());

        commands.spawn(async move {
            ask(&handle, forced_renewal(name.parse().unwrap())).await;
        });
    }

    fn can_spare(&self, machine: &Machine) -> bool {
        let impaired_others = self
            .machines()
            .iter()
            .filter(|other| other.number != machine.number && other.is_impaired());
        impaired_others.count() < MOST_IMPAIRED_HOSTS
    }

    /// Returns the fault's name in the tally.
    fn strike_etcd(&self, fault: EtcdFault) -> &'static str {
        let mut etcd = locked(&self.etcd);
        match fault {
            EtcdFault::QuorumLost => {
                etcd.is_down = true;
                "quorum lost"
            }
            EtcdFault::Compaction => {
                etcd.compact();
                "compaction"
            }
            EtcdFault::MemberLost => {
                etcd.restart();
                "member lost"
            }
            EtcdFault::Wiped => {
                etcd.wipe();
                "etcd wiped"
            }
            EtcdFault::Restored => {
                etcd.restore_snapshot();
                "etcd restored"
            }
        }
    }
}

/// Returns the fault's name in the tally.
fn strike_host(machine: &Machine, fault: HostFault) -> &'static str {
    match fault {
        HostFault::Killed => {
            machine.kill();
            "host killed"
        }
        HostFault::Frozen => {
            machine.state().is_frozen = true;
            "host frozen"
        }
        HostFault::CutOff => {
            machine.state().is_cut_off = true;
            "host cut off"
        }
        HostFault::WithoutCa => {
            machine.state().lacks_ca = true;
            "host without the CA"
        }
    }
}
