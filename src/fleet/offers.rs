//! What the fleet has for a host that only receives: the documents under a name, and the hosts
//! that declare each.

use std::collections::{BTreeMap, BTreeSet};

use super::backend::Version;
use super::layout::{self, Declared, Host};
use super::member::Fleet;
use super::watch_cache::WatchCache;
use crate::model::fleet::Document;
use crate::model::{CertificateName, Senders};
use crate::plan::fleet::receive::Offer;

/// What the other hosts declare. It stays empty on a host that receives nothing.
#[derive(Default)]
pub(super) struct Declarations {
    /// By host. Each is parsed once, since it can be large and each certificate asks.
    parsed: BTreeMap<String, (Version, Declared)>,
    /// The hosts that have been found to declare an offer.
    senders: BTreeSet<String>,
}

impl Fleet {
    /// The `followed` document is among them even while etcd has lost it.
    pub fn offers(&self, name: &CertificateName, followed: Option<&str>) -> Vec<Offer> {
        let state = &mut *self.state();
        let prefix = layout::documents_of(name);

        let mut documents: BTreeMap<&str, Document> = state
            .cache
            .under(&prefix)
            .filter_map(|(key, value)| Some((key.as_str(), value.read()?)))
            .collect();
        if let Some(key) = followed.filter(|key| key.starts_with(&prefix)) {
            documents.entry(key).or_default();
        }

        let offer = |(key, document): (&str, Document)| Offer {
            key: key.to_owned(),
            document,
            senders: state.declarations.senders_of(&state.cache, key),
        };
        documents.into_iter().map(offer).collect()
    }
}

impl Declarations {
    /// Whether this key's change can change the senders of an offer.
    pub(super) fn are_changed_by(&self, cache: &WatchCache, key: &str) -> bool {
        if let Some(process) = key.strip_prefix(layout::LIVE) {
            return self.senders.contains(layout::host_of(process));
        }
        if let Some(host) = key.strip_prefix(layout::HOSTS) {
            return self.senders.contains(host) && !is_running(cache, host);
        }
        key.starts_with(layout::DECLARED)
    }

    fn senders_of(&mut self, cache: &WatchCache, document: &str) -> Senders {
        let mut best = Senders::None;
        for (key, value) in cache.under(layout::DECLARED) {
            let host = key.trim_start_matches(layout::DECLARED);
            if !self.declared_by(cache, host, value.version).has(document) {
                continue;
            }

            self.senders.insert(host.to_owned());
            if is_running(cache, host) {
                return Senders::Running;
            }
            if let Some(entry) = cache.get::<Host>(&layout::host(host)) {
                best = best.max(Senders::LastSeen(entry.seen_at));
            }
        }
        best
    }

    fn declared_by(&mut self, cache: &WatchCache, host: &str, version: Version) -> &Declared {
        let (parsed_version, declared) = self.parsed.entry(host.to_owned()).or_default();
        if *parsed_version != version {
            *parsed_version = version;
            *declared = cache.declared_by(host);
        }
        declared
    }
}

fn is_running(cache: &WatchCache, host: &str) -> bool {
    let prefix = layout::live(&format!("{host}/"));
    cache.under(&prefix).any(|(_, value)| value.is_readable())
}
