//! The providers that certkeeper speaks to itself, against mocks of their documented APIs.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};
use tokio::net::TcpListener;

use super::{TXT_VALUE, assert_fails, free_address, section, solvers};
use crate::challenge::Solver;
use crate::model::dns::{DnsProvider, DnsSettings};
use crate::model::{ChallengeResponse, Secret};

type Handler = fn(&Request<String>) -> Response<String>;

struct MockApi {
    address: SocketAddr,
    requests: Arc<Mutex<Vec<Request<String>>>>,
    secrets: TempDir,
}

impl MockApi {
    /// Nothing is started at the address.
    fn at(address: SocketAddr) -> Self {
        Self {
            address,
            requests: Arc::default(),
            secrets: tempdir().unwrap(),
        }
    }

    async fn start(handler: Handler) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let api = Self::at(listener.local_addr().unwrap());
        let requests = api.requests.clone();

        tokio::spawn(async move {
            let service = service_fn(|request: Request<Incoming>| async {
                let (head, body) = request.into_parts();
                let body = body.collect().await.unwrap().to_bytes();
                let request = Request::from_parts(head, String::from_utf8(body.into()).unwrap());

                let response = handler(&request);
                requests.lock().unwrap().push(request);
                Ok::<_, Infallible>(response)
            });
            while let Ok((stream, _)) = listener.accept().await {
                let _ = http1::Builder::new()
                    .keep_alive(false)
                    .serve_connection(TokioIo::new(stream), service)
                    .await;
            }
        });
        api
    }

    /// A section that has this mock for its `endpoint`.
    fn section(
        &self,
        kind: &str,
        options: &[(&str, &str)],
        secrets: &[(&str, &str)],
    ) -> DnsSettings {
        let endpoint = format!("http://{}/", self.address);
        let mut all_options = BTreeMap::from([("endpoint".to_owned(), endpoint)]);
        for &(key, value) in options {
            all_options.insert(key.into(), value.into());
        }

        let mut files = BTreeMap::new();
        for &(key, value) in secrets {
            let path = self.secrets.path().join(key);
            fs::write(&path, value).unwrap();
            files.insert(key.into(), Secret::File(path));
        }

        let provider = DnsProvider::Hosted {
            kind: kind.into(),
            options: all_options,
            secrets: files,
        };
        section(provider, free_address())
    }

    fn seen(&self, part: fn(&Request<String>) -> String) -> Vec<String> {
        self.requests.lock().unwrap().iter().map(part).collect()
    }
}

fn response(status: u16, body: impl ToString) -> Response<String> {
    let builder = Response::builder().status(status);
    builder.body(body.to_string()).unwrap()
}

fn record(fqdn: &str, dns: &DnsSettings) -> ChallengeResponse {
    ChallengeResponse::Txt {
        fqdn: fqdn.into(),
        zone: None,
        value: TXT_VALUE.into(),
        dns: Arc::new(dns.clone()),
    }
}

/// Only the account `b` may update, and a refusal quotes the password.
fn acme_dns(request: &Request<String>) -> Response<String> {
    let body: Value = serde_json::from_str(request.body()).unwrap();
    let user = &request.headers()["x-api-user"];
    let key = request.headers()["x-api-key"].to_str().unwrap();

    let is_update = request.method() == "POST" && request.uri().path() == "/update";
    if is_update && user == "user-b" && key == "pass-b" && body["subdomain"] == "b" {
        response(200, json!({ "txt": body["txt"] }))
    } else {
        response(403, format!("\x1b[2J{key} is forbidden"))
    }
}

#[tokio::test]
async fn acme_dns_updates_the_account_that_the_name_leads_to() {
    let api = MockApi::start(acme_dns).await;
    let solvers = solvers();
    let accounts = json!({
        "a.test": { "username": "user-a", "password": "pass-a", "subdomain": "a" },
        "b.test": { "username": "user-b", "password": "pass-b", "subdomain": "b" },
    });
    let listed = api.section("acme-dns", &[], &[("accounts", &accounts.to_string())]);
    let single = api.section(
        "acme-dns",
        &[("username", "user-b")],
        &[("password", "pass-b")],
    );

    for response in [
        record("b.auth.test", &listed),
        record("_acme-challenge.b.test", &listed),
        record("b.auth.test", &single),
    ] {
        solvers.publish(&response).await.unwrap();
        solvers.withdraw(&response).await.unwrap();
    }
    let bodies = api.seen(|request| request.body().clone());
    assert_eq!(bodies.len(), 3);
    assert!(bodies.iter().all(|body| body.contains(TXT_VALUE)));

    let forbidden = solvers.publish(&record("a.auth.test", &listed)).await;
    let error = assert_fails(forbidden, &["403"]);
    assert!(!error.contains("pass-a"), "{error}");
    assert!(!error.contains('\x1b'), "{error}");

    let not_delegated = record("_acme-challenge.b.test", &single);
    assert_fails(solvers.publish(&not_delegated).await, &["CNAME"]);
}

/// The token has only the domain `home`.
fn duckdns(request: &Request<String>) -> Response<String> {
    if request.uri().to_string().contains("=home&") {
        response(200, "OK")
    } else {
        response(200, "KO")
    }
}

#[tokio::test]
async fn duckdns_sets_and_clears_and_keeps_its_token_out_of_errors() {
    let token = [("token", "hush&hush")];
    let api = MockApi::start(duckdns).await;
    let dns = api.section("duckdns", &[], &token);
    let solvers = solvers();

    let response = record("_acme-challenge.www.home.duckdns.org", &dns);
    solvers.publish(&response).await.unwrap();
    solvers.withdraw(&response).await.unwrap();
    let set = format!("/update?domains=home&token=hush%26hush&txt={TXT_VALUE}");
    let clear = format!("{set}&clear=true");
    assert_eq!(api.seen(|request| request.uri().to_string()), [set, clear]);

    let foreign = record("other.duckdns.org", &dns);
    assert_fails(solvers.publish(&foreign).await, &["refused"]);

    let down = MockApi::at(free_address());
    let response = record("home.duckdns.org", &down.section("duckdns", &[], &token));
    let error = assert_fails(solvers.publish(&response).await, &["cannot connect"]);
    assert!(!error.contains("hush"), "{error}");
}

#[tokio::test]
async fn a_provider_that_hangs_is_given_up() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let api = MockApi::at(silent.local_addr().unwrap());
    let mut dns = api.section(
        "route53",
        &[("access_key_id", "id")],
        &[("secret_access_key", "hush")],
    );
    dns.timeout = Duration::from_millis(300);

    let response = record("_acme-challenge.a.test", &dns);
    assert_fails(
        solvers().publish(&response).await,
        &["no answer", "`timeout`"],
    );
}
