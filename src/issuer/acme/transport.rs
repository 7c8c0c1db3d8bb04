//! HTTP for ACME: the pace, the directory, and signed requests.

mod library;
mod nonces;
mod window;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response, header};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

pub(super) use self::library::{EXCHANGE, Exchange, observed};
use self::window::{Crowd, Window};
use super::failure;
use super::failure::{AcmeError, Detail};
use super::jws::Signer;
use super::traffic::Traffic;
use crate::model::load::RequestKind;
use crate::model::text::one_line;
use crate::model::{Endpoint, Timestamp, Wait};
use crate::net::http::{Client, HttpError};
use crate::os;
use crate::os::crash;
use crate::os::sync::{blocking, locked};

/// Enough to outlast a CA that rejects half of all nonces.
pub const NONCE_TRIES: u32 = 40;
const NONCE: &str = "replay-nonce";
const NONCE_POOL: usize = 256;
const DIRECTORY_LIFE: Duration = Duration::from_secs(3600);
/// After this many time-outs in a row, requests fail at once for a moment. Ten thousand certificates
/// then learn in seconds that the CA hangs, instead of each waiting its turn to find out.
const HANGS: u32 = 12;
const HANG_MEMORY: Duration = Duration::from_secs(1);
const KEY_CACHE: Duration = Duration::from_secs(15);
const REDIRECTS: usize = 5;

pub struct Transport {
    endpoint: Endpoint,
    /// The least time between two requests.
    spacing: Option<Duration>,
    pub traffic: Traffic,
    window: Window,
    shared: Mutex<Shared>,
    /// Held while the client is built or the directory is fetched, so that it is done once.
    client: tokio::sync::Mutex<Option<Clients>>,
    fetching: tokio::sync::Mutex<()>,
    /// Held while the directory's URL is asked for a nonce.
    scouting: Arc<tokio::sync::Mutex<()>>,
}

struct Clients {
    main: Client,
    /// Has a connection of its own. In a shared pool, its request would take the connection that an order is to use.
    second: Client,
}

#[derive(Default)]
struct Shared {
    directory: Option<(Wait, Arc<Directory>)>,
    nonces: VecDeque<(Instant, HeaderValue)>,
    next_slot: Option<Instant>,
    hangs: u32,
    last_hang: Option<Instant>,
    /// Boulder goes by an account's old key for some seconds.
    key_change: Option<Wait>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Directory {
    pub new_nonce: String,
    pub new_account: String,
    pub revoke_cert: Option<String>,
    pub key_change: Option<String>,
    pub renewal_info: Option<String>,
    #[serde(default)]
    pub meta: Meta,
    #[serde(skip)]
    body: Bytes,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub caa_identities: Vec<String>,
    pub external_account_required: bool,
    pub profiles: BTreeMap<String, Value>,
}

tokio::task_local! {
    /// Set for what goes over the second connection.
    static ASIDE: ();
}

impl Transport {
    pub fn new(endpoint: Endpoint, requests_per_second: Option<u32>, concurrency: usize) -> Self {
        let spacing = requests_per_second.map(|rate| Duration::from_secs(1) / rate.max(1));
        let traffic = Traffic::new(spacing, concurrency);
        Self {
            endpoint,
            spacing,
            traffic,
            window: Window::default(),
            shared: Mutex::default(),
            client: None.into(),
            fetching: ().into(),
            scouting: Arc::default(),
        }
    }

    pub async fn directory(&self) -> Result<Arc<Directory>, AcmeError> {
        if let Some(directory) = self.cached_directory() {
            return Ok(directory);
        }
        let turn = tokio::time::timeout(self.endpoint.timeout, self.fetching.lock()).await;
        match self.cached_directory() {
            Some(directory) => Ok(directory),
            None if turn.is_err() => Err(self.failure(
                &self.endpoint.directory,
                HttpError::TimedOut(self.endpoint.timeout),
            )),
            None => Ok(self.fetch_directory().await?.0),
        }
    }

    fn cached_directory(&self) -> Option<Arc<Directory>> {
        let (fresh, directory) = locked(&self.shared).directory.clone()?;
        fresh.end(os::now()).map(|_| directory)
    }

    /// With the CA's time.
    pub async fn fetch_directory(&self) -> Result<(Arc<Directory>, Option<Timestamp>), AcmeError> {
        let response = self.get(&self.endpoint.directory).await?;
        let body =
            Bytes::from(super::lenient::directory(&failure::parse(response.body())?).to_string());
        let known = failure::parse(&body)
            .map_err(|_| AcmeError::Malformed(failure::excerpt(response.body())))?;
        let directory = Arc::new(Directory { body, ..known });
        locked(&self.shared).directory =
            Some((Wait::new(os::now(), DIRECTORY_LIFE), directory.clone()));
        Ok((directory, date(response.headers())))
    }

    /// Follows redirects, which `exchange` holds to https.
    pub async fn get(&self, url: &str) -> Result<Response<Bytes>, AcmeError> {
        let mut url = url.to_owned();
        for _ in 0..REDIRECTS {
            let response = self
                .exchange(
                    build(Method::GET, &url, Bytes::new())?,
                    self.endpoint.timeout,
                )
                .await?;
            match redirect(&url, &response) {
                Some(next) => url = next,
                None => return success(response),
            }
        }
        Err(AcmeError::Malformed(format!(
            "it redirects more than {REDIRECTS} times"
        )))
    }

    /// For what is signed, and so may come over plain HTTP.
    pub async fn download(&self, url: &str, limit: usize) -> Result<Bytes, AcmeError> {
        let (client, mut url) = (self.client().await?, url.to_owned());
        for _ in 0..REDIRECTS {
            let sent = client
                .send_limited(
                    build(Method::GET, &url, Bytes::new())?,
                    self.endpoint.timeout,
                    limit,
                )
                .await;
            let response = sent.map_err(|error| match error {
                HttpError::TooLarge => AcmeError::Local(format!(
                    "it is larger than the limit of {} MiB",
                    limit >> 20
                )),
                error => self.failure(&url, error),
            })?;
            match redirect(&url, &response) {
                Some(next) => url = next,
                None => return success(response).map(Response::into_body),
            }
        }
        Err(AcmeError::Malformed(format!(
            "it redirects more than {REDIRECTS} times"
        )))
    }

    pub fn key_was_changed(&self, at: Timestamp) {
        locked(&self.shared).key_change = Some(Wait::new(at, KEY_CACHE));
    }

    /// For the few signed requests that instant-acme cannot make. Without a payload it is a POST-as-GET.
    pub async fn post(
        self: &Arc<Self>,
        url: &str,
        signer: &Signer<'_>,
        payload: Option<&Value>,
    ) -> Result<Response<Bytes>, AcmeError> {
        self.post_as(None, url, signer, payload).await
    }

    /// With a kind, its delay tells about the CA's load.
    pub async fn post_as(
        self: &Arc<Self>,
        kind: Option<RequestKind>,
        url: &str,
        signer: &Signer<'_>,
        payload: Option<&Value>,
    ) -> Result<Response<Bytes>, AcmeError> {
        let mut tries = 1;
        loop {
            let once = async {
                let mut request = signed(url, signer, self.nonce().await?.to_str().ok(), payload)?;
                request.extensions_mut().insert(kind);
                self.send(request, self.endpoint.timeout).await
            };
            match once.await {
                Err(failure) if failure.asks_to_sign_again() && tries < NONCE_TRIES => tries += 1,
                result => return result,
            }
        }
    }

    /// Makes a request over the second connection, unless it would have to wait for that or for a nonce.
    pub async fn aside<T>(&self, request: impl Future<Output = T>) -> Option<T> {
        let _turn = self
            .traffic
            .second_connection()
            .filter(|_| self.has_nonce())?;
        Some(ASIDE.scope((), request).await)
    }

    /// An answer that is not a success is an error.
    async fn send(
        &self,
        request: Request<Bytes>,
        timeout: Duration,
    ) -> Result<Response<Bytes>, AcmeError> {
        let is_signed = request.method() == Method::POST;
        let response = self.exchange(request, timeout).await?;
        let crowd = response.extensions().get::<Crowd>().copied();
        let mut result = success(response);
        match &mut result {
            Ok(_) if is_signed => self.window.note_work(),
            Err(AcmeError::Status {
                status,
                kind,
                detail,
                retry_after,
                ..
            }) => {
                if let Some((cause, pause)) =
                    self.passing_cause(*status, kind, *detail, *retry_after, crowd)
                {
                    *detail = Some(cause);
                    tokio::time::sleep(pause).await;
                }
            }
            _ => {}
        }
        result
    }

    /// Why a refused request may succeed when it is made again, and after what pause.
    fn passing_cause(
        &self,
        status: u16,
        kind: &str,
        detail: Option<Detail>,
        retry_after: Option<Duration>,
        crowd: Option<Crowd>,
    ) -> Option<(Detail, Duration)> {
        let is_new_key = locked(&self.shared)
            .key_change
            .is_some_and(|change| change.end(os::now()).is_some());
        match (status, kind) {
            (400, "malformed") if is_new_key => {
                Some((Detail::KeyNotSeenYet, Duration::from_secs(1)))
            }
            // A limit of the CA's own, rather than of the server in front of it.
            (_, "rateLimited") if retry_after.is_none() || detail.is_some() => None,
            (429 | 503, _) => Some((Detail::Crowded, self.window.refused(crowd?, retry_after)?)),
            _ => None,
        }
    }

    async fn exchange(
        &self,
        request: Request<Bytes>,
        timeout: Duration,
    ) -> Result<Response<Bytes>, AcmeError> {
        let url = request.uri().to_string();
        // RFC 8555, section 6.1.
        if request.uri().scheme_str() != Some("https") {
            return Err(AcmeError::Malformed(format!(
                "it names \"{}\", which is not an https URL",
                one_line(&url, 200)
            )));
        }
        let client = self.client().await?;
        let place = self.window.enter().await;
        self.await_slot()
            .await
            .map_err(|error| self.failure(&url, error))?;
        tracing::debug!("{} {}", request.method(), one_line(&url, 300));
        let is_post = request.method() == Method::POST && url != self.endpoint.directory;
        let kind = request
            .extensions()
            .get::<Option<RequestKind>>()
            .copied()
            .flatten();
        let result = client.send(request, timeout).await;
        let crowd = place.leave();
        self.traffic.note(kind, &result);
        if is_post {
            crash::point();
        }
        if matches!(
            result,
            Err(HttpError::Unreachable(_) | HttpError::CertificateOutOfDate(_))
        ) {
            // The next try reads the trusted roots again, in case they were the cause.
            *self.client.lock().await = None;
        }

        let mut shared = locked(&self.shared);
        (shared.hangs, shared.last_hang) = match result {
            Err(HttpError::TimedOut(_)) => (shared.hangs.saturating_add(1), Some(Instant::now())),
            _ => (0, None),
        };
        let mut response = result.map_err(|error| self.failure(&url, error))?;
        response.extensions_mut().insert(crowd);
        if let Some(nonce) = response.headers_mut().remove(NONCE) {
            shared.nonces.push_back((Instant::now(), nonce));
            if shared.nonces.len() > NONCE_POOL {
                shared.nonces.pop_front();
            }
        }
        let is_json = response.body().starts_with(b"{");
        let body = if is_json {
            String::from_utf8_lossy(response.body())
        } else {
            "".into()
        };
        tracing::debug!(
            "the CA answered {} {}",
            response.status().as_u16(),
            without_secrets(&body)
        );
        Ok(response)
    }

    async fn client(&self) -> Result<Client, AcmeError> {
        let mut slot = self.client.lock().await;
        let choose = |it: &Clients| {
            if ASIDE.try_with(|()| ()).is_ok() {
                it.second.clone()
            } else {
                it.main.clone()
            }
        };
        if let Some(clients) = &*slot {
            return Ok(choose(clients));
        }
        let Endpoint { ca_file, proxy, .. } = self.endpoint.clone();
        let client = blocking(move || Client::new(ca_file.as_deref(), proxy.as_deref()))
            .await
            .map_err(String::from)
            .map_err(AcmeError::Local)?;
        Ok(choose(slot.insert(Clients {
            second: client.with_own_connections(),
            main: client,
        })))
    }

    async fn await_slot(&self) -> Result<(), HttpError> {
        let slot = {
            let mut shared = locked(&self.shared);
            if shared.hangs >= HANGS
                && shared
                    .last_hang
                    .is_some_and(|at| at.elapsed() < HANG_MEMORY)
            {
                return Err(HttpError::Unreachable(
                    "it is not answering any request".into(),
                ));
            }
            let Some(spacing) = self.spacing else {
                return Ok(());
            };
            let slot = shared
                .next_slot
                .map_or(Instant::now(), |slot| slot.max(Instant::now()));
            shared.next_slot = Some(slot + spacing);
            slot
        };
        tokio::time::sleep_until(slot).await;
        Ok(())
    }

    fn failure(&self, url: &str, error: HttpError) -> AcmeError {
        let host = url
            .parse::<http::Uri>()
            .ok()
            .and_then(|uri| Some(uri.authority()?.to_string()));
        AcmeError::Http {
            host: format!("the CA at {}", one_line(&host.unwrap_or_default(), 200)),
            error,
        }
    }
}

/// Seconds, or a date, which is measured against the CA's own clock (RFC 9110, section 10.2.3).
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    if !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(Duration::from_secs(
            value.parse().unwrap_or(u64::MAX).min(u32::MAX.into()),
        ));
    }
    let until = Timestamp::from(httpdate::parse_http_date(value).ok()?);
    Some(until.since(date(headers).unwrap_or_else(os::now)))
}

fn success(response: Response<Bytes>) -> Result<Response<Bytes>, AcmeError> {
    match response.status().is_success() {
        true => Ok(response),
        false => Err(AcmeError::from_status(
            response.status(),
            response.body(),
            retry_after(response.headers()),
        )),
    }
}

fn redirect(from: &str, response: &Response<Bytes>) -> Option<String> {
    let location = response
        .headers()
        .get(header::LOCATION)
        .filter(|_| response.status().is_redirection())?;
    Some(
        url::Url::parse(from)
            .ok()?
            .join(location.to_str().ok()?)
            .ok()?
            .into(),
    )
}

/// For the debug log. An account may echo its EAB, which is made with a secret.
fn without_secrets(body: &str) -> String {
    let mut object =
        serde_json::from_str::<serde_json::Map<String, Value>>(body).unwrap_or_default();
    object.remove("externalAccountBinding");
    if object.is_empty() {
        String::new()
    } else {
        one_line(&Value::Object(object).to_string(), 4000)
    }
}

fn date(headers: &HeaderMap) -> Option<Timestamp> {
    Some(
        httpdate::parse_http_date(headers.get(header::DATE)?.to_str().ok()?)
            .ok()?
            .into(),
    )
}

fn signed(
    url: &str,
    signer: &Signer<'_>,
    nonce: Option<&str>,
    payload: Option<&Value>,
) -> Result<Request<Bytes>, AcmeError> {
    let body = signer
        .sign(url, nonce, payload)
        .map_err(String::from)
        .map_err(AcmeError::Local)?;
    let mut request = build(Method::POST, url, body.to_string().into())?;
    request.headers_mut().insert(
        header::CONTENT_TYPE,
        HeaderValue::from_static("application/jose+json"),
    );
    Ok(request)
}

fn build(method: Method, url: &str, body: Bytes) -> Result<Request<Bytes>, AcmeError> {
    let request = Request::builder().method(method).uri(url).body(body);
    request.map_err(|_| AcmeError::Malformed(format!("\"{}\" is not a URL", one_line(url, 200))))
}
