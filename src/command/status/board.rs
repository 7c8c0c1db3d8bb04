//! The facts that the store does not hold: the certificate set, and what is wrong with the host.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, Mutex};

use tokio::sync::watch;

use super::servers;
use crate::health::{CertificateFacts, Conditions, FleetHealth, Keeper, View};
use crate::model::{CertificateName, Fingerprint, Problem, Timestamp};
use crate::os::sync::locked;
use crate::plan::certificate_set::{CertificateSet, ManagedCertificate};
use crate::store::db::Store;

pub struct Board {
    certificate_set: Mutex<Arc<CertificateSet>>,
    notices: watch::Sender<Notices>,
}

/// What is posted on the board. [`Board::view`] makes [`Conditions`] of it.
#[derive(Default)]
pub struct Notices {
    keeper: Option<Keeper>,
    /// The certificates that a one-shot works on. `None` is all.
    scope: Option<Arc<BTreeSet<CertificateName>>>,
    /// Whether what runs now counts as looking after the certificates.
    is_attending: bool,
    /// When they were last looked after, before that.
    last_run: Option<Timestamp>,
    /// Those of a main file that was rejected.
    config_errors: Vec<Problem>,
    errors: BTreeMap<Topic, Problem>,
    warnings: BTreeMap<Topic, Problem>,
    unsaved: BTreeMap<CertificateName, Problem>,
    unchecked: BTreeMap<CertificateName, Problem>,
    fleet: Option<FleetHealth>,
}

/// What an error or a warning is about. A later one on the same topic replaces it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    /// An `after` command that has failed.
    After(Fingerprint),
    /// An `after` command that nobody is going to run.
    PendingAfter,
    /// An issuer's contact.
    Contact(String),
    /// A local issuer's root.
    Root(String),
    /// A challenge response of this certificate that could not be withdrawn.
    Leftover(CertificateName),
    /// Another certificate that is shared under the name of this received one.
    Clash(CertificateName),
    /// A retired certificate whose files a running server names.
    StillNamed(CertificateName),
    /// A job for the whole host that does not end.
    Stuck(String),
    /// A part of the monitoring, under its own name.
    Monitor(String),
    Fleet,
    Modes,
    Port,
    /// A key that a running daemon cannot change.
    Restart,
    State,
    Stateless,
}

/// The topic's key in the snapshot. Errors and warnings are listed in the order of these keys.
impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::After(command) => write!(f, "after {command}"),
            Self::PendingAfter => f.write_str("after"),
            Self::Contact(issuer) => write!(f, "contact {issuer}"),
            Self::Root(issuer) => write!(f, "root {issuer}"),
            Self::Leftover(name) => write!(f, "leftover {name}"),
            Self::Clash(name) => write!(f, "clash {name}"),
            Self::StillNamed(name) => write!(f, "still named {name}"),
            Self::Stuck(job) => write!(f, "stuck {job}"),
            Self::Monitor(part) => f.write_str(part),
            Self::Fleet => f.write_str("fleet"),
            Self::Modes => f.write_str("modes"),
            Self::Port => f.write_str("port"),
            Self::Restart => f.write_str("restart"),
            Self::State => f.write_str("state"),
            Self::Stateless => f.write_str("stateless"),
        }
    }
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
            notices: watch::Sender::new(Notices {
                keeper,
                is_attending: keeper.is_some_and(|keeper| keeper.daemon),
                last_run,
                ..Notices::default()
            }),
        }
    }

    /// The facts about these certificates.
    pub fn view(
        &self,
        store: &Store,
        certificates: &[Arc<ManagedCertificate>],
        now: Timestamp,
    ) -> View {
        let certificates: BTreeMap<_, _> = certificates
            .iter()
            .filter(|managed| !managed.config_status.is_retired() || store.knows(&managed.name))
            .map(|managed| {
                let entry = CertificateFacts {
                    config_status: managed.config_status.clone(),
                    record: store.record(&managed.name),
                };
                (managed.name.clone(), entry)
            })
            .collect();

        let mut conditions = self.notices.borrow().conditions(now);
        let set_aside = self.certificate_set().config_errors();
        conditions.config_errors.extend(set_aside);
        conditions.store_error = store.write_error();
        conditions.errors.extend(self.pending_after(store));
        servers::note_still_named(&mut conditions, &self.certificate_set());
        conditions.warnings.extend(
            certificates
                .iter()
                .filter_map(|(name, entry)| leftover_warning(name, entry)),
        );
        conditions.warnings.extend(
            certificates
                .iter()
                .filter_map(|(name, entry)| clash_warning(name, entry)),
        );

        View {
            certificates,
            limits: store.limits(),
            revocations: store.revocations(),
            conditions,
        }
    }

    /// The error, with its key, for an `after` command that no engine is there to run.
    fn pending_after(&self, store: &Store) -> Option<(String, String)> {
        let after = store.pending_commands().into_iter().next()?;

        // One that has failed is an error already.
        let notices = self.notices.borrow();
        let mut topics = notices.errors.keys();
        if notices.keeper.is_some() || topics.any(|topic| matches!(topic, Topic::After(_))) {
            return None;
        }

        let error = format!(
            "`after` ({after}) is owed, so the server that `before` stopped may be down; \
             `certkeeper renew` runs it"
        );
        Some((Topic::PendingAfter.to_string(), error))
    }

    pub fn certificate_set(&self) -> Arc<CertificateSet> {
        locked(&self.certificate_set).clone()
    }

    /// Also forgets the warnings about issuers that have left the config.
    pub fn set_certificate_set(&self, certificate_set: &Arc<CertificateSet>) {
        *locked(&self.certificate_set) = certificate_set.clone();

        let issuers = &certificate_set.config.issuers;
        self.notices.send_modify(|notices| {
            notices.warnings.retain(|topic, _| match topic {
                Topic::Root(issuer) | Topic::Contact(issuer) => issuers.contains_key(issuer),
                _ => true,
            });
        });
    }

    pub fn keeper(&self) -> Option<Keeper> {
        self.notices.borrow().keeper
    }

    pub fn warning(&self, topic: &Topic) -> Option<Problem> {
        self.notices.borrow().warnings.get(topic).cloned()
    }

    /// Fires after each change.
    pub fn changes(&self) -> watch::Receiver<Notices> {
        self.notices.subscribe()
    }

    /// A one-shot has got its first command. Until then it has only looked, which never counts as
    /// working.
    pub fn begin_work(&self) {
        if self.keeper().is_some() {
            return;
        }
        self.notices.send_modify(|notices| {
            notices.keeper = Some(Keeper {
                pid: std::process::id(),
                daemon: false,
            });
            notices.scope = Some(Arc::default());
        });
    }

    /// A one-shot now works on these certificates. It looks after them only if it `renews`.
    pub fn attend(&self, certificates: Vec<CertificateName>, renews: bool) {
        self.notices.send_modify(|notices| {
            notices.is_attending |= renews;
            if let Some(scope) = &mut notices.scope {
                Arc::make_mut(scope).extend(certificates);
            }
        });
    }

    pub fn end_work(&self, now: Timestamp) {
        self.notices.send_modify(|notices| {
            notices.last_run = notices.looked_at(now);
            notices.is_attending = false;
            notices.keeper = None;
            notices.scope = None;
        });
    }

    pub fn set_fleet(&self, fleet: Option<FleetHealth>) {
        self.notices.send_if_modified(|notices| {
            let is_changed = notices.fleet != fleet;
            notices.fleet = fleet;
            is_changed
        });
    }

    pub fn set_config_errors(&self, errors: Vec<Problem>) {
        self.notices
            .send_modify(|notices| notices.config_errors = errors);
    }

    /// Sets or clears something that makes the whole host unhealthy, and logs it when it is news.
    pub fn set_error(&self, topic: Topic, error: Option<Problem>) {
        if let Some(error) = self.post(|notices| &mut notices.errors, &topic, error) {
            tracing::error!("{error}");
        }
    }

    /// Sets or clears something that `status` is to point out.
    pub fn set_warning(&self, topic: Topic, warning: Option<Problem>) {
        self.post(|notices| &mut notices.warnings, &topic, warning);
    }

    pub fn set_unsaved(&self, name: &CertificateName, error: Option<Problem>) {
        if let Some(error) = self.post(|notices| &mut notices.unsaved, name, error) {
            tracing::error!(certificate = name.as_str(), "{error}");
        }
    }

    pub fn set_unchecked(&self, name: &CertificateName, error: Option<Problem>) {
        if let Some(error) = self.post(|notices| &mut notices.unchecked, name, error) {
            tracing::error!(certificate = name.as_str(), "{error}");
        }
    }

    /// A problem that is posted already, or meanwhile, stays.
    pub async fn unchecked_during<T>(
        &self,
        name: &CertificateName,
        problem: Problem,
        work: impl Future<Output = T>,
    ) -> T {
        self.notices.send_modify(|notices| {
            notices
                .unchecked
                .entry(name.clone())
                .or_insert_with(|| problem.clone());
        });
        let result = work.await;

        self.notices.send_modify(|notices| {
            if notices.unchecked.get(name) == Some(&problem) {
                notices.unchecked.remove(name);
            }
        });
        result
    }

    /// Sets or clears an entry of one table. Returns the problem if it is news.
    fn post<K: Ord + Clone>(
        &self,
        table: fn(&mut Notices) -> &mut BTreeMap<K, Problem>,
        key: &K,
        problem: Option<Problem>,
    ) -> Option<Problem> {
        let is_news = self.notices.send_if_modified(|notices| {
            let earlier = match &problem {
                Some(problem) => table(notices).insert(key.clone(), problem.clone()),
                None => table(notices).remove(key),
            };
            earlier != problem
        });
        if is_news { problem } else { None }
    }
}

impl Notices {
    fn conditions(&self, now: Timestamp) -> Conditions {
        Conditions {
            keeper: self.keeper,
            looked_at: self.looked_at(now),
            config_errors: self.config_errors.iter().map(Problem::to_string).collect(),
            store_error: None,
            errors: as_text(&self.errors, Topic::to_string),
            warnings: as_text(&self.warnings, Topic::to_string),
            unsaved_errors: as_text(&self.unsaved, CertificateName::clone),
            unchecked: as_text(&self.unchecked, CertificateName::clone),
            still_named: BTreeSet::new(),
            scope: self.scope.clone(),
            fleet: self.fleet.clone(),
        }
    }

    fn looked_at(&self, now: Timestamp) -> Option<Timestamp> {
        if self.is_attending {
            Some(now)
        } else {
            self.last_run
        }
    }
}

fn as_text<K, L: Ord>(table: &BTreeMap<K, Problem>, label: fn(&K) -> L) -> BTreeMap<L, String> {
    table
        .iter()
        .map(|(key, problem)| (label(key), problem.to_string()))
        .collect()
}

/// The warning, with its key, for a challenge response that could not be withdrawn.
fn leftover_warning(name: &CertificateName, entry: &CertificateFacts) -> Option<(String, String)> {
    let mut published = entry.record.owned.published.iter();
    published.find(|response| response.retry.is_some())?;

    let warning = format!(
        "{name}: a challenge's answer could not be withdrawn; `certkeeper files {name}` lists the \
         leftover"
    );
    Some((Topic::Leftover(name.clone()).to_string(), warning))
}

/// The warning, with its key, for a received certificate whose name is shared twice.
fn clash_warning(name: &CertificateName, entry: &CertificateFacts) -> Option<(String, String)> {
    if !entry.config_status.declaration()?.receives() {
        return None;
    }
    let other = entry.record.reception.as_ref()?.clash.as_ref()?;

    let warning = format!(
        "{name}: its name clashes with another certificate of the fleet, which this host does not \
         take: {other}; rename one of the two, or choose here with `names` and `issuer`"
    );
    Some((Topic::Clash(name.clone()).to_string(), warning))
}
