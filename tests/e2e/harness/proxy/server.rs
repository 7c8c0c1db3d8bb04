//! The proxy's sockets: a thread per connection.

use std::io::{self, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustls::{ServerConfig, ServerConnection, Stream};
use socket2::SockRef;

use super::{Reply, Shared};
use crate::harness::{Request, loopback};

const UNENDING_HEAD: &[u8] =
    b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n";

/// Listens until it is dropped, and then cuts its connections.
pub(super) struct Server {
    listener: Arc<TcpListener>,
    acceptor: Option<JoinHandle<()>>,
}

impl Server {
    pub(super) fn start(port: u16, tls: Arc<ServerConfig>, shared: Arc<Shared>) -> Self {
        let listener = Arc::new(TcpListener::bind(loopback(port)).unwrap());
        let accepting = listener.clone();
        let acceptor = thread::spawn(move || {
            let mut connections: Vec<Weak<TcpStream>> = Vec::new();
            while let Ok((socket, _)) = accepting.accept() {
                let (socket, tls, shared) = (Arc::new(socket), tls.clone(), shared.clone());
                connections.push(Arc::downgrade(&socket));
                thread::spawn(move || serve(&socket, tls, &shared));
            }
            for socket in connections.iter().filter_map(Weak::upgrade) {
                let _ = socket.shutdown(Shutdown::Both);
            }
        });
        Self {
            listener,
            acceptor: Some(acceptor),
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // On Linux this makes the blocked `accept` fail.
        let _ = SockRef::from(&*self.listener).shutdown(Shutdown::Both);
        if let Some(acceptor) = self.acceptor.take() {
            let _ = acceptor.join();
        }
    }
}

/// An error only means that the client has gone.
fn serve(socket: &TcpStream, tls: Arc<ServerConfig>, shared: &Shared) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut connection = ServerConnection::new(tls).map_err(io::Error::other)?;
    let mut transport = socket;
    let mut stream = BufReader::new(Stream::new(&mut connection, &mut transport));
    loop {
        let request = Request::read_from(&mut stream)?;
        let client = stream.get_mut();
        match shared.handle(&request) {
            Reply::Answer(mut answer) => {
                if request.method == "HEAD" {
                    answer.body.clear();
                }
                client.write_all(&answer.to_bytes())?;
                client.flush()?;
            }
            Reply::Close => return socket.shutdown(Shutdown::Both),
            Reply::Reset => return SockRef::from(socket).set_linger(Some(Duration::ZERO)),
            Reply::Hang => return io::copy(client, &mut io::sink()).map(drop),
            Reply::Trickle => return pour(client, b" ", Duration::from_millis(100)),
            Reply::Endless => return pour(client, &[b' '; 16 * 1024], Duration::ZERO),
        }
    }
}

fn pour(client: &mut impl Write, portion: &[u8], pause: Duration) -> io::Result<()> {
    client.write_all(UNENDING_HEAD)?;
    loop {
        client.write_all(portion)?;
        client.flush()?;
        thread::sleep(pause);
    }
}
