//! What the hosts of a fleet tell each other about one certificate. A change to `Document` is a change of the
//! fleet's format.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::extras::OmittedName;
use super::{
    Attempt, Fingerprint, Identifier, IssuanceFailure, Issued, OrderRef, RenewalInfo, Request,
    Timestamp,
};

/// How many closed attempts and revoked certificates a document remembers.
const REMEMBERED: usize = 16;

/// One certificate as it is declared. It holds private keys, so it has no `Debug`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Document {
    /// Rises with each new `current`.
    pub generation: u64,
    pub current: Option<Pair>,
    /// It is for the certificate after `current`, and ends when that changes.
    pub attempt: Option<SharedAttempt>,
    /// The last attempts that have ended, so that a host which slept through that does not bring one back.
    pub closed: Vec<u64>,
    /// Only trouble with the names. A host's own trouble stays with it.
    pub failure: Option<IssuanceFailure>,
    pub forced: Option<Force>,
    /// The last forced renewal that was met or cancelled.
    pub last_force: Option<Timestamp>,
    #[serde(rename = "advice")]
    pub renewal_info: Option<RenewalInfo>,
    #[serde(rename = "left_out")]
    pub omitted: BTreeMap<Identifier, OmittedName>,
    pub revoked: Vec<Fingerprint>,
    /// By the fingerprints of their public halves.
    pub compromised: BTreeSet<Fingerprint>,
    /// What a newer release has added survives our changes.
    #[serde(flatten)]
    pub unknown: BTreeMap<String, serde_json::Value>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    /// Its revision means nothing: each host counts its own.
    pub issued: Issued,
    pub chain: String,
    /// `None` with a `csr_file`.
    pub key: Option<String>,
}

/// An `Attempt` without what is one host's own: the revision, and the paths and proxy of its endpoint.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SharedAttempt {
    pub number: u64,
    /// The host that last worked on it.
    pub host: String,
    pub reason: String,
    pub opened_at: Timestamp,
    pub request: Request,
    pub directory: String,
    pub early: u32,
    pub is_forced: bool,
    pub key: Option<String>,
    pub order: Option<OrderRef>,
    pub finalized_at: Option<Timestamp>,
    pub records: Vec<TxtRecord>,
    /// The names of its claim.
    pub claim: Fingerprint,
    /// Rises with each write, so that none is left out for changing nothing: each must prove the claim.
    pub writes: u32,
}

/// A record that whoever finishes the order has to delete.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct TxtRecord {
    /// The name of the `[dns]` section that published it.
    pub section: String,
    pub fqdn: String,
    pub zone: Option<String>,
    pub value: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Force {
    /// It also tells one from another.
    pub at: Timestamp,
    pub wants_new_key: bool,
}

/// How far an attempt has got. Of two, the one that is further along is the one to finish.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    #[default]
    Begun,
    Placed,
    Finalized,
}

/// The document as a record last followed it, which tells a change on this host from one in the fleet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Followed {
    pub attempt: Option<Begun>,
    pub forced: Option<Timestamp>,
    pub failure: Option<Fingerprint>,
    #[serde(rename = "advice")]
    pub renewal_info: Option<Fingerprint>,
    #[serde(rename = "left_out")]
    pub omitted: Option<Fingerprint>,
    pub compromised: usize,
    /// A certificate of the fleet's that failed the checks here.
    pub refused: Option<Fingerprint>,
}

/// The fleet's open attempt.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Begun {
    pub number: u64,
    pub host: String,
    pub opened_at: Timestamp,
}

/// How long before a certificate's end a host without etcd may order for itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AloneBefore {
    #[default]
    ByLifetime,
    Span(Duration),
    Never,
}

impl Document {
    pub fn issued(&self) -> Option<&Issued> {
        self.current.as_ref().map(|pair| &pair.issued)
    }

    pub fn stage(&self) -> Stage {
        self.attempt
            .as_ref()
            .map(SharedAttempt::stage)
            .unwrap_or_default()
    }

    pub fn has_attempt(&self, number: u64) -> bool {
        self.attempt
            .as_ref()
            .is_some_and(|attempt| attempt.number == number)
    }

    /// Takes a later certificate, which meets every wish for one. An earlier one is never put back.
    pub fn advance_to(&mut self, pair: &Pair) {
        if self
            .issued()
            .is_none_or(|current| pair.issued.follows(current))
        {
            self.generation = self.generation.saturating_add(1);
            (self.current, self.failure, self.renewal_info) = (Some(pair.clone()), None, None);
            self.close_attempt();
            self.end_force();
        }
    }

    pub fn close_attempt(&mut self) {
        if let Some(attempt) = self.attempt.take() {
            remember(&mut self.closed, attempt.number);
        }
    }

    pub fn end_force(&mut self) {
        self.last_force = self.forced.take().map(|force| force.at).or(self.last_force);
    }

    pub fn revoke(&mut self, certificate: Fingerprint) {
        remember(&mut self.revoked, certificate);
    }

    /// Whether an attempt that a host knows of should take the place of the document's.
    pub fn lacks_attempt(&self, number: u64, stage: Stage) -> bool {
        stage > self.stage() && !self.closed.contains(&number)
    }

    /// Takes back what a wipe or an old snapshot has lost of `known`. An outdated `known` changes nothing.
    pub fn recover(&mut self, known: &Self) {
        if let Some(pair) = &known.current {
            self.advance_to(pair);
        }
        self.compromised.extend(&known.compromised);
        if self.issued().map(|it| it.fingerprint) != known.issued().map(|it| it.fingerprint) {
            return;
        }
        self.generation = self.generation.max(known.generation);
        known
            .issued()
            .filter(|it| known.revoked.contains(&it.fingerprint))
            .inspect(|it| self.revoke(it.fingerprint));
        if self
            .attempt
            .as_ref()
            .is_some_and(|attempt| known.closed.contains(&attempt.number))
        {
            self.close_attempt();
        }
        if let Some(attempt) = known
            .attempt
            .as_ref()
            .filter(|it| self.lacks_attempt(it.number, it.stage()))
        {
            self.attempt = Some(attempt.clone());
        }
        self.forced = self.forced.or(known
            .forced
            .filter(|force| Some(force.at) != self.last_force));
        self.failure = self.failure.take().or(known.failure.clone());
        self.renewal_info = self.renewal_info.take().or(known.renewal_info.clone());
        if self.omitted.is_empty() {
            self.omitted.clone_from(&known.omitted);
        }
    }
}

impl SharedAttempt {
    pub fn stage(&self) -> Stage {
        Stage::of(self.order.as_ref(), self.finalized_at)
    }
}

impl Attempt {
    pub fn stage(&self) -> Stage {
        Stage::of(self.order.as_ref(), self.finalized_at)
    }
}

impl Stage {
    fn of(order: Option<&OrderRef>, finalized_at: Option<Timestamp>) -> Self {
        match (order, finalized_at) {
            (None, _) => Self::Begun,
            (Some(_), None) => Self::Placed,
            (Some(_), Some(_)) => Self::Finalized,
        }
    }
}

fn remember<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
        list.drain(..list.len().saturating_sub(REMEMBERED));
    }
}
