//! Asks a server which certificate it serves.

mod handshake;
mod starttls;
#[cfg(test)]
mod tests;

use std::io;
use std::io::ErrorKind;
use std::net::Ipv4Addr;
use std::time::Duration;

use rustls::SignatureAlgorithm;
use rustls::pki_types::ServerName;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};

#[cfg(any(fuzzing, test))]
pub use self::starttls::begin as begin_tls;
use crate::config::{Protocol, VerifyTarget};
use crate::model::text::span;
use crate::model::{Identifier, KeyType, Problem};
use crate::pki::{Leaf, covers};

/// Stands in for the `*` of a wildcard. No server is likely to have a site of that name.
const WILDCARD_LABEL: &str = "certkeeper-probe";
/// Closing the session properly only keeps the server's log clean, so it gets little time.
const GOODBYE: Duration = Duration::from_millis(500);

/// What a server sent in a handshake. It has shown that it holds the leaf's key.
#[derive(Clone, Debug)]
pub struct Presented {
    pub leaf: Leaf,
    /// The other certificates. `None` if the server ended the handshake, as one that wants a client certificate may.
    pub issuers: Option<Vec<Leaf>>,
}

#[derive(Clone, Debug)]
pub struct ProbeError {
    pub kind: ProbeErrorKind,
    /// Names the address.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeErrorKind {
    /// This host cannot reach such an address, as when IPv6 is turned off.
    NoRoute,
    /// The server refused the handshake, which it may do only for this name.
    Rejected,
    Other,
}

/// The leaf that `target` shows a client which wants a certificate for `names` with that kind of key.
/// It is not judged, but the server has shown that it holds its key. No proxy is ever used.
pub async fn served(
    target: &VerifyTarget,
    names: &[Identifier],
    key_type: KeyType,
    timeout: Duration,
) -> Result<Leaf, Problem> {
    presented(target, names, key_type, timeout)
        .await
        .map(|presented| presented.leaf)
        .map_err(|error| error.message)
        .map_err(Problem::from)
}

/// Like `served`, with the chain. It asks for the target's `name`, or else for the best one of `names`.
pub async fn presented(
    target: &VerifyTarget,
    names: &[Identifier],
    key_type: KeyType,
    timeout: Duration,
) -> Result<Presented, ProbeError> {
    // An instant cannot lie arbitrarily far ahead.
    let deadline = Instant::now() + timeout.min(Duration::from_secs(86_400));
    let name = match &target.name {
        Some(name) => server_name("", std::slice::from_ref(name)),
        None => server_name(&target.host, names),
    };
    let family = if key_type.is_rsa() {
        SignatureAlgorithm::RSA
    } else {
        SignatureAlgorithm::ECDSA
    };
    let probed = match probe(target, &name, Some(family), deadline).await {
        // It may hold only the other kind of key, and the caller wants to say so.
        Err(HandshakeError::Handshake(_)) => probe(target, &name, None, deadline).await,
        probed => probed,
    };
    probed.map_err(|failure| failure.explain(target, timeout))
}

enum HandshakeError {
    Connect(io::Error),
    Starttls(String),
    Handshake(String),
    /// With the step that took too long.
    Late(&'static str),
}

impl HandshakeError {
    fn explain(self, target: &VerifyTarget, timeout: Duration) -> ProbeError {
        let kind = match &self {
            Self::Connect(error)
                if [ErrorKind::AddrNotAvailable, ErrorKind::NetworkUnreachable]
                    .contains(&error.kind()) =>
            {
                ProbeErrorKind::NoRoute
            }
            Self::Handshake(_) => ProbeErrorKind::Rejected,
            // XMPP names the domain before TLS begins.
            Self::Starttls(_) if target.protocol == Protocol::Xmpp => ProbeErrorKind::Rejected,
            _ => ProbeErrorKind::Other,
        };
        let address = target.address();
        let message = match self {
            Self::Connect(error) => {
                format!("cannot connect to {address}: {error}; check that the server listens there")
            }
            Self::Starttls(error) => format!("{address} did not start TLS: {error}"),
            Self::Handshake(error) => format!("the TLS handshake with {address} failed: {error}"),
            Self::Late(step) => format!("{address} did not {step} within {}", span(timeout)),
        };
        ProbeError { kind, message }
    }
}

async fn probe(
    target: &VerifyTarget,
    name: &ServerName<'static>,
    family: Option<SignatureAlgorithm>,
    deadline: Instant,
) -> Result<Presented, HandshakeError> {
    let connected = timeout_at(deadline, connect(target)).await;
    let mut stream = connected
        .map_err(|_| HandshakeError::Late("accept a connection"))?
        .map_err(HandshakeError::Connect)?;

    let upgraded = timeout_at(
        deadline,
        starttls::begin(target.protocol, &name.to_str(), &mut stream),
    )
    .await;
    upgraded
        .map_err(|_| HandshakeError::Late("offer STARTTLS"))?
        .map_err(String::from)
        .map_err(HandshakeError::Starttls)?;

    let shaken = timeout_at(deadline, handshake::run(stream, name.clone(), family)).await;
    let (presented, session) = shaken
        .map_err(|_| HandshakeError::Late("finish the TLS handshake"))?
        .map_err(String::from)
        .map_err(HandshakeError::Handshake)?;
    if let Some(session) = session {
        let _ = timeout_at(
            deadline.min(Instant::now() + GOODBYE),
            starttls::end(target.protocol, session),
        )
        .await;
    }
    Ok(presented)
}

async fn connect(target: &VerifyTarget) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect((target.host.as_str(), target.port)).await?;
    let _ = stream.set_nodelay(true);
    if target.proxy_protocol {
        // Version 1, which every server that knows the protocol takes.
        let (from, to) = (stream.local_addr()?, stream.peer_addr()?);
        let family = if to.is_ipv4() { "TCP4" } else { "TCP6" };
        let header = format!(
            "PROXY {family} {} {} {} {}\r\n",
            from.ip(),
            to.ip(),
            from.port(),
            to.port()
        );
        stream.write_all(header.as_bytes()).await?;
    }
    Ok(stream)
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
    let under_wildcards = wildcards
        .flat_map(|name| [WILDCARD_LABEL, "x"].map(|label| format!("{label}.{}", name.base())));
    let mut candidates = plain.chain(under_wildcards);
    candidates
        .find_map(|name| name.try_into().ok())
        .unwrap_or(ServerName::IpAddress(Ipv4Addr::UNSPECIFIED.into()))
}
