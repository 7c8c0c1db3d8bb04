//! The solvers through their trait, against real servers on loopback.

mod dns;
mod dns_servers;
mod hosted;
mod http;
#[allow(dead_code)]
#[path = "../../../tests/e2e/harness/ports.rs"]
mod ports;
#[path = "../../../tests/e2e/harness/programs.rs"]
mod programs;
mod propagation;
mod tls;
mod webroot;

use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::dns01::Dns01;
use super::listener::Connections;
use super::{Solver, Solvers};
use crate::config::Method;
use crate::model::{ChallengeResponse, Problem};

/// Only a hang takes this long.
const DEADLINE: Duration = Duration::from_secs(60);

/// NS records lead to `name_server_port`, so that no test reaches this host's port 53.
fn solvers_asking(name_server_port: u16) -> Solvers {
    Solvers::with(
        Connections::at_most(32),
        Dns01::with_name_server_port(name_server_port),
    )
}

fn solvers() -> Solvers {
    solvers_asking(ports::free_port())
}

fn free_address() -> SocketAddr {
    ports::loopback(ports::free_port())
}

/// The key authorization is `TOKEN.thumb`.
async fn locate(
    solvers: &Solvers,
    method: Method<'_>,
    name: &str,
    token: &str,
) -> Result<ChallengeResponse, Problem> {
    solvers
        .locate(
            method,
            &name.parse().unwrap(),
            token,
            &format!("{token}.thumb"),
        )
        .await
}

async fn place(
    solvers: &Solvers,
    method: Method<'_>,
    name: &str,
    token: &str,
) -> ChallengeResponse {
    let response = locate(solvers, method, name, token).await.unwrap();
    solvers.publish(&response).await.unwrap();
    response
}

/// Sends the bytes, and gives all that comes back before the server closes.
async fn exchange(address: SocketAddr, request: &str) -> String {
    let mut stream = TcpStream::connect(address).await.unwrap();
    let _ = stream.write_all(request.as_bytes()).await;
    let mut answer = Vec::new();
    let _ = tokio::time::timeout(DEADLINE, stream.read_to_end(&mut answer))
        .await
        .unwrap();
    String::from_utf8_lossy(&answer).into()
}

#[track_caller]
fn assert_mentions(text: &str, fragments: &[&str]) {
    for fragment in fragments {
        assert!(text.contains(fragment), "{fragment:?} is not in: {text}");
    }
}
