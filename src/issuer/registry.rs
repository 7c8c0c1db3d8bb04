//! One client for each issuer, shared by all its orders.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use super::acme::Acme;
use super::local::LocalCa;
use super::{Issuer, Issuers, Signer};
use crate::config::{AcmeIssuer, Config, LocalIssuer};
use crate::os::sync::{KeyedMutex, locked};
use crate::store::files::StateDir;

pub struct Registry {
    state: StateDir,
    clients: Mutex<Clients>,
    /// By the name of a local issuer: held while its roots are rotated.
    root_locks: Arc<KeyedMutex<String>>,
}

#[derive(Default)]
struct Clients {
    declared: Vec<AcmeIssuer>,
    by_settings: HashMap<AcmeIssuer, Arc<Acme>>,
}

impl Registry {
    pub fn new(state: StateDir) -> Self {
        Self {
            state,
            clients: Mutex::default(),
            root_locks: Arc::default(),
        }
    }

    /// Keeps the clients, and their connections, unless an issuer has changed.
    pub fn configure(&self, config: &Config) {
        let declared: Vec<_> = config
            .issuers
            .values()
            .filter_map(|issuer| issuer.acme().cloned())
            .collect();

        let mut clients = locked(&self.clients);
        if clients.declared != declared {
            *clients = Clients {
                declared,
                by_settings: HashMap::new(),
            };
        }
    }

    /// Makes every client read its account from disk again.
    pub fn forget_accounts(&self) {
        locked(&self.clients).by_settings.clear();
    }

    pub fn acme(&self, settings: &AcmeIssuer) -> Arc<Acme> {
        let mut clients = locked(&self.clients);
        if let Some(client) = clients.by_settings.get(settings) {
            return client.clone();
        }

        let files = self.state.account_for(&settings.endpoint);
        // Issuers that share an account give it all their contacts. Otherwise each would overwrite
        // the others'.
        let mut contacts = BTreeSet::from_iter(&settings.contact);
        for other in &clients.declared {
            if self.state.account_for(&other.endpoint).folder() == files.folder() {
                contacts.extend(&other.contact);
            }
        }
        let merged = AcmeIssuer {
            contact: contacts.into_iter().cloned().collect(),
            ..settings.clone()
        };

        let client = Arc::new(Acme::new(merged, files));
        clients.by_settings.insert(settings.clone(), client.clone());
        client
    }

    pub fn local(&self, name: &str, settings: &LocalIssuer) -> LocalCa {
        LocalCa::new(
            name,
            settings.clone(),
            self.state.roots(name),
            self.root_locks.clone(),
        )
    }
}

impl Issuers for Registry {
    fn client(&self, settings: &AcmeIssuer) -> Arc<dyn Issuer> {
        Arc::new(self.acme(settings))
    }

    fn signer(&self, name: &str, settings: &LocalIssuer) -> Arc<dyn Signer> {
        Arc::new(self.local(name, settings))
    }

    fn forget_accounts(&self) {
        Self::forget_accounts(self);
    }
}
