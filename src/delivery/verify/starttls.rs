//! What each protocol says in plain text before TLS, and its goodbye afterwards.

use std::io;
use std::net::IpAddr;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, Take};
use tokio::net::TcpStream;

use crate::config::Protocol;
use crate::model::text::one_line;

/// For all that a server says before TLS. A talkative one needs 2 KiB.
const LIMIT: u64 = 64 * 1024;
const TURN_TLS_ON: &str = "turn TLS on in the server's config";

/// Brings the connection to the point where the handshake begins.
pub async fn begin(protocol: Protocol, stream: &mut TcpStream) -> Result<(), String> {
    match protocol {
        Protocol::Tls => Ok(()),
        Protocol::Smtp => smtp(stream).await,
        Protocol::Imap => imap(stream).await,
        Protocol::Postgres => postgres(stream).await,
    }
}

/// Leaves as a client should, so that the server logs no lost connection.
pub async fn end(protocol: Protocol, mut session: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
    let goodbye: &[u8] = match protocol {
        Protocol::Smtp => b"QUIT\r\n",
        Protocol::Imap => b"b LOGOUT\r\n",
        Protocol::Tls | Protocol::Postgres => b"",
    };
    session.write_all(goodbye).await?;
    session.shutdown().await?;
    // Closing with session tickets unread would reset the connection.
    tokio::io::copy(&mut session.take(LIMIT), &mut tokio::io::sink()).await.map(drop)
}

/// RFC 3207.
async fn smtp(stream: &mut TcpStream) -> Result<(), String> {
    // An address literal is a valid name for any client (RFC 5321, section 4.1.3).
    let hello = match stream.local_addr().map_err(broken)?.ip() {
        IpAddr::V4(address) => format!("EHLO [{address}]\r\n"),
        IpAddr::V6(address) => format!("EHLO [IPv6:{address}]\r\n"),
    };
    let mut talk = Talk::new(stream);
    for (command, code, fix) in [
        ("", "220", "check that it is an SMTP server which accepts this host"),
        (&hello, "250", "check that it accepts this host"),
        ("STARTTLS\r\n", "220", TURN_TLS_ON),
    ] {
        talk.say(command).await?;
        let reply = talk.line_where(|line| line.as_bytes().get(3) != Some(&b'-')).await?;
        if !reply.starts_with(code) {
            return Err(refused(&reply, fix));
        }
    }
    Ok(())
}

/// RFC 9051, section 6.2.1.
async fn imap(stream: &mut TcpStream) -> Result<(), String> {
    let mut talk = Talk::new(stream);
    let greeting = talk.line_where(|_| true).await?;
    if !greeting.to_ascii_uppercase().starts_with("* OK") {
        return Err(refused(&greeting, "check that it is an IMAP server which accepts this host"));
    }
    talk.say("a STARTTLS\r\n").await?;
    let reply = talk.line_where(|line| !line.starts_with('*')).await?;
    if reply.to_ascii_uppercase().starts_with("A OK") { Ok(()) } else { Err(refused(&reply, TURN_TLS_ON)) }
}

/// The `SSLRequest` message: its length, and a magic number in place of the protocol's version.
async fn postgres(stream: &mut TcpStream) -> Result<(), String> {
    stream.write_all(&[8_u32.to_be_bytes(), 80_877_103_u32.to_be_bytes()].concat()).await.map_err(broken)?;
    match stream.read_u8().await.map_err(broken)? {
        b'S' => Ok(()),
        b'N' => Err("it has TLS turned off; set `ssl = on` in postgresql.conf".into()),
        _ => Err("it does not answer as PostgreSQL does; check the port".into()),
    }
}

/// A conversation in lines. What was read ahead is dropped with it, and never taken for part of TLS.
struct Talk<'a>(BufReader<Take<&'a mut TcpStream>>);

impl<'a> Talk<'a> {
    fn new(stream: &'a mut TcpStream) -> Self {
        Self(BufReader::new(stream.take(LIMIT)))
    }

    async fn say(&mut self, line: &str) -> Result<(), String> {
        self.0.get_mut().get_mut().write_all(line.as_bytes()).await.map_err(broken)
    }

    /// Reads on to the line that ends a reply.
    async fn line_where(&mut self, is_last: impl Fn(&str) -> bool) -> Result<String, String> {
        loop {
            let mut line = Vec::new();
            self.0.read_until(b'\n', &mut line).await.map_err(broken)?;
            if !line.ends_with(b"\n") {
                return Err(match self.0.get_ref().limit() {
                    0 => format!("it sent more than the limit of {} KiB; check the port", LIMIT / 1024),
                    _ => broken(io::ErrorKind::UnexpectedEof.into()),
                });
            }
            let line = String::from_utf8_lossy(&line);
            if is_last(&line) {
                return Ok(line.into_owned());
            }
        }
    }
}

fn refused(reply: &str, fix: &str) -> String {
    format!("it answered \"{}\"; {fix}", one_line(reply, 200))
}

fn broken(error: io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => "it closed the connection; see the server's log".into(),
        _ => format!("{error}; see the server's log"),
    }
}
