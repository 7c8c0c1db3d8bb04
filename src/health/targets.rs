//! What `status` lists of each target.

use serde::{Deserialize, Serialize};

use crate::model::{Record, Sha256, TargetId, Timestamp, rfc3339};
use crate::plan::delivery::{Evidence, Holding};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TargetHealth {
    pub name: String,
    /// Of the certificate that it holds, if that is known.
    pub fingerprint: Option<Sha256>,
    /// `None` if it holds nothing, or only a placeholder.
    #[serde(with = "rfc3339")]
    pub not_after: Option<Timestamp>,
    pub evidence: Evidence,
    #[serde(with = "rfc3339")]
    pub checked_at: Option<Timestamp>,
}

pub(super) fn list(record: &Record, holdings: &[Holding<'_>]) -> Vec<TargetHealth> {
    let mut targets = Vec::with_capacity(holdings.len());
    for holding in holdings {
        for name in names(record, holding.target) {
            targets.push(TargetHealth {
                name,
                fingerprint: holding.certificate.map(|leaf| leaf.sha256),
                not_after: holding.not_after,
                evidence: holding.evidence,
                checked_at: holding.checked_at,
            });
        }
    }
    targets
}

/// A service's listeners are listed by their addresses. A hook's command may hold a secret.
pub(super) fn names(record: &Record, target: &TargetId) -> Vec<String> {
    let name = match target {
        TargetId::Files => "folder".into(),
        TargetId::Output(path) => format!("output {}", path.display()),
        TargetId::Hook(_) => "deploy hook".into(),
        TargetId::Service(name) => format!("service {name}"),
        TargetId::Verify(address) => address.clone(),
        TargetId::Listeners(_) => {
            let delivery = record.deliveries.get(target);
            return delivery.map_or_else(Vec::new, |delivery| delivery.addresses.clone());
        }
    };
    vec![name]
}
