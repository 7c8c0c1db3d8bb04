//! This host's place in its fleet: what it knows, and the conditional writes by which it changes that.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::backend::{Connector, Version};
use super::layout;
use super::layout::Declared;
use super::session::{Op, Session, encode};
use super::watch_cache::{Entry, WatchCache};
use crate::config;
use crate::model::CertificateName;
use crate::model::fleet::Document;
use crate::os::sync::locked;
use crate::plan::certificate_set::{CertificateSet, ManagedCertificate};
use crate::plan::fleet::{Link, Seen};

/// How long the watch may take to bring a change that etcd has confirmed.
const WATCH_DELAY: Duration = Duration::from_secs(10);
/// Each conflict means that another host got its change through, so they end.
const CONFLICTS: usize = 64;

/// On a host without `[fleet]`, it is never connected, and does nothing.
#[derive(Default)]
pub struct Fleet {
    state: Mutex<State>,
    /// Fires after each change of `state`.
    changed: watch::Sender<()>,
    /// Fires at each reading of the config.
    pub(super) configured: watch::Sender<Option<Arc<config::Fleet>>>,
    /// Set by the simulation; otherwise etcd's.
    pub connector: OnceLock<Arc<dyn Connector>>,
}

#[derive(Default)]
pub(super) struct State {
    pub link: Link,
    /// Why the link is down.
    pub trouble: Option<String>,
    /// It stays after it has ended, for its lease.
    pub session: Option<Arc<Session>>,
    pub cache: WatchCache,
    /// What the mirror had before the last break, until etcd has it again.
    pub lost: BTreeMap<String, Entry>,
    pub declared: Arc<Declared>,
    /// The certificates that take turns at each claim.
    claims: BTreeMap<String, Vec<CertificateName>>,
    /// The keys on our lease that a step needs. All others are deleted.
    pub held: BTreeMap<String, Holding>,
    /// The certificates that have to be planned again.
    pub news: BTreeSet<CertificateName>,
    pub is_all_news: bool,
    /// For the steps that wait for one certificate's questions or replies. Hundreds may, and few changes are theirs.
    waiting: BTreeMap<CertificateName, watch::Sender<()>>,
}

pub(super) struct Holding {
    /// `None` until etcd has confirmed it.
    pub version: Option<Version>,
    pub lost: CancellationToken,
}

/// A key on this host's lease, such as a claim. Dropping it gives the key up.
pub struct Held {
    fleet: Arc<Fleet>,
    key: String,
    version: Version,
    /// Cancelled when the key is lost. Cancelling it gives the key up.
    pub lost: CancellationToken,
}

/// Why a write was not confirmed. It may still have happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unconfirmed {
    #[error("this host has no connection to its fleet; `certkeeper fleet` shows why")]
    CutOff,
    #[error("another host of the fleet is at work on it; try again")]
    Overtaken,
}

impl Fleet {
    pub fn configure(&self, certificate_set: &CertificateSet) {
        let (mut declared, mut claims) = (Declared::default(), BTreeMap::<_, Vec<_>>::new());
        for (name, sharing) in certificate_set
            .managed
            .values()
            .filter_map(|it| Some((&it.name, it.sharing()?)))
        {
            let Some(request) = sharing.request else {
                declared.add(&layout::documents_of(name));
                continue;
            };
            declared.add(&layout::document(name, request));
            declared.add(&layout::questions_of(name));
            claims
                .entry(layout::claim(sharing.names))
                .or_default()
                .push(name.clone());
        }
        self.change(|state| (state.declared, state.claims) = (Arc::new(declared), claims));
        self.configured
            .send_replace(certificate_set.config.fleet.clone());
    }

    pub fn settings(&self) -> Option<Arc<config::Fleet>> {
        self.configured.borrow().clone()
    }

    pub async fn wait_until_configured(&self) {
        let _ = self.configured.subscribe().wait_for(Option::is_some).await;
    }

    pub fn link(&self) -> Link {
        self.state().link
    }

    /// Why the link is down.
    pub fn trouble(&self) -> Option<String> {
        self.state().trouble.clone()
    }

    /// This process as `HOST/INSTANCE`.
    pub fn process(&self) -> String {
        self.state()
            .session
            .as_ref()
            .map(|session| session.process.clone())
            .unwrap_or_default()
    }

    pub fn look<T>(&self, look: impl FnOnce(&WatchCache) -> T) -> T {
        look(&self.state().cache)
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// Fires for the certificate's questions and replies, and when the link or the running hosts change.
    pub fn changes_of(&self, name: &CertificateName) -> watch::Receiver<()> {
        let waiting = &mut self.state().waiting;
        waiting.retain(|_, sender| !sender.is_closed());
        waiting.entry(name.clone()).or_default().subscribe()
    }

    /// The fleet's facts about a certificate. `None` if it is this host's own.
    pub fn seen(&self, managed: &ManagedCertificate) -> Option<Seen> {
        let (name, sharing, state) = (&managed.name, managed.sharing()?, self.state());
        let (key, document) = match sharing.request {
            Some(request) => {
                let key = layout::document(name, request);
                let document = state.cache.get(&key).unwrap_or_default();
                (Some(key), document)
            }
            None => {
                let prefix = layout::documents_of(name);
                let all = state
                    .cache
                    .under(&prefix)
                    .filter_map(|(key, it)| Some((key.clone(), it.read::<Document>()?)));
                let declaration = managed.config_status.declaration()?;
                let fits = |it: &Document| {
                    it.issued().is_none_or(|it| {
                        declaration.difference(&it.directory, &it.request).is_none()
                    })
                };
                let newest = all
                    .filter(|(_, it)| fits(it))
                    .max_by_key(|(_, it)| it.issued().map(|it| (it.rank(), it.obtained_at)));
                newest.map_or((None, Document::default()), |(key, document)| {
                    (Some(key), document)
                })
            }
        };
        let claim = layout::claim(sharing.names);
        let is_taken = |key: &str| state.cache.version_of(key) != 0 || state.held.contains_key(key);
        Some(Seen {
            link: state.link,
            key,
            document,
            is_claimed: is_taken(&claim) || is_taken(layout::ACCOUNT_CHANGE),
            is_claimed_by_another: state.is_anothers(&claim),
            is_asked: sharing.request.is_some() && !state.questions(name).is_empty(),
        })
    }

    /// The keys of the answers that other hosts need served for this certificate.
    pub fn questions(&self, name: &CertificateName) -> Vec<String> {
        self.state().questions(name)
    }

    /// Waits for certificates that have to be planned again. `None` stands for all.
    pub async fn news(&self) -> Option<Vec<CertificateName>> {
        self.wait_for(|state| {
            let names = Vec::from_iter(std::mem::take(&mut state.news));
            match std::mem::take(&mut state.is_all_news) {
                true => Some(None),
                false => (!names.is_empty()).then_some(Some(names)),
            }
        })
        .await
    }

    /// Waits until the link is up or known to be down.
    pub async fn connected(&self) -> Result<(), Unconfirmed> {
        self.wait_for(|state| match state.link {
            Link::Connecting => None,
            Link::Up { .. } => Some(Ok(())),
            Link::Down { .. } => Some(Err(Unconfirmed::CutOff)),
        })
        .await
    }

    /// Changes a value by compare-and-swap, and only while `claim` is ours. Says whether there was anything to write.
    pub async fn update<T: Default + Clone + PartialEq + Serialize + DeserializeOwned>(
        &self,
        key: &str,
        claim: Option<&Held>,
        change: impl Fn(&mut T) -> Result<(), Unconfirmed>,
    ) -> Result<bool, Unconfirmed> {
        for _ in 0..CONFLICTS {
            let (version, before, is_lost) = self.look(|cache| {
                let is_lost = claim.is_some_and(|it| {
                    it.lost.is_cancelled() || cache.version_of(&it.key) != it.version
                });
                (
                    cache.version_of(key),
                    cache.get::<T>(key).unwrap_or_default(),
                    is_lost,
                )
            });
            let mut after = before.clone();
            if is_lost {
                break;
            }
            change(&mut after)?;
            if after == before {
                return Ok(false);
            }
            let expected = [(key.to_owned(), version)]
                .into_iter()
                .chain(claim.map(|it| (it.key.clone(), it.version)));
            if self
                .commit(
                    expected.collect(),
                    vec![Op::Put(key.into(), encode(&after))],
                )
                .await?
                .is_some()
            {
                return Ok(true);
            }
        }
        Err(Unconfirmed::Overtaken)
    }

    /// An `update` that any host may make.
    pub async fn edit<T: Default + Clone + PartialEq + Serialize + DeserializeOwned>(
        &self,
        key: &str,
        change: impl Fn(&mut T),
    ) -> Result<bool, Unconfirmed> {
        let change = |value: &mut T| {
            change(value);
            Ok(())
        };
        self.update(key, None, change).await
    }

    /// Deletes the keys that are still at these versions.
    pub async fn delete(&self, keys: Vec<(String, Version)>) -> Result<(), Unconfirmed> {
        // A transaction holds 128 operations.
        for batch in keys.chunks(64) {
            self.commit(
                batch.to_vec(),
                batch
                    .iter()
                    .map(|(key, _)| Op::Delete(key.clone()))
                    .collect(),
            )
            .await?;
        }
        Ok(())
    }

    /// Creates a key on our lease, unless it or one of `unless` exists. The mirror is then at least that fresh.
    pub async fn hold(
        self: &Arc<Self>,
        (key, value): (&str, &impl Serialize),
        unless: &[&str],
        cancel: &CancellationToken,
    ) -> Result<Held, Unconfirmed> {
        let (lost, absent) = (cancel.child_token(), || unless.iter().copied().chain([key]));
        // Entered first, since a write that seems to have failed may have happened, and must then be taken back.
        let mut held = {
            let mut state = self.state();
            if state.held.contains_key(key) || absent().any(|key| state.cache.version_of(key) != 0)
            {
                return Err(Unconfirmed::Overtaken);
            }
            state.held.insert(
                key.into(),
                Holding {
                    version: None,
                    lost: lost.clone(),
                },
            );
            Held {
                fleet: self.clone(),
                key: key.into(),
                version: 0,
                lost,
            }
        };
        let written = self.commit(
            absent().map(|key| (key.into(), 0)).collect(),
            vec![Op::Lease(key.into(), encode(value))],
        );
        held.version = written.await?.ok_or(Unconfirmed::Overtaken)?;
        self.change(|state| {
            state
                .held
                .entry(key.into())
                .and_modify(|holding| holding.version = Some(held.version));
            state.note(key);
        });
        Ok(held)
    }

    /// Asks etcd itself, since the mirror of a host that was frozen is behind.
    pub async fn is_anothers(&self, claim: &str) -> Result<bool, Unconfirmed> {
        while self
            .commit(
                vec![(claim.into(), self.look(|it| it.version_of(claim)))],
                Vec::new(),
            )
            .await?
            .is_none()
        {}
        Ok(self.state().is_anothers(claim))
    }

    /// Returns once the mirror shows the write, or what has kept it from happening.
    pub(super) async fn commit(
        &self,
        expected: Vec<(String, Version)>,
        ops: Vec<Op>,
    ) -> Result<Option<Version>, Unconfirmed> {
        let session = self.state().session.clone().ok_or(Unconfirmed::CutOff)?;
        let (is_write, before) = (!ops.is_empty(), self.look(|cache| cache.version));
        let commit = async {
            let version = session.commit(&expected, ops).await?;
            let has_caught_up = |state: &mut State| match version {
                Some(version) => (!is_write || state.cache.version >= version).then_some(()),
                None => {
                    let differs = expected
                        .iter()
                        .any(|(key, version)| state.cache.version_of(key) != *version);
                    // The key may have come and gone.
                    (differs || state.cache.version > before).then_some(())
                }
            };
            let seen = tokio::time::timeout(WATCH_DELAY, self.wait_for(has_caught_up)).await;
            seen.map(|()| version)
                .map_err(|_| "its watch brings no changes".to_owned())
        };
        match session.ended.run_until_cancelled(commit).await {
            Some(Ok(version)) => return Ok(version),
            Some(Err(error)) => session.end(error),
            None => {}
        }
        // The caller is about to plan again, and must not find the link up.
        self.change(|state| {
            if state
                .session
                .as_ref()
                .is_some_and(|it| Arc::ptr_eq(it, &session))
            {
                state.lose_link();
            }
        });
        Err(Unconfirmed::CutOff)
    }

    pub(super) async fn wait_for<T>(&self, mut find: impl FnMut(&mut State) -> Option<T>) -> T {
        let mut changes = self.changes();
        loop {
            if let Some(found) = find(&mut self.state()) {
                return found;
            }
            let _ = changes.changed().await;
        }
    }

    pub(super) fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state());
        self.changed.send_replace(());
        result
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        locked(&self.state)
    }
}

impl State {
    pub(super) fn set_link(&mut self, link: Link) {
        self.is_all_news |= std::mem::replace(&mut self.link, link) != link;
        self.waiting
            .values()
            .for_each(|sender| sender.send_replace(()));
    }

    pub(super) fn lose_link(&mut self) {
        if matches!(self.link, Link::Up { .. }) {
            self.set_link(Link::Connecting);
        }
    }

    /// Draws the consequences of a key's change.
    pub(super) fn note(&mut self, key: &str) {
        if let Some(Holding {
            version: Some(version),
            lost,
        }) = self.held.get(key)
            && self.cache.version_of(key) != *version
        {
            lost.cancel();
        }
        let name = layout::certificate_of(key);
        match name.as_ref().and_then(|name| self.waiting.get(name)) {
            Some(sender) => sender.send_replace(()),
            None if key.starts_with(layout::LIVE) => self
                .waiting
                .values()
                .for_each(|sender| sender.send_replace(())),
            None => {}
        }
        self.news
            .extend(name.filter(|_| !key.starts_with(layout::REPLIES)));
        self.news
            .extend(self.claims.get(key).into_iter().flatten().cloned());
        self.is_all_news |= key == layout::ACCOUNT_CHANGE;
    }

    fn is_anothers(&self, key: &str) -> bool {
        self.cache
            .entries
            .get(key)
            .is_some_and(|entry| Some(entry.lease) != self.session.as_ref().map(|it| it.lease))
    }

    fn questions(&self, name: &CertificateName) -> Vec<String> {
        let prefix = layout::questions_of(name);
        let all = self
            .cache
            .under(&prefix)
            .filter(|(key, entry)| entry.plain.is_some() && self.is_anothers(key));
        all.filter(|_| !matches!(self.link, Link::Down { .. }))
            .map(|(key, _)| key.clone())
            .collect()
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.fleet.change(|state| {
            state.held.remove(&self.key);
            state.note(&self.key);
        });
    }
}
