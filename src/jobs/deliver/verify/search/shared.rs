//! What has been learned of each service's ports, for all of its certificates.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Mutex as AsyncMutex;

use crate::delivery::ports;
use crate::jobs::Context;
use crate::model::{CertificateName, Identifier, Reload, Service, Timestamp};
use crate::os::sync::locked;
use crate::plan::delivery::search::{OwnPort, OwnPorts, Spoken};

/// A config can change, and a container's sockets can, while our sockets stay the same.
const LIST_LIFETIME: Duration = Duration::from_secs(60);
/// For this long, a list is used without a look at whether the sockets have changed.
const STAMP_LIFETIME: Duration = Duration::from_secs(1);

/// By the name of the service.
#[derive(Default)]
pub struct KnownPorts(Mutex<HashMap<String, Arc<ServicePorts>>>);

#[derive(Default)]
pub(super) struct ServicePorts {
    /// By how the service's processes are found. It is held while a list is made, so that all who
    /// wait get that one.
    lists: AsyncMutex<HashMap<Reload, List>>,
    spoken: Mutex<HashMap<PortKey, Arc<AsyncMutex<Option<Learned>>>>>,
    /// How often the service has been reloaded.
    reloads: Mutex<u64>,
}

/// The address, and the socket's inode.
type PortKey = (SocketAddr, u64);

struct List {
    ports: Arc<OwnPorts>,
    reloads: u64,
    made_at: Timestamp,
    confirmed_at: Timestamp,
    /// No certificate gets the same list twice, so a host with few always looks anew.
    users: HashSet<CertificateName>,
}

#[derive(Clone, Copy)]
struct Learned {
    spoken: Spoken,
    reloads: u64,
}

/// How recent the knowledge that a port has no TLS must be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Recency {
    Any,
    SinceReload,
}

impl KnownPorts {
    /// A reload may have changed all that is known of a service.
    pub fn note_reload(&self, service: &str) {
        *locked(&self.of(service).reloads) += 1;
    }

    pub(super) fn of(&self, service: &str) -> Arc<ServicePorts> {
        locked(&self.0).entry(service.into()).or_default().clone()
    }
}

impl ServicePorts {
    pub async fn list(
        &self,
        cx: &Context,
        service: &Service,
        user: &CertificateName,
    ) -> Arc<OwnPorts> {
        let mut lists = self.lists.lock().await;
        let reloads = *locked(&self.reloads);
        if let Some(list) = lists.get_mut(&service.reload)
            && list.reloads == reloads
            && list.users.insert(user.clone())
            && list.is_current(cx).await
        {
            return list.ports.clone();
        }

        let ports = Arc::new(cx.effects.own_ports(service).await);
        self.forget_all_but(&ports.ports);
        lists.retain(|_, list| list.reloads == reloads);
        let list = List {
            ports: ports.clone(),
            reloads,
            made_at: cx.now(),
            confirmed_at: cx.now(),
            users: HashSet::from([user.clone()]),
        };
        lists.insert(service.reload.clone(), list);
        ports
    }

    /// A port that gave no answer is tried again with each new list.
    fn forget_all_but(&self, open: &[OwnPort]) {
        locked(&self.spoken).retain(|key, learned| {
            let learned = learned.try_lock().ok().and_then(|learned| *learned);
            let had_no_answer = learned.is_some_and(|known| known.spoken == Spoken::NoAnswer);
            !had_no_answer && open.iter().any(|port| (port.address, port.socket) == *key)
        });
    }

    /// What a port speaks. However many certificates ask, it gets one connection.
    pub async fn spoken(
        &self,
        cx: &Context,
        port: &OwnPort,
        names: &[Identifier],
        recency: Recency,
    ) -> Spoken {
        let key = (port.address, port.socket);
        let slot = locked(&self.spoken).entry(key).or_default().clone();
        let mut learned = slot.lock().await;

        let reloads = *locked(&self.reloads);
        if let Some(known) = *learned {
            let is_still_silent = known.spoken == Spoken::NoTls && recency == Recency::Any;
            if known.reloads == reloads || is_still_silent {
                return known.spoken;
            }
        }

        let spoken = cx.effects.identify(port, names).await;
        *learned = Some(Learned { spoken, reloads });
        spoken
    }
}

impl List {
    async fn is_current(&mut self, cx: &Context) -> bool {
        let now = cx.now();
        let Some(stamp) = self.ports.stamp else {
            return false;
        };
        if now < self.confirmed_at || now.since(self.made_at) >= LIST_LIFETIME {
            return false;
        }
        if now.since(self.confirmed_at) < STAMP_LIFETIME {
            return true;
        }

        self.confirmed_at = now;
        cx.read_blocking(|| Ok(ports::stamp())).await == Ok(stamp)
    }
}
