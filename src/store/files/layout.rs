//! The state directory, a certificate's folder, and the names in them.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::model::{CertificateName, Fingerprint, Revision};
use crate::os::file;
use crate::os::file::{At, FileError};

// In the state directory.
pub(super) const ACCOUNTS: &str = "accounts";
pub(super) const ALERTS: &str = "alerts.json";
pub(super) const CA: &str = "ca";
pub(super) const CERTS: &str = "certs";
pub(super) const CREATED: &str = "created.json";
pub(super) const FORMAT_FILE: &str = "format";
pub(super) const LOCK: &str = "lock";
pub(super) const REVOCATIONS: &str = "revocations.json";
/// How the name of a request for a revocation begins.
pub(super) const REVOKING: &str = "revoking-";
pub(super) const SOCKET: &str = "control.sock";
pub(super) const STORE: &str = "store";

// In a certificate's folder.
pub(super) const ADOPTED: &str = "adopted";
/// Only format 1 wrote it.
pub(super) const COMPROMISED: &str = "compromised.json";
pub(super) const CURRENT: &str = "current";
pub(super) const LEDGER: &str = "ledger.json";
/// The revision that an attempt is making.
pub(super) const NEXT: &str = ".next";
pub(super) const NEXT_KEY: &str = "next-key.pem";
/// A placeholder while it is being written.
pub(super) const NEXT_PLACEHOLDER: &str = ".placeholder";

// In a revision's folder.
pub(super) const CERT: &str = "cert.pem";
pub(super) const CHAIN: &str = "chain.pem";
pub(super) const FULLCHAIN: &str = "fullchain.pem";
pub(super) const KEY: &str = "privkey.pem";
pub(super) const META: &str = "meta.json";
pub(super) const ORDER: &str = "order.json";

/// What servers read. A certificate's folder has a link to each, through `current`.
pub(super) const LINKED: [&str; 4] = [CERT, CHAIN, FULLCHAIN, KEY];

/// The current revision and two to roll back to.
pub(super) const KEPT_REVISIONS: usize = 3;

/// No file of ours comes near this, except the snapshot and the registry.
pub(super) const FILE_LIMIT: u64 = 4 << 20;

#[derive(Clone, Debug)]
pub struct StateDir(Arc<Path>);

/// One certificate's folder, `certs/NAME`.
#[derive(Clone, Debug)]
pub struct Folder(PathBuf);

impl StateDir {
    pub fn new(path: &Path) -> Self {
        Self(path.into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn certs(&self) -> PathBuf {
        self.0.join(CERTS)
    }

    pub fn folder(&self, name: &CertificateName) -> Folder {
        Folder(self.certs().join(name.as_str()))
    }

    pub fn store(&self) -> PathBuf {
        self.0.join(STORE)
    }

    pub fn socket(&self) -> PathBuf {
        self.0.join(SOCKET)
    }

    /// Holds the names for a service's command while it runs.
    pub fn list_file(&self, service: &str) -> PathBuf {
        self.0.join(format!(".reload-{}", Fingerprint::of(service)))
    }

    /// Whether an engine has ever run here.
    pub fn exists(&self) -> bool {
        self.0.join(FORMAT_FILE).exists() || self.certs().exists()
    }

    /// The certificates that have a folder.
    pub fn folders(&self) -> Result<Vec<CertificateName>, FileError> {
        let certs = self.certs();
        let Some(entries) = file::if_present(fs::read_dir(&certs).at("list", &certs))? else {
            return Ok(Vec::new());
        };

        let names = entries
            .flatten()
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        Ok(names.collect())
    }
}

impl Folder {
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The state that it belongs to.
    pub(super) fn state(&self) -> StateDir {
        StateDir::new(self.0.ancestors().nth(2).unwrap_or(&self.0))
    }

    pub(super) fn revision(&self, revision: Revision) -> PathBuf {
        self.0.join(revision.to_string())
    }

    pub(super) fn next(&self) -> PathBuf {
        self.0.join(NEXT)
    }

    pub(super) fn adopted(&self) -> PathBuf {
        self.0.join(ADOPTED)
    }

    pub(super) fn ledger_file(&self) -> PathBuf {
        self.0.join(LEDGER)
    }
}
