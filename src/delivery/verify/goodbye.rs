//! Leaving as a client should. A lost connection goes into a server's log, where fail2ban counts it.

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::identify::protocol_of_greeting;
use super::mysql;
use super::starttls::{SIZE_LIMIT, StarttlsError};
use crate::config::Protocol;

/// For a server that expects a last word, and may first have one of its own.
const DIALOG_TIMEOUT: Duration = Duration::from_secs(3);
/// For any other, closing properly only keeps its log clean.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);
/// Of a reply, only the start matters.
const REPLY_LIMIT: usize = 1024;

/// Ends a session in TLS.
pub async fn leave(protocol: Protocol, mut session: impl AsyncRead + AsyncWrite + Unpin) {
    let _ = timeout(DIALOG_TIMEOUT, say_goodbye(protocol, &mut session)).await;
    close(session).await;
}

/// Ends a session in which the server has refused to start TLS.
pub async fn leave_plain(protocol: Protocol, mut stream: impl AsyncRead + AsyncWrite + Unpin) {
    let _ = timeout(CLOSE_TIMEOUT, say_last_word(protocol, &mut stream)).await;
    close(stream).await;
}

/// Ends a session in TLS, and says whether the server has greeted within this time.
pub async fn leave_if_greeted(
    mut session: impl AsyncRead + AsyncWrite + Unpin,
    within: Duration,
) -> bool {
    let greeted = timeout(within, read_greeting(&mut session)).await;
    let protocol = greeted.ok().and_then(Result::ok).flatten();
    leave(protocol.unwrap_or(Protocol::Tls), session).await;
    protocol.is_some()
}

async fn say_goodbye(
    protocol: Protocol,
    session: &mut (impl AsyncRead + AsyncWrite + Unpin),
) -> Result<(), StarttlsError> {
    match protocol {
        Protocol::Mysql => mysql::end(session).await,
        Protocol::ImplicitTls => match read_greeting(session).await? {
            Some(inner) => say_last_word(inner, session).await,
            None => Ok(()),
        },
        // After STARTTLS no stream is open, so there is none to close.
        Protocol::Xmpp => Ok(()),
        _ => say_last_word(protocol, session).await,
    }
}

async fn read_greeting(
    session: &mut (impl AsyncRead + Unpin),
) -> Result<Option<Protocol>, StarttlsError> {
    let mut greeting = Vec::with_capacity(REPLY_LIMIT);
    session.read_buf(&mut greeting).await?;
    let protocol = protocol_of_greeting(&greeting, None);
    Ok(protocol.filter(|protocol| *protocol != Protocol::Mysql))
}

async fn say_last_word(
    protocol: Protocol,
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
) -> Result<(), StarttlsError> {
    let (word, is_answered): (&[u8], bool) = match protocol {
        Protocol::Smtp | Protocol::Pop3 | Protocol::Ftp => (b"QUIT\r\n", true),
        Protocol::Imap => (b"b LOGOUT\r\n", true),
        // An UnbindRequest (RFC 4511, section 4.3).
        Protocol::Ldap => (b"\x30\x05\x02\x01\x02\x42\x00", false),
        Protocol::Xmpp => (b"</stream:stream>", false),
        Protocol::Tls | Protocol::ImplicitTls | Protocol::Postgres | Protocol::Mysql => {
            return Ok(());
        }
    };
    stream.write_all(word).await?;
    stream.flush().await?;

    // A server that sees the end of the connection first may never read the word.
    if is_answered {
        stream
            .read_buf(&mut Vec::with_capacity(REPLY_LIMIT))
            .await?;
    }
    Ok(())
}

async fn close(mut stream: impl AsyncRead + AsyncWrite + Unpin) {
    let close = async {
        stream.shutdown().await?;
        // Closing with session tickets unread would reset the connection.
        tokio::io::copy(&mut stream.take(SIZE_LIMIT), &mut tokio::io::sink()).await
    };
    let _ = timeout(CLOSE_TIMEOUT, close).await;
}
