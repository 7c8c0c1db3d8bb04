//! Connects as a CA's validator does: to one given address, through no proxy, and trusting any
//! certificate.
//!
//! It uses hyper, since reqwest cannot be handed a connection.

use std::error::Error;
use std::future;
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hickory_proto::rr::Name;
use http::header::{ACCEPT, CONNECTION, HOST, HeaderName, LOCATION, SERVER, USER_AGENT};
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use url::{Host, Position, Url};

use super::lookups::Lookups;
use super::memo::Memo;
use crate::model::preflight::Symptom;
use crate::model::text::one_line;
use crate::model::{Identifier, Problem};
use crate::net::capture::{CapturingVerifier, KeyChoice};
use crate::os::open_files::{CHECK_FETCHES, Gate};

/// For a connection, and again for its answer. Let's Encrypt waits about as long.
const TIMEOUT: Duration = Duration::from_secs(10);
/// As many as Let's Encrypt follows.
const MAX_REDIRECTS: usize = 10;
/// A response has about 100 bytes, so the rest of a page is not read.
const BODY_LIMIT: usize = 4096;
const AGENT: &str = concat!("certkeeper/", env!("CARGO_PKG_VERSION"), " (doctor)");

static FETCHES: Gate = Gate::new(&[CHECK_FETCHES]);

type AnyError = Box<dyn Error + Send + Sync>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum FetchError {
    #[error("nothing listens there")]
    Refused,
    /// No route leads to the first address, or nothing came from it.
    #[error("{0}")]
    Unreachable(Problem),
    /// Something is at the first address, but does not give the response.
    #[error("{0}")]
    WrongAnswer(Problem),
    /// `reason` completes the sentence, as in "where the server answers 404".
    #[error("it redirects to {location}, {reason}")]
    BadRedirect { location: String, reason: Problem },
    #[error("it redirects in a loop, or more than {MAX_REDIRECTS} times")]
    TooManyRedirects,
}

impl FetchError {
    pub fn symptom(&self) -> Symptom {
        match self {
            Self::Refused | Self::Unreachable(_) => Symptom::NoConnection,
            Self::WrongAnswer(_) | Self::BadRedirect { .. } | Self::TooManyRedirects => {
                Symptom::WrongAnswer
            }
        }
    }
}

pub struct Page {
    pub status: StatusCode,
    pub body: Vec<u8>,
    /// The `Server` header.
    pub server: Option<String>,
    /// The last URL, if a redirect led there.
    pub redirected_to: Option<String>,
}

enum Answer {
    Page(Page),
    Redirect { location: String },
}

/// Validates one name at one of its addresses.
pub struct Validator<'a> {
    pub dialer: &'a Dialer,
    /// For the other names that redirects lead to.
    pub lookups: &'a Lookups,
    pub resolvers: &'a [SocketAddr],
    pub name: &'a Identifier,
    pub address: SocketAddr,
}

impl Validator<'_> {
    /// RFC 8555, section 8.3: a GET, and on along the redirects.
    pub async fn get(&self, path: &str) -> Result<Page, FetchError> {
        let _place = FETCHES.enter().await;
        let mut target = Target::first(self.name, path).map_err(FetchError::WrongAnswer)?;
        let stream = self.dialer.connect(self.address).await?;
        let mut answer = target.get(stream).await.map_err(FetchError::WrongAnswer)?;

        let mut redirected_to = None;
        let mut redirects = 0;
        loop {
            let location = match answer {
                Answer::Page(page) => {
                    return Ok(Page {
                        redirected_to,
                        ..page
                    });
                }
                Answer::Redirect { location } => location,
            };
            if redirects == MAX_REDIRECTS {
                return Err(FetchError::TooManyRedirects);
            }
            redirects += 1;

            let shown = one_line(&location, 300);
            let bad_redirect = |reason| FetchError::BadRedirect {
                location: shown.clone(),
                reason,
            };
            target = target.follow(&location).map_err(bad_redirect)?;
            answer = self.get_redirected(&target).await.map_err(bad_redirect)?;
            redirected_to = Some(shown);
        }
    }

    async fn get_redirected(&self, target: &Target) -> Result<Answer, Problem> {
        let addresses = if target.host == *self.name {
            vec![self.address.ip()]
        } else {
            let resolved = self.lookups.resolve(self.resolvers, &target.host).await;
            resolved.addresses().to_vec()
        };

        let stream = self.dialer.connect_to_any(&addresses, target.port).await?;
        let answer = target.get(stream).await;
        answer.map_err(|problem| Problem::new(format!("where {problem}")))
    }

    /// RFC 8737, section 3: the certificate that is shown to a client that asks for `acme-tls/1`.
    pub async fn acme_certificate(&self) -> Result<Vec<u8>, FetchError> {
        let _place = FETCHES.enter().await;
        let stream = self.dialer.connect(self.address).await?;
        let stream = handshake(stream, alpn_server_name(self.name), b"acme-tls/1")
            .await
            .map_err(FetchError::WrongAnswer)?;

        let (_, session) = stream.get_ref();
        let leaf = session.peer_certificates().unwrap_or_default().first();
        Ok(leaf.map(|der| der.to_vec()).unwrap_or_default())
    }
}

/// RFC 8738, section 6: an address is asked for by its reverse name.
fn alpn_server_name(name: &Identifier) -> String {
    match name {
        Identifier::Dns(name) => name.clone(),
        Identifier::Ip(address) => Name::from(*address)
            .to_ascii()
            .trim_end_matches('.')
            .to_owned(),
    }
}

/// Remembers the addresses that take no connection, so that thousands of names wait for one
/// time-out.
#[derive(Default)]
pub struct Dialer {
    first_tries: Memo<SocketAddr, Result<(), FetchError>>,
}

impl Dialer {
    async fn connect(&self, address: SocketAddr) -> Result<TcpStream, FetchError> {
        let mut first_stream = None;
        let first_try = async {
            first_stream = Some(dial(address).await?);
            Ok(())
        };
        self.first_tries.get_or_run(address, first_try).await?;

        match first_stream {
            Some(stream) => Ok(stream),
            None => dial(address).await,
        }
    }

    /// Tries one address of each family, IPv6 first, as a CA does.
    async fn connect_to_any(&self, addresses: &[IpAddr], port: u16) -> Result<TcpStream, Problem> {
        let v6 = addresses.iter().copied().find(IpAddr::is_ipv6);
        let v4 = addresses.iter().copied().find(IpAddr::is_ipv4);

        let mut problem = Problem::new("whose name does not resolve");
        for ip in v6.into_iter().chain(v4) {
            let address = SocketAddr::new(ip, port);
            match self.connect(address).await {
                Ok(stream) => return Ok(stream),
                Err(_) => problem = Problem::new(format!("but {address} refused the connection")),
            }
        }
        Err(problem)
    }
}

async fn dial(address: SocketAddr) -> Result<TcpStream, FetchError> {
    match timeout(TIMEOUT, TcpStream::connect(address)).await {
        Ok(Ok(stream)) => Ok(stream),
        Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => Err(FetchError::Refused),
        Ok(Err(error)) => Err(FetchError::Unreachable(Problem::new(error))),
        Err(_) => {
            let silence = format!("no answer in {} seconds", TIMEOUT.as_secs());
            Err(FetchError::Unreachable(Problem::new(silence)))
        }
    }
}

/// A URL that a CA would fetch.
struct Target {
    url: Url,
    host: Identifier,
    port: u16,
}

impl Target {
    fn first(name: &Identifier, path: &str) -> Result<Self, Problem> {
        let url = match name {
            Identifier::Ip(IpAddr::V6(address)) => format!("http://[{address}]{path}"),
            _ => format!("http://{name}{path}"),
        };
        Ok(Self {
            url: Url::parse(&url).map_err(Problem::new)?,
            host: name.clone(),
            port: 80,
        })
    }

    /// The error says why a CA would not go there.
    fn follow(&self, location: &str) -> Result<Self, Problem> {
        let Some(next) = self.join(location) else {
            return Err(Problem::new("which is not a valid HTTP URL"));
        };

        if !matches!(next.port, 80 | 443) {
            return Err(Problem::new(
                "and a CA follows only to the ports 80 and 443",
            ));
        }
        if matches!(next.host, Identifier::Ip(_)) && next.host != self.host {
            return Err(Problem::new(
                "and a CA follows only to names, not to addresses",
            ));
        }
        Ok(next)
    }

    fn join(&self, location: &str) -> Option<Self> {
        let url = self.url.join(location).ok()?;
        if !matches!(url.scheme(), "http" | "https") {
            return None;
        }

        let host = match url.host()? {
            Host::Domain(name) => name.parse().ok()?,
            Host::Ipv4(address) => Identifier::Ip(address.into()),
            Host::Ipv6(address) => Identifier::Ip(address.into()),
        };
        let port = url.port_or_known_default()?;
        Some(Self { url, host, port })
    }

    fn authority(&self) -> &str {
        &self.url[Position::BeforeHost..Position::AfterPort]
    }

    fn path_and_query(&self) -> &str {
        &self.url[Position::BeforePath..Position::AfterQuery]
    }

    async fn get(&self, stream: TcpStream) -> Result<Answer, Problem> {
        let result = if self.url.scheme() == "https" {
            let stream = handshake(stream, self.host.to_string(), b"http/1.1").await?;
            timeout(TIMEOUT, self.exchange(stream)).await
        } else {
            timeout(TIMEOUT, self.exchange(stream)).await
        };

        match result {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(error)) => Err(Problem::new(error).context("the answer is not HTTP")),
            Err(_) => Err(Problem::new(format!(
                "no answer came in {} seconds",
                TIMEOUT.as_secs()
            ))),
        }
    }

    async fn exchange(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
    ) -> Result<Answer, AnyError> {
        let request = Request::get(self.path_and_query())
            .header(HOST, self.authority())
            .header(USER_AGENT, AGENT)
            .header(ACCEPT, "*/*")
            .header(CONNECTION, "close")
            .body(Empty::<Bytes>::new())?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;

        let answer = async { read_answer(sender.send_request(request).await?).await };
        // The connection does the I/O. The request learns of its end by itself.
        let drive = async {
            let _ = connection.await;
            future::pending().await
        };
        tokio::select! {
            answer = answer => Ok(answer?),
            never = drive => never,
        }
    }
}

async fn read_answer(response: Response<Incoming>) -> Result<Answer, hyper::Error> {
    let (head, mut frames) = response.into_parts();
    if matches!(head.status.as_u16(), 301..=303 | 307 | 308)
        && let Some(location) = header_text(&head.headers, LOCATION)
    {
        return Ok(Answer::Redirect { location });
    }

    let mut body = Vec::new();
    while body.len() < BODY_LIMIT
        && let Some(frame) = frames.frame().await
    {
        body.extend(frame?.into_data().unwrap_or_default());
    }

    Ok(Answer::Page(Page {
        status: head.status,
        body,
        server: header_text(&head.headers, SERVER),
        redirected_to: None,
    }))
}

fn header_text(headers: &HeaderMap, name: HeaderName) -> Option<String> {
    Some(String::from_utf8_lossy(headers.get(name)?.as_bytes()).into_owned())
}

async fn handshake(
    stream: TcpStream,
    server_name: String,
    protocol: &[u8],
) -> Result<TlsStream<TcpStream>, Problem> {
    let problem = match timeout(TIMEOUT, connect_tls(stream, server_name, protocol)).await {
        Ok(Ok(stream)) => return Ok(stream),
        Ok(Err(error)) => Problem::new(error),
        Err(_) => Problem::new("it timed out"),
    };
    Err(problem.context("the TLS handshake failed"))
}

async fn connect_tls(
    stream: TcpStream,
    server_name: String,
    protocol: &[u8],
) -> Result<TlsStream<TcpStream>, AnyError> {
    // The server may have no valid certificate yet. Only our random token is believed.
    let (mut config, _) = CapturingVerifier::client(KeyChoice::Any)?;
    config.alpn_protocols = vec![protocol.to_vec()];

    let server_name = ServerName::try_from(server_name)?;
    let connector = TlsConnector::from(Arc::new(config));
    Ok(connector.connect(server_name, stream).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn follow(location: &str) -> Result<String, Problem> {
        let first = Target::first(&"a.test".parse().unwrap(), "/x/y?z").unwrap();
        let next = first.follow(location)?;
        Ok(format!(
            "{} {}{}",
            next.port,
            next.authority(),
            next.path_and_query()
        ))
    }

    #[test]
    fn redirects_are_followed_only_where_a_ca_would_go() {
        for (location, expected) in [
            ("HTTPS://B.test/p?q#f", "443 b.test/p?q"),
            ("//b.test", "80 b.test/"),
            ("/p?to=http://c", "80 a.test/p?to=http://c"),
            ("p", "80 a.test/x/p"),
            ("?q", "80 a.test/x/y?q"),
            ("http://a.test:443/", "443 a.test:443/"),
        ] {
            assert_eq!(follow(location).as_deref(), Ok(expected));
        }

        for location in [
            "https://a.test:8443/",
            "ftp://a.test/",
            "http://192.0.2.1/",
            "http://[2001:db8::1]/",
            "http://a b/",
        ] {
            assert!(follow(location).is_err(), "{location}");
        }
    }
}
