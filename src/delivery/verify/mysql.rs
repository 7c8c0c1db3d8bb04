//! How a session with MySQL or MariaDB begins and ends.
//!
//! Both count a client that leaves before its login against `max_connect_errors`, and then block
//! its host. A refused login does not count. So we log in, as the user with no name: that locks no
//! account, and fail2ban does not count it.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::starttls::{SIZE_LIMIT, StarttlsError};

const NOT_MYSQL: StarttlsError = StarttlsError::OtherProtocol { expected: "MySQL" };

const CLIENT_PROTOCOL_41: u32 = 0x0200;
const CLIENT_SSL: u32 = 0x0800;
const CLIENT_SECURE_CONNECTION: u32 = 0x8000;
const CLIENT_PLUGIN_AUTH: u32 = 0x0008_0000;

/// The first byte of a server's packet.
const GREETING: u8 = 10;
const OK: u8 = 0x00;
const ERROR: u8 = 0xff;
const COM_QUIT: u8 = 0x01;
const TOO_MANY_CONNECTIONS: u16 = 1040;

/// The server's greeting lists its capabilities, and the client answers with an `SSLRequest`.
pub async fn begin(stream: &mut TcpStream) -> Result<(), StarttlsError> {
    let (0, greeting) = read_packet(stream).await? else {
        return Err(NOT_MYSQL);
    };
    if capabilities(&greeting)? & CLIENT_SSL == 0 {
        let _ = log_in(stream, 1, 0).await;
        let fix = "set `ssl_cert` and `ssl_key` in its config";
        return Err(StarttlsError::TurnedOff { fix });
    }
    Ok(write_packet(stream, 1, &client_header(CLIENT_SSL)).await?)
}

pub async fn end(session: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> Result<(), StarttlsError> {
    log_in(session, 2, CLIENT_SSL).await
}

/// Whether these first bytes are those of a greeting, or of a refusal in its place.
pub fn is_greeting(bytes: &[u8]) -> bool {
    matches!(bytes, [_, _, 0, 0, GREETING | ERROR, ..])
}

fn capabilities(greeting: &[u8]) -> Result<u32, StarttlsError> {
    /// The connection's number, eight bytes of a nonce, and a filler.
    const BEFORE_CAPABILITIES: usize = 4 + 8 + 1;

    match greeting {
        [GREETING, rest @ ..] => {
            let after_server_version = rest.splitn(2, |byte| *byte == 0).nth(1);
            let capabilities = after_server_version
                .and_then(|rest| rest.get(BEFORE_CAPABILITIES..)?.first_chunk())
                .ok_or(NOT_MYSQL)?;
            Ok(u16::from_le_bytes(*capabilities).into())
        }
        [ERROR, low, high, reason @ ..] => Err(StarttlsError::Refused {
            reply: String::from_utf8_lossy(reason).into_owned(),
            fix: "check that it accepts this host",
            is_temporary: u16::from_le_bytes([*low, *high]) == TOO_MANY_CONNECTIONS,
        }),
        _ => Err(NOT_MYSQL),
    }
}

/// All of an `SSLRequest`, and the start of a login.
fn client_header(more_capabilities: u32) -> Vec<u8> {
    const LARGEST_PACKET: u32 = 1 << 24;
    const UTF8: u8 = 33;
    const RESERVED: [u8; 23] = [0; 23];

    let capabilities = CLIENT_PROTOCOL_41 | CLIENT_SECURE_CONNECTION | CLIENT_PLUGIN_AUTH;
    let mut header = Vec::from((capabilities | more_capabilities).to_le_bytes());
    header.extend(LARGEST_PACKET.to_le_bytes());
    header.push(UTF8);
    header.extend(RESERVED);
    header
}

/// Goes on until the server has decided. `number` is that of our first packet.
async fn log_in(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    number: u8,
    more_capabilities: u32,
) -> Result<(), StarttlsError> {
    /// A server asks again for each way to log in that the account has.
    const MOST_QUESTIONS: usize = 8;

    let mut login = client_header(more_capabilities);
    // No name, and no password.
    login.extend(b"\0\0mysql_native_password\0");
    write_packet(stream, number, &login).await?;

    for _ in 0..MOST_QUESTIONS {
        let (number, packet) = read_packet(stream).await?;
        match packet.first() {
            Some(&ERROR) | None => break,
            Some(&OK) => return Ok(write_packet(stream, 0, &[COM_QUIT]).await?),
            Some(_) => write_packet(stream, number.wrapping_add(1), no_password(&packet)).await?,
        }
    }
    Ok(())
}

/// To hide which users exist, the server asks an unknown one as it would ask some other. An answer
/// of the wrong length would count as a broken handshake.
fn no_password(question: &[u8]) -> &'static [u8] {
    if question.starts_with(b"\xfeclient_ed25519") {
        return &[0; 64];
    }
    &[]
}

/// Its number, and its content.
async fn read_packet(
    stream: &mut (impl AsyncRead + Unpin),
) -> Result<(u8, Vec<u8>), StarttlsError> {
    let [low, middle, high, number] = stream.read_u32_le().await?.to_le_bytes();
    let length = u32::from_le_bytes([low, middle, high, 0]);
    if u64::from(length) > SIZE_LIMIT {
        return Err(NOT_MYSQL);
    }

    let mut content = vec![0; length as usize];
    stream.read_exact(&mut content).await?;
    Ok((number, content))
}

/// All of ours are shorter than 256 bytes.
async fn write_packet(
    stream: &mut (impl AsyncWrite + Unpin),
    number: u8,
    content: &[u8],
) -> io::Result<()> {
    let mut packet = vec![content.len() as u8, 0, 0, number];
    packet.extend(content);
    stream.write_all(&packet).await?;
    stream.flush().await
}
