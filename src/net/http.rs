//! An HTTP client with deadlines, a body limit, an outbound proxy and our own trust.

use std::error::Error;
use std::io;
use std::path::Path;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderValue, Request, Response, Uri, header};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{
    Connected, Connection, HttpConnector, capture_connection,
};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tower_service::Service;

use crate::model::Problem;
use crate::model::text::one_line;
use crate::os::sync::locked;

/// A chain is a few KiB, and an order for 100 names not much more.
const BODY_LIMIT: usize = 1 << 20;
const USER_AGENT: &str = concat!("certkeeper/", env!("CARGO_PKG_VERSION"));

/// A server may close a connection that has brought no request.
const SPARE_LIFE: Duration = Duration::from_secs(2);

type BoxError = Box<dyn Error + Send + Sync>;

#[derive(Clone)]
pub struct Client {
    pool: hyper_util::client::legacy::Client<Connector, Full<Bytes>>,
    connector: Connector,
}

/// An extension of each response: how long it took once its request had a connection.
#[derive(Clone, Copy)]
pub struct Delay(pub Duration);

/// Says what went wrong, but not with which URL, which may be a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HttpError {
    /// Nothing was sent.
    #[error("cannot connect: {0}")]
    Unreachable(String),
    #[error("no answer within {}", humantime::format_duration(*.0))]
    TimedOut(Duration),
    #[error("the connection broke: {0}")]
    Lost(String),
    #[error("the answer is larger than the limit of {} KiB", BODY_LIMIT / 1024)]
    TooLarge,
    /// The server's certificate has expired or is not valid yet, by this host's clock. Nothing was sent.
    #[error("cannot connect: {0}")]
    CertificateOutOfDate(String),
}

impl HttpError {
    /// Otherwise the request may have taken effect.
    pub fn was_never_sent(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::CertificateOutOfDate(_))
    }
}

impl Client {
    /// Reads the trusted roots, so it blocks. Without `proxy`, the environment's is used.
    pub fn new(ca_file: Option<&Path>, proxy: Option<&str>) -> Result<Self, Problem> {
        Ok(Self::with_tls(
            super::trust::client(ca_file)?.with_no_client_auth(),
            proxy,
        ))
    }

    pub fn with_tls(tls: rustls::ClientConfig, proxy: Option<&str>) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        // Without it, each request waits for a delayed acknowledgement.
        tcp.set_nodelay(true);
        let proxies = Proxies::new(proxy);
        Self::around(Connector {
            tcp,
            tls: TlsConnector::from(Arc::new(tls)),
            proxies: Arc::new(proxies),
            spares: Arc::default(),
        })
    }

    pub fn with_own_connections(&self) -> Self {
        Self::around(Connector {
            spares: Arc::default(),
            ..self.connector.clone()
        })
    }

    /// Opens a connection for a request that is about to be made. The pool cannot do that without the request.
    pub fn connect_ahead(&self, uri: Uri) {
        let (connector, (claim, claimed)) = (
            self.connector.clone(),
            oneshot::channel::<oneshot::Sender<Stream>>(),
        );
        locked(&connector.spares).push(Spare {
            origin: uri.clone(),
            claim,
        });
        tokio::spawn(tokio::time::timeout(SPARE_LIFE, async move {
            let stream = connector.connect(uri).await.ok()?;
            claimed.await.ok()?.send(stream).ok()
        }));
    }

    fn around(connector: Connector) -> Self {
        let mut builder = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
        builder
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(Duration::from_secs(20));
        Self {
            pool: builder.build(connector.clone()),
            connector,
        }
    }

    /// `timeout` covers all of it, from connecting to the body's last byte.
    pub async fn send(
        &self,
        request: Request<Bytes>,
        timeout: Duration,
    ) -> Result<Response<Bytes>, HttpError> {
        self.send_limited(request, timeout, BODY_LIMIT).await
    }

    pub async fn send_limited(
        &self,
        mut request: Request<Bytes>,
        timeout: Duration,
        limit: usize,
    ) -> Result<Response<Bytes>, HttpError> {
        request
            .headers_mut()
            .insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        let exchange = async {
            let (mut connection, mut sent_at) = (capture_connection(&mut request), Instant::now());
            let mut response = self.pool.request(request.map(Full::new));
            let response = tokio::select! {
                biased;
                response = &mut response => response,
                () = connection.wait_for_connection_metadata().map(drop) => {
                    sent_at = Instant::now();
                    response.await
                }
            };
            let response = response.map_err(|error| match error.is_connect() {
                true if is_out_of_date(&error) => HttpError::CertificateOutOfDate(cause(&error)),
                true => HttpError::Unreachable(cause(&error)),
                false => HttpError::Lost(cause(&error)),
            })?;
            let (mut parts, body) = response.into_parts();
            parts.extensions.insert(Delay(sent_at.elapsed()));
            match Limited::new(body, limit).collect().await {
                Ok(body) => Ok(Response::from_parts(parts, body.to_bytes())),
                Err(error) if error.is::<LengthLimitError>() => Err(HttpError::TooLarge),
                Err(error) => Err(HttpError::Lost(cause(&*error))),
            }
        };
        tokio::time::timeout(timeout, exchange)
            .await
            .unwrap_or(Err(HttpError::TimedOut(timeout)))
    }
}

/// The outer errors only say "client error".
fn innermost<'a>(
    error: &'a (dyn Error + 'static),
) -> (&'a (dyn Error + 'static), Option<&'a io::Error>) {
    let innermost = std::iter::successors(Some(error), |error| (*error).source())
        .last()
        .unwrap_or(error);
    // An I/O error does not name the error that it wraps as its source.
    let wrappers = std::iter::successors(innermost.downcast_ref::<io::Error>(), |error| {
        error.get_ref()?.downcast_ref()
    });
    (innermost, wrappers.last())
}

fn is_out_of_date(error: &(dyn Error + 'static)) -> bool {
    use rustls::CertificateError::{Expired, ExpiredContext, NotValidYet, NotValidYetContext};
    matches!(
        innermost(error)
            .1
            .and_then(|error| error.get_ref()?.downcast_ref()),
        Some(rustls::Error::InvalidCertificate(
            Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. }
        ))
    )
}

fn cause(error: &(dyn Error + 'static)) -> String {
    let (innermost, io) = innermost(error);
    match io.and_then(|error| error.get_ref()?.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer)) => {
            "its TLS certificate is not from a trusted root; for a private CA, set `ca_file`".into()
        }
        _ if io.is_some_and(|error| error.kind() == io::ErrorKind::UnexpectedEof) => {
            "it was closed before the answer came".into()
        }
        _ => one_line(&innermost.to_string(), 300),
    }
}

/// Which requests go through a proxy.
struct Proxies {
    matcher: Matcher,
    /// Why the proxy cannot be used. The requests that are meant for it fail, and never go around it.
    refusal: Option<String>,
}

impl Proxies {
    fn new(configured: Option<&str>) -> Self {
        let variable = |names: &[&'static str]| {
            let value = |name| {
                std::env::var(name)
                    .ok()
                    .filter(|value| !value.trim().is_empty())
            };
            names.iter().find_map(|name| Some((*name, value(name)?)))
        };
        let (proxy, exempt) = match configured {
            Some(url) => (Some(("`proxy`", url.to_owned())), None),
            None => (
                variable(&["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"]),
                variable(&["NO_PROXY", "no_proxy"]),
            ),
        };
        let Some((source, url)) = proxy else {
            return Self {
                matcher: Matcher::builder().build(),
                refusal: None,
            };
        };
        let (scheme, rest) = url.trim().split_once("://").unwrap_or(("http", url.trim()));
        let url = format!("http://{rest}");
        let is_valid = Matcher::builder()
            .all(&url)
            .build()
            .intercept(&Uri::from_static("https://a.invalid"))
            .is_some();
        let refusal = match scheme.eq_ignore_ascii_case("http") {
            true if is_valid => None,
            true => Some(format!(
                "{source} is not a valid proxy URL; write it as http://proxy.example.org:3128"
            )),
            false => Some(format!(
                "{source} names a proxy of the kind {}://, but only http:// proxies are supported; use one, or list this host in NO_PROXY",
                one_line(scheme, 16)
            )),
        };
        let url = if refusal.is_none() {
            &url
        } else {
            "http://refused.invalid"
        };
        Self {
            matcher: Matcher::builder()
                .all(url)
                .no(exempt.unwrap_or_default().1)
                .build(),
            refusal,
        }
    }

    fn for_uri(&self, uri: &Uri) -> Result<Option<Intercept>, Problem> {
        match (self.matcher.intercept(uri), &self.refusal) {
            (Some(_), Some(refusal)) => Err(Problem::from(refusal.clone())),
            (proxy, _) => Ok(proxy),
        }
    }
}

#[derive(Clone)]
struct Connector {
    tcp: HttpConnector,
    tls: TlsConnector,
    proxies: Arc<Proxies>,
    spares: Arc<Mutex<Vec<Spare>>>,
}

/// A connection that was opened ahead. Its task hands it over, unless it has failed or was given up.
struct Spare {
    origin: Uri,
    claim: oneshot::Sender<oneshot::Sender<Stream>>,
}

impl Connector {
    async fn spare(&self, uri: &Uri) -> Option<Stream> {
        let spare = {
            let mut spares = locked(&self.spares);
            spares.retain(|spare| !spare.claim.is_closed());
            let fits = |it: &Spare| {
                (it.origin.scheme(), it.origin.authority()) == (uri.scheme(), uri.authority())
            };
            let index = spares.iter().position(fits)?;
            spares.remove(index)
        };
        let (sender, stream) = oneshot::channel();
        spare.claim.send(sender).ok()?;
        stream.await.ok()
    }

    async fn connect(mut self, uri: Uri) -> Result<Stream, BoxError> {
        if uri.scheme_str() != Some("https") {
            return Ok(Stream::Plain(self.tcp.call(uri).await?));
        }
        let tcp = match self.proxies.for_uri(&uri)? {
            None => self.tcp.call(uri.clone()).await?,
            Some(proxy) => {
                let mut tunnel = Tunnel::new(proxy.uri().clone(), self.tcp);
                if let Some(credentials) = proxy.basic_auth() {
                    tunnel = tunnel.with_auth(credentials.clone());
                }
                let host = proxy.uri().host().unwrap_or_default();
                tunnel
                    .call(uri.clone())
                    .await
                    .map_err(|error| format!("the proxy {host} failed: {}", cause(&error)))?
            }
        };
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let tls = self
            .tls
            .connect(ServerName::try_from(host.to_owned())?, tcp.into_inner())
            .await?;
        Ok(Stream::Tls(Box::new(TokioIo::new(tls))))
    }
}

impl Service<Uri> for Connector {
    type Response = Stream;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Stream, BoxError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let connector = self.clone();
        Box::pin(async move {
            match connector.spare(&uri).await {
                Some(stream) => Ok(stream),
                None => connector.connect(uri).await,
            }
        })
    }
}

enum Stream {
    Plain(TokioIo<TcpStream>),
    Tls(Box<TokioIo<TlsStream<TcpStream>>>),
}

trait Io: hyper::rt::Read + hyper::rt::Write + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Io for TokioIo<T> {}

impl Stream {
    fn io(self: Pin<&mut Self>) -> Pin<&mut dyn Io> {
        match self.get_mut() {
            Self::Plain(io) => Pin::new(io),
            Self::Tls(io) => Pin::new(&mut **io),
        }
    }
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl hyper::rt::Read for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: hyper::rt::ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        self.io().poll_read(cx, buffer)
    }
}

impl hyper::rt::Write for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.io().poll_write(cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.io().poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.io().poll_shutdown(cx)
    }
}
