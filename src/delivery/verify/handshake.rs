//! The handshake that shows which certificate a server serves.

use std::io;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::{CertificateError, Error, SignatureAlgorithm};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::Presented;
use crate::model::Problem;
use crate::model::text::one_line;
use crate::net::capture::CapturingVerifier;
use crate::pki::Leaf;

/// The server's certificates, and the session if it let us in. With `family`, only that kind of key is asked for.
pub async fn run(
    stream: TcpStream,
    name: ServerName<'static>,
    family: Option<SignatureAlgorithm>,
) -> Result<(Presented, Option<TlsStream<TcpStream>>), Problem> {
    let (config, witness) = CapturingVerifier::client(family).map_err(|error| error.to_string())?;
    let session = TlsConnector::from(Arc::new(config))
        .connect(name, stream)
        .await;
    // A server that demands a client certificate hangs up only after it has signed with its own key.
    let (leaf, session) = match (witness.proven(), session) {
        (Some(der), session) => (Leaf::from_der(der)?, session.ok()),
        (None, Err(error)) => return Err(Problem::from(explain(&error))),
        (None, Ok(_)) => return Err("it sent no certificate".into()),
    };
    let sent = session
        .as_ref()
        .and_then(|session| session.get_ref().1.peer_certificates());
    let issuers = sent.map(|sent| {
        sent.iter()
            .skip(1)
            .filter_map(|der| Leaf::from_der(der).ok())
            .collect()
    });
    Ok((Presented { leaf, issuers }, session))
}

fn explain(error: &io::Error) -> String {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Error::InvalidMessage(_)) => "it does not answer in TLS; check the port, and for STARTTLS put the protocol before the address, as in smtp://".into(),
        Some(Error::InvalidCertificate(CertificateError::BadSignature)) => "its signature does not fit the certificate that it serves; check that it loads the key of that certificate".into(),
        None if matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) => {
            "it closed the connection; check that the port speaks TLS; if it expects a PROXY header, set `proxy_protocol`; for PostgreSQL, put postgres:// before the address".into()
        }
        _ => format!("{}; see the server's log", one_line(&error.to_string(), 200)),
    }
}
