//! Finds out, with one connection, whether a port speaks TLS and what comes before it.

use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;

use super::handshake::{self, HandshakeError};
use super::{PROBES, connect, goodbye, mysql, server_name, starttls};
use crate::config::{Protocol, VerifyTarget};
use crate::model::Identifier;
use crate::net::capture::KeyChoice;
use crate::plan::delivery::search::{Expected, OwnPort, Spoken};

/// The port is this host's own.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// postscreen holds its greeting back for six seconds.
const STARTTLS_TIMEOUT: Duration = Duration::from_secs(10);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
/// Inside TLS, a server gets this part of its time to greet: it has started up by then.
const INNER_GREETING_SHARE: u32 = 5;
/// The first line of a greeting fits.
const PEEK_LIMIT: usize = 256;

pub async fn identify(port: &OwnPort, names: &[Identifier]) -> Spoken {
    let _place = PROBES.enter().await;
    let target = VerifyTarget {
        proxy_protocol: port.proxy_protocol,
        ..VerifyTarget::new(
            Protocol::Tls,
            port.address.ip().to_string(),
            port.address.port(),
        )
    };
    let connect = || async { timeout(CONNECT_TIMEOUT, connect(&target)).await.ok()?.ok() };

    let spoken = match port.expected {
        Expected::NoTls | Expected::Doubtful => Some(Spoken::NoTls),
        Expected::Configured(protocol) => Some(Spoken::Tls(protocol)),
        Expected::Likely(protocol) => match connect().await {
            Some(stream) => Some(try_protocol(protocol, stream, names).await),
            None => None,
        },
        Expected::Anything { greeting_within } => match connect().await {
            Some(stream) => Some(try_anything(stream, greeting_within, names).await),
            None => None,
        },
    };
    spoken.unwrap_or(Spoken::NoAnswer)
}

async fn try_anything(stream: TcpStream, patience: Duration, names: &[Identifier]) -> Spoken {
    let mut greeting = [0; PEEK_LIMIT];
    if let Ok(peeked) = timeout(patience, stream.peek(&mut greeting)).await {
        let port = stream.peer_addr().ok().map(|address| address.port());
        let greeting = &greeting[..peeked.unwrap_or(0)];
        return match protocol_of_greeting(greeting, port) {
            Some(protocol) => try_protocol(protocol, stream, names).await,
            None => Spoken::NoTls,
        };
    }

    let handshake = handshake::run(stream, server_name("", names), KeyChoice::Any);
    match timeout(HANDSHAKE_TIMEOUT, handshake).await {
        Ok(Ok(handshake)) => {
            let within = patience / INNER_GREETING_SHARE;
            if let Some(session) = handshake.session
                && goodbye::leave_if_greeted(session, within).await
            {
                return Spoken::Tls(Protocol::ImplicitTls);
            }
            Spoken::Tls(Protocol::Tls)
        }
        Ok(Err(error)) => after_failed_handshake(Protocol::Tls, &error),
        Err(_) => Spoken::NoTls,
    }
}

async fn try_protocol(protocol: Protocol, mut stream: TcpStream, names: &[Identifier]) -> Spoken {
    let name = server_name("", names);
    let text = name.to_str();
    let begin = starttls::begin(protocol, &text, &mut stream);
    match timeout(STARTTLS_TIMEOUT, begin).await {
        Ok(Ok(())) => {}
        // An XMPP server may offer TLS for another domain.
        Ok(Err(error)) if error.is_about_the_name() => return Spoken::Tls(protocol),
        Ok(Err(error)) if error.is_temporary() => return Spoken::NoAnswer,
        Ok(Err(_)) => return Spoken::NoTls,
        Err(_) => return Spoken::NoAnswer,
    }

    let handshake = handshake::run(stream, name.clone(), KeyChoice::Any);
    match timeout(HANDSHAKE_TIMEOUT, handshake).await {
        Ok(Ok(handshake)) => {
            if let Some(session) = handshake.session {
                goodbye::leave(protocol, session).await;
            }
            Spoken::Tls(protocol)
        }
        Ok(Err(error)) => after_failed_handshake(protocol, &error),
        Err(_) => Spoken::NoAnswer,
    }
}

fn after_failed_handshake(protocol: Protocol, error: &HandshakeError) -> Spoken {
    if error.was_in_tls {
        return Spoken::Tls(protocol);
    }
    Spoken::NoTls
}

/// What a server that begins with these bytes speaks.
pub fn protocol_of_greeting(bytes: &[u8], port: Option<u16>) -> Option<Protocol> {
    if mysql::is_greeting(bytes) {
        return Some(Protocol::Mysql);
    }

    let text = String::from_utf8_lossy(bytes).to_ascii_uppercase();
    if text.starts_with("* OK") || text.starts_with("* BYE") {
        return Some(Protocol::Imap);
    }
    if text.starts_with("+OK") {
        return Some(Protocol::Pop3);
    }
    if !text.starts_with("220") && !text.starts_with("421") {
        return None;
    }

    // SMTP and FTP have the same codes. A mail server nearly always says `ESMTP`.
    let is_smtp = text.contains("SMTP") || text.contains("LMTP");
    let is_ftp = text.contains("FTP") || port.is_some_and(|port| port % 100 == 21);
    Some(if is_ftp && !is_smtp {
        Protocol::Ftp
    } else {
        Protocol::Smtp
    })
}
