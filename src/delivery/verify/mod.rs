//! Asks a server which certificate it serves.

mod handshake;
mod starttls;
#[cfg(test)]
mod tests;

use std::net::Ipv4Addr;
use std::time::Duration;

use rustls::SignatureAlgorithm;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};

use crate::config::VerifyTarget;
use crate::model::text::span;
use crate::model::{Identifier, KeyType};
use crate::pki::{Leaf, covers};

/// Stands in for the `*` of a wildcard. No server is likely to have a site of that name.
const WILDCARD_LABEL: &str = "certkeeper-probe";
/// Saying goodbye only keeps the server's log clean, so it gets little time.
const GOODBYE: Duration = Duration::from_millis(500);

/// The leaf that `target` shows a client which wants a certificate for `names` with that kind of key.
/// It is not judged, but the server has proved that it holds its key. No proxy is ever used.
pub async fn served(
    target: &VerifyTarget,
    names: &[Identifier],
    key_type: KeyType,
    timeout: Duration,
) -> Result<Leaf, String> {
    // An instant cannot lie arbitrarily far ahead.
    let deadline = Instant::now() + timeout.min(Duration::from_secs(86_400));
    let name = server_name(&target.host, names);
    let family = if key_type.is_rsa() { SignatureAlgorithm::RSA } else { SignatureAlgorithm::ECDSA };
    let probed = match probe(target, &name, Some(family), deadline).await {
        // It may hold only the other kind of key, and the caller wants to say so.
        Err(Failure::Handshake(_)) => probe(target, &name, None, deadline).await,
        probed => probed,
    };
    probed.map_err(|failure| match failure {
        Failure::Connect(error) => format!("cannot connect to {target}: {error}; check that the server listens there"),
        Failure::Starttls(error) => format!("{target} did not start TLS: {error}"),
        Failure::Handshake(error) => format!("the TLS handshake with {target} failed: {error}"),
        Failure::Late(step) => format!("{target} did not {step} within {}", span(timeout)),
    })
}

enum Failure {
    Connect(std::io::Error),
    Starttls(String),
    Handshake(String),
    /// With the step that took too long.
    Late(&'static str),
}

async fn probe(
    target: &VerifyTarget,
    name: &ServerName<'static>,
    family: Option<SignatureAlgorithm>,
    deadline: Instant,
) -> Result<Leaf, Failure> {
    let connected = timeout_at(deadline, TcpStream::connect((target.host.as_str(), target.port))).await;
    let mut stream = connected.map_err(|_| Failure::Late("accept a connection"))?.map_err(Failure::Connect)?;
    let _ = stream.set_nodelay(true);

    let upgraded = timeout_at(deadline, starttls::begin(target.protocol, &mut stream)).await;
    upgraded.map_err(|_| Failure::Late("offer STARTTLS"))?.map_err(Failure::Starttls)?;

    let shaken = timeout_at(deadline, handshake::leaf(stream, name.clone(), family)).await;
    let (leaf, session) = shaken.map_err(|_| Failure::Late("finish the TLS handshake"))?.map_err(Failure::Handshake)?;
    if let Some(session) = session {
        let _ = timeout_at(deadline.min(Instant::now() + GOODBYE), starttls::end(target.protocol, session)).await;
    }
    Ok(leaf)
}

/// An address stands for "no SNI", which cannot carry one (RFC 6066, section 3).
fn server_name(host: &str, names: &[Identifier]) -> ServerName<'static> {
    let host = host.parse().ok().filter(|host| covers(names, host));
    let plain = host.iter().chain(names).filter_map(|name| match name {
        Identifier::Dns(text) if !name.is_wildcard() => Some(text.clone()),
        _ => None,
    });
    let wildcards = names.iter().filter(|name| name.is_wildcard());
    // The short label is for a name that is nearly too long already.
    let under_wildcards =
        wildcards.flat_map(|name| [WILDCARD_LABEL, "x"].map(|label| format!("{label}.{}", name.base())));
    let mut candidates = plain.chain(under_wildcards);
    candidates.find_map(|name| name.try_into().ok()).unwrap_or(ServerName::IpAddress(Ipv4Addr::UNSPECIFIED.into()))
}
