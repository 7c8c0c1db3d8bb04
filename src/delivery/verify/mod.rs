//! Asks a server which certificate it serves.

mod goodbye;
mod handshake;
mod identify;
mod mysql;
mod starttls;
#[cfg(test)]
mod tests;

use std::net::Ipv4Addr;
use std::time::Duration;
use std::{io, slice};

use rustls::SignatureAlgorithm;
use rustls::pki_types::ServerName;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};

pub use self::handshake::Presented;
pub use self::identify::identify;
#[cfg(any(fuzzing, test))]
pub use self::starttls::begin as begin_tls;
use crate::config::{Protocol, VerifyTarget};
use crate::model::text::span;
use crate::model::{Identifier, KeyType, Problem};
use crate::net::capture::KeyChoice;
use crate::os::open_files::{Gate, OVERFLOW, VERIFICATIONS};
use crate::pki::{Leaf, covers};
use crate::plan::delivery::verification::ProbeErrorKind;

/// These stand in for the `*` of a wildcard. No server is likely to have a site named as the
/// first. The second is for a name that is nearly too long already.
const WILDCARD_LABELS: [&str; 2] = ["certkeeper-probe", "x"];
/// An `Instant` cannot lie arbitrarily far ahead.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(86_400);

/// One verification can have any number of addresses.
static PROBES: Gate = Gate::new(&[VERIFICATIONS, OVERFLOW]);

#[derive(Clone, Debug, thiserror::Error)]
#[error("{problem}")]
pub struct ProbeError {
    pub kind: ProbeErrorKind,
    /// Names the address.
    pub problem: Problem,
}

impl From<ProbeError> for Problem {
    fn from(error: ProbeError) -> Self {
        error.problem
    }
}

/// What `target` shows a client which wants a certificate for `names` with that type of key. It
/// asks for the target's `name`, or else for the best one of `names`. No proxy is ever used.
pub async fn presented(
    target: &VerifyTarget,
    names: &[Identifier],
    key_type: KeyType,
    timeout: Duration,
) -> Result<Presented, ProbeError> {
    let _place = PROBES.enter().await;
    let deadline = Instant::now() + timeout.min(LONGEST_TIMEOUT);
    let name = match &target.name {
        Some(name) => server_name("", slice::from_ref(name)),
        None => server_name(&target.host, names),
    };
    let family = if key_type.is_rsa() {
        SignatureAlgorithm::RSA
    } else {
        SignatureAlgorithm::ECDSA
    };

    // To insist on our type of key would fail the handshake where the server has only the other,
    // and a server counts that against us.
    let mut result = probe(target, &name, KeyChoice::Prefer(family), deadline).await;
    if let Ok(first) = &result
        && may_have_twin(target.protocol, &first.leaf, names, key_type)
        && let Ok(twin) = probe(target, &name, KeyChoice::Only(family), deadline).await
    {
        result = Ok(twin);
    }
    result.map_err(|error| ProbeError {
        kind: error.kind(target.protocol),
        problem: error.explain(&target.address(), timeout),
    })
}

/// Whether a server that has sent `served` may have ours too, with the other type of key.
fn may_have_twin(protocol: Protocol, served: &Leaf, names: &[Identifier], ours: KeyType) -> bool {
    let is_other_type = served.key_type.map(KeyType::is_rsa) != Some(ours.is_rsa());
    let shares_a_name = names.iter().any(|name| covers(&served.names, name));
    !protocol.has_one_certificate() && is_other_type && shares_a_name
}

async fn probe(
    target: &VerifyTarget,
    name: &ServerName<'static>,
    keys: KeyChoice,
    deadline: Instant,
) -> Result<Presented, StepError> {
    let mut stream = timeout_at(deadline, connect(target))
        .await
        .map_err(|_| StepError::TimedOut {
            step: "accept a connection",
        })?
        .map_err(StepError::Connect)?;

    timeout_at(
        deadline,
        starttls::begin(target.protocol, &name.to_str(), &mut stream),
    )
    .await
    .map_err(|_| StepError::TimedOut {
        step: "offer STARTTLS",
    })?
    .map_err(|error| StepError::Starttls(error.into()))?;

    let handshake = timeout_at(deadline, handshake::run(stream, name.clone(), keys))
        .await
        .map_err(|_| StepError::TimedOut {
            step: "finish the TLS handshake",
        })?
        .map_err(|error| StepError::Handshake(error.problem))?;

    if let Some(session) = handshake.session {
        goodbye::leave(target.spoken(), session).await;
    }
    Ok(handshake.presented)
}

async fn connect(target: &VerifyTarget) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect((target.host.as_str(), target.port)).await?;
    let _ = stream.set_nodelay(true);
    if target.proxy_protocol {
        let header = proxy_header(&stream)?;
        stream.write_all(header.as_bytes()).await?;
    }
    Ok(stream)
}

/// Version 1 of the PROXY protocol, which every server that knows the protocol takes.
pub fn proxy_header(stream: &TcpStream) -> io::Result<String> {
    let from = stream.local_addr()?;
    let to = stream.peer_addr()?;
    let family = if to.is_ipv4() { "TCP4" } else { "TCP6" };
    Ok(format!(
        "PROXY {family} {} {} {} {}\r\n",
        from.ip(),
        to.ip(),
        from.port(),
        to.port()
    ))
}

/// The name to send: `host` if the certificate covers it, else one of its plain names, else one
/// under a wildcard.
fn server_name(host: &str, names: &[Identifier]) -> ServerName<'static> {
    let host = host.parse().ok().filter(|host| covers(names, host));
    let plain_names = host.iter().chain(names).filter_map(|name| match name {
        Identifier::Dns(text) if !name.is_wildcard() => Some(text.clone()),
        _ => None,
    });
    let under_wildcards = names
        .iter()
        .filter(|name| name.is_wildcard())
        .flat_map(|name| WILDCARD_LABELS.map(|label| format!("{label}.{}", name.base())));

    // An address stands for "no SNI", which cannot carry one (RFC 6066, section 3).
    let no_sni = ServerName::IpAddress(Ipv4Addr::UNSPECIFIED.into());
    let mut candidates = plain_names.chain(under_wildcards);
    candidates
        .find_map(|name| name.try_into().ok())
        .unwrap_or(no_sni)
}

/// The step of a probe that failed.
enum StepError {
    Connect(io::Error),
    Starttls(Problem),
    Handshake(Problem),
    /// `step` completes "it did not …".
    TimedOut {
        step: &'static str,
    },
}

impl StepError {
    fn kind(&self, protocol: Protocol) -> ProbeErrorKind {
        match self {
            Self::Connect(error) => match error.kind() {
                io::ErrorKind::AddrNotAvailable | io::ErrorKind::NetworkUnreachable => {
                    ProbeErrorKind::NoRoute
                }
                _ => ProbeErrorKind::Other,
            },
            Self::Handshake(_) => ProbeErrorKind::Rejected,
            // XMPP names the domain before TLS begins.
            Self::Starttls(_) if protocol == Protocol::Xmpp => ProbeErrorKind::Rejected,
            Self::Starttls(_) | Self::TimedOut { .. } => ProbeErrorKind::Other,
        }
    }

    fn explain(self, address: &str, timeout: Duration) -> Problem {
        match self {
            Self::Connect(error) => Problem::new(format!("cannot connect to {address}: {error}"))
                .with_fix("check that the server listens there"),
            Self::Starttls(problem) => problem.context(format!("{address} did not start TLS")),
            Self::Handshake(problem) => {
                problem.context(format!("the TLS handshake with {address} failed"))
            }
            Self::TimedOut { step } => {
                Problem::new(format!("{address} did not {step} within {}", span(timeout)))
            }
        }
    }
}
