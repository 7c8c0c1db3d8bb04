//! What must hold of the records and the files after every change of the store.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tokio::task::JoinSet;

use super::internet::value;
use super::programs::Programs;
use super::world::{Facts, Site, site_named};
use crate::engine::Handle;
use crate::model::{CertificateName, Fingerprint, Record, Revision};
use crate::os::sync::locked;
use crate::pki::{Chain, Key, is_placeholder};

/// Where the link `current` points while a certificate has only its placeholder.
const PLACEHOLDER_FOLDER: &str = "0";

#[derive(Clone)]
pub(super) struct Invariants {
    programs: Programs,
    seen: Arc<Mutex<Seen>>,
}

#[derive(Default)]
struct Seen {
    certificates: BTreeMap<CertificateName, WatchedCertificate>,
    /// The TLSA digests of the keys that each site has had installed.
    keys: BTreeMap<Site, BTreeSet<String>>,
}

/// One certificate, with what earlier checks saw of it.
struct WatchedCertificate {
    name: CertificateName,
    folder: PathBuf,
    /// The record at the last check. An old store may begin the next run of the process with a
    /// lower counter, until the files are read.
    record: Option<Arc<Record>>,
    /// What each revision number was used for.
    revisions: BTreeMap<Revision, Fingerprint>,
    /// Where the link `current` pointed.
    current_link: Option<PathBuf>,
    /// Then it may begin anew, and an old store may know files that are gone.
    was_removed: bool,
    /// It has taken over what a removal left of another section, and has not been issued since.
    has_inherited_remains: bool,
}

impl Invariants {
    pub fn new(programs: &Programs) -> Self {
        Self {
            programs: programs.clone(),
            seen: Arc::default(),
        }
    }

    /// A `restore` takes the counters and the files back.
    pub fn forget_certificates(&self) {
        for certificate in locked(&self.seen).certificates.values_mut() {
            certificate.revisions.clear();
            certificate.current_link = None;
        }
    }

    /// Checks after every change of this engine's store, until the result is dropped.
    pub fn watch(&self, handle: &Handle) -> JoinSet<()> {
        for certificate in locked(&self.seen).certificates.values_mut() {
            certificate.record = None;
        }

        let mut watcher = JoinSet::new();
        watcher.spawn(self.clone().check_each_change(handle.clone()));
        watcher
    }

    async fn check_each_change(self, handle: Handle) {
        let mut changes = handle.shared().cx.store.changes();
        loop {
            self.check(&handle);
            let _ = changes.changed().await;
        }
    }

    fn check(&self, handle: &Handle) {
        let store = &handle.shared().cx.store;
        let config = handle.config();
        let mut seen = locked(&self.seen);
        let Seen { certificates, keys } = &mut *seen;

        let mut names = store.names();
        names.sort();
        let mut owned_values = BTreeSet::new();
        for name in names {
            let record = store.record(&name);
            let is_forced = record.owned.removal.is_some_and(|removal| removal.force);
            for published in &record.owned.published {
                // `remove --force` tells the operator to delete these by hand.
                if is_forced && published.retry.is_some() {
                    let internet = &mut self.programs.world.facts().internet;
                    internet.withdraw(&published.response);
                }
                owned_values.insert(value(&published.response).to_owned());
            }

            let has_remains = |other: &WatchedCertificate| {
                other.was_removed && store.record(&other.name).current == record.current
            };
            let inherits_remains =
                record.reissue_reason.is_some() && certificates.values().any(has_remains);

            let certificate = certificates
                .entry(name.clone())
                .or_insert_with(|| WatchedCertificate::new(&name, &self.programs));
            certificate.has_inherited_remains |= inherits_remains;
            let Some(installed) = self.check_certificate(certificate, record) else {
                continue;
            };

            let site = site_named(name.as_str());
            let declared = config.certificates.get(&name);
            let has_tlsa = declared.is_some_and(|declared| !declared.tlsa.is_empty());
            self.check_key(site, &installed, has_tlsa, keys.entry(site).or_default());
        }

        // After a restart with a lost store, only `ledger.json` knows who owns a response.
        let mut facts = self.programs.world.facts();
        for value in &facts.internet.published - &owned_values {
            let is_owned = certificates
                .values()
                .any(|certificate| certificate.ledger_has(&value));
            facts.require(is_owned, || format!("the response {value} has no owner"));
        }
    }

    /// Returns the chain, if another one has been installed.
    fn check_certificate(
        &self,
        certificate: &mut WatchedCertificate,
        record: Arc<Record>,
    ) -> Option<Chain> {
        let earlier = certificate.record.replace(record.clone());
        let is_same = |earlier: &Arc<Record>| Arc::ptr_eq(earlier, &record);
        if earlier.as_ref().is_some_and(is_same) {
            return None;
        }

        let site = site_named(certificate.name.as_str());
        let was_being_removed = |earlier: &Arc<Record>| earlier.owned.removal.is_some();
        if record.owned.removal.is_some() && !earlier.as_ref().is_some_and(was_being_removed) {
            certificate.was_removed = true;
            self.programs.allow_unannounced_key(site);
            self.programs.world.facts().ca.audit.add_cause(site);
        }

        let mut facts = self.programs.world.facts();
        if let Some(current) = &record.current {
            let is_wrong = facts.ca.wrong.contains(&current.fingerprint);
            facts.require(!is_wrong, || format!("{site} took a wrong certificate"));
            facts.ca.audit.claim(site, current.fingerprint);
        }
        if certificate.was_removed {
            return None;
        }
        certificate.check_record(&record, earlier.as_deref(), &mut facts);
        certificate.check_files(&mut facts)
    }

    /// With `tlsa`, a site takes a new key only once the zone has it. Its first is exempt.
    fn check_key(&self, site: Site, chain: &Chain, has_tlsa: bool, keys: &mut BTreeSet<String>) {
        let key = chain.leaf().tlsa_digest();
        if is_placeholder(chain.leaf()) || !keys.insert(key.clone()) {
            return;
        }

        let is_exempt = self.programs.is_exempt_from_tlsa(site) || !has_tlsa || keys.len() == 1;
        let mut facts = self.programs.world.facts();
        if !is_exempt {
            facts.count("announced key");
            let is_announced = facts.internet.announced.contains(&key);
            facts.require(is_announced, || {
                format!("{site} has a key that the zone never announced")
            });
        }
    }
}

impl WatchedCertificate {
    fn new(name: &CertificateName, programs: &Programs) -> Self {
        Self {
            name: name.clone(),
            folder: programs.certificate_folder(name.as_str()),
            record: None,
            revisions: BTreeMap::new(),
            current_link: None,
            was_removed: false,
            has_inherited_remains: false,
        }
    }

    fn check_record(&mut self, record: &Record, earlier: Option<&Record>, facts: &mut Facts) {
        let name = &self.name;
        let has_fallen = earlier.is_some_and(|earlier| record.counter < earlier.counter);
        facts.require(!has_fallen, || format!("the counter of {name} fell"));

        facts.require(!has_stray_attempt(record), || {
            format!("{name} has an attempt that is not for the next revision")
        });
        let has_key = record.reissue_reason.is_none();
        self.has_inherited_remains &= !has_key;
        facts.require(has_key || self.has_inherited_remains, || {
            format!("{name} has lost a key: {:?}", record.reissue_reason)
        });

        let Some(current) = &record.current else {
            return;
        };
        let revision = current.revision;
        let first_use = self
            .revisions
            .entry(revision)
            .or_insert(current.fingerprint);
        facts.require(*first_use == current.fingerprint, || {
            format!("revision {revision} of {name} was used twice")
        });
    }

    /// Checks the files whenever another revision has been installed, and returns its chain.
    fn check_files(&mut self, facts: &mut Facts) -> Option<Chain> {
        let name = &self.name;
        let link = fs::read_link(self.folder.join("current")).ok();
        if link == self.current_link {
            return None;
        }

        let chain = Chain::from_pem(&self.read("fullchain.pem").unwrap_or_default()).ok();
        let is_pair = chain.as_ref().is_some_and(|chain| self.has_key_of(chain));
        facts.require(is_pair, || {
            format!("the current files of {name} are no pair")
        });

        let is_placeholder = link.as_deref() == Some(Path::new(PLACEHOLDER_FOLDER));
        facts.require(!is_placeholder || self.current_link.is_none(), || {
            format!("a placeholder has replaced {name}")
        });

        self.current_link = link;
        chain
    }

    /// A site with a `csr_file` has no key here.
    fn has_key_of(&self, chain: &Chain) -> bool {
        let Some(pem) = self.read("privkey.pem") else {
            let current = self.record.iter().flat_map(|record| &record.current);
            return current
                .into_iter()
                .all(|current| current.request.external_key.is_some());
        };
        Key::from_pem(&pem).is_ok_and(|key| chain.leaf().matches(&key))
    }

    fn ledger_has(&self, value: &str) -> bool {
        fs::read_to_string(self.folder.join("ledger.json")).is_ok_and(|text| text.contains(value))
    }

    fn read(&self, file: &str) -> Option<Vec<u8>> {
        fs::read(self.folder.join(file)).ok()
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
