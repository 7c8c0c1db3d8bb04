//! The TLS-ALPN-01 server (RFC 8737).

use std::collections::HashMap;
use std::error::Error;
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

use super::Change;
use crate::model::{Identifier, Problem};
use crate::net::listener::Protocol;
use crate::os::sync::locked;

const ALPN_PROTOCOL: &[u8] = b"acme-tls/1";
/// A CA waits about as long.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than a CA takes to validate the order that is ahead.
const TURN_TIMEOUT: Duration = Duration::from_secs(120);

/// A borrowed `ChallengeResponse::TlsAlpn`.
#[derive(Clone, Copy)]
pub struct TlsChallenge<'a> {
    pub identifier: &'a Identifier,
    pub key_authorization: &'a str,
}

#[derive(Default)]
pub struct TlsAlpnServer {
    certificates: Arc<Certificates>,
    withdrawn: Notify,
    /// Made at the first connection, since most hosts never get one.
    acceptor: OnceLock<Option<TlsAcceptor>>,
}

impl TlsAlpnServer {
    pub fn apply(&self, change: Change, challenge: TlsChallenge<'_>) -> Result<(), Problem> {
        match change {
            Change::Add => {
                let certificate = challenge.certificate().map_err(|error| {
                    let name = challenge.identifier;
                    Problem::new(error).context(format!(
                        "cannot make the TLS-ALPN-01 certificate for {name}"
                    ))
                })?;
                self.certificates.add(challenge, certificate);
            }
            Change::Remove => {
                self.certificates.remove(challenge);
                self.withdrawn.notify_waiters();
            }
        }
        Ok(())
    }

    /// A handshake shows one certificate for a name, so two orders with a name in common take
    /// turns. An order takes all its names at once, so that no two can wait for each other.
    pub async fn await_turn(&self, challenges: &[TlsChallenge<'_>]) -> Result<(), Problem> {
        let activate_when_free = async {
            loop {
                let withdrawn = self.withdrawn.notified();
                if self.certificates.activate(challenges).is_ok() {
                    return;
                }
                withdrawn.await;
            }
        };

        match timeout(TURN_TIMEOUT, activate_when_free).await {
            Ok(()) => Ok(()),
            Err(_) => self.certificates.activate(challenges),
        }
    }

    async fn serve_connection(self: Arc<Self>, stream: TcpStream) {
        let Some(acceptor) = self.acceptor.get_or_init(|| self.new_acceptor()) else {
            return;
        };

        // RFC 8737, section 4: the handshake is all there is.
        let handshake = async { acceptor.accept(stream).await?.shutdown().await };
        let _ = timeout(HANDSHAKE_TIMEOUT, handshake).await;
    }

    fn new_acceptor(&self) -> Option<TlsAcceptor> {
        let mut config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .ok()?
            .with_no_client_auth()
            .with_cert_resolver(self.certificates.clone());
        config.alpn_protocols = vec![ALPN_PROTOCOL.to_vec()];

        // A resumed session would show no certificate.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Some(Arc::new(config).into())
    }
}

impl Protocol for TlsAlpnServer {
    fn serve(self: Arc<Self>, stream: TcpStream) -> BoxFuture<'static, ()> {
        Box::pin(self.serve_connection(stream))
    }
}

impl TlsChallenge<'_> {
    /// RFC 8738, section 6: an address is asked for by its reverse name.
    fn server_name(&self) -> String {
        match self.identifier {
            Identifier::Dns(name) => name.clone(),
            Identifier::Ip(IpAddr::V4(address)) => {
                let [a, b, c, d] = address.octets();
                format!("{d}.{c}.{b}.{a}.in-addr.arpa")
            }
            Identifier::Ip(IpAddr::V6(address)) => {
                let mut name = String::new();
                for nibble in format!("{:032x}", address.to_bits()).chars().rev() {
                    name.extend([nibble, '.']);
                }
                name + "ip6.arpa"
            }
        }
    }

    /// RFC 8737, section 3: self-signed, for this name alone, and with the digest of the key
    /// authorization in a critical extension.
    fn certificate(&self) -> Result<CertifiedKey, Box<dyn Error>> {
        let proof = digest(&SHA256, self.key_authorization.as_bytes());
        let mut params = CertificateParams::new([self.identifier.to_string()])?;
        params
            .distinguished_name
            .push(DnType::CommonName, "certkeeper TLS-ALPN-01 answer");
        params
            .custom_extensions
            .push(CustomExtension::new_acme_identifier(proof.as_ref()));

        let key = KeyPair::generate()?;
        let chain = vec![params.self_signed(&key)?.der().clone()];
        let signer = any_ecdsa_type(&PrivateKeyDer::Pkcs8(key.serialize_der().into()))?;
        Ok(CertifiedKey::new(chain, signer))
    }
}

#[derive(Debug, Default)]
struct Certificates {
    /// For each name, the oldest comes first.
    by_server_name: Mutex<HashMap<String, Vec<Published>>>,
}

#[derive(Debug)]
struct Published {
    key_authorization: String,
    certificate: Arc<CertifiedKey>,
    /// Whether its order has the turn for this name.
    is_active: bool,
}

impl Published {
    fn is_for(&self, challenge: TlsChallenge<'_>) -> bool {
        self.key_authorization == challenge.key_authorization
    }
}

impl Certificates {
    fn add(&self, challenge: TlsChallenge<'_>, certificate: CertifiedKey) {
        let mut by_name = locked(&self.by_server_name);
        let entries = by_name.entry(challenge.server_name()).or_default();
        if entries.iter().any(|entry| entry.is_for(challenge)) {
            return;
        }

        entries.push(Published {
            key_authorization: challenge.key_authorization.into(),
            certificate: Arc::new(certificate),
            is_active: false,
        });
    }

    fn remove(&self, challenge: TlsChallenge<'_>) {
        let name = challenge.server_name();
        let mut by_name = locked(&self.by_server_name);
        let Some(entries) = by_name.get_mut(&name) else {
            return;
        };

        entries.retain(|entry| !entry.is_for(challenge));
        if entries.is_empty() {
            by_name.remove(&name);
        }
    }

    /// Makes all of these the ones that are shown, or none if another order has one of the names.
    fn activate(&self, challenges: &[TlsChallenge<'_>]) -> Result<(), Problem> {
        let mut by_name = locked(&self.by_server_name);

        for &challenge in challenges {
            let mut entries = by_name.get(&challenge.server_name()).into_iter().flatten();
            if entries.any(|entry| entry.is_active && !entry.is_for(challenge)) {
                return Err(Problem::new(format!(
                    "another order is still validating {} by TLS-ALPN-01",
                    challenge.identifier
                )));
            }
        }

        for &challenge in challenges {
            let entries = by_name.get_mut(&challenge.server_name());
            for entry in entries.into_iter().flatten() {
                entry.is_active = entry.is_for(challenge);
            }
        }
        Ok(())
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        if !hello.alpn()?.any(|protocol| protocol == ALPN_PROTOCOL) {
            return None;
        }
        let name = hello.server_name()?.trim_end_matches('.');

        let by_name = locked(&self.by_server_name);
        let entries = by_name.get(&name.to_ascii_lowercase())?;
        let active = entries.iter().find(|entry| entry.is_active);
        Some(active.or(entries.first())?.certificate.clone())
    }
}
