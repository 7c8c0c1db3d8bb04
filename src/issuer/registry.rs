//! One client for each issuer, shared by all its orders.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, OnceLock};

use super::acme::Acme;
use super::local::Local;
use super::{Issuer, Issuers};
use crate::config;
use crate::config::{AcmeIssuer, Config, IssuerKind, LocalIssuer};
use crate::model::load::Answered;
use crate::os::sync::{Turns, locked};
use crate::store::files::StateDir;

pub struct Registry {
    state: StateDir,
    turns: Arc<Turns>,
    clients: Mutex<Clients>,
    listener: Arc<OnceLock<Listener>>,
}

type Listener = Box<dyn Fn(Arc<str>, Answered) + Send + Sync>;

#[derive(Default)]
struct Clients {
    declared: Vec<AcmeIssuer>,
    acme: HashMap<AcmeIssuer, Arc<Acme>>,
}

impl Registry {
    pub fn new(state: StateDir) -> Self {
        Self {
            state,
            turns: Arc::default(),
            clients: Mutex::default(),
            listener: Arc::default(),
        }
    }

    /// From now on, tells `listener` how the CA at each directory copes with its requests.
    pub fn report_to(&self, listener: impl Fn(Arc<str>, Answered) + Send + Sync + 'static) {
        let _ = self.listener.set(Box::new(listener));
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
                acme: HashMap::new(),
            };
        }
    }

    /// Makes every issuer read its account from disk again.
    pub fn forget_accounts(&self) {
        locked(&self.clients).acme.clear();
    }

    pub fn acme(&self, settings: &AcmeIssuer) -> Arc<Acme> {
        let mut clients = locked(&self.clients);
        if let Some(client) = clients.acme.get(settings) {
            return client.clone();
        }
        // Issuers that share an account give it all their contacts, rather than overwrite each other's.
        let files = self.state.account_for(&settings.endpoint);
        let sharing = clients
            .declared
            .iter()
            .filter(|other| self.state.account_for(&other.endpoint).folder() == files.folder());
        let contact: BTreeSet<_> = sharing
            .chain([settings])
            .flat_map(|issuer| issuer.contact.iter().cloned())
            .collect();
        let merged = AcmeIssuer {
            contact: contact.into_iter().collect(),
            ..settings.clone()
        };
        let client = Arc::new(Acme::new(merged, files, self.turns.clone()));
        let (listener, directory) = (
            self.listener.clone(),
            Arc::<str>::from(&*settings.endpoint.directory),
        );
        client.report_to(move |answered| {
            listener
                .get()
                .into_iter()
                .for_each(|it| it(directory.clone(), answered))
        });
        clients.acme.insert(settings.clone(), client.clone());
        client
    }

    pub fn local(&self, name: &str, settings: &LocalIssuer) -> Local {
        Local::new(
            name,
            settings.clone(),
            self.state.roots(name),
            self.turns.clone(),
        )
    }
}

impl Issuers for Registry {
    fn forget_accounts(&self) {
        Self::forget_accounts(self);
    }

    fn issuer(&self, settings: &config::Issuer) -> Arc<dyn Issuer> {
        match &settings.kind {
            IssuerKind::Acme(acme) => Arc::new(self.acme(acme)),
            IssuerKind::Files => Arc::new(super::files::Files),
            IssuerKind::Local(local) => Arc::new(self.local(&settings.name, local)),
        }
    }
}
