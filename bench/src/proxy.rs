//! The TLS proxy in front of Pebble: it counts requests, adds latency, and keeps Pebble from deadlocking.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{mem, thread};

use anyhow::{Context, Result, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
};

const KINDS: [(&str, &str); 11] = [
    ("/dir", "directory"),
    ("/nonce-plz", "nonce"),
    ("/sign-me-up", "account"),
    ("/my-account/", "account"),
    ("/order-plz", "new order"),
    ("/authZ/", "authorization"),
    ("/chalZ/", "challenge"),
    ("/my-order/", "order poll"),
    ("/finalize-order/", "finalize"),
    ("/certZ/", "certificate"),
    ("/draft-ietf-acme-ari", "renewal info"),
];
/// ACME's messages take a few kilobytes.
const MAX_MESSAGE: u64 = 1 << 20;

pub type Requests = BTreeMap<&'static str, usize>;

pub struct Proxy {
    pebble_port: u16,
    server: Arc<ServerConfig>,
    client: Arc<ClientConfig>,
    idle: Mutex<Vec<Upstream>>,
    /// Pebble deadlocks when a new order overlaps the reading of an authorization.
    turn: Mutex<()>,
    requests: Mutex<Requests>,
    latency: Mutex<Duration>,
}

type Upstream = BufReader<StreamOwned<ClientConnection, TcpStream>>;

impl Proxy {
    /// Both sides use `tls.pem` and `tls.key` in `folder`, signed by `root.pem`.
    pub fn start(port: u16, pebble_port: u16, folder: &Path) -> Result<Arc<Self>> {
        let chain = vec![CertificateDer::from_pem_file(folder.join("tls.pem"))?];
        let key = PrivateKeyDer::from_pem_file(folder.join("tls.key"))?;
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(folder.join("root.pem"))?)?;
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, which loopback does not need"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let server = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?;
        let client =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let proxy = Arc::new(Self {
            pebble_port,
            server: server
                .with_no_client_auth()
                .with_single_cert(chain, key)?
                .into(),
            client: client
                .with_root_certificates(roots)
                .with_no_client_auth()
                .into(),
            idle: Mutex::default(),
            turn: Mutex::default(),
            requests: Mutex::default(),
            latency: Mutex::default(),
        });
        let (listener, accepting) = (TcpListener::bind(("127.0.0.1", port))?, proxy.clone());
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let proxy = accepting.clone();
                thread::spawn(move || {
                    proxy
                        .serve(socket)
                        .map_err(|error| eprintln!("proxy: {error:#}"))
                });
            }
        });
        Ok(proxy)
    }

    /// The requests since the last call.
    pub fn take_requests(&self) -> Requests {
        mem::take(&mut locked(&self.requests))
    }

    /// The time of one round trip.
    pub fn set_latency(&self, latency: Duration) {
        *locked(&self.latency) = latency;
    }

    fn serve(&self, socket: TcpStream) -> Result<()> {
        socket.set_nodelay(true)?;
        // TCP's handshake, and that of TLS 1.3.
        thread::sleep(2 * self.latency());
        let mut client = BufReader::new(StreamOwned::new(
            ServerConnection::new(self.server.clone())?,
            socket,
        ));
        // A client may leave at any time, which is no error.
        while let Ok(request) = Message::read(&mut client, false) {
            let kind = KINDS
                .iter()
                .find(|(path, _)| request.subject.starts_with(path))
                .map_or("other", |it| it.1);
            *locked(&self.requests).entry(kind).or_default() += 1;
            thread::sleep(self.latency() / 2);
            let answer =
                self.ask_pebble(&request, matches!(kind, "new order" | "authorization"))?;
            thread::sleep(self.latency() / 2);
            if answer.write(client.get_mut()).is_err() || answer.closes {
                break;
            }
        }
        Ok(())
    }

    fn ask_pebble(&self, request: &Message, takes_turns: bool) -> Result<Message> {
        let idle = locked(&self.idle).pop();
        let mut upstream = idle.map_or_else(|| self.connect(), Ok)?;
        let turn = takes_turns.then(|| locked(&self.turn));
        request.write(upstream.get_mut())?;
        let answer = Message::read(&mut upstream, request.bytes.starts_with(b"HEAD "))
            .context("Pebble's answer")?;
        drop(turn);
        if !answer.closes {
            locked(&self.idle).push(upstream);
        }
        Ok(answer)
    }

    fn connect(&self) -> Result<Upstream> {
        let mut socket = TcpStream::connect(("127.0.0.1", self.pebble_port))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(Duration::from_secs(60)))?;
        let mut connection = ClientConnection::new(self.client.clone(), "localhost".try_into()?)?;
        // Now, so that the handshake does not take up a turn.
        connection.complete_io(&mut socket)?;
        Ok(BufReader::new(StreamOwned::new(connection, socket)))
    }

    fn latency(&self) -> Duration {
        *locked(&self.latency)
    }
}

/// An HTTP/1.1 request or answer, to be passed on byte for byte.
struct Message {
    bytes: Vec<u8>,
    /// A request's path, or an answer's status.
    subject: String,
    closes: bool,
}

impl Message {
    fn read(stream: &mut impl BufRead, answers_head: bool) -> Result<Self> {
        let (stream, mut bytes) = (&mut stream.take(MAX_MESSAGE), Vec::with_capacity(4096));
        let start = read_line(stream, &mut bytes)?;
        let subject = String::from_utf8_lossy(start)
            .split(' ')
            .nth(1)
            .context("this is not HTTP")?
            .to_owned();
        let head = bytes.len();
        while read_line(stream, &mut bytes)? != b"\r\n" {}

        let mut headers = [httparse::EMPTY_HEADER; 64];
        httparse::parse_headers(&bytes[head..], &mut headers)?;
        let header = |name| {
            headers
                .iter()
                .find(|it| it.name.eq_ignore_ascii_case(name))
                .map(|it| it.value)
        };
        let closes = header("connection").is_some_and(|value| value.eq_ignore_ascii_case(b"close"));
        let is_chunked = header("transfer-encoding").is_some();
        let length = str::from_utf8(header("content-length").unwrap_or(b"0"))?.parse()?;

        match (answers_head, is_chunked) {
            (true, _) => {}
            (false, false) => read_bytes(stream, length, &mut bytes)?,
            (false, true) => loop {
                let size = u64::from_str_radix(
                    str::from_utf8(read_line(stream, &mut bytes)?)?.trim(),
                    16,
                )?;
                read_bytes(stream, size, &mut bytes)?;
                read_line(stream, &mut bytes)?;
                if size == 0 {
                    break;
                }
            },
        }
        Ok(Self {
            bytes,
            subject,
            closes,
        })
    }

    fn write(&self, stream: &mut impl Write) -> std::io::Result<()> {
        stream.write_all(&self.bytes)?;
        stream.flush()
    }
}

fn read_line<'a>(stream: &mut impl BufRead, bytes: &'a mut Vec<u8>) -> Result<&'a [u8]> {
    let start = bytes.len();
    ensure!(
        stream.read_until(b'\n', bytes)? > 0,
        "the message ends early"
    );
    Ok(&bytes[start..])
}

fn read_bytes(stream: &mut impl Read, length: u64, bytes: &mut Vec<u8>) -> Result<()> {
    ensure!(
        stream.take(length).read_to_end(bytes)? as u64 == length,
        "the message ends early"
    );
    Ok(())
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
