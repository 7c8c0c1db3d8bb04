//! What the CA remembers.

use std::collections::{BTreeMap, BTreeSet};

use super::Directory;
use super::audit::Audit;
use super::authority::Authority;
use crate::model::order::{AuthorizationStatus, OrderStatus};
use crate::model::{Fingerprint, Request, Timestamp};
use crate::pki::{Chain, Leaf};

pub(in crate::simulation) struct CaState {
    pub authority: Authority,
    pub audit: Audit,
    /// Whether the first directory has renewal information. The others have only a CRL.
    pub offers_ari: bool,
    /// Certificates that must never be installed.
    pub wrong: Vec<Fingerprint>,
    pub revoked: BTreeSet<Fingerprint>,
    pub(super) orders: BTreeMap<u64, PlacedOrder>,
    pub(super) down_until: BTreeMap<Directory, Timestamp>,
    /// For each directory and set of names: no new order before then.
    pub(super) limited_until: BTreeMap<String, Timestamp>,
    /// Each certificate with the start of its validity, by its ARI identifier.
    pub(super) issued: BTreeMap<String, (Fingerprint, Timestamp)>,
}

pub(super) struct PlacedOrder {
    pub directory: Directory,
    pub request: Request,
    /// One for each name of the request.
    pub authorizations: Vec<AuthorizationStatus>,
    /// The ACME error type of the first validation that failed.
    pub problem_type: Option<&'static str>,
    pub certificate: Option<SignedCertificate>,
}

pub(super) struct SignedCertificate {
    pub chain: Chain,
    /// Until then, its order is `processing`.
    pub ready_at: Timestamp,
}

impl PlacedOrder {
    pub fn new(directory: Directory, request: &Request) -> Self {
        let pending = AuthorizationStatus::Pending { error: None };
        Self {
            directory,
            request: request.clone(),
            authorizations: vec![pending; request.names.len()],
            problem_type: None,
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
        Self {
            authority: Authority::new(now),
            audit: Audit::default(),
            offers_ari: true,
            wrong: Vec::new(),
            revoked: BTreeSet::new(),
            orders: BTreeMap::new(),
            down_until: BTreeMap::new(),
            limited_until: BTreeMap::new(),
            issued: BTreeMap::new(),
        }
    }

    /// From now on, the CA has renewal information for the certificate.
    pub fn remember(&mut self, leaf: &Leaf) {
        let ari_id = leaf.ari_id.clone().unwrap();
        self.issued
            .insert(ari_id, (leaf.fingerprint, leaf.not_before));
    }

    pub fn end_outages(&mut self) {
        self.down_until.clear();
    }

    /// A client that has lost its store may have forgotten a `Retry-After`.
    pub fn lift_limits(&mut self) {
        self.limited_until.clear();
    }
}
