//! A proxy that plays every HTTPS host itself, so that no request for a provider leaves loopback.

use std::io::{self, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use super::{Answer, Host, Request, TestCa, free_port, loopback, tls};

type Handler = dyn Fn(&Request) -> Answer + Send + Sync;

/// Returns the address, which also takes plain HTTP. The host is told to trust it, but not yet to use it.
pub fn fake_cloud(
    host: &mut Host,
    handler: impl Fn(&Request) -> Answer + Send + Sync + 'static,
) -> SocketAddr {
    let (ca, listener) = (
        Arc::new(TestCa::generate()),
        TcpListener::bind(loopback(free_port())).unwrap(),
    );
    let (address, handler): (_, Arc<Handler>) = (listener.local_addr().unwrap(), Arc::new(handler));
    let roots = host.write("cloud.pem", ca.root_pem());
    host.launcher
        .env
        .push(("SSL_CERT_FILE".into(), roots.into()));
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (ca, handler) = (ca.clone(), handler.clone());
            std::thread::spawn(move || serve(client, &ca, &*handler));
        }
    });
    address
}

fn serve(mut client: TcpStream, ca: &TestCa, handler: &Handler) -> io::Result<()> {
    let answer = |request: &Request| {
        handler(request)
            .with_header("Connection", "close")
            .to_bytes()
    };
    let first = Request::read_from(&mut BufReader::new(&client))?;
    if first.method != "CONNECT" {
        return client.write_all(&answer(&first));
    }
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    let (chain, key) = ca.issue(&[first.path.split(':').next().unwrap()]);
    let connection = rustls::ServerConnection::new(tls::server_config(&chain, &key)).unwrap();
    let mut stream = BufReader::new(rustls::StreamOwned::new(connection, client));
    let request = Request::read_from(&mut stream)?;
    stream.get_mut().write_all(&answer(&request))?;
    stream.get_mut().flush()
}
