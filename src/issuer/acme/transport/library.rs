//! The transport as instant-acme sees it, and the headers that the library drops.

use std::cell::RefCell;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response, header};
use http_body_util::BodyExt;
use instant_acme::{BodyWrapper, BytesResponse, HttpClient};
use serde_json::Value;

use super::{NONCE, Transport, date, retry_after};
use crate::issuer::acme::failure::AcmeError;
use crate::issuer::acme::lenient::Expected;
use crate::issuer::acme::{failure, lenient};
use crate::model::load::RequestKind;

/// What passes between one call into instant-acme and the transport underneath it.
#[derive(Debug, Default)]
pub struct Exchange {
    /// Put into the order if the CA does not echo it, since instant-acme would then lose the order.
    pub replaces: Option<String>,
    pub expected: Expected,
    /// Commercial CAs can take a minute to answer finalize.
    pub is_slow: bool,
    pub retry_after: Option<Duration>,
    pub alternates: Vec<String>,
    /// The answer's `expires` is before its `Date`. Our own clock may be wrong, so it has no say.
    pub has_expired: bool,
}

impl Exchange {
    fn kind(&self) -> Option<RequestKind> {
        match &self.expected {
            Expected::Order(_) if self.is_slow => Some(RequestKind::Finalize),
            Expected::Order(links) if links.is_empty() => Some(RequestKind::NewOrder),
            Expected::Order(_) => Some(RequestKind::Poll),
            Expected::Other => None,
        }
    }
}

tokio::task_local! {
    pub static EXCHANGE: RefCell<Exchange>;
}

/// Runs one call into instant-acme, again after each rejected nonce (RFC 8555, section 6.5), and gives its
/// result with what the transport saw. A macro, because the call borrows the order mutably on every try.
macro_rules! observed {
    (order: $links:expr, $replaces:expr, $call:expr) => {
        observed!(@run $crate::issuer::acme::lenient::Expected::Order($links), $replaces.map(str::to_owned), false, $call)
    };
    (finalize: $links:expr, $call:expr) => {
        observed!(@run $crate::issuer::acme::lenient::Expected::Order($links), None, true, $call)
    };
    (@run $expected:expr, $replaces:expr, $is_slow:expr, $call:expr) => {{
        use $crate::issuer::acme::failure::AcmeError;
        use $crate::issuer::acme::transport::{EXCHANGE, Exchange, NONCE_TRIES};
        let mut tries = 1;
        loop {
            let exchange = Exchange { expected: $expected, replaces: $replaces, is_slow: $is_slow, ..Exchange::default() };
            let (result, seen) = EXCHANGE.scope(exchange.into(), async { ($call, EXCHANGE.with(|it| it.take())) }).await;
            match result.map_err(AcmeError::from) {
                Err(failure) if failure.asks_to_sign_again() && tries < NONCE_TRIES => tries += 1,
                result => break result.map(|value| (value, seen)),
            }
        }
    }};
    ($call:expr) => {
        observed!(@run Default::default(), None, false, $call)
    };
}
pub(in crate::issuer::acme) use observed;

impl Transport {
    pub fn for_library(self: &Arc<Self>) -> Box<dyn HttpClient> {
        Box::new(ForLibrary(self.clone()))
    }

    /// The library asks for the directory and for nonces as if over the network, and gets ours.
    async fn answer_library(
        self: &Arc<Self>,
        mut request: Request<Bytes>,
    ) -> Result<Response<Bytes>, AcmeError> {
        if request.method() == Method::GET {
            return Ok(Response::new(self.directory().await?.body.clone()));
        }
        if request.method() == Method::HEAD {
            let mut response = Response::new(Bytes::new());
            response.headers_mut().insert(NONCE, self.nonce().await?);
            return Ok(response);
        }
        let is_slow = EXCHANGE
            .try_with(|exchange| exchange.borrow().is_slow)
            .unwrap_or(false);
        request.extensions_mut().insert(
            EXCHANGE
                .try_with(|exchange| exchange.borrow().kind())
                .ok()
                .flatten(),
        );
        let response = self
            .send(request, self.endpoint.timeout * if is_slow { 3 } else { 1 })
            .await?;
        let observed = EXCHANGE.try_with(|exchange| observe(&response, &mut exchange.borrow_mut()));
        // No header but `Location` goes on: an absurd `Retry-After` would overflow the library's clock arithmetic.
        let mut plain = Response::new(observed.unwrap_or_else(|_| Ok(response.body().clone()))?);
        plain.headers_mut().extend(
            response
                .headers()
                .get(header::LOCATION)
                .map(|url| (header::LOCATION, url.clone())),
        );
        Ok(plain)
    }
}

struct ForLibrary(Arc<Transport>);

impl HttpClient for ForLibrary {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, instant_acme::Error>> + Send>> {
        let transport = self.0.clone();
        Box::pin(async move {
            let (parts, body) = request.into_parts();
            let request =
                Request::from_parts(parts, body.collect().await.unwrap_or_default().to_bytes());
            let response = transport
                .answer_library(request)
                .await
                .map_err(|it| instant_acme::Error::Other(it.into()))?;
            let (parts, body) = response.into_parts();
            Ok(BytesResponse {
                parts,
                body: Box::new(body),
            })
        })
    }
}

/// Notes what the library would drop, and returns the body that it is to see.
fn observe(response: &Response<Bytes>, exchange: &mut Exchange) -> Result<Bytes, AcmeError> {
    let (headers, body) = (response.headers(), response.body());
    exchange.retry_after = retry_after(headers);
    exchange.alternates = alternates(headers);
    if body.windows(10).any(|text| text == b"-----BEGIN") && !body.starts_with(b"{") {
        return Ok(body.clone());
    }
    let object: serde_json::Map<String, Value> = failure::parse(body)?;
    let expires = object.get("expires").and_then(Value::as_str);
    let expires = expires.and_then(|it| {
        time::OffsetDateTime::parse(it, &time::format_description::well_known::Rfc3339).ok()
    });
    exchange.has_expired = expires
        .zip(date(headers))
        .is_some_and(|(end, now)| end.unix_timestamp() < now.seconds());
    Ok(lenient::answer(
        object.into(),
        &exchange.expected,
        exchange.replaces.as_deref(),
    )
    .to_string()
    .into())
}

/// RFC 8555, section 7.4.2.
fn alternates(headers: &HeaderMap) -> Vec<String> {
    let links = headers
        .get_all(header::LINK)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|value| value.split('<'));
    let alternate = |link: &str| {
        let (url, parameters) = link.split_once('>')?;
        parameters
            .replace(['"', ' '], "")
            .split([';', ','])
            .any(|it| it == "rel=alternate")
            .then(|| url.to_owned())
    };
    links.filter_map(alternate).take(8).collect()
}
