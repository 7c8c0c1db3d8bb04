//! An ACME CA (RFC 8555), through instant-acme. No other module knows that library.

mod account;
mod authorizations;
mod crl;
mod failure;
mod jws;
mod lenient;
mod order;
mod traffic;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use instant_acme::{CertificateIdentifier, NewOrder, RenewalInfo};
use serde_json::json;

pub use self::account::{AccountStatus, AccountSummary};
use self::account::{Diagnosis, Session, Sessions};
use self::failure::AcmeError;
use self::jws::{Signer, base64};
use self::order::AcmeOrder;
use self::transport::{Transport, observed};
use super::{Issuer, Order};
use crate::config::AcmeIssuer;
use crate::model::load::Answered;
use crate::model::order::{AriResponse, IssuerError, IssuerErrorKind, RevocationReason, Scope};
use crate::model::{Identifier, OrderRef, Request, Timestamp, text};
use crate::net::http::HttpError;
use crate::os::sync::Turns;
use crate::pki::{Chain, Key};
use crate::store::files::accounts::AccountFiles;

/// Renewal information is never worth a long wait.
const ARI_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Acme {
    settings: AcmeIssuer,
    transport: Arc<Transport>,
    files: AccountFiles,
    sessions: tokio::sync::Mutex<Sessions>,
    crls: crl::Crls,
}

/// What a CA says about itself (RFC 8555, section 7.1.1).
#[derive(Clone, Debug)]
pub struct About {
    pub caa_identities: Vec<String>,
    pub profiles: Vec<String>,
    pub needs_eab: bool,
    /// Its clock, from the answer's `Date`.
    pub time: Option<Timestamp>,
}

impl Acme {
    #[deprecated(note = "use Acme::new_v2")]
    pub fn new(settings: AcmeIssuer, files: AccountFiles, _: Arc<Turns>) -> Self {
        Self::new_v2(settings, files)
    }

    pub fn new_v2(settings: AcmeIssuer, files: AccountFiles) -> Self {
        let transport = Arc::new(Transport::new(
            settings.endpoint.clone(),
            settings.requests_per_second,
            settings.concurrency,
        ));
        Self {
            settings,
            transport,
            files,
            sessions: tokio::sync::Mutex::default(),
            crls: crl::Crls::default(),
        }
    }

    /// From now on, tells `listener` how the CA copes with each request.
    pub(super) fn report_to(&self, listener: impl Fn(Answered) + Send + Sync + 'static) {
        self.transport.traffic.report_to(Box::new(listener));
    }

    /// Fetches the directory afresh, which needs no account and changes nothing.
    pub async fn about(&self) -> Result<About, IssuerError> {
        self.read_directory().await.map_err(|it| it.fault)
    }

    pub async fn read_directory(&self) -> Result<About, NoDirectory> {
        let (directory, time) =
            self.transport
                .fetch_directory()
                .await
                .map_err(|failure| NoDirectory {
                    is_out_of_date: matches!(
                        failure,
                        AcmeError::Http {
                            error: HttpError::CertificateOutOfDate(_),
                            ..
                        }
                    ),
                    fault: failure.fault(Scope::Everything),
                })?;
        let meta = &directory.meta;
        let clean = |texts: Vec<&String>| {
            texts
                .into_iter()
                .map(|it| text::one_line(it, 253))
                .collect()
        };
        Ok(About {
            caa_identities: clean(meta.caa_identities.iter().collect()),
            profiles: clean(meta.profiles.keys().collect()),
            needs_eab: meta.external_account_required,
            time,
        })
    }

    /// Makes the account if there is none.
    pub async fn persist_record(&self, name: &Identifier) -> Result<String, IssuerError> {
        let identities = self.about().await?.caa_identities;
        let unnamed = || {
            IssuerError::local(
                "the CA's directory gives no `caaIdentities`, so its name for the record is unknown",
            )
        };
        let issuer = identities.first().ok_or_else(unnamed)?;
        Ok(crate::model::persist::zone_line(
            name,
            issuer,
            &self.session().await?.url,
        ))
    }

    async fn new_order(
        self: &Arc<Self>,
        session: &Arc<Session>,
        request: &Request,
        replaces: Option<&str>,
    ) -> Result<AcmeOrder, AcmeError> {
        let identifiers: Vec<_> = request.names.iter().map(to_acme).collect();
        let mut new_order = NewOrder::new(&identifiers);
        if let Some(profile) = &request.profile {
            new_order = new_order.profile(profile);
        }
        if let Some((key, serial)) = replaces.and_then(|id| id.split_once('.')) {
            new_order = new_order.replaces(CertificateIdentifier {
                authority_key_identifier: key.into(),
                serial: serial.into(),
            });
        }
        let (order, seen) = observed!(order: Default::default(), replaces, session.account.new_order(&new_order).await)?;
        Ok(AcmeOrder::new(self.clone(), session.clone(), order, &seen))
    }

    async fn post_revocation(
        &self,
        signer: &Signer<'_>,
        chain: &Chain,
        reason: RevocationReason,
    ) -> Result<(), AcmeError> {
        let directory = self.transport.directory().await?;
        let url = directory
            .revoke_cert
            .as_deref()
            .ok_or_else(|| AcmeError::Local("this CA does not offer revocation".into()))?;
        // RFC 8555 lets the reason be left out, but django-ca does not.
        let payload = json!({ "certificate": base64(&chain.leaf().der), "reason": reason as u8 });
        let mut result = self.transport.post(url, signer, Some(&payload)).await;
        // Asking again is safe, and tells whether a request whose answer was lost got through.
        if matches!(result, Err(AcmeError::Http { .. })) {
            result = self.transport.post(url, signer, Some(&payload)).await;
        }
        match result {
            Err(failure) if failure.is("alreadyRevoked") => Ok(()),
            result => result.map(drop),
        }
    }
}

#[async_trait]
impl Issuer for Arc<Acme> {
    async fn prepare(&self) -> Result<(), IssuerError> {
        let first_nonce = self.transport.get_first_nonce().map(Ok);
        tokio::try_join!(self.session(), first_nonce).map(drop)
    }

    async fn place(
        &self,
        request: &Request,
        replaces: Option<&str>,
    ) -> Result<Box<dyn Order>, IssuerError> {
        let mut session = self.session().await?;
        let directory = self
            .transport
            .directory()
            .await
            .map_err(|it| it.fault(Scope::Everything))?;
        if let Some(profile) = request
            .profile
            .as_ref()
            .filter(|profile| !directory.meta.profiles.contains_key(*profile))
        {
            let offered = text::one_line(&text::some_of(directory.meta.profiles.keys(), 10), 300);
            let offered = if offered.is_empty() { "none" } else { &offered };
            return Err(IssuerError::new(
                IssuerErrorKind::Refused,
                format!("the CA has no profile \"{profile}\"; it offers {offered}"),
            ));
        }
        let mut replaces = replaces.filter(|_| directory.renewal_info.is_some());
        let (mut has_checked_account, mut has_tried_again) = (false, false);
        loop {
            let failure = match self.new_order(&session, request, replaces).await {
                Ok(order) => return Ok(Box::new(order)),
                Err(failure) => failure,
            };
            let diagnosis = match std::mem::replace(&mut has_checked_account, true) {
                false => self.diagnose(&session, &failure).await,
                true => Diagnosis::Fine,
            };
            if matches!(diagnosis, Diagnosis::Revoked) {
                return Err(diagnosis.fault(&failure));
            } else if !matches!(diagnosis, Diagnosis::Fine) {
                session = self.session().await?;
            } else if replaces.is_some()
                && failure.status() == Some(500)
                && !std::mem::replace(&mut has_tried_again, true)
            {
                // Without `replaces`, the order would lose its exemption from the CA's limits.
                tokio::time::sleep(Duration::from_millis(250)).await;
            } else if replaces.is_some() && failure.is_answer() && !failure.is_rate_limit() {
                // It may belong to another account, or an earlier replacement may still be open (RFC 9773, section 5).
                tracing::debug!("ordering again without `replaces`: {failure}");
                replaces = None;
            } else {
                return Err(failure.fault(failure.scope_of_new_order()));
            }
        }
    }

    async fn resume(&self, order: &OrderRef, _: &Request) -> Result<Box<dyn Order>, IssuerError> {
        let session = self
            .existing_session()
            .await?
            .filter(|session| session.url == order.account);
        let session = session.ok_or_else(account::gone)?;
        match observed!(order: order.links.clone(), None, session.account.order(order.url.clone()).await)
        {
            Ok((order, seen)) => Ok(Box::new(AcmeOrder::new(
                self.clone(),
                session,
                order,
                &seen,
            ))),
            Err(failure) => Err(self.diagnose(&session, &failure).await.fault(&failure)),
        }
    }

    async fn suggestion(&self, ari_id: &str) -> Result<Option<AriResponse>, IssuerError> {
        let ask = async {
            let directory = self.transport.directory().await?;
            let Some(base) = &directory.renewal_info else {
                return Ok(None);
            };
            let response = self
                .transport
                .get(&format!("{}/{ari_id}", base.trim_end_matches('/')))
                .await?;
            let info: RenewalInfo = failure::parse(response.body())?;
            let time = |time: time::OffsetDateTime| {
                Timestamp::from_seconds(time.unix_timestamp())
                    + Duration::from_millis(time.millisecond().into())
            };
            Ok::<_, AcmeError>(Some(AriResponse {
                start: time(info.suggested_window.start),
                end: time(info.suggested_window.end),
                explanation_url: info.explanation_url.map(|url| text::one_line(&url, 500)),
                retry_after: transport::retry_after(response.headers()),
            }))
        };
        let answer = tokio::time::timeout(ARI_TIMEOUT, ask).await;
        let answer = answer.map_err(|_| {
            IssuerError::new(
                IssuerErrorKind::TimedOut,
                "the CA gave no renewal information in time",
            )
        })?;
        answer.map_err(|failure| failure.fault(Scope::Request))
    }

    /// The certificate's own key signs only for a compromise: Boulder takes any such revocation for one, and blocks the key.
    async fn revoke(
        &self,
        chain: &Chain,
        key: Option<&Key>,
        reason: RevocationReason,
    ) -> Result<(), IssuerError> {
        let own_key = key
            .filter(|_| reason == RevocationReason::KeyCompromise)
            .map(Signer::by_key);
        let session = self.existing_session().await?;
        let mut result = Err(AcmeError::Local("there is no account at this CA".into()));
        for signer in own_key
            .into_iter()
            .chain(session.iter().map(|session| session.signer()))
        {
            result = self.post_revocation(&signer, chain, reason).await;
            if !result
                .as_ref()
                .is_err_and(|failure| failure.is_answer() && !failure.is_rate_limit())
            {
                break;
            }
        }
        result.map_err(|failure| {
            let advice = match &failure {
                _ if failure.is("badRevocationReason") => {
                    "; this CA does not take that reason, so leave out --reason"
                }
                _ if reason == RevocationReason::KeyCompromise => "",
                _ if failure.is("unauthorized") || session.is_none() => {
                    "; only the account that ordered it may revoke it, so use the client that did. \
                     `--reason key-compromise` needs no account, but bars the key for good"
                }
                _ => "",
            };
            IssuerError {
                message: format!("{failure}{advice}"),
                ..failure.fault(Scope::Request)
            }
        })
    }

    async fn is_in_crl(&self, chain: &Chain) -> Result<bool, IssuerError> {
        self.crls
            .lists(&self.transport, chain)
            .await
            .map_err(|failure| failure.fault(Scope::Request))
    }

    async fn update_contact(&self) -> Result<bool, IssuerError> {
        Acme::update_contact(self).await
    }

    async fn offers_profile(&self, name: &str) -> Result<bool, IssuerError> {
        let directory = self
            .transport
            .directory()
            .await
            .map_err(|it| it.fault(Scope::Everything))?;
        Ok(directory.meta.profiles.contains_key(name))
    }
}

fn to_acme(name: &Identifier) -> instant_acme::Identifier {
    match name {
        Identifier::Dns(name) => instant_acme::Identifier::Dns(name.clone()),
        Identifier::Ip(address) => instant_acme::Identifier::Ip(*address),
    }
}

/// Why the CA's directory could not be read.
pub struct NoDirectory {
    pub fault: IssuerError,
    /// Its TLS certificate is outside its validity by this host's clock.
    pub is_out_of_date: bool,
}
