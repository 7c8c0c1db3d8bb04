//! What the engine shares with those who only read, so that they never wait for it.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use tokio::sync::watch;

use super::roster::Roster;
use crate::challenge::Solvers;
use crate::config::{Config, IssuerKind};
use crate::health::{Conditions, Entry, Keeper, View};
use crate::host::sync::locked;
use crate::issuer::Registry;
use crate::model::{CertificateName, Record};
use crate::state::{self, StateDir};
use crate::steps::{Context, Managed, RealEffects};
use crate::store::StoreError;

/// An open state. Whoever has one holds the state's lock.
pub struct Shared {
    pub cx: Arc<Context>,
    pub(super) solvers: Arc<Solvers>,
    pub(super) registry: Arc<Registry>,
    roster: Mutex<Arc<Roster>>,
    /// Only `config_errors` of a rejected main file are kept here; `view` adds the rest.
    pub(super) conditions: watch::Sender<Conditions>,
    /// Held while `status.json` or `created.json` is rewritten.
    pub(super) snapshots: Arc<tokio::sync::Mutex<()>>,
}

impl Shared {
    /// `keeper` is `None` for a command that only reads.
    pub async fn open(config: Arc<Config>, keeper: Option<Keeper>) -> Result<Arc<Self>, StoreError> {
        let state = StateDir::new(&config.state_dir);
        let store = state::open_store(&state).await?;
        let solvers = Arc::new(Solvers::new(&config.http01, &config.tlsalpn01));
        let registry = Arc::new(Registry::new(state.clone()));
        registry.configure(&config);
        let looked_at = if keeper.is_some() { None } else { state::snapshot::written_at(&state) };
        let cx = Arc::new(Context::new(store, state, Arc::new(RealEffects), solvers.clone(), registry.clone()));
        let conditions = watch::Sender::new(Conditions { keeper, looked_at, ..Conditions::default() });
        let roster = Mutex::new(Arc::new(Roster { config: config.clone(), managed: Default::default() }));
        let shared = Self { cx, solvers, registry, roster, conditions, snapshots: Arc::default() };
        for issuer in config.issuers.values() {
            if let IssuerKind::Local(settings) = &issuer.kind {
                shared.set_warning(
                    &format!("root {}", issuer.name),
                    shared.registry.local(&issuer.name, settings).warning(),
                );
            }
        }
        shared.enrol(config).await.map_err(StoreError::Unavailable)?;
        Ok(Arc::new(shared))
    }

    pub fn roster(&self) -> Arc<Roster> {
        locked(&self.roster).clone()
    }

    /// The facts about these certificates, as the store has them.
    pub fn view(&self, certificates: &[Arc<Managed>]) -> View {
        let store = &self.cx.store;
        let exists = |managed: &&Arc<Managed>| !managed.standing.is_retired() || store.knows(&managed.name);
        let entry =
            |managed: &Arc<Managed>| Entry { standing: managed.standing.clone(), record: store.record(&managed.name) };
        let mut view = View {
            certificates: certificates
                .iter()
                .filter(exists)
                .map(|managed| (managed.name.clone(), entry(managed)))
                .collect(),
            limits: store.limits(),
            conditions: self.conditions.borrow().clone(),
        };
        let conditions = &mut view.conditions;
        conditions.config_errors.extend(self.roster().config_errors());
        conditions.store_error = store.trouble();
        if conditions.keeper.is_some() {
            conditions.looked_at = Some(self.cx.now());
        } else if let Some(after) = store.owed_commands().first() {
            let error = format!(
                "`after` ({after}) is owed, so the server that `before` stopped may be down; `certkeeper renew` runs it"
            );
            conditions.errors.insert("after".into(), error);
        }
        for (name, Entry { record, .. }) in &view.certificates {
            if record.ledger.published.iter().any(|published| published.trouble.is_some()) {
                let warning = format!(
                    "{name}: a challenge's answer could not be withdrawn; `certkeeper files {name}` lists the leftover"
                );
                conditions.warnings.insert(format!("leftover {name}"), warning);
            }
        }
        view
    }

    pub fn view_all(&self) -> View {
        self.view(&self.roster().managed.values().cloned().collect::<Vec<_>>())
    }

    /// Sets or clears something that makes the whole host unhealthy, and logs it when it is news.
    pub fn set_error(&self, subject: &str, error: Option<String>) {
        self.conditions.send_if_modified(|conditions| {
            let is_news = conditions.errors.get(subject) != error.as_ref();
            match error {
                Some(error) if is_news => {
                    tracing::error!("{error}");
                    conditions.errors.insert(subject.into(), error);
                }
                Some(_) => {}
                None => drop(conditions.errors.remove(subject)),
            }
            is_news
        });
    }

    /// Sets or clears something that `status` is to point out.
    pub fn set_warning(&self, subject: &str, warning: Option<String>) {
        self.conditions.send_if_modified(|conditions| {
            let earlier = match warning.clone() {
                Some(warning) => conditions.warnings.insert(subject.into(), warning),
                None => conditions.warnings.remove(subject),
            };
            earlier != warning
        });
    }

    pub(super) fn set_snag(&self, name: &CertificateName, error: Option<String>) {
        self.conditions.send_if_modified(|conditions| {
            let earlier = match error.clone() {
                Some(error) => conditions.snags.insert(name.clone(), error),
                None => conditions.snags.remove(name),
            };
            earlier != error
        });
    }

    /// Makes the roster anew, from this config and from all that the store and the files know.
    pub(super) async fn enrol(&self, config: Arc<Config>) -> Result<Arc<Roster>, String> {
        let state = self.cx.state.clone();
        let mut names: BTreeSet<CertificateName> =
            self.cx.look(move || Ok(state.folders()?)).await?.into_iter().collect();
        names.extend(self.cx.store.names());
        let mut slot = locked(&self.roster);
        // One that has just left the config may have a step running, with nothing stored yet.
        names.extend(slot.config.certificates.keys().cloned());
        let known = names.into_iter().map(|name| -> (_, Arc<Record>) { (name.clone(), self.cx.store.record(&name)) });
        let roster = Arc::new(Roster::new(config, known, Some(&slot)));
        *slot = roster.clone();
        self.conditions.send_modify(|_| ());
        Ok(roster)
    }
}
