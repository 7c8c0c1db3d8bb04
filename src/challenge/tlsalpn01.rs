//! The TLS-ALPN-01 server (RFC 8737).

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use futures_util::future::BoxFuture;
use rcgen::{CertificateParams, CustomExtension, DnType, KeyPair};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::crypto::aws_lc_rs::sign::any_ecdsa_type;
use rustls::pki_types::PrivateKeyDer;
use rustls::server::{ClientHello, NoServerSessionStorage, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::listener::Protocol;
use crate::model::{Identifier, Problem};
use crate::os::sync::locked;

const ALPN: &[u8] = b"acme-tls/1";
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Above what a CA takes to validate the order that is ahead.
const TURN_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct TlsAnswers {
    shown: Arc<Shown>,
    withdrawn: Notify,
    acceptor: OnceLock<Option<TlsAcceptor>>,
}

impl TlsAnswers {
    pub fn publish(&self, identifier: &Identifier, key_authorization: &str) -> Result<(), Problem> {
        let certificate = certificate(identifier, key_authorization).map_err(|error| {
            format!("cannot make the TLS-ALPN-01 certificate for {identifier}: {error}")
        })?;
        let mut names = locked(&self.shown.0);
        let answers = names.entry(server_name(identifier)).or_default();
        if !answers
            .iter()
            .any(|answer| answer.key_authorization == key_authorization)
        {
            answers.push(Answer {
                key_authorization: key_authorization.into(),
                certificate,
                has_turn: false,
            });
        }
        Ok(())
    }

    /// A handshake shows one answer for a name, so two orders with a name in common take turns.
    /// An order takes all its names at once, so that no two can wait for each other.
    pub async fn await_turn(&self, wanted: &[(&Identifier, &str)]) -> Result<(), Problem> {
        let waiting = async {
            loop {
                let withdrawn = self.withdrawn.notified();
                if self.take_turn(wanted).is_ok() {
                    return;
                }
                withdrawn.await;
            }
        };
        let _ = timeout(TURN_TIMEOUT, waiting).await;
        self.take_turn(wanted)
            .map_err(|name| format!("another order is still validating {name} by TLS-ALPN-01"))
            .map_err(Problem::from)
    }

    pub fn withdraw(&self, identifier: &Identifier, key_authorization: &str) {
        let (mut names, name) = (locked(&self.shown.0), server_name(identifier));
        let Some(answers) = names.get_mut(&name) else {
            return;
        };
        answers.retain(|answer| answer.key_authorization != key_authorization);
        if answers.is_empty() {
            names.remove(&name);
        }
        self.withdrawn.notify_waiters();
    }

    /// Fails with a name that is another order's.
    fn take_turn<'a>(&self, wanted: &[(&'a Identifier, &str)]) -> Result<(), &'a Identifier> {
        let mut names = locked(&self.shown.0);
        for (identifier, ours) in wanted {
            let mut answers = names.get(&server_name(identifier)).into_iter().flatten();
            if answers.any(|answer| answer.has_turn && answer.key_authorization != *ours) {
                return Err(identifier);
            }
        }
        for (identifier, ours) in wanted {
            for answer in names
                .get_mut(&server_name(identifier))
                .into_iter()
                .flatten()
            {
                answer.has_turn = answer.key_authorization == *ours;
            }
        }
        Ok(())
    }

    fn new_acceptor(&self) -> Option<TlsAcceptor> {
        let builder = ServerConfig::builder_with_provider(default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().ok()?;
        let mut config = builder
            .with_no_client_auth()
            .with_cert_resolver(self.shown.clone());
        config.alpn_protocols = vec![ALPN.to_vec()];
        // A resumed session would show no certificate.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Some(Arc::new(config).into())
    }
}

impl Protocol for TlsAnswers {
    fn serve(self: Arc<Self>, stream: TcpStream) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let Some(acceptor) = self.acceptor.get_or_init(|| self.new_acceptor()) else {
                return;
            };
            // RFC 8737, section 4: the handshake is all there is.
            let handshake = async { acceptor.accept(stream).await?.shutdown().await };
            let _ = timeout(HANDSHAKE_TIMEOUT, handshake).await;
        })
    }
}

/// Answers by server name, oldest first.
#[derive(Debug, Default)]
struct Shown(Mutex<HashMap<String, Vec<Answer>>>);

#[derive(Debug)]
struct Answer {
    key_authorization: String,
    certificate: Arc<CertifiedKey>,
    has_turn: bool,
}

impl ResolvesServerCert for Shown {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        hello.alpn()?.find(|protocol| *protocol == ALPN)?;
        let names = locked(&self.0);
        let answers = names.get(
            &hello
                .server_name()?
                .trim_end_matches('.')
                .to_ascii_lowercase(),
        )?;
        let answer = answers
            .iter()
            .find(|answer| answer.has_turn)
            .or(answers.first())?;
        Some(answer.certificate.clone())
    }
}

/// RFC 8738, section 6: an address is asked for by its reverse name.
fn server_name(identifier: &Identifier) -> String {
    match identifier {
        Identifier::Dns(name) => name.clone(),
        Identifier::Ip(IpAddr::V4(address)) => {
            let [a, b, c, d] = address.octets();
            format!("{d}.{c}.{b}.{a}.in-addr.arpa")
        }
        Identifier::Ip(IpAddr::V6(address)) => {
            let nibbles = format!("{:032x}", address.to_bits());
            nibbles
                .chars()
                .rev()
                .flat_map(|nibble| [nibble, '.'])
                .chain("ip6.arpa".chars())
                .collect()
        }
    }
}

/// RFC 8737, section 3: self-signed, for this name alone, with the answer's digest in a critical extension.
fn certificate(
    identifier: &Identifier,
    key_authorization: &str,
) -> Result<Arc<CertifiedKey>, Box<dyn std::error::Error>> {
    let key = KeyPair::generate()?;
    let mut params = CertificateParams::new([identifier.to_string()])?;
    params
        .distinguished_name
        .push(DnType::CommonName, "certkeeper TLS-ALPN-01 answer");
    let proof = digest(&SHA256, key_authorization.as_bytes());
    params
        .custom_extensions
        .push(CustomExtension::new_acme_identifier(proof.as_ref()));
    let chain = vec![params.self_signed(&key)?.der().clone()];
    let signer = any_ecdsa_type(&PrivateKeyDer::Pkcs8(key.serialize_der().into()))?;
    Ok(Arc::new(CertifiedKey::new(chain, signer)))
}
