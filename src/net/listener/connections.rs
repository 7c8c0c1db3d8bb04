//! The limit on open connections.
//!
//! A new connection is never refused, since it may be the CA's or the scraper's. An old one is
//! evicted instead.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;

use crate::os::sync::locked;

/// Several listeners can share one.
pub struct ConnectionLimit {
    limit: usize,
    open: Mutex<OpenConnections>,
}

impl ConnectionLimit {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            open: Mutex::default(),
        })
    }

    /// Counts the connection at once. The future runs `work` until it ends or is evicted.
    pub(super) fn admit<F: Future<Output = ()>>(
        self: &Arc<Self>,
        peer: IpAddr,
        work: F,
    ) -> impl Future<Output = ()> + use<F> {
        let mut open = locked(&self.open);
        if open.count >= self.limit {
            open.evict_one();
        }

        let (keep_alive, evicted) = oneshot::channel();
        let permit = Permit {
            limit: self.clone(),
            id: open.insert(source_of(peer), keep_alive),
        };
        async move {
            let _permit = permit;
            tokio::select! {
                biased;
                () = work => {}
                _ = evicted => {}
            }
        }
    }

    /// For when the process is short of descriptors.
    pub(super) fn evict_half(&self) {
        let mut open = locked(&self.open);
        for _ in 0..open.count.div_ceil(2) {
            open.evict_one();
        }
    }
}

/// One IPv6 host has a whole /64 to choose from.
fn source_of(peer: IpAddr) -> IpAddr {
    match peer {
        IpAddr::V4(_) => peer,
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
    }
}

#[derive(Default)]
struct OpenConnections {
    /// For each source, by order of arrival. Dropping a sender ends its connection.
    by_source: HashMap<IpAddr, BTreeMap<u64, oneshot::Sender<()>>>,
    count: usize,
    arrivals: u64,
}

#[derive(Clone, Copy)]
struct ConnectionId {
    source: IpAddr,
    arrival: u64,
}

impl OpenConnections {
    fn insert(&mut self, source: IpAddr, keep_alive: oneshot::Sender<()>) -> ConnectionId {
        self.count += 1;
        self.arrivals += 1;

        let arrival = self.arrivals;
        let of_source = self.by_source.entry(source).or_default();
        of_source.insert(arrival, keep_alive);
        ConnectionId { source, arrival }
    }

    fn remove(&mut self, id: ConnectionId) {
        let Some(of_source) = self.by_source.get_mut(&id.source) else {
            return;
        };

        if of_source.remove(&id.arrival).is_some() {
            self.count -= 1;
        }
        if of_source.is_empty() {
            self.by_source.remove(&id.source);
        }
    }

    /// Evicts the oldest connection of the source that has the most, so that a flood from one host
    /// pushes out only itself.
    fn evict_one(&mut self) {
        let busiest = self
            .by_source
            .iter()
            .max_by_key(|(_, of_source)| (of_source.len(), Reverse(of_source.keys().next())));

        if let Some((&source, of_source)) = busiest
            && let Some(&arrival) = of_source.keys().next()
        {
            self.remove(ConnectionId { source, arrival });
        }
    }
}

/// Counts a connection for as long as it lives.
struct Permit {
    limit: Arc<ConnectionLimit>,
    id: ConnectionId,
}

impl Drop for Permit {
    fn drop(&mut self) {
        locked(&self.limit.open).remove(self.id);
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use futures_util::FutureExt;

    use super::*;

    fn was_evicted(connection: impl Future) -> bool {
        connection.now_or_never().is_some()
    }

    #[tokio::test]
    async fn a_flood_pushes_out_its_own_oldest() {
        let limit = ConnectionLimit::new(3);
        let peers = [
            "192.0.2.1",
            "2001:db8::1",
            "2001:db8::2",
            "2001:db8::3",
            "2001:db8::4",
        ];

        let connections = peers.map(|peer| limit.admit(peer.parse().unwrap(), pending()));
        assert_eq!(
            connections.map(was_evicted),
            [false, true, true, false, false]
        );

        let open = locked(&limit.open);
        assert_eq!(open.count, 0);
        assert!(open.by_source.is_empty());
    }

    #[tokio::test]
    async fn a_shortage_of_descriptors_evicts_the_older_half() {
        let limit = ConnectionLimit::new(9);
        let connections = [(); 3].map(|()| limit.admit([192, 0, 2, 1].into(), pending()));

        limit.evict_half();
        assert_eq!(connections.map(was_evicted), [true, true, false]);
    }
}
