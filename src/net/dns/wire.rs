//! One DNS message to one server, and its answer.

use std::io;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::time::Duration;

use hickory_proto::op::{Message, MessageType};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::{sleep, timeout};

/// As in the C library's resolver.
const TIMEOUT: Duration = Duration::from_secs(5);
/// Above a round trip to anywhere.
const RESEND_AFTER: Duration = Duration::from_millis(700);
/// By then two datagrams went unanswered, and a firewall may be dropping them.
const ALSO_TCP_AFTER: Duration = Duration::from_millis(1500);

pub struct Reply {
    pub message: Message,
    /// What a signature covers.
    pub bytes: Vec<u8>,
}

/// By UDP, and by TCP when the answer is cut short or does not come.
pub async fn query(server: SocketAddr, request: &Message) -> io::Result<Message> {
    let either = async {
        let mut udp = pin!(by_udp(server, request));
        let late_tcp = async {
            sleep(ALSO_TCP_AFTER).await;
            by_tcp(server, request).await
        };
        let first = tokio::select! {
            reply = &mut udp => reply,
            Ok(reply) = late_tcp => return Ok(reply),
        };
        match first {
            Ok(reply) if !reply.message.truncation => Ok(reply),
            _ => by_tcp(server, request).await,
        }
    };
    Ok(timeout(TIMEOUT, either)
        .await
        .map_err(|_| timed_out())??
        .message)
}

/// By TCP, since a datagram that is sent twice could add a record again after its removal.
/// UDP is for a server that takes no connection. The caller sets the deadline.
pub async fn update(server: SocketAddr, request: &Message) -> io::Result<Reply> {
    match timeout(TIMEOUT, TcpStream::connect(server)).await {
        Ok(Ok(stream)) => exchange(stream, request).await,
        _ => timeout(TIMEOUT, by_udp(server, request))
            .await
            .map_err(|_| timed_out())?,
    }
}

async fn by_udp(server: SocketAddr, request: &Message) -> io::Result<Reply> {
    let local: SocketAddr = if server.is_ipv4() {
        (Ipv4Addr::UNSPECIFIED, 0).into()
    } else {
        (Ipv6Addr::UNSPECIFIED, 0).into()
    };
    let socket = UdpSocket::bind(local).await?;
    socket.connect(server).await?;
    let bytes = request.to_vec().map_err(io::Error::other)?;
    let mut buffer = vec![0; 4096];
    loop {
        socket.send(&bytes).await?;
        let receive = async {
            loop {
                let length = socket.recv(&mut buffer).await?;
                if let Some(reply) =
                    reply_to(request, buffer.iter().take(length).copied().collect())
                {
                    return Ok(reply);
                }
            }
        };
        if let Ok(reply) = timeout(RESEND_AFTER, receive).await {
            return reply;
        }
    }
}

async fn by_tcp(server: SocketAddr, request: &Message) -> io::Result<Reply> {
    exchange(TcpStream::connect(server).await?, request).await
}

/// RFC 1035, section 4.2.2: each message follows its length.
async fn exchange(mut stream: TcpStream, request: &Message) -> io::Result<Reply> {
    let bytes = request.to_vec().map_err(io::Error::other)?;
    let length = u16::try_from(bytes.len()).map_err(io::Error::other)?;
    stream
        .write_all(&[&length.to_be_bytes(), &bytes[..]].concat())
        .await?;
    let mut bytes = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut bytes).await?;
    reply_to(request, bytes)
        .ok_or_else(|| io::Error::new(ErrorKind::InvalidData, "what it sent is not a DNS answer"))
}

/// Some servers leave the question out of a refusal.
fn reply_to(request: &Message, bytes: Vec<u8>) -> Option<Reply> {
    let message = Message::from_vec(&bytes).ok()?;
    let same_question = message.queries.is_empty() || message.queries == request.queries;
    (message.id == request.id && message.message_type == MessageType::Response && same_question)
        .then_some(Reply { message, bytes })
}

fn timed_out() -> io::Error {
    io::Error::new(
        ErrorKind::TimedOut,
        format!("nothing came in {} seconds", TIMEOUT.as_secs()),
    )
}
