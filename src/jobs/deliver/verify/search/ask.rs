//! Asks a service's own ports which certificate they present.

use std::time::Duration;

use futures_util::future::join_all;

use super::shared::{Recency, ServicePorts};
use crate::jobs::deliver::verify::explain::earlier_revision;
use crate::jobs::deliver::verify::watch::{Watcher, kept_revisions};
use crate::model::search::{PortAnswer, Protocol, Search};
use crate::pki::{Leaf, covers, is_placeholder};
use crate::plan::delivery::search::{self, Occasion, OwnPort, Spoken};
use crate::plan::delivery::verification::ProbeErrorKind;

/// postscreen holds its greeting back for six seconds.
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// After a graceful reload, the old workers still answer for a moment.
const SWITCH_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Asker<'a> {
    pub watcher: &'a Watcher<'a>,
    pub known: &'a ServicePorts,
    pub occasion: Occasion,
}

impl Asker<'_> {
    /// Brings `search` up to date with the ports that are open now.
    pub async fn update(&self, search: &mut Search, own: &[OwnPort]) {
        search::keep_open(search, own);
        self.ask_all(search, own, search::is_to_ask, Recency::Any)
            .await;
        self.ask_all(search, own, search::is_to_try_again, Recency::SinceReload)
            .await;

        if search::may_still_switch(search, self.occasion) {
            self.watcher.cx.effects.sleep(SWITCH_PAUSE).await;
            self.ask_all(search, own, search::is_to_ask, Recency::Any)
                .await;
        }
    }

    async fn ask_all(
        &self,
        search: &mut Search,
        own: &[OwnPort],
        is_due: fn(&Search, &OwnPort, Occasion) -> bool,
        recency: Recency,
    ) {
        let mut due = own.to_vec();
        due.retain(|port| is_due(search, port, self.occasion));

        let answers = join_all(due.iter().map(|port| self.ask(search, port, recency))).await;
        for (port, answer) in due.iter().zip(answers) {
            if let Some(answer) = answer {
                search.ports.insert(port.address, answer);
            }
        }
    }

    /// `None` if nothing new was learned.
    async fn ask(&self, search: &Search, port: &OwnPort, recency: Recency) -> Option<PortAnswer> {
        let cx = self.watcher.cx;
        let names = &self.watcher.current.request.names;

        let spoken = match search::known_protocol(search, port) {
            Some(protocol) => Spoken::Tls(protocol),
            None => self.known.spoken(cx, port, names, recency).await,
        };
        match spoken {
            Spoken::Tls(protocol) => {
                let earlier = search.ports.get(&port.address);
                self.ask_for_names(port, protocol, earlier).await
            }
            Spoken::NoTls => Some(PortAnswer::NoTls {
                socket: port.socket,
            }),
            Spoken::NoAnswer => None,
        }
    }

    async fn ask_for_names(
        &self,
        port: &OwnPort,
        protocol: Protocol,
        earlier: Option<&PortAnswer>,
    ) -> Option<PortAnswer> {
        let effects = &self.watcher.cx.effects;
        let request = &self.watcher.current.request;

        let mut other = None;
        let mut rival = None;
        for name in search::names_to_ask(earlier, protocol, &request.names, self.occasion) {
            let target = search::target(port, protocol, name);
            let leaf = match effects.presented(&target, request, PROBE_TIMEOUT).await {
                Ok(presented) => presented.leaf,
                Err(error) if error.kind == ProbeErrorKind::Rejected => continue,
                Err(_) => return None,
            };

            let is_known_as_other = matches!(earlier, Some(PortAnswer::Other { certificate, .. })
                if *certificate == Some(leaf.fingerprint));
            if !is_known_as_other && self.is_ours(&leaf).await {
                let name = name.clone();
                return Some(PortAnswer::Ours { protocol, name });
            }
            if leaf.names.contains(name) && !self.is_renewed_here(&leaf) {
                rival.get_or_insert(name.clone());
            }
            other.get_or_insert(leaf);
        }

        // A port that was ours is let go only for another certificate that is kept renewed here,
        // and is no mere default for a name that the server has lost.
        if let Some(PortAnswer::Ours { name, .. }) = earlier {
            let takes_its_place = |leaf: &Leaf| {
                self.is_renewed_here(leaf)
                    && (protocol.has_one_certificate() || covers(&leaf.names, name))
            };
            if !other.as_ref().is_some_and(takes_its_place) {
                return None;
            }
        }
        if let Some(name) = rival {
            return Some(PortAnswer::Rival { protocol, name });
        }
        Some(PortAnswer::Other {
            protocol,
            certificate: other.map(|leaf| leaf.fingerprint),
        })
    }

    async fn is_ours(&self, leaf: &Leaf) -> bool {
        let watcher = self.watcher;
        if leaf.fingerprint == watcher.current.fingerprint
            || watcher.was_delivered(leaf)
            || earlier_revision(watcher, leaf).await.is_some()
        {
            return true;
        }

        let names = &watcher.current.request.names;
        if !leaf.names.iter().any(|name| names.contains(name)) {
            return false;
        }
        // The files of a placeholder do not outlive the first revisions.
        let is_our_placeholder = is_placeholder(leaf)
            && leaf.key_type == Some(watcher.current.request.key_type)
            && leaf.names.iter().all(|name| names.contains(name));
        is_our_placeholder || self.is_from_before_rename(leaf).await
    }

    /// Whether it is a revision of a retired certificate that has one in common with ours.
    async fn is_from_before_rename(&self, leaf: &Leaf) -> bool {
        let cx = self.watcher.cx;
        let Some(set) = cx.certificate_set() else {
            return false;
        };
        let names = &self.watcher.current.request.names;
        let mut folders = Vec::new();
        for managed in set.managed.values() {
            if managed.config_status.is_retired()
                && let Some(last) = &cx.store.record(&managed.name).current
                && last.request.names.iter().any(|name| names.contains(name))
            {
                folders.push(cx.state.folder(&managed.name));
            }
        }
        if folders.is_empty() {
            return false;
        }

        let own_folder = self.watcher.folder();
        let served = leaf.fingerprint;
        let search = move || {
            let ours = kept_revisions(&own_folder)?;
            let mut theirs = folders.iter().flat_map(kept_revisions);
            Ok(theirs.any(|revisions| {
                revisions.contains_key(&served)
                    && ours.keys().any(|key| revisions.contains_key(key))
            }))
        };
        cx.read_blocking(search).await.unwrap_or(false)
    }

    /// Whether it is the current revision of a certificate that is declared.
    fn is_renewed_here(&self, leaf: &Leaf) -> bool {
        let cx = self.watcher.cx;
        let Some(set) = cx.certificate_set() else {
            return false;
        };
        let mut holders = cx.store.holders_of(leaf.fingerprint).into_iter();
        holders.any(|name| set.config.certificates.contains_key(&name))
    }
}
