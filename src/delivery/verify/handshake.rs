//! The handshake that shows which certificate a server serves.

use std::io;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::{CertificateError, Error, SignatureAlgorithm};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::host::witness::Witness;
use crate::model::text::one_line;
use crate::pki::Leaf;

/// The server's leaf, and the session if the server let us in. With `family`, only that kind of key is asked for.
pub async fn leaf(
    stream: TcpStream,
    name: ServerName<'static>,
    family: Option<SignatureAlgorithm>,
) -> Result<(Leaf, Option<TlsStream<TcpStream>>), String> {
    let (config, witness) = Witness::client(family).map_err(|error| error.to_string())?;
    let session = TlsConnector::from(Arc::new(config)).connect(name, stream).await;
    // A server that demands a client certificate hangs up only after it has proved its own.
    match (witness.proven(), session) {
        (Some(der), session) => Ok((Leaf::from_der(der)?, session.ok())),
        (None, Err(error)) => Err(explain(&error)),
        (None, Ok(_)) => Err("it showed no certificate".into()),
    }
}

fn explain(error: &io::Error) -> String {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Error::InvalidMessage(_)) => {
            "it does not answer in TLS; check the port, and for STARTTLS put smtp://, imap:// or postgres:// before the address"
                .into()
        }
        Some(Error::InvalidCertificate(CertificateError::BadSignature)) => {
            "its signature does not fit the certificate that it serves; check that it loads the key of that certificate".into()
        }
        None if matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) => {
            "it closed the connection; check that the port speaks TLS and expects no PROXY header, and for PostgreSQL put postgres:// before the address".into()
        }
        _ => format!("{}; see the server's log", one_line(&error.to_string(), 200)),
    }
}
