//! A revision, the attempt at the next one, and what the CA says about when that is due.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Endpoint, Fingerprint, Request, Revision, Timestamp, Wait};

/// A revision: what was requested, from whom, and what came back.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Issued {
    pub revision: Revision,
    pub request: Request,
    pub issuer: String,
    pub directory: String,
    pub serial: String,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    /// By our clock, which may differ from the CA's.
    pub obtained_at: Timestamp,
    /// Of the leaf.
    pub fingerprint: Fingerprint,
    /// RFC 9773, section 4.1.
    pub ari_id: Option<String>,
    /// How many early renewals in a row led to it.
    pub early: u32,
    /// It was imported. The client that got it has already run its hooks and reloaded its services.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopted: bool,
    /// In a fleet, just after the certificate that it replaced, if `not_before` is no later than that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ranks_at: Option<Timestamp>,
}

impl Issued {
    pub fn lifetime(&self) -> Duration {
        self.not_after.since(self.not_before)
    }

    /// When it was issued, by no host's clock.
    pub fn rank(&self) -> Timestamp {
        self.ranks_at.unwrap_or(self.not_before)
    }

    /// A CA may give two certificates the same second, and another CA an earlier one.
    pub fn rank_after<'a>(&mut self, replaced: impl Iterator<Item = &'a Self>) {
        let next = replaced
            .map(|earlier| earlier.rank() + Duration::from_millis(1))
            .max();
        self.ranks_at = next.filter(|next| *next > self.not_before);
    }

    /// Whether it was issued after `other`. All hosts agree on that.
    pub fn follows(&self, other: &Self) -> bool {
        let order = |it: &Self| (it.rank(), it.obtained_at, it.fingerprint);
        self.fingerprint != other.fingerprint && order(self) > order(other)
    }
}

/// The one try at the next revision that is under way.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Attempt {
    /// Its ID. It is random, so that a store that was lost or restored cannot mistake it for another. 0 is a dry run.
    pub number: u64,
    pub revision: Revision,
    pub reason: String,
    pub opened_at: Timestamp,
    pub request: Request,
    pub issuer: String,
    pub directory: String,
    /// `None` for a local issuer.
    pub endpoint: Option<Endpoint>,
    /// Becomes `Issued::early`.
    pub early: u32,
    pub order: Option<OrderRef>,
    /// When the CSR was first sent. A crash can lose this, so only the CA can say that it was not.
    pub finalized_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OrderRef {
    pub url: String,
    /// The account's URL: no other account can read the order.
    pub account: String,
    pub placed_at: Timestamp,
    #[serde(default, skip_serializing_if = "super::order::Links::is_empty")]
    pub links: super::order::Links,
}

/// An answer to a request for renewal information (RFC 9773), or the lack of one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RenewalInfo {
    /// Until when the CA asked not to be asked again.
    pub fresh: Wait,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<Window>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub explanation_url: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Window {
    pub start: Timestamp,
    pub end: Timestamp,
    /// Drawn once for each window.
    pub chosen: Timestamp,
}
