//! What `/metrics`, `/healthz` and `/livez` answer.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::metrics;
use crate::engine::Handle;
use crate::health::Report;
use crate::net::listener::Protocol;
use crate::os;
use crate::os::sync::locked;

/// Room for a proxy's headers and a browser's cookies.
const HEADER_LIMIT: usize = 32 * 1024;
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
/// Prometheus gives a scrape 10 seconds by default.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(60);
/// The engine's loop comes round in milliseconds.
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// With this many certificates, an answer costs enough that eager clients could slow renewals down.
const MANY_CERTIFICATES: usize = 500;

pub struct Endpoints {
    handle: Handle,
    metrics: PageCache,
    health: PageCache,
}

#[derive(Clone)]
struct Page {
    status: StatusCode,
    content_type: &'static str,
    body: Bytes,
}

/// A large host's last answer, and until when it stands.
#[derive(Default)]
struct PageCache(Mutex<Option<(Instant, Page)>>);

impl Protocol for Endpoints {
    fn serve(self: Arc<Self>, stream: TcpStream) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let endpoints = &*self;
            let service = service_fn(|request: Request<_>| async move {
                let (request, _body) = request.into_parts();
                let page = endpoints.answer(&request.method, request.uri.path()).await;
                Ok::<_, Infallible>(page.into_response())
            });

            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(HEADER_TIMEOUT)
                .max_buf_size(HEADER_LIMIT)
                .keep_alive(false)
                // `nc` closes its half once it has sent the request.
                .half_close(true)
                .serve_connection(TokioIo::new(stream), service);
            let _ = timeout(CONNECTION_TIMEOUT, connection).await;
        })
    }
}

impl Endpoints {
    pub fn new(handle: Handle) -> Self {
        Self {
            handle,
            metrics: PageCache::default(),
            health: PageCache::default(),
        }
    }

    async fn answer(&self, method: &Method, path: &str) -> Page {
        if method != Method::GET && method != Method::HEAD {
            return Page::text(
                StatusCode::METHOD_NOT_ALLOWED,
                "only GET and HEAD are served",
            );
        }

        match path {
            "/metrics" => self.metrics.get(&self.handle, metrics_page).await,
            "/healthz" => self.health.get(&self.handle, health_page).await,
            "/livez" => match timeout(PING_TIMEOUT, self.handle.ping()).await {
                Ok(()) => Page::text(StatusCode::OK, "alive"),
                Err(_) => Page::text(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "the engine does not answer",
                ),
            },
            _ => Page::text(
                StatusCode::NOT_FOUND,
                "certkeeper serves /metrics, /healthz and /livez",
            ),
        }
    }
}

fn metrics_page(report: &Report) -> Page {
    Page {
        status: StatusCode::OK,
        content_type: metrics::CONTENT_TYPE,
        body: metrics::render(report, os::now()).into(),
    }
}

fn health_page(report: &Report) -> Page {
    let (status, verdict) = if report.healthy {
        (StatusCode::OK, "healthy")
    } else if report.is_in_service() {
        (StatusCode::OK, "in service")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not healthy")
    };
    Page::text(status, &format!("{verdict}: {}", report.summary()))
}

impl Page {
    fn text(status: StatusCode, line: &str) -> Self {
        Self {
            status,
            content_type: "text/plain; charset=utf-8",
            body: format!("{line}\n").into(),
        }
    }

    fn into_response(self) -> Response<Full<Bytes>> {
        let mut response = Response::new(Full::new(self.body));
        *response.status_mut() = self.status;

        let headers = response.headers_mut();
        headers.insert(
            header::CONTENT_TYPE,
            HeaderValue::from_static(self.content_type),
        );
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        // RFC 9110, section 15.5.6.
        headers.insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
        response
    }
}

impl PageCache {
    async fn get(&self, handle: &Handle, render: fn(&Report) -> Page) -> Page {
        handle.refresh_for_probe().await;

        let mut cached = locked(&self.0);
        let began = Instant::now();
        if let Some((until, page)) = &*cached
            && began < *until
        {
            return page.clone();
        }

        // The old page goes first, since a large host's is large.
        *cached = None;
        let report = handle.report();
        let page = render(&report);
        if report.certificates.len() >= MANY_CERTIFICATES {
            // So that answering takes at most a tenth of the time.
            *cached = Some((began + began.elapsed() * 10, page.clone()));
        }
        page
    }
}
