//! One GET, and only to an address of this host.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs};

use bytes::Bytes;
use http::{Request, header};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket, lookup_host};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::answer::{Answer, Body, Page, Reply, ServedLeaf};
use crate::delivery::verify::proxy_header;
use crate::net::capture::{CapturingVerifier, KeyChoice};
use crate::web_server::sites::{HTTP_PORT, HTTPS_PORT, Listen};

/// A site's first page may wake its application. Another path may be one that never answers.
const FIRST_PAGE_TIMEOUT: Duration = Duration::from_secs(15);
const PAGE_TIMEOUT: Duration = Duration::from_secs(3);
/// A stream of events has no end.
const BODY_TIMEOUT: Duration = Duration::from_secs(1);
const BODY_LIMIT: usize = 64 << 10;
const USER_AGENT: &str = concat!("certkeeper/", env!("CARGO_PKG_VERSION"));

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::web_server) struct Endpoint {
    pub host: String,
    pub port: u16,
    pub is_tls: bool,
    pub proxy_protocol: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::web_server) struct Question {
    pub endpoint: Endpoint,
    /// As in a URL.
    pub name: String,
    pub path: String,
}

#[derive(Default)]
pub(super) struct Client {
    /// The ports besides 80 and 443 that a page may show.
    pub other_ports: BTreeSet<u16>,
    /// Whether the server has said that it gets too many requests.
    pub was_refused: Cell<bool>,
}

impl Endpoint {
    pub fn of(listen: &Listen) -> Self {
        Self {
            host: listen.reach.clone(),
            port: listen.address.port,
            is_tls: listen.is_tls,
            proxy_protocol: listen.proxy_protocol,
        }
    }
}

impl Question {
    pub fn url(&self) -> String {
        let scheme = if self.endpoint.is_tls {
            "https"
        } else {
            "http"
        };
        format!("{scheme}://{}{}", self.authority(), self.path)
    }

    fn authority(&self) -> String {
        let Endpoint { port, is_tls, .. } = self.endpoint;
        let usual_port = if is_tls { HTTPS_PORT } else { HTTP_PORT };
        if port == usual_port {
            return self.name.clone();
        }
        format!("{}:{port}", self.name)
    }
}

impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (at {})", self.url(), self.endpoint.host)
    }
}

impl Client {
    pub async fn ask(&self, question: &Question) -> Answer {
        let limit = if question.path == "/" {
            FIRST_PAGE_TIMEOUT
        } else {
            PAGE_TIMEOUT
        };
        let mut leaf = None;
        let reply = match timeout(limit, self.exchange(question, &mut leaf)).await {
            Ok(Ok(page)) => Reply::Page(page),
            Ok(Err(error)) if error.kind() == ErrorKind::AddrNotAvailable => Reply::Elsewhere,
            Ok(Err(error)) => Reply::Failed(error.to_string()),
            Err(_) => Reply::TimedOut,
        };

        let answer = Answer { reply, leaf };
        if answer.is_busy() {
            self.was_refused.set(true);
        }
        answer
    }

    async fn exchange(
        &self,
        question: &Question,
        leaf: &mut Option<ServedLeaf>,
    ) -> io::Result<Page> {
        let endpoint = &question.endpoint;
        let mut stream = TcpStream::connect(own_address(endpoint).await?).await?;
        stream.set_nodelay(true)?;
        if endpoint.proxy_protocol {
            let header = proxy_header(&stream)?;
            stream.write_all(header.as_bytes()).await?;
        }
        if !endpoint.is_tls {
            return self.get(stream, question).await;
        }

        let (config, verifier) =
            CapturingVerifier::client(KeyChoice::Any).map_err(io::Error::other)?;
        let host = question.name.trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let connected = TlsConnector::from(Arc::new(config))
            .connect(name, stream)
            .await;
        *leaf = verifier.proven().and_then(|der| ServedLeaf::new(der, host));
        self.get(connected?, question).await
    }

    async fn get(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        question: &Question,
    ) -> io::Result<Page> {
        let handshake = http1::handshake(TokioIo::new(stream)).await;
        let (mut sender, connection) = handshake.map_err(io::Error::other)?;
        // The set ends the connection's task when it is dropped.
        let mut driver = JoinSet::new();
        driver.spawn(connection);

        let request = Request::get(&question.path)
            .header(header::HOST, question.authority())
            .header(header::USER_AGENT, USER_AGENT)
            .header(header::ACCEPT, "*/*")
            .body(Empty::<Bytes>::new())
            .map_err(io::Error::other)?;
        let response = sender
            .send_request(request)
            .await
            .map_err(io::Error::other)?;
        let (head, body) = response.into_parts();

        let mut bytes = Vec::new();
        let is_still_coming = timeout(BODY_TIMEOUT, read_start(body, &mut bytes))
            .await
            .is_err();
        let body = Body {
            bytes,
            is_still_coming,
        };
        Ok(Page::new(
            head.status,
            &head.headers,
            &body,
            &self.other_ports,
        ))
    }
}

async fn read_start(mut body: Incoming, bytes: &mut Vec<u8>) {
    while bytes.len() < BODY_LIMIT
        && let Some(Ok(frame)) = body.frame().await
    {
        bytes.extend(frame.data_ref().into_iter().flatten());
    }
}

/// A config may name an address that another host has for now, or a family that this one lacks.
async fn own_address(endpoint: &Endpoint) -> io::Result<SocketAddr> {
    for address in lookup_host((endpoint.host.as_str(), endpoint.port)).await? {
        if is_own(address).await.unwrap_or(false) {
            return Ok(address);
        }
    }
    Err(ErrorKind::AddrNotAvailable.into())
}

/// The route to an address of ours starts at that address. Asking for it sends nothing.
async fn is_own(address: SocketAddr) -> io::Result<bool> {
    let any = match address {
        SocketAddr::V4(_) => SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)),
        SocketAddr::V6(_) => SocketAddr::from((Ipv6Addr::UNSPECIFIED, 0)),
    };
    let socket = UdpSocket::bind(any).await?;
    socket.connect(address).await?;

    let source = socket.local_addr()?.ip();
    if source == address.ip() || source.is_loopback() {
        return Ok(true);
    }
    // A second address of an interface is reached from the first.
    Ok(TcpListener::bind((address.ip(), 0)).is_ok() && !may_bind_any_address(address))
}

fn may_bind_any_address(address: SocketAddr) -> bool {
    let family = if address.is_ipv4() { "ipv4" } else { "ipv6" };
    let setting = fs::read_to_string(format!("/proc/sys/net/{family}/ip_nonlocal_bind"));
    setting.is_ok_and(|setting| setting.trim() != "0")
}
