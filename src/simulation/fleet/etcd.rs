//! A map in the place of etcd. It goes down, loses answers, compacts, and comes back empty or old.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::machine::Machine;
use crate::config;
use crate::fleet::Secrets;
use crate::fleet::backend::{Backend, Change, Connector, LeaseId, Version, Watch, Write};
use crate::model::Problem;
use crate::os::sync::locked;

#[derive(Default)]
pub(super) struct Etcd {
    pub contents: Contents,
    pub snapshot: Contents,
    pub is_down: bool,
    /// A connection from an earlier one is broken.
    epoch: u64,
    /// The transactions since the last compaction.
    log: BTreeMap<Version, Vec<Change>>,
    compacted: Version,
    changed: watch::Sender<()>,
    leases_granted: LeaseId,
}

#[derive(Clone, Default)]
pub(super) struct Contents {
    version: Version,
    keys: BTreeMap<String, Change>,
    /// Each with its time to live, and its end.
    leases: BTreeMap<LeaseId, (Duration, Instant)>,
}

struct Connection {
    machine: Machine,
    epoch: u64,
}

impl Etcd {
    /// As after any restart, connections break and every lease begins anew.
    pub fn restart_with(&mut self, contents: Contents) {
        (self.contents, self.epoch) = (contents, self.epoch + 1);
        self.contents
            .leases
            .values_mut()
            .for_each(|(ttl, end)| *end = Instant::now() + *ttl);
        self.compact();
    }

    pub fn compact(&mut self) {
        (self.log, self.compacted) = (BTreeMap::new(), self.contents.version);
        self.changed.send_replace(());
    }

    pub async fn expire_leases(etcd: Arc<Mutex<Self>>) {
        loop {
            sleep(Duration::from_secs(2)).await;
            let mut etcd = locked(&etcd);
            let ended = etcd
                .contents
                .leases
                .iter()
                .filter(|(_, (_, end))| *end <= Instant::now() && !etcd.is_down);
            ended
                .map(|(lease, _)| *lease)
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|lease| etcd.revoke(lease));
        }
    }

    fn revoke(&mut self, lease: LeaseId) {
        self.contents.leases.remove(&lease);
        let keys = self.contents.keys.values().filter(|it| it.lease == lease);
        self.apply(keys.map(|it| Write::Delete(it.key.clone())).collect());
    }

    fn apply(&mut self, writes: Vec<Write>) {
        let (version, keys) = (self.contents.version + 1, &mut self.contents.keys);
        let change = |write| match write {
            Write::Put { key, value, lease } => {
                let change = Change {
                    key: key.clone(),
                    value: Some(value),
                    version,
                    lease,
                };
                keys.insert(key, change.clone());
                Some(change)
            }
            Write::Delete(key) => keys.remove(&key).map(|_| Change {
                key,
                value: None,
                version,
                lease: 0,
            }),
        };
        let changes: Vec<_> = writes.into_iter().filter_map(change).collect();
        if !changes.is_empty() {
            self.contents.version = version;
            self.log.insert(version, changes);
            self.changed.send_replace(());
        }
    }
}

impl Connection {
    async fn call<T>(
        &self,
        effect: impl FnOnce(&mut Etcd) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        self.machine.pause().await;
        if self.machine.state().is_cut_off {
            sleep(Duration::from_secs(5)).await;
            return Err(Problem::new("there was no answer"));
        }
        let mut etcd = locked(&self.machine.site.etcd);
        if etcd.is_down || etcd.epoch != self.epoch {
            Err(Problem::new("no leader"))
        } else {
            effect(&mut etcd)
        }
    }
}

#[async_trait]
impl Connector for Machine {
    async fn secrets(&self, settings: &config::Fleet) -> Result<Secrets, Problem> {
        Secrets::read(settings)
    }

    async fn connect(&self, _: &config::Fleet, _: &str) -> Result<Arc<dyn Backend>, Problem> {
        Ok(Arc::new(Connection {
            machine: self.clone(),
            epoch: locked(&self.site.etcd).epoch,
        }))
    }
}

#[async_trait]
impl Backend for Connection {
    async fn list(&self, _: &str) -> Result<(Version, Vec<Change>), Problem> {
        self.call(|etcd| {
            Ok((
                etcd.contents.version,
                etcd.contents.keys.values().cloned().collect(),
            ))
        })
        .await
    }

    async fn watch(&self, _: &str, version: Version, pulse: Duration) -> Result<Watch, Problem> {
        let changes = self.call(|etcd| Ok(etcd.changed.subscribe())).await?;
        let connection = Self {
            machine: self.machine.clone(),
            epoch: self.epoch,
        };
        let next = move |(connection, mut changes, mut seen): (
            Self,
            watch::Receiver<()>,
            Version,
        )| async move {
            if locked(&connection.machine.site.etcd).contents.version == seen {
                let _ = timeout(pulse, changes.changed()).await;
            }
            let read = |etcd: &mut Etcd| match std::mem::replace(&mut seen, etcd.contents.version) {
                from if from < etcd.compacted => Err(Problem::new("it has compacted changes")),
                from => Ok(etcd
                    .log
                    .range(from + 1..)
                    .flat_map(|(_, changes)| changes.clone())
                    .collect()),
            };
            let item = connection.call(read).await;
            Some((item, (connection, changes, seen)))
        };
        Ok(stream::unfold((connection, changes, version), next).boxed())
    }

    async fn commit(
        &self,
        expected: Vec<(String, Version)>,
        writes: Vec<Write>,
    ) -> Result<Option<Version>, Problem> {
        let is_write = !writes.is_empty();
        let commit = |etcd: &mut Etcd| {
            let Contents { keys, leases, .. } = &etcd.contents;
            if expected
                .iter()
                .any(|(key, version)| keys.get(key).map_or(0, |it| it.version) != *version)
            {
                return Ok(None);
            }
            if writes
                .iter()
                .any(|it| matches!(it, Write::Put { lease: lease @ 1.., .. } if !leases.contains_key(lease)))
            {
                return Err(Problem::new("requested lease not found"));
            }
            etcd.apply(writes);
            Ok(Some(etcd.contents.version))
        };
        let result = self.call(commit).await;
        if is_write {
            self.machine.may_be_struck(150).await;
        }
        if self
            .machine
            .site
            .world
            .strikes("etcd's answer is lost", 100)
        {
            Err(Problem::new("there was no answer"))
        } else {
            result
        }
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId, Problem> {
        self.call(|etcd| {
            etcd.leases_granted += 1;
            etcd.contents
                .leases
                .insert(etcd.leases_granted, (ttl, Instant::now() + ttl));
            Ok(etcd.leases_granted)
        })
        .await
    }

    async fn keep_alive(&self, lease: LeaseId) -> Result<bool, Problem> {
        self.call(|etcd| {
            Ok(etcd
                .contents
                .leases
                .get_mut(&lease)
                .map(|(ttl, end)| *end = Instant::now() + *ttl)
                .is_some())
        })
        .await
    }

    async fn revoke(&self, lease: LeaseId) -> Result<(), Problem> {
        self.call(|etcd| {
            etcd.revoke(lease);
            Ok(())
        })
        .await
    }
}
