//! The limit on open connections. A new one is never refused, since it may be the CA's: an old one goes instead.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Mutex};

use nix::sys::resource::{Resource, getrlimit};
use tokio::sync::oneshot;

use crate::os::sync::locked;

/// A CA opens about five connections for a name, each for one round trip. This many cost a few MiB.
const MOST: u64 = 512;
const LEAST: u64 = 16;

pub struct Connections {
    limit: usize,
    table: Mutex<Table>,
}

impl Connections {
    /// Leaves three quarters of the process's descriptors to orders, files and commands.
    pub fn within_descriptor_limit() -> Arc<Self> {
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft);
        Self::at_most((descriptors / 4).clamp(LEAST, MOST) as usize)
    }

    pub fn at_most(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            table: Mutex::default(),
        })
    }

    /// Counts the connection at once. The future runs `work` until it ends or is evicted.
    pub fn admit<F: Future<Output = ()>>(
        self: &Arc<Self>,
        peer: IpAddr,
        work: F,
    ) -> impl Future<Output = ()> + use<F> {
        let (keep, evicted) = oneshot::channel();
        let source = source_of(peer);
        let mut table = locked(&self.table);
        if table.open >= self.limit {
            table.evict();
        }
        let seat = Seat {
            connections: self.clone(),
            source,
            number: table.insert(source, keep),
        };
        async move {
            let _seat = seat;
            tokio::select! {
                biased;
                () = work => {}
                _ = evicted => {}
            }
        }
    }

    /// Evicts half of them, when the process is short of descriptors.
    pub fn relieve(&self) {
        let mut table = locked(&self.table);
        for _ in 0..table.open.div_ceil(2) {
            table.evict();
        }
    }
}

#[derive(Default)]
struct Table {
    /// By order of arrival. Dropping a sender ends its connection.
    sources: HashMap<IpAddr, BTreeMap<u64, oneshot::Sender<()>>>,
    open: usize,
    arrivals: u64,
}

impl Table {
    fn insert(&mut self, source: IpAddr, keep: oneshot::Sender<()>) -> u64 {
        self.arrivals += 1;
        self.open += 1;
        self.sources
            .entry(source)
            .or_default()
            .insert(self.arrivals, keep);
        self.arrivals
    }

    /// The oldest of the source that has the most, so that a flood from one host pushes out only itself.
    fn evict(&mut self) {
        let oldest = self.sources.iter().filter_map(|(source, open)| {
            Some((open.len(), Reverse(*open.keys().next()?), *source))
        });
        if let Some((_, Reverse(number), source)) = oldest.max() {
            self.remove(source, number);
        }
    }

    fn remove(&mut self, source: IpAddr, number: u64) {
        let Some(open) = self.sources.get_mut(&source) else {
            return;
        };
        if open.remove(&number).is_some() {
            self.open -= 1;
        }
        if open.is_empty() {
            self.sources.remove(&source);
        }
    }
}

struct Seat {
    connections: Arc<Connections>,
    source: IpAddr,
    number: u64,
}

impl Drop for Seat {
    fn drop(&mut self) {
        locked(&self.connections.table).remove(self.source, self.number);
    }
}

/// One IPv6 host has a whole /64 to choose from.
fn source_of(peer: IpAddr) -> IpAddr {
    match peer {
        IpAddr::V4(_) => peer,
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_flood_pushes_out_its_own_oldest() {
        let connections = Connections::at_most(3);
        let admit = |peer: &str| connections.admit(peer.parse().unwrap(), pending());
        let all = [
            "192.0.2.1",
            "2001:db8::1",
            "2001:db8::2",
            "2001:db8::3",
            "2001:db8::4",
        ]
        .map(admit);
        assert_eq!(
            all.map(|served| served.now_or_never().is_some()),
            [false, true, true, false, false]
        );
        let table = locked(&connections.table);
        assert_eq!((table.open, table.sources.len()), (0, 0));
    }

    #[tokio::test]
    async fn a_shortage_of_descriptors_evicts_the_older_half() {
        let connections = Connections::at_most(9);
        let all = [(); 3].map(|()| connections.admit([192, 0, 2, 1].into(), pending()));
        connections.relieve();
        assert_eq!(
            all.map(|served| served.now_or_never().is_some()),
            [true, true, false]
        );
    }
}
