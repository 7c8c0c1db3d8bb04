//! Requests to a provider's API, with what its statuses mean.

use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use serde_json::Value;

use super::super::additions::ChangeError;
use crate::net::http::{Client, HttpError};
use crate::os::sync::blocking;

/// A listing of ten thousand zones or records.
pub const PAGES: usize = 200;
const BODY_LIMIT: usize = 8 << 20;
const TRIES: u32 = 5;

#[derive(Clone)]
pub struct Api {
    client: Client,
    timeout: Duration,
    headers: Vec<(&'static str, String)>,
}

impl Api {
    pub async fn new(proxy: Option<String>, timeout: Duration) -> Result<Self, ChangeError> {
        let client = blocking(move || Client::new(None, proxy.as_deref()))
            .await
            .map_err(String::from)
            .map_err(ChangeError::Refused)?;
        Ok(Self {
            client,
            timeout,
            headers: Vec::new(),
        })
    }

    pub fn with(&self, header: &'static str, value: impl Into<String>) -> Self {
        Self {
            headers: self
                .headers
                .iter()
                .cloned()
                .chain([(header, value.into())])
                .collect(),
            ..self.clone()
        }
    }

    pub fn with_bearer(&self, token: &str) -> Self {
        self.with("authorization", format!("Bearer {token}"))
    }

    pub async fn get(&self, url: &str) -> Result<Value, ChangeError> {
        self.json(Method::GET, url, &Value::Null).await
    }

    /// Null for what is not there.
    pub async fn get_if_any(&self, url: &str) -> Result<Value, ChangeError> {
        let response = self.ask(Method::GET, url, None).await?;
        if response.status() == StatusCode::NOT_FOUND {
            Ok(Value::Null)
        } else {
            json(&success(response)?)
        }
    }

    /// A null `body` is none.
    pub async fn json(
        &self,
        method: Method,
        url: &str,
        body: &Value,
    ) -> Result<Value, ChangeError> {
        let body = (!body.is_null()).then(|| ("application/json", body.to_string()));
        json(&success(self.ask(method, url, body).await?)?)
    }

    pub async fn form(&self, url: &str, fields: &[(&str, &str)]) -> Result<Bytes, ChangeError> {
        let body = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(fields)
            .finish();
        success(
            self.ask(
                Method::POST,
                url,
                Some(("application/x-www-form-urlencoded", body)),
            )
            .await?,
        )
    }

    /// `body` comes with its media type.
    pub async fn ask(
        &self,
        method: Method,
        url: &str,
        body: Option<(&str, String)>,
    ) -> Result<Response<Bytes>, ChangeError> {
        let mut request = Request::builder().method(method).uri(url);
        for (name, value) in self
            .headers
            .iter()
            .map(|(name, value)| (*name, &**value))
            .chain(body.as_ref().map(|it| ("content-type", it.0)))
        {
            request = request.header(name, value);
        }
        let request = request.body(body.map(|(_, body)| body).unwrap_or_default().into());
        self.send(request.map_err(|_| {
            ChangeError::Refused(
                "a key or secret holds characters that no request can carry".into(),
            )
        })?)
        .await
    }

    /// Asks again after a 429. The section's `timeout` ends that.
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, ChangeError> {
        let (host, mut tries) = (request.uri().host().unwrap_or_default().to_owned(), 1);
        loop {
            let response = self
                .client
                .send_limited(request.clone(), self.timeout, BODY_LIMIT)
                .await
                .map_err(|error| match error {
                    HttpError::Unreachable(_) | HttpError::CertificateOutOfDate(_) => {
                        ChangeError::Refused(format!("{host}: {error}"))
                    }
                    _ => ChangeError::Failed(format!("{host}: {error}")),
                })?;
            if response.status() != StatusCode::TOO_MANY_REQUESTS || tries == TRIES {
                return Ok(response);
            }
            let asked = response
                .headers()
                .get(header::RETRY_AFTER)
                .and_then(|it| it.to_str().ok()?.trim().parse().ok());
            tokio::time::sleep(Duration::from_secs(asked.unwrap_or(1 << tries).min(30))).await;
            tries += 1;
        }
    }
}

pub fn success(response: Response<Bytes>) -> Result<Bytes, ChangeError> {
    let status = response.status();
    let meaning = match status.as_u16() {
        200..300 => return Ok(response.into_body()),
        401 => "the credentials were refused",
        403 => "the credentials are wrong, or lack a right",
        404 => "the zone or the endpoint was not found",
        429 => "the provider's rate limit is used up",
        400..500 => "the request was refused",
        _ => "the provider failed",
    };
    let reason = format!(
        "{meaning} (HTTP {}): {}",
        status.as_u16(),
        String::from_utf8_lossy(response.body())
    );
    Err(if status.is_client_error() {
        ChangeError::Refused(reason)
    } else {
        ChangeError::Failed(reason)
    })
}

/// Null for an empty body.
pub fn json(body: &[u8]) -> Result<Value, ChangeError> {
    let parsed = if body.trim_ascii().is_empty() {
        Ok(Value::Null)
    } else {
        serde_json::from_slice(body)
    };
    parsed.map_err(|_| ChangeError::Failed("its answer is not JSON".into()))
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A string, or a number's digits.
pub fn text(value: &Value) -> String {
    value.as_str().map_or_else(
        || {
            value
                .as_number()
                .map(ToString::to_string)
                .unwrap_or_default()
        },
        String::from,
    )
}

pub fn access_token(answer: &Value, field: &str) -> Result<String, ChangeError> {
    answer[field]
        .as_str()
        .map(String::from)
        .ok_or_else(|| ChangeError::Refused("the login gave no token".into()))
}

pub fn no_identity(error: ChangeError) -> ChangeError {
    ChangeError::Refused(format!(
        "this machine's identity is not available, so give it one or use a key: {}",
        error.reason()
    ))
}
