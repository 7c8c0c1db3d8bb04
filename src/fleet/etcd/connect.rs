//! One connection to one member of etcd, over TLS for an https:// address.

use std::future::{Ready, ready};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::Uri;
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::{PrivatePkcs8KeyDer, ServerName};
use tokio::net::TcpStream;
use tokio_util::either::Either;
use tonic::transport::{Channel, Endpoint};

use crate::model::Problem;
use crate::net::trust;
use crate::os::file;
use crate::os::sync::blocking;
use crate::pki::{Chain, Key};
use crate::{config, pki};

const DEFAULT_PORT: u16 = 2379;
const FILE_LIMIT: u64 = 1 << 20;

type Stream = TokioIo<Either<TcpStream, tokio_rustls::client::TlsStream<TcpStream>>>;

/// Hands tonic one connection and no second, since what answers after a break may be an etcd from an old snapshot.
struct Once(Option<Stream>);

pub(super) async fn channel(settings: &config::Fleet, member: &str) -> Result<Channel, Problem> {
    let uri: Uri = member.parse().map_err(|_| "it is not a URL")?;
    let host = uri
        .host()
        .unwrap_or_default()
        .trim_matches(['[', ']'])
        .to_owned();
    let socket = TcpStream::connect((host.as_str(), uri.port_u16().unwrap_or(DEFAULT_PORT))).await;
    let socket = socket
        .and_then(|it| it.set_nodelay(true).map(|()| it))
        .map_err(|error| error.to_string())?;
    let stream = match uri.scheme_str() {
        Some("https") => {
            let settings = settings.clone();
            let connector =
                tokio_rustls::TlsConnector::from(Arc::new(blocking(move || tls(&settings)).await?));
            let name = ServerName::try_from(host).map_err(|error| error.to_string())?;
            let stream = connector.connect(name, socket).await;
            Either::Right(
                stream
                    .map_err(|error| format!("TLS failed: {error}; check `etcd` and `ca_file`"))?,
            )
        }
        _ => Either::Left(socket),
    };
    // The address that it would dial is never used, and with https:// it would ask for TLS of its own.
    let channel = Endpoint::from_static("http://etcd")
        .origin(uri)
        .connect_with_connector(Once(Some(TokioIo::new(stream))))
        .await;
    channel
        .map_err(|error| root_cause(&error))
        .map_err(Problem::from)
}

/// tonic's own text is only "transport error".
pub(super) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source())
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}

fn tls(settings: &config::Fleet) -> Result<ClientConfig, Problem> {
    let builder = trust::client(settings.ca_file.as_deref())?;
    let mut config = match &settings.client_files {
        None => builder.with_no_client_auth(),
        Some((cert_file, key_file)) => {
            let key = read("client_key_file", key_file, Key::from_pem)?;
            let chain = read("client_cert_file", cert_file, |pem| {
                Chain::of_key(pki::bundle(pem)?, &key)
            })?;
            let (chain, key) = (
                chain.ders().map(|der| der.to_vec().into()).collect(),
                key.pkcs8_der().to_vec(),
            );
            let config = builder.with_client_auth_cert(chain, PrivatePkcs8KeyDer::from(key).into());
            config
                .map_err(|error| format!("`client_cert_file` {}: {error}", cert_file.display()))?
        }
    };
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(config)
}

fn read<T>(
    key: &str,
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, Problem>,
) -> Result<T, Problem> {
    let bytes = file::read(path, FILE_LIMIT).map_err(|error| format!("`{key}`: {error}"))?;
    parse(&bytes)
        .map_err(|reason| format!("`{key}` {}: {reason}", path.display()))
        .map_err(Problem::from)
}

impl tower_service::Service<Uri> for Once {
    type Response = Stream;
    type Error = io::Error;
    type Future = Ready<io::Result<Stream>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        ready(
            self.0
                .take()
                .ok_or_else(|| io::Error::other("the connection was closed")),
        )
    }
}
