//! Requests to a receiver. No error here quotes its URL, which is its password.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{Method, Request, Uri, header};
use percent_encoding::percent_decode_str;
use tokio::time::Instant;

use super::format;
use super::format::Body;
use super::message::Message;
use crate::config::{Alert, AlertFormat, Webhook};
use crate::model::Problem;
use crate::net::http::Client;
use crate::os::secret;
use crate::os::sync::blocking;

/// The most that a receiver's `Retry-After` may put an alert off.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(900);

struct Receiver {
    url: String,
    routing_key: Option<String>,
    client: Client,
    deadline: Instant,
}

pub(super) async fn post(
    alert: &Alert,
    webhook: &Webhook,
    message: &Message,
    timeout: Duration,
) -> Result<(), Refusal> {
    let advice = match (alert.format, &alert.routing_key) {
        (AlertFormat::PagerDuty, None) => {
            "; give PagerDuty's integration key in `routing_key_file`"
        }
        _ => "; check that `format` in [alert] names this kind of receiver",
    };
    let sent = async {
        let receiver = Receiver::open(alert, webhook, timeout).await?;
        let routing_key = receiver
            .routing_key
            .as_deref()
            .or_else(|| routing_key_in(&receiver.url));
        for body in format::bodies(alert.format, message, routing_key, crate::os::now()) {
            receiver.send(Some(body), advice).await?;
        }
        Ok(())
    };
    sent.await.map_err(|refusal: Refusal| Refusal {
        error: format!("the webhook failed: {}", refusal.error),
        ..refusal
    })
}

pub(super) async fn beat(alert: &Alert, heartbeat: &Webhook) -> Result<(), Problem> {
    let alert = Alert {
        routing_key: None,
        ..alert.clone()
    };
    let sent = async {
        Receiver::open(&alert, heartbeat, alert.timeout)
            .await?
            .send(None, "")
            .await
    };
    sent.await
        .map_err(|refusal| format!("the heartbeat failed: {}", refusal.error))
        .map_err(Problem::from)
}

impl Receiver {
    /// Reads the secrets each time, so that one that was rotated needs no reload.
    async fn open(alert: &Alert, webhook: &Webhook, timeout: Duration) -> Result<Self, Problem> {
        let (alert, webhook, deadline) = (alert.clone(), webhook.clone(), Instant::now() + timeout);
        let read = blocking(move || {
            let url = match webhook {
                Webhook::Url(url) => url,
                Webhook::Secret(url) => secret::read(&url)?,
            };
            let routing_key = alert.routing_key.as_ref().map(secret::read).transpose()?;
            Ok(Self {
                url,
                routing_key,
                client: Client::new(alert.ca_file.as_deref(), None)?,
                deadline,
            })
        });
        tokio::time::timeout_at(deadline, read)
            .await
            .unwrap_or(Err("its files cannot be read in time".into()))
    }

    async fn send(&self, body: Option<Body>, if_bad_request: &str) -> Result<(), Refusal> {
        let timeout = self.deadline.saturating_duration_since(Instant::now());
        let response = self
            .client
            .send(request(&self.url, body)?, timeout)
            .await
            .map_err(|error| error.to_string())?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        // The body is not quoted either: error pages like to repeat the path.
        let advice = match status.as_u16() {
            300..=399 => "; redirects are not followed, so give the URL that it leads to",
            400 | 415 | 422 => if_bad_request,
            401 | 403 | 404 | 410 => "; check its URL",
            _ => "",
        };
        let seconds = response
            .headers()
            .get(header::RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        Err(Refusal {
            error: format!("it answered {status}{advice}"),
            retry_after: Duration::from_secs(seconds.unwrap_or(0)).min(LONGEST_RETRY_AFTER),
        })
    }
}

/// PagerDuty shows each integration as a URL that holds its key.
fn routing_key_in(url: &str) -> Option<&str> {
    url.split_once("/integration/")?.1.strip_suffix("/enqueue")
}

/// A `user:password@` in the URL becomes basic authentication (RFC 7617).
fn request(url: &str, body: Option<Body>) -> Result<Request<Bytes>, Problem> {
    let bad = || "its URL must look like https://chat.example.org/hooks/ID".to_owned();
    let uri: Uri = url.parse().map_err(|_| bad())?;
    let scheme = uri
        .scheme_str()
        .filter(|scheme| ["https", "http"].contains(scheme))
        .ok_or_else(bad)?;
    let authority = uri.authority().ok_or_else(bad)?.as_str();
    let (user, host) = authority
        .rsplit_once('@')
        .map_or((None, authority), |(user, host)| (Some(user), host));
    let path = uri.path_and_query().map_or("/", |path| path.as_str());
    let mut request = Request::get(format!("{scheme}://{host}{path}"));
    if let Some(user) = user {
        let mut credentials: Vec<u8> = percent_decode_str(user).collect();
        credentials.extend((!user.contains(':')).then_some(b':'));
        request = request.header(
            header::AUTHORIZATION,
            format!("Basic {}", BASE64_STANDARD.encode(credentials)),
        );
    }
    let Some(Body { headers, text }) = body else {
        return request
            .body(Bytes::new())
            .map_err(|_| bad())
            .map_err(Problem::from);
    };
    let request = headers.into_iter().fold(request, |request, (name, value)| {
        request.header(name, value)
    });
    request
        .method(Method::POST)
        .body(text.into())
        .map_err(|_| bad())
        .map_err(Problem::from)
}

pub(super) struct Refusal {
    pub error: String,
    pub retry_after: Duration,
}

impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Self {
        problem.to_string().into()
    }
}

impl From<String> for Refusal {
    fn from(error: String) -> Self {
        Self {
            error,
            retry_after: Duration::ZERO,
        }
    }
}
