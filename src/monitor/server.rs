//! Listening on the `[metrics]` addresses, as the config changes.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::endpoints::Endpoints;
use super::warning::Warning;
use crate::engine::Handle;
use crate::model::Problem;
use crate::net::listener::{ConnectionLimit, Listener, describe_port_holder};
use crate::os::open_files;

const BIND_RETRY: Duration = Duration::from_secs(5);
const MAX_CLIENTS: usize = 64;

pub async fn serve(handle: Handle) {
    let mut server = Server::new(&handle);
    loop {
        server.follow_config(&handle).await;
        match server.retry_at {
            Some(retry_at) => {
                let _ = timeout_at(retry_at, handle.changed()).await;
            }
            None => handle.changed().await,
        }
    }
}

struct Server {
    endpoints: Arc<Endpoints>,
    connections: Arc<ConnectionLimit>,
    wanted: Vec<SocketAddr>,
    listeners: BTreeMap<SocketAddr, Listener>,
    /// Kept so that `/proc` is searched for a port's holder only once.
    failures: BTreeMap<SocketAddr, BindFailure>,
    retry_at: Option<Instant>,
    warning: Warning,
}

struct BindFailure {
    kind: ErrorKind,
    problem: Problem,
}

impl Server {
    fn new(handle: &Handle) -> Self {
        let clients = open_files::METRICS_CLIENTS.at_once().min(MAX_CLIENTS);
        Self {
            endpoints: Arc::new(Endpoints::new(handle.clone())),
            connections: ConnectionLimit::new(clients),
            wanted: Vec::new(),
            listeners: BTreeMap::new(),
            failures: BTreeMap::new(),
            retry_at: None,
            warning: Warning::about("metrics listen"),
        }
    }

    async fn follow_config(&mut self, handle: &Handle) {
        let config = handle.config();
        let wanted = &config.metrics.listen;
        let is_retry_due = self.retry_at.is_some_and(|at| at <= Instant::now());
        if *wanted == self.wanted && !is_retry_due {
            return;
        }

        self.wanted.clone_from(wanted);
        self.listeners.retain(|address, _| wanted.contains(address));
        let mut earlier_failures = mem::take(&mut self.failures);
        for &address in wanted {
            if !self.listeners.contains_key(&address) {
                self.bind(address, earlier_failures.remove(&address)).await;
            }
        }

        let problem = self.problem();
        self.retry_at = problem.as_ref().map(|_| Instant::now() + BIND_RETRY);
        self.warning.set(handle, problem);
    }

    async fn bind(&mut self, address: SocketAddr, earlier: Option<BindFailure>) {
        match Listener::bind(address, self.endpoints.clone(), self.connections.clone()) {
            Ok(listener) => {
                tracing::info!("serving metrics at http://{address}/metrics");
                self.listeners.insert(address, listener);
            }
            Err(error) => {
                let failure = match earlier {
                    Some(earlier) if earlier.kind == error.kind() => earlier,
                    _ => BindFailure::explain(address, error).await,
                };
                self.failures.insert(address, failure);
            }
        }
    }

    fn problem(&self) -> Option<Problem> {
        let causes = self
            .failures
            .values()
            .map(|failure| failure.problem.clone());
        let problem = Problem::join(causes.collect())?;
        Some(problem.with_fix("certkeeper keeps trying, or change `listen` in [metrics]"))
    }
}

impl BindFailure {
    async fn explain(address: SocketAddr, error: io::Error) -> Self {
        let kind = error.kind();
        let cause = if kind == ErrorKind::AddrInUse {
            let holder = describe_port_holder(address).await;
            Problem::new(format!("the port is in use by {holder}"))
        } else {
            Problem::new(error)
        };

        let problem = cause.context(format!("cannot serve metrics on {address}"));
        Self { kind, problem }
    }
}
