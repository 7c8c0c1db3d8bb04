//! The HTTP-01 server (RFC 8555, section 8.3).

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::ready;
use std::net::Ipv6Addr;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{ALLOW, CONTENT_TYPE, HOST, LOCATION};
use http::uri::Authority;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{Change, token};
use crate::config::Http01;
use crate::net::listener::Protocol;
use crate::os::sync::locked;

const CHALLENGE_PATH: &str = "/.well-known/acme-challenge/";
/// A CA sends some 200 bytes, but a browser that is to be redirected may bring cookies.
const MAX_HEAD_SIZE: usize = 16 * 1024;
/// For a request's head, and for the silence between two requests. Let's Encrypt itself waits about
/// as long.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// This ends a peer that keeps asking, or never reads its answers.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(60);

type TextResponse = Response<Full<Bytes>>;

#[derive(Default)]
pub struct HttpServer {
    content: Mutex<Content>,
}

impl HttpServer {
    pub fn configure(&self, config: &Http01) {
        let mut content = locked(&self.content);
        content.redirect = config.redirect;
        content.stateless = config.stateless;
    }

    pub fn set_thumbprint(&self, thumbprint: Option<String>) {
        locked(&self.content).thumbprint = thumbprint;
    }

    pub fn apply(&self, change: Change, token: &str, key_authorization: &str) {
        let published = &mut locked(&self.content).published;
        match change {
            Change::Add => {
                published.insert(token.to_owned(), key_authorization.to_owned().into());
            }
            Change::Remove => {
                if published
                    .get(token)
                    .is_some_and(|body| body == key_authorization)
                {
                    published.remove(token);
                }
            }
        }
    }

    async fn serve_connection(self: Arc<Self>, stream: TcpStream) {
        let service = service_fn(|request| {
            let response = locked(&self.content).respond(&request);
            ready(Ok::<_, Infallible>(response))
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(MAX_HEAD_SIZE)
            .half_close(true)
            .writev(false)
            .title_case_headers(true)
            .serve_connection(TokioIo::new(stream), service);

        let mut connection = pin!(connection);
        let served = timeout(CONNECTION_LIFETIME, connection.as_mut()).await;
        if served.is_err() {
            connection.as_mut().graceful_shutdown();
            let _ = timeout(HEAD_TIMEOUT, connection).await;
        }
    }
}

impl Protocol for HttpServer {
    fn serve(self: Arc<Self>, stream: TcpStream) -> BoxFuture<'static, ()> {
        Box::pin(self.serve_connection(stream))
    }
}

/// All that decides a response.
#[derive(Default)]
struct Content {
    /// Key authorizations, by token.
    published: HashMap<String, Bytes>,
    redirect: bool,
    stateless: bool,
    /// That of the account key, for `stateless`.
    thumbprint: Option<String>,
}

impl Content {
    fn respond<B>(&self, request: &Request<B>) -> TextResponse {
        if let Some(token) = request.uri().path().strip_prefix(CHALLENGE_PATH) {
            if !token::is_well_formed(token) {
                return not_found();
            }
            if !only_reads(request.method()) {
                return method_not_allowed();
            }
            if let Some(key_authorization) = self.key_authorization(token) {
                return plain_text(StatusCode::OK, key_authorization);
            }
        }

        if self.redirect {
            redirect_to_https(request)
        } else {
            not_found()
        }
    }

    fn key_authorization(&self, token: &str) -> Option<Bytes> {
        if let Some(published) = self.published.get(token) {
            return Some(published.clone());
        }
        if !self.stateless {
            return None;
        }

        let thumbprint = self.thumbprint.as_ref()?;
        Some(format!("{token}.{thumbprint}").into())
    }
}

fn only_reads(method: &Method) -> bool {
    matches!(*method, Method::GET | Method::HEAD)
}

fn not_found() -> TextResponse {
    plain_text(StatusCode::NOT_FOUND, "not found\n")
}

fn method_not_allowed() -> TextResponse {
    let mut response = plain_text(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD\n");
    let allowed = HeaderValue::from_static("GET, HEAD");
    response.headers_mut().insert(ALLOW, allowed);
    response
}

fn plain_text(status: StatusCode, body: impl Into<Bytes>) -> TextResponse {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;

    let media_type = HeaderValue::from_static("text/plain");
    response.headers_mut().insert(CONTENT_TYPE, media_type);
    response
}

fn redirect_to_https<B>(request: &Request<B>) -> TextResponse {
    let Some(location) = https_location(request) else {
        let reason = "not found: the request names no valid host\n";
        return plain_text(StatusCode::NOT_FOUND, reason);
    };

    // 301 is what every client knows, but only 308 keeps a POST a POST.
    let status = if only_reads(request.method()) {
        StatusCode::MOVED_PERMANENTLY
    } else {
        StatusCode::PERMANENT_REDIRECT
    };
    let mut response = plain_text(status, "");
    response.headers_mut().insert(LOCATION, location);
    response
}

fn https_location<B>(request: &Request<B>) -> Option<HeaderValue> {
    let authority = requested_authority(request)?;
    let host = authority.host();

    // This also refuses a user name before the host.
    let after_host = authority.as_str().strip_prefix(host)?;
    if !is_valid_host(host) || !is_port_or_nothing(after_host) {
        return None;
    }

    let path = match request.uri().path_and_query() {
        Some(path) if path.as_str().starts_with('/') => path.as_str(),
        _ => "/",
    };
    HeaderValue::try_from(format!("https://{host}{path}")).ok()
}

/// RFC 9112, section 3.2: a host in the request line wins, and two Host headers are an error.
fn requested_authority<B>(request: &Request<B>) -> Option<Authority> {
    let mut headers = request.headers().get_all(HOST).iter();
    let header = headers.next();
    if headers.next().is_some() {
        return None;
    }

    match request.uri().authority() {
        Some(authority) => Some(authority.clone()),
        None => Authority::try_from(header?.as_bytes()).ok(),
    }
}

fn is_valid_host(host: &str) -> bool {
    // The longest name in DNS, with a trailing dot.
    const MAX_LENGTH: usize = 254;

    if let Some(rest) = host.strip_prefix('[')
        && let Some(address) = rest.strip_suffix(']')
    {
        return address.parse::<Ipv6Addr>().is_ok();
    }

    let fits_a_name = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    (1..=MAX_LENGTH).contains(&host.len()) && host.bytes().all(fits_a_name)
}

fn is_port_or_nothing(text: &str) -> bool {
    match text.strip_prefix(':') {
        Some(port) => port.bytes().all(|byte| byte.is_ascii_digit()),
        None => text.is_empty(),
    }
}
