//! Ports that are bound while somebody holds a lease on them.

mod bind;
mod connections;
mod holder;

use std::future::poll_fn;
use std::io;
use std::io::ErrorKind;
use std::net::{Shutdown, SocketAddr};
use std::sync::{Arc, Mutex, Weak};
use std::task::Poll;
use std::time::Duration;

pub use connections::Connections;
use futures_util::future::BoxFuture;
pub use holder::{Holder, port_holder};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::{Lease, ListenError, Port};
use crate::os::sync::locked;

/// Accepting pauses after this many, so that they are served before a flood can push them out.
const ACCEPT_BURST: usize = 8;
/// Long enough not to spin while the process is out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);

/// What is spoken on a port.
pub trait Protocol: Send + Sync + 'static {
    /// Ends within a deadline of its own, whatever the peer does.
    fn serve(self: Arc<Self>, stream: TcpStream) -> BoxFuture<'static, ()>;
}

pub struct Listener {
    port: Port,
    protocol: Arc<dyn Protocol>,
    connections: Arc<Connections>,
    state: Mutex<State>,
}

impl Listener {
    pub fn new(port: Port, protocol: Arc<dyn Protocol>, connections: Arc<Connections>) -> Self {
        Self {
            port,
            protocol,
            connections,
            state: Mutex::default(),
        }
    }

    /// For leases taken from now on. Earlier ones keep their addresses.
    pub fn set_addresses(&self, addresses: &[SocketAddr]) {
        locked(&self.state).addresses = addresses.to_vec();
    }

    pub async fn lease(&self) -> Result<Lease, ListenError> {
        match self.hold_all() {
            Ok(holds) => Ok(Arc::new(holds)),
            Err(failure) => Err(failure.explain(self.port).await),
        }
    }

    /// Returns once the sockets that have no lease are closed, with all their connections.
    pub async fn closed(&self) {
        let sockets: Vec<_> = locked(&self.state)
            .sockets
            .iter()
            .map(|(socket, _)| socket.clone())
            .collect();
        for socket in sockets.iter().filter(|socket| !socket.is_open()) {
            socket.closing.closed().await;
        }
    }

    fn hold_all(&self) -> Result<Vec<Arc<Binding>>, bind::BindError> {
        let State { addresses, sockets } = &mut *locked(&self.state);
        sockets.retain(|(socket, _)| !socket.closing.is_closed());
        // An address of an earlier config that overlaps a new one would look like somebody else's.
        for (socket, _) in sockets
            .iter()
            .filter(|(socket, _)| !addresses.contains(&socket.address))
        {
            if addresses
                .iter()
                .any(|address| holder::overlap(*address, socket.address))
            {
                socket.close();
            }
        }
        let (mut holds, mut skipped) = (Vec::new(), None);
        for &address in addresses.iter() {
            let open = sockets
                .iter()
                .find(|(socket, _)| socket.address == address && socket.is_open());
            if let Some((socket, hold)) = open {
                if let Some(hold) = hold.upgrade() {
                    holds.push(hold);
                    continue;
                }
                // Another thread is in the middle of dropping the last lease.
                socket.close();
            }
            match bind::bind(address) {
                Ok(listener) => {
                    let hold = Arc::new(Binding(self.start(address, listener)));
                    sockets.push((hold.0.clone(), Arc::downgrade(&hold)));
                    holds.push(hold);
                }
                Err(failure) if failure.is_lack_of_ipv6() => skipped = Some(failure),
                Err(failure) => return Err(failure),
            }
        }
        if holds.is_empty() {
            Err(skipped.unwrap_or(bind::BindError::NoAddress))
        } else {
            Ok(holds)
        }
    }

    fn start(&self, address: SocketAddr, listener: TcpListener) -> Arc<Socket> {
        let (closing, closes) = watch::channel(false);
        let socket = Arc::new(Socket {
            address,
            listener: Mutex::new(Some(listener)),
            closing,
        });
        let accepting = accept(
            socket.clone(),
            self.protocol.clone(),
            self.connections.clone(),
        );
        tokio::spawn(until_closed(closes, accepting));
        socket
    }
}

#[derive(Default)]
struct State {
    addresses: Vec<SocketAddr>,
    sockets: Vec<(Arc<Socket>, Weak<Binding>)>,
}

/// Frees the port the moment it is dropped, not when the accepting task next runs.
struct Binding(Arc<Socket>);

impl Drop for Binding {
    fn drop(&mut self) {
        self.0.close();
    }
}

struct Socket {
    address: SocketAddr,
    listener: Mutex<Option<TcpListener>>,
    /// Every task of this socket holds a receiver, so the channel closes when the last has ended.
    closing: watch::Sender<bool>,
}

impl Socket {
    fn is_open(&self) -> bool {
        locked(&self.listener).is_some()
    }

    fn close(&self) {
        let mut slot = locked(&self.listener);
        if let Some(listener) = slot.take() {
            // A child between fork and exec has a copy of the descriptor, which would keep the port.
            let _ = socket2::SockRef::from(&listener).shutdown(Shutdown::Both);
        }
        self.closing.send_replace(true);
    }

    async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        poll_fn(|cx| {
            locked(&self.listener)
                .as_ref()
                .map_or(Poll::Pending, |listener| listener.poll_accept(cx))
        })
        .await
    }
}

async fn accept(socket: Arc<Socket>, protocol: Arc<dyn Protocol>, connections: Arc<Connections>) {
    loop {
        for _ in 0..ACCEPT_BURST {
            match socket.accept().await {
                Ok((stream, peer)) => {
                    let _ = stream.set_nodelay(true);
                    let served = connections.admit(peer.ip(), protocol.clone().serve(stream));
                    tokio::spawn(until_closed(socket.closing.subscribe(), served));
                }
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset
                    ) => {}
                // Out of descriptors or memory: the one who waits may be the CA, so make room.
                Err(error) => {
                    tracing::debug!("cannot accept a connection on {}: {error}", socket.address);
                    connections.relieve();
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        tokio::task::yield_now().await;
    }
}

async fn until_closed(mut closes: watch::Receiver<bool>, work: impl Future<Output = ()>) {
    tokio::select! {
        biased;
        () = work => {}
        _ = closes.wait_for(|closing| *closing) => {}
    }
}
