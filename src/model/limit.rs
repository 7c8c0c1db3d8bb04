//! What a CA has refused for a while, and how much of its known limits is used.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{CertificateName, Fingerprint, Identifier, Request, Timestamp, Wait};

pub type Limits = BTreeMap<LimitKey, Limit>;

/// What a limit applies to, at one CA.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct LimitKey(pub String);

impl LimitKey {
    /// Every request.
    pub fn everything(directory: &str) -> Self {
        Self(format!("{directory} everything"))
    }

    pub fn new_orders(directory: &str) -> Self {
        Self(format!("{directory} new-orders"))
    }

    /// New orders for one set of names.
    pub fn name_set(directory: &str, request: &Request) -> Self {
        let names = Fingerprint::of_parts(request.name_set().into_iter().map(ToString::to_string));
        Self(format!("{directory} name-set {names}"))
    }

    /// New orders with one optional name.
    pub fn optional_name(directory: &str, name: &Identifier) -> Self {
        Self(format!("{directory} optional-name {name}"))
    }

    /// The part of this limit that spares renewals.
    pub fn of_first_orders(&self) -> Self {
        Self(format!("{} first", self.0))
    }

    /// The part of this limit that spares renewals inside the CA's window.
    pub fn outside_window(&self) -> Self {
        Self(format!("{} outside-window", self.0))
    }

    /// The requests that continue a certificate's order.
    pub fn order_of(directory: &str, certificate: &CertificateName) -> Self {
        Self(format!("{directory} order-of {certificate}"))
    }

    /// The validations of one name.
    pub fn validations(directory: &str, name: &str) -> Self {
        Self(format!("{directory} validations {name}"))
    }

    /// Orders for certificates whose last order failed too.
    pub fn repeats(directory: &str) -> Self {
        Self(format!("{directory} repeats"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    /// The CA has asked to wait.
    #[serde(rename = "hold")]
    RetryAfter(RetryAfter),
    /// The times of the last hour's failed validations, oldest first.
    Failures(Vec<Timestamp>),
    /// The orders that failing certificates have wasted. Each one moves `until` further out.
    #[serde(rename = "debt")]
    WastedOrders(Wait),
}

impl Limit {
    /// CAs count failed validations by the hour.
    pub const FAILURES_COUNT_FOR: Duration = Duration::from_secs(3600);

    /// Whether it no longer limits anything.
    pub fn is_spent(&self, now: Timestamp) -> bool {
        match self {
            Self::RetryAfter(RetryAfter { wait, .. }) | Self::WastedOrders(wait) => {
                wait.until <= now
            }
            Self::Failures(times) => times.iter().all(|at| *at + Self::FAILURES_COUNT_FOR <= now),
        }
    }
}

/// The `Retry-After` of a refusal.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RetryAfter {
    pub wait: Wait,
    pub reason: String,
}
