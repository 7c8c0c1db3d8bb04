//! The transport as instant-acme sees it.
//!
//! The library takes an HTTP client, but passes nothing about a call down to it, and drops most of
//! an answer. So each call runs as a [`LibraryCall`], which carries both past the library in a
//! task-local value.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Method, Request, Response, header};
use http_body_util::BodyExt;
use instant_acme::{BodyWrapper, BytesResponse, Error as LibraryError, HttpClient, Order};
use serde_json::{Map, Value};

use super::retries::{Retries, with_retries};
use super::{Transport, headers};
use crate::issuer::acme::error::{AcmeError, parse_json};
use crate::issuer::acme::lenient;
use crate::model::Timestamp;
use crate::model::order::Links;

/// Commercial CAs can take a minute to answer a finalization.
const FINALIZE_TIMEOUT_FACTOR: u32 = 3;

/// What a call into instant-acme asks for. `Links` are the order's URLs from earlier answers.
#[derive(Clone, Debug)]
pub enum LibraryCall {
    NewOrder {
        replaces: Option<String>,
    },
    ReadOrder(Links),
    Finalize(Links),
    /// Its answer has no body.
    Revoke,
    Other,
}

pub struct LibraryAnswer<T> {
    pub value: T,
    pub observed: Observed,
}

/// What the library drops from an answer.
#[derive(Debug, Default)]
pub struct Observed {
    pub retry_after: Option<Duration>,
    pub alternates: Vec<String>,
    /// The answer's `expires` is before its `Date`. Our own clock may be wrong, so it has no say.
    pub has_expired: bool,
}

struct CallContext {
    call: LibraryCall,
    observed: RefCell<Observed>,
}

tokio::task_local! {
    static CURRENT: CallContext;
}

impl LibraryCall {
    /// Makes the call, and again after each refusal that passes at once.
    pub async fn run<T, F>(&self, call: impl Fn() -> F) -> Result<LibraryAnswer<T>, AcmeError>
    where
        F: Future<Output = Result<T, LibraryError>>,
    {
        with_retries(move || self.run_once(call())).await
    }

    /// As [`Self::run`], for a call that borrows the order mutably on each try.
    pub async fn run_on<T>(
        &self,
        order: &mut Order,
        call: impl Fn(&mut Order) -> BoxFuture<'_, Result<T, LibraryError>>,
    ) -> Result<LibraryAnswer<T>, AcmeError> {
        let mut retries = Retries::default();
        loop {
            let result = self.run_once(call(order)).await;
            if !retries.should_retry(&result) {
                return result;
            }
        }
    }

    async fn run_once<T>(
        &self,
        call: impl Future<Output = Result<T, LibraryError>>,
    ) -> Result<LibraryAnswer<T>, AcmeError> {
        let context = CallContext {
            call: self.clone(),
            observed: RefCell::default(),
        };
        let observed_call = async {
            let value = call.await?;
            let observed = CURRENT.with(|context| context.observed.take());
            Ok(LibraryAnswer { value, observed })
        };
        CURRENT.scope(context, observed_call).await
    }
}

impl CallContext {
    /// Notes what the library would drop, and returns the body that it is to see.
    fn observe(&self, response: &Response<Bytes>) -> Result<Bytes, AcmeError> {
        let mut observed = self.observed.borrow_mut();
        observed.retry_after = headers::retry_after(response.headers());
        observed.alternates = headers::alternates(response.headers());

        let body = response.body();
        if matches!(self.call, LibraryCall::Revoke) || is_pem(body) {
            return Ok(body.clone());
        }

        let sent = Value::Object(parse_json::<Map<String, Value>>(body)?);
        observed.has_expired = match (expiry(&sent), headers::date(response.headers())) {
            (Some(expiry), Some(now)) => expiry < now,
            _ => false,
        };

        let accepted = match &self.call {
            LibraryCall::NewOrder { replaces } => {
                lenient::order(&sent, &Links::default(), replaces.as_deref())
            }
            LibraryCall::ReadOrder(known) | LibraryCall::Finalize(known) => {
                lenient::order(&sent, known, None)
            }
            LibraryCall::Revoke | LibraryCall::Other => sent,
        };
        Ok(accepted.to_string().into())
    }
}

impl Transport {
    pub fn for_library(self: &Arc<Self>) -> Box<dyn HttpClient> {
        Box::new(LibraryClient(self.clone()))
    }

    /// The library asks for the directory and for nonces as if over the network, and gets ours.
    async fn serve_library(&self, request: Request<Bytes>) -> Result<Response<Bytes>, AcmeError> {
        if request.method() == Method::GET {
            return Ok(Response::new(self.directory().await?.json.clone()));
        }
        if request.method() == Method::HEAD {
            let nonce = self.nonce().await?;
            let mut response = Response::new(Bytes::new());
            response.headers_mut().insert(headers::REPLAY_NONCE, nonce);
            return Ok(response);
        }

        let mut timeout = self.endpoint.timeout;
        if CURRENT.try_with(|context| matches!(context.call, LibraryCall::Finalize(_))) == Ok(true)
        {
            timeout *= FINALIZE_TIMEOUT_FACTOR;
        }
        let sent = self.send(request, timeout).await?;
        let body = match CURRENT.try_with(|context| context.observe(&sent)) {
            Ok(body) => body?,
            Err(_) => sent.body().clone(),
        };

        // Only `Location` goes on: an absurd `Retry-After` would overflow the library's clock.
        let mut response = Response::new(body);
        if let Some(url) = sent.headers().get(header::LOCATION) {
            response.headers_mut().insert(header::LOCATION, url.clone());
        }
        Ok(response)
    }
}

struct LibraryClient(Arc<Transport>);

impl HttpClient for LibraryClient {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> BoxFuture<'static, Result<BytesResponse, LibraryError>> {
        let transport = self.0.clone();
        Box::pin(async move {
            let (parts, body) = request.into_parts();
            let body = body.collect().await.unwrap_or_default().to_bytes();

            let response = transport
                .serve_library(Request::from_parts(parts, body))
                .await
                .map_err(|error| LibraryError::Other(error.into()))?;

            let (parts, body) = response.into_parts();
            Ok(BytesResponse {
                parts,
                body: Box::new(body),
            })
        })
    }
}

fn is_pem(body: &[u8]) -> bool {
    const BEGIN: &[u8] = b"-----BEGIN";
    !body.starts_with(b"{") && body.windows(BEGIN.len()).any(|window| window == BEGIN)
}

fn expiry(object: &Value) -> Option<Timestamp> {
    let time: jiff::Timestamp = object["expires"].as_str()?.parse().ok()?;
    Some(Timestamp::from_seconds(time.as_second()))
}
