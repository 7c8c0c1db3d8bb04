//! What the CA remembers, with its own count of what it has issued.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::order::AuthorizationStatus;
use crate::model::{Fingerprint, Request, Timestamp};
use crate::pki::{Chain, Leaf, Root};

pub(super) struct CaState {
    pub root: Root,
    pub orders: BTreeMap<u64, Placed>,
    pub placed: u64,
    pub down_until: Timestamp,
    /// For each certificate: no new order before then.
    pub limited_until: BTreeMap<String, Timestamp>,
    /// For each certificate: what was issued, and is not on disk yet.
    pub unclaimed: BTreeMap<String, Unclaimed>,
    /// For each certificate: the last order that may be given up, because of an edit or a rollback.
    excused_up_to: BTreeMap<String, u64>,
    /// For each certificate: the last order that a `--force` may give up while the CA is slow with it.
    forced_up_to: BTreeMap<String, u64>,
    /// Those with a rollback under way.
    pub excused: Vec<&'static str>,
    /// Certificates that must never be installed.
    pub wrong: Vec<Fingerprint>,
    /// The start of each certificate's validity, by its ARI identifier.
    pub starts: BTreeMap<String, Timestamp>,
}

pub(super) struct Unclaimed {
    pub order: u64,
    pub leaf: Leaf,
    pub is_slow: bool,
}

pub(super) struct Placed {
    pub request: Request,
    pub authorizations: Vec<AuthorizationStatus>,
    /// With the time when it is ready.
    pub issued: Option<(Timestamp, Chain)>,
}

impl CaState {
    pub fn new(now: Timestamp) -> Self {
        let root =
            Root::generate("simulation", now, Duration::from_secs(100 * 365 * 86_400)).unwrap();
        let (orders, limited_until, unclaimed, excused_up_to, excused, wrong, starts) =
            Default::default();
        Self {
            root,
            orders,
            placed: 0,
            down_until: now,
            limited_until,
            unclaimed,
            excused_up_to,
            forced_up_to: BTreeMap::new(),
            excused,
            wrong,
            starts,
        }
    }

    pub fn excuse(&mut self, name: &str) {
        self.excused_up_to.insert(name.to_owned(), self.placed);
    }

    pub fn force(&mut self, name: &str) {
        self.forced_up_to.insert(name.to_owned(), self.placed);
    }

    pub fn claim(&mut self, name: &str, fingerprint: Fingerprint) {
        self.unclaimed
            .retain(|of, unclaimed| of != name || unclaimed.leaf.fingerprint != fingerprint);
    }

    /// Whether an earlier certificate for the same names could still be used in the place of this one.
    pub fn is_second(&self, name: &str, leaf: &Leaf, now: Timestamp) -> bool {
        let is_excused =
            |order| self.excused.contains(&name) || Some(&order) <= self.excused_up_to.get(name);
        let is_usable = |it: &Unclaimed| {
            let is_given_up = it.is_slow && Some(&it.order) <= self.forced_up_to.get(name);
            it.leaf.names == leaf.names && it.leaf.not_after > now && !is_given_up
        };
        self.unclaimed
            .get(name)
            .is_some_and(|earlier| is_usable(earlier) && !is_excused(earlier.order))
    }

    /// A client that has lost its store may have forgotten a `Retry-After`.
    pub fn lift_limits(&mut self) {
        self.limited_until.clear();
    }
}
