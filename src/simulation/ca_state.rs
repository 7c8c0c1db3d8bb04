//! What the CA remembers, with its own count of what it has issued.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::order::{AuthorizationStatus, OrderStatus};
use crate::model::{Fingerprint, Request, Timestamp};
use crate::pki::{Chain, Leaf, Root};

pub(super) struct CaState {
    pub root: Root,
    pub orders: BTreeMap<u64, PlacedOrder>,
    /// The ID of the last order.
    pub placed: u64,
    pub down_until: Timestamp,
    /// For each certificate: no new order before then.
    pub limited_until: BTreeMap<String, Timestamp>,
    /// For each certificate: what was issued, and is not on disk yet.
    pub unclaimed: BTreeMap<String, Unclaimed>,
    /// For each certificate: the last order that an edit or a rollback may give up.
    excused_up_to: BTreeMap<String, u64>,
    /// For each certificate: the last order that a `--force` may give up while the CA is slow.
    forced_up_to: BTreeMap<String, u64>,
    /// The certificates with a rollback under way.
    pub excused: Vec<&'static str>,
    /// Certificates that must never be installed.
    pub wrong: Vec<Fingerprint>,
    /// The start of each certificate's validity, by its ARI identifier.
    pub starts: BTreeMap<String, Timestamp>,
}

/// A certificate that was issued, and is not on disk yet.
pub(super) struct Unclaimed {
    pub order: u64,
    pub leaf: Leaf,
    pub is_slow: bool,
}

pub(super) struct PlacedOrder {
    pub request: Request,
    /// One for each name of the request.
    pub authorizations: Vec<AuthorizationStatus>,
    pub certificate: Option<SignedCertificate>,
}

pub(super) struct SignedCertificate {
    pub chain: Chain,
    /// Until then, its order is `processing`.
    pub ready_at: Timestamp,
}

impl PlacedOrder {
    pub fn new(request: &Request) -> Self {
        let pending = AuthorizationStatus::Pending { error: None };
        Self {
            request: request.clone(),
            authorizations: vec![pending; request.names.len()],
            certificate: None,
        }
    }

    pub fn status(&self, now: Timestamp) -> OrderStatus {
        let is_dead = |status: &AuthorizationStatus| {
            matches!(
                status,
                AuthorizationStatus::Failed(_) | AuthorizationStatus::Unusable
            )
        };
        let is_valid = |status: &AuthorizationStatus| *status == AuthorizationStatus::Valid;

        match &self.certificate {
            Some(certificate) if certificate.ready_at <= now => OrderStatus::Valid,
            Some(_) => OrderStatus::Processing,
            None if self.authorizations.iter().any(is_dead) => OrderStatus::Invalid,
            None if self.authorizations.iter().all(is_valid) => OrderStatus::Ready,
            None => OrderStatus::Pending,
        }
    }
}

impl CaState {
    pub fn new(now: Timestamp) -> Self {
        let century = Duration::from_secs(100 * 365 * 86_400);
        Self {
            root: Root::generate("simulation", now, century).unwrap(),
            orders: BTreeMap::new(),
            placed: 0,
            down_until: now,
            limited_until: BTreeMap::new(),
            unclaimed: BTreeMap::new(),
            excused_up_to: BTreeMap::new(),
            forced_up_to: BTreeMap::new(),
            excused: Vec::new(),
            wrong: Vec::new(),
            starts: BTreeMap::new(),
        }
    }

    /// Allows the orders so far to be given up.
    pub fn excuse(&mut self, name: &str) {
        self.excused_up_to.insert(name.to_owned(), self.placed);
    }

    /// Allows the slow ones among the orders so far to be given up.
    pub fn force(&mut self, name: &str) {
        self.forced_up_to.insert(name.to_owned(), self.placed);
    }

    /// Notes that the certificate has reached the disk.
    pub fn claim(&mut self, name: &str, fingerprint: Fingerprint) {
        self.unclaimed
            .retain(|of, unclaimed| of != name || unclaimed.leaf.fingerprint != fingerprint);
    }

    /// Whether an earlier certificate for the same names could still be used in this one's place.
    pub fn is_second(&self, name: &str, leaf: &Leaf, now: Timestamp) -> bool {
        let Some(earlier) = self.unclaimed.get(name) else {
            return false;
        };

        let is_covered_by = |last_orders: &BTreeMap<String, u64>| {
            last_orders
                .get(name)
                .is_some_and(|last| earlier.order <= *last)
        };
        let may_be_given_up = self.excused.contains(&name)
            || is_covered_by(&self.excused_up_to)
            || (earlier.is_slow && is_covered_by(&self.forced_up_to));

        earlier.leaf.names == leaf.names && earlier.leaf.not_after > now && !may_be_given_up
    }

    /// A client that has lost its store may have forgotten a `Retry-After`.
    pub fn lift_limits(&mut self) {
        self.limited_until.clear();
    }
}
