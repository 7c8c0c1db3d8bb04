//! Whether a reloaded server does what the edit was for. A reload that exits 0 says little: nginx
//! and Apache read their config only afterwards.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, StatusCode, header};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::editor::CHALLENGE_PATH;
use super::sites::{Layout, Listen, split_address};
use super::wanted::Wanted;
use crate::config::{WebServer, own_webroot};
use crate::model::{Identifier, Problem, text};
use crate::net::listener::port_holder;

/// A file that stays in our webroot. It holds its own name.
pub const TEST_TOKEN: &str = "certkeeper-route-test";
/// How long a server may take to read its config, or to answer.
const PATIENCE: Duration = Duration::from_secs(15);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);
/// For a moment, old workers take connections beside the new ones.
const SETTLING: Duration = Duration::from_millis(300);
/// A longer answer is not the token.
const BODY_LIMIT: usize = 1024;

/// What the server must do after its reload. The default asks for nothing.
#[derive(Default)]
pub(super) struct SelfTest {
    new_ports: BTreeSet<u16>,
    /// One for each new port that has a site.
    listeners: BTreeSet<Endpoint>,
    routes: Vec<ExpectedRoute>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Endpoint {
    host: String,
    port: u16,
}

struct ExpectedRoute {
    name: Identifier,
    endpoint: Endpoint,
    site_file: PathBuf,
}

pub fn test_token_path(state_dir: &Path) -> PathBuf {
    own_webroot(state_dir)
        .join(CHALLENGE_PATH.trim_matches('/'))
        .join(TEST_TOKEN)
}

/// The ports of the sites, and those that Apache listens on without a site.
pub(super) fn ports(layout: &Layout) -> BTreeSet<u16> {
    let of_sites = layout.groups.keys().map(|address| address.port);
    let listened = layout
        .root
        .all("listen")
        .filter_map(|node| split_address(node.arg(0)).1);
    of_sites.chain(listened).collect()
}

impl SelfTest {
    pub fn of_new_ports(old_ports: &BTreeSet<u16>, layout: &Layout) -> Self {
        let new_ports = &ports(layout) - old_ports;

        let mut listeners = BTreeSet::new();
        for port in &new_ports {
            let mut listens = layout.groups.values().map(|group| &group.listen);
            if let Some(listen) = listens.find(|listen| listen.address.port == *port) {
                listeners.insert(Endpoint::of(listen));
            }
        }
        Self {
            new_ports,
            listeners,
            routes: Vec::new(),
        }
    }

    /// Also asks for the test token, wherever a challenge of these certificates may arrive.
    pub fn add_routes(&mut self, layout: &Layout, certificates: &[Wanted]) {
        for wanted in certificates {
            let Ok(needs) = wanted.needs(layout) else {
                continue;
            };
            for (name, serving) in needs.routed {
                let listen = &serving.group.listen;
                if listen.proxy_protocol {
                    continue;
                }
                let source = &layout.files.sources[layout.sites[serving.site].node.file];
                self.routes.push(ExpectedRoute {
                    name,
                    endpoint: Endpoint::of(listen),
                    site_file: source.path.clone(),
                });
            }
        }
    }

    /// Fails if another program has a new port. Apache ends when a reload cannot have a port, and
    /// nginx keeps its old config without a word.
    pub fn check_ports(&self, server: &str) -> Result<(), Problem> {
        let own_programs = if server == WebServer::Nginx.name() {
            ["nginx", "openresty"]
        } else {
            ["apache2", "httpd"]
        };

        for port in &self.new_ports {
            let Some(holder) = port_holder(SocketAddr::from((Ipv4Addr::UNSPECIFIED, *port))) else {
                continue;
            };
            // The server may still run with a config that had the port.
            if let Some((program, _)) = &holder.process
                && own_programs.contains(&program.as_str())
            {
                continue;
            }
            return Err(Problem::new(format!(
                "the site needs port {port}, which is in use by {holder}"
            )));
        }
        Ok(())
    }

    pub async fn wait_until_served(&self, server: &str) -> Result<(), Problem> {
        for Endpoint { host, port } in &self.listeners {
            let connect = async || {
                let stream = TcpStream::connect((host.as_str(), *port)).await;
                stream.map(drop).map_err(Problem::new)
            };
            if let Err(error) = retry(connect).await {
                let what =
                    format!("{server} was reloaded, but does not listen on port {port} ({error})");
                return Err(Problem::new(what).with_fix("see its error log"));
            }
        }

        for route in &self.routes {
            if let Err(error) = retry(async || fetch_token(route).await).await {
                return Err(Problem::new(format!(
                    "{server} does not answer challenges for {} on port {}: {error}. \
                     See its error log, and the site in {}. \
                     Its workers must be able to enter certkeeper's state directory",
                    route.name,
                    route.endpoint.port,
                    text::path(&route.site_file)
                )));
            }
        }

        sleep(SETTLING).await;
        Ok(())
    }
}

impl Endpoint {
    fn of(listen: &Listen) -> Self {
        Self {
            host: listen.reach.clone(),
            port: listen.address.port,
        }
    }
}

/// Each check has a deadline of its own, so that thousands of sites have time.
async fn retry(attempt: impl AsyncFn() -> Result<(), Problem>) -> Result<(), Problem> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let error = match timeout(PATIENCE, attempt()).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => error,
            Err(_) => Problem::new("no answer"),
        };
        if Instant::now() >= deadline {
            return Err(error);
        }
        sleep(RETRY_INTERVAL).await;
    }
}

async fn fetch_token(route: &ExpectedRoute) -> Result<(), Problem> {
    let Endpoint { host, port } = &route.endpoint;
    let stream = match TcpStream::connect((host.as_str(), *port)).await {
        Ok(stream) => stream,
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
            return Err(Problem::new(error));
        }
        // This host may have no IPv6, or reach an address only from outside.
        Err(_) => return Ok(()),
    };

    let (mut sender, connection) = http1::handshake(TokioIo::new(stream))
        .await
        .map_err(Problem::new)?;
    // The set ends the connection's task when it is dropped.
    let mut driver = JoinSet::new();
    driver.spawn(connection);

    let request = Request::get(format!("{CHALLENGE_PATH}{TEST_TOKEN}"))
        .header(header::HOST, host_header(&route.name))
        .body(Empty::<Bytes>::new())
        .map_err(Problem::new)?;
    let response = sender.send_request(request).await.map_err(Problem::new)?;
    let status = response.status();
    let body = Limited::new(response.into_body(), BODY_LIMIT)
        .collect()
        .await;

    if status == StatusCode::OK && body.is_ok_and(|body| body.to_bytes() == TEST_TOKEN) {
        return Ok(());
    }
    Err(Problem::new(format!(
        "a request for a test token got {status}, and not the token"
    )))
}

fn host_header(name: &Identifier) -> String {
    match name {
        Identifier::Ip(IpAddr::V6(_)) => format!("[{name}]"),
        _ => name.to_string(),
    }
}
