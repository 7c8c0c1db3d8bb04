//! The solvers through their trait, against servers that run in the test's own process. The
//! end-to-end tests do the same with BIND and a real CA.

mod dns;
mod dns_server;
mod hosted;
mod http;
mod ports;
mod propagation;
mod tls;
mod webroot;

use std::fmt::{Debug, Display};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use self::ports::free_address;
use super::dns01::Dns01;
use super::{Solver, Solvers};
use crate::config::Method;
use crate::model::dns::{DnsProvider, DnsSettings};
use crate::model::{ChallengeResponse, Problem};

/// Only a hang takes this long.
const DEADLINE: Duration = Duration::from_secs(60);
const MAX_CONNECTIONS: usize = 32;
/// The TXT value for `tok.thumb`, by `openssl dgst -sha256 -binary | basenc --base64url`.
const TXT_VALUE: &str = "sYAwVrqDtVOuJZvAHurSAYPoEt5fFV_C4bdSOOW-o5Y";

/// NS records lead to `name_server_port`, so that no test reaches this host's port 53.
fn solvers_asking(name_server_port: u16) -> Solvers {
    Solvers::unconfigured(MAX_CONNECTIONS, Dns01::new(name_server_port))
}

/// These reach no name server.
fn solvers() -> Solvers {
    solvers_asking(free_address().port())
}

/// The key authorization is `TOKEN.thumb`.
async fn locate(
    solvers: &Solvers,
    method: Method<'_>,
    name: &str,
    token: &str,
) -> Result<ChallengeResponse, Problem> {
    let name = name.parse().unwrap();
    let key_authorization = format!("{token}.thumb");
    solvers
        .locate(method, &name, token, &key_authorization)
        .await
}

async fn locate_and_publish(
    solvers: &Solvers,
    method: Method<'_>,
    name: &str,
    token: &str,
) -> ChallengeResponse {
    let response = locate(solvers, method, name, token).await.unwrap();
    solvers.publish(&response).await.unwrap();
    response
}

/// The section `[dns.office]`.
fn section(provider: DnsProvider, resolver: SocketAddr) -> DnsSettings {
    DnsSettings {
        name: "office".into(),
        provider,
        resolvers: vec![resolver],
        propagation_timeout: DEADLINE,
        propagation_delay: Duration::ZERO,
        zone: None,
        follow_cname: true,
        sequential: false,
        ttl: None,
        timeout: DEADLINE,
    }
}

/// For a wait that is meant to fail.
fn impatient(settings: DnsSettings) -> Arc<DnsSettings> {
    Arc::new(DnsSettings {
        propagation_timeout: Duration::from_millis(200),
        ..settings
    })
}

#[track_caller]
fn assert_mentions(text: &str, fragments: &[&str]) {
    for fragment in fragments {
        assert!(text.contains(fragment), "{fragment:?} is not in: {text}");
    }
}

/// Gives the error's text.
#[track_caller]
fn assert_fails(result: Result<impl Debug, impl Display>, fragments: &[&str]) -> String {
    let error = result.unwrap_err().to_string();
    assert_mentions(&error, fragments);
    error
}
