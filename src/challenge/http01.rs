//! The HTTP-01 server (RFC 8555, section 8.3).

use std::collections::HashMap;
use std::convert::Infallible;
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

use super::listener::Protocol;
use super::token;
use crate::config::Http01;
use crate::os::sync::locked;

const CHALLENGE_PATH: &str = "/.well-known/acme-challenge/";
/// A CA sends some 200 bytes; a browser that is to be redirected may bring cookies.
const MAX_HEAD: usize = 16 * 1024;
/// For a request's head, and for the silence between two requests. Let's Encrypt itself waits about as long.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// Ends a peer that keeps asking, or never reads its answers.
const LIFETIME: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct HttpAnswers(Mutex<State>);

impl HttpAnswers {
    pub fn configure(&self, config: &Http01) {
        let mut state = locked(&self.0);
        state.redirect = config.redirect;
        state.stateless = config.stateless;
    }

    pub fn set_thumbprint(&self, thumbprint: Option<String>) {
        locked(&self.0).thumbprint = thumbprint;
    }

    pub fn publish(&self, token: &str, key_authorization: &str) {
        locked(&self.0)
            .answers
            .insert(token.to_owned(), key_authorization.to_owned().into());
    }

    pub fn withdraw(&self, token: &str, key_authorization: &str) {
        let answers = &mut locked(&self.0).answers;
        if answers
            .get(token)
            .is_some_and(|answer| answer == key_authorization)
        {
            answers.remove(token);
        }
    }

    fn respond<B>(&self, request: &Request<B>) -> Response<Full<Bytes>> {
        let state = locked(&self.0);
        let only_reads = matches!(*request.method(), Method::GET | Method::HEAD);
        if let Some(token) = request.uri().path().strip_prefix(CHALLENGE_PATH) {
            if !token::is_well_formed(token) {
                return plain(StatusCode::NOT_FOUND, "not found\n");
            }
            if !only_reads {
                let mut response = plain(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD\n");
                response
                    .headers_mut()
                    .insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
                return response;
            }
            if let Some(answer) = state.answer(token) {
                return plain(StatusCode::OK, answer);
            }
        }
        if !state.redirect {
            return plain(StatusCode::NOT_FOUND, "not found\n");
        }
        let Some(location) = https_location(request) else {
            return plain(
                StatusCode::NOT_FOUND,
                "not found: the request names no valid host\n",
            );
        };
        // 308 keeps a POST a POST; 301 is what every client knows.
        let mut response = plain(
            if only_reads {
                StatusCode::MOVED_PERMANENTLY
            } else {
                StatusCode::PERMANENT_REDIRECT
            },
            "",
        );
        response.headers_mut().insert(LOCATION, location);
        response
    }
}

impl Protocol for HttpAnswers {
    fn serve(self: Arc<Self>, stream: TcpStream) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let service = service_fn(|request| {
                std::future::ready(Ok::<_, Infallible>(self.respond(&request)))
            });
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(HEAD_TIMEOUT)
                .max_buf_size(MAX_HEAD)
                .half_close(true)
                .writev(false)
                .title_case_headers(true)
                .serve_connection(TokioIo::new(stream), service);
            let mut connection = pin!(connection);
            if timeout(LIFETIME, connection.as_mut()).await.is_err() {
                connection.as_mut().graceful_shutdown();
                let _ = timeout(HEAD_TIMEOUT, connection).await;
            }
        })
    }
}

#[derive(Default)]
struct State {
    /// Key authorizations by token.
    answers: HashMap<String, Bytes>,
    redirect: bool,
    stateless: bool,
    thumbprint: Option<String>,
}

impl State {
    fn answer(&self, token: &str) -> Option<Bytes> {
        self.answers.get(token).cloned().or_else(|| {
            let thumbprint = self.thumbprint.as_ref().filter(|_| self.stateless)?;
            Some(format!("{token}.{thumbprint}").into())
        })
    }
}

fn plain(status: StatusCode, body: impl Into<Bytes>) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response
}

fn https_location<B>(request: &Request<B>) -> Option<HeaderValue> {
    // RFC 9112, section 3.2: a host in the request line wins, and two Host headers are an error.
    let mut hosts = request.headers().get_all(HOST).iter();
    let authority = match (request.uri().authority(), hosts.next(), hosts.next()) {
        (Some(authority), _, None) => authority.clone(),
        (None, Some(host), None) => Authority::try_from(host.as_bytes()).ok()?,
        _ => return None,
    };
    let host = authority.host();
    let is_host = match host
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
    {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => {
            (1..=254).contains(&host.len())
                && host
                    .bytes()
                    .all(|b| b.is_ascii_alphanumeric() || b".-_".contains(&b))
        }
    };
    let port = authority.as_str().strip_prefix(host)?;
    let is_port = port.is_empty() || port.strip_prefix(':')?.bytes().all(|b| b.is_ascii_digit());
    let path = request
        .uri()
        .path_and_query()
        .map(|path| path.as_str())
        .filter(|path| path.starts_with('/'));
    (is_host && is_port)
        .then(|| HeaderValue::try_from(format!("https://{host}{}", path.unwrap_or("/"))).ok())?
}
