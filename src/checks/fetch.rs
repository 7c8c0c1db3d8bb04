//! Connects as a CA's validator does: to one given address, through no proxy, and trusting any certificate.

use std::io;
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONNECTION, HOST, LOCATION, SERVER, USER_AGENT};
use http::{Request, StatusCode, Uri};
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::memo::Memo;
use crate::model::text::one_line;
use crate::model::{Identifier, Problem};
use crate::net::capture::CapturingVerifier;

/// For a connection, and again for its answer. Let's Encrypt waits about as long.
const TIMEOUT: Duration = Duration::from_secs(10);
/// As many as Let's Encrypt follows.
const MAX_REDIRECTS: usize = 10;
/// An answer has about 100 bytes; the rest of a page is not read.
const BODY_LIMIT: usize = 4096;
const AGENT: &str = concat!("certkeeper/", env!("CARGO_PKG_VERSION"), " (doctor)");

/// Remembers the addresses that take no connection, so that thousands of names wait for one time-out.
#[derive(Default)]
pub struct Dialer(Memo<SocketAddr, Result<(), Miss>>);

#[derive(Clone, Debug)]
pub enum Miss {
    /// Nothing listens at the first address.
    Refused,
    /// No route leads to the first address, or nothing came from it.
    Unreachable(String),
    /// Something is there, but went wrong.
    Broken(String),
    /// On the way that a redirect led.
    Astray(String),
}

pub struct Page {
    pub status: StatusCode,
    pub body: Vec<u8>,
    pub server: Option<String>,
    /// The last URL, if a redirect led there.
    pub redirected_to: Option<String>,
    location: Option<String>,
}

/// RFC 8555, section 8.3: GET at `address`, and on along the redirects.
pub async fn get(
    (dialer, lookups): (&Dialer, &super::lookups::Lookups),
    resolvers: &[SocketAddr],
    name: &Identifier,
    address: SocketAddr,
    path: &str,
) -> Result<Page, Miss> {
    let mut url = Url {
        is_tls: false,
        host: name.clone(),
        port: 80,
        path: path.to_owned(),
    };
    let mut page = url
        .get(dialer.connect(address).await?)
        .await
        .map_err(String::from)
        .map_err(Miss::Broken)?;
    for _ in 0..MAX_REDIRECTS {
        let Some(location) = page.location else {
            return Ok(page);
        };
        let astray = |reason: String| {
            Miss::Astray(format!(
                "it redirects to {}, {reason}",
                one_line(&location, 300)
            ))
        };
        url = url
            .follow(&location)
            .map_err(|reason| astray(reason.into()))?;
        let addresses = match url.host == *name {
            true => vec![address.ip()],
            false => lookups
                .resolve(resolvers, &url.host)
                .await
                .addresses()
                .to_vec(),
        };
        let stream = dialer
            .connect_any(&addresses, url.port)
            .await
            .map_err(String::from)
            .map_err(astray)?;
        page = url
            .get(stream)
            .await
            .map_err(|reason| astray(format!("where {reason}")))?;
        page.redirected_to = Some(one_line(&location, 300));
    }
    match page.location {
        None => Ok(page),
        Some(_) => Err(Miss::Astray(format!(
            "it redirects in a loop, or more than {MAX_REDIRECTS} times"
        ))),
    }
}

/// RFC 8737, section 3: the certificate that `address` shows to a client that asks for `acme-tls/1`.
pub async fn acme_certificate(
    dialer: &Dialer,
    name: &Identifier,
    address: SocketAddr,
) -> Result<Vec<u8>, Miss> {
    let stream = dialer.connect(address).await?;
    let session = handshake(stream, &alpn_server_name(name), b"acme-tls/1")
        .await
        .map_err(String::from)
        .map_err(Miss::Broken)?;
    Ok(session
        .get_ref()
        .1
        .peer_certificates()
        .and_then(<[_]>::first)
        .map(|der| der.to_vec())
        .unwrap_or_default())
}

impl Dialer {
    async fn connect(&self, address: SocketAddr) -> Result<TcpStream, Miss> {
        let mut first = None;
        self.0
            .get(address, async {
                dial(address).await.map(|stream| first = Some(stream))
            })
            .await?;
        match first {
            Some(stream) => Ok(stream),
            None => dial(address).await,
        }
    }

    /// One address of each family, IPv6 first, as a CA tries them.
    async fn connect_any(&self, addresses: &[IpAddr], port: u16) -> Result<TcpStream, Problem> {
        let mut failure = "whose name does not resolve".to_owned();
        for is_v6 in [true, false] {
            let Some(address) = addresses.iter().find(|address| address.is_ipv6() == is_v6) else {
                continue;
            };
            let address = SocketAddr::new(*address, port);
            match self.connect(address).await {
                Ok(stream) => return Ok(stream),
                Err(_) => failure = format!("but {address} refused the connection"),
            }
        }
        Err(Problem::from(failure))
    }
}

async fn dial(address: SocketAddr) -> Result<TcpStream, Miss> {
    let silence = || io::Error::other(format!("no answer in {} seconds", TIMEOUT.as_secs()));
    match timeout(TIMEOUT, TcpStream::connect(address))
        .await
        .unwrap_or_else(|_| Err(silence()))
    {
        Ok(stream) => Ok(stream),
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Err(Miss::Refused),
        Err(error) => Err(Miss::Unreachable(error.to_string())),
    }
}

#[derive(Debug, PartialEq, Eq)]
struct Url {
    is_tls: bool,
    host: Identifier,
    port: u16,
    path: String,
}

impl Url {
    /// The error says why a CA would not go there.
    fn follow(&self, location: &str) -> Result<Self, &'static str> {
        const NO_URL: &str = "which is not a valid HTTP URL";
        let location = location.split('#').next().unwrap_or_default();
        let scheme = if self.is_tls { "https" } else { "http" };
        let has_scheme = location
            .split(['/', '?'])
            .next()
            .is_some_and(|start| start.contains(':'));
        let absolute = if has_scheme {
            location.to_owned()
        } else if location.starts_with("//") {
            format!("{scheme}:{location}")
        } else {
            let path = self.path.split('?').next().unwrap_or_default();
            let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
            let base = match location.chars().next() {
                Some('/') => String::new(),
                Some('?') | None => path.to_owned(),
                Some(_) => format!("{folder}/"),
            };
            format!("{scheme}://{}{base}{location}", self.authority())
        };
        let uri: Uri = absolute.parse().map_err(|_| NO_URL)?;
        let is_tls = match uri.scheme_str() {
            Some("https") => true,
            Some("http") => false,
            _ => return Err(NO_URL),
        };
        let host: Identifier = uri
            .host()
            .and_then(|host| host.parse().ok())
            .ok_or(NO_URL)?;
        let port = uri.port_u16().unwrap_or(if is_tls { 443 } else { 80 });
        if ![80, 443].contains(&port) {
            return Err("and a CA follows only to the ports 80 and 443");
        }
        if matches!(host, Identifier::Ip(_)) && host != self.host {
            return Err("and a CA follows only to names, not to addresses");
        }
        let query = uri
            .query()
            .map(|query| format!("?{query}"))
            .unwrap_or_default();
        Ok(Self {
            is_tls,
            host,
            port,
            path: format!("{}{query}", uri.path()),
        })
    }

    fn authority(&self) -> String {
        let host = match &self.host {
            Identifier::Ip(IpAddr::V6(address)) => format!("[{address}]"),
            host => host.to_string(),
        };
        if self.port == if self.is_tls { 443 } else { 80 } {
            host
        } else {
            format!("{host}:{}", self.port)
        }
    }

    async fn get(&self, stream: TcpStream) -> Result<Page, Problem> {
        let page = match self.is_tls {
            true => {
                timeout(
                    TIMEOUT,
                    self.ask(handshake(stream, &self.host.to_string(), b"http/1.1").await?),
                )
                .await
            }
            false => timeout(TIMEOUT, self.ask(stream)).await,
        };
        let page = page.map_err(|_| format!("no answer came in {} seconds", TIMEOUT.as_secs()))?;
        page.map_err(|error| format!("the answer is not HTTP: {error}"))
            .map_err(Problem::from)
    }

    async fn ask(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
    ) -> Result<Page, Box<dyn std::error::Error>> {
        let request = Request::get(&self.path)
            .header(HOST, self.authority())
            .header(USER_AGENT, AGENT)
            .header(ACCEPT, "*/*")
            .header(CONNECTION, "close")
            .body(Empty::<Bytes>::new())?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        let exchange = async {
            let (head, mut frames) = sender.send_request(request).await?.into_parts();
            let header = |name| {
                head.headers
                    .get(name)
                    .map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
            };
            let location =
                header(LOCATION).filter(|_| matches!(head.status.as_u16(), 301..=303 | 307 | 308));
            let mut body = Vec::new();
            while location.is_none() && body.len() < BODY_LIMIT {
                let Some(frame) = frames.frame().await else {
                    break;
                };
                body.extend(frame?.into_data().unwrap_or_default());
            }
            Ok(Page {
                status: head.status,
                body,
                server: header(SERVER),
                redirected_to: None,
                location,
            })
        };
        // The exchange learns of the connection's end by itself.
        let drive = async {
            let _ = connection.await;
            std::future::pending().await
        };
        tokio::select! {
            page = exchange => page,
            never = drive => never,
        }
    }
}

async fn handshake(
    stream: TcpStream,
    name: &str,
    protocol: &[u8],
) -> Result<TlsStream<TcpStream>, Problem> {
    let failed = |error: &dyn std::fmt::Display| format!("the TLS handshake failed: {error}");
    // The server may have no valid certificate yet. Only our random token is believed.
    let (mut config, _) = CapturingVerifier::client(None).map_err(|error| failed(&error))?;
    config.alpn_protocols = vec![protocol.to_vec()];
    let name = ServerName::try_from(name.to_owned()).map_err(|error| failed(&error))?;
    let session = timeout(
        TIMEOUT,
        TlsConnector::from(Arc::new(config)).connect(name, stream),
    )
    .await;
    session
        .map_err(|_| failed(&"it timed out"))?
        .map_err(|error| failed(&error))
        .map_err(Problem::from)
}

/// RFC 8738, section 6: an address is asked for by its reverse name.
fn alpn_server_name(name: &Identifier) -> String {
    match name {
        Identifier::Dns(name) => name.clone(),
        Identifier::Ip(address) => hickory_proto::rr::Name::from(*address)
            .to_ascii()
            .trim_end_matches('.')
            .to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redirects_are_followed_only_where_a_ca_would_go() {
        let start = Url {
            is_tls: false,
            host: "a.test".parse().unwrap(),
            port: 80,
            path: "/x/y?z".into(),
        };
        let follow = |location| {
            start
                .follow(location)
                .map(|url| format!("{} {}{}", url.port, url.authority(), url.path))
        };
        for (location, expected) in [
            ("HTTPS://B.test/p?q#f", "443 b.test/p?q"),
            ("//b.test", "80 b.test/"),
            ("/p?to=http://c", "80 a.test/p?to=http://c"),
            ("p", "80 a.test/x/p"),
            ("http://a.test:443/", "443 a.test:443/"),
        ] {
            assert_eq!(follow(location).as_deref(), Ok(expected));
        }
        for location in [
            "https://a.test:8443/",
            "ftp://a.test/",
            "http://192.0.2.1/",
            "http://a b/",
        ] {
            assert!(follow(location).is_err(), "{location}");
        }
    }
}
