//! Who issues.

use std::path::PathBuf;
use std::time::Duration;

use crate::config::well_known;
use crate::model::{Endpoint, Secret};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Issuer {
    /// Safe as a path component.
    pub name: String,
    pub kind: IssuerKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum IssuerKind {
    Acme(Box<AcmeIssuer>),
    Local(LocalIssuer),
    /// Somebody else issues.
    Files,
}

impl Issuer {
    /// What identifies it in stored records: the directory URL, or `local:NAME`.
    pub fn directory(&self) -> String {
        match &self.kind {
            IssuerKind::Acme(acme) => acme.endpoint.directory.clone(),
            IssuerKind::Local(_) => format!("local:{}", self.name),
            IssuerKind::Files => format!("files:{}", self.name),
        }
    }

    /// Whether it is the test CA of a well-known one, whose certificates no client trusts.
    pub fn is_staging(&self) -> bool {
        well_known::is_staging(&self.name, &self.directory())
    }

    pub fn acme(&self) -> Option<&AcmeIssuer> {
        match &self.kind {
            IssuerKind::Acme(acme) => Some(acme),
            IssuerKind::Local(_) | IssuerKind::Files => None,
        }
    }

    pub fn is_local(&self) -> bool {
        matches!(self.kind, IssuerKind::Local(_))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AcmeIssuer {
    pub endpoint: Endpoint,
    pub staging_directory: Option<String>,
    /// URLs, such as `mailto:ops@example.org`.
    pub contact: Vec<String>,
    pub eab: Option<Eab>,
    pub staging_eab: Option<Eab>,
    pub root_file: Option<PathBuf>,
    pub profile: Option<String>,
    pub preferred_chain: Option<String>,
    #[deprecated(note = "use `concurrency_v2`")]
    pub concurrency: usize,
    pub concurrency_v2: Concurrency,
    /// `None` is no limit.
    pub requests_per_second: Option<u32>,
    /// The CA's limit for one name.
    pub failed_validations_per_hour: u32,
}

/// How many orders an issuer gets at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Concurrency {
    /// The operator's number, or the pace of a well-known CA.
    Fixed(usize),
    /// Nobody has said what the CA can take: it gets many, and fewer once it refuses some.
    Adaptive,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Eab {
    pub key_id: String,
    /// Base64url, as CAs hand it out.
    pub hmac_key: Secret,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LocalIssuer {
    pub validity: Duration,
    pub root: LocalRoot,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LocalRoot {
    /// Made by certkeeper, and rolled over before it ends.
    Own { validity: Duration },
    Given {
        cert_file: PathBuf,
        key_file: PathBuf,
    },
}
