//! What `/metrics`, `/healthz` and `/livez` answer.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderValue, Method, Response, StatusCode, header};
use http_body_util::Full;

use super::metrics;
use crate::engine::Handle;
use crate::health::Report;
use crate::os::sync::locked;

const PLAIN: &str = "text/plain; charset=utf-8";
/// The engine's loop comes round in milliseconds.
const PING_LIMIT: Duration = Duration::from_secs(20);
/// With this many certificates, an answer costs enough that eager clients could slow the renewals down.
const MANY: usize = 500;

pub struct Endpoints {
    handle: Handle,
    metrics: Recent,
    health: Recent,
}

impl Endpoints {
    pub fn new(handle: Handle) -> Self {
        Self {
            handle,
            metrics: Recent::default(),
            health: Recent::default(),
        }
    }

    pub async fn answer(&self, method: &Method, path: &str) -> Response<Full<Bytes>> {
        if matches!(path, "/metrics" | "/healthz") {
            self.handle.refresh_for_probe().await;
        }
        let (status, content_type, body) = match path {
            _ if method != Method::GET && method != Method::HEAD => (
                StatusCode::METHOD_NOT_ALLOWED,
                PLAIN,
                "only GET and HEAD are served\n".into(),
            ),
            "/metrics" => self.metrics.or_make(&self.handle, |report| {
                (
                    StatusCode::OK,
                    metrics::CONTENT_TYPE,
                    metrics::render(report, crate::os::now()).into(),
                )
            }),
            "/healthz" => self
                .health
                .or_make(&self.handle, |report| match report.healthy {
                    true => (
                        StatusCode::OK,
                        PLAIN,
                        format!("healthy: {}\n", report.summary()).into(),
                    ),
                    false if report.is_in_service() => (
                        StatusCode::OK,
                        PLAIN,
                        format!("in service: {}\n", report.summary()).into(),
                    ),
                    false => (
                        StatusCode::SERVICE_UNAVAILABLE,
                        PLAIN,
                        format!("not healthy: {}\n", report.summary()).into(),
                    ),
                }),
            "/livez" => match tokio::time::timeout(PING_LIMIT, self.handle.ping()).await {
                Ok(()) => (StatusCode::OK, PLAIN, "alive\n".into()),
                Err(_) => (
                    StatusCode::SERVICE_UNAVAILABLE,
                    PLAIN,
                    "the engine does not answer\n".into(),
                ),
            },
            _ => (
                StatusCode::NOT_FOUND,
                PLAIN,
                "certkeeper serves /metrics, /healthz and /livez\n".into(),
            ),
        };
        let mut response = Response::new(Full::new(body));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        // RFC 9110, section 15.5.6.
        headers.insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
        response
    }
}

type Page = (StatusCode, &'static str, Bytes);

/// A large host's last answer, and until when it stands.
#[derive(Default)]
struct Recent(Mutex<Option<(Instant, Page)>>);

impl Recent {
    fn or_make(&self, handle: &Handle, make: impl FnOnce(&Report) -> Page) -> Page {
        let (mut slot, began) = (locked(&self.0), Instant::now());
        if let Some((_, page)) = slot.as_ref().filter(|(until, _)| began < *until) {
            return page.clone();
        }
        *slot = None;
        let report = handle.report();
        let page = make(&report);
        if report.certificates.len() >= MANY {
            // So that answering takes at most a tenth of the time.
            *slot = Some((began + began.elapsed() * 10, page.clone()));
        }
        page
    }
}
