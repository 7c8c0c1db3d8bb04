//! What each protocol says in plain text before TLS.

use std::io::{self, ErrorKind};
use std::net::IpAddr;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Take};
use tokio::net::TcpStream;
use yasna::{ASN1ErrorKind, ASN1Result, BERReaderSeq, Tag};

use super::{goodbye, mysql};
use crate::config::Protocol;
use crate::model::Problem;
use crate::model::text::one_line;

/// For all that a server says before TLS. A talkative one needs 2 KiB.
pub const SIZE_LIMIT: u64 = 64 * 1024;
const TURN_TLS_ON: &str = "turn TLS on in the server's config";
const SEE_ITS_LOG: &str = "see the server's log";

#[derive(Debug, thiserror::Error)]
pub enum StarttlsError {
    #[error("it closed the connection")]
    Closed,
    #[error(transparent)]
    Broken(io::Error),
    #[error("it sent more than the limit of {} KiB", SIZE_LIMIT / 1024)]
    TooLong,
    #[error("it does not answer as {expected} does")]
    OtherProtocol { expected: &'static str },
    #[error("it answered \"{}\"", one_line(reply, 200))]
    Refused {
        reply: String,
        fix: &'static str,
        is_temporary: bool,
    },
    #[error("it has TLS turned off")]
    TurnedOff { fix: &'static str },
    #[error("it answered with LDAP result code {code}")]
    LdapRefused { code: i64 },
    #[error("it offers no STARTTLS for {domain}")]
    XmppNotOffered { domain: String },
    #[error("it offers no STARTTLS for {domain}")]
    XmppUnknownDomain { domain: String },
    #[error("it refused STARTTLS")]
    XmppRefused,
}

impl StarttlsError {
    fn refused(reply: String, fix: &'static str) -> Self {
        // How SMTP and FTP, IMAP, and POP3 say "try again later".
        const TEMPORARY: [&str; 3] = ["4", "* BYE", "-ERR [SYS/TEMP]"];

        Self::Refused {
            is_temporary: TEMPORARY.iter().any(|start| reply.starts_with(start)),
            reply,
            fix,
        }
    }

    pub fn is_temporary(&self) -> bool {
        matches!(
            self,
            Self::Refused {
                is_temporary: true,
                ..
            }
        )
    }

    pub fn is_about_the_name(&self) -> bool {
        matches!(self, Self::XmppUnknownDomain { .. })
    }

    /// Whether the server has said no, and waits for the next command.
    fn is_refusal(&self) -> bool {
        matches!(
            self,
            Self::Refused { .. } | Self::LdapRefused { .. } | Self::XmppNotOffered { .. }
        )
    }
}

impl From<io::Error> for StarttlsError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::UnexpectedEof => Self::Closed,
            _ => Self::Broken(error),
        }
    }
}

impl From<StarttlsError> for Problem {
    fn from(error: StarttlsError) -> Self {
        let problem = Problem::new(&error);
        match error {
            StarttlsError::Closed | StarttlsError::Broken(_) | StarttlsError::XmppRefused => {
                problem.with_fix(SEE_ITS_LOG)
            }
            StarttlsError::TooLong | StarttlsError::OtherProtocol { .. } => {
                problem.with_fix("check the port")
            }
            StarttlsError::Refused { fix, .. } | StarttlsError::TurnedOff { fix } => {
                problem.with_fix(fix)
            }
            StarttlsError::LdapRefused { .. } => problem.with_fix(TURN_TLS_ON),
            StarttlsError::XmppNotOffered { .. } | StarttlsError::XmppUnknownDomain { .. } => {
                problem.with_fix(format!(
                    "check that it serves this domain, and {TURN_TLS_ON}"
                ))
            }
        }
    }
}

/// Brings the connection to the point where the handshake for `name` begins, or else ends it.
pub async fn begin(
    protocol: Protocol,
    name: &str,
    stream: &mut TcpStream,
) -> Result<(), StarttlsError> {
    let result = match protocol {
        Protocol::Tls | Protocol::ImplicitTls => Ok(()),
        Protocol::Smtp => smtp(stream).await,
        Protocol::Imap => imap(stream).await,
        Protocol::Postgres => postgres(stream).await,
        Protocol::Mysql => mysql::begin(stream).await,
        Protocol::Pop3 => pop3(stream).await,
        Protocol::Ldap => ldap(stream).await,
        Protocol::Ftp => ftp(stream).await,
        Protocol::Xmpp => xmpp(stream, name).await,
    };

    if result.as_ref().is_err_and(StarttlsError::is_refusal) {
        goodbye::leave_plain(protocol, stream).await;
    }
    result
}

/// RFC 3207.
async fn smtp(stream: &mut TcpStream) -> Result<(), StarttlsError> {
    // An address literal is a valid name for any client (RFC 5321, section 4.1.3).
    let hello = match stream.local_addr()?.ip() {
        IpAddr::V4(address) => format!("EHLO [{address}]\r\n"),
        IpAddr::V6(address) => format!("EHLO [IPv6:{address}]\r\n"),
    };
    let is_last = |line: &str| line.as_bytes().get(3) != Some(&b'-');
    let mut dialog = Dialog::new(stream);

    let greeting = dialog.read_reply(is_last).await?;
    require(
        greeting,
        "220",
        "check that it is an SMTP server which accepts this host",
    )?;

    dialog.say(&hello).await?;
    require(
        dialog.read_reply(is_last).await?,
        "250",
        "check that it accepts this host",
    )?;

    dialog.say("STARTTLS\r\n").await?;
    require(dialog.read_reply(is_last).await?, "220", TURN_TLS_ON)
}

/// RFC 9051, section 6.2.1.
async fn imap(stream: &mut TcpStream) -> Result<(), StarttlsError> {
    let mut dialog = Dialog::new(stream);

    let reply = dialog.read_line().await?;
    if !reply.to_ascii_uppercase().starts_with("* OK") {
        let fix = "check that it is an IMAP server which accepts this host";
        return Err(StarttlsError::refused(reply, fix));
    }

    dialog.say("a STARTTLS\r\n").await?;
    let reply = dialog.read_reply(|line| !line.starts_with('*')).await?;
    if !reply.to_ascii_uppercase().starts_with("A OK") {
        return Err(StarttlsError::refused(reply, TURN_TLS_ON));
    }
    Ok(())
}

/// RFC 2595, section 4.
async fn pop3(stream: &mut TcpStream) -> Result<(), StarttlsError> {
    let mut dialog = Dialog::new(stream);

    let greeting = dialog.read_line().await?;
    require(
        greeting,
        "+OK",
        "check that it is a POP3 server which accepts this host",
    )?;

    dialog.say("STLS\r\n").await?;
    require(dialog.read_line().await?, "+OK", TURN_TLS_ON)
}

/// RFC 4217, section 4.
async fn ftp(stream: &mut TcpStream) -> Result<(), StarttlsError> {
    // The inner lines of a reply may start with anything else (RFC 959, section 4.2).
    let is_last = |line: &str| {
        matches!(
            line.as_bytes(),
            [b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', b' ' | b'\r', ..]
        )
    };
    let mut dialog = Dialog::new(stream);

    let greeting = dialog.read_reply(is_last).await?;
    require(
        greeting,
        "220",
        "check that it is an FTP server which accepts this host",
    )?;

    dialog.say("AUTH TLS\r\n").await?;
    require(dialog.read_reply(is_last).await?, "234", TURN_TLS_ON)
}

fn require(reply: String, code: &str, fix: &'static str) -> Result<(), StarttlsError> {
    if !reply.starts_with(code) {
        return Err(StarttlsError::refused(reply, fix));
    }
    Ok(())
}

/// The `SSLRequest` message: its length, and a magic number in place of the protocol's version.
async fn postgres(stream: &mut TcpStream) -> Result<(), StarttlsError> {
    let request = [8_u32.to_be_bytes(), 80_877_103_u32.to_be_bytes()].concat();
    stream.write_all(&request).await?;

    match stream.read_u8().await? {
        b'S' => Ok(()),
        b'N' => Err(StarttlsError::TurnedOff {
            fix: "set `ssl = on` in postgresql.conf",
        }),
        _ => Err(StarttlsError::OtherProtocol {
            expected: "PostgreSQL",
        }),
    }
}

/// RFC 4511, section 4.14.
async fn ldap(stream: &mut TcpStream) -> Result<(), StarttlsError> {
    const START_TLS: &[u8] = b"\x30\x1d\x02\x01\x01\x77\x18\x80\x161.3.6.1.4.1.1466.20037";
    const SEQUENCE: u8 = 0x30;

    stream.write_all(START_TLS).await?;
    let mut dialog = Dialog::new(stream);
    let mut reply = Vec::new();
    loop {
        dialog.read_more(&mut reply).await?;
        match ldap_result_code(&reply) {
            Ok(0) => return Ok(()),
            Ok(code) => return Err(StarttlsError::LdapRefused { code }),
            // The rest of the message is still to come.
            Err(error) if error.kind() == ASN1ErrorKind::Eof && reply.starts_with(&[SEQUENCE]) => {}
            Err(_) => {
                return Err(StarttlsError::OtherProtocol {
                    expected: "an LDAP server",
                });
            }
        }
    }
}

fn ldap_result_code(message: &[u8]) -> ASN1Result<i64> {
    const EXTENDED_RESPONSE: u64 = 24;

    yasna::parse_ber(message, |message| {
        message.read_sequence(|parts| {
            let _message_id = parts.next().read_i64()?;
            let tag = Tag::application(EXTENDED_RESPONSE);
            parts
                .next()
                .read_tagged_implicit(tag, |response| response.read_sequence(result_code))
        })
    })
}

/// The first field of an LDAP result. The parser insists that the others are read too.
fn result_code(fields: &mut BERReaderSeq<'_, '_>) -> ASN1Result<i64> {
    let code = fields.next().read_enum()?;
    while fields.read_optional(|field| field.read_der())?.is_some() {}
    Ok(code)
}

/// RFC 6120, section 5.4. `domain` is a valid DNS name, so it needs no escaping.
async fn xmpp(stream: &mut TcpStream, domain: &str) -> Result<(), StarttlsError> {
    const SERVER_TO_SERVER_PORT: u16 = 5269;

    let is_for_servers = stream.peer_addr()?.port() == SERVER_TO_SERVER_PORT;
    let peer = if is_for_servers { "server" } else { "client" };
    let opening = format!(
        "<?xml version='1.0'?><stream:stream xmlns='jabber:{peer}' \
         xmlns:stream='http://etherx.jabber.org/streams' to='{domain}' version='1.0'>"
    );
    let mut dialog = Dialog::new(stream);

    dialog.say(&opening).await?;
    let features = [
        "<starttls",
        "</stream:features",
        "<stream:features/",
        "<stream:error",
    ];
    let domain = domain.to_owned();
    match dialog.read_tag(&features).await? {
        "<starttls" => {}
        "<stream:error" => return Err(StarttlsError::XmppUnknownDomain { domain }),
        _ => return Err(StarttlsError::XmppNotOffered { domain }),
    }
    dialog.read_tag(&["</stream:features"]).await?;

    dialog
        .say("<starttls xmlns='urn:ietf:params:xml:ns:xmpp-tls'/>")
        .await?;
    if dialog
        .read_tag(&["<proceed", "<failure", "<stream:error"])
        .await?
        != "<proceed"
    {
        return Err(StarttlsError::XmppRefused);
    }
    Ok(())
}

/// A conversation in plain text. What was read ahead is dropped with it, and never taken for part
/// of TLS.
struct Dialog<'a>(BufReader<Take<&'a mut TcpStream>>);

impl<'a> Dialog<'a> {
    fn new(stream: &'a mut TcpStream) -> Self {
        Self(BufReader::new(stream.take(SIZE_LIMIT)))
    }

    async fn say(&mut self, line: &str) -> io::Result<()> {
        let stream = self.0.get_mut().get_mut();
        stream.write_all(line.as_bytes()).await
    }

    async fn read_line(&mut self) -> Result<String, StarttlsError> {
        self.read_until(b'\n').await
    }

    /// Reads on to the line that ends a reply.
    async fn read_reply(
        &mut self,
        is_last: impl Fn(&str) -> bool,
    ) -> Result<String, StarttlsError> {
        loop {
            let line = self.read_line().await?;
            if is_last(&line) {
                return Ok(line);
            }
        }
    }

    /// Reads on to the end of an XML tag that starts with one of these, and says with which.
    async fn read_tag(&mut self, starts: &[&'static str]) -> Result<&'static str, StarttlsError> {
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

    async fn read_until(&mut self, end: u8) -> Result<String, StarttlsError> {
        let mut bytes = Vec::new();
        self.0.read_until(end, &mut bytes).await?;
        if !bytes.ends_with(&[end]) {
            return Err(self.why_it_ended());
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    async fn read_more(&mut self, bytes: &mut Vec<u8>) -> Result<(), StarttlsError> {
        if self.0.read_buf(bytes).await? == 0 {
            return Err(self.why_it_ended());
        }
        Ok(())
    }

    fn why_it_ended(&self) -> StarttlsError {
        match self.0.get_ref().limit() {
            0 => StarttlsError::TooLong,
            _ => StarttlsError::Closed,
        }
    }
}
