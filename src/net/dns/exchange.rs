//! One DNS message to one server, and its answer: when to use UDP, and when TCP.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use hickory_net::runtime::RuntimeProvider;
use hickory_net::tcp::TcpClientStream;
use hickory_net::udp::UdpClientStream;
use hickory_net::xfer::{DnsRequestSender, FirstAnswer};
use hickory_net::{BufDnsStreamHandle, DnsStreamHandle, NetError};
use hickory_proto::op::{DnsRequest, DnsRequestOptions, DnsResponse, Message, SerialMessage};
use tokio::time::{sleep, timeout};

use super::runtime::Runtime;
use crate::os::open_files::{DNS_QUERIES, Gate};

/// As in the C library's resolver.
const TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than a round trip to anywhere.
const RESEND_AFTER: Duration = Duration::from_millis(700);
/// Each takes a socket until the query ends.
const DATAGRAMS_PER_QUERY: u8 = 4;
/// By then two datagrams have gone unanswered, and a firewall may be dropping them. TCP also brings
/// a refusal that leaves the question out, as some servers' do: hickory ignores that over UDP.
const ALSO_TCP_AFTER: Duration = Duration::from_millis(1500);

static QUERIES: Gate = Gate::new(&[DNS_QUERIES]);

/// Asks by UDP, and by TCP when the answer is cut short or does not come.
pub async fn query(server: SocketAddr, request: &Message) -> Result<Message, ExchangeError> {
    let _place = QUERIES.enter().await;
    // Boxed, or every future that may come to look up a name would keep room for it.
    match timeout(TIMEOUT, Box::pin(by_udp_or_tcp(server, request))).await {
        Ok(response) => Ok(response?.into_message()),
        Err(_) => Err(ExchangeError::TimedOut),
    }
}

/// Sends an update exactly once, since a copy that comes late could add a record again after its
/// removal. It goes by TCP, where the caller sets the deadline for the answer. UDP is for a server
/// that takes no connection.
pub async fn send_update(
    server: SocketAddr,
    request: &Message,
) -> Result<DnsResponse, ExchangeError> {
    match TcpConnection::open(server).await {
        Ok(connection) => connection.exchange(request).await,
        Err(_) => by_udp(server, request, 1).await,
    }
}

async fn by_udp_or_tcp(
    server: SocketAddr,
    request: &Message,
) -> Result<DnsResponse, ExchangeError> {
    let late_tcp = async {
        sleep(ALSO_TCP_AFTER).await;
        by_tcp(server, request).await
    };
    let by_udp = tokio::select! {
        response = by_udp(server, request, DATAGRAMS_PER_QUERY) => response,
        Ok(response) = late_tcp => return Ok(response),
    };

    match by_udp {
        Ok(response) if !response.truncation => Ok(response),
        Err(ExchangeError::TimedOut) => Err(ExchangeError::TimedOut),
        _ => by_tcp(server, request).await,
    }
}

async fn by_udp(
    server: SocketAddr,
    request: &Message,
    datagrams: u8,
) -> Result<DnsResponse, ExchangeError> {
    let mut client = UdpClientStream::builder(server, Runtime::default())
        .with_os_port_selection(true)
        .with_timeout(Some(TIMEOUT))
        .with_max_retries(datagrams)
        .build();

    let mut options = DnsRequestOptions::default();
    options.retry_interval = RESEND_AFTER;
    let responses = client.send_message(DnsRequest::new(request.clone(), options));
    Ok(responses.first_answer().await?)
}

async fn by_tcp(server: SocketAddr, request: &Message) -> Result<DnsResponse, ExchangeError> {
    TcpConnection::open(server).await?.exchange(request).await
}

/// hickory's multiplexer is left out: it would give a signed request another ID.
struct TcpConnection {
    server: SocketAddr,
    stream: TcpClientStream<<Runtime as RuntimeProvider>::Tcp>,
    outbox: BufDnsStreamHandle,
}

impl TcpConnection {
    async fn open(server: SocketAddr) -> Result<Self, ExchangeError> {
        let (connecting, outbox) =
            TcpClientStream::new(server, None, Some(TIMEOUT), Runtime::default());
        Ok(Self {
            server,
            stream: connecting.await?,
            outbox,
        })
    }

    async fn exchange(mut self, request: &Message) -> Result<DnsResponse, ExchangeError> {
        let bytes = request.to_vec().map_err(NetError::from)?;
        self.outbox.send(SerialMessage::new(bytes, self.server))?;

        // Polling the stream also sends what is in the outbox.
        let received = self.stream.next().await;
        let (bytes, _) = received.ok_or(NetError::ConnectionClosed)??.into_parts();
        match DnsResponse::from_buffer(bytes) {
            Ok(response) if is_answer_to(request, &response) => Ok(response),
            _ => Err(ExchangeError::NotAnAnswer),
        }
    }
}

fn is_answer_to(request: &Message, response: &Message) -> bool {
    response.id == request.id
        && (response.queries.is_empty() || response.queries == request.queries)
}

/// Why a server gave no answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ExchangeError {
    #[error("nothing came in {} seconds", TIMEOUT.as_secs())]
    TimedOut,
    #[error("what it sent is not a DNS answer")]
    NotAnAnswer,
    /// In the words of the system or the library.
    #[error("{0}")]
    Network(String),
}

impl From<NetError> for ExchangeError {
    fn from(error: NetError) -> Self {
        match error {
            NetError::Timeout => Self::TimedOut,
            NetError::Io(error) => Self::Network(error.to_string()),
            error => Self::Network(error.to_string()),
        }
    }
}
