//! Listening on the `[metrics]` addresses, as the config changes.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::io;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;

use super::endpoints::Endpoints;
use super::{sleep_or_never, warn};
use crate::challenge::port_holder;
use crate::engine::Handle;
use crate::engine::scheduler::Sizes;
use crate::os::open_files;
use crate::os::sync::blocking;

/// Room for a proxy's headers and a browser's cookies.
const HEADER_LIMIT: usize = 32 * 1024;
const HEADER_TIME: Duration = Duration::from_secs(10);
/// Prometheus gives a scrape 10 seconds by default.
const CONNECTION_TIME: Duration = Duration::from_secs(60);
const BIND_RETRY: Duration = Duration::from_secs(5);

pub async fn serve(handle: Handle) {
    let endpoints = Arc::new(Endpoints::new(handle.clone()));
    let most = Sizes::for_open_files(open_files::limit()).metrics_clients;
    let mut listeners = Listeners::default();
    let (mut tasks, mut open) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
    loop {
        listeners.follow(&handle).await;
        let retry = listeners
            .retry_at
            .map(|at| at.saturating_duration_since(Instant::now()));
        tokio::select! {
            accepted = listeners.accept() => match accepted {
                Ok(stream) => {
                    open.retain(|task| !task.is_finished());
                    // The oldest makes room, so that silent clients cannot keep a scraper out.
                    if open.len() >= most && let Some(oldest) = open.pop_front() {
                        oldest.abort();
                    }
                    open.push_back(tasks.spawn(converse(stream, endpoints.clone())));
                    tokio::task::yield_now().await;
                }
                // Out of open files, most likely, and the same error would come back at once.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
            Some(_) = tasks.join_next() => {}
            () = handle.changed() => {}
            () = sleep_or_never(retry) => {}
        }
    }
}

#[derive(Default)]
struct Listeners {
    wanted: Vec<SocketAddr>,
    bound: BTreeMap<SocketAddr, TcpListener>,
    retry_at: Option<Instant>,
    /// Kept so that `/proc` is searched for a port's holder only once.
    errors: BTreeMap<SocketAddr, (ErrorKind, String)>,
    warning: Option<String>,
}

impl Listeners {
    async fn follow(&mut self, handle: &Handle) {
        let config = handle.config();
        let wanted = &config.metrics.listen;
        if *wanted == self.wanted && self.retry_at.is_none_or(|at| Instant::now() < at) {
            return;
        }
        self.wanted.clone_from(wanted);
        self.bound.retain(|address, _| wanted.contains(address));
        let mut earlier = std::mem::take(&mut self.errors);
        for &address in wanted {
            if self.bound.contains_key(&address) {
                continue;
            }
            match bind(address) {
                Ok(listener) => {
                    tracing::info!("serving metrics at http://{address}/metrics");
                    self.bound.insert(address, listener);
                }
                Err(error) => {
                    let explained = match earlier
                        .remove(&address)
                        .filter(|(kind, _)| *kind == error.kind())
                    {
                        Some(known) => known,
                        None => (error.kind(), explain(address, error).await),
                    };
                    self.errors.insert(address, explained);
                }
            }
        }
        let errors: Vec<&str> = self
            .errors
            .values()
            .map(|(_, error)| error.as_str())
            .collect();
        self.retry_at = (!errors.is_empty()).then(|| Instant::now() + BIND_RETRY);
        warn(
            handle,
            "metrics listen",
            &mut self.warning,
            self.retry_at.map(|_| errors.join("; ")),
        );
    }

    async fn accept(&self) -> io::Result<TcpStream> {
        std::future::poll_fn(|cx| {
            let ready = self
                .bound
                .values()
                .map(|listener| listener.poll_accept(cx))
                .find(Poll::is_ready);
            ready.unwrap_or(Poll::Pending).map_ok(|(stream, _)| stream)
        })
        .await
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(
        Domain::for_address(address),
        Type::STREAM.nonblocking(),
        None,
    )?;
    // So that `0.0.0.0` and `[::]` can both be listed.
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(1024)?;
    TcpListener::from_std(socket.into())
}

async fn explain(address: SocketAddr, error: io::Error) -> String {
    let cause = match error.kind() {
        ErrorKind::AddrInUse => {
            let holder = blocking(move || Ok(port_holder(address)))
                .await
                .ok()
                .flatten();
            format!(
                "the port is in use by {}",
                holder.map_or("another program".into(), |holder| holder.to_string())
            )
        }
        _ => error.to_string(),
    };
    format!(
        "cannot serve metrics on {address}: {cause}; certkeeper keeps trying, or change `listen` in [metrics]"
    )
}

async fn converse(stream: TcpStream, endpoints: Arc<Endpoints>) {
    let endpoints = &*endpoints;
    let service = service_fn(|request: http::Request<_>| async move {
        let (request, _) = request.into_parts();
        Ok::<_, Infallible>(endpoints.answer(&request.method, request.uri.path()).await)
    });
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIME)
        .max_buf_size(HEADER_LIMIT);
    // `nc` closes its half once it has sent the request.
    let connection = builder
        .keep_alive(false)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), service);
    let _ = tokio::time::timeout(CONNECTION_TIME, connection).await;
}
