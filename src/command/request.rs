//! What a command can ask of the owner of the state, and what it gets back. Every request may be sent twice.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use crate::command::changes::Adoption;
use crate::model::order::RevocationReason;
use crate::model::{CertificateName, Timestamp};

/// An empty list of names means all certificates.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// `config_errors` are those that the caller has just found in the main file.
    Status {
        names: Vec<CertificateName>,
        config_errors: Vec<String>,
    },
    History {
        name: CertificateName,
    },
    Files {
        names: Vec<CertificateName>,
    },
    /// The store's contents.
    Export,
    Reload,
    Renew(Renew),
    Deploy {
        names: Vec<CertificateName>,
    },
    /// Makes the deliveries that are owed, and no others.
    Deliver {
        names: Vec<CertificateName>,
    },
    Rollback {
        name: CertificateName,
    },
    Revoke {
        name: CertificateName,
        reason: RevocationReason,
    },
    Remove {
        names: Vec<CertificateName>,
        revoke: bool,
        force: bool,
    },
    Prune {
        dry_run: bool,
    },
    Account {
        issuer: String,
        action: AccountAction,
    },
    Adopt {
        certificates: Vec<Adoption>,
        accounts: Vec<AdoptedAccount>,
    },
    /// Enters paths that a command creates in `files`, each with its owner, and takes others out.
    Register {
        add: Vec<(PathBuf, String)>,
        drop: Vec<PathBuf>,
    },
    /// Writes the files that `attach` is about to name in a web server's config. Here, no names means none.
    PrepareSites {
        names: Vec<CertificateName>,
        stand_ins: Vec<crate::jobs::deliver::sites::StandIn>,
    },
    /// Forgets what could not be cleaned up outside.
    ForgetLeftovers {
        names: Vec<CertificateName>,
    },
    /// Moves another client's account to a key of ours, or `back` to that client's key.
    TransferAccount {
        issuer: String,
        account: AdoptedAccount,
        back: bool,
    },
    RevokeReplaced {
        name: CertificateName,
        revision: crate::model::Revision,
        reason: RevocationReason,
    },
    /// The TXT record for dns-persist-01. Makes the account if there is none.
    AccountRecord {
        issuer: String,
        domain: crate::model::Identifier,
    },
    RollbackTo {
        name: CertificateName,
        revision: crate::model::Revision,
    },
    /// Forgets a `--force` that is not met.
    Cancel {
        names: Vec<CertificateName>,
    },
    Pause {
        names: Vec<CertificateName>,
        span: Option<std::time::Duration>,
    },
    Resume {
        names: Vec<CertificateName>,
    },
    Tlsa {
        name: CertificateName,
    },
    /// The latest events of all certificates.
    HostHistory,
    /// Makes the daemon send a test alert, from inside its sandbox.
    AlertTest,
    /// The next few entries of `Export`, after this key. The answer is empty at the end.
    ExportPage {
        after: String,
    },
}

impl Request {
    /// Whether its pass must cause no order.
    pub fn only_delivers(&self) -> bool {
        matches!(
            self,
            Self::Deploy { .. }
                | Self::Deliver { .. }
                | Self::Rollback { .. }
                | Self::ForgetLeftovers { .. }
                | Self::PrepareSites { .. }
                | Self::Tlsa { .. }
                | Self::Resume { .. }
        ) || self.interrupts_orders()
    }

    /// Whether it needs the fleet to hear of it, or to be heard. No other waits for etcd.
    pub fn concerns_fleet(&self) -> bool {
        match self {
            Self::Remove { revoke, .. } => *revoke,
            Self::Prune { .. } | Self::Register { .. } | Self::Adopt { .. } => false,
            other => matches!(other, Self::Cancel { .. }) || !other.only_delivers(),
        }
    }

    pub fn interrupts_orders(&self) -> bool {
        matches!(
            self,
            Self::Rollback { .. }
                | Self::RollbackTo { .. }
                | Self::Cancel { .. }
                | Self::Pause { .. }
        )
    }

    /// Whether it is answered at once, beside whatever else is going on.
    pub fn only_reads(&self) -> bool {
        matches!(
            self,
            Self::Status { .. }
                | Self::History { .. }
                | Self::Files { .. }
                | Self::Export
                | Self::ExportPage { .. }
                | Self::AlertTest
                | Self::HostHistory
        )
    }

    pub fn is_dry_run(&self) -> bool {
        matches!(self, Self::Renew(renew) if renew.dry_run)
    }

    /// Whether the health of its certificates decides its exit code.
    pub fn is_judged_by_health(&self) -> bool {
        let delivers = matches!(
            self,
            Self::Renew(_)
                | Self::Deploy { .. }
                | Self::Rollback { .. }
                | Self::RollbackTo { .. }
                | Self::Revoke { .. }
        );
        delivers && !self.is_dry_run()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Renew {
    pub names: Vec<CertificateName>,
    pub force: bool,
    pub ignore_budget: bool,
    pub dry_run: bool,
    /// With `force`: do not reuse the key.
    pub new_key: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AccountAction {
    Show,
    RotateKey,
    Deactivate,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AdoptedAccount {
    pub directory: String,
    pub url: String,
    pub key_pem: String,
}

/// A request with what makes it safe to send again.
#[derive(Clone, Serialize, Deserialize)]
pub struct Asked {
    pub request: Request,
    /// When the command started. What was done since then counts as done for it.
    pub at: Timestamp,
    /// An earlier owner of the state took it, and ended without an answer.
    pub again: bool,
}
