//! What must hold of each host from one round to the next.

use std::collections::BTreeMap;

use super::machine::{Machine, NAMES};
use crate::model::Timestamp;

/// A host that could have got a certificate for so many rounds must have one.
const GRACE_ROUNDS: usize = 6;

/// One host, with what earlier rounds saw of it.
pub(super) struct HostHistory<'a> {
    machine: &'a Machine,
    /// For how many rounds in a row it could have got a certificate.
    able_rounds: usize,
    /// When each of its certificates expires.
    expiries: BTreeMap<&'static str, Timestamp>,
}

impl<'a> HostHistory<'a> {
    pub fn new(machine: &'a Machine) -> Self {
        Self {
            machine,
            able_rounds: 0,
            expiries: BTreeMap::new(),
        }
    }

    /// No certificate has gone back, and none has expired that the host could have replaced.
    pub fn check_round(&mut self, now: Timestamp) {
        if self.can_get_certificates() {
            self.able_rounds += 1;
        } else {
            self.able_rounds = 0;
        }

        for name in NAMES {
            let expiry = self.machine.installed(name).unwrap().not_after;
            assert!(
                self.able_rounds < GRACE_ROUNDS || expiry > now,
                "{name} has expired: {:#?}",
                self.machine.handle().map(|handle| handle.report())
            );

            let previous = self.expiries.insert(name, expiry);
            assert!(
                previous.is_none_or(|previous| previous <= expiry),
                "h{} has put an older {name} back",
                self.machine.number
            );
        }
    }

    /// When its first certificate expires, if it could get another in the last round.
    pub fn first_avoidable_expiry(&self) -> Option<Timestamp> {
        if self.able_rounds == 0 {
            return None;
        }
        self.expiries.values().copied().min()
    }

    /// Whether it runs, and reaches the CA or the other hosts.
    fn can_get_certificates(&self) -> bool {
        let is_etcd_down = self.machine.site.is_etcd_down();
        let state = self.machine.state();

        let is_running = state.engine.is_some() && !state.is_frozen;
        let reaches_etcd = !state.is_cut_off && !is_etcd_down;
        is_running && (!state.lacks_ca || reaches_etcd)
    }
}
