//! What befalls the hosts and their etcd, and how it is repaired.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use tokio::time::sleep;

use super::machine::Machine;
use super::{Fleet, HOSTS};
use crate::os::sync::locked;
use crate::simulation::world::SITES;
use crate::store::db::{self, Memory};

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

impl Fleet {
    /// One round of whatever chance decides, for one host and for etcd.
    pub(super) async fn change_faults(&self) {
        let machine = self.any_machine();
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

        for machine in self.machines() {
            if self.world.one_in(2) {
                machine.programs.misbehave();
            }
        }
        self.may_revoke_at_the_ca(machine);
    }

    /// One fault, of this host or of etcd.
    pub(super) fn strike(&self, machine: &Machine) {
        // Each kind comes once in turn, so that even a short run meets them all.
        let struck = self.faults_struck.load(Ordering::Relaxed);
        let in_turn = FAULTS.get(struck).copied();
        let event = match in_turn.unwrap_or_else(|| self.world.pick(&FAULTS)) {
            Fault::Host(_) if !self.can_spare(machine) => return,
            Fault::Host(fault) => strike_host(machine, fault),
            Fault::Etcd(fault) => self.strike_etcd(fault),
        };

        self.faults_struck.store(struck + 1, Ordering::Relaxed);
        tracing::info!("{machine} meets a fault");
        self.world.facts().count(event);
    }

    /// Ends all faults of this host. One that was killed may come back without its store, or
    /// from a backup.
    pub(super) async fn repair(&self, machine: &Machine) {
        tracing::info!("{machine} is repaired");
        machine.state().is_cut_off = false;
        machine.state().is_frozen = false;
        machine.state().lacks_ca = false;

        if machine.handle().is_none() {
            if self.world.strikes("store lost", 4) {
                machine.state().database = Arc::default();
                machine.programs.undo_before_commands();
            } else {
                self.may_restore(machine).await;
            }
            machine.start().await;
        }
    }

    pub(super) fn end_outage(&self) {
        let mut etcd = locked(&self.etcd);
        etcd.restart();
        etcd.is_down = false;
    }

    /// For a host that is not running.
    async fn may_restore(&self, machine: &Machine) {
        // The tasks of a host that has only just been killed are still to be dropped.
        sleep(Duration::from_millis(1)).await;

        // A restore has a runtime of its own.
        let database = machine.state().database.clone();
        let restore = || machine.operator().may_restore(&database, 2);
        let Some(export) = thread::scope(|scope| scope.spawn(restore).join().unwrap()) else {
            return;
        };
        tracing::info!("{machine} is restored");

        let database = Arc::new(Memory::default());
        db::import(&*database, &export).await.unwrap();
        let mut state = machine.state();
        state.database = database;
        state.may_go_back.extend(SITES);
        state.last_installed.clear();
    }

    /// With no word to anybody.
    fn may_revoke_at_the_ca(&self, machine: &Machine) {
        let site = self.world.pick(&SITES);
        let Some(leaf) = machine.state().last_installed.get(site).cloned() else {
            return;
        };

        if self.world.strikes("revoked by the CA", 80) {
            tracing::info!("the CA revokes {}", leaf.serial);
            self.ca.facts().ca.revoked.insert(leaf.fingerprint);
            self.audit().add_cause(site);
        }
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
        for machine in self.machines() {
            machine.state().linked_rounds = 0;
        }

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
    if !matches!(fault, HostFault::WithoutCa) {
        machine.state().linked_rounds = 0;
    }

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
