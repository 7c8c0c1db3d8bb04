//! What the store keeps in memory, which is all but the histories.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::watch;

use super::StoreError;
use crate::model::{CertificateName, Command, Fingerprint, Limits, Record, Revocations};

#[derive(Default)]
pub struct Cache {
    pub records: HashMap<CertificateName, Arc<Record>>,
    /// Records whose last write failed, and may or may not have happened.
    pub uncertain: HashSet<CertificateName>,
    /// The certificate that has entered each output.
    pub owners: HashMap<PathBuf, CertificateName>,
    /// The certificates whose current revision each leaf is: more than one after a rename.
    pub holders: HashMap<Fingerprint, Vec<CertificateName>>,
    pub limits: Arc<Limits>,
    pub revocations: watch::Sender<Arc<Revocations>>,
    pub pending_commands: Vec<Command>,
    /// The generation of the database that is known to hold all of this.
    pub filled: Option<u64>,
    /// Why the last write failed, until one has been flushed.
    pub write_error: Option<StoreError>,
    pub changes: watch::Sender<()>,
}

impl Cache {
    /// Takes what the database is now known to hold for a certificate.
    pub fn set(&mut self, name: &CertificateName, record: Option<Arc<Record>>) {
        self.remove(name);
        if let Some(record) = record {
            self.insert(name.clone(), record);
        }

        self.uncertain.remove(name);
        self.changes.send_replace(());
    }

    pub fn insert(&mut self, name: CertificateName, record: Arc<Record>) {
        for path in record.owned.outputs.keys() {
            self.owners.insert(path.clone(), name.clone());
        }
        if let Some(current) = &record.current {
            let holders = self.holders.entry(current.fingerprint).or_default();
            holders.reserve_exact(1);
            holders.push(name.clone());
        }
        self.records.insert(name, record);
    }

    fn remove(&mut self, name: &CertificateName) {
        let Some(record) = self.records.remove(name) else {
            return;
        };
        for path in record.owned.outputs.keys() {
            // During a hand-over, the path may be its successor's already.
            if self.owners.get(path) == Some(name) {
                self.owners.remove(path);
            }
        }

        if let Some(current) = &record.current
            && let Some(holders) = self.holders.get_mut(&current.fingerprint)
        {
            holders.retain(|holder| holder != name);
            if holders.is_empty() {
                self.holders.remove(&current.fingerprint);
            }
        }
    }
}
