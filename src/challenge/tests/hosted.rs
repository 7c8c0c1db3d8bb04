//! The providers that certkeeper speaks to itself, against mocks of their documented APIs.

use std::convert::Infallible;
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

use super::dns::VALUE;
use super::dns_servers::section;
use super::{assert_mentions, free_address, solvers};
use crate::challenge::Solver;
use crate::model::dns::{DnsProvider, DnsSettings};
use crate::model::{ChallengeResponse, Secret};

struct Api {
    url: String,
    requests: Arc<Mutex<Vec<Request<String>>>>,
    secrets: TempDir,
}

impl Api {
    async fn start(answer: fn(&Request<String>) -> (u16, String)) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, requests) = (
            format!("http://{}/", listener.local_addr().unwrap()),
            Arc::new(Mutex::new(Vec::new())),
        );
        let seen = requests.clone();
        tokio::spawn(async move {
            let service = service_fn(|request: Request<Incoming>| async {
                let (head, body) = request.into_parts();
                let body =
                    String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
                let request = Request::from_parts(head, body);
                let (status, body) = answer(&request);
                seen.lock().unwrap().push(request);
                Ok::<_, Infallible>(Response::builder().status(status).body(body).unwrap())
            });
            while let Ok((stream, _)) = listener.accept().await {
                let _ = http1::Builder::new()
                    .keep_alive(false)
                    .serve_connection(TokioIo::new(stream), service)
                    .await;
            }
        });
        Self {
            url,
            requests,
            secrets: tempdir().unwrap(),
        }
    }

    fn section(
        &self,
        kind: &str,
        options: &[(&str, &str)],
        (key, secret): (&str, &str),
    ) -> DnsSettings {
        let file = self.secrets.path().join(key);
        std::fs::write(&file, secret).unwrap();
        let options = [("endpoint", self.url.as_str())]
            .into_iter()
            .chain(options.iter().copied());
        let options = options
            .map(|(key, value)| (key.into(), value.into()))
            .collect();
        let secrets = [(key.into(), Secret::File(file))].into();
        section(
            DnsProvider::Hosted {
                kind: kind.into(),
                options,
                secrets,
            },
            free_address(),
        )
    }
}

fn record(fqdn: &str, dns: DnsSettings) -> ChallengeResponse {
    ChallengeResponse::Txt {
        fqdn: fqdn.into(),
        zone: None,
        value: VALUE.into(),
        dns: Arc::new(dns),
    }
}

#[tokio::test]
async fn acme_dns_updates_the_account_that_the_name_leads_to() {
    let api = Api::start(|request| {
        let body: Value = serde_json::from_str(request.body()).unwrap();
        let (user, key) = (
            &request.headers()["x-api-user"],
            request.headers()["x-api-key"].to_str().unwrap(),
        );
        let owns = user == "user-b" && key == "pass-b" && body["subdomain"] == "b";
        match (request.method().as_str(), request.uri().path()) {
            ("POST", "/update") if owns => (200, json!({"txt": body["txt"]}).to_string()),
            _ => (403, format!("\x1b[2J{key} is forbidden")),
        }
    })
    .await;
    let account = |id| json!({"username": format!("user-{id}"), "password": format!("pass-{id}"), "subdomain": id});
    let accounts = json!({"a.test": account("a"), "b.test": account("b")}).to_string();
    let listed = api.section("acme-dns", &[], ("accounts", &accounts));
    let single = api.section(
        "acme-dns",
        &[("username", "user-b")],
        ("password", "pass-b"),
    );
    let solvers = solvers();
    for (fqdn, dns) in [
        ("b.auth.test", &listed),
        ("_acme-challenge.b.test", &listed),
        ("b.auth.test", &single),
    ] {
        solvers.publish(&record(fqdn, dns.clone())).await.unwrap();
        solvers.withdraw(&record(fqdn, dns.clone())).await.unwrap();
    }
    assert_eq!(
        api.requests
            .lock()
            .unwrap()
            .iter()
            .filter(|request| request.body().contains(VALUE))
            .count(),
        3
    );

    let error = solvers
        .publish(&record("a.auth.test", listed))
        .await
        .unwrap_err();
    assert!(
        error.to_string().contains("403")
            && !error.to_string().contains("pass-a")
            && !error.to_string().contains('\x1b'),
        "{error}"
    );
    assert_mentions(
        &solvers
            .publish(&record("_acme-challenge.b.test", single))
            .await
            .unwrap_err()
            .to_string(),
        &["CNAME"],
    );
}

#[tokio::test]
async fn duckdns_sets_and_clears_and_keeps_its_token_out_of_errors() {
    let api = Api::start(|request| {
        (
            200,
            if request.uri().to_string().contains("=home&") {
                "OK"
            } else {
                "KO"
            }
            .into(),
        )
    })
    .await;
    let (dns, solvers) = (
        api.section("duckdns", &[], ("token", "hush&hush")),
        solvers(),
    );
    let response = record("_acme-challenge.www.home.duckdns.org", dns.clone());
    solvers.publish(&response).await.unwrap();
    solvers.withdraw(&response).await.unwrap();
    let set = format!("/update?domains=home&token=hush%26hush&txt={VALUE}");
    let targets: Vec<_> = api
        .requests
        .lock()
        .unwrap()
        .iter()
        .map(|request| request.uri().to_string())
        .collect();
    assert_eq!(targets, [set.clone(), set + "&clear=true"]);
    assert_mentions(
        &solvers
            .publish(&record("other.duckdns.org", dns))
            .await
            .unwrap_err()
            .to_string(),
        &["refused"],
    );

    let down = Api {
        url: format!("http://{}", free_address()),
        ..api
    };
    let error = solvers
        .publish(&record(
            "home.duckdns.org",
            down.section("duckdns", &[], ("token", "hush&hush")),
        ))
        .await;
    assert!(
        error
            .as_ref()
            .is_err_and(|error| error.to_string().contains("cannot connect")
                && !error.to_string().contains("hush")),
        "{error:?}"
    );
}

#[tokio::test]
async fn a_provider_that_hangs_is_given_up() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let api = Api {
        url: format!("http://{}", silent.local_addr().unwrap()),
        requests: Arc::default(),
        secrets: tempdir().unwrap(),
    };
    // The library sets no time-out of its own for Route 53.
    let dns = api.section(
        "route53",
        &[("access_key_id", "id")],
        ("secret_access_key", "hush"),
    );
    let response = record(
        "_acme-challenge.a.test",
        DnsSettings {
            timeout: Duration::from_millis(300),
            ..dns
        },
    );
    assert_mentions(
        &solvers().publish(&response).await.unwrap_err().to_string(),
        &["no answer", "`timeout`"],
    );
}
