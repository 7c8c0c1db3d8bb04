//! Whether a reloaded server does what the edit was for. A reload that exits 0 says little: nginx and Apache read
//! their config only afterwards.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use super::editor::CHALLENGE_PATH;
use super::sites::{Layout, split_address};
use super::wanted::Wanted;
use crate::challenge::{Holder, port_holder};
use crate::model::{Identifier, Problem};

/// A file that stays in our webroot. It holds its own name.
pub const TEST_TOKEN: &str = "certkeeper-route-test";
const PATIENCE: Duration = Duration::from_secs(15);
/// For a moment, old workers take connections beside the new ones.
const SETTLING: Duration = Duration::from_millis(300);

#[derive(Default)]
pub(super) struct Expected {
    new_ports: BTreeSet<u16>,
    /// Each with a host to connect to.
    listeners: BTreeSet<(String, u16)>,
    routes: Vec<(Identifier, String, u16, String)>,
}

pub(super) fn ports(layout: &Layout) -> BTreeSet<u16> {
    let listened = layout
        .root
        .all("listen")
        .filter_map(|node| split_address(node.arg(0)).1);
    layout
        .groups
        .keys()
        .map(|address| address.port)
        .chain(listened)
        .collect()
}

impl Expected {
    pub fn new(
        old_ports: &BTreeSet<u16>,
        layout: &Layout,
        all: &[Wanted],
        has_test_token: bool,
    ) -> Self {
        let new_ports: BTreeSet<_> = ports(layout).difference(old_ports).copied().collect();
        let listens = new_ports.iter().filter_map(|port| {
            layout
                .groups
                .values()
                .find(|it| it.listen.address.port == *port)
        });
        let listeners = listens
            .map(|group| (group.listen.reach.clone(), group.listen.address.port))
            .collect();
        let mut routes = Vec::new();
        for needs in all
            .iter()
            .filter(|_| has_test_token)
            .filter_map(|wanted| wanted.needs(layout).ok())
        {
            let direct = needs
                .routed
                .into_iter()
                .filter(|(_, serving)| !serving.group.listen.proxy_protocol);
            routes.extend(direct.map(|(name, serving)| {
                let (listen, source) = (
                    &serving.group.listen,
                    &layout.files.sources[layout.sites[serving.site].node.file],
                );
                (
                    name,
                    listen.reach.clone(),
                    listen.address.port,
                    crate::model::text::path(&source.path),
                )
            }));
        }
        Self {
            new_ports,
            listeners,
            routes,
        }
    }

    /// Apache ends when a reload cannot have a port, and nginx keeps its old config without a word.
    pub fn check_ports(&self, server: &str) -> Result<(), Problem> {
        let holder = |port: &u16| {
            Some((
                *port,
                port_holder(SocketAddr::from((Ipv4Addr::UNSPECIFIED, *port)))?,
            ))
        };
        // The server may still run with a config that had the port.
        let programs = if server == "nginx" {
            ["nginx", "openresty"]
        } else {
            ["apache2", "httpd"]
        };
        let is_other = |(_, holder): &(u16, Holder)| {
            !holder
                .process
                .as_ref()
                .is_some_and(|(name, _)| programs.contains(&name.as_str()))
        };
        match self.new_ports.iter().filter_map(holder).find(is_other) {
            Some((port, holder)) => Err(Problem::from(format!(
                "the site needs port {port}, which is in use by {holder}"
            ))),
            None => Ok(()),
        }
    }

    pub async fn await_served(&self, server: &str) -> Result<(), Problem> {
        let mut deadline = Instant::now() + PATIENCE;
        for (host, port) in &self.listeners {
            let connect = async || {
                TcpStream::connect((host.as_str(), *port))
                    .await
                    .map(drop)
                    .map_err(Problem::new)
            };
            let closed = |error| {
                format!(
                    "{server} was reloaded, but does not listen on port {port} ({error}); see its error log"
                )
            };
            retry(&mut deadline, connect).await.map_err(closed)?;
        }
        for (name, host, port, file) in &self.routes {
            retry(&mut deadline, async || fetch_token(name, host, *port).await).await.map_err(|error| {
                format!(
                    "{server} does not answer challenges for {name} on port {port}: {error}. See its error log, and the \
                     site in {file}. Its workers must be able to enter certkeeper's state directory"
                )
            })?;
        }
        sleep(SETTLING).await;
        Ok(())
    }
}

/// Each success moves the deadline, so that thousands of sites have time.
async fn retry(
    deadline: &mut Instant,
    attempt: impl AsyncFn() -> Result<(), Problem>,
) -> Result<(), Problem> {
    loop {
        match timeout(PATIENCE, attempt())
            .await
            .unwrap_or(Err("no answer".into()))
        {
            Ok(()) => break,
            Err(error) if Instant::now() >= *deadline => return Err(error),
            Err(_) => sleep(Duration::from_millis(50)).await,
        }
    }
    *deadline = Instant::now() + PATIENCE;
    Ok(())
}

async fn fetch_token(name: &Identifier, host: &str, port: u16) -> Result<(), Problem> {
    let stream = match TcpStream::connect((host, port)).await {
        Ok(stream) => stream,
        // This host may have no IPv6, or reach an address only from outside.
        Err(error) if error.kind() != std::io::ErrorKind::ConnectionRefused => return Ok(()),
        Err(error) => return Err(Problem::from(error.to_string())),
    };
    let named = if matches!(name, Identifier::Ip(std::net::IpAddr::V6(_))) {
        format!("[{name}]")
    } else {
        name.to_string()
    };
    let request = http::Request::get(format!("{CHALLENGE_PATH}{TEST_TOKEN}"))
        .header(http::header::HOST, named);
    let exchange = async {
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        let mut driver = tokio::task::JoinSet::new();
        driver.spawn(connection);
        let (parts, body) = sender
            .send_request(request.body(Empty::<Bytes>::new())?)
            .await?
            .into_parts();
        let body = Limited::new(body, 1024)
            .collect()
            .await
            .map(|body| body.to_bytes())
            .unwrap_or_default();
        Ok::<_, Box<dyn std::error::Error>>((parts.status, body))
    };
    match exchange.await.map_err(|error| error.to_string())? {
        (http::StatusCode::OK, body) if body == TEST_TOKEN => Ok(()),
        (status, _) => Err(Problem::from(format!(
            "a request for a test token got {status}, and not the token"
        ))),
    }
}
