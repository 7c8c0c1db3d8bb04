//! The ways out: a command, and a webhook. No error here quotes the webhook's URL, which is its password.

use std::fmt;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{Request, Uri, header};
use serde::{Deserialize, Serialize};

use super::message::Message;
use crate::config::{Alert, Webhook};
use crate::host::http::Client;
use crate::host::process::{self, Job};
use crate::host::secret;
use crate::host::sync::blocking;

/// The most that a receiver's `Retry-After` may put an alert off.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(900);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    Command,
    Webhook,
}

pub(super) struct Refusal {
    pub error: String,
    pub retry_after: Duration,
}

impl Channel {
    pub(super) const ALL: [Self; 2] = [Self::Command, Self::Webhook];

    pub(super) fn is_in(self, alert: &Alert) -> bool {
        match self {
            Self::Command => alert.command.is_some(),
            Self::Webhook => alert.webhook.is_some(),
        }
    }

    pub(super) async fn send(self, alert: &Alert, message: &Message, timeout: Duration) -> Result<(), Refusal> {
        // To a job, zero means the default.
        let timeout = timeout.max(Duration::from_millis(1));
        match (self, &alert.command, &alert.webhook) {
            (Self::Command, Some(command), _) => {
                let line = encode(message)? + "\n";
                let env = [("CERTKEEPER_ALERT_TEXT".to_owned(), (&message.text).into())];
                process::run(command, Job { stdin: line.as_bytes(), env: &env, timeout, ..Job::default() }).await?;
                Ok(())
            }
            (Self::Webhook, _, Some(webhook)) => post(alert, webhook, encode(&message.for_chat())?, timeout).await,
            _ => Err(format!("[alert] has no {self}").into()),
        }
    }
}

impl fmt::Display for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Command => "command",
            Self::Webhook => "webhook",
        })
    }
}

impl From<String> for Refusal {
    fn from(error: String) -> Self {
        Self { error, retry_after: Duration::ZERO }
    }
}

async fn post(alert: &Alert, webhook: &Webhook, body: String, timeout: Duration) -> Result<(), Refusal> {
    let failed = |error: String| format!("the webhook failed: {error}");
    let (webhook, ca_file) = (webhook.clone(), alert.ca_file.clone());
    // Read for each alert, so that a secret that was rotated needs no reload.
    let prepare = blocking(move || {
        let url = match webhook {
            Webhook::Url(url) => url,
            Webhook::Secret(url) => secret::read(&url)?,
        };
        Ok((request(&url, body)?, Client::new(ca_file.as_deref(), None)?))
    });
    let prepared =
        tokio::time::timeout(timeout, prepare).await.unwrap_or(Err("its files cannot be read in time".into()));
    let (request, client) = prepared.map_err(failed)?;
    let response = client.send(request, timeout).await.map_err(|error| failed(error.to_string()))?;
    let status = response.status();
    if status.is_success() {
        return Ok(());
    }
    // The body is not quoted either: error pages like to repeat the path.
    let advice = match status.as_u16() {
        300..=399 => "; redirects are not followed, so give the URL that it leads to",
        401 | 403 | 404 | 410 => "; check its URL",
        _ => "",
    };
    let seconds = response.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    Err(Refusal {
        error: failed(format!("it answered {status}{advice}")),
        retry_after: Duration::from_secs(seconds.unwrap_or(0)).min(LONGEST_RETRY_AFTER),
    })
}

/// A `user:password@` in the URL becomes basic authentication (RFC 7617).
fn request(url: &str, body: String) -> Result<Request<Bytes>, String> {
    let bad = || "its URL must look like https://chat.example.org/hooks/ID".to_owned();
    let uri: Uri = url.parse().map_err(|_| bad())?;
    let scheme = uri.scheme_str().filter(|scheme| ["https", "http"].contains(scheme)).ok_or_else(bad)?;
    let authority = uri.authority().ok_or_else(bad)?.as_str();
    let (user, host) = authority.rsplit_once('@').map_or((None, authority), |(user, host)| (Some(user), host));
    let path = uri.path_and_query().map_or("/", |path| path.as_str());
    let mut request =
        Request::post(format!("{scheme}://{host}{path}")).header(header::CONTENT_TYPE, "application/json");
    if let Some(user) = user {
        let mut credentials = percent_decoded(user);
        credentials.extend((!user.contains(':')).then_some(b':'));
        request = request.header(header::AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(credentials)));
    }
    request.body(body.into()).map_err(|_| bad())
}

fn percent_decoded(text: &str) -> Vec<u8> {
    let mut parts = text.split('%');
    let mut bytes: Vec<u8> = parts.next().unwrap_or_default().into();
    for part in parts {
        let escape = part.split_at_checked(2).and_then(|(hex, rest)| Some((u8::from_str_radix(hex, 16).ok()?, rest)));
        let (byte, rest) = escape.unwrap_or((b'%', part));
        bytes.push(byte);
        bytes.extend(rest.bytes());
    }
    bytes
}

fn encode(message: &Message) -> Result<String, String> {
    serde_json::to_string(message).map_err(|error| format!("cannot write the alert as JSON: {error}"))
}
