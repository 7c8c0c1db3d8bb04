//! Requests to a receiver. No error here quotes its URL, which is its password.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{HeaderMap, Method, Request, StatusCode, Uri, header, request};
use percent_encoding::percent_decode_str;
use tokio::time::{Instant, timeout_at};

use super::format::{self, Body};
use super::message::Message;
use crate::config::{Alert, AlertFormat, Webhook};
use crate::model::Problem;
use crate::net::http::Client;
use crate::os::sync::blocking;
use crate::os::{self, secret};

/// The most that a receiver's `Retry-After` may put an alert off.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(900);

pub struct SendError {
    pub problem: Problem,
    /// As the receiver has asked; zero if it has not.
    pub retry_after: Duration,
}

struct Receiver {
    url: String,
    routing_key: Option<String>,
    client: Client,
    deadline: Instant,
}

pub async fn post(
    alert: &Alert,
    webhook: &Webhook,
    message: &Message,
    timeout: Duration,
) -> Result<(), SendError> {
    let sent = post_all(alert, webhook, message, timeout).await;
    sent.map_err(|error| SendError {
        problem: error.problem.context("the webhook failed"),
        ..error
    })
}

async fn post_all(
    alert: &Alert,
    webhook: &Webhook,
    message: &Message,
    timeout: Duration,
) -> Result<(), SendError> {
    let if_bad_request = if alert.format == AlertFormat::PagerDuty && alert.routing_key.is_none() {
        "give PagerDuty's integration key in `routing_key_file`"
    } else {
        "check that `format` in [alert] names this kind of receiver"
    };

    let receiver = Receiver::open(alert.clone(), webhook, timeout).await?;
    for body in format::bodies(alert.format, message, receiver.routing_key(), os::now()) {
        receiver.send(Some(body), Some(if_bad_request)).await?;
    }
    Ok(())
}

pub async fn beat(alert: &Alert, heartbeat: &Webhook) -> Result<(), Problem> {
    // A routing key that cannot be read must not silence the heartbeat too.
    let without_key = Alert {
        routing_key: None,
        ..alert.clone()
    };
    let send = async {
        let receiver = Receiver::open(without_key, heartbeat, alert.timeout).await?;
        receiver.send(None, None).await
    };

    send.await
        .map_err(|error| error.problem.context("the heartbeat failed"))
}

impl Receiver {
    /// Reads the secrets each time, so that one that was rotated needs no reload.
    async fn open(alert: Alert, webhook: &Webhook, timeout: Duration) -> Result<Self, Problem> {
        let deadline = Instant::now() + timeout;
        let webhook = webhook.clone();
        let read = blocking(move || {
            let url = match webhook {
                Webhook::Url(url) => url,
                Webhook::Secret(url) => secret::read(&url)?,
            };
            let routing_key = alert.routing_key.as_ref().map(secret::read).transpose()?;
            let client = Client::new(alert.ca_file.as_deref(), None)?;
            Ok(Self {
                url,
                routing_key,
                client,
                deadline,
            })
        });

        timeout_at(deadline, read)
            .await
            .map_err(|_| Problem::new("its files cannot be read in time"))?
    }

    fn routing_key(&self) -> Option<&str> {
        if let Some(key) = &self.routing_key {
            return Some(key);
        }

        // PagerDuty shows each integration as a URL that holds its key.
        let (_, rest) = self.url.split_once("/integration/")?;
        rest.strip_suffix("/enqueue")
    }

    /// A POST of the body, or without one a GET.
    async fn send(
        &self,
        body: Option<Body>,
        if_bad_request: Option<&str>,
    ) -> Result<(), SendError> {
        let request = request(&self.url, body).ok_or_else(|| {
            Problem::new("its URL must look like https://chat.example.org/hooks/ID")
        })?;
        let timeout = self.deadline.saturating_duration_since(Instant::now());
        let response = self
            .client
            .send(request, timeout)
            .await
            .map_err(Problem::from)?;

        if response.status().is_success() {
            return Ok(());
        }
        Err(SendError {
            problem: explain(response.status(), if_bad_request),
            retry_after: retry_after(response.headers()).unwrap_or_default(),
        })
    }
}

/// The answer's body is not quoted: error pages like to repeat the path.
fn explain(status: StatusCode, if_bad_request: Option<&str>) -> Problem {
    let fix = match status.as_u16() {
        300..=399 => Some("redirects are not followed, so give the URL that it leads to"),
        400 | 415 | 422 => if_bad_request,
        401 | 403 | 404 | 410 => Some("check its URL"),
        _ => None,
    };
    Problem {
        what: format!("it answered {status}"),
        fix: fix.map(str::to_owned),
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let seconds = headers
        .get(header::RETRY_AFTER)?
        .to_str()
        .ok()?
        .parse()
        .ok()?;
    Some(Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER))
}

fn request(url: &str, body: Option<Body>) -> Option<Request<Bytes>> {
    let mut request = request_to(url)?;
    let Some(body) = body else {
        return request.body(Bytes::new()).ok();
    };

    for (name, value) in body.headers {
        request = request.header(name, value);
    }
    request.method(Method::POST).body(body.text.into()).ok()
}

/// A `user:password@` in the URL becomes basic authentication (RFC 7617).
fn request_to(url: &str) -> Option<request::Builder> {
    let uri: Uri = url.parse().ok()?;
    let scheme @ ("https" | "http") = uri.scheme_str()? else {
        return None;
    };
    let authority = uri.authority()?.as_str();
    let path = uri.path_and_query().map_or("/", |path| path.as_str());

    let Some((user, host)) = authority.rsplit_once('@') else {
        return Some(Request::get(format!("{scheme}://{authority}{path}")));
    };
    let mut credentials: Vec<u8> = percent_decode_str(user).collect();
    if !user.contains(':') {
        credentials.push(b':');
    }

    let authorization = format!("Basic {}", BASE64_STANDARD.encode(credentials));
    let request = Request::get(format!("{scheme}://{host}{path}"));
    Some(request.header(header::AUTHORIZATION, authorization))
}

impl From<Problem> for SendError {
    fn from(problem: Problem) -> Self {
        Self {
            problem,
            retry_after: Duration::ZERO,
        }
    }
}
