//! The facts that the store does not hold: the certificate set, and what is wrong with the host.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::watch;

use crate::health::{Conditions, Entry, Keeper, View};
use crate::model::{CertificateName, Timestamp};
use crate::os::sync::locked;
use crate::plan::certificate_set::{CertificateSet, ManagedCertificate};
use crate::store::db::Store;

pub struct Board {
    certificate_set: Mutex<Arc<CertificateSet>>,
    /// Only `config_errors` of a rejected main file are kept here; `view` adds the rest.
    conditions: watch::Sender<Conditions>,
    /// Whether what runs now counts as looking after the certificates.
    is_attending: Mutex<bool>,
}

impl Board {
    /// `last_run` is when the certificates were last looked after.
    pub fn new(
        certificate_set: CertificateSet,
        keeper: Option<Keeper>,
        last_run: Option<Timestamp>,
    ) -> Self {
        Self {
            certificate_set: Mutex::new(Arc::new(certificate_set)),
            conditions: watch::Sender::new(Conditions {
                keeper,
                looked_at: last_run,
                ..Conditions::default()
            }),
            is_attending: Mutex::new(keeper.is_some_and(|keeper| keeper.daemon)),
        }
    }

    /// The facts about these certificates.
    pub fn view(
        &self,
        store: &Store,
        certificates: &[Arc<ManagedCertificate>],
        now: Timestamp,
    ) -> View {
        let exists = |managed: &&Arc<ManagedCertificate>| {
            !managed.config_status.is_retired() || store.knows(&managed.name)
        };
        let entry = |it: &Arc<ManagedCertificate>| {
            (
                it.name.clone(),
                Entry {
                    config_status: it.config_status.clone(),
                    record: store.record(&it.name),
                },
            )
        };
        let certificates: BTreeMap<_, _> = certificates.iter().filter(exists).map(entry).collect();
        let mut conditions = self.conditions.borrow().clone();
        conditions
            .config_errors
            .extend(self.certificate_set().config_errors());
        conditions.store_error = store.trouble();
        conditions.looked_at = locked(&self.is_attending)
            .then_some(now)
            .or(conditions.looked_at);
        // An `after` that has failed is an error already.
        let has_failed = conditions
            .errors
            .keys()
            .any(|subject| subject.starts_with(Self::AFTER));
        if let Some(after) = store
            .pending_commands()
            .first()
            .filter(|_| conditions.keeper.is_none() && !has_failed)
        {
            let error = format!(
                "`after` ({after}) is owed, so the server that `before` stopped may be down; `certkeeper renew` runs it"
            );
            conditions.errors.insert(Self::AFTER.into(), error);
        }
        for (name, Entry { record, .. }) in &certificates {
            if record
                .owned
                .published
                .iter()
                .any(|published| published.retry.is_some())
            {
                let warning = format!(
                    "{name}: a challenge's answer could not be withdrawn; `certkeeper files {name}` lists the leftover"
                );
                conditions
                    .warnings
                    .insert(format!("leftover {name}"), warning);
            }
        }
        View {
            certificates,
            limits: store.limits(),
            conditions,
        }
    }

    /// The subjects of errors and warnings that come in families begin with these.
    pub const AFTER: &str = "after";
    pub const ROOT: &str = "root ";
    pub const CONTACT: &str = "contact ";

    pub fn certificate_set(&self) -> Arc<CertificateSet> {
        locked(&self.certificate_set).clone()
    }

    /// Forgets the warnings about issuers that have left the config.
    pub fn set_certificate_set(&self, certificate_set: Arc<CertificateSet>) {
        let is_gone = |subject: &str| {
            let issuer = [Self::ROOT, Self::CONTACT]
                .into_iter()
                .find_map(|family| subject.strip_prefix(family));
            issuer.is_some_and(|issuer| !certificate_set.config.issuers.contains_key(issuer))
        };
        *locked(&self.certificate_set) = certificate_set.clone();
        self.conditions
            .send_modify(|conditions| conditions.warnings.retain(|subject, _| !is_gone(subject)));
    }

    pub fn keeper(&self) -> Option<Keeper> {
        self.conditions.borrow().keeper
    }

    pub fn warning(&self, subject: &str) -> Option<String> {
        self.conditions.borrow().warnings.get(subject).cloned()
    }

    /// Fires after each change.
    pub fn changes(&self) -> watch::Receiver<Conditions> {
        self.conditions.subscribe()
    }

    /// A one-shot has got its first command. Until then it has only looked, which never counts as working.
    pub fn begin_work(&self) {
        if self.keeper().is_none() {
            let keeper = Some(Keeper {
                pid: std::process::id(),
                daemon: false,
            });
            self.conditions.send_modify(|conditions| {
                (conditions.keeper, conditions.scope) = (keeper, Some(Arc::default()))
            });
        }
    }

    pub fn attend(&self, certificates: Vec<CertificateName>, renews: bool) {
        *locked(&self.is_attending) |= renews;
        self.conditions.send_modify(|conditions| {
            conditions
                .scope
                .iter_mut()
                .for_each(|scope| Arc::make_mut(scope).extend(certificates.iter().cloned()));
        });
    }

    pub fn end_work(&self, now: Timestamp) {
        let last_run = std::mem::take(&mut *locked(&self.is_attending)).then_some(now);
        self.conditions.send_modify(|conditions| {
            (conditions.keeper, conditions.scope, conditions.looked_at) =
                (None, None, last_run.or(conditions.looked_at));
        });
    }

    pub fn set_fleet(&self, fleet: Option<crate::health::FleetHealth>) {
        self.conditions.send_if_modified(|conditions| {
            std::mem::replace(&mut conditions.fleet, fleet) != conditions.fleet
        });
    }

    pub fn set_config_errors(&self, errors: Vec<String>) {
        self.conditions
            .send_modify(|conditions| conditions.config_errors = errors);
    }

    /// Sets or clears something that makes the whole host unhealthy, and logs it when it is news.
    pub fn set_error(&self, subject: &str, error: Option<String>) {
        if let Some(error) = self.set(|it| &mut it.errors, subject.to_owned(), error) {
            tracing::error!("{error}");
        }
    }

    pub fn set_warning(&self, subject: &str, warning: Option<String>) {
        self.set(|it| &mut it.warnings, subject.to_owned(), warning);
    }

    pub fn set_unsaved(&self, name: CertificateName, error: Option<String>) {
        if let Some(error) = self.set(|it| &mut it.unsaved_errors, name.clone(), error) {
            tracing::error!(certificate = name.as_str(), "{error}");
        }
    }

    pub fn set_unchecked(&self, name: CertificateName, error: Option<String>) {
        if let Some(error) = self.set(|it| &mut it.unchecked, name.clone(), error) {
            tracing::error!(certificate = name.as_str(), "{error}");
        }
    }

    /// Returns the text if it is news.
    fn set<K: Ord>(
        &self,
        table: fn(&mut Conditions) -> &mut BTreeMap<K, String>,
        key: K,
        text: Option<String>,
    ) -> Option<String> {
        let is_news = self
            .conditions
            .send_if_modified(|conditions| match text.clone() {
                Some(text) => table(conditions).insert(key, text.clone()) != Some(text),
                None => table(conditions).remove(&key).is_some(),
            });
        text.filter(|_| is_news)
    }
}
