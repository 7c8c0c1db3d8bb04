//! What must hold of the records and the files after every change of the store.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tokio::task::JoinSet;

use super::operator::{NAMES, WITH_TLSA, certificate_folder};
use super::services::value;
use super::world::{Facts, World};
use crate::engine::Handle;
use crate::model::{Fingerprint, Record, Revision};
use crate::os::sync::locked;
use crate::pki::{Chain, Key, is_placeholder};
use crate::store::db::Store;

/// Where the link `current` points while a certificate has only its placeholder.
const PLACEHOLDER_FOLDER: &str = "0";

#[derive(Clone)]
pub(super) struct Invariants {
    world: World,
    certificates: Arc<Mutex<[WatchedCertificate; NAMES.len()]>>,
}

/// One certificate, with what earlier checks saw of it.
struct WatchedCertificate {
    name: &'static str,
    folder: PathBuf,
    /// The counter in this run of the process. An old store may begin the next run with a lower
    /// one, until the files are read.
    counter: Revision,
    /// What each revision number was used for.
    revisions: BTreeMap<Revision, Fingerprint>,
    /// Where the link `current` pointed.
    current_link: Option<PathBuf>,
    /// The TLSA digest of its first real key, which needs no announcement.
    first_key: Option<String>,
}

impl Invariants {
    pub fn new(world: World, folder: &Path) -> Self {
        let certificates = NAMES.map(|name| WatchedCertificate::new(name, folder));
        Self {
            world,
            certificates: Arc::new(Mutex::new(certificates)),
        }
    }

    /// Checks after every change of this engine's store, until the result is dropped.
    pub fn watch(&self, handle: &Handle) -> JoinSet<()> {
        for certificate in locked(&self.certificates).iter_mut() {
            certificate.counter = Revision::PLACEHOLDER;
        }

        let mut watcher = JoinSet::new();
        watcher.spawn(self.clone().check_each_change(handle.clone()));
        watcher
    }

    async fn check_each_change(self, handle: Handle) {
        let store = &handle.shared().cx.store;
        let mut changes = store.changes();
        loop {
            self.check(store);
            let _ = changes.changed().await;
        }
    }

    fn check(&self, store: &Store) {
        let mut certificates = locked(&self.certificates);
        let mut owned_values = BTreeSet::new();
        for certificate in certificates.iter_mut() {
            let record = store.record(&certificate.name.parse().unwrap());
            for published in &record.owned.published {
                owned_values.insert(value(&published.response).to_owned());
            }

            let mut facts = self.world.facts();
            certificate.check_record(&record, &mut facts);
            certificate.check_files(&mut facts);
        }

        // After a restart with a lost store, only `ledger.json` knows who owns a TXT record.
        let mut facts = self.world.facts();
        for value in &facts.services.zone - &owned_values {
            let is_owned = certificates
                .iter()
                .any(|certificate| certificate.ledger_has(&value));
            facts.require(is_owned, || format!("the TXT record {value} has no owner"));
        }
    }
}

impl WatchedCertificate {
    fn new(name: &'static str, host_folder: &Path) -> Self {
        Self {
            name,
            folder: certificate_folder(host_folder, name),
            counter: Revision::PLACEHOLDER,
            revisions: BTreeMap::new(),
            current_link: None,
            first_key: None,
        }
    }

    fn check_record(&mut self, record: &Record, facts: &mut Facts) {
        let name = self.name;
        facts.require(record.counter >= self.counter, || {
            format!("the counter of {name} fell")
        });
        self.counter = record.counter;

        facts.require(!has_stray_attempt(record), || {
            format!("{name} has an attempt that is not for the next revision")
        });
        facts.require(record.reissue_reason.is_none(), || {
            format!("{name} has lost a key")
        });

        let Some(current) = &record.current else {
            return;
        };
        let revision = current.revision;
        let fingerprint = current.fingerprint;

        let first_use = *self.revisions.entry(revision).or_insert(fingerprint);
        facts.require(first_use == fingerprint, || {
            format!("revision {revision} of {name} was used twice")
        });

        let is_wrong = facts.ca.wrong.contains(&fingerprint);
        facts.require(!is_wrong, || format!("{name} took a wrong certificate"));
        facts.ca.claim(name, fingerprint);
    }

    /// Checks the files whenever another revision has been installed.
    fn check_files(&mut self, facts: &mut Facts) {
        let name = self.name;
        let link = fs::read_link(self.folder.join("current")).ok();
        if link == self.current_link {
            return;
        }

        facts.require(self.has_matching_key(), || {
            format!("the current files of {name} are no pair")
        });

        let is_placeholder = link.as_deref() == Some(Path::new(PLACEHOLDER_FOLDER));
        facts.require(!is_placeholder || self.current_link.is_none(), || {
            format!("a placeholder has replaced {name}")
        });

        if name == WITH_TLSA {
            self.check_key_was_announced(facts);
        }
        self.current_link = link;
    }

    fn check_key_was_announced(&mut self, facts: &mut Facts) {
        let Some(chain) = self.read_chain("cert.pem") else {
            return;
        };
        if is_placeholder(chain.leaf()) {
            return;
        }

        let key = chain.leaf().tlsa_digest();
        let first_key = self.first_key.get_or_insert_with(|| key.clone());
        let is_announced = *first_key == key || facts.services.announced.contains(&key);
        facts.require(is_announced, || {
            format!("{} has a key that the zone never announced", self.name)
        });
    }

    fn has_matching_key(&self) -> bool {
        match (self.read_chain("fullchain.pem"), self.read_key()) {
            (Some(chain), Some(key)) => chain.leaf().matches(&key),
            _ => false,
        }
    }

    fn ledger_has(&self, value: &str) -> bool {
        fs::read_to_string(self.folder.join("ledger.json")).is_ok_and(|text| text.contains(value))
    }

    fn read_chain(&self, file: &str) -> Option<Chain> {
        let pem = fs::read(self.folder.join(file)).ok()?;
        Chain::from_pem(&pem).ok()
    }

    fn read_key(&self) -> Option<Key> {
        let pem = fs::read(self.folder.join("privkey.pem")).ok()?;
        Key::from_pem(&pem).ok()
    }
}

/// Whether the record has an attempt for another revision than the next.
fn has_stray_attempt(record: &Record) -> bool {
    let Some(attempt) = &record.attempt else {
        return false;
    };
    if attempt.revision == record.counter.next() {
        return false;
    }

    // An old store can hold the attempt for a revision that was since rolled back. The next job
    // gives it up.
    let is_rolled_back = record
        .current
        .as_ref()
        .is_some_and(|current| current.revision < record.counter);
    !(is_rolled_back && attempt.revision <= record.counter)
}
