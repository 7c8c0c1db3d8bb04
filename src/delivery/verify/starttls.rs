//! What each protocol says in plain text before TLS, and how it ends a session.

use std::io;
use std::net::IpAddr;

use tokio::io::{
    AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, Take,
};
use tokio::net::TcpStream;

use crate::config::Protocol;
use crate::model::Problem;
use crate::model::text::one_line;

/// For all that a server says before TLS. A talkative one needs 2 KiB.
const LIMIT: u64 = 64 * 1024;
const TURN_TLS_ON: &str = "turn TLS on in the server's config";

/// Brings the connection to the point where the handshake for `name` begins.
pub async fn begin(protocol: Protocol, name: &str, stream: &mut TcpStream) -> Result<(), Problem> {
    match protocol {
        Protocol::Tls => Ok(()),
        Protocol::Smtp => smtp(stream).await,
        Protocol::Imap => imap(stream).await,
        Protocol::Postgres => postgres(stream).await,
        Protocol::Mysql => mysql(stream).await,
        Protocol::Pop3 => pop3(stream).await,
        Protocol::Ldap => ldap(stream).await,
        Protocol::Ftp => ftp(stream).await,
        Protocol::Xmpp => xmpp(stream, name).await,
    }
}

/// Leaves as a client should, so that the server logs no lost connection.
pub async fn end(
    protocol: Protocol,
    mut session: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    let goodbye: &[u8] = match protocol {
        Protocol::Smtp | Protocol::Pop3 | Protocol::Ftp => b"QUIT\r\n",
        Protocol::Imap => b"b LOGOUT\r\n",
        // An UnbindRequest (RFC 4511, section 4.3).
        Protocol::Ldap => b"\x30\x05\x02\x01\x02\x42\x00",
        Protocol::Tls | Protocol::Postgres | Protocol::Mysql | Protocol::Xmpp => b"",
    };
    session.write_all(goodbye).await?;
    session.shutdown().await?;
    // Closing with session tickets unread would reset the connection.
    tokio::io::copy(&mut session.take(LIMIT), &mut tokio::io::sink())
        .await
        .map(drop)
}

/// RFC 3207.
async fn smtp(stream: &mut TcpStream) -> Result<(), Problem> {
    // An address literal is a valid name for any client (RFC 5321, section 4.1.3).
    let hello = match stream.local_addr().map_err(broken)?.ip() {
        IpAddr::V4(address) => format!("EHLO [{address}]\r\n"),
        IpAddr::V6(address) => format!("EHLO [IPv6:{address}]\r\n"),
    };
    let mut talk = Talk::new(stream);
    for (command, code, fix) in [
        (
            "",
            "220",
            "check that it is an SMTP server which accepts this host",
        ),
        (&hello, "250", "check that it accepts this host"),
        ("STARTTLS\r\n", "220", TURN_TLS_ON),
    ] {
        talk.say(command).await?;
        let reply = talk
            .line_where(|line| line.as_bytes().get(3) != Some(&b'-'))
            .await?;
        if !reply.starts_with(code) {
            return Err(Problem::from(refused(&reply, fix)));
        }
    }
    Ok(())
}

/// RFC 9051, section 6.2.1.
async fn imap(stream: &mut TcpStream) -> Result<(), Problem> {
    let mut talk = Talk::new(stream);
    let greeting = talk.line_where(|_| true).await?;
    if !greeting.to_ascii_uppercase().starts_with("* OK") {
        return Err(Problem::from(refused(
            &greeting,
            "check that it is an IMAP server which accepts this host",
        )));
    }
    talk.say("a STARTTLS\r\n").await?;
    let reply = talk.line_where(|line| !line.starts_with('*')).await?;
    if reply.to_ascii_uppercase().starts_with("A OK") {
        Ok(())
    } else {
        Err(Problem::from(refused(&reply, TURN_TLS_ON)))
    }
}

/// The `SSLRequest` message: its length, and a magic number in place of the protocol's version.
async fn postgres(stream: &mut TcpStream) -> Result<(), Problem> {
    stream
        .write_all(&[8_u32.to_be_bytes(), 80_877_103_u32.to_be_bytes()].concat())
        .await
        .map_err(broken)?;
    match stream.read_u8().await.map_err(broken)? {
        b'S' => Ok(()),
        b'N' => Err("it has TLS turned off; set `ssl = on` in postgresql.conf".into()),
        _ => Err("it does not answer as PostgreSQL does; check the port".into()),
    }
}

/// The server's greeting lists its capabilities, and the client answers with an `SSLRequest` packet.
async fn mysql(stream: &mut TcpStream) -> Result<(), Problem> {
    const CLIENT_SSL: u16 = 0x0800;
    const CLIENT_PROTOCOL_41: u16 = 0x0200;
    const CLIENT_SECURE_CONNECTION: u16 = 0x8000;
    const UTF8: u8 = 33;
    let not_mysql = || "it does not answer as MySQL does; check the port".to_owned();

    // Three bytes of length, then the packet's number, which is 0.
    let length = stream.read_u32_le().await.map_err(broken)?;
    if u64::from(length) > LIMIT {
        return Err(Problem::from(not_mysql()));
    }
    let mut greeting = vec![0; length as usize];
    stream.read_exact(&mut greeting).await.map_err(broken)?;
    let after_version = match greeting.as_slice() {
        [10, rest @ ..] => rest.splitn(2, |byte| *byte == 0).nth(1),
        [0xff, _, _, reason @ ..] => {
            return Err(Problem::from(refused(
                &String::from_utf8_lossy(reason),
                "check that it accepts this host",
            )));
        }
        _ => None,
    };
    // They follow the connection's number, eight bytes of a nonce and a filler.
    let capabilities = after_version
        .and_then(|rest| rest.get(13..)?.first_chunk())
        .ok_or_else(not_mysql)?;
    if u16::from_le_bytes(*capabilities) & CLIENT_SSL == 0 {
        return Err("it has TLS turned off; set `ssl_cert` and `ssl_key` in its config".into());
    }
    let ours = u32::from(CLIENT_SSL | CLIENT_PROTOCOL_41 | CLIENT_SECURE_CONNECTION);
    let (header, largest_packet) = ([32, 0, 0, 1], 1_u32 << 24);
    let request = [
        &header[..],
        &ours.to_le_bytes(),
        &largest_packet.to_le_bytes(),
        &[UTF8],
        &[0; 23],
    ]
    .concat();
    stream
        .write_all(&request)
        .await
        .map_err(broken)
        .map_err(Problem::from)
}

/// RFC 2595, section 4.
async fn pop3(stream: &mut TcpStream) -> Result<(), Problem> {
    let mut talk = Talk::new(stream);
    for (command, fix) in [
        ("", "check that it is a POP3 server which accepts this host"),
        ("STLS\r\n", TURN_TLS_ON),
    ] {
        talk.say(command).await?;
        let reply = talk.line_where(|_| true).await?;
        if !reply.starts_with("+OK") {
            return Err(Problem::from(refused(&reply, fix)));
        }
    }
    Ok(())
}

/// RFC 4511, section 4.14.
async fn ldap(stream: &mut TcpStream) -> Result<(), Problem> {
    const START_TLS: &[u8] = b"\x30\x1d\x02\x01\x01\x77\x18\x80\x161.3.6.1.4.1.1466.20037";
    stream.write_all(START_TLS).await.map_err(broken)?;
    let mut talk = Talk::new(stream);
    let mut reply = Vec::new();
    loop {
        talk.read_more(&mut reply).await?;
        match ldap_result_code(&reply) {
            Ok(0) => return Ok(()),
            Ok(code) => {
                return Err(Problem::from(format!(
                    "it answered with LDAP result code {code}; {TURN_TLS_ON}"
                )));
            }
            Err(error)
                if error.kind() == yasna::ASN1ErrorKind::Eof && reply.starts_with(&[0x30]) => {}
            Err(_) => {
                return Err("it does not answer as an LDAP server does; check the port".into());
            }
        }
    }
}

fn ldap_result_code(message: &[u8]) -> yasna::ASN1Result<i64> {
    let extended_response = |fields: &mut yasna::BERReaderSeq| {
        let code = fields.next().read_enum()?;
        while fields.read_optional(|field| field.read_der())?.is_some() {}
        Ok(code)
    };
    yasna::parse_ber(message, |message| {
        message.read_sequence(|parts| {
            let _message_id = parts.next().read_i64()?;
            parts
                .next()
                .read_tagged_implicit(yasna::Tag::application(24), |it| {
                    it.read_sequence(extended_response)
                })
        })
    })
}

/// RFC 4217, section 4.
async fn ftp(stream: &mut TcpStream) -> Result<(), Problem> {
    // The inner lines of a reply may start with anything else (RFC 959, section 4.2).
    let is_last = |line: &str| {
        matches!(
            line.as_bytes(),
            [b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', b' ' | b'\r', ..]
        )
    };
    let mut talk = Talk::new(stream);
    for (command, code, fix) in [
        (
            "",
            "220",
            "check that it is an FTP server which accepts this host",
        ),
        ("AUTH TLS\r\n", "234", TURN_TLS_ON),
    ] {
        talk.say(command).await?;
        let reply = talk.line_where(is_last).await?;
        if !reply.starts_with(code) {
            return Err(Problem::from(refused(&reply, fix)));
        }
    }
    Ok(())
}

/// RFC 6120, section 5.4. `domain` is a valid DNS name, so it needs no escaping.
async fn xmpp(stream: &mut TcpStream, domain: &str) -> Result<(), Problem> {
    const SERVER_TO_SERVER_PORT: u16 = 5269;
    let peer = if stream.peer_addr().map_err(broken)?.port() == SERVER_TO_SERVER_PORT {
        "server"
    } else {
        "client"
    };
    let mut talk = Talk::new(stream);
    talk.say(&format!(
        "<?xml version='1.0'?><stream:stream xmlns='jabber:{peer}' \
         xmlns:stream='http://etherx.jabber.org/streams' to='{domain}' version='1.0'>"
    ))
    .await?;
    if talk
        .tag_among(&[
            "<starttls",
            "</stream:features",
            "<stream:features/",
            "<stream:error",
        ])
        .await?
        != "<starttls"
    {
        return Err(Problem::from(format!(
            "it offers no STARTTLS for {domain}; check that it serves this domain, and {TURN_TLS_ON}"
        )));
    }
    talk.tag_among(&["</stream:features"]).await?;
    talk.say("<starttls xmlns='urn:ietf:params:xml:ns:xmpp-tls'/>")
        .await?;
    match talk
        .tag_among(&["<proceed", "<failure", "<stream:error"])
        .await?
    {
        "<proceed" => Ok(()),
        _ => Err("it refused STARTTLS; see the server's log".into()),
    }
}

/// A conversation in plain text. What was read ahead is dropped with it, and never taken for part of TLS.
struct Talk<'a>(BufReader<Take<&'a mut TcpStream>>);

impl<'a> Talk<'a> {
    fn new(stream: &'a mut TcpStream) -> Self {
        Self(BufReader::new(stream.take(LIMIT)))
    }

    async fn say(&mut self, line: &str) -> Result<(), Problem> {
        self.0
            .get_mut()
            .get_mut()
            .write_all(line.as_bytes())
            .await
            .map_err(broken)
            .map_err(Problem::from)
    }

    /// Reads on to the line that ends a reply.
    async fn line_where(&mut self, is_last: impl Fn(&str) -> bool) -> Result<String, Problem> {
        loop {
            let line = self.read_until(b'\n').await?;
            if is_last(&line) {
                return Ok(line);
            }
        }
    }

    /// Reads on to the end of an XML tag that starts with one of these, and says with which.
    async fn tag_among(&mut self, starts: &[&'static str]) -> Result<&'static str, Problem> {
        loop {
            let tag = self.read_until(b'>').await?;
            if let Some(start) = starts
                .iter()
                .find(|start| tag.trim_start().starts_with(*start))
            {
                return Ok(start);
            }
        }
    }

    async fn read_until(&mut self, end: u8) -> Result<String, Problem> {
        let mut bytes = Vec::new();
        self.0.read_until(end, &mut bytes).await.map_err(broken)?;
        if bytes.ends_with(&[end]) {
            Ok(String::from_utf8_lossy(&bytes).into_owned())
        } else {
            Err(Problem::from(self.ended()))
        }
    }

    async fn read_more(&mut self, bytes: &mut Vec<u8>) -> Result<(), Problem> {
        if self.0.read_buf(bytes).await.map_err(broken)? == 0 {
            Err(Problem::from(self.ended()))
        } else {
            Ok(())
        }
    }

    fn ended(&self) -> String {
        match self.0.get_ref().limit() {
            0 => format!(
                "it sent more than the limit of {} KiB; check the port",
                LIMIT / 1024
            ),
            _ => broken(io::ErrorKind::UnexpectedEof.into()),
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
