//! The copy in memory of all that a fleet keeps in etcd. A watch keeps it up to date.

use std::collections::BTreeMap;
use std::ops::Bound;

use serde::de::DeserializeOwned;

use super::backend::{ABSENT, Backend, Change, LeaseId, NO_LEASE, Version};
use super::layout::{self, FORMAT, FORMAT_VERSION, SECRET};
use super::seal::{self, SecretId, Secrets};
use crate::model::Problem;

#[derive(Default)]
pub struct WatchCache {
    /// The version of the last change that it has seen.
    pub(super) version: Version,
    /// By their keys, without the fleet's prefix.
    pub(super) entries: BTreeMap<String, CachedValue>,
}

#[derive(Clone)]
pub struct CachedValue {
    pub version: Version,
    pub lease: LeaseId,
    pub(super) secret: SecretId,
    /// `None` if its seal does not open. It then counts as absent, and the next write replaces it.
    pub(super) plain: Option<Box<[u8]>>,
}

/// A change in etcd, with its value unsealed.
pub(super) struct Update {
    /// Without the fleet's prefix.
    pub key: String,
    pub version: Version,
    /// `None` if the key was deleted.
    pub value: Option<CachedValue>,
}

/// Why a host cannot use what it has found in etcd.
#[derive(Debug)]
pub(super) enum Incompatible {
    NewerFormat(u32),
    OtherSecret,
}

impl WatchCache {
    /// Reads all keys of the fleet.
    pub(super) async fn load(
        backend: &dyn Backend,
        prefix: &str,
        secrets: &Secrets,
    ) -> Result<Self, Problem> {
        let (version, found) = backend.list(prefix).await?;
        let entries = found
            .into_iter()
            .map(|change| Update::unseal(prefix, secrets, change))
            .filter_map(|update| Some((update.key, update.value?)))
            .collect();
        Ok(Self { version, entries })
    }

    pub(super) fn apply(&mut self, update: Update) {
        self.version = self.version.max(update.version);
        match update.value {
            Some(value) => self.entries.insert(update.key, value),
            None => self.entries.remove(&update.key),
        };
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        self.entries.get(key)?.read()
    }

    pub fn version(&self) -> Version {
        self.version
    }

    pub fn version_of(&self, key: &str) -> Version {
        self.entries.get(key).map_or(ABSENT, |value| value.version)
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.version_of(key) != ABSENT
    }

    pub fn under(&self, prefix: &str) -> impl Iterator<Item = (&String, &CachedValue)> {
        self.entries
            .range::<str, _>((Bound::Included(prefix), Bound::Unbounded))
            .take_while(move |(key, _)| key.starts_with(prefix))
    }

    /// The running processes, each as `HOST/INSTANCE`.
    pub fn processes(&self) -> impl Iterator<Item = &str> {
        self.under(layout::LIVE)
            .filter(|(_, value)| value.is_readable())
            .filter_map(|(key, _)| key.strip_prefix(layout::LIVE))
    }

    pub fn declared_by(&self, host: &str) -> layout::Declared {
        self.get(&layout::declared(host)).unwrap_or_default()
    }

    /// The keys whose values were altered, or written by a stranger.
    pub fn refused(&self) -> impl Iterator<Item = &String> {
        self.entries
            .iter()
            .filter(|(_, value)| !value.is_readable())
            .map(|(key, _)| key)
    }

    /// The keys of the lasting values that have another of our secrets than this one.
    pub(super) fn sealed_otherwise(&self, secret: SecretId) -> impl Iterator<Item = &String> {
        self.entries
            .iter()
            .filter(|(key, value)| *key != FORMAT && value.lease == NO_LEASE)
            .filter(move |(_, value)| value.is_readable() && value.secret != secret)
            .map(|(key, _)| key)
    }

    /// The secret that the fleet writes with. `None` if that is not settled: the fleet is new, or
    /// the mark that shows it is damaged.
    pub(super) fn secret_in_use(&self, ours: &Secrets) -> Result<Option<SecretId>, Incompatible> {
        if let Some(format) = self.get::<u32>(FORMAT)
            && format > FORMAT_VERSION
        {
            return Err(Incompatible::NewerFormat(format));
        }

        if let Some(mark) = self.entries.get(SECRET) {
            if mark.is_readable() {
                return Ok(Some(mark.secret));
            }
            // Whoever sets a real mark writes a value of its own with the same secret.
            if !ours.has(mark.secret) && self.secrets_of_values().any(|id| id == mark.secret) {
                return Err(Incompatible::OtherSecret);
            }
        }

        let has_values = self.secrets_of_values().next().is_some();
        if has_values && !self.secrets_of_values().any(|id| ours.has(id)) {
            return Err(Incompatible::OtherSecret);
        }
        Ok(None)
    }

    fn secrets_of_values(&self) -> impl Iterator<Item = SecretId> {
        self.entries
            .iter()
            .filter(|(key, _)| !layout::is_mark(key))
            .map(|(_, value)| value.secret)
    }
}

impl CachedValue {
    pub fn read<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(self.plain.as_deref()?).ok()
    }

    pub(super) fn is_readable(&self) -> bool {
        self.plain.is_some()
    }
}

impl Update {
    pub fn unseal(prefix: &str, secrets: &Secrets, change: Change) -> Self {
        let key = change.key.strip_prefix(prefix).unwrap_or(&change.key);
        let value = change.value.map(|sealed| {
            let secret = seal::secret_id(&sealed);
            let plain = if key == FORMAT {
                Some(sealed)
            } else {
                secrets.open(&change.key, &sealed)
            };
            CachedValue {
                version: change.version,
                lease: change.lease,
                secret,
                plain: plain.map(Vec::into_boxed_slice),
            }
        });

        Self {
            key: key.to_owned(),
            version: change.version,
            value,
        }
    }
}

impl From<Incompatible> for Problem {
    fn from(incompatible: Incompatible) -> Self {
        match incompatible {
            Incompatible::NewerFormat(format) => Self::new(format!(
                "the fleet has format {format}, and this release knows only format \
                 {FORMAT_VERSION}"
            ))
            .with_fix("upgrade certkeeper on this host"),
            Incompatible::OtherSecret => Self::new("this host's secret is not the fleet's")
                .with_fix(
                    "copy `secret_file` from another host, or while you change it, give the former \
                 one as `old_secret_file`",
                ),
        }
    }
}
