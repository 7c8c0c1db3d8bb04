//! The copy in memory of all that a fleet keeps in etcd.

use std::collections::BTreeMap;
use std::ops::Bound;

use serde::de::DeserializeOwned;

use super::backend::{Change, LeaseId, Version};
use super::layout::{FORMAT, FORMAT_VERSION, SECRET};
use super::seal::{SecretId, Secrets};
use super::{layout, seal};

#[derive(Default)]
pub struct WatchCache {
    /// That of the last change which it has seen.
    pub(super) version: Version,
    /// By their keys without the prefix.
    pub(super) entries: BTreeMap<String, Entry>,
}

#[derive(Clone)]
pub struct Entry {
    pub version: Version,
    pub lease: LeaseId,
    pub(super) secret: SecretId,
    /// `None` if it was refused. It then counts as absent, and the next write replaces it.
    pub(super) plain: Option<Box<[u8]>>,
}

/// Why a host cannot use what it has found in etcd.
#[derive(Debug, thiserror::Error)]
pub(super) enum Unfit {
    #[error(
        "the fleet has format {0}, and this release knows only format {FORMAT_VERSION}; upgrade certkeeper on this host"
    )]
    Format(u32),
    #[error(
        "this host's secret is not the fleet's; copy `secret_file` from another host, or while you change it, give \
         the former one as `old_secret_file`"
    )]
    Secret,
}

impl WatchCache {
    pub(super) fn new(
        prefix: &str,
        secrets: &Secrets,
        (version, found): (Version, Vec<Change>),
    ) -> Self {
        let entries = found
            .into_iter()
            .map(|change| Entry::open(prefix, secrets, change));
        Self {
            version,
            entries: entries
                .filter_map(|(key, entry)| Some((key, entry?)))
                .collect(),
        }
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        self.entries.get(key)?.read()
    }

    pub fn version_of(&self, key: &str) -> Version {
        self.entries.get(key).map_or(0, |entry| entry.version)
    }

    pub fn under(&self, prefix: &str) -> impl Iterator<Item = (&String, &Entry)> {
        let from = self
            .entries
            .range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        from.take_while(move |(key, _)| key.starts_with(prefix))
    }

    /// The running processes, each as `HOST/INSTANCE`.
    pub fn processes(&self) -> impl Iterator<Item = &str> {
        self.under(layout::LIVE)
            .filter(|(_, it)| it.plain.is_some())
            .filter_map(|(key, _)| key.strip_prefix(layout::LIVE))
    }

    pub fn declared_by(&self, host: &str) -> layout::Declared {
        self.get(&format!("{}{host}", layout::DECLARED))
            .unwrap_or_default()
    }

    /// The keys whose values were altered, or written by a stranger.
    pub fn refused(&self) -> impl Iterator<Item = &String> {
        self.entries
            .iter()
            .filter(|(_, entry)| entry.plain.is_none())
            .map(|(key, _)| key)
    }

    /// The lasting values that have another of our secrets than this one.
    pub(super) fn sealed_otherwise(&self, secret: SecretId) -> impl Iterator<Item = &String> {
        let is_other = move |entry: &Entry| {
            entry.secret != secret && entry.lease == 0 && entry.plain.is_some()
        };
        self.entries
            .iter()
            .filter(move |(key, entry)| *key != FORMAT && is_other(entry))
            .map(|(key, _)| key)
    }

    /// The secret that the fleet writes with. `None` if that is not settled: the fleet is new, or its mark is damaged.
    pub(super) fn secret(&self, ours: &Secrets) -> Result<Option<SecretId>, Unfit> {
        let format = self.entries.get(FORMAT).and_then(Entry::read::<u32>);
        if let Some(newer) = format.filter(|format| *format > FORMAT_VERSION) {
            return Err(Unfit::Format(newer));
        }
        let mark = self.entries.get(SECRET);
        let others = || {
            self.entries
                .iter()
                .filter(|(key, _)| ![FORMAT, SECRET].contains(&key.as_str()))
                .map(|(_, it)| it)
        };
        match mark {
            Some(mark) if mark.plain.is_some() => Ok(Some(mark.secret)),
            // A real mark has company: whoever sets it writes a value of its own with it.
            Some(mark) if !ours.has(mark.secret) && others().any(|it| it.secret == mark.secret) => {
                Err(Unfit::Secret)
            }
            _ if others().next().is_some() && !others().any(|it| ours.has(it.secret)) => {
                Err(Unfit::Secret)
            }
            _ => Ok(None),
        }
    }
}

impl Entry {
    /// The key without the prefix, and `None` if it was deleted.
    pub(super) fn open(prefix: &str, secrets: &Secrets, change: Change) -> (String, Option<Self>) {
        let Change {
            key,
            value,
            version,
            lease,
        } = change;
        let short = key.strip_prefix(prefix).unwrap_or(&key).to_owned();
        let entry = value.map(|value| Self {
            version,
            lease,
            secret: seal::secret_id(&value),
            plain: if short == FORMAT {
                Some(value)
            } else {
                secrets.open(&key, &value)
            }
            .map(Into::into),
        });
        (short, entry)
    }

    pub fn read<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(self.plain.as_deref()?).ok()
    }
}
