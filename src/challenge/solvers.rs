//! The real `Solver`: hands each answer to the way that serves it.

use std::sync::Arc;

use async_trait::async_trait;

use super::dns01::{Dns01, Txt};
use super::http_command::HttpCommands;
use super::http01::HttpAnswers;
use super::listener::{Connections, Listener};
use super::tlsalpn01::TlsAnswers;
use super::webroot::Webroots;
use super::{Lease, ListenError, Port, Solver, token};
use crate::config::{Http01, Method, TlsAlpn01};
use crate::model::{ChallengeResponse, Identifier, Problem};

pub struct Solvers {
    http: Arc<HttpAnswers>,
    http_listener: Listener,
    tls: Arc<TlsAnswers>,
    tls_listener: Listener,
    webroots: Webroots,
    dns: Dns01,
    commands: HttpCommands,
}

impl Solvers {
    /// Binds nothing yet.
    pub fn new(http01: &Http01, tlsalpn01: &TlsAlpn01) -> Self {
        let solvers = Self::with(Connections::within_descriptor_limit(), Dns01::default());
        solvers.configure(http01, tlsalpn01);
        solvers
    }

    /// Leases taken from now on bind the new addresses; the old ones close with their last lease.
    pub fn configure(&self, http01: &Http01, tlsalpn01: &TlsAlpn01) {
        self.http.configure(http01);
        self.http_listener.set_addresses(&http01.listen);
        self.tls_listener.set_addresses(&tlsalpn01.listen);
    }

    /// The account for which any well-formed token is answered, while `stateless` is configured.
    pub fn set_stateless(&self, thumbprint: Option<String>) {
        self.http.set_thumbprint(thumbprint);
    }

    /// Returns once the listeners that have no lease are closed, with all their connections.
    pub async fn closed(&self) {
        self.http_listener.closed().await;
        self.tls_listener.closed().await;
    }

    pub(super) fn with(connections: Arc<Connections>, dns: Dns01) -> Self {
        let (http, tls) = (Arc::<HttpAnswers>::default(), Arc::<TlsAnswers>::default());
        Self {
            http_listener: Listener::new(Port::Http, http.clone(), connections.clone()),
            tls_listener: Listener::new(Port::TlsAlpn, tls.clone(), connections),
            http,
            tls,
            webroots: Webroots::default(),
            dns,
            commands: HttpCommands::default(),
        }
    }
}

#[async_trait]
impl Solver for Solvers {
    async fn listen(&self, port: Port) -> Result<Lease, ListenError> {
        match port {
            Port::Http => self.http_listener.lease().await,
            Port::TlsAlpn => self.tls_listener.lease().await,
        }
    }

    async fn locate(
        &self,
        method: Method<'_>,
        name: &Identifier,
        token: &str,
        key_authorization: &str,
    ) -> Result<ChallengeResponse, Problem> {
        token::check(token)?;
        match method {
            Method::HttpListener => Ok(ChallengeResponse::Http {
                token: token.into(),
                key_authorization: key_authorization.into(),
            }),
            Method::Webroot(webroot) => {
                self.webroots
                    .locate(webroot, token, key_authorization)
                    .await
            }
            Method::TlsAlpnListener => Ok(ChallengeResponse::TlsAlpn {
                identifier: name.clone(),
                key_authorization: key_authorization.into(),
            }),
            Method::DnsPersist => Err("dns-persist-01 has no answer to publish".into()),
            Method::Dns(dns) => self.dns.locate(dns, name, key_authorization).await,
            Method::HttpCommand(command) => Ok(ChallengeResponse::HttpCommand {
                command: command.clone(),
                name: name.clone(),
                token: token.into(),
                key_authorization: key_authorization.into(),
            }),
        }
    }

    async fn publish(&self, response: &ChallengeResponse) -> Result<(), Problem> {
        match response {
            ChallengeResponse::Http {
                token,
                key_authorization,
            } => {
                self.http.publish(token, key_authorization);
                Ok(())
            }
            ChallengeResponse::TlsAlpn {
                identifier,
                key_authorization,
            } => self.tls.publish(identifier, key_authorization),
            ChallengeResponse::Webroot {
                path,
                key_authorization,
                folders,
            } => {
                self.webroots
                    .publish(path, key_authorization, folders)
                    .await
            }
            ChallengeResponse::Txt {
                fqdn,
                zone,
                value,
                dns,
            } => {
                self.dns
                    .publish(Txt {
                        fqdn,
                        zone: zone.as_deref(),
                        value,
                        dns,
                    })
                    .await
            }
            ChallengeResponse::HttpCommand {
                command,
                name,
                token,
                key_authorization,
            } => {
                self.commands
                    .run(command, "present", name, token, key_authorization)
                    .await
            }
        }
    }

    async fn await_visible(&self, placements: &[ChallengeResponse]) -> Result<(), Problem> {
        let (mut records, mut handshakes) = (Vec::new(), Vec::new());
        for response in placements {
            match response {
                ChallengeResponse::Txt {
                    fqdn,
                    zone,
                    value,
                    dns,
                } => records.push(Txt {
                    fqdn,
                    zone: zone.as_deref(),
                    value,
                    dns,
                }),
                ChallengeResponse::TlsAlpn {
                    identifier,
                    key_authorization,
                } => handshakes.push((identifier, key_authorization.as_str())),
                ChallengeResponse::Http { .. }
                | ChallengeResponse::Webroot { .. }
                | ChallengeResponse::HttpCommand { .. } => {}
            }
        }
        self.dns.await_visible(&records).await?;
        self.tls.await_turn(&handshakes).await
    }

    async fn withdraw(&self, response: &ChallengeResponse) -> Result<(), Problem> {
        match response {
            ChallengeResponse::Http {
                token,
                key_authorization,
            } => self.http.withdraw(token, key_authorization),
            ChallengeResponse::TlsAlpn {
                identifier,
                key_authorization,
            } => self.tls.withdraw(identifier, key_authorization),
            ChallengeResponse::Webroot {
                path,
                key_authorization,
                folders,
            } => {
                self.webroots
                    .withdraw(path, key_authorization, folders)
                    .await?
            }
            ChallengeResponse::Txt {
                fqdn,
                zone,
                value,
                dns,
            } => {
                self.dns
                    .withdraw(Txt {
                        fqdn,
                        zone: zone.as_deref(),
                        value,
                        dns,
                    })
                    .await?
            }
            ChallengeResponse::HttpCommand {
                command,
                name,
                token,
                key_authorization,
            } => {
                self.commands
                    .run(command, "cleanup", name, token, key_authorization)
                    .await?
            }
        }
        Ok(())
    }
}
