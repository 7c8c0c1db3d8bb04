//! Configs and records for the tests of these rules.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::config;
use crate::config::{Certificate, Config};
use crate::model::{Delivery, Fingerprint, Issued, Record, Revision, TargetId, Timestamp};
use crate::plan::Declaration;

pub const DAY: Duration = Duration::from_secs(86_400);

pub fn now() -> Timestamp {
    Timestamp::from_seconds(1_800_000_000)
}

/// These sections, with a local issuer and the service `reloaded`.
pub fn config(sections: &str) -> Config {
    let text =
        format!("[issuer.local]\nkind = 'local'\n[service.reloaded]\nunit = 'a'\n{sections}");
    config::parse(&text, Path::new("/etc")).unwrap()
}

pub struct Declared {
    pub certificate: Arc<Certificate>,
    pub declaration: Declaration,
}

/// A certificate for `web.test`, with these further keys.
pub fn declared(keys: &str) -> Declared {
    let config = config(&format!("[certificate.web]\nnames = 'web.test'\n{keys}"));
    let certificate = config.certificates.values().next().unwrap().clone();
    Declared {
        declaration: Declaration::of(&certificate, &config),
        certificate,
    }
}

/// A revision as it is declared, with 30 days left.
pub fn issued(declaration: &Declaration, revision: u64) -> Issued {
    let source = &declaration.sources[0];
    Issued {
        revision: Revision(revision),
        request: source.request.clone(),
        issuer: source.issuer.clone(),
        directory: source.directory.clone(),
        serial: "01".into(),
        not_before: now(),
        not_after: now() + 30 * DAY,
        obtained_at: now(),
        fingerprint: Fingerprint::of(revision.to_be_bytes()),
        ari_id: None,
        early: 0,
        adopted: false,
        ranks_at: None,
    }
}

/// A record whose revision is installed.
pub fn installed(declaration: &Declaration, revision: u64) -> Record {
    let mut record = Record::default();
    record.advance_to(issued(declaration, revision), Timestamp::default());
    record.deliveries.insert(TargetId::Files, delivered());
    record
}

pub fn delivered() -> Delivery {
    Delivery {
        done: Some(Fingerprint::of("delivered")),
        ..Delivery::default()
    }
}
